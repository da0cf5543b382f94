"""Reordering, adding and removing axes, and changing which of them are ragged."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, assemble_ragged, layout_of, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import (
    NO_AXIS_BEFORE_THE_BATCH,
    check_axis_count,
    moved_order,
    normalize_axes,
    regular_advice,
    values_axis,
)
from ragged._core.typing import Kind, Operand


def transpose(x: RaggedArray, axes: Sequence[Any] | None = None) -> RaggedArray:
    order = normalize_axes(range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"transpose needs all {x.ndim} axes, not {axes}; swapaxes exchanges two")
    if order[0] != 0:
        raise ValueError(
            "the batch must stay the first axis, because the lengths depend on it; "
            "use x.to_padded() to move it"
        )
    levels, ragged = x._layout
    for axis, dim in zip(ragged, levels.dims, strict=True):
        for needed in range(1, dim.depth + 1):
            if order.index(needed) > order.index(axis):
                raise ValueError(
                    f"axis {needed} of {x.shape} cannot move behind axis {axis}, whose lengths "
                    f"depend on it; use x.to_padded() to move it{regular_advice(x.shape)}"
                )
    regular = [values_axis(axis, ragged) for axis in order[1:] if axis not in ragged]
    ragged_order = [ragged.index(axis) for axis in order if axis in ragged]
    values, levels = _rows.permute(x._values.transpose(0, *regular), levels, ragged_order)
    return assemble_ragged(values, levels, sorted(map(order.index, ragged)))


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    """Of a ragged or a dense array."""
    return x.transpose(moved_order(x.ndim, source, destination))


@public(np.expand_dims)
def expand_dims(x: Operand[Kind], axis: int | Sequence[int]) -> Kind:
    """Add axes of size 1.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        Where one new axis, or each of several, stands in the result: anywhere after the batch.

    Returns
    -------
    array
        A view of `x`.

    Examples
    --------
    >>> ragged.expand_dims(ragged.arange([2, 1]), (1, -1)).shape
    (2, 1, Dim([2, 1]), 1)
    """
    a, values = unwrap(x)
    ndim = a.ndim + int(np.size(axis))
    new = normalize_axes(axis, ndim)
    if not isinstance(a, RaggedArray):
        return values[tuple(None if place in new else slice(None) for place in range(ndim))]  # type: ignore[no-any-return]
    if 0 in new:
        raise ValueError(NO_AXIS_BEFORE_THE_BATCH)
    check_axis_count(ndim)
    old = [place for place in range(ndim) if place not in new]
    ragged = [old[axis] for axis in a._layout.axes]
    key = (None if place in new else slice(None) for place in range(ndim) if place not in ragged)
    return assemble(values[tuple(key)], a._layout.levels, ragged)  # type: ignore[no-any-return]


@public(np.squeeze, by_first=True)
def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Remove axes of size 1.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        One axis or several; a ragged one must have length 1 in every item. By default all regular
        axes of size 1 go, but for the batch of a ragged array.

    Returns
    -------
    array
        `x` without those axes, and dense if no ragged axis is left.

    Examples
    --------
    >>> ragged.squeeze(ragged.from_lengths(np.zeros((3, 1)), [2, 1])).shape
    (2, Dim([2, 1]))
    """
    x, _ = unwrap(x)
    if not isinstance(x, RaggedArray):
        return x.squeeze(None if axis is None else normalize_axes(axis, x.ndim))
    ones = [place for place in range(1, x.ndim) if x.shape[place] == 1]
    gone = ones if axis is None else normalize_axes(axis, x.ndim)
    for place in gone:
        size = x.shape[place]
        if (size.lengths != 1).any() if isinstance(size, Dim) else size != 1:
            raise ValueError(f"cannot squeeze axis {place} of {x.shape}: its size is not 1")
    return x[tuple(0 if place in gone else slice(None) for place in range(x.ndim))]


def make_ragged(x: Any, axes: Iterable[int]) -> Any:
    """`x`, ragged or dense, with a Dim of equal lengths for each of `axes` that is regular."""
    for axis in sorted(axes):
        levels, ragged = layout_of(x)
        if axis in ragged:
            continue
        place = sum(other < axis for other in ragged)
        values, levels = _rows.into_rows(values_of(x), levels, values_axis(axis, ragged), place)
        x = assemble(values, levels, sorted((*ragged, axis)))
    return x


def make_regular(x: Any, axis: int, size: int) -> Any:
    """Undo `make_ragged`: all lengths of `axis` are `size`, and no other axis depends on it."""
    levels, ragged = x._layout
    others = [level for level, other in enumerate(ragged) if other != axis]
    values, levels = _rows.permute(x._values, levels, [*others, ragged.index(axis)])
    levels, ragged = levels.upto(len(others)), tuple(ragged[level] for level in others)
    values = values.reshape(levels.rows, size, *values.shape[1:])
    return assemble(moveaxis(values, 1, values_axis(axis, ragged)), levels, ragged)


def regular_as(x: Any, sizes: Sequence[Any]) -> Any:
    """`make_regular` for each ragged axis that has an int at its place in `sizes`."""
    for axis in reversed(layout_of(x).axes):
        if not isinstance(sizes[axis], Dim):
            x = make_regular(x, axis, sizes[axis])
    return x


def in_logical_order(x: RaggedArray) -> RaggedArray:
    """`x` with no regular axis before a ragged one, so that its values are in NumPy's order."""
    ordered: RaggedArray = make_ragged(x, range(1, x._layout.axes[-1]))
    return ordered
