"""Round the row total up, so that a compiler which needs fixed sizes meets only a few."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import ragged
from ragged._buffers.boundary import bridged
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._bridge.crossing import ragged_axes


def pad_to_bucket(
    x: RaggedArray, buckets: Iterable[int] | None = None, *, items: int | None = None, fill: Any = 0
) -> RaggedArray:
    """Append filler items that bring the row total up to a bucket, so `jax.jit` sees few shapes.

    Each filler gets at least one row, so that no mean is NaN. Drop the fillers from per-item
    results, as in `pooled[: len(x)]`.

    Parameters
    ----------
    x : (B, L*, ...)
        An array with one ragged axis.
    buckets
        The row totals to choose among, by default the powers of two. The least that fits is taken.
    items
        The result's batch size, by default B + 1. Fillers share the added rows evenly. Attention
        costs the square of a length, so give it many short ones.
    fill
        The value of the fillers' elements.

    Returns
    -------
    RaggedArray
        (items, L*, ...): a copy of the items of `x`, and then the fillers.

    Examples
    --------
    >>> ragged.interop.pad_to_bucket(ragged.array([[1, 2, 3], [4, 5]])).tolist()
    [[1, 2, 3], [4, 5], [0, 0, 0]]
    """
    if not isinstance(x, RaggedArray):
        raise TypeError(f"pad_to_bucket needs a RaggedArray, not {type(x).__name__}")
    if len(axes := ragged_axes(x)) != 1:
        raise ValueError(f"pad_to_bucket needs an array with one ragged axis, not shape {x.shape}")
    items = len(x) + 1 if items is None else as_int(items, "items", 1)
    if (fillers := items - len(x)) < 1:
        raise ValueError(f"items must leave room for a filler after the {len(x)} of x, not {items}")
    dim, rows = x.shape[axes[0]], len(x.values)
    added = _bucket(rows, fillers, buckets) - rows
    shape = [items, *x.shape[1:]]
    shape[axes[0]] = Dim._joined([dim, Dim((added + np.arange(fillers)) // fillers)])
    return RaggedArray(_extended(x.values, added, fill, x.device), shape)


def _bucket(rows: int, fillers: int, buckets: Any) -> int:
    needed = rows + fillers
    if buckets is None:
        return 1 << (needed - 1).bit_length()
    if not isinstance(buckets, Iterable):
        raise TypeError(f"buckets must be a sequence of row totals, not {buckets!r}")
    sizes = [as_int(size, "a bucket", 1) for size in buckets]
    if needed > max(sizes, default=0):
        raise ValueError(
            f"{rows} rows and one for each filler need a bucket of {needed}, "
            f"but the buckets are {sizes}"
        )
    return min(size for size in sizes if size >= needed)


@bridged
def _extended(values: Any, rows: int, fill: Any, device: str) -> Any:
    filler = ragged.full((rows, *values.shape[1:]), fill, values.dtype, device=device)
    return ragged.concatenate([values, filler])
