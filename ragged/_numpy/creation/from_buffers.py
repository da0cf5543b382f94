"""Ragged arrays around buffers that exist already."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation, dlpack
from ragged._buffers.devices import (
    device_guard,
    device_of,
    move,
)
from ragged._buffers.dtypes import INT64
from ragged._buffers.inputs import as_dense, host_integers, imported
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import (
    assemble,
    cast,
    converted,
    is_traced,
    layout_of,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.shape import Layout, check_rows, checked_levels, parse_shape
from ragged._numpy.manipulation.axes import make_ragged
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@public(by_first=True)
def from_lengths(values: Any, lengths: Any) -> RaggedArray:
    """Cut the rows of `values` into items of these lengths, without a copy.

    Parameters
    ----------
    values : (rows, ...)
        The rows of all items, back to back. Ragged `values` nest, as for lists of lists.
    lengths : (B,) or (B, k)
        Each item's length, or its lengths along k ragged axes, as for images. Ragged `lengths`
        nest. Another array's `Dim`, or a tuple of them, saves checking and uploading them again.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        A view of `values`, every row of which must belong to an item.

    Examples
    --------
    >>> ragged.from_lengths(np.arange(5), [3, 0, 2]).tolist()
    [[0, 1, 2], [], [3, 4]]
    >>> ragged.from_lengths(np.arange(5), [(2, 2), (1, 1)]).tolist()
    [[[0, 1], [2, 3]], [[4]]]
    """
    values = with_rows(values)
    levels, axes = as_layout(lengths, values.shape[0])
    if axes[-1] != levels.count:
        raise ValueError("lengths holds an int before a Dim; use RaggedArray(values, shape)")
    check_rows(levels, values.shape[0])
    return nest(levels, values)


def nest(outer: Levels | Sequence[int], x: Any) -> RaggedArray:
    """Divide the first axis of `x` among the rows of `outer`, or among axes of these sizes."""
    if not isinstance(outer, Levels):
        items, *sizes = outer
        outer = Levels(items).extended([uniform(items, size) for size in sizes])
    inner, axes = layout_of(x)
    levels = outer.extended([dim._at_depth(dim.depth + outer.count) for dim in inner.dims])
    ragged = [*range(1, outer.count + 1), *(axis + outer.count for axis in axes)]
    return assemble(values_of(x), levels, ragged)  # type: ignore[no-any-return]


def with_rows(values: Any) -> Any:
    values, _ = unwrap(values, "values")
    if values.ndim == 0:
        raise ValueError("values must have at least one axis")
    return values


def _is_abstract_vector(a: Any) -> bool:
    if isinstance(a, RaggedArray) or not is_traced(primal(a)):
        return False
    if a.ndim != 1 or a.dtype.kind not in "iu":
        raise TypeError(
            f"traced lengths and offsets must be integer vectors, not {a.dtype} {a.shape}"
        )
    return True


def as_layout(lengths: Any, total: int | None = None) -> Layout:
    """The ragged axes that `lengths`, in any of its forms, describes.

    `total` is what they add up to, for lengths whose values a compiler does not have.
    """
    if total is not None and _is_abstract_vector(lengths):
        lengths = lengths._trace.checked_dim(lengths, total, _running_totals)
    if isinstance(lengths, RaggedArray):
        lengths = make_ragged(lengths, range(1, lengths.ndim))
        levels = lengths._layout.levels
        levels = levels.below(Dim(lengths._values, levels.count))
        return Layout(levels, tuple(range(1, levels.count + 1)))
    if isinstance(lengths, Dim):
        return Layout(checked_levels(Levels(lengths._count), [lengths]), (1,))
    if isinstance(lengths, tuple | list) and Dim in set(map(type, lengths[:32])):
        first = next(size for size in lengths if isinstance(size, Dim))
        return parse_shape((first._count, *lengths))[1]
    table = move(imported(lengths, "lengths"), "cpu")
    columns = table.T if table.ndim == 2 and table.shape[1] else [table]
    return parse_shape((*table.shape[:1], *map(Dim, columns)))[1]


def _running_totals(lengths: Array) -> Array:
    """The offsets of traced lengths."""
    zero = move(np.zeros(1, INT64), device_of(lengths))
    (column,) = _dense.concatenate(zero, cast(lengths, INT64), axis=0)
    whole = _primitives.even_offsets(column, 1, column.shape[0])
    (sums,) = _primitives.segment_scan(column[:, None], whole, op="sum", dtype=INT64)
    return sums[:, 0]


@public(by_first=True)
def from_offsets(values: Any, offsets: Any) -> RaggedArray:
    """Make item i of rows `offsets[i]` to `offsets[i + 1]`, without a copy.

    Parameters
    ----------
    values : (rows, ...)
        The rows of all items, back to back. Ragged `values` nest, as for lists of lists.
    offsets : (B + 1,)
        Integers that never decrease. Rows before the first and after the last are left out.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        A view of `values`.

    Examples
    --------
    >>> ragged.from_offsets(np.arange(6), [2, 3, 5]).tolist()
    [[2], [3, 4]]
    """
    values = with_rows(values)
    if _is_abstract_vector(offsets):
        return from_lengths(values, offsets._trace.checked_dim(offsets, values.shape[0]))
    offsets = host_integers(offsets, "offsets")
    if offsets.size == 0:
        raise ValueError("offsets needs one entry more than there are items, so at least one")
    falls = np.concatenate([[False], offsets[1:] < offsets[:-1]])
    wrong = falls | (offsets < 0) | (offsets > values.shape[0])
    if wrong.any():
        at = int(wrong.argmax())
        cause = (
            f"below the {offsets[at - 1]} before it, so item {at - 1} would have a negative length"
            if falls[at]
            else f"outside the {values.shape[0]} rows of values"
        )
        raise ValueError(f"the offset at position {at} is {offsets[at]}, {cause}")
    return from_lengths(values[int(offsets[0]) : int(offsets[-1])], np.diff(offsets))


@public()
def from_dense(a: Any) -> RaggedArray:
    """A dense array as items of equal length.

    Parameters
    ----------
    a : (B, L, ...)
        A dense array of at least two axes.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        Not a copy, unless the strides of `a` force one.

    Examples
    --------
    >>> ragged.from_dense(np.zeros((2, 3, 4))).shape
    (2, Dim([3, 3]), 4)
    """
    a = as_dense(a, "the array")
    if a.ndim < 2:
        raise ValueError(f"from_dense needs a batch axis and a length axis, not shape {a.shape}")
    items, length, *features = a.shape
    with device_guard(a):
        values = allocation.reshape(a, items * length, *features)
        return from_lengths(values, uniform(items, length))


@overload
def from_dlpack(values: Any, *, device: Any = None, copy: bool | None = None) -> Any: ...
@overload
def from_dlpack(
    values: Any, offsets: Any, *, device: Any = None, copy: bool | None = None
) -> RaggedArray: ...
def from_dlpack(
    values: Any, offsets: Any = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    """`from_offsets` on the memory of any DLPack producers, such as torch or JAX arrays.

    Parameters
    ----------
    values : (rows, ...)
        A buffer on the CPU or on a CUDA GPU.
    offsets : (B + 1,)
        As in `from_offsets`. Without them the result is dense.
    device, copy
        As in `asarray`.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        Its values are a NumPy or CuPy view of that memory, which they keep alive.

    Examples
    --------
    >>> ragged.from_dlpack(np.arange(3), np.array([0, 2, 3])).tolist()
    [[0, 1], [2]]
    """
    x = converted(dlpack.to_dense(values), None, device, copy)
    return x if offsets is None else from_offsets(x, offsets)
