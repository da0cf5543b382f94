"""The GPU benchmark's rows for a call through each bridge, beside the same call on CuPy values.

A contender makes `CALLS` calls and waits for the last, so what counts is the slower of the host and
the device. Each framework uploads its own copy of the input.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import ragged
from benchmarks.gpu.protocol import Unavailable
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, passes, random_array, size
from benchmarks.harness import OURS, Call, Contender, Entries
from tests import gpusim

ON_CUPY = "CuPy values"
CALLS = size(50, 2)

_Function: TypeAlias = Callable[[Any], Any]


def _softmax(x: Any) -> Any:
    return ragged.softmax(x, 1)


def _attention(x: Any) -> Any:
    return ragged.attention(x, x, x, causal=True)


def _require_cuda(has_it: bool, name: str) -> None:
    if not has_it and not gpusim.installed():
        raise Unavailable(f"needs {name} with CUDA")


def _repeated(call: Call, wait: _Function = lambda result: result) -> Call:
    def calls() -> Any:
        for _ in range(CALLS - 1):
            call()
        return wait(call())

    return calls


def _through_torch(mode: str | None, function: _Function, x: Any, grad: Any) -> Contender:
    import torch

    _require_cuda(torch.cuda.is_available(), "torch")
    put = partial(torch.tensor, device="cpu" if gpusim.installed() else "cuda")
    values = put(x.values.get(), requires_grad=grad is not None)
    theirs = ragged.from_lengths(values, x.shape[1].lengths)
    run = torch.compile(function, fullgraph=True, mode=mode) if mode else function
    if grad is None:
        return Contender(_repeated(lambda: run(theirs).values))
    upstream = put(grad.values.get())
    return Contender(
        _repeated(lambda: torch.autograd.grad(run(theirs).values, values, upstream)[0])
    )


def _through_jax(compiles: bool, function: _Function, x: Any, grad: Any) -> Contender:
    import jax

    _require_cuda(jax.default_backend() == "gpu", "jax")

    def run(theirs: Any, upstream: Any) -> Any:
        if upstream is None:
            return function(theirs).values
        _, pullback = jax.vjp(lambda v: function(theirs.with_values(v)).values, theirs.values)
        return pullback(upstream)[0]

    theirs = ragged.from_lengths(jax.device_put(x.values.get()), x.shape[1].lengths)
    upstream = None if grad is None else jax.device_put(grad.values.get())
    call = partial(jax.jit(run) if compiles else run, theirs, upstream)
    return Contender(_repeated(call, jax.block_until_ready))


def _on_cupy(function: _Function, x: Any, grad: Any) -> Contender:
    once = ours(function, x, grad=grad)()
    return Contender(_repeated(once.call), once.comparable)


_WAYS: dict[str, Callable[[_Function, Any, Any], Contender]] = {
    "torch": partial(_through_torch, None),
    "jax.jit": partial(_through_jax, True),
    "torch.compile": partial(_through_torch, "default"),
    "JAX": partial(_through_jax, False),
    "torch.compile with reduce-overhead": partial(_through_torch, "reduce-overhead"),
}
# The first leaves the device idle, and the second is a layer of a small model.
_WORK = {
    "softmax of 4 items of mean 8 x 8": (_softmax, 4, 8, (8,), np.float32),
    "causal attention, 64 items of mean 128, 8 heads of 64, float16": (
        _attention, 64, 128, (size(8, 1), 64), np.float16,
    ),
}  # fmt: skip


def _setup(work: str, way: str, both_ways: bool) -> Setup:
    function, items, mean, features, dtype = _WORK[work]
    x, grad = (random_array(lengths_of(items, mean), features, dtype, seed) for seed in (0, 1))
    arguments = function, x, grad if both_ways else None
    entries: Entries = {
        OURS: partial(_WAYS[way], *arguments),
        ON_CUPY: partial(_on_cupy, *arguments),
    }
    return Setup(entries, 1e-5 if dtype is np.float32 else 2e-3)


def bridges() -> Rows:
    for work in _WORK:
        for way in _WAYS:
            yield from passes(f"through {way}, {work}", partial(_setup, work, way))
