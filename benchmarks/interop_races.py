"""The CPU benchmark's rows for handing arrays to torch and JAX, and for calls through them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu_races import SENTENCES, Row
from benchmarks.harness import OURS, Call, Contender, Entries, Race
from benchmarks.training_races import attention_both_ways
from ragged import RaggedArray, interop

_CALLS = 1000  # One call is too brief to time.
_ROWS_IN = {"1 KB": 2**5, "1 GB": 2**25}
_HAND_OFFS = {"to_torch": interop.to_torch, "to_jax": interop.to_jax, "to_numpy": interop.to_numpy}


def _counting(size: str) -> RaggedArray:
    """Four items of that size in all, in aligned memory. They start alike whatever the size."""
    rows = _ROWS_IN[size]
    spare = np.zeros(8 * rows + 16, np.float32)
    values = spare[-spare.ctypes.data % 64 // spare.itemsize :][: 8 * rows]
    values[:256] = np.arange(256)
    return ragged.from_lengths(values.reshape(rows, 8), np.array([1, 4, 2, 1]) * rows // 8)


def _repeated(call: Call, comparable: Callable[[Any], Any]) -> Contender:
    def calls() -> Any:
        for _ in range(_CALLS - 1):
            call()
        return call()

    return Contender(calls, comparable)


def _first_kilobyte(x: RaggedArray) -> Any:
    return interop.to_numpy(x).values[: _ROWS_IN["1 KB"]]


def _nested_addition() -> Contender:
    nested = interop.to_nested(_counting("1 KB"))
    return _repeated(lambda: nested + nested, lambda total: total.values().numpy() / 2)


def _hand_off(name: str, size: str) -> Race:
    x = _counting(size)
    x = interop.to_torch(x) if name == "to_numpy" else x
    entries: Entries = {
        OURS: lambda: _repeated(partial(_HAND_OFFS[name], x, copy=False), _first_kilobyte),
        "nested addition of 1 KB": _nested_addition,
    }
    return Race(f"{name} of {size}, {_CALLS:,} calls", entries, 0)


def _tiny_addition() -> Race:
    x = interop.to_torch(_counting("1 KB"))
    entries: Entries = {
        OURS: lambda: _repeated(lambda: x + x, lambda total: _first_kilobyte(total) / 2),
        "nested tensor": _nested_addition,
    }
    return Race(f"x + x on 1 KB of torch values, {_CALLS:,} calls", entries, 0)


def _through_torch(qkv: list[RaggedArray], grad: RaggedArray) -> Contender:
    import torch

    tensors, upstream = [interop.to_torch(x) for x in qkv], interop.to_torch(grad).values
    leaves = [x.values.requires_grad_() for x in tensors]
    return Contender(
        lambda: torch.autograd.grad(ragged.attention(*tensors).values, leaves, upstream),
        lambda found: np.stack(found, 1),
    )


def _through_jax(qkv: list[RaggedArray], grad: RaggedArray) -> Contender:
    import jax

    def both_ways(upstream: RaggedArray, *arrays: RaggedArray) -> Any:
        def attend(*values: Any) -> Any:
            return ragged.attention(*map(RaggedArray.with_values, arrays, values)).values

        return jax.vjp(attend, *(x.values for x in arrays))[1](upstream.values)

    compiled, arrays = jax.jit(both_ways), [interop.to_jax(x) for x in (grad, *qkv)]
    return Contender(
        lambda: jax.block_until_ready(compiled(*arrays)), lambda found: np.stack(found, 1)
    )


def _attention(through: Callable[..., Contender], name: str) -> Race:
    *qkv, grad = map(SENTENCES.random, range(4))
    entries: Entries = {
        OURS: partial(through, qkv, grad),
        "ragged directly": partial(attention_both_ways, qkv, grad, False),
    }
    return Race(f"attention, forward and backward through {name}, {SENTENCES.title}", entries)


ROWS = {
    **{
        f"{name}-{size}".replace("_", "-").replace(" ", "").lower(): Row(
            partial(_hand_off, name, size), 5
        )
        for name in _HAND_OFFS
        for size in _ROWS_IN
    },
    "torch-add": Row(_tiny_addition, 10),
    "attention-torch": Row(partial(_attention, _through_torch, "torch's autograd"), 0.9),
    "attention-jax": Row(partial(_attention, _through_jax, "jax.jit of jax.vjp"), 0.9),
}
