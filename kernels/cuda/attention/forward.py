"""The launcher for `forward.cu` and `combine.cu`."""

import math

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import forward_variant, length_class_of
from ragged.kernels.cuda.common.launch import WARP, Kernel, c_type, ceil_div, defines, empty
from ragged.kernels.interface import Array

# Split-KV makes enough blocks to fill the largest GPUs. But each split gets at least so many keys,
# or starting and combining the splits would be much of the work.
_BLOCKS_TO_FILL, _LEAST_KEYS_IN_SPLIT = 4096, 256
_COMBINE_WARPS = 8

_attention = Kernel("attention/forward.cu", "attention")
_combine = Kernel("attention/combine.cu", "attention_combine")


def num_splits(problem: Problem) -> int:
    """Among how many blocks to split the keys of each tile of queries, judging by the totals."""
    s, keys = problem.struct, problem.key_total
    if problem.traits.neighborhood or keys < 2 * _LEAST_KEYS_IN_SPLIT * s.items:
        return 1
    if length_class_of(s.query_total, problem) > 0:
        return 1
    # The queries line up with one end of the keys, so only the window's far side limits their keys.
    reach = s.right if s.top_left else s.left
    seen = keys if reach < 0 else min(keys, reach + s.query_total)
    blocks = (s.query_total // 16 + s.items) * s.heads
    return int(max(min(_BLOCKS_TO_FILL // blocks, seen // _LEAST_KEYS_IN_SPLIT), 1))


def forward(problem: Problem, out: Array, lse: Array) -> None:
    (rows, heads, value_head), traits = out.shape, problem.traits
    problem.struct.num_splits = splits = num_splits(problem)
    variant = forward_variant(traits, length_class_of(rows, problem), splits > 1)
    results = [out, lse]
    if splits > 1:
        results = [empty((rows, heads, splits, size), lse.dtype, lse) for size in (value_head, 2)]
    blocks = problem.blocks(rows, variant.block_rows) * heads * splits
    _attention(
        variant.defines, blocks, variant.threads, *results, problem.record, shared=variant.shared
    )
    if splits > 1:
        _combine(
            defines(T=c_type(out.dtype), WARPS=_COMBINE_WARPS),
            lse.size * ceil_div(value_head, WARP), _COMBINE_WARPS * WARP, out, lse, *results,
            splits, value_head, 1.0 if traits.scored else math.log(2),
        )  # fmt: skip
