"""Conversion to and from padded dense arrays."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._array import RaggedArray
from ragged._creation import as_dim, from_lengths
from ragged._devices import device_of, entered, is_cupy, move, namespace, require_same_device
from ragged._dim import Dim
from ragged._dtypes import scalar_of
from ragged._inputs import as_dense, as_int, imported
from ragged._shape import check_items, several_ragged_axes, values_axis
from ragged.kernels.interface import Array


def from_padded(
    padded: Any, lengths: Any = None, *, mask: Any = None, side: str = "right"
) -> RaggedArray:
    """Copy the real rows out of a (B, W, ...) array.

    Give the `lengths` and the `side` that the padding is on, or a (B, W) `mask` that is True or 1
    on real rows, wherever they lie. With neither, every row is real.

    >>> ragged.from_padded(np.array([[1, 2, 0], [3, 0, 0]]), [2, 1]).tolist()
    [[1, 2], [3]]
    """
    padded = as_dense(padded, "padded")
    left = _is_left(side)
    if padded.ndim < 2:
        raise ValueError(f"padded needs a batch axis and a length axis, not shape {padded.shape}")
    if lengths is not None and mask is not None:
        raise ValueError("give lengths or a mask, not both")
    items, width, *features = padded.shape
    row_size = math.prod(features)
    if mask is None:
        dim = as_dim(np.full(items, width) if lengths is None else lengths)
        check_items(dim, items)
        _check_fits(dim, width, "")
        with entered(padded):
            slabs = padded.reshape(items, width, row_size)
        (values,) = _primitives.unpad(slabs, dim._beside(slabs).offsets, rows=dim._total, left=left)
    else:
        real = _real_rows(mask, padded)
        dim = Dim(real.sum(axis=1))
        with entered(padded):
            rows = padded.reshape(items * width, row_size)
        (values,) = _primitives.gather(rows, move(np.flatnonzero(real), device_of(rows)))
    return from_lengths(values.reshape(dim._total, *features), dim)


def _real_rows(mask: Any, padded: Array) -> Array:
    """The checked mask as booleans on the host, where the lengths are counted."""
    mask = imported(mask)
    if is_cupy(mask):
        require_same_device(padded, "padded", mask, "the mask")
    if mask.ndim > 2 and mask.shape == padded.shape[: mask.ndim]:
        raise several_ragged_axes(f"a mask of shape {mask.shape} describes several axes")
    if mask.shape != padded.shape[:2]:
        raise ValueError(f"the mask must have shape {padded.shape[:2]}, not {mask.shape}")
    mask = move(mask, "cpu")
    real = mask == 1
    if (wrong := np.argwhere(~real & (mask != 0))).size:
        found = mask[tuple(wrong[0])]
        raise ValueError(
            f"a mask holds only True and False, or 1 and 0; item {wrong[0, 0]} has {found}"
        )
    return real


def to_padded(
    x: RaggedArray,
    fill: Any,
    shape: Sequence[int | None] | None,
    multiple_of: Any,
    side: str,
    truncate: bool,
) -> Array:
    left = _is_left(side)
    fill = scalar_of(fill, x.dtype, "fill")
    sizes = _padded_sizes(x, shape, multiple_of, truncate)
    if math.prod(sizes) * x.dtype.itemsize >= 2**63:  # CuPy's count of the bytes would wrap.
        raise ValueError(f"a padded array of shape {sizes} cannot fit in memory")
    items, width = sizes[0], sizes[x._axis]
    features = sizes[1 : x._axis] + sizes[x._axis + 1 :]
    x = _with_items(x, items)
    values = x.values
    with entered(values):
        if features != values.shape[1:]:
            kept = (slice(None), *(slice(size) for size in map(min, features, values.shape[1:])))
            values = namespace(values).full((len(values), *features), fill[()], dtype=x.dtype)
            values[kept] = x.values[kept]
        values = values.reshape(len(values), math.prod(features))
    (padded,) = _primitives.pad(values, x._segments.offsets, width=width, fill=fill, left=left)
    padded = padded.reshape(items, width, *features)
    if x._axis == 1:
        return padded
    return padded.transpose(0, *(1 + values_axis(axis, x._axis) for axis in range(1, x.ndim)))


def padding_mask(
    x: RaggedArray, shape: Sequence[int | None] | None, multiple_of: Any, side: str, truncate: bool
) -> Array:
    left = _is_left(side)
    if isinstance(shape, Sized) and len(shape) == 2:
        # The mask's own shape will do, too.
        shape = [{0: shape[0], x._axis: shape[1]}.get(axis) for axis in range(x.ndim)]
    sizes = _padded_sizes(x, shape, multiple_of, truncate)
    lengths = _with_items(x, sizes[0])._segments.lengths
    with entered(lengths):
        columns = namespace(lengths).arange(sizes[x._axis])
        return (columns[::-1] if left else columns) < lengths[:, None]


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    return side == "left"


def _check_fits(dim: Dim, width: int, advice: str) -> None:
    if dim.max > width:
        item = int(np.argmax(dim.lengths > width))
        raise ValueError(
            f"item {item} has length {dim.lengths[item]}, more than the padded {width}{advice}"
        )


def _padded_sizes(
    x: RaggedArray, shape: Sequence[int | None] | None, multiple_of: Any, truncate: bool
) -> tuple[int, ...]:
    if isinstance(multiple_of, Sequence):
        if len(multiple_of) != 1:
            raise ValueError(f"multiple_of has {len(multiple_of)} entries for one ragged axis")
        (multiple_of,) = multiple_of
    multiple = 1 if multiple_of is None else as_int(multiple_of, "multiple_of", 1)
    sizes = list(x.shape)
    sizes[x._axis] = -(-x.max_length // multiple) * multiple
    if shape is None:
        return tuple(sizes)
    if not isinstance(shape, Sized) or len(shape) != x.ndim:
        raise ValueError(f"shape needs {x.ndim} entries, the batch included, unlike {shape!r}")
    advice = "; pass truncate=True to keep the head"
    for axis, wanted in enumerate(shape):
        if wanted is None:
            continue
        size = as_int(wanted, f"shape[{axis}]", 0)
        if axis == x._axis and size % multiple:
            raise ValueError(f"shape[{axis}] is {size}, which is not a multiple of {multiple}")
        if not truncate and axis == x._axis:
            _check_fits(x._dim, size, advice)
        elif not truncate and size < sizes[axis]:
            raise ValueError(f"axis {axis} has size {sizes[axis]}, more than {size}{advice}")
        sizes[axis] = size
    return tuple(sizes)


def _with_items(x: RaggedArray, items: int) -> RaggedArray:
    """`x` cut to this many items, or extended with empty ones."""
    if items == len(x):
        return x
    if items < len(x):
        cut: RaggedArray = x[:items]
        return cut
    dim = Dim(np.pad(x._dim.lengths, (0, items - len(x))))
    return RaggedArray(
        x.values, (items, *(dim if size is x._dim else size for size in x.shape[1:]))
    )
