"""Public calls under `torch.compile`, and under the tracers that are refused."""

import pytest

import ragged
from ragged import nn
from ragged.interop import to_numpy, to_torch
from tests.interop.support import (
    assert_all_near,
    expected_of_model,
    model,
    model_inputs,
)
from tests.interop.torch.support import backward_of
from tests.kernels.cpu import child

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_one_compiled_graph_serves_all_lengths(backend):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch._dynamo.reset()
    compiled = torch.compile(
        model, fullgraph=True, backend=(counter := CompileCounterWithBackend(backend))
    )
    for lengths in ([3, 0, 7, 1], [12, 9, 2, 4], [0, 0, 5, 0]):
        args = model_inputs(lengths)
        assert_all_near(backward_of(compiled, args), expected_of_model(*args))
    assert counter.frame_count == 1


def test_every_int_may_be_a_symbol():
    def call(x):
        return ragged.flip(x[..., None], axis=[2]).sum(1)

    torch._dynamo.reset()
    x = to_torch(model_inputs([3, 0, 2])[0])
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="eager")
    assert torch.equal(compiled(x), call(x))


def test_inductor_compiles_a_module_that_returns_a_ragged_array():
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def forward(self, x):
            y = self.layer(x)
            y += ragged.softmax(x, 1)
            return y * 2 - y.sum(1, keepdims=True)

    torch._dynamo.reset()
    block = Block()
    compiled = torch.compile(block, fullgraph=True)
    for number, lengths in enumerate([[3, 2], [4, 7]]):
        x = to_torch(model_inputs(lengths)[0])
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = compiled(x)
        assert found.shape == x.shape and found[:, 1:].max_length == max(lengths) - 1
        pair = [
            (y.values, *torch.autograd.grad((y * y).sum(), block.layer.weight))
            for y in (found, block(x))
        ]
        assert_all_near(pair[0], map(to_numpy, pair[1]))


def test_what_needs_lengths_breaks_the_graph():
    torch._dynamo.reset()
    x = to_torch(model_inputs([3, 2])[0])

    def function(x):
        return (x * 2)[:, 1:].sum(1) + (x @ x.mT).sum((1, 2))[:, None]

    with pytest.raises(Exception, match="only sizes are known"):
        torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    torch._dynamo.reset()
    assert torch.allclose(torch.compile(function, backend="aot_eager")(x), function(x))


def test_arithmetic_on_dims_breaks_the_graph():
    def pooled(x):
        return x.reshape(len(x), x.shape[1] // 2, 2).sum(2)

    x = ragged.from_lengths(torch.arange(6.0), [2, 4])
    assert torch.compile(pooled, backend="eager")(x).tolist() == [[1], [5, 9]]


def test_a_compiled_function_may_be_the_first_to_make_a_ragged_array():
    code = """
import torch, ragged
pool = lambda values, offsets: ragged.from_offsets(values, offsets).mean(1)
pool = torch.compile(pool, fullgraph=True, backend="aot_eager")
print(pool(torch.arange(5.0), torch.tensor([0, 2, 5])).tolist())
"""
    assert child.run(code, **child.PLAIN) == "[0.5, 3.0]"


def test_func_transforms_inside_compile_break_the_graph_and_stay_right():
    def both(values, x):
        def pool(values):
            return x.with_values(values).sum(1)

        tangent = torch.func.jvp(pool, (values,), (values,))[1]
        return tangent, torch.func.grad(lambda v: pool(v).square().sum())(values)

    torch._dynamo.reset()
    x = to_torch(ragged.array([[1.0, 2.0], [4.0]]))
    tangent, grad = torch.compile(both, backend="aot_eager")(x.values, x)
    assert (tangent.tolist(), grad.tolist()) == ([3, 4], [6, 6, 8])


def test_another_arrays_dim_is_its_own_under_compile():
    torch._dynamo.reset()
    x, y = (to_torch(ragged.arange(lengths)) for lengths in ([1, 1, 3], [2, 1]))
    nest = torch.compile(lambda x, y: ragged.from_lengths(x, y.shape[1]), backend="aot_eager")
    assert nest(x, y).tolist() == [[[0], [0]], [[0, 1, 2]]]


def test_dense_attention_compiles_for_each_length():
    torch._dynamo.reset()
    attend = torch.compile(lambda x: ragged.attention(x, x, x), fullgraph=True, backend="aot_eager")
    for length in (3, 5):
        x = torch.randn(2, length, 2, 4)
        assert torch.equal(attend(x), ragged.attention(x, x, x))


def test_one_compiled_graph_serves_all_seeds():
    torch._dynamo.reset()
    x = to_torch(plain := model_inputs([3, 5])[0])
    drop = torch.compile(lambda x, s: nn.dropout(x, 0.5, s), fullgraph=True, backend="aot_eager")
    for seed in range(3):
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            assert drop(x, torch.tensor(seed)).tolist() == nn.dropout(plain, 0.5, seed).tolist()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracers_that_would_record_results_as_constants_are_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    def pool(values):
        return ragged.from_lengths(values, [2, 1]).sum(1)

    for record in (torch.jit.trace, lambda f, values: make_fx(f)(values)):
        with pytest.raises(TypeError, match="results constants"):
            record(pool, torch.ones(3))
