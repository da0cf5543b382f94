"""Diagonals and traces, along regular or ragged axes."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, device_of, namespace
from ragged._buffers.inputs import as_int
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import check_independent, normalize_axes
from ragged._numpy.manipulation.axes import make_ragged, moveaxis
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.math import reductions
from ragged._numpy.math.logic import where
from ragged._numpy.math.triangles import diagonal_mask


@public(np.diagonal)
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The entries `[i, i + offset]` along two axes.

    Parameters
    ----------
    x
        A ragged or a dense array.
    offset
        How far above the main diagonal.
    axis1, axis2
        Neither may be the batch of a ragged `x`, so give both, or call `ragged.linalg.diagonal`.

    Returns
    -------
    array
        `x` without those axes, and with the diagonal last. That is ragged if either of them is.

    Examples
    --------
    >>> ragged.diagonal(ragged.array([np.eye(2), np.ones((1, 3))]), 0, 1, 2).tolist()
    [[1.0, 1.0], [1.0]]
    """
    x, _ = unwrap(x)
    offset, axes = as_int(offset, "offset"), normalize_axes((axis1, axis2), x.ndim)
    if isinstance(x, RaggedArray) and 0 in axes:
        raise ValueError(
            "the batch is no side of a matrix; give axis1 and axis2, or take the last two axes "
            "with ragged.linalg.diagonal or ragged.linalg.trace"
        )
    for axis in axes:
        check_independent(x.shape, (axis,), "take a diagonal along")
    x = moveaxis(x, sorted(axes), (-2, -1))
    offset = min(max(offset if axes[0] < axes[1] else -offset, -(2**62)), 2**62)
    down, right = max(-offset, 0), max(offset, 0)
    if Dim in map(type, x.shape[-2:]):
        return _ragged_diagonal(make_ragged(x, (x.ndim - 2, x.ndim - 1)), down, right)
    *others, n, m = (values := values_of(x)).shape
    count = max(min(n - down, m - right), 0)
    start = down * m + right if count else 0
    with device_guard(values):
        flat = values.reshape(*others, n * m)
        return rewrap(x, flat[..., start : start + count * (m + 1) : m + 1])


def _ragged_diagonal(x: RaggedArray, down: int, right: int) -> Any:
    """Along the last two axes, from the entry `[down, right]` on."""
    levels, axes = x._layout
    outer, (n, m) = levels.upto(levels.count - 2), levels.dims[-2:]
    owner = outer.upto(max(n.depth, m.depth))
    counts = np.minimum(owner.per_row(n).lengths - down, owner.per_row(m).lengths - right)
    inner = outer.below(Dim._owning(np.maximum(counts, 0), owner.count))
    runs, widths = inner.runs(outer.count), outer.per_row(m).lengths
    starts = levels.runs(outer.count).offsets[:-1] + (runs.lengths > 0) * (down * widths + right)
    values = _rows.copy_runs(x._values, _rows.Runs(runs, starts, widths + 1), distinct=True)
    return assemble(values, inner, axes[:-1])


@public(np.trace)
def trace(
    x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    """The sum of what `ragged.diagonal` gives, as in `numpy.trace`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype=dtype, out=out)


@public(np.diag)
def diag(x: Any, k: int = 0) -> Any:
    """Each item's diagonal, or its diagonal matrix if it is a vector, as in `numpy.diag`."""
    x, values = unwrap(x)
    k, ndim = as_int(k, "k"), x.ndim - isinstance(x, RaggedArray)
    if ndim == 2:
        return diagonal(x, k, -2, -1)
    if ndim != 1:
        raise ValueError(f"diag takes vectors or matrices, not {x.shape}")
    xp = namespace(values)
    with device_guard(values):
        if k:
            require_room("a matrix", (abs(k), abs(k)), x.dtype, device_of(values))
            x = concatenate([x, xp.zeros((*x.shape[:-1], abs(k)), dtype=x.dtype)], -1)
        entries = x[..., None] if k >= 0 else x[..., None, :]
        if isinstance(x, RaggedArray):
            entries = broadcast_to(entries, (*x.shape, x.shape[-1]))
            is_on = diagonal_mask(entries, lambda d: d == k)
        else:
            places = xp.arange(int(x.shape[0]))
            is_on = places[:, None] + k == places
    return where(is_on, entries, x.dtype.type(0))
