"""The GPU benchmark's rows for the layers of `ragged.nn`, and for MaxSim."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

import ragged
from benchmarks.gpu.rows import (
    Rows,
    Setup,
    lengths_of,
    ours,
    passes,
    random_array,
    random_indices,
    random_values,
    size,
)
from benchmarks.harness import OURS, Contender, Entries
from benchmarks.peers import torch_peers as peers
from ragged import nn

_FEATURES, _HEAD = 384, 64
# For each of ours: the number of its parameters, its keywords, and torch's call of the same.
_LAYERS: dict[str, tuple[int, dict[str, Any], Callable[..., Any]]] = {
    "layer_norm": (2, {}, lambda f, x, *affine: f.layer_norm(x, [_FEATURES], *affine)),
    "rms_norm": (1, {}, lambda f, x, *weight: f.rms_norm(x, [_FEATURES], *weight, eps=1e-6)),
    "normalize": (0, {}, lambda f, x: f.normalize(x, dim=-1)),
    "gelu": (0, {}, lambda f, x: f.gelu(x)),
    "silu": (0, {}, lambda f, x: f.silu(x)),
    "dropout": (0, {"p": 0.1, "seed": 0}, lambda f, x: f.dropout(x, 0.1)),
}


def _functional(call: Callable[..., Any], arrays: list[Any], grad: Any) -> Contender:
    import torch

    return peers.applied(partial(call, torch.nn.functional), arrays, grad)


def _tokens(features: tuple[int, ...], both_ways: bool) -> tuple[Any, Any]:
    x, grad = (random_array(lengths_of(4096, 128), features, np.float16, seed) for seed in (0, 1))
    return x, grad if both_ways else None


def _layer(name: str, both_ways: bool) -> Setup:
    parameters, options, on_torch = _LAYERS[name]
    x, grad = _tokens((_FEATURES,), both_ways)
    arrays = [x, *random_values((2, _FEATURES), np.float16, 2)[:parameters]]
    entries: Entries = {
        OURS: ours(getattr(nn, name), *arrays, grad=grad, **options),
        "torch": partial(_functional, on_torch, arrays, grad),
    }
    if name == "dropout":  # Each draws its own mask, and the backward pass needs no input.
        return Setup(entries, math.inf, (4 if both_ways else 2) * x.nbytes)
    return Setup(entries, 2e-3 if both_ways else 1e-3, (5 if both_ways else 2) * x.nbytes)


def _rotate_half(x: Any, grad: Any) -> Contender:
    """As `transformers` does, with each row's cosines and sines found beforehand."""
    import torch

    positions = peers.tensor(x.positions().values)[:, None, None]
    pairs = torch.arange(_HEAD, dtype=torch.float64, device=positions.device) % (_HEAD // 2)
    angles = positions * 10000 ** (-2 * pairs / _HEAD)
    cos, sin = angles.cos().half(), angles.sin().half()

    def rotated(rows: Any) -> Any:
        first, second = rows.chunk(2, -1)
        return rows * cos + torch.cat([-second, first], -1) * sin

    return peers.applied(rotated, [x], grad)


def _rotary(both_ways: bool) -> Setup:
    x, grad = _tokens((_FEATURES // _HEAD, _HEAD), both_ways)
    entries: Entries = {
        OURS: ours(nn.rotary, x, grad=grad),
        "rotate_half": partial(_rotate_half, x, grad),
    }
    return Setup(entries, 2e-3, (4 if both_ways else 2) * x.nbytes)


def _cross_entropy(both_ways: bool) -> Setup:
    lengths = lengths_of(64, 128)
    logits = random_array(lengths, (size(32768, 256),), np.float16)
    targets = random_indices(lengths, logits.shape[2])
    grad = random_array(lengths, (), np.float16, 1) if both_ways else None

    def on_torch() -> Contender:
        options = {"target": peers.tensor(targets.values), "reduction": "none"}
        return _functional(lambda f, x: f.cross_entropy(x, **options), [logits], grad)

    loss = partial(nn.cross_entropy, targets=targets, reduction="none", check=False)
    entries: Entries = {OURS: ours(loss, logits, grad=grad), "torch": on_torch}
    return Setup(entries, 2e-3, (3 if both_ways else 1) * logits.nbytes)


def layers() -> Rows:
    batch = f"4,096 items of mean 128 x {_FEATURES}, float16"
    for name in _LAYERS:
        yield from passes(f"{name}, {batch}", partial(_layer, name))
    yield from passes(f"rotary, {batch}", _rotary)
    yield from passes("cross_entropy, 64 items of mean 128 x 32,768, float16", _cross_entropy)


def _documents(dtype: Any) -> Any:
    return random_array(lengths_of(20_000, 80), (128,), dtype)


def _one_query(dtype: Any, has_candidates: bool) -> Setup:
    """The work is the bytes of documents that must be read."""
    documents, query = _documents(dtype), random_values((32, 128), dtype, 1)
    lengths, candidates = documents.shape[1].lengths, None
    if has_candidates:
        chosen = np.random.default_rng(0).permutation(len(lengths))[: size(5000, 2)]
        lengths, candidates = lengths[chosen], cupy.asarray(chosen)
    entries: Entries = {
        OURS: ours(ragged.maxsim, query, documents, candidates=candidates, check=False),
        "padded": partial(peers.padded_maxsim, query, documents, candidates),
        "segment_reduce": partial(peers.segment_reduce_maxsim, query, documents, candidates),
    }
    return Setup(entries, 2e-3, int(lengths.sum()) * query[0].nbytes)


def _many_queries(count: int, dtype: Any, both_ways: bool) -> Setup:
    documents, queries = _documents(dtype), random_values((size(count, 2), 32, 128), dtype, 1)
    grad = random_values((len(queries), len(documents)), np.float32, 2) if both_ways else None
    entries: Entries = {
        OURS: ours(ragged.maxsim, queries, documents, grad=grad),
        "segment_reduce": partial(peers.segment_reduce_maxsim, queries, documents, None, grad),
    }
    # Where two rows all but tie, the gradient goes to either.
    return Setup(
        entries, 2e-2 if both_ways else 2e-3, flops=2 * queries.size * len(documents.values)
    )


def maxsim() -> Rows:
    against = "20,000 documents of mean 80"
    for dtype, has_candidates in [(np.float16, False), (np.float32, False), (np.float16, True)]:
        title = f"32 x 128 against {'5,000 of ' * has_candidates}{against}, {np.dtype(dtype)}"
        yield f"MaxSim, {title}", partial(_one_query, dtype, has_candidates)
    title = f"MaxSim, 16 x 32 x 128 against {against}, float16"
    yield title, partial(_many_queries, 16, np.float16, False)
    # The peer's products would tie by rounding in halves.
    title = f"MaxSim, 4 x 32 x 128 against {against}, float32, forward and backward"
    yield title, partial(_many_queries, 4, np.float32, True)
