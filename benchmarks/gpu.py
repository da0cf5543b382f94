"""The CUDA kernels beside PyTorch and a device copy: `python -m benchmarks.gpu`."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import ml_dtypes
import numpy as np

import ragged
from benchmarks import torch_peers as peers
from benchmarks.harness import (
    OURS,
    Call,
    Contender,
    Entries,
    Race,
    duration,
    interleave,
    listing,
    lognormal_lengths,
    peers_by_speed,
    table_head,
    table_row,
)

_ROUNDS = 15
_HEADS = 8


class DeviceClock:
    """Times a call's work on the device, with a cold L2 cache.

    Reading a large buffer first empties the cache, and keeps the device busy while Python issues
    the call. CuPy and PyTorch both use the default stream.
    """

    def __init__(self) -> None:
        self._large = cupy.ones(2**28, np.float32)
        self._events = cupy.cuda.Event(), cupy.cuda.Event()

    def __call__(self, call: Call) -> float:
        start, end = self._events
        for _ in range(8):  # About 2 ms: a host that has just woken can take most of 1.
            self._large.max()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def copy_time(self, traffic: int) -> float:
        """The time of a device copy that reads and writes this many bytes in all."""
        source, target = (cupy.ones(traffic // 2, np.uint8) for _ in range(2))
        copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
        return interleave({OURS: copy}, self, _ROUNDS)[OURS]


def loop_clock(call: Call) -> float:
    """The wall time of one call in a loop, Python included."""
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(10):
        call()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / 10


def random_array(lengths: Any, features: tuple[int, ...], dtype: Any, seed: int = 0) -> Any:
    shape = (int(lengths.sum()), *features)
    values = cupy.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
    return ragged.from_lengths(values.astype(dtype), lengths)


def with_one_huge_item(lengths: Any) -> Any:
    """Half of the items, and one that holds as many rows as they do."""
    half = lengths[: len(lengths) // 2]
    return np.insert(half, len(half) // 2, half.sum())


def _ours(call: Call) -> Callable[[], Contender]:
    return lambda: Contender(call, lambda result: getattr(result, "values", result))


def _distance(result: Any, expected: Any) -> float:
    result, expected = (cupy.from_dlpack(a).astype(np.float32).ravel() for a in (result, expected))
    return math.sqrt(((result - expected) ** 2).sum() / (expected**2).sum())


def segment_races() -> Iterator[tuple[Race, int]]:
    """Each race, with the bytes that it must move."""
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
        offset_bytes = 8 * len(x)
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
        yield Race(f"sum, {name}", sums, tolerance), x.nbytes + offset_bytes + result_bytes
        yield Race(f"softmax, {name}", softmaxes, tolerance), 2 * x.nbytes + offset_bytes


def padding_races() -> Iterator[tuple[Race, int]]:
    for name, lengths, features in [
        ("4,096 items of mean 128 x 128", lognormal_lengths(4096, 128), (128,)),
        ("1M items of mean 8", lognormal_lengths(10**6, 8), ()),
    ]:
        x = random_array(lengths, features, np.float32)
        padded, offset_bytes = x.to_padded(), 8 * len(x)
        to_padded = {OURS: _ours(x.to_padded), "nested": partial(peers.nested_to_padded, x)}
        if features:  # A Python loop over a million items would take all the time there is.
            to_padded["pad_sequence"] = partial(peers.pad_sequence, x)
        yield Race(f"to padded, {name}", to_padded, 0), x.nbytes + offset_bytes + padded.nbytes
        from_padded = {
            OURS: _ours(partial(ragged.from_padded, padded, x.shape[1])),
            "nested": partial(peers.nested_from_padded, x, padded),
            "mask": partial(peers.mask_from_padded, x, padded),
        }
        yield Race(f"from padded, {name}", from_padded, 0), 2 * x.nbytes + offset_bytes


def layer_races() -> Iterator[tuple[Race, int]]:
    lengths = lognormal_lengths(4096, 128)
    x = random_array(lengths, (384,), np.float16)
    weight, bias = x.values[:2]
    name = "4,096 items of mean 128 x 384, float16"
    layer_norm: Entries = {
        OURS: _ours(partial(ragged.nn.layer_norm, x, weight, bias)),
        "torch": partial(peers.layer_norm, x, weight, bias),
    }
    yield Race(f"layer_norm, {name}", layer_norm, 1e-3), 2 * x.nbytes
    gelu: Entries = {OURS: _ours(partial(ragged.nn.gelu, x)), "torch": partial(peers.gelu, x)}
    yield Race(f"gelu, {name}", gelu, 1e-3), 2 * x.nbytes


def attention_races() -> Iterator[tuple[Race, int]]:
    """Each race, with its useful floating-point operations."""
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
            pairs = (lengths * (lengths + 1) // 2 if causal else lengths**2).sum()
            title = f"{items:,} items of mean {mean:,}, {_HEADS} heads of {size}, {np.dtype(dtype)}"
            race = Race(title + ", causal" * causal, entries, 1e-2)
            yield race, 4 * int(pairs) * _HEADS * size


def report() -> Iterator[str]:
    """The lines of two Markdown tables, as they are measured."""
    clock, notes = DeviceClock(), []

    def run(race: Race, rate: Callable[[float], str]) -> str:
        calls, skipped = race.prepare(_distance)
        notes.extend(skipped)
        times = interleave(calls, clock, _ROUNDS)
        order = peers_by_speed(times)
        cells = [race.title, duration(times[OURS]), rate(times[OURS])]
        if not order:
            return table_row([*cells, "", "", "no peer"])
        slowest_worth_a_loop = 10 * max(times[order[0]], 1e-4)
        near = {name: call for name, call in calls.items() if times[name] < slowest_worth_a_loop}
        if times[order[0]] > 0.02:  # Python plays no part at this size.
            in_loop = times
        else:
            in_loop = interleave({OURS: calls[OURS], **near}, loop_clock, 5)
        ratios = [f"{t[peers_by_speed(t)[0]] / t[OURS]:.2f}x" for t in (times, in_loop)]
        return table_row([*cells, *ratios, listing(times, order)])

    def share_of_copy(traffic: int, seconds: float) -> str:
        return f"{clock.copy_time(traffic) / seconds:.0%}"

    def teraflops(operations: int, seconds: float) -> str:
        return f"{operations / seconds / 1e12:.0f}"

    ratios = ["fastest peer / ours", "the same with Python", "peers"]
    yield f"A device copy moves {2**31 / clock.copy_time(2**31) / 1e12:.2f} TB/s.\n"
    yield table_head(["work", "ours", "of copy speed", *ratios])
    for races in (segment_races, padding_races, layer_races):
        for race, traffic in races():
            yield run(race, partial(share_of_copy, traffic))
    yield "\n" + table_head(["attention", "ours", "TFLOP/s", *ratios])
    for race, operations in attention_races():
        yield run(race, partial(teraflops, operations))
    yield ""
    yield from (f"- {note}" for note in notes)


if __name__ == "__main__":
    for line in report():
        print(line, flush=True)
