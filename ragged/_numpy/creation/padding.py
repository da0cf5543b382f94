"""Conversion to and from padded dense arrays."""

import math
from collections.abc import Sequence, Sized
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import (
    device_guard,
    device_of,
    move,
    namespace,
    require_host_or_same_device,
)
from ragged._buffers.dtypes import scalar_of
from ragged._buffers.inputs import as_dense, as_int, imported
from ragged._buffers.memory import require_room
from ragged._buffers.tracer import refuse_abstract
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import assemble, assemble_ragged, is_abstract
from ragged._core.public import public
from ragged._core.shape import check_fits_below
from ragged._numpy.creation.from_buffers import as_layout, from_lengths
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

Sizes: TypeAlias = Sequence[SupportsIndex | None]  # None leaves the choice of a size to us.


@public(by_first=True)
def from_padded(
    padded: Any, lengths: Any = None, *, mask: Any = None, side: str = "right", total: Any = None
) -> RaggedArray:
    """Copy the real rows out of a padded array. With no lengths or mask, every row is real.

    Parameters
    ----------
    padded : (B, L, ...)
        A dense array.
    lengths
        As for `from_lengths`, or another array's `shape[1:]`.
    mask
        In place of `lengths`: over the leading axes of `padded`, True or 1 on real entries, which
        may lie anywhere.
    side : "right" or "left"
        The side that the padding is on.
    total
        The sum of the lengths, which `jax.jit` and `torch.compile` need.

    Returns
    -------
    RaggedArray : (B, L*, ...)
        With one ragged axis for each that `lengths` or `mask` describes.

    Examples
    --------
    >>> ragged.from_padded(np.array([[1, 2, 0], [3, 0, 0]]), [2, 1]).tolist()
    [[1, 2], [3]]
    """
    padded = as_dense(padded, "padded")
    left = _is_left(side)
    if padded.ndim < 2:
        raise ValueError(f"padded needs a batch axis and a length axis, not shape {padded.shape}")
    if lengths is not None and mask is not None:
        raise ValueError("give lengths or a mask, not both")
    if is_abstract(mask):
        refuse_abstract("values", "give lengths= in place of the mask, and their sum as total=")
    if mask is not None:
        return _under_mask(padded, real_entries(mask, padded), left)
    if total is None and is_abstract(lengths):
        refuse_abstract("values", "give the sum of the lengths as total=")
    levels, axes = as_layout(uniform(*padded.shape[:2]) if lengths is None else lengths, total)
    if total is not None and total != levels.rows:
        raise ValueError(f"total is {total}, but the lengths add up to {levels.rows}")
    check_fits_below(Levels(padded.shape[0]), levels.dims[0])
    if axes[-1] >= padded.ndim:
        raise ValueError(f"the lengths are for axes {axes}, but padded has shape {padded.shape}")
    for level, axis in enumerate(axes):
        _check_fits(levels, level, padded.shape[axis], "")

    values = padded.transpose(_ragged_first(axes, padded.ndim))
    for level in range(levels.count):
        runs, (above, width, *inner) = levels.upto(level + 1).runs(level), values.shape
        with device_guard(values):
            slabs = values.reshape(above, width, math.prod(inner))
        offsets = runs._offsets_within(width, slabs)
        (values,) = _primitives.unpad(slabs, offsets, rows=runs._total, left=left)
        values = values.reshape(runs._total, *inner)
    return assemble_ragged(values, levels, axes)


def _ragged_first(axes: tuple[int, ...], ndim: int) -> list[int]:
    return [0, *axes, *(axis for axis in range(1, ndim) if axis not in axes)]


def real_entries(mask: Any, padded: Array) -> Array:
    """The checked mask as booleans on the host, where the lengths are counted."""
    mask = imported(mask, "mask")
    require_host_or_same_device(padded, "padded", mask, "the mask")
    if mask.shape != (needed := padded.shape[: max(mask.ndim, 2)]):
        raise ValueError(f"the mask must have shape {needed}, not {mask.shape}")
    mask = move(mask, "cpu")
    real = mask == 1
    if (wrong := np.argwhere(~real & (mask != 0))).size:
        found = mask[tuple(wrong[0])]
        raise ValueError(
            f"a mask holds only True and False, or 1 and 0; item {wrong[0, 0]} has {found}"
        )
    return real


