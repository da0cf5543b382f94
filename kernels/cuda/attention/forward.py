"""The launcher for `forward.cu` and `combine.cu`."""

import math

from ragged.kernels.cuda.attention.limits import limits_of
from ragged.kernels.cuda.attention.tiling import forward_variant, length_class_of
from ragged.kernels.cuda.common.launch import (
    WARP,
    WIDEST_ACCESS,
    Kernel,
    alignment,
    architecture,
    c_type,
    ceil_div,
    defines,
    empty,
)
from ragged.kernels.interface import Array, AttentionParams

# Keys are split until there are enough blocks to fill the largest GPUs, but not into pieces so
# short that starting and merging them would be much of the work.
_BLOCKS_TO_FILL, _LEAST_PIECE = 4096, 256
_MERGE_WARPS = 8

_attention = Kernel("attention/forward.cu", "attention")
_merge = Kernel("attention/combine.cu", "attention_merge")


def strides_of(q: Array, k: Array, v: Array) -> tuple[list[int], bool]:
    """The row and head stride of each, in elements, and whether rows move 16 bytes at a time."""
    itemsize = q.itemsize
    strides = (*q.strides[:2], *k.strides[:2], *v.strides[:2])
    sizes = (q.shape[2] * itemsize, v.shape[2] * itemsize)
    aligned = alignment(q.data.ptr, k.data.ptr, v.data.ptr, *strides, *sizes) == WIDEST_ACCESS
    return [stride // itemsize for stride in strides], aligned


def _pieces(
    queries: int, keys: int, items: int, heads: int, left: int, right: int, top_left: bool
) -> int:
    """Among how many blocks to split the keys of each tile of queries, from the totals."""
    if keys < 2 * _LEAST_PIECE * items or length_class_of(queries, items) > 0:
        return 1
    # Where the queries line up with an end of the keys, the window's other side bounds them.
    reach = right if top_left else left
    seen = keys if reach < 0 else min(keys, reach + queries)
    blocks = (queries // 16 + items) * heads
    return max(min(_BLOCKS_TO_FILL // blocks, seen // _LEAST_PIECE), 1)


def attention(params: AttentionParams, out: Array, lse: Array) -> None:
    q, k, v, q_offsets, k_starts, k_lengths, scale, left, right, top_left, scoring, *_ = params
    if lse.size == 0:
        return
    (rows, heads, head), (_, key_heads, value_head) = q.shape, v.shape
    items, arch = k_lengths.size, architecture(out.data.device_id)
    strides, aligned = strides_of(q, k, v)
    length_class = length_class_of(rows, items)
    pieces = _pieces(rows, k.shape[0], items, heads, left, right, top_left)
    scored, split = scoring is not None, pieces > 1
    variant = forward_variant(
        q.dtype, head, value_head, aligned, length_class, arch, False, scored, split
    )
    results = [out, lse]
    if split:
        results = [empty((rows, heads, pieces, size), lse.dtype, lse) for size in (value_head, 2)]
    _attention(
        variant.defines, (rows // variant.block_rows + items) * heads * pieces, variant.threads,
        *results, q, k, v, q_offsets, k_starts, k_lengths, items, heads, heads // key_heads,
        *strides, scale, limits_of(left, right, top_left, scoring, heads), pieces,
        shared=variant.shared,
    )  # fmt: skip
    if split:
        _merge(
            defines(T=c_type(q.dtype), WARPS=_MERGE_WARPS), lse.size * ceil_div(value_head, WARP),
            _MERGE_WARPS * WARP, out, lse, *results, pieces, value_head,
            1.0 if scored else math.log(2),
        )  # fmt: skip
