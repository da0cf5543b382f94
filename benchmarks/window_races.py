"""The rows of the CPU benchmark in which a query sees only the keys near it."""

import math
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks import window_peers
from benchmarks.cpu_races import Row, ours
from benchmarks.harness import OURS, Entries, Race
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


def _neighborhood() -> Race:
    sizes = np.random.default_rng(0).integers(*_SIDES, (_IMAGES, 2), endpoint=True)
    qkv = [_random(sizes, _HEADS, seed) for seed in range(3)]
    entries: Entries = {
        OURS: ours(ragged.neighborhood_attention, *qkv, _KERNEL),
        "masked SDPA per image": partial(window_peers.masked_sdpa, qkv, sizes, _KERNEL),
    }
    for height, width in _FLEX_TILES:
        entries[f"flex in {height}x{width} blocks"] = partial(
            window_peers.flex, qkv, sizes, _KERNEL, (height, width)
        )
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
