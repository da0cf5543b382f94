"""A ragged array from a sequence of items, each an array or nested lists."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.devices import (
    default_device,
    device_guard,
    device_of,
    is_dense,
    move,
    parse_device,
    require_same_device,
)
from ragged._buffers.dtypes import FLOAT64, DType, check_dtype, is_supported
from ragged._buffers.inputs import as_dense, read_column, refuse_foreign
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, assemble_ragged, is_array, values_of
from ragged._core.public import public
from ragged._core.shape import MAX_AXES, check_axis_count, normalize_axes, regular_sizes
from ragged._numpy.creation.from_buffers import nest
from ragged._numpy.creation.nesting import Walk, is_sequence, plain
from ragged._numpy.manipulation.axes import make_ragged, make_regular
from ragged._numpy.manipulation.joining import concatenate
from ragged._primitives import dense as _dense
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array

_SIZE = operator.attrgetter("size")
RaggedAxes: TypeAlias = int | Iterable[int] | None


@public(iterates=True)
def array(
    items: Iterable[Any], dtype: Any = None, *, device: Any = None, ragged_axes: RaggedAxes = None
) -> RaggedArray:
    """Copy a sequence of items into a ragged array.

    Parameters
    ----------
    items
        A sequence of arrays or nested lists, a ragged array, or an Arrow or Awkward column.
    dtype
        By default the numbers promote as in NumPy. Empty items play no part in that.
    device
        By default arrays and columns stay on their device, and lists go to `default_device()`.
    ragged_axes
        All the ragged axes. By default they are axis 1 and any other that varies.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        With one item for each of `items`.

    Examples
    --------
    >>> ragged.array([[1, 2, 3], [], [4, 5]])
    RaggedArray([[1, 2, 3],
                 [],
                 [4, 5]], shape=(3, Dim([3, 0, 2])), dtype=int64)
    """
    dtype = None if dtype is None else check_dtype(dtype)
    device = None if device is None else parse_device(device)
    wanted = as_axes(ragged_axes)
    if not isinstance(items, RaggedArray):
        return with_ragged_axes(collect(items, dtype, device, wanted, None), wanted)
    x = items if wanted is None else with_ragged_axes(items, wanted)
    x = x.copy() if dtype is None else x.astype(dtype)
    return x if device is None else x.to_device(device)


def as_axes(ragged_axes: Any) -> tuple[Any, ...] | None:
    if ragged_axes is None:
        return None
    return tuple(ragged_axes) if isinstance(ragged_axes, Iterable) else (ragged_axes,)


def collect(
    items: Any, dtype: DType | None, device: str | None, wanted: Any, home: str | None
) -> RaggedArray:
    """A copy of the items, with a ragged axis for each level of lists.

    Everything goes to `device` if there is one. Otherwise lists go to `home`, or the default.
    """
    if not isinstance(items, RaggedArray):
        refuse_foreign(items, "items")
        if isinstance(items := read_column(items, "items"), RaggedArray):
            copied: RaggedArray = items.astype(items.dtype if dtype is None else dtype)
            return copied.to_device(device or home or "cpu")
    if not is_sequence(items):
        raise TypeError(f"items must be a sequence of arrays or lists, not {type(items).__name__}")
    items = plain(items)
    if is_dense(items) and items.ndim > 1:
        block = as_dense(items, "items")
        with device_guard(block):
            copy = allocation.astype(block, block.dtype if dtype is None else dtype, "C")
        x: RaggedArray = make_ragged(copy, _chosen(wanted, block.ndim) or [1])
        return x if device is None else x.to_device(device)

    items = items if type(items) is list else list(items)
    if (alike := from_alike_arrays(items, dtype, wanted)) is not None:
        return alike if device is None else alike.to_device(device)
    walk = Walk(items)
    # If axis 1 is regular, lengths can vary only from item to item, as those of arrays do.
    if wanted is not None and 1 not in wanted and not walk.has_arrays:
        joined = _from_arrays(walk, dtype, device, wanted)
        if joined is not None and 1 not in _chosen(wanted, joined.ndim):
            return joined.to_device(device or home or default_device())
    while True:
        if walk.has_arrays and (joined := _from_arrays(walk, dtype, device, wanted)) is not None:
            return joined if device is None else joined.to_device(device)
        if (values := walk.descend(dtype)) is not None:
            return nest(walk.levels, move(values, device or home or default_device()))


def _chosen(wanted: Any, ndim: int) -> tuple[int, ...]:
    axes = () if wanted is None else normalize_axes(wanted, ndim)
    if wanted is not None and (not axes or 0 in axes):
        raise ValueError(f"ragged_axes must name axes after the batch, not {wanted}")
    return tuple(sorted(axes))


def from_alike_arrays(items: list[Any], dtype: DType | None, wanted: Any) -> RaggedArray | None:
    """The usual case, with no Python for each item: NumPy's arrays that differ only in length."""
    if wanted is not None and not (len(wanted) == 1 and type(wanted[0]) is int and wanted[0] == 1):
        return None
    if not items or type(first := items[0]) is not np.ndarray or not 0 < first.ndim < MAX_AXES:
        return None
    if set(map(type, items)) != {np.ndarray} or not is_supported(first.dtype):
        return None
    if dtype is not None and dtype != first.dtype:
        return None
    try:
        dim = Dim._owning(np.fromiter(map(len, items), np.int64, len(items)))
        if first.ndim > 1 and dim._total * math.prod(first.shape[1:]) > sum(map(_SIZE, items)):
            return None  # The other axes vary, and a buffer for rows like the first could be huge.
        values = allocate((dim._total, *first.shape[1:]), first.dtype)
        np.concatenate(items, out=values, casting="no")
    except (TypeError, ValueError):  # Some item has other axes, or another dtype.
        return None
    return assemble_ragged(values, Levels(len(items)).below(dim), (1,))


