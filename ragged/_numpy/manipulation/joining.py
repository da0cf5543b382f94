"""Joining arrays along any axis, and splitting one."""

import itertools
from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import DType, check_dtype
from ragged._buffers.inputs import as_int, host_integers
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import (
    assemble,
    cast,
    into,
    items_joined,
    layout_of,
    on_one_device,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.shape import normalize_axis, values_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.axes import expand_dims, make_ragged
from ragged._numpy.manipulation.reshape import ravel
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@overload
def concatenate(
    arrays: Iterable[Operand[Kind]], axis: int = 0, out: Any = None, *, dtype: Any = None
) -> Kind: ...
@overload
def concatenate(
    arrays: Iterable[Any], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Any: ...
@public(np.concatenate, iterates=True)
def concatenate(
    arrays: Iterable[Any], axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Any:
    """Join arrays along the batch, or item by item along another axis.

    Parameters
    ----------
    arrays
        Ragged and dense arrays on one device. As in NumPy, `concatenate(x)` joins the items of one.
    axis
        The one axis along which their sizes may differ; along the batch, ragged lengths may too.
        None flattens each part first.
    out
        An array of the result's shape to write it to.
    dtype
        By default the dtypes of the parts promote as in NumPy.

    Returns
    -------
    array
        Ragged if a part is and `axis` is not None.

    Examples
    --------
    >>> x = ragged.array([[1, 2], [3]])
    >>> ragged.concatenate([[[0], [0]], x], axis=1).tolist()
    [[0, 1, 2], [0, 3]]
    """
    dtype = None if dtype is None else check_dtype(dtype)
    if isinstance(arrays, RaggedArray) and axis == 0 and arrays._layout.axes[0] == 1:
        joined = items_joined(arrays)
        return into(out, joined.copy() if dtype is None else joined.astype(dtype))
    parts = as_parts(arrays)
    parts, axis = ([*map(ravel, parts)], 0) if axis is None else (parts, axis)
    return into(out, _concatenate(parts, normalize_axis(axis, parts[0].ndim), dtype))


@public(np.stack, iterates=True)
def stack(
    arrays: Iterable[Operand[Kind]], axis: int = 0, out: Any = None, *, dtype: Any = None
) -> Kind:
    """Join arrays along a new axis.

    Parameters
    ----------
    arrays
        N ragged or dense arrays on one device. Their ragged lengths may differ behind the new axis.
    axis
        Where the new axis stands in the result.
    out
        An array of the result's shape to write it to.
    dtype
        By default the dtypes of the parts promote as in NumPy.

    Returns
    -------
    array
        With size N along `axis`: `(B, L*)` and `axis=-1` give `(B, L*, N)`. Where lengths depend
        on the new axis, the result is nested lists: `axis=1` then gives `(B, N*, L*)`.

    Examples
    --------
    >>> x = ragged.array([[1, 2], [3]])
    >>> ragged.stack([x, -x], axis=-1).tolist()
    [[[1, -1], [2, -2]], [[3, -3]]]
    >>> ragged.stack([x, x[:, 1:]], axis=1).tolist()
    [[[1, 2], [2]], [[3], []]]
    """
    parts = as_parts(arrays)
    axis = normalize_axis(axis, parts[0].ndim + 1)
    if nested := _nested_behind(parts, axis):
        ragged = {*range(1, axis), *(a for part in parts for a in layout_of(part).axes)}
        parts = [_in_lists_of_one(make_ragged(part, ragged), axis, nested) for part in parts]
    else:
        parts = [expand_dims(part, axis) for part in parts]
    return concatenate(parts, axis, out, dtype=dtype)  # type: ignore[no-any-return]


def _nested_behind(parts: list[Any], axis: int) -> set[int]:
    """The axes whose lengths would depend on a new axis of `stack`."""
    first = parts[0]
    if any(a.ndim != first.ndim or (axis and a.shape[0] != first.shape[0]) for a in parts):
        return set()  # `concatenate` says why they do not fit.
    found = set()
    for other in range(max(axis, 1), first.ndim):
        if owners := [part for part in parts if isinstance(part.shape[other], Dim)]:
            deepest = max(owners, key=lambda part: part.shape[other].depth)
            dim, levels = deepest.shape[other], deepest._layout.levels
            sizes = (part.shape[other] for part in parts)
            dims = (s if isinstance(s, Dim) else uniform(len(deepest), s) for s in sizes)
            if dim.depth >= axis or any(levels.difference(dim, each) for each in dims):
                found.add(other)
    return found


def _in_lists_of_one(x: RaggedArray, axis: int, nested: set[int]) -> Any:
    """`x` with a new ragged axis of length 1, on which the lengths of the `nested` axes depend."""
    old, ragged = x._layout
    if axis == 0:
        levels = Levels(1).below(uniform(1, len(x)))
    else:
        levels = old.upto(axis - 1).below(uniform(len(x), 1))
    for place, dim in zip(ragged, old.dims, strict=True):
        if place in nested:
            dim = old.upto(max(dim.depth, axis - 1)).per_row(dim)
            levels = levels.below(dim._at_depth(dim.depth + 1))
        elif place >= axis:
            levels = levels.below(dim)
    axes = sorted([max(axis, 1), *(place + (place >= axis) for place in ragged)])
    return assemble(x._values, levels, axes)


@public(np.split)
def split(x: Operand[Kind], indices_or_sections: Any, axis: int = 0) -> list[Kind]:
    """Cut an array into consecutive slices.

    Parameters
    ----------
    x
        A ragged or a dense array.
    indices_or_sections
        The indices to cut at, or a number of equal parts, which must divide every item.
    axis
        The axis to cut along.

    Returns
    -------
    list of arrays
        The slices of `x`: views, unless they cut a ragged axis.

    Examples
    --------
    >>> [part.tolist() for part in ragged.split(ragged.array([[1, 2, 3], [4]]), [2], axis=1)]
    [[[1, 2], [4]], [[3], []]]
    """
    return _split(x, indices_or_sections, axis, evenly=True)


@public(np.array_split)
def array_split(x: Operand[Kind], indices_or_sections: Any, axis: int = 0) -> list[Kind]:
    """`split`, but that an item's first parts may be one longer, as in `numpy.array_split`."""
    return _split(x, indices_or_sections, axis, evenly=False)


def _split(x: Any, indices_or_sections: Any, axis: int, *, evenly: bool) -> list[Any]:
    a, _ = unwrap(x)
    axis = normalize_axis(axis, a.ndim)
    size = a.shape[axis]
    bounds: list[Any]
    if np.ndim(indices_or_sections):
        bounds = [None, *host_integers(indices_or_sections, "the indices").tolist(), None]
    elif isinstance(size, Dim) and size.depth:
        raise ValueError(f"the lengths of axis {axis} vary within items; split it at indices")
    else:
        count = as_int(indices_or_sections, "the number of sections", 1)
        each, left_over = divmod(size.lengths if isinstance(size, Dim) else int(size), count)
        if evenly and np.any(left_over):
            place = f" of item {np.argmax(left_over > 0)}" if isinstance(size, Dim) else ""
            raise ValueError(f"axis {axis}{place} does not divide into {count} equal parts")
        least: Any = np.minimum if isinstance(size, Dim) else min
        bounds = [each * i + least(left_over, i) for i in range(count + 1)]
    return [a[(*(slice(None),) * axis, slice(*pair))] for pair in itertools.pairwise(bounds)]


def as_parts(arrays: Iterable[Any]) -> list[Any]:
    parts = on_one_device(list(arrays), (f"part {number}" for number in itertools.count()))
    if not parts:
        raise ValueError("there must be at least one array to join")
    return parts


def _concatenate(parts: list[Any], axis: int, dtype: DType | None) -> Any:
    ragged = sorted({a for p in parts if isinstance(p, RaggedArray) for a in p._layout.axes})
    _check_regular_sizes(parts, axis, ragged)
    if not ragged:
        return _joined(parts, axis, dtype)
    parts = [make_ragged(part, ragged) for part in parts]
    trees: list[Levels] = [part._layout.levels for part in parts]
    if axis and axis not in ragged:
        levels = _shared(trees, trees[0].upto(0), len(ragged))
        return assemble(_joined(parts, values_axis(axis, tuple(ragged)), dtype), levels, ragged)

    # The parts are interleaved under each row of `above`. Along the batch they follow one another.
    level = ragged.index(axis) + 1 if axis else 0
    if level:
        above = _shared(trees, trees[0].upto(0), level - 1)
        dims = _at_one_depth(trees, level)
        levels = above.below(Dim._owning(sum(dim.lengths for dim in dims), dims[0].depth))
    else:
        levels = Levels(sum(tree.items for tree in trees))
    for inner in range(level + 1, len(ragged) + 1):
        dims = _at_one_depth(trees, inner)
        depth = dims[0].depth
        if depth < level:
            levels = _shared(trees, levels, inner)
            continue
        if not level:
            levels = levels.below(Dim._joined(dims))
            continue
        order = _interleaved([tree.upto(depth) for tree in trees], level - 1).numbers()
        lengths = np.concatenate([dim.lengths for dim in dims])[order]
        levels = levels.below(Dim._owning(lengths, depth))
    if not level:
        return assemble(_joined(parts, 0, dtype), levels, ragged)
    runs = enumerate(tree.runs(level - 1) for tree in trees)
    pieces = [_rows.Piece(number, dim.offsets[:-1], dim.lengths) for number, dim in runs]
    values = _rows.spliced(_buffers(parts, dtype), pieces, levels.runs(level - 1), distinct=True)
    return assemble(values, levels, ragged)


def _check_regular_sizes(parts: list[Any], axis: int, ragged: list[int]) -> None:
    model = parts[0].shape
    for number, part in enumerate(parts):
        fixed = (other for other in range(len(model)) if other != axis and other not in ragged)
        if part.ndim != len(model) or any(part.shape[other] != model[other] for other in fixed):
            raise ValueError(
                f"cannot join along axis {axis}: part 0 has shape {model} and part {number} has "
                f"{part.shape}; ragged.broadcast_to repeats a part"
            )


def _buffers(parts: list[Any], dtype: DType | None) -> list[Array]:
    buffers = list(map(values_of, parts))
    dtype = np.result_type(*{a.dtype for a in buffers}) if dtype is None else dtype
    return [cast(a, dtype) for a in buffers]


def _joined(parts: list[Any], axis: int, dtype: DType | None) -> Array:
    with device_guard(values_of(parts[0])):
        return _dense.concatenate(*_buffers(parts, dtype), axis=axis)[0]


def _shared(trees: list[Levels], levels: Levels, count: int) -> Levels:
    """`levels` extended to `count` ragged axes, on whose lengths all trees must agree."""
    while levels.count < count:
        dim = trees[0].dims[levels.count]
        for number, tree in enumerate(trees):
            if cause := levels.difference(dim, tree.dims[levels.count]):
                raise ValueError(f"cannot join part 0 and part {number}: {cause}")
        first = trees[0].upto(levels.count + 1)
        levels = first if first.upto(levels.count) is levels else levels.below(dim)
    return levels


def _at_one_depth(trees: list[Levels], level: int) -> list[Dim]:
    depth = max(tree.dims[level - 1].depth for tree in trees)
    return [tree.upto(depth).per_row(tree.dims[level - 1]) for tree in trees]


def _interleaved(trees: list[Levels], level: int) -> _rows.Runs:
    """The trees' rows, laid end to end, regrouped under each row of a level that they share."""
    runs = [tree.runs(level) for tree in trees]
    firsts = itertools.accumulate((tree.rows for tree in trees), initial=0)
    starts = [dim.offsets[:-1] + first for dim, first in zip(runs, firsts, strict=False)]
    lengths = np.stack([dim.lengths for dim in runs], axis=1).ravel()
    return _rows.Runs(Dim._owning(lengths), np.stack(starts, axis=1).ravel(), 1)
