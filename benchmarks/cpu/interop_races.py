"""The CPU benchmark's rows for tiny calls, hand-offs to torch and JAX, and calls through them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import SENTENCES, Row, attention_work
from benchmarks.cpu.training_races import attention_both_ways
from benchmarks.harness import OURS, Call, Contender, Entries, Race
from ragged import RaggedArray, interop, nn

_CALLS = 1000  # One call is too brief to time.
_ROWS_IN = {"1 KB": 2**5, "1 GB": 2**25}
_HAND_OFFS = {"to_torch": interop.to_torch, "to_jax": interop.to_jax, "to_numpy": interop.to_numpy}
# Our call, and that on a nested tensor.
_TINY: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "x + 1": (lambda x: x + 1, lambda x: x + 1),
    "x + x": (lambda x: x + x, lambda x: x + x),
    "x.sum(axis=1)": (lambda x: x.sum(axis=1), lambda x: x.sum(dim=1)),
}
# Each takes three ragged arrays, a weight and a bias.
_LAYERS: dict[str, Callable[..., Any]] = {
    "sum": lambda x, k, v, weight, bias: x.sum(axis=1),
    "softmax": lambda x, k, v, weight, bias: ragged.softmax(x, axis=1),
    "layer_norm": lambda x, k, v, weight, bias: nn.layer_norm(x, weight, bias),
    "attention": lambda x, k, v, weight, bias: ragged.attention(x, k, v, causal=True),
}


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


def _tiny(expression: str, library: str) -> Race:
    plain, (on_ours, on_nested) = _counting("1 KB"), _TINY[expression]
    x, nested = interop.to_torch(plain) if library == "torch" else plain, interop.to_nested(plain)
    entries: Entries = {
        OURS: lambda: _repeated(
            partial(on_ours, x), lambda y: y.values if isinstance(y, RaggedArray) else y
        ),
        "nested tensor": lambda: _repeated(
            partial(on_nested, nested), lambda y: y.values() if y.is_nested else y
        ),
    }
    return Race(f"{expression} on 1 KB of {library} values, {_CALLS:,} calls", entries, 0)


def _on_tensors(name: str, with_gradient: bool, is_dim_new: bool = False) -> Race:
    """One yardstick for all: a nested tensor's `sum`, which is among its cheapest kernels."""
    import torch

    rng, layer, lengths = np.random.default_rng(0), _LAYERS[name], _counting("1 KB").lengths
    shape = (32, 1, 8) if name == "attention" else (32, 8)
    dense = [rng.standard_normal(size, np.float32) for size in [shape] * 3 + [8, 8]]
    tensors = [torch.tensor(a, requires_grad=with_gradient) for a in dense]

    def arguments(arrays: list[Any]) -> list[Any]:
        dim = ragged.Dim(lengths)
        return [*(ragged.from_lengths(a, dim) for a in arrays[:3]), *arrays[3:]]

    def as_numpy(y: Any) -> Any:
        return interop.to_numpy(y.values if isinstance(y, RaggedArray) else y)

    plain, given = arguments(dense), arguments(tensors)
    offsets = given[0].offsets

    def checked_sums(y: Any) -> Any:
        """Ours is held to the same call on NumPy values, and the yardstick to their sums."""
        np.testing.assert_array_equal(as_numpy(y), as_numpy(layer(*plain)))
        return plain[0].sum(axis=1)

    def new_nested() -> Any:
        return torch.nested.nested_tensor_from_jagged(tensors[0], offsets.clone())

    nested = new_nested()
    ours: Call = partial(layer, *given)
    theirs: Call = partial(nested.sum, dim=1)
    if is_dim_new:
        ours, theirs = lambda: layer(*arguments(tensors)), lambda: new_nested().sum(dim=1)
    entries: Entries = {
        OURS: partial(_repeated, ours, checked_sums),
        "a nested tensor's sum": partial(_repeated, theirs, as_numpy),
    }
    how = ", recording a gradient" * with_gradient + ", making the arrays anew" * is_dim_new
    return Race(f"{name} on 1 KB of torch values{how}, {_CALLS:,} calls", entries, 1e-6)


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
    title = f"attention, forward and backward through {name}, {SENTENCES.title}"
    return Race(title, entries, work=attention_work(grad, False, backward=True))


ROWS = {
    **{
        f"{name}-{size}".replace("_", "-").replace(" ", "").lower(): Row(
            partial(_hand_off, name, size), 5
        )
        for name in _HAND_OFFS
        for size in _ROWS_IN
    },
    "tiny-add": Row(partial(_tiny, "x + 1", "NumPy"), 20),
    "tiny-sum": Row(partial(_tiny, "x.sum(axis=1)", "NumPy"), 20),
    "torch-add": Row(partial(_tiny, "x + x", "torch"), 10),
    **{
        f"torch-{name}{suffix}".replace("_", "-"): Row(
            partial(_on_tensors, name, bool(suffix)), goal
        )
        for suffix, goal in (("", 5), ("-grad", 3))
        for name in _LAYERS
    },
    "torch-new-dim": Row(partial(_on_tensors, "attention", False, is_dim_new=True), 1),
    "attention-torch": Row(partial(_attention, _through_torch, "torch's autograd"), 0.9),
    "attention-jax": Row(partial(_attention, _through_jax, "jax.jit of jax.vjp"), 0.9),
}