def _under_mask(padded: Array, real: Array, left: bool) -> RaggedArray:
    with device_guard(padded):
        rows = padded.reshape(real.size, *padded.shape[real.ndim :])
    values = _rows.gather(rows, np.flatnonzero(real))
    if real.ndim == 2:
        return from_lengths(values, real.sum(axis=1))
    axes = range(1, real.ndim)
    real = np.flip(real, tuple(axes)) if left else real
    # Each item of a batch of images fills the box that reaches from its corner to its last entry.
    sizes = [_extent(real.any(axis=tuple(set(axes) - {axis}))) for axis in axes]
    if (math.prod(sizes) == real.sum(axis=tuple(axes))).all():
        return from_lengths(values, np.stack(sizes, axis=1))

    dims, exists = [], np.ones(len(real), bool)
    for depth, axis in enumerate(axes):
        used = real.any(axis=tuple(range(axis + 1, real.ndim)))
        lengths = used.sum(axis=-1) if axis == axes[-1] else _extent(used)
        turned = tuple(range(1, axis)) if left else ()
        dims.append(Dim(np.flip(lengths, turned)[np.flip(exists, turned)], depth))
        exists = np.arange(real.shape[axis]) < lengths[..., None]
    return from_lengths(values, dims)


def _extent(used: Array) -> Array:
    """One more than the index of the last True along the last axis."""
    return (used * np.arange(1, used.shape[-1] + 1)).max(axis=-1, initial=0)


def to_padded(
    x: RaggedArray, fill: Any, shape: Sizes | None, multiple_of: Any, side: str, truncate: bool
) -> Array:
    left = _is_left(side)
    fill = scalar_of(fill, x.dtype, "fill")
    sizes = padded_sizes(x, shape, multiple_of, truncate)
    require_room("a padded array", sizes, x.dtype, x.device)
    x = _with_items(x, sizes[0])
    values, (levels, axes) = x._values, x._layout
    if any(x.shape[axis].max > sizes[axis] for axis in axes[:-1]):  # Pad only what will stay.
        x = x[tuple(slice(size if axis in axes[:-1] else None) for axis, size in enumerate(sizes))]
        values, levels = x._values, x._layout.levels
    order = _ragged_first(axes, x.ndim)
    features = tuple(sizes[axis] for axis in order[len(axes) + 1 :])
    if features != values.shape[1:]:
        values = _with_features(values, features, fill)
    for level in reversed(range(levels.count)):
        runs, width = levels.upto(level + 1).runs(level), sizes[axes[level]]
        offsets = runs._beside(values).offsets if truncate else runs._offsets_within(width, values)
        cuts = truncate and (runs._is_abstract or runs.max > width)
        (values,) = _primitives.pad(
            _rows.as_matrix(values), offsets, width=width, fill=fill, left=left, cuts=cuts
        )
    padded = values.reshape([sizes[axis] for axis in order])
    return padded if axes[-1] == len(axes) else padded.transpose([*map(order.index, range(x.ndim))])


def _with_features(values: Array, features: tuple[int, ...], fill: Array) -> Array:
    """`values` with its regular axes cut or filled up to these sizes."""
    values = values[(slice(None), *map(slice, features))]
    with device_guard(values):
        for axis, size in enumerate(features, 1):
            if missing := size - values.shape[axis]:
                shape = (*values.shape[:axis], missing, *values.shape[axis + 1 :])
                (values,) = _dense.concatenate(values, _filled(values, shape, fill), axis=axis)
    return values


def _filled(beside: Array, shape: tuple[int, ...], fill: Array) -> Array:
    """A compiler's graph gets one number to broadcast, as it may not know the number of rows."""
    if not is_abstract(beside):
        return namespace(beside).full(shape, fill[()], dtype=fill.dtype)
    return _dense.broadcast_to(beside._trace.lifted(move(fill, device_of(beside))), shape)


