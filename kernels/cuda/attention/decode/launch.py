"""Which items are decoding steps, and the tiles and the launcher of `decode.cu`.

Every choice follows from the totals and the options. Only the device knows each item's keys.
"""

import functools

import numpy as np

from ragged.kernels.cuda.attention import tiling
from ragged.kernels.cuda.attention.params import Problem, Traits
from ragged.kernels.cuda.attention.tiling import Tiles, Variant
from ragged.kernels.cuda.common import hopper
from ragged.kernels.cuda.common.launch import BYTE, WARP, Kernel, ceil_div, empty
from ragged.kernels.interface import ANY_LENGTH, Array

# As in plan.cuh and combine.cuh.
_SETUP_UNITS, _FEW_ITEMS, _SPLIT_BYTES, _PLAN_THREADS, _COMBINE_THREADS = 2, WARP, 32, 256, 128
_SHARING = np.dtype(
    [(name, np.int32) for name in ("least_share", "workers", "least_to_fill", "workers_that_fill")]
)
_NO_SHARING = np.zeros(1, _SHARING)
_WARP_ROWS = 16
# A split reads so many times the bytes that it costs, of which so many go to finding its work. But
# it need not read more than a block does in the time of a few launches.
_READS_PER_COST, _BYTES_TO_FIND_WORK, _BYTES_THAT_REPAY_LAUNCHES = 20, 512, 2**20
# Filling the GPU comes before that: until each multiprocessor has so many blocks, so many keys are
# enough for a share. Its partial results then stay in the L2 cache.
_BLOCKS_THAT_FILL, _KEYS_IN_SHARE_TO_FILL = 3, 192
_LEAST_KEYS_IN_SHARE = 64
_MANY_KEYS, _FEW_BLOCKS = 512, 64

_list_shown = Kernel("attention/decode/decode.cu", "attention_list_shown")
_plan = Kernel("attention/decode/decode.cu", "attention_plan")
_decode = Kernel("attention/decode/decode.cu", "attention_decode")
_combine = Kernel("attention/decode/decode.cu", "attention_combine")


def longest_step(problem: Problem) -> int:
    """Up to which length items go to `decode`, or 0 if none does.

    They do if the keys far outnumber the queries. A causal call with spare keys has a KV cache, so
    there a few will do: long prompts may be hiding steps among them.
    """
    s, keys = problem.struct, problem.key_total
    queries, items = s.query_total, s.items
    if keys < queries + 32 * items or problem.traits.neighborhood or queries * s.group >= 2**30:
        return 0
    has_few_queries = tiling.length_class_of(queries, problem) == 0
    has_cache = problem.traits.paged or (s.right == 0 and not s.top_left)
    if not (has_cache or keys >= 32 * queries or (has_few_queries and keys >= _MANY_KEYS * items)):
        return 0
    is_small = has_few_queries and queries * s.heads < _FEW_BLOCKS * tiling.LONG
    if is_small and _needs_splits(problem, queries):
        return ANY_LENGTH  # A prompt's large tiles could not fill the GPU, so it is split too.
    step = tiling.LONG - 1 if has_few_queries else 15
    if items == 1 and queries > step:
        return 0
    return step if s.group > 1 or _needs_splits(problem, step) else 0


def _likely_queries(problem: Problem) -> int:
    """A guess at the queries of a step. Speculative ones are alike; others are mostly single."""
    queries, items = problem.struct.query_total, problem.struct.items
    mean = ceil_div(queries, items)
    return int(mean if queries % items == 0 else min(2 * mean, max(queries - items + 1, 1)))


def _key_bytes(traits: Traits) -> int:
    return (
        traits.head + (0 if traits.values_in_keys else traits.value_head)
    ) * traits.dtype.itemsize


def _most_keys_seen(problem: Problem, step: int) -> int:
    """By the queries of one item."""
    s = problem.struct
    keys = s.most_pages * s.page_size if problem.traits.paged else problem.key_total
    # The queries line up with one end of the keys, so only the window's far side limits their keys.
    reach = s.right if s.top_left else s.left
    return int(keys if reach < 0 else min(keys, reach + min(s.query_total, step)))


def _needs_splits(problem: Problem, step: int) -> bool:
    """If items are long on average, or if one that had all the keys would hold up the call."""
    seen = _most_keys_seen(problem, step)
    if seen < _MANY_KEYS:
        return False
    are_long: bool = problem.key_total >= _MANY_KEYS * problem.struct.items
    return are_long or seen * _key_bytes(problem.traits) >= _BYTES_THAT_REPAY_LAUNCHES


