"""Arithmetic with an operand such as (B, 1, D), without repeating it into a full-size temporary."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import call_ufunc
from ragged._buffers.devices import kernels_for, namespace
from ragged._buffers.dtypes import is_float
from ragged._buffers.halves import LEAST_SIZE
from ragged._buffers.tracer import Tracer
from ragged._core import rows as _rows
from ragged._core.dim import Dim
from ragged._core.operands import cast, is_array, is_traced
from ragged._core.shape import Layout
from ragged._numpy.manipulation.broadcasting import level_of, on_rows, own_rows
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

_FUSED = {"add", "subtract", "multiply", "divide"}
# Each of these casts both operands to the dtype of its result.
_ARITHMETIC = _FUSED | {
    "floor_divide", "remainder", "power", "maximum", "minimum",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
}  # fmt: skip
_CHUNKS = 8  # In place, the small operand is repeated for one chunk of rows at a time.


def apply(
    ufunc: Any, operands: Sequence[Any], layout: Layout, ndim: int, outs: Sequence[Array]
) -> Array | None:
    """The values of the result, or None if the operation is not of this kind."""
    name = ufunc.__name__.removeprefix("cupy_").replace("true_divide", "divide")
    if name not in _ARITHMETIC or not all(map(is_array, operands)):
        return None
    levels = layout.levels
    found = [level_of(a, layout, ndim) for a in operands]
    # In `x[:, :, None] - y[:, None]`, no level has the rows of `y`. It is repeated to a new array.
    is_new = None in found
    if is_new and (outs or any(map(is_traced, operands))):
        return None
    left, right = (levels.count if level is None else level for level in found)
    if left == right or max(left, right) < levels.count:
        return None
    reflected = left < right
    full, small = operands[::-1] if reflected else operands
    full, small = on_rows(full, layout, ndim), own_rows(small, layout, ndim)
    runs = levels.runs(min(left, right))
    if full.shape[0] != levels.rows:
        return None

    def function(rows: Array, repeated: Array, **options: Any) -> Array:
        pair = (repeated, rows) if reflected else (rows, repeated)
        is_large = rows.size >= LEAST_SIZE
        return call_ufunc(ufunc, *pair, **options) if is_large else ufunc(*pair, **options)

    xp, out = namespace(full), outs[0] if outs else None
    if out is not None and out is not full and xp.may_share_memory(out, full):
        return None
    dtype = full.dtype
    is_fused = is_float(dtype) and dtype == small.dtype and name in _FUSED
    if Tracer in (type(full), type(small)):  # Only the kernel has rules; the rest writes in place.
        if not is_fused or not _primitives.is_packed(full):
            return None
        if np.broadcast_shapes(small.shape[1:], full.shape[1:]) != full.shape[1:]:
            return None
    if not is_fused:
        dtype = function(full[:0], small[:0]).dtype  # On no rows, the library says what it gives.
    if out is not None and out.dtype != dtype:
        function(full[:0], small[:0], out=out[:0])  # Or that it will not cast to `out`.
    if small.shape[1:] != full.shape[1:]:
        features = np.broadcast_shapes(small.shape[1:], full.shape[1:])
        small = _dense.broadcast_to(small, (small.shape[0], *features))
    small = cast(small, dtype) if out is None else small.astype(dtype)  # `out` may overlap it.
    offsets = runs._beside(full).offsets

    alike = all(
        a.dtype == dtype and a.shape[1:] == small.shape[1:] and _primitives.is_packed(a)
        for a in (full, *outs)
    )
    if name in _FUSED and is_float(dtype) and alike:
        arrays = _rows.as_matrix(full), _primitives.packed(_rows.as_matrix(small)), offsets
        options: dict[str, Any] = {"op": name, "reflected": reflected}
        out = full if is_new else out
        if out is None:
            return _primitives.segment_arithmetic(*arrays, **options)[0].reshape(full.shape)
        kernels_for(full).segment_arithmetic(*arrays, _rows.as_matrix(out), **options)
    elif out is None:
        out = _rows.repeat(small, offsets, levels.rows)
        function(full, out, out=out)
    else:
        bounds = [levels.rows * i // _CHUNKS for i in range(_CHUNKS + 1)]
        for start, stop in itertools.pairwise(bounds):
            function(full[start:stop], _repeat_part(small, runs, start, stop), out=out[start:stop])
    return out


def _repeat_part(small: Array, runs: Dim, start: int, stop: int) -> Array:
    """Rows `start` to `stop` of `small` repeated."""
    first = int(np.searchsorted(runs.offsets, start, side="right")) - 1
    last = max(int(np.searchsorted(runs.offsets, stop)), first)
    offsets = runs._beside(small).offsets[first : last + 1].clip(start, stop) - start
    return _rows.repeat(small[first:last], offsets, stop - start)
