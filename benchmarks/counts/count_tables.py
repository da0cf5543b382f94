"""The tables of `benchmarks.counts`. The simulator must be installed before this is imported."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import ml_dtypes
import numpy as np

import ragged
from benchmarks.counts.counting import (
    imbalance,
    launches_of,
    python_calls,
    share_of_wide_accesses,
    simulated,
)
from benchmarks.harness import Call, lognormal_lengths, table_head, table_row, with_one_huge_item
from examples import language_model, training
from ragged import backward, nn

_ARCHITECTURES = (80, 90)
_SIZES = {16: 256, 128: 24, 600: 3}  # Attention's items, by their mean length.


class Work(NamedTuple):
    title: str
    call: Call
    must_move: int  # Bytes: the inputs, their offsets and the results.


def random_array(lengths: Any, features: tuple[int, ...], dtype: Any = np.float32) -> Any:
    values = np.random.default_rng(0).standard_normal((lengths.sum(), *features), np.float32)
    return ragged.from_lengths(cupy.asarray(values.astype(dtype)), lengths)


def _segment_work() -> Iterator[Work]:
    short, wide = lognormal_lengths(2**16, 8), lognormal_lengths(128, 128)
    for name, x, everything in [
        ("scalars", random_array(short, ()), True),
        ("scalars, skewed", random_array(with_one_huge_item(short), ()), False),
        ("rows of 128", random_array(wide, (128,)), True),
        ("rows of 128, skewed", random_array(with_one_huge_item(wide), (128,)), False),
        ("rows of 75", random_array(wide, (75,)), False),
        ("rows of 512 bfloat16", random_array(wide[:48], (512,), ml_dtypes.bfloat16), False),
    ]:
        read = x.nbytes + 8 * len(x)
        means = x.mean(axis=1, keepdims=True)
        yield Work(f"sum, {name}", partial(x.sum, axis=1), read + means.nbytes)
        yield Work(f"softmax, {name}", partial(ragged.softmax, x, axis=1), read + x.nbytes)
        if not everything:
            continue
        padded = x.to_padded()
        yield Work(f"var, {name}", partial(x.var, axis=1), read + means.nbytes)
        yield Work(f"cumsum, {name}", partial(x.cumsum, 1), read + x.nbytes)
        yield Work(
            f"x - means, {name}", partial(ragged.subtract, x, means), read + x.nbytes + means.nbytes
        )
        yield Work(f"to padded, {name}", x.to_padded, read + padded.nbytes)
        yield Work(
            f"from padded, {name}", partial(ragged.from_padded, padded, x.shape[1]), read + x.nbytes
        )
        if x.ndim == 2:
            yield Work(f"sort, {name}", partial(ragged.sort, x), read + x.nbytes)
        else:
            bags = partial(ragged.embedding_bag, x.values, x.positions(), check=False)
            yield Work(f"embedding_bag, {name}", bags, read + 8 * len(x.values) + means.nbytes)


def _layer_work() -> Iterator[Work]:
    x = random_array(lognormal_lengths(32, 128), (384,), np.float16)
    weight, bias = x.values[:2]
    heads, name = x.reshape(*x.shape[:2], 6, 64), "rows of 384 float16"
    yield Work(f"layer_norm, {name}", partial(nn.layer_norm, x, weight, bias), 2 * x.nbytes)
    yield Work(f"gelu, {name}", partial(nn.gelu, x), 2 * x.nbytes)
    yield Work(f"rotary, {name}", partial(nn.rotary, heads, x.positions()), 2 * x.nbytes)


@functools.cache
def _streaming_work() -> list[Work]:
    return [*_segment_work(), *_layer_work()]


def attention_passes(lengths: Any, size: int, causal: bool) -> tuple[Call, Call]:
    """The forward and the backward, with one head in float16."""
    x = random_array(lengths, (1, size), np.float16)
    forward = partial(ragged.attention, x, x, x, causal=causal)
    result, lse = forward(return_lse=True)
    return forward, partial(backward.attention, x, x, x, x, causal=causal, result=result, lse=lse)


def traffic() -> Iterator[str]:
    yield table_head([
        "work", "launches", "bytes / necessary", "in 16-byte accesses", "wavefronts / ideal",
        "instructions per KiB", "busiest block / mean",
    ])  # fmt: skip
    for title, call, must_move in _streaming_work():
        counts = simulated(call)
        conflicts = counts.ideal_wavefronts and counts.shared_wavefronts / counts.ideal_wavefronts
        yield table_row([
            title, counts.launches, f"{counts.global_bytes / must_move:.2f}",
            f"{share_of_wide_accesses(counts):.0%}", f"{conflicts:.2f}" if conflicts else "",
            round(1024 * counts.instructions / must_move), f"{imbalance(counts):.2f}",
        ])  # fmt: skip


def attention() -> Iterator[str]:
    yield table_head([
        "attention", "mma / useful", "in 16-byte accesses", "wavefronts / ideal",
        "busiest block / mean",
    ])  # fmt: skip
    batches = {f"mean {mean}": lognormal_lengths(items, mean) for mean, items in _SIZES.items()}
    batches["mean 128, skewed"] = with_one_huge_item(batches["mean 128"])
    for name, n in batches.items():
        for causal in (False, True):
            useful = (n * (n + 1) // 2 if causal else n * n).sum() * 64 / (16 * 8 * 16)
            passes = list(map(simulated, attention_passes(n, 64, causal)))
            columns = [
                [f"{c.mma / useful / each:.2f}" for c, each in zip(passes, (2, 7), strict=True)],
                [f"{share_of_wide_accesses(c):.0%}" for c in passes],
                [f"{c.shared_wavefronts / c.ideal_wavefronts:.2f}" for c in passes],
                [f"{imbalance(c):.2f}" for c in passes],
            ]
            yield table_row([name + ", causal" * causal, *map(" / ".join, columns)])


def _attention_work(*means: int) -> Iterator[tuple[str, Call]]:
    for size in (64, 128):
        for mean in means:
            for call in attention_passes(np.array([mean]), size, False):
                yield f"heads of {size}, mean {mean}", call


def inner_loops() -> Iterator[str]:
    yield table_head(
        ["kernel", "variant", "mma in a lap", *(f"others / mma, sm_{a}" for a in _ARCHITECTURES)]
    )
    for title, call in _attention_work(128, 600):
        for both in zip(*(launches_of(call, arch) for arch in _ARCHITECTURES), strict=True):
            mma = sum(each.opcode == "HMMA" for each in both[-1].inner_loop())
            ratios = [f"{each.others_per_mma():.2f}" for each in both]
            yield table_row([f"`{both[0].kernel.name}`", title, mma, *ratios])


def registers() -> Iterator[str]:
    yield table_head(["kernel", "work", "registers", "spilled bytes", "resident warps of 64"])
    x = random_array(np.array([128]), (64,), np.float16)
    head = x[:, :, None, :32]
    others: list[tuple[str, Call]] = [
        ("x @ w, heads of 64", partial(ragged.matmul, x, x.values[None, :64])),
        ("rows of 64 float16", partial(ragged.maxsim, x, x)),
        (
            "a neighborhood, heads of 32",
            partial(ragged.neighborhood_attention, head, head, head, 7),
        ),
    ]
    seen = set()
    for title, call in [
        *(work[:2] for work in _streaming_work()),
        *_attention_work(*_SIZES),
        *others,
    ]:
        for both in zip(*(launches_of(call, arch) for arch in _ARCHITECTURES), strict=True):
            name = both[0].kernel.name
            # Those that partition and fix up have few blocks, so their occupancy does not matter.
            if both[0] in seen or name.endswith(("partition", "_fixup", "_carries")):
                continue
            seen.add(both[0])
            columns = zip(
                *((*each.resources()[:2], each.resident_warps()) for each in both), strict=True
            )
            yield table_row([f"`{name}`", title, *(" / ".join(map(str, c)) for c in columns)])


def launches() -> Iterator[str]:
    yield table_head(
        ["call", "launches", "waits", "uploads", "Python calls: launchers", "above them"]
    )
    x = random_array(np.array([5, 15]), (2, 64), np.float16)
    heads, matrices = x.swapaxes(1, 2), cupy.ones((2, 2, 64, 64), np.float16)
    forward, gradient = attention_passes(np.array([5, 15]), 64, False)
    ragged.set_default_device("cuda")
    config = language_model.Config()
    trainer = training.Trainer(language_model.initial_weights(config, seed=0), config)
    calls: dict[str, Call] = {
        "sum": partial(x.sum, axis=1),
        "softmax": partial(ragged.softmax, x, axis=1),
        "to padded": x.to_padded,
        "layer_norm": partial(nn.layer_norm, x),
        "a matrix for each item": partial(ragged.matmul, heads, matrices),
        "attention": forward,
        "its backward": gradient,
        "a training step": partial(trainer.step, training.tokenize(["tea", "is hot"]), 0.01),
    }
    for title, call in calls.items():
        counts = simulated(call)
        yield table_row([title, counts.launches, counts.waits, counts.uploads, *python_calls(call)])


TABLES: dict[str, Callable[[], Iterator[str]]] = {
    "traffic": traffic,
    "attention": attention,
    "inner-loops": inner_loops,
    "registers": registers,
    "launches": launches,
}
