"""Refuse a longer array that cannot fit, before any of it is made."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ragged._buffers.devices import device_of
from ragged._buffers.memory import ALWAYS_FITS, require_room
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import (
    is_abstract,
    layout_of,
    values_of,
)
from ragged.kernels.interface import Array


def require_room_to_grow(what: str, x: Any, growth: Mapping[int, tuple[Any, Any]]) -> None:
    """For `x` with each size of some axes `times` as large, `plus` more: results of `per_item`."""
    if not growth or is_abstract(x) or _is_plainly_small(x, growth):
        return
    levels, sizes = layout_of(x).levels, {}
    for axis, pair in growth.items():
        size = x.shape[axis]
        owner = levels.upto(size.depth if isinstance(size, Dim) else 0)
        times, plus = (owner.spread(a[:, 0] * 1.0, 0) if np.ndim(a) else float(a) for a in pair)
        lengths = (size.lengths if isinstance(size, Dim) else size) * times + plus
        sizes[axis] = lengths, owner if np.ndim(lengths) else None
    require_room_for_sizes(what, x, sizes, 1)


def _is_plainly_small(x: Any, growth: Mapping[int, tuple[Any, Any]]) -> bool:
    """Whether the result would be small even if it were padded."""
    if not {*growth} & {*layout_of(x).axes}:  # Then lengths on a GPU need not be read.
        return False
    needed = float(x.dtype.itemsize)
    for axis, size in enumerate(x.shape):
        times, plus = growth.get(axis, (1, 0))
        if isinstance(times, np.ndarray) or isinstance(plus, np.ndarray):
            return False
        needed *= max((size.max if isinstance(size, Dim) else size) * float(times) + plus, 1)
    return needed <= ALWAYS_FITS


def require_room_for_sizes(
    what: str, x: Any, sizes: Mapping[int, tuple[Array, Levels | None]], copies: int
) -> None:
    """`sizes` has float lengths for some axes, and the level with a row for each, if any.

    The count is in floats, as it may overflow int64. A size of 0 beside others counts as 1, so
    that no length overflows either. Nested lists are taken to grow evenly.
    """
    if is_abstract(x):
        return
    (levels, ragged), values = layout_of(x), values_of(x)
    owners = [owner for _, owner in sizes.values() if owner is not None]
    is_even = not owners and not {*sizes} & {*ragged}  # Then the lengths need not be read.
    depth = levels.count if is_even else max([levels.max_depth, *(o.count for o in owners)])
    leaves = levels.upto(depth)
    count: Any = float(copies * leaves.rows) if is_even else np.full(leaves.rows, float(copies))

    def on_leaves(lengths: Any, owner: Levels | None) -> Any:
        return lengths if owner is None else leaves.spread(lengths, owner.count)

    with np.errstate(over="ignore"):
        for axis, size in enumerate(x.shape):
            is_counted = axis == 0 or axis in ragged[:depth]  # By the rows of `leaves`.
            if is_counted and axis not in sizes:
                continue
            old = on_leaves(size.lengths, levels.upto(size.depth)) if axis in ragged else size
            new = np.maximum(on_leaves(*sizes[axis]) if axis in sizes else old, 1)
            count = count * new / (np.maximum(old, 1) if is_counted else 1)
            count = np.maximum(count, new) if is_even and axis in sizes else count
        total = round(min(float(np.sum(count)), 1e300))
    require_room(f"the flattened result of {what}", (total,), values.dtype, device_of(values))
