"""`x[mask]` and `x[index]`, where the mask or the index is ragged and stays on the device."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, move, require_host_or_same_device
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble_ragged, concrete
from ragged._numpy.indexing.selection import Selection
from ragged._numpy.indexing.take_along_axis import rows_within
from ragged._numpy.manipulation.axes import make_ragged
from ragged.kernels.interface import Array


def select(x: Any, index: RaggedArray) -> Any:
    require_host_or_same_device(x._values, "the array", index._values, "the index")
    index = concrete(index).to_device(x.device)
    return _by_mask(x, index) if index.dtype == bool else _by_integers(x, index)


def check_leading_axes(x: RaggedArray, index: RaggedArray, count: int) -> None:
    """The first `count` axes of both must have equal sizes, be they regular or ragged."""
    levels = x._layout.levels
    for axis, (size, other) in enumerate(zip(x.shape[:count], index.shape, strict=False)):
        if isinstance(size, Dim) and isinstance(other, Dim):
            cause = levels.difference(size, other)
        elif isinstance(size, Dim) or isinstance(other, Dim):
            dim, number = (size, other) if isinstance(size, Dim) else (other, size)
            varies = (dim.lengths != number).any()
            cause = f"axis {axis} is not {number} throughout" if varies else None
        else:
            cause = f"axis {axis} has sizes {size} and {other}" if size != other else None
        if cause:
            raise IndexError(f"an index of shape {index.shape} does not fit {x.shape}: {cause}")


def _by_mask(x: RaggedArray, mask: RaggedArray) -> RaggedArray:
    """Axes on which the mask's lengths depend stay. The others that it covers merge into one."""
    check_leading_axes(x, mask, mask.ndim)
    staying, covered = mask._layout.levels.max_depth, range(1, mask.ndim)
    x, mask = make_ragged(x, covered), make_ragged(mask, covered)
    keep, own = mask._values, mask._layout.levels
    offsets = own.runs(staying)._beside(keep).offsets
    (counts,) = _primitives.segment_reduce(
        keep[:, None], offsets, op="count_nonzero", empty=np.array(0), ddof=0.0
    )
    inner = own.upto(staying).below(Dim._owning(move(counts[:, 0], "cpu"), staying))

    axes = x._layout.axes
    later = [axis - own.count + inner.count for axis in axes[own.count :]]
    if not later:
        (values,) = _primitives.compress(_rows.as_matrix(x._values), keep, rows=inner.rows)
        values = values.reshape(inner.rows, *x._values.shape[1:])
    else:
        values, inner = _with_later_axes(x, own.count, inner, np.flatnonzero(move(keep, "cpu")))
    return assemble_ragged(values, inner, [*range(1, staying + 2), *later])


def _by_integers(x: RaggedArray, index: RaggedArray) -> RaggedArray:
    """Axes on which the index's lengths depend must match. It selects along the next one."""
    staying = index._layout.levels.max_depth
    check_leading_axes(x, index, staying + 1)
    axis = staying + 1
    x = make_ragged(x, range(1, axis + 1))
    levels, axes = x._layout
    later = [other + index.ndim - 1 - axis for other in axes[axis:]]
    if later:
        index = make_ragged(index, range(1, index.ndim))
    own, own_axes = index._layout
    rows = rows_within(index, levels.upto(axis))
    with device_guard(rows):
        flat = rows.reshape(-1)
    if later:
        values, own = _with_later_axes(x, axis, own, move(flat, "cpu"))
    else:
        values = _rows.gather(x._values, flat).reshape(*rows.shape, *x._values.shape[1:])
    return assemble_ragged(values, own, [*own_axes, *later])


def _with_later_axes(
    x: RaggedArray, level: int, result: Levels, rows: Array
) -> tuple[Array, Levels]:
    """All that lies under these `rows` of a level of `x`, which are the rows of `result`."""
    selection = Selection.resumed(x._layout.levels, level, result, rows)
    selection.keep_the_rest()
    return selection.read(x._values), selection.levels
