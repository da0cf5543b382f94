"""Where each row lies: its item, and its index along a ragged axis."""

from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.levels import Levels
from ragged._core.operands import assemble
from ragged._core.shape import normalize_axis
from ragged.kernels.interface import Array


def positions(x: RaggedArray, axis: int) -> RaggedArray:
    levels, axes = x._layout
    if (found := normalize_axis(axis, x.ndim)) not in axes:
        raise ValueError(f"axis {axis} of {x.shape} is not ragged; pass axis={axes[0]}")
    level = axes.index(found) + 1
    numbers = _rows.number_rows(levels.upto(level).runs(level - 1), x._values, positions=True)
    return _over_ragged_axes(_rows.spread(numbers, levels, level), levels)


def segment_ids(x: RaggedArray) -> RaggedArray:
    levels = x._layout.levels
    return _over_ragged_axes(_rows.number_rows(levels.runs(0), x._values, positions=False), levels)


def _over_ragged_axes(values: Array, levels: Levels) -> RaggedArray:
    x: RaggedArray = assemble(values, levels, range(1, levels.count + 1))
    return x