@functools.cache
def decode_variant(traits: Traits, has_many_rows: bool) -> Variant:
    """A stage has about 8 KiB, or twice that for four warps."""
    if not tiling.uses_tensor_cores(traits):
        return tiling.fitted_variant(traits, tiling.exact_tiles(traits, has_many_rows), decode=True)
    features = traits.head + traits.value_head
    if has_many_rows:
        tiles = Tiles(4, _WARP_ROWS, 32 if features <= 256 else 16, stages=4)
    else:
        tiles = Tiles(1, _WARP_ROWS, 32 if features <= 128 else 16, stages=3)
    return tiling.fitted_variant(traits, tiles, decode=True)


@functools.cache
def _resident_blocks(traits: Traits, variant: Variant) -> int:
    """A multiprocessor's registers always hold eight warps, and more with small tiles."""
    is_light = traits.head + traits.value_head <= 64 or not tiling.uses_tensor_cores(traits)
    by_registers = (16 if is_light else 8) * WARP // variant.threads
    # The driver keeps 1 KiB for each block.
    by_shared = (tiling.most_shared(traits) + 1024) // (
        variant.shared + tiling.STATIC_SHARED + 1024
    )
    return max(min(by_registers, by_shared), 1)


def _least_share(traits: Traits, variant: Variant, rows: int) -> int:
    """In tiles of keys. A split reads its queries, and its outputs are written and read again."""
    size = traits.dtype.itemsize
    cost = _BYTES_TO_FIND_WORK + min(rows, variant.block_rows) * (
        traits.head * size + 2 * traits.value_head * max(size, 4)
    )
    keys = min(_READS_PER_COST * cost, _BYTES_THAT_REPAY_LAUNCHES) // _key_bytes(traits)
    return ceil_div(max(keys, _LEAST_KEYS_IN_SHARE), variant.tile)


def _sharing(problem: Problem, variant: Variant, queries: int, device: int) -> tuple[int, ...]:
    """The `Sharing` of plan.cuh. Its workers all run at once, and the totals may call for fewer."""
    s, traits = problem.struct, problem.traits
    keys = min(problem.key_total, s.items * _most_keys_seen(problem, s.most_length))
    row_tiles = ceil_div(min(queries, s.most_length) * s.group, variant.block_rows)
    units = row_tiles * (keys // variant.tile + s.items * (_SETUP_UNITS + 1))
    resident, multiprocessors = _resident_blocks(traits, variant), hopper.multiprocessors(device)

    def workers(least_share: int, blocks: int) -> int:
        splits, most = units // least_share, blocks * multiprocessors // s.key_heads
        return int(max(min(max(splits - s.items, splits // 2), most), 1))

    # Where the mean is that of prompts, the steps among them are taken to be single.
    least_share = _least_share(traits, variant, (queries if queries <= 16 else 1) * s.group)
    least_to_fill = _KEYS_IN_SHARE_TO_FILL // variant.tile
    that_fill = workers(least_to_fill, min(resident, _BLOCKS_THAT_FILL))
    return least_share, max(workers(least_share, resident), that_fill), least_to_fill, that_fill


def decode(problem: Problem, out: Array, lse: Array) -> None:
    """Computes the items up to the problem's `most_length`."""
    s, traits, record = problem.struct, problem.traits, problem.record
    queries = _likely_queries(problem)
    variant = decode_variant(traits, queries * s.group > _WARP_ROWS)
    macros, threads, shared = variant.defines, variant.threads, variant.shared
    if not _needs_splits(problem, s.most_length):
        blocks = (s.query_total * s.group // variant.block_rows + s.items) * s.key_heads
        unplanned = None, None, None, record, _NO_SHARING
        _decode(macros, blocks, threads, out, lse, *unplanned, shared=shared)
        return
    _, workers, _, _ = numbers = _sharing(problem, variant, queries, out.data.device_id)
    sharing, blocks = np.array([numbers], _SHARING), workers * s.key_heads
    slot = _SPLIT_BYTES + s.key_heads * variant.block_rows * (2 + traits.value_head) * lse.itemsize
    plan, scratch = (empty((n,), BYTE, out) for n in (8 * (s.items + 2), 2 * workers * slot))
    shown = None
    if problem.maps is not None:  # The `ShownLists` of shown.cuh.
        places = problem.maps.shape[1] * (1 if s.scoring.mask.starts else s.items)
        shown = empty((s.items + places,), problem.maps.dtype, out)
        warps = min(s.items, _FEW_ITEMS)
        _list_shown(macros, ceil_div(s.items, warps), warps * WARP, plan, shown, record, sharing)
    if s.items > _FEW_ITEMS:
        _plan(macros, 1, _PLAN_THREADS, plan, shown, record, sharing)
    _decode(macros, blocks, threads, out, lse, plan, shown, scratch, record, sharing, shared=shared)
    _combine(macros, blocks, _COMBINE_THREADS, out, lse, plan, scratch, record)
