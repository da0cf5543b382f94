"""The launchers for neighborhood attention: attention's kernels, in the geometry of boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged.kernels.cuda.attend import forward_variant, length_class_of, strides_of
from ragged.kernels.cuda.attention_gradients import Geometry, Sweeps
from ragged.kernels.cuda.launch import Kernel, architecture, f64, i32, i64, pointer, record
from ragged.kernels.interface import Array, Window

_AXES = 3
_LIMITS = np.dtype([("sizes", np.uint64, _AXES), ("windows", np.int32, (_AXES, 4))])
_NO_WINDOW = Window(size=1, stride=1, dilation=1, causal=False)

_neighborhood = Kernel(
    "neighborhood.cu", "neighborhood",
    out=pointer, lse=pointer, q=pointer, k=pointer, v=pointer, offsets=pointer, items=i64,
    heads=i32, group=i32, q_row_stride=i64, q_head_stride=i64, k_row_stride=i64, k_head_stride=i64,
    v_row_stride=i64, v_head_stride=i64, scale=f64, limits=record,
)  # fmt: skip


def _limits(sizes: Sequence[Array], windows: Sequence[Window]) -> Any:
    """The `Limits` of neighborhood_parts.cuh."""
    absent = _AXES - len(windows)
    addresses = [size.data.ptr for size in sizes] + [0] * absent
    return np.array([(addresses, [*windows, *[_NO_WINDOW] * absent])], _LIMITS)


def _are_small(rows: int, items: int, windows: Sequence[Window]) -> bool:
    """A box lies within one dilation group, so those count as items."""
    return length_class_of(rows, items * math.prod(window.dilation for window in windows)) == 0


def _boxes(sizes: Sequence[Array], windows: Sequence[Window]) -> Geometry:
    """The tiles for long items would be boxes of over 64 rows, which see too much."""

    def length_class(rows: int, items: int) -> int:
        return 0 if _are_small(rows, items, windows) else 1

    return Geometry(True, _limits(sizes, windows), length_class)


def neighborhood(
    q: Array, k: Array, v: Array, offsets: Array, sizes: Sequence[Array], out: Array, lse: Array,
    *, scale: float, windows: Sequence[Window],
) -> None:  # fmt: skip
    if lse.size == 0:
        return
    (rows, heads, head), (_, key_heads, value_head) = q.shape, v.shape
    items, arch = offsets.size - 1, architecture(out.data.device_id)
    strides, aligned = strides_of(q, k, v)
    length_class = 0 if _are_small(rows, items, windows) else 2
    variant = forward_variant(q.dtype, head, value_head, aligned, length_class, arch, True)
    _neighborhood(
        variant.defines, (rows // variant.block_rows + items) * heads, variant.threads,
        out, lse, q, k, v, offsets, items, heads, heads // key_heads, *strides, scale,
        _limits(sizes, windows), shared=variant.shared,
    )  # fmt: skip


def neighborhood_backward(
    q: Array, k: Array, v: Array, offsets: Array, sizes: Sequence[Array], out: Array, lse: Array,
    d_out: Array, d_q: Array, d_k: Array, d_v: Array, *, scale: float, windows: Sequence[Window],
) -> None:  # fmt: skip
    sweeps = Sweeps((q, k, v, d_out), out, lse, offsets, offsets, scale, _boxes(sizes, windows))
    sweeps.backward(None, d_q, d_k, d_v)


def neighborhood_tangent(
    q: Array, k: Array, v: Array, offsets: Array, sizes: Sequence[Array], out: Array, lse: Array,
    t_q: Array, t_k: Array, t_v: Array, t_out: Array, t_lse: Array, *, scale: float,
    windows: Sequence[Window],
) -> None:  # fmt: skip
    operands, boxes = (q, k, v, t_q, t_k, t_v), _boxes(sizes, windows)
    Sweeps(operands, out, lse, offsets, offsets, scale, boxes).tangent(t_out, t_lse)
