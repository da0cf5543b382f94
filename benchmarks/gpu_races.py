"""The rows of the GPU benchmark: each one's input and peers, and the work that it must do."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import ml_dtypes
import numpy as np

import ragged
from benchmarks import torch_peers as peers
from benchmarks import window_peers
from benchmarks.gpu_goals import STREAMING, Goal, for_attention
from benchmarks.harness import (
    OURS,
    Call,
    Contender,
    Entries,
    Race,
    lognormal_lengths,
    with_one_huge_item,
)
from benchmarks.training_races import attention_both_ways

_HEADS = 8


class Row(NamedTuple):
    race: Race
    work: int  # The bytes that it must move, or its useful floating-point operations.
    goal: Goal | None = None


def random_array(lengths: Any, features: tuple[int, ...], dtype: Any, seed: int = 0) -> Any:
    shape = (int(lengths.reshape(len(lengths), -1).prod(axis=1).sum()), *features)
    values = cupy.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
    return ragged.from_lengths(values.astype(dtype), lengths)


def _ours(call: Call) -> Callable[[], Contender]:
    return lambda: Contender(call, lambda result: getattr(result, "values", result))


def segment_races() -> Iterator[Row]:
    short, wide = lognormal_lengths(2**23, 8), lognormal_lengths(4096, 128)
    for name, lengths, features, dtype in [
        ("1M items of mean 8", short[: 10**6], (), np.float32),
        ("8M items of mean 8", short, (), np.float32),
        ("the same, half in one item", with_one_huge_item(short), (), np.float32),
        ("4,096 items of mean 128 x 128", wide, (128,), np.float32),
        ("the same, half in one item", with_one_huge_item(wide), (128,), np.float32),
        ("4,096 items of mean 128 x 512, bfloat16", wide, (512,), ml_dtypes.bfloat16),
    ]:
        x = random_array(lengths, features, dtype)
        read = x.nbytes + 8 * len(x)
        # Loose, since peers add up serially, and some in bfloat16.
        tolerance = 2e-3 if dtype is np.float32 else 0.2
        sums: Entries = {
            OURS: _ours(partial(x.sum, axis=1)),
            "segment_reduce": partial(peers.segment_reduce_sum, x),
        }
        softmaxes: Entries = {
            OURS: _ours(partial(ragged.softmax, x, axis=1)),
            "segment_reduce": partial(peers.segment_reduce_softmax, x),
        }
        if len(x) * x.max_length < 50 * len(x.values):  # Nested tensors pad in order to reduce.
            sums["nested"] = partial(peers.nested_sum, x)
            softmaxes["nested"] = partial(peers.nested_softmax, x)
        result_bytes = len(x) * x.nbytes // len(x.values)
        yield Row(Race(f"sum, {name}", sums, tolerance), read + result_bytes, STREAMING)
        yield Row(Race(f"softmax, {name}", softmaxes, tolerance), read + x.nbytes, STREAMING)


def padding_races() -> Iterator[Row]:
    for name, lengths, features in [
        ("4,096 items of mean 128 x 128", lognormal_lengths(4096, 128), (128,)),
        ("1M items of mean 8", lognormal_lengths(10**6, 8), ()),
    ]:
        x = random_array(lengths, features, np.float32)
        padded, read = x.to_padded(), x.nbytes + 8 * len(x)
        to_padded: Entries = {
            OURS: _ours(x.to_padded),
            "nested": partial(peers.nested_to_padded, x),
        }
        if features:  # A Python loop over a million items would take all the time there is.
            to_padded["pad_sequence"] = partial(peers.pad_sequence, x)
        yield Row(Race(f"to padded, {name}", to_padded, 0), read + padded.nbytes, STREAMING)
        from_padded: Entries = {
            OURS: _ours(partial(ragged.from_padded, padded, x.shape[1])),
            "nested": partial(peers.nested_from_padded, x, padded),
            "mask": partial(peers.mask_from_padded, x, padded),
        }
        yield Row(Race(f"from padded, {name}", from_padded, 0), read + x.nbytes, STREAMING)


def layer_races() -> Iterator[Row]:
    lengths = lognormal_lengths(4096, 128)
    x = random_array(lengths, (384,), np.float16)
    weight, bias = x.values[:2]
    name = "4,096 items of mean 128 x 384, float16"
    layer_norm: Entries = {
        OURS: _ours(partial(ragged.nn.layer_norm, x, weight, bias)),
        "torch": partial(peers.layer_norm, x, weight, bias),
    }
    yield Row(Race(f"layer_norm, {name}", layer_norm, 1e-3), 2 * x.nbytes)
    gelu: Entries = {OURS: _ours(partial(ragged.nn.gelu, x)), "torch": partial(peers.gelu, x)}
    yield Row(Race(f"gelu, {name}", gelu, 1e-3), 2 * x.nbytes)


def attention_races() -> Iterator[Row]:
    for items, mean, size, dtype in [
        (2048, 16, 64, np.float16),
        (64, 128, 64, np.float16),
        (1024, 128, 64, np.float16),
        (1024, 128, 128, np.float16),
        (32, 2048, 64, np.float16),
        (32, 2048, 128, ml_dtypes.bfloat16),
        (256, 128, 64, np.float32),
    ]:
        lengths = lognormal_lengths(items, mean)
        q, k, v = (random_array(lengths, (_HEADS, size), dtype, seed) for seed in range(3))
        for causal in (False, True):
            entries: Entries = {
                OURS: _ours(partial(ragged.attention, q, k, v, causal=causal)),
                "padded SDPA": partial(peers.sdpa_padded, q, k, v, causal),
                "nested": partial(peers.sdpa_nested, q, k, v, causal),
            }
            if dtype is not np.float32:
                entries["varlen_attn"] = partial(peers.varlen_attn, q, k, v, causal)
            title = f"{items:,} items of mean {mean:,}, {_HEADS} heads of {size}, {np.dtype(dtype)}"
            race = Race(title + ", causal" * causal, entries, 1e-2)
            goal = for_attention(mean) if "varlen_attn" in entries else None
            yield Row(race, 4 * _scores(lengths, causal) * size, goal)


def attention_backward_races() -> Iterator[Row]:
    """Forward and backward: seven products of the useful scores."""
    for items, mean, size in [(2048, 16, 64), (1024, 128, 64), (32, 2048, 64), (32, 2048, 128)]:
        lengths = lognormal_lengths(items, mean)
        *qkv, grad = (random_array(lengths, (_HEADS, size), np.float16, seed) for seed in range(4))
        for causal in (False, True):
            entries: Entries = {
                OURS: partial(attention_both_ways, qkv, grad, causal),
                "varlen_attn": partial(peers.varlen_attn_both_ways, qkv, grad, causal),
            }
            title = f"{items:,} items of mean {mean:,}, {_HEADS} heads of {size}, float16"
            race = Race(title + ", causal" * causal, entries, 1e-2)
            yield Row(race, 14 * _scores(lengths, causal) * size, for_attention(mean))


def window_races() -> Iterator[Row]:
    rows, window, size = 8192, 128, 64
    qkv = [random_array(np.array([rows]), (_HEADS, size), np.float16, seed) for seed in range(3)]
    entries: Entries = {
        OURS: _ours(partial(ragged.attention, *qkv, window=(window - 1, 0))),
        "our full attention": _ours(partial(ragged.attention, *qkv)),
    }
    title = f"a window of {window} keys on {rows:,} rows, {_HEADS} heads of {size}, float16"
    pairs = int(np.minimum(np.arange(1, rows + 1), window).sum())
    # The two are not meant to agree.
    yield Row(Race(title, entries, math.inf), 4 * pairs * _HEADS * size)

    sizes = np.random.default_rng(0).integers(16, 64, (32, 2), endpoint=True)
    kernel, heads, size = 7, 4, 32
    q, k, v = (random_array(sizes, (heads, size), np.float16, seed) for seed in range(3))
    entries = {
        OURS: _ours(partial(ragged.neighborhood_attention, q, k, v, kernel)),
        "masked SDPA per image": partial(window_peers.masked_sdpa, (q, k, v), sizes, kernel),
        "flex": partial(window_peers.flex, (q, k, v), sizes, kernel),
    }
    images = f"{len(sizes)} images of 16 to 64 a side"
    title = f"neighborhood attention, {images}, window {kernel}, {heads} heads of {size}, float16"
    yield Row(Race(title, entries, 1e-2), 4 * kernel**2 * q.size)


def _scores(lengths: Any, causal: bool) -> int:
    return _HEADS * int((lengths * (lengths + 1) // 2 if causal else lengths**2).sum())


def idiom_races() -> Iterator[Row]:
    short, wide = lognormal_lengths(2**23, 8), lognormal_lengths(4096, 128)
    for name, lengths in [
        ("8M items of mean 8", short),
        ("4,096 items of mean 2,048", 16 * wide),
        ("one item of 2**24", np.array([2**24])),
    ]:
        x = random_array(lengths, (), np.float32)
        sorts: Entries = {
            OURS: _ours(partial(ragged.sort, x)),
            "two torch sorts": partial(peers.sort_twice, x),
        }
        yield Row(Race(f"sort, {name}", sorts, 0), 2 * x.nbytes + 8 * len(x))
    for name, lengths, features in [
        ("8M items of mean 8", short, ()),
        ("4,096 items of mean 128 x 128", wide, (128,)),
    ]:
        x = random_array(lengths, features, np.float32)
        means, traffic = x.mean(axis=1, keepdims=True), 2 * x.nbytes + 8 * len(x)
        yield Row(Race(f"cumsum, {name}", {OURS: _ours(partial(x.cumsum, 1))}), traffic)
        centred: Entries = {
            OURS: _ours(partial(ragged.subtract, x, means)),
            "index_select": partial(peers.subtract_per_item, x, means),
        }
        yield Row(Race(f"x - means, {name}", centred), traffic + means.nbytes)

    rng = cupy.random.default_rng(0)
    table = rng.standard_normal((10**6, 128), dtype=np.float32)
    index = ragged.from_lengths(rng.integers(0, len(table), size=int(wide.sum())), wide)
    bags: Entries = {
        OURS: _ours(partial(ragged.embedding_bag, table, index, check=False)),
        "torch": partial(peers.embedding_bag, table, index, "sum"),
    }
    title = "embedding_bag, 4,096 bags of mean 128 from 1M x 128"
    yield Row(Race(title, bags), index.size * (8 + table[0].nbytes) + len(index) * table[0].nbytes)


def maxsim_races() -> Iterator[Row]:
    """The work is the bytes of documents that must be read."""
    lengths = lognormal_lengths(20_000, 80)
    chosen = cupy.asarray(np.random.default_rng(0).permutation(len(lengths))[:5000])
    for dtype, candidates in [(np.float16, None), (np.float32, None), (np.float16, chosen)]:
        documents = random_array(lengths, (128,), dtype)
        query = random_array(np.array([32]), (128,), dtype, 1).values
        call = partial(ragged.maxsim, query, documents, candidates=candidates, check=False)
        entries: Entries = {
            OURS: _ours(call),
            "padded": partial(peers.padded_maxsim, query, documents, candidates),
            "segment_reduce": partial(peers.segment_reduce_maxsim, query, documents, candidates),
        }
        rows = lengths if candidates is None else lengths[candidates.get()]
        some = "" if candidates is None else f"{len(rows):,} of "
        title = f"MaxSim, 32 x 128 against {some}20,000 documents of mean 80, {np.dtype(dtype)}"
        yield Row(Race(title, entries, 2e-3), int(rows.sum()) * query[0].nbytes)


def product_races() -> Iterator[Row]:
    lengths = lognormal_lengths(256, 128)
    for size, dtype in [(64, np.float16), (256, np.float16), (64, np.float32)]:
        x, y = (
            random_array(lengths, (_HEADS, size), dtype, seed).swapaxes(1, 2) for seed in (0, 1)
        )
        each = random_array(np.array([len(x)]), (_HEADS, size, size), dtype).values
        rows, pairs = int(lengths.sum()), int((lengths**2).sum())
        for form, a, b, products in [
            ("x @ w", x, each, rows * size),
            ("x.mT @ y", x.mT, y, rows * size),
            ("x @ y.mT", x, y.mT, pairs),
            ("scores @ y", x @ y.mT, y, pairs),
        ]:
            entries: Entries = {
                OURS: _ours(partial(ragged.matmul, a, b)),
                "torch loop": partial(peers.loop_matmul, a, b),
                "padded": partial(peers.padded_matmul, a, b),
            }
            title = f"{form}, 256 items of mean 128, {_HEADS} heads of {size}, {np.dtype(dtype)}"
            yield Row(Race(title, entries, 2e-3), 2 * products * _HEADS * size)
