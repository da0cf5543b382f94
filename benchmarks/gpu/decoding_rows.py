"""The GPU benchmark's rows for decoding. Each peer gets the layout of keys that it reads best."""

import importlib
from functools import partial
from typing import Any

import cupy
import numpy as np

import ragged
from benchmarks.gpu import attention_peers as peers
from benchmarks.gpu import goals
from benchmarks.gpu.attention_rows import BFLOAT16, TOLERANCE
from benchmarks.gpu.protocol import Unavailable
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, random_array, size
from benchmarks.harness import OURS, Contender, Entries, with_one_huge_item
from benchmarks.peers.torch_peers import tensor

_PAGE, _HEAD = 16, 128


class Cache:
    """The same keys and values in pages, which lie in a random order."""

    def __init__(self, k: Any, v: Any) -> None:
        self.lengths = lengths = k.shape[1].lengths.astype(np.int32)
        self.counts = -(-lengths // _PAGE)
        self.numbers = np.random.default_rng(0).permutation(self.counts.sum()).astype(np.int32)
        self.table = np.zeros((len(k), self.counts.max()), np.int32)
        self.table[np.arange(self.counts.max()) < self.counts[:, None]] = self.numbers
        item = np.repeat(np.arange(len(k)), lengths)
        place = np.concatenate([np.arange(n) for n in lengths])
        rows = cupy.asarray(self.table[item, place // _PAGE] * _PAGE + place % _PAGE)
        self.pools = [cupy.zeros((len(self.numbers), _PAGE, *k.shape[2:]), k.dtype) for _ in "kv"]
        for pool, a in zip(self.pools, (k, v), strict=True):
            pool.reshape(-1, *k.shape[2:]).view(np.uint16)[rows] = a.values.view(np.uint16)

    def paged(self) -> list[Any]:
        table, lengths = cupy.asarray(self.table), cupy.asarray(self.lengths)
        return [ragged.paged(pool, table, lengths) for pool in self.pools]


def _on_device(a: Any) -> Any:
    return tensor(cupy.asarray(a, np.int32))


def _flash_3_paged(q: Any, cache: Cache) -> Contender:
    """Version 2 needs pages of 256 rows."""
    attend = importlib.import_module("flash_attn_interface").flash_attn_with_kvcache
    if peers.capability() != 9:
        raise Unavailable("needs a Hopper")
    queries = tensor(q.values).unflatten(0, (len(q), -1))
    cuts = {"cache_seqlens": _on_device(cache.lengths), "page_table": _on_device(cache.table)}
    pools = map(tensor, cache.pools)
    return Contender(partial(attend, queries, *pools, **cuts, causal=True, num_splits=0))


def _flashinfer(q: Any, cache: Cache) -> Contender:
    """Its plan is made on the host and is not timed, since one serves all of a model's layers."""
    import torch

    queries, pools = tensor(q.values), tuple(map(tensor, cache.pools))
    workspace = torch.zeros(size(2**27, 8), dtype=torch.uint8, device=queries.device)
    wrapper = importlib.import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper(
        workspace, "NHD", use_tensor_cores=True
    )
    cuts = np.append(0, cache.counts.cumsum()), cache.numbers, (cache.lengths - 1) % _PAGE + 1
    heads = q.shape[2], pools[0].shape[2]
    wrapper.plan(*map(_on_device, cuts), *heads, _HEAD, _PAGE, q_data_type=queries.dtype)
    return Contender(partial(wrapper.run, queries, pools))


def _step(lengths: Any, queries: int, group: int, is_paged: bool) -> Setup:
    lengths, key_heads = np.maximum(lengths(), queries), size(8, 1)
    q = random_array(np.full_like(lengths, queries), (group * key_heads, _HEAD), BFLOAT16)
    k, v = (random_array(lengths, (key_heads, _HEAD), BFLOAT16, seed) for seed in (1, 2))
    cache, band = Cache(k, v), peers.CAUSAL if queries > 1 else peers.FULL
    kv = cache.paged() if is_paged else (k, v)
    entries: Entries = {OURS: ours(ragged.attention, q, *kv, causal=True)}
    kernels = {
        "varlen_attn": partial(peers.varlen_attn, band, enable_gqa=True),
        "FlashAttention-2": partial(peers.flash_attention, "flash_attn", band),
        # Version 3 splits the keys only if it is told to choose how.
        "FlashAttention-3": partial(
            peers.flash_attention, "flash_attn_interface", band, num_splits=0
        ),
    }
    entries |= {
        name: partial(peers.packed, each, (q, k, v), None) for name, each in kernels.items()
    }
    entries["paged FlashAttention-3"] = partial(_flash_3_paged, q, cache)
    if queries == 1:
        entries["FlashInfer"] = partial(_flashinfer, q, cache)
    traffic = k.nbytes + v.nbytes
    return Setup(entries, TOLERANCE, traffic, goal=goals.Bandwidth(traffic))


def decoding() -> Rows:
    def even() -> Any:
        return np.full(size(64, 2), size(4096, 600))

    def skewed() -> Any:
        return with_one_huge_item(lengths_of(256, 512))

    for batch, lengths, queries, group in [
        ("64 requests of 4,096 keys", even, 1, 4),
        ("256 requests of mean 512 keys and one with half the keys", skewed, 1, 4),
        ("64 requests of 4,096 keys and 4 queries", even, 4, 4),
        ("8 requests of mean 16,384 keys", partial(lengths_of, 8, 16384), 1, 1),
    ]:
        for is_paged in (False, True):
            layout = f"pages of {_PAGE}" if is_paged else "packed"
            title = f"decoding, {batch}, {8 * group} heads on 8 of {_HEAD}, bfloat16, {layout}"
            yield title, partial(_step, lengths, queries, group, is_paged)
