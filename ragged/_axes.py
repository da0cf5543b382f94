"""Reshaping and reordering axes."""

import math
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import entered
from ragged._dim import Dim, describe_difference
from ragged._inputs import as_int
from ragged._shape import (
    normalize_axes,
    normalize_axis,
    ragged_axis,
    several_ragged_axes,
    shape_around,
    values_axis,
)


def transpose(x: RaggedArray, axes: tuple[Any, ...]) -> RaggedArray:
    order = normalize_axes(axes or range(x.ndim)[::-1], x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"transpose needs all {x.ndim} axes, not {axes}")
    if order[0] != 0:
        raise ValueError(
            "the batch must stay the first axis, because the lengths depend on it; "
            "use x.to_padded() to move it"
        )
    regular = [values_axis(axis, x._axis) for axis in order[1:] if axis != x._axis]
    return x._around(x.values.transpose(0, *regular), order.index(x._axis))


def swapaxes(x: RaggedArray, a: int, b: int) -> RaggedArray:
    order = list(range(x.ndim))
    a, b = normalize_axis(a, x.ndim), normalize_axis(b, x.ndim)
    order[a], order[b] = b, a
    return transpose(x, tuple(order))


def reshape(x: RaggedArray, shape: tuple[Any, ...]) -> RaggedArray:
    wanted = [size if isinstance(size, Dim) else as_int(size, "a size", -1) for size in shape]
    failure = f"cannot reshape {x.shape} to {tuple(wanted)}"
    dims = [size for size in wanted if isinstance(size, Dim)]
    if len(dims) > 1:
        raise several_ragged_axes(f"{failure}: that has {len(dims)} Dims")
    if wanted.count(-1) > 1:
        raise ValueError(f"{failure}: only one size can be -1")
    if not wanted or wanted[0] not in ((len(x), -1) if dims else (len(x),)):
        raise ValueError(f"{failure}: the batch must stay first; x.values has the rows without it")
    if dims and dims[0] != x._dim:
        raise ValueError(f"{failure}: {describe_difference(x._dim, dims[0])}")
    if not dims and -1 not in wanted:
        raise ValueError(f"{failure}: give the ragged axis as x.shape[{x._axis}] or as -1")
    axis = ragged_axis(tuple(wanted)) if dims else wanted.index(-1)

    outer, inner = math.prod(x.shape[1 : x._axis]), math.prod(x.shape[x._axis + 1 :])
    before, after = _fit(wanted[1:axis], outer), _fit(wanted[axis + 1 :], inner)
    with entered(x.values):
        if before is not None and after is not None:
            return x._around(x.values.reshape(len(x.values), *before, *after), axis)
        if dims or before is None or outer != 1 or 0 in wanted[axis + 1 :]:
            raise ValueError(f"{failure}: the sizes on each side of the ragged axis must agree")
        # -1 takes up whatever each item has left, so the lengths change.
        row: list[Any] = wanted[axis + 1 :]
        lengths, left_over = np.divmod(x._dim.lengths * inner, math.prod(row))
        if left_over.any():
            raise ValueError(f"{failure}: item {np.argmax(left_over > 0)} does not divide evenly")
        dim = Dim(lengths)
        values = x.values.reshape(dim._total, *before, *row)
    return RaggedArray(values, shape_around(values.shape, dim, axis))


def _fit(sizes: list[Any], elements: int) -> list[int] | None:
    """`sizes` with any -1 filled in, if they then hold exactly this many elements."""
    known = math.prod(size for size in sizes if size != -1)
    if -1 in sizes and known == 0:
        return None
    filled = [elements // known if size == -1 else size for size in sizes]
    return filled if math.prod(filled) == elements else None