def _from_arrays(
    walk: Walk, dtype: DType | None, device: str | None, wanted: Any
) -> RaggedArray | None:
    """The result, where the arrays are, if all nodes are arrays or could be. Else None."""
    arrays = [(row, node) for row, node in enumerate(walk.nodes) if is_array(node)]
    first = values_of(arrays[0][1]) if arrays else np.empty(0)
    for row, node in arrays if device is None else ():
        if device_of(values_of(node)) != device_of(first):
            require_same_device(
                first, walk.name_of(arrays[0][0]), values_of(node), walk.name_of(row)
            )
    home = device_of(first)
    if all(isinstance(node, RaggedArray) for node in walk.nodes) and arrays:
        batches = [node.to_device(home) for node in walk.nodes]
        if len({regular_sizes(batch.shape) for batch in batches}) == 1:
            counts = Dim([len(batch) for batch in batches], walk.levels.count)
            dtype = common_dtype(batches, batches) if dtype is None else dtype
            return nest(walk.levels.below(counts), concatenate(batches, dtype=dtype))

    parts = []
    for row, node in enumerate(walk.nodes):
        if isinstance(node, RaggedArray) or (part := _as_array(node, walk, row, dtype)) is None:
            return None
        parts.append(part)
    if dtype is None:
        dtype = common_dtype(parts, [parts[row] for row, _ in arrays])
    return _join(parts, walk, dtype, home, wanted)


def common_dtype(parts: list[Any], arrays: list[Any]) -> DType:
    """The promoted dtype of the nonempty parts; if all are empty, that of `arrays`."""
    dtypes = {part.dtype for part in parts if part.size} or {a.dtype for a in arrays}
    return np.result_type(*dtypes) if dtypes else FLOAT64


def _as_array(node: Any, walk: Walk, row: int, dtype: DType | None) -> Array | None:
    """A node as an array, if it is one or is lists of equal lengths."""
    if is_dense(node):
        return as_dense(node, "an item" if is_supported(node.dtype) else walk.name_of(row))
    try:
        inner = Walk([node], walk)
        while (values := inner.descend(dtype)) is None:
            pass
    except (OverflowError, TypeError, ValueError):
        return None  # The walk over all items will meet the fault, and name its place.
    dims = inner.levels.dims
    return values.reshape([dim.max for dim in dims]) if all(d.min == d.max for d in dims) else None


