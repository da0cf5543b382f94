"""Items, and runs of items, as views."""

import itertools
from collections.abc import Iterator
from typing import Any

from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import assemble, assemble_ragged
from ragged._core.shape import values_axis


def item(x: RaggedArray, index: int) -> Any:
    if not -len(x) <= index < len(x):
        raise IndexError(f"item {index} is out of range in a batch of {len(x)}")
    index %= len(x)
    levels, axes = x._layout
    rows = x._values[levels.first_row(index) : levels.first_row(index + 1)]
    if axes == (1,):
        return rows

    # Axes up to the last whose lengths vary within the item stay in its rows.
    stay = max((level for level, dim in enumerate(levels.dims) if dim.depth), default=0) + 1
    inner = Levels(int(levels.dims[0].lengths[index]))
    for dim in levels.dims[1:stay]:
        lengths = _lengths_of(levels, dim, index, index + 1)
        inner = inner.below(
            Dim._owning(lengths, dim.depth - 1) if dim.depth else uniform(inner.items, lengths[0])
        )
    sizes = [int(dim.lengths[index]) for dim in levels.dims[stay:]]
    rows = rows.reshape(inner.rows, *sizes, *rows.shape[1:])
    order = [
        max(axes.index(axis) - stay + 1, 0)
        if axis in axes
        else len(sizes) + values_axis(axis, axes)
        for axis in range(1, x.ndim)
        if axis not in axes[1:stay]
    ]
    return assemble(rows.transpose(order), inner, [axis - 1 for axis in axes[1:stay]])


def items_of(x: RaggedArray) -> Iterator[Any]:
    """Of an array whose only ragged axis is 1. A memoryview yields Python's ints, one by one."""
    values = x._values
    return (values[start:stop] for start, stop in itertools.pairwise(x._dim.offsets.data))


def run_of_items(x: RaggedArray, start: int, stop: int) -> RaggedArray:
    if stop - start == len(x):
        return x
    levels, axes = x._layout
    dims = [Dim._owning(_lengths_of(levels, dim, start, stop), dim.depth) for dim in levels.dims]
    values = x._values[levels.first_row(start) : levels.first_row(stop)]
    return assemble_ragged(values, Levels(stop - start).extended(dims), axes)


def _lengths_of(levels: Levels, dim: Dim, start: int, stop: int) -> Any:
    owner = levels.upto(dim.depth)
    return dim.lengths[owner.first_row(start) : owner.first_row(stop)]
