"""The rows of the CPU benchmark in which a query sees only the keys near it."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu_races import Row, ours
from benchmarks.harness import OURS, Contender, Entries, Race
from benchmarks.torch_peers import tensor
from ragged import RaggedArray

_IMAGES, _SIDES, _KERNEL, _HEADS = 32, (16, 64), 7, (4, 32)
_ROWS, _WINDOW, _LONG_HEADS = 8192, 128, (8, 64)
# The height and width of the pixels in one block of flex_attention's mask. The first is the
# quickest shape found, and the second leaves the pixels in their own order.
_FLEX_TILES = ((4, 4), (1, 64))


def _random(sizes: Any, features: tuple[int, int], seed: int) -> RaggedArray:
    rows = int(sizes.reshape(len(sizes), -1).prod(axis=1).sum())
    values = np.random.default_rng(seed).standard_normal((rows, *features), np.float32)
    # A copy by the library is aligned to 64 bytes, as torch's own arrays are.
    return ragged.from_lengths(ragged.take(values, np.arange(rows)), sizes)


def _window_starts(side: int) -> Any:
    return np.clip(np.arange(side) - _KERNEL // 2, 0, side - _KERNEL)


def _mask_along(side: int) -> Any:
    distance = np.arange(side) - _window_starts(side)[:, None]
    return (distance >= 0) & (distance < _KERNEL)


def _heads_first(rows: Any) -> Any:
    return tensor(rows).transpose(0, 1)[None].contiguous()


def _masked_sdpa(qkv: Sequence[RaggedArray], sizes: Any) -> Contender:
    """The masks are additive, which spares torch converting them at every call."""
    import torch

    sdpa, calls = torch.nn.functional.scaled_dot_product_attention, []
    for item, (height, width) in enumerate(sizes):
        seen = np.kron(_mask_along(height), _mask_along(width))
        mask = tensor(np.where(seen, np.float32(0), np.float32(-np.inf)))
        three = (_heads_first(x[item].reshape(-1, *_HEADS)) for x in qkv)
        calls.append(partial(sdpa, *three, attn_mask=mask))
    return Contender(
        lambda: [call() for call in calls], lambda results: torch.cat(results, 2)[0].transpose(0, 1)
    )


def _flex(qkv: Sequence[RaggedArray], sizes: Any, tile: tuple[int, int]) -> Contender:
    """One compiled call on all images. Outside the timed region, each is cut into columns as wide
    as `tile`, which are put end to end: then a block of rows is compact, and few blocks meet."""
    import torch
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    # Each pixel's place and its window's corner, on a canvas with the images one below the other.
    tops, parts = np.cumsum([0, *sizes[:-1, 0]]), []
    for top, (height, width) in zip(tops, sizes, strict=True):
        y, x = np.indices((height, width)).reshape(2, -1)
        corner = top + _window_starts(height)[y], _window_starts(width)[x]
        parts.append(np.stack([top + y, x, *corner, top * _SIDES[1] + x // tile[1]]))
    *places, column = np.concatenate(parts, axis=1)
    order = np.argsort(column, kind="stable")
    y, x, top, left = (place[order] for place in places)

    rows, block = len(order), math.prod(tile)
    blocks = -(-rows // block)
    row_at, meet = np.zeros((y.max() + 1, x.max() + 1), np.int64), np.zeros((blocks, blocks), bool)
    row_at[y, x] = np.arange(rows)
    for down, across in itertools.product(range(_KERNEL), repeat=2):
        meet[np.arange(rows) // block, row_at[top + down, left + across] // block] = True
    y, x, top, left = (tensor(place.astype(np.int32)) for place in (y, x, top, left))

    def sees(batch: Any, head: Any, query: Any, key: Any) -> Any:
        down, across = y[key] - top[query], x[key] - left[query]
        return (down >= 0) & (down < _KERNEL) & (across >= 0) & (across < _KERNEL)

    lists = meet.sum(axis=1), np.argsort(~meet, axis=1, kind="stable")
    counts, indices = (tensor(a.astype(np.int32))[None, None] for a in lists)
    mask = BlockMask.from_kv_blocks(
        counts, indices, BLOCK_SIZE=block, mask_mod=sees, seq_lengths=(rows, rows)
    )
    three = [_heads_first(a.values[order]) for a in qkv]
    return Contender(
        partial(torch.compile(flex_attention, dynamic=False), *three, block_mask=mask),
        lambda out: out[0].transpose(0, 1)[np.argsort(order)],
    )


def _neighborhood() -> Race:
    sizes = np.random.default_rng(0).integers(*_SIDES, (_IMAGES, 2), endpoint=True)
    qkv = [_random(sizes, _HEADS, seed) for seed in range(3)]
    entries: Entries = {
        OURS: ours(ragged.neighborhood_attention, *qkv, _KERNEL),
        "masked SDPA per image": partial(_masked_sdpa, qkv, sizes),
    }
    for height, width in _FLEX_TILES:
        entries[f"flex in {height}x{width} blocks"] = partial(_flex, qkv, sizes, (height, width))
    images = f"{_IMAGES} images of {_SIDES[0]} to {_SIDES[1]} a side"
    heads = f"{_HEADS[0]} heads of {_HEADS[1]}"
    return Race(f"neighborhood attention, {images}, window {_KERNEL}, {heads}", entries)


def _sliding_window() -> Race:
    """The peer is our own full attention, so the results are not meant to agree."""
    qkv = [_random(np.array([_ROWS]), _LONG_HEADS, seed) for seed in range(3)]
    entries: Entries = {
        OURS: ours(ragged.attention, *qkv, window=(_WINDOW - 1, 0)),
        "our full attention": ours(ragged.attention, *qkv),
    }
    heads = f"{_LONG_HEADS[0]} heads of {_LONG_HEADS[1]}"
    return Race(f"a window of {_WINDOW} keys on {_ROWS:,} rows, {heads}", entries, math.inf)


ROWS = {"neighborhood": Row(_neighborhood, 5), "sliding-window": Row(_sliding_window, 20)}
