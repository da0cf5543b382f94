"""The launchers for neighborhood attention: attention's kernels, in the geometry of boxes."""

import math
from collections.abc import Sequence

import numpy as np

from ragged.kernels.cuda.attention.backward import Geometry, Sweeps
from ragged.kernels.cuda.attention.forward import strides_of
from ragged.kernels.cuda.attention.tiling import forward_variant, length_class_of
from ragged.kernels.cuda.common.launch import Kernel, architecture
from ragged.kernels.interface import Array, NeighborhoodParams, Window

_AXES = 3
# The `Limits` of parts.cuh.
_LIMITS = np.dtype([("sizes", np.uint64, _AXES), ("windows", np.int32, (_AXES, 4))])
_NO_WINDOW = Window(size=1, stride=1, dilation=1, causal=False)

_neighborhood = Kernel("attention/neighborhood/forward.cu", "neighborhood")


def _boxes(sizes: Sequence[Array], windows: Sequence[Window]) -> Geometry:
    absent = _AXES - len(windows)
    addresses = [size.data.ptr for size in sizes] + [0] * absent
    limits = np.array([(addresses, [*windows, *[_NO_WINDOW] * absent])], _LIMITS)
    return Geometry(True, limits, math.prod(window.dilation for window in windows))


def neighborhood(params: NeighborhoodParams, out: Array, lse: Array) -> None:
    q, k, v, offsets, sizes, scale, windows = params
    if lse.size == 0:
        return
    (rows, heads, head), (_, key_heads, value_head) = q.shape, v.shape
    items, arch = offsets.size - 1, architecture(out.data.device_id)
    strides, aligned = strides_of(q, k, v)
    boxes = _boxes(sizes, windows)
    length_class = length_class_of(rows, items * boxes.pieces)
    variant = forward_variant(q.dtype, head, value_head, aligned, length_class, arch, True)
    _neighborhood(
        variant.defines, (rows // variant.block_rows + items) * heads, variant.threads,
        out, lse, q, k, v, offsets, items, heads, heads // key_heads, *strides, scale,
        boxes.limits, shared=variant.shared,
    )  # fmt: skip


def neighborhood_backward(
    params: NeighborhoodParams, out: Array, lse: Array, d_out: Array, d_q: Array, d_k: Array,
    d_v: Array,
) -> None:  # fmt: skip
    q, k, v, offsets, sizes, scale, windows = params
    sweeps = Sweeps((q, k, v, d_out), out, lse, offsets, offsets, scale, _boxes(sizes, windows))
    sweeps.backward(None, d_q, d_k, d_v)


def neighborhood_tangent(
    params: NeighborhoodParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array,
) -> None:  # fmt: skip
    q, k, v, offsets, sizes, scale, windows = params
    operands, boxes = (q, k, v, t_q, t_k, t_v), _boxes(sizes, windows)
    Sweeps(operands, out, lse, offsets, offsets, scale, boxes).tangent(t_out, t_lse)
