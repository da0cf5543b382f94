"""Torch's own layers and operators, given a ragged array."""

import numpy as np
import pytest

import ragged
from ragged.interop import to_torch

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_torchs_layers_take_a_ragged_array():
    layers = torch.nn.Sequential(
        torch.nn.Embedding(9, 4), torch.nn.Linear(4, 6), torch.nn.GELU(), torch.nn.LayerNorm(6),
        torch.nn.ReLU(), torch.nn.Dropout(0), torch.nn.RMSNorm(6), torch.nn.Tanh(),
    )  # fmt: skip
    ids = to_torch(ragged.array([[1, 2, 8], [], [5]]))
    assert torch.equal(layers(ids).values, layers(ids.values))
    assert layers(ids).shape == (3, ids.shape[1], 6)
    with pytest.raises(ValueError, match="regular last axes"):
        torch.nn.Linear(4, 2)(ids * 1.0)
    with pytest.raises(TypeError, match=r"softmax does not take a ragged array"):
        torch.softmax(ids, 1)


@pytest.mark.parametrize("compiles", [False, True])
def test_operators_beside_a_tensor_keep_their_order(compiles):
    def operators(x, t):
        y = x * 1
        y -= t
        return x - t, t - x, x / t, t / x, x**t, t**x, x < t, t < x, x % t, t // x, x != t, y

    x, column = ragged.array([[1.0, 2.0], [3.0]]), np.array([[2.0], [4.0]])
    torch._dynamo.reset()
    function = torch.compile(operators, fullgraph=True, backend="eager") if compiles else operators
    for found, expected in zip(
        function(to_torch(x), to_torch(column)), operators(x, column), strict=True
    ):
        assert found.tolist() == expected.tolist()
