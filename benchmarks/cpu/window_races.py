"""The rows of the CPU benchmark in which a query sees only the keys near it."""

import math
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, ours
from benchmarks.harness import OURS, Entries, Race, Work
from benchmarks.peers import window_peers
from ragged import RaggedArray

_IMAGES, _SIDES, KERNEL, _HEADS = 32, (16, 64), 7, (4, 32)
_ROWS, _WINDOW, _LONG_HEADS = 8192, 128, (8, 64)
# The height and width of the pixels in one block of flex_attention's mask. The first is the
# quickest shape found, and the second leaves the pixels in their own order.
_FLEX_TILES = ((4, 4), (1, 64))


def _random(sizes: Any, features: tuple[int, int], seed: int) -> RaggedArray:
    rows = int(sizes.reshape(len(sizes), -1).prod(axis=1).sum())
    values = np.random.default_rng(seed).standard_normal((rows, *features), np.float32)
    # A copy by the library is aligned to 64 bytes, as torch's own arrays are.
    return ragged.from_lengths(ragged.take(values, np.arange(rows)), sizes)


def images() -> tuple[Any, list[RaggedArray]]:
    """Their sizes, and queries, keys and values."""
    sizes = np.random.default_rng(0).integers(*_SIDES, (_IMAGES, 2), endpoint=True)
    return sizes, [_random(sizes, _HEADS, seed) for seed in range(3)]


def _work(q: RaggedArray, keys: int) -> Work:
    """Where each query sees so many keys."""
    return Work(3 * q.nbytes, q.nbytes, 4 * keys * q.size)


def _neighborhood() -> Race:
    sizes, qkv = images()
    entries: Entries = {
        OURS: ours(ragged.neighborhood_attention, *qkv, KERNEL),
        "masked SDPA per image": partial(window_peers.masked_sdpa, qkv, sizes, KERNEL),
    }
    for height, width in _FLEX_TILES:
        entries[f"flex in {height}x{width} blocks"] = partial(
            window_peers.flex, qkv, sizes, KERNEL, (height, width)
        )
    batch = f"{_IMAGES} images of {_SIDES[0]} to {_SIDES[1]} a side"
    heads = f"{_HEADS[0]} heads of {_HEADS[1]}"
    title = f"neighborhood attention, {batch}, window {KERNEL}, {heads}"
    return Race(title, entries, work=_work(qkv[0], KERNEL**2))


def _sliding_window() -> Race:
    """The peer is our own full attention, so the results are not meant to agree."""
    qkv = [_random(np.array([_ROWS]), _LONG_HEADS, seed) for seed in range(3)]
    entries: Entries = {
        OURS: ours(ragged.attention, *qkv, window=(_WINDOW - 1, 0)),
        "our full attention": ours(ragged.attention, *qkv),
    }
    heads = f"{_LONG_HEADS[0]} heads of {_LONG_HEADS[1]}"
    title = f"a window of {_WINDOW} keys on {_ROWS:,} rows, {heads}"
    return Race(title, entries, math.inf, _work(qkv[0], _WINDOW))


ROWS = {"neighborhood": Row(_neighborhood, 5), "sliding-window": Row(_sliding_window, 20)}
