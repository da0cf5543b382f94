"""View any axes of a ragged or dense array as the items of a flat (rows, features) buffer.

Reductions and softmax then need only one kernel each, and treat every axis alike.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import entered, namespace
from ragged._shape import values_axis
from ragged.kernels.interface import Array


class Segmented(NamedTuple):
    values: Array  # (rows, features)
    offsets: Array
    kept: tuple[int, ...]  # The sizes of the other axes: items first, in the order of the buffer.


def segment(x: Any, axes: tuple[int, ...]) -> Segmented:
    """One item for each run of elements along the sorted `axes`."""
    if not isinstance(x, RaggedArray):
        return _segment_dense(x, axes)
    values, offsets = x._values, x._segments.offsets
    if axes == (x._axis,):
        kept = values.shape[1:]
        if len(kept) != 1:
            with entered(values):
                values = values.reshape(len(values), math.prod(kept))
        return Segmented(values, offsets, (x._shape[0], *kept))
    if 0 in axes and x._axis not in axes:
        raise NotImplementedError(
            "axis 0 is not supported without the ragged axis; a reduction takes both as "
            f"axis=(0, {x._axis})"
        )
    regular = tuple(values_axis(axis, x._axis) for axis in axes if axis not in (0, x._axis))
    if x._axis not in axes:
        return _segment_dense(values, regular)
    if 0 in axes:
        return _segment_dense(values, (0, *regular))
    others = [axis for axis in range(1, values.ndim) if axis not in regular]
    kept = tuple(values.shape[axis] for axis in others)
    per_row = math.prod(values.shape[axis] for axis in regular)
    with entered(values):
        moved = values.transpose(0, *regular, *others)
        values = moved.reshape(len(values) * per_row, math.prod(kept))
        return Segmented(values, offsets * per_row, (len(x), *kept))


def _segment_dense(a: Array, axes: tuple[int, ...]) -> Segmented:
    # Leading axes become items and trailing ones features, so adjacent axes need no copy.
    first = axes[0] if axes else 0
    stop = first + len(axes)
    if axes and axes[-1] >= stop:
        trailing = (axis for axis in range(first, a.ndim) if axis not in axes)
        a = a.transpose(*range(first), *axes, *trailing)
    shape = a.shape
    outer, inner = shape[:first], shape[stop:]
    items, length = math.prod(outer), math.prod(shape[first:stop])
    with entered(a):
        values = a.reshape(items * length, math.prod(inner))
        xp = namespace(a)
        if length:
            offsets = xp.arange(0, items * length + 1, length, dtype=np.int64)
        else:
            offsets = xp.zeros(items + 1, dtype=np.int64)
    return Segmented(values, offsets, outer + inner)
