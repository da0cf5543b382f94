"""The GPU benchmark's rows for attention, its options and neighborhoods.

The forward pass takes two products of the useful scores, and both passes take seven.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy
import ml_dtypes
import numpy as np

import ragged
from benchmarks import torch_peers as peers
from benchmarks import window_peers
from benchmarks.gpu import flex_peers
from benchmarks.gpu.goals import for_attention
from benchmarks.gpu.rows import FLEX, Rows, Setup, lengths_of, ours, passes, random_array, size
from benchmarks.harness import OURS, Entries

_HEADS, _TOLERANCE = 8, 1e-2


class _Batch(NamedTuple):
    items: int
    mean: int
    head: int
    dtype: Any = np.float16

    def __str__(self) -> str:
        heads = f"{_HEADS} heads of {self.head}"
        return f"{self.items:,} items of mean {self.mean:,}, {heads}, {np.dtype(self.dtype)}"

    def random(self, both_ways: bool, group: int = 1) -> tuple[list[Any], Any]:
        lengths, heads = lengths_of(self.items, self.mean), size(_HEADS, group)
        return _inputs(lengths, (heads, self.head), self.dtype, both_ways, group)


def _inputs(
    lengths: Any, features: tuple[int, int], dtype: Any, both_ways: bool, group: int = 1
) -> tuple[list[Any], Any]:
    """q, k and v, and a gradient or None. A `group` of query heads shares a key head."""
    heads, head = features
    q, grad = (random_array(lengths, features, dtype, seed) for seed in (0, 3))
    k, v = (random_array(lengths, (heads // group, head), dtype, seed) for seed in (1, 2))
    return [q, k, v], grad if both_ways else None


def _flops(q: Any, keys: Any, both_ways: bool) -> int:
    """Where each query sees so many keys."""
    return (14 if both_ways else 4) * int(keys.sum()) * int(q.values[0].size)


def _keys_seen(q: Any, causal: bool) -> Any:
    lengths = q.shape[1].lengths
    return np.concatenate([np.arange(1, n + 1) if causal else np.full(n, n) for n in lengths])


def _plain(batch: _Batch, causal: bool, both_ways: bool) -> Setup:
    (q, k, v), grad = batch.random(both_ways)
    entries: Entries = {OURS: ours(ragged.attention, q, k, v, grad=grad, causal=causal)}
    if not both_ways:
        entries["padded SDPA"] = partial(peers.sdpa_padded, q, k, v, causal)
        entries["nested"] = partial(peers.sdpa_nested, q, k, v, causal)
    goal = None
    if batch.dtype is not np.float32:
        window = (-1, 0 if causal else -1)
        entries["varlen_attn"] = partial(peers.varlen_attn, (q, k, v), grad, window)
        goal = for_attention(batch.mean)
    return Setup(entries, _TOLERANCE, flops=_flops(q, _keys_seen(q, causal), both_ways), goal=goal)


def _plain_rows(batches: list[_Batch], both_ways: bool) -> Rows:
    for batch in batches:
        for causal in (False, True):
            title = f"{'causal ' * causal}attention, {batch}{', forward and backward' * both_ways}"
            yield title, partial(_plain, batch, causal, both_ways)


def forward() -> Rows:
    batches = [
        _Batch(2048, 16, 64),
        _Batch(64, 128, 64),
        _Batch(1024, 128, 64),
        _Batch(1024, 128, 128),
        _Batch(32, 2048, 64),
        _Batch(32, 2048, 128, ml_dtypes.bfloat16),
        _Batch(256, 128, 64, np.float32),
    ]
    return _plain_rows(batches, both_ways=False)


def backward() -> Rows:
    shapes = [(2048, 16, 64), (1024, 128, 64), (32, 2048, 64), (32, 2048, 128)]
    return _plain_rows([_Batch(*shape) for shape in shapes], both_ways=True)


_PARAGRAPHS = _Batch(128, 512, 64)


def _window(both_ways: bool) -> Setup:
    qkv, grad = _PARAGRAPHS.random(both_ways)
    window = (size(127, 2), 0)
    entries: Entries = {
        OURS: ours(ragged.attention, *qkv, grad=grad, window=window),
        "varlen_attn": partial(peers.varlen_attn, qkv, grad, window),
    }
    keys = np.minimum(_keys_seen(qkv[0], True), window[0] + 1)
    return Setup(entries, _TOLERANCE, flops=_flops(qkv[0], keys, both_ways))


def _by_key(k: Any) -> Any:
    """A number for each key, which is 0 for an item's first, so that every query sees one."""
    return (k.positions() % 5).astype(k.dtype)[:, None, None]


