"""On a GPU a small call takes as long as its Python does, so count our functions that it calls."""

import pytest

import ragged
from benchmarks.counts.counting import python_calls
from ragged import interop, nn
from tests.support import FLOAT16

torch = pytest.importorskip("torch")
cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.simulator, pytest.mark.parametrize("device", ["cuda"], indirect=True)]

CALLS = {
    "sum": lambda x, weight: x.sum(axis=1),
    "softmax": lambda x, weight: ragged.softmax(x, axis=1),
    "layer_norm": lambda x, weight: nn.layer_norm(x, weight, weight),
    "attention": lambda x, weight: ragged.attention(x, x, x),
}
# The most: on CuPy values, on tensors, and on tensors with a new Dim, without and with a gradient.
LIMITS = {
    "sum": (13, 52, 175, 190),
    "softmax": (26, 57, 175, 190),
    "layer_norm": (36, 47, 205, 220),
    "attention": (41, 78, 235, 260),
}


def operands():
    return ragged.from_lengths(cupy.ones((20, 2, 64), FLOAT16), [5, 15]), cupy.ones(64, FLOAT16)


@pytest.mark.parametrize("name", CALLS)
def test_on_cupy_values(device, name):
    x, weight = operands()
    assert sum(python_calls(lambda: CALLS[name](x, weight))) <= LIMITS[name][0]


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_on_tensors(with_torch, name, with_gradient):
    x, weight = (interop.to_torch(a, copy=True) for a in operands())
    x.values.requires_grad_(with_gradient)
    CALLS[name](x, weight)
    repeated = sum(python_calls(lambda: CALLS[name](x, weight)))
    assert repeated <= LIMITS[name][1] + 2 * with_gradient
    batches = [ragged.from_lengths(x.values, [5, 15]) for _ in range(2)]
    first = sum(python_calls(lambda: CALLS[name](batches.pop(), weight)))
    assert first <= LIMITS[name][2 + with_gradient]
