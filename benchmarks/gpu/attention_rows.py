"""The GPU benchmark's rows for plain and causal attention."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import ragged
from benchmarks.gpu import attention_peers as peers
from benchmarks.gpu import flex_peers, goals
from benchmarks.gpu.rows import Pass, Rows, Setup, joined, lengths_of, ours, random_array, size
from benchmarks.harness import OURS, Contender, Entries
from benchmarks.peers import torch_peers

HEADS, TOLERANCE = 8, 1e-2
BFLOAT16 = ml_dtypes.bfloat16
# How many products of the useful scores count, as in flash-attention's papers.
_PRODUCTS = {Pass.FORWARD: 2, Pass.BACKWARD: 5, Pass.BOTH: 7}


class Batch(NamedTuple):
    items: int
    mean: int
    head: int
    dtype: Any = np.float16

    def __str__(self) -> str:
        heads = f"{HEADS} heads of {self.head}"
        return f"{self.items:,} items of mean {self.mean:,}, {heads}, {np.dtype(self.dtype)}"

    def random(self, which: Pass, group: int = 1) -> tuple[list[Any], Any]:
        lengths, heads = lengths_of(self.items, self.mean), size(HEADS, group)
        return inputs(lengths, (heads, self.head), self.dtype, which, group)


def inputs(
    lengths: Any, features: tuple[int, int], dtype: Any, which: Pass, group: int = 1
) -> tuple[list[Any], Any]:
    """q, k and v, and a gradient or None. A `group` of query heads shares a key head."""
    heads, head = features
    q = random_array(lengths, features, dtype)
    k, v = (random_array(lengths, (heads // group, head), dtype, seed) for seed in (1, 2))
    return [q, k, v], None if which is Pass.FORWARD else random_array(lengths, features, dtype, 3)


def flops(q: Any, keys: Any, which: Pass) -> int:
    """Where each query sees so many keys."""
    return 2 * _PRODUCTS[which] * int(keys.sum()) * int(q.values[0].size)


def keys_seen(q: Any, causal: bool) -> Any:
    lengths = q.shape[1].lengths
    return np.concatenate([np.arange(1, n + 1) if causal else np.full(n, n) for n in lengths])


def our_attention(qkv: Sequence[Any], grad: Any, causal: bool, which: Pass) -> Contender:
    if which is not Pass.BACKWARD:
        return ours(ragged.attention, *qkv, grad=grad, causal=causal)()
    q, k, v = qkv
    result, lse = ragged.attention(q, k, v, causal=causal, return_lse=True)
    backward = partial(ragged.backward.attention, causal=causal, result=result, lse=lse)
    return Contender(partial(backward, grad, q, k, v), joined)


def _entries(qkv: list[Any], grad: Any, causal: bool, which: Pass) -> Entries:
    q, k, v = qkv
    entries: Entries = {OURS: partial(our_attention, qkv, grad, causal, which)}
    pads_little = len(q) * q.max_length < 50 * len(q.values)
    if which is Pass.FORWARD:
        entries["nested"] = partial(torch_peers.sdpa_nested, q, k, v, causal)
    if q.dtype == np.float32:
        return entries | {"padded SDPA": partial(torch_peers.sdpa_padded, q, k, v, causal)}
    alone = which is Pass.BACKWARD
    entries |= peers.flash_entries(peers.CAUSAL if causal else peers.FULL, qkv, grad, alone)
    entries["flex"] = partial(flex_peers.attention, qkv, grad, alone, causal=causal)
    if which is Pass.FORWARD or pads_little:  # Its backward pass pads its scratch memory.
        cudnn = partial(peers.packed, partial(peers.cudnn_ragged, causal), qkv, grad, alone)
        entries["cuDNN ragged"] = partial(peers.if_cudnn_can, cudnn)
    if which is Pass.FORWARD and pads_little:
        cudnn = partial(peers.cudnn_padded, qkv, causal)
        entries["cuDNN padded"] = partial(peers.if_cudnn_can, cudnn)
    return entries


def _goal(batch: Batch, causal: bool, which: Pass, work: int) -> goals.Goal | goals.Rate | None:
    if (batch.mean, batch.head) == (2048, 128):
        return goals.for_long_attention(work, causal, backward=which is Pass.BACKWARD)
    return None if batch.dtype is np.float32 else goals.for_attention(batch.mean)


def _plain(batch: Batch, which: Pass, causal: bool) -> Setup:
    qkv, grad = batch.random(which)
    work = flops(qkv[0], keys_seen(qkv[0], causal), which)
    goal = _goal(batch, causal, which, work)
    return Setup(_entries(qkv, grad, causal, which), TOLERANCE, flops=work, goal=goal)


def _mixed(which: Pass, causal: bool) -> Setup:
    """The long items lie evenly among the short ones."""
    short, long = lengths_of(2048, 16), np.full(size(8, 1), size(4096, 24))
    places = np.linspace(0, len(short), len(long) + 2)[1:-1].astype(int)
    is_long = np.insert(np.zeros(len(short), bool), places, True)
    features = size(HEADS, 1), size(128, 64)
    qkv, grad = inputs(np.insert(short, places, long), features, np.float16, which)
    halves = np.flatnonzero(~is_long), np.flatnonzero(is_long)

    def apart() -> Contender:
        calls = [
            our_attention(
                [a[half] for a in qkv], None if grad is None else grad[half], causal, which
            ).call
            for half in halves
        ]
        return Contender(lambda: [call() for call in calls], put_together)

    def put_together(results: list[Any]) -> Any:
        pairs = [results] if which is Pass.FORWARD else zip(*results, strict=True)
        order = np.argsort(np.concatenate(halves))
        return joined([ragged.concatenate(list(pair))[order] for pair in pairs])

    entries = _entries(qkv, grad, causal, which) | {goals.MIXED.rival: apart}
    work = flops(qkv[0], keys_seen(qkv[0], causal), which)
    return Setup(entries, TOLERANCE, flops=work, goal=goals.MIXED)


def causal_or_not(batch: object, which: Pass, setup: Callable[[bool], Setup]) -> Rows:
    for causal in (False, True):
        yield f"{'causal ' * causal}attention, {batch}{which.value}", partial(setup, causal)


def _rows(batches: list[Batch], which: Pass) -> Rows:
    for batch in batches:
        yield from causal_or_not(batch, which, partial(_plain, batch, which))


_MIXED = f"half the rows in items of mean 16 and half in 4,096, {HEADS} heads of 128, float16"
LONG = [Batch(32, 2048, 128, BFLOAT16), Batch(32, 2048, 64), Batch(32, 2048, 256, BFLOAT16)]


def forward() -> Rows:
    yield from _rows(LONG, Pass.FORWARD)
    yield from causal_or_not(_MIXED, Pass.FORWARD, partial(_mixed, Pass.FORWARD))
    shorter = [
        Batch(128, 512, 128, BFLOAT16),
        Batch(1024, 128, 128),
        Batch(1024, 128, 64),
        Batch(64, 128, 64),
        Batch(2048, 16, 64),
        Batch(256, 128, 64, np.float32),
    ]
    yield from _rows(shorter, Pass.FORWARD)


def backward() -> Rows:
    yield from _rows(LONG, Pass.BACKWARD)
    yield f"causal attention, {_MIXED}{Pass.BACKWARD.value}", partial(_mixed, Pass.BACKWARD, True)
    yield from _rows([Batch(1024, 128, 64), Batch(2048, 16, 64)], Pass.BOTH)