def padding_mask(
    x: RaggedArray, shape: Sizes | None, multiple_of: Any, side: str, truncate: bool
) -> Array:
    _is_left(side)
    levels, axes = x._layout
    if isinstance(shape, Sized) and len(shape) == len(axes) + 1:
        # The mask's own shape will do, too.
        given = dict(zip((0, *axes), shape, strict=True))
        shape = [given.get(axis) for axis in range(x.ndim)]
    padded = padded_sizes(x, shape, multiple_of, truncate)
    sizes = [padded[axis] for axis in (0, *axes)]
    require_room("a padding mask", sizes, np.dtype(bool), x.device)
    with device_guard(x._values):
        real = _filled(x._values, (levels.rows,), np.array(True))
    ones = assemble(real, levels, range(1, len(sizes)))
    return to_padded(ones, False, sizes, None, side, truncate)


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    return side == "left"


def _check_fits(levels: Levels, level: int, width: int, advice: str) -> None:
    dim = levels.dims[level]
    if not dim._is_abstract and dim.max > width:
        row = int(np.argmax(dim.lengths > width))
        raise ValueError(
            f"{levels.upto(dim.depth).name_of(row)} has length {dim.lengths[row]}, more than the "
            f"padded {width}{advice}"
        )


def padded_sizes(
    x: RaggedArray, shape: Sizes | None, multiple_of: Any, truncate: bool
) -> tuple[int, ...]:
    levels, axes = x._layout
    multiples = [multiple_of] * len(axes)
    if multiple_of is not None and np.ndim(multiple_of):
        multiples = list(multiple_of)
    if len(multiples) != len(axes):
        raise ValueError(f"multiple_of has {len(multiples)} entries for the ragged axes {axes}")
    multiples = [1 if m is None else as_int(m, "multiple_of", 1) for m in multiples]
    sizes = list(x.shape)
    for axis, multiple in zip(axes, multiples, strict=True):
        if not (isinstance(shape, Sequence) and len(shape) == x.ndim and shape[axis] is not None):
            if sizes[axis]._is_abstract:
                refuse_abstract("lengths", f"give shape=, with a width for axis {axis}")
            sizes[axis] = -(-sizes[axis].max // multiple) * multiple
    if shape is None:
        return tuple(sizes)
    if not isinstance(shape, Sized) or len(shape) != x.ndim:
        raise ValueError(f"shape needs {x.ndim} entries, the batch included, unlike {shape!r}")
    advice = "; pass truncate=True to keep the head"
    for axis, wanted in enumerate(shape):
        if wanted is None:
            continue
        size = as_int(wanted, f"shape[{axis}]", 0)
        if axis in axes and size % (multiple := multiples[axes.index(axis)]):
            raise ValueError(f"shape[{axis}] is {size}, which is not a multiple of {multiple}")
        if not truncate and axis in axes:
            _check_fits(levels, axes.index(axis), size, advice)
        elif not truncate and size < sizes[axis]:
            raise ValueError(f"axis {axis} has size {sizes[axis]}, more than {size}{advice}")
        sizes[axis] = size
    return tuple(sizes)


def _with_items(x: RaggedArray, items: int) -> Any:
    """`x` cut to this many items, or extended with empty ones."""
    if items <= len(x):
        return x if items == len(x) else x[:items]
    levels, axes = x._layout
    more = (0, items - len(x))
    if is_abstract(offsets := x._segments.offsets):
        (offsets,) = _dense.concatenate(
            offsets, _dense.broadcast_to(offsets[-1:], more[1:]), axis=0
        )
        dim = offsets._trace.checked_dim(offsets, levels.rows)
        return assemble(x._values, Levels(items).below(dim), axes)
    dims = [dim if dim.depth else Dim(np.pad(dim.lengths, more)) for dim in levels.dims]
    return assemble(x._values, Levels(items).extended(dims), axes)