def _join(
    parts: list[Array], walk: Walk, dtype: DType, home: str, wanted: Any
) -> RaggedArray | None:
    levels = walk.levels
    ndim = max((part.ndim for part in parts), default=1)
    check_axis_count(levels.count + 1 + ndim)
    # A part like [] tells nothing about the other axes.
    shaped = [row for row, part in enumerate(parts) if part.shape != (0,) or ndim == 1]
    for row in shaped:
        if parts[row].ndim != ndim:
            if parts[row].size == 0:
                return None
            other = next(i for i in shaped if parts[i].ndim == ndim)
            raise ValueError(
                f"items must have the same number of axes, but {walk.name_of(max(row, other))} has "
                f"shape {parts[max(row, other)].shape} and {walk.name_of(min(row, other))} has "
                f"{parts[min(row, other)].shape}"
            )
    shapes = np.array([parts[row].shape for row in shaped], np.int64).reshape(len(shaped), ndim)
    named = [axis - levels.count - 1 for axis in _chosen(wanted, levels.count + 1 + ndim)]
    varying = np.flatnonzero((shapes != shapes[:1]).any(axis=0)).tolist()
    ragged = sorted({*varying, *(axis for axis in named if axis >= 0)})
    if wanted is None and (levels.count == 0 or len(shaped) < len(parts)):
        ragged = sorted({0, *ragged})
    ragged = ragged or [0]
    sizes = np.zeros((ndim, len(parts)), np.int64)
    sizes[:, shaped] = shapes.T
    regular = [axis for axis in range(ndim) if axis not in ragged]
    features = shapes[0, regular].tolist() if shaped else []
    inner = levels.extended([Dim._owning(sizes[axis].copy(), levels.count) for axis in ragged])

    filled = [move(part, home) for part in parts if part.size]
    values = move(np.empty((inner.rows, *features), dtype), home) if not filled else filled[0]
    if filled:
        with device_guard(values):
            if ragged != [0]:
                filled = [
                    part.transpose(*ragged, *regular).reshape(-1, *features) for part in filled
                ]
            (values,) = _dense.concatenate(*[a.astype(dtype, copy=False) for a in filled], axis=0)
            values = _primitives.packed(values)
    axes = [*range(1, levels.count + 1), *(axis + levels.count + 1 for axis in ragged)]
    return assemble_ragged(values, inner, axes)


def with_ragged_axes(x: RaggedArray, wanted: Any) -> RaggedArray:
    """`x` with just the `wanted` axes ragged, or by default axis 1 and those that must be."""
    levels, axes = x._layout
    kept = _chosen(wanted, x.ndim)
    if wanted is None:
        varying = [axis for axis in axes if x.shape[axis].min != x.shape[axis].max]
        max_depth = max((x.shape[axis].depth for axis in varying), default=0)
        kept = tuple(sorted({1, *range(1, max_depth + 1), *varying}))
    if kept == axes:
        return x
    leading = next((count for count, axis in enumerate(kept) if axis != count + 1), len(kept))
    dims = []
    for axis, dim in zip(axes, levels.dims, strict=True):
        owner = levels.upto(dim.depth)
        if axis not in kept and dim.min != dim.max:
            row = int(np.argmax(dim.lengths != dim.lengths[0]))
            raise ValueError(
                f"only axes {kept} are ragged, but along axis {axis} {owner.name_of(row)} has "
                f"length {dim.lengths[row]} and {owner.name_of(0)} has {dim.lengths[0]}"
            )
        fault = (
            f"axis {axis} varies within item {{}}, so all axes before it must be among ragged_axes"
        )
        dims.append(levels.lowered(dim, min(dim.depth, leading) if axis in kept else 0, fault))
    lowered = assemble(x._values, Levels(len(x)).extended(dims), axes)
    result: RaggedArray = make_ragged(lowered, kept)
    for axis in reversed(axes):
        if axis not in kept:
            result = make_regular(result, axis, x.shape[axis].max)
    return result