def _causal(options_for: Callable[[Any], dict[str, Any]], group: int, both_ways: bool) -> Setup:
    qkv, grad = _PARAGRAPHS.random(both_ways, group)
    options = options_for(qkv[1])
    attend = partial(ours, ragged.attention, *qkv, grad=grad, causal=True)
    flops = _flops(qkv[0], _keys_seen(qkv[0], True), both_ways)
    if "dropout" in options:  # No peer draws our mask, so the two are not meant to agree.
        return Setup({OURS: attend(**options), "ours without": attend()}, math.inf, flops=flops)
    flex = partial(flex_peers.causal_attention, qkv, grad, **options)
    return Setup({OURS: attend(**options), FLEX: flex}, _TOLERANCE, flops=flops)


def _decoding() -> Setup:
    lengths, features = lengths_of(8, 16384), (size(_HEADS, 1), 128)
    q = random_array(np.ones_like(lengths), features, np.float16)
    k, v = (random_array(lengths, features, np.float16, seed) for seed in (1, 2))
    entries: Entries = {
        OURS: ours(ragged.attention, q, k, v),
        "varlen_attn": partial(peers.varlen_attn, (q, k, v), None, (-1, -1)),
    }
    return Setup(entries, _TOLERANCE, k.nbytes + v.nbytes)


def options() -> Rows:
    yield "attention of one query, 8 items of mean 16,384, 8 heads of 128, float16", _decoding
    yield from passes(f"attention within 128 keys, {_PARAGRAPHS}", _window)
    options_by_name: dict[str, Callable[[Any], dict[str, Any]]] = {
        "a soft cap": lambda k: {"softcap": 3.0},
        "ALiBi": lambda k: {"alibi_slopes": cupy.asarray(0.5 ** np.arange(1, k.shape[2] + 1), "f")},
        "a bias by key": lambda k: {"bias": _by_key(k)},
        "a mask by key": lambda k: {"mask": _by_key(k) < 4},
        "dropout": lambda k: {"dropout": 0.1, "seed": 0},
    }
    for name, each in options_by_name.items():
        yield from passes(f"causal attention with {name}, {_PARAGRAPHS}", partial(_causal, each, 1))
    grouped = partial(_causal, lambda k: {}, 4)
    yield from passes(f"causal attention with 2 key heads, {_PARAGRAPHS}", grouped)


def _neighborhood(kernel: int, head: int, both_ways: bool) -> Setup:
    sides = size(16, kernel), size(64, kernel + 2)
    sizes = np.random.default_rng(0).integers(*sides, (size(32, 2), 2), endpoint=True)
    qkv, grad = _inputs(sizes, (size(4, 1), head), np.float16, both_ways)
    entries: Entries = {
        OURS: ours(ragged.neighborhood_attention, *qkv, grad=grad, kernel_size=kernel),
        FLEX: partial(window_peers.flex, qkv, sizes, kernel, grad=grad),
    }
    if not both_ways:
        entries["masked SDPA per image"] = partial(window_peers.masked_sdpa, qkv, sizes, kernel)
    return Setup(entries, _TOLERANCE, flops=_flops(qkv[0], kernel**2 * sizes.prod(1), both_ways))


def neighborhoods() -> Rows:
    for kernel, head in [(7, 32), (13, 64)]:
        batch = f"32 images of 16 to 64 a side, window {kernel}, 4 heads of {head}, float16"
        yield from passes(f"neighborhood attention, {batch}", partial(_neighborhood, kernel, head))
