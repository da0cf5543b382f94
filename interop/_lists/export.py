"""Present an array as the nested lists that Arrow and Awkward know, on the host."""

from typing import Any, NamedTuple

import numpy as np

from ragged._buffers.devices import device_of, move
from ragged._buffers.dtypes import FLOAT32
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_plain, assemble, layout_of, unwrap
from ragged._numpy.manipulation.axes import in_logical_order
from ragged.interop._bridge.arguments import allow_copy
from ragged.kernels.interface import Array


class Lists(NamedTuple):
    """One axis: `rows` lists, which have `offsets` if it is ragged and else all one `size`."""

    rows: int
    offsets: Array | None
    size: int


class NestedLists(NamedTuple):
    axes: list[Lists]  # Innermost first, from the last ragged axis to axis 1.
    values: Array  # A row for each entry of the innermost lists. It may be strided.
    is_copy: bool


def as_nested_lists(x: Any, copy: bool | None, library: str) -> NestedLists:
    """It copies only if it must. For `copy=True`, the caller copies unless `is_copy` is set."""
    x, values = unwrap(as_plain(x), device="cpu")
    if x.ndim == 0:
        raise ValueError("x must have at least one axis")
    if is_copy := device_of(values) != "cpu":
        allow_copy(copy, f"they are on {device_of(values)}, and are exported from the host")
    values = np.asarray(move(values, "cpu"))  # A traced array raises here.
    if values.dtype.name == "bfloat16":
        allow_copy(copy, f"{library} has no bfloat16, so they become float32")
        values, is_copy = values.astype(FLOAT32), True
    if not isinstance(x, RaggedArray):
        return NestedLists([], values, is_copy)

    ordered = in_logical_order(assemble(values, *layout_of(x)))
    if values.size and not np.may_share_memory(ordered._values, values):
        allow_copy(copy, f"a regular axis of {x.shape} stands before a ragged one; move it behind")
        is_copy = True
    levels, axes = ordered._layout.levels, []
    for axis in range(levels.count, 0, -1):
        runs, size = levels.upto(axis).runs(axis - 1), x.shape[axis]
        rows = runs.lengths.size
        axes.append(
            Lists(rows, runs.offsets, 0) if isinstance(size, Dim) else Lists(rows, None, size)
        )
    return NestedLists(axes, ordered._values, is_copy)
