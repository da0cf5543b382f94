"""Writes to tensors in place, eagerly and compiled."""

import numpy as np
import pytest

import ragged
from ragged import interop
from tests.interop.torch.support import leaves_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")

AUGMENTED = ["-=", "*=", "/=", "//=", "%=", "**=", "&=", "|=", "^=", "<<=", ">>="]


# It rests on Dynamo's internals, so `make gpu-check` tries one with its own release of torch.
@pytest.mark.parametrize("operator", [*AUGMENTED, pytest.param("+=", marks=pytest.mark.cuda)])
def test_a_compiled_function_writes_to_its_callers_array(operator):
    scope = {}
    exec(f"def f(x, t):\n    y = x {operator[:-1]} t\n    x {operator} t\n    return y", scope)
    dtype = np.int64 if operator[0] in "&|^<>" else np.float64
    plain, column = ragged.array([[5, 6], [7]], dtype), np.array([[2], [3]], dtype)
    x = interop.to_torch(plain, copy=True)
    torch._dynamo.reset()
    found = torch.compile(scope["f"], fullgraph=True, backend="aot_eager")(x, torch.tensor(column))
    expected = scope["f"](plain, column)
    assert found.tolist() == x.tolist() == plain.tolist() == expected.tolist()


@pytest.mark.parametrize("compiles", [False, True])
def test_an_operand_that_overlaps_the_target_is_read_first(with_torch, compiles):
    def centre(x, square):
        x -= x[..., :1]
        square += square.mT

    arrays = ragged.array([[[1, 2, 3]]]), ragged.from_lengths(np.arange(9).reshape(1, 3, 3), [1])
    x, square = map(with_torch.put, arrays)
    (with_torch.compile(centre) if compiles else centre)(x, square)
    assert x.tolist() == [[[0, 1, 2]]]
    assert square.tolist() == [[[[0, 4, 8], [4, 8, 12], [8, 12, 16]]]]


def test_writes_in_place():
    (x,), (values,) = leaves_of([ragged.array([[1.0, 2.0], [3.0]])])
    y = same = x * 1
    y *= x.sum(1, keepdims=True).detach()
    y += x
    y.sum().backward()
    assert y is same and values.grad.tolist() == [4, 4, 4]
    with pytest.raises(TypeError, match="lose its gradient"):
        y[:, :1] = 0
    with torch.no_grad():
        x[:, :1] = 0
        assert np.exp(x, out=x) is x
        x.sort()
    assert values.tolist() == pytest.approx([1, np.exp(2), 1])
