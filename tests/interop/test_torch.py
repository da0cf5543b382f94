import copy
import pickle

import numpy as np
import pytest

import ragged
from ragged import nn
from ragged._primitives.base import Primitive
from ragged.interop import to_numpy, to_torch
from tests.interop.support import (
    DIFFERENTIATED,
    PRIMITIVES,
    assert_all_near,
    calls_of,
    expected_of_model,
    model,
    model_inputs,
    on_values,
    values_of,
)
from tests.kernels.cpu import child

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


def leaves_of(args):
    args = [to_torch(a, copy=True) for a in args]
    return args, [values_of(a).requires_grad_() for a in args]


def gradcheck(name):
    for call, args in calls_of(name):
        function = on_values(call, args, torch.is_floating_point)

        def finite(*tensors, function=function):  # Empty items give constants that are not.
            return tuple(out[out.isfinite()] for out in function(*tensors))

        torch.manual_seed(0)
        assert torch.autograd.gradcheck(
            finite, leaves_of(args)[1], check_forward_ad=True, fast_mode=True
        )


def test_gradcheck_passes_for_every_primitive(monkeypatch):
    seen, compute = set(), Primitive.compute
    monkeypatch.setattr(
        Primitive, "compute", lambda p, *a, **o: seen.add(type(p)) or compute(p, *a, **o)
    )
    for name in DIFFERENTIATED:
        assert list(calls_of(name)), name
        try:
            gradcheck(name)
        except Exception as error:
            error.add_note(name)
            raise
    assert seen >= PRIMITIVES


def backward_of(function, args):
    args, leaves = leaves_of(args)
    value = function(*args)
    value.backward()
    return [value, *(leaf.grad for leaf in leaves)]


def test_backward_and_checkpointing():
    from torch.utils.checkpoint import checkpoint

    args = model_inputs([3, 0, 7, 1])
    expected = expected_of_model(*args)
    assert_all_near(backward_of(model, args), expected)
    assert_all_near(
        backward_of(lambda *a: checkpoint(model, *a, use_reentrant=False), args), expected
    )


def test_saved_tensors_go_through_torchs_hooks_and_version_checks():
    (x,), (values,) = leaves_of([ragged.array([[1.0, 2.0], [3.0]])])
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = ragged.softmax(x, 1)
    assert [t.data_ptr() for t in saved] == [y.values.data_ptr()]
    for write in (lambda y: y.detach().__iadd__(1), lambda y: y.detach().__setitem__(0, 1)):
        y = ragged.softmax(x, 1)
        write(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    with pytest.raises(NotImplementedError, match="higher derivatives"):
        (grad,) = torch.autograd.grad(nn.gelu(x).sum(), values, create_graph=True)
        grad.sum().backward()


def test_a_tree_map_need_not_give_tensors():
    x = to_torch(ragged.array([[1.0, 2.0], [3.0]]))
    assert torch.utils._pytree.tree_map(lambda a: a.dtype, {"x": x}) == {"x": torch.float64}


def test_func_grad_and_jvp():
    args = model_inputs([3, 0, 7, 1])
    (x, *others), (_, *expected) = map(to_torch, args), expected_of_model(*args)

    def function(values, *others):
        return model(x.with_values(values), *others)

    tensors = (x.values, *others)
    assert_all_near(torch.func.grad(function, (0, 1, 2, 3))(*tensors), expected)
    _, tangent = torch.func.jvp(function, tensors, tensors)
    assert_all_near(
        [tangent], [sum((g * t.numpy()).sum() for g, t in zip(expected, tensors, strict=True))]
    )


def test_func_transforms_take_a_ragged_array_whole():
    x = to_torch(ragged.array([[1.0, 2.0], [3.0]]))
    assert torch.func.grad(lambda x: x.mean(1).sum())(x).tolist() == [[0.5, 0.5], [1]]
    out, tangent = torch.func.jvp(lambda x: x.cumsum(1) * x[x > 0], (x,), (x,))
    assert (out.tolist(), tangent.tolist()) == ([[1, 6], [9]], [[2, 12], [18]])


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


def test_what_needs_lengths_breaks_the_graph():
    torch._dynamo.reset()
    x = to_torch(model_inputs([3, 2])[0])

    def function(x):
        return (x * 2)[:, 1:].sum(1) + (x @ x.mT).sum((1, 2))[:, None]

    with pytest.raises(Exception, match="only sizes are known"):
        torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    torch._dynamo.reset()
    assert torch.allclose(torch.compile(function, backend="aot_eager")(x), function(x))


def test_a_compiled_function_may_be_the_first_to_make_a_ragged_array():
    code = """
import torch, ragged
pool = lambda values, offsets: ragged.from_offsets(values, offsets).mean(1)
pool = torch.compile(pool, fullgraph=True, backend="aot_eager")
print(pool(torch.arange(5.0), torch.tensor([0, 2, 5])).tolist())
"""
    assert child.run(code) == "[0.5, 3.0]"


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


@pytest.mark.parametrize("call", [ragged.take, ragged.embedding_bag, nn.cross_entropy])
def test_indices_may_change_before_the_backward_pass(call):
    grads = []
    for changed in (False, True):
        table, index = torch.eye(2, requires_grad=True), torch.tensor([0, 1])
        first = ragged.from_lengths(table, [1, 1]) if call is nn.cross_entropy else table
        loss = call(first, ragged.from_lengths(index, [1, 1])).sum()
        if changed:
            index.zero_()
        grads.append(torch.autograd.grad(loss, table)[0].tolist())
    assert grads[0] == grads[1]


def test_a_tensor_can_still_be_resized_and_then_reaches_no_kernel():
    x = ragged.from_lengths(torch.ones(5), [2, 3])
    assert x.sum(1).tolist() == [2, 3] and x.values.untyped_storage().resizable()
    x.values.resize_(2)
    with pytest.raises(ValueError, match="add up to 5 but values has 2 rows"):
        x.sum(1)


def test_tensors_of_no_axes_are_numbers_unless_a_gradient_is_at_stake():
    x = ragged.from_lengths(torch.ones(3), list(torch.tensor([2, 1])))
    padded = x.to_padded(torch.tensor(7.0), shape=(None, x.lengths.max()))
    assert padded.tolist() == [[1, 1], [1, 7]]
    assert ragged.array([list(item) for item in x]).tolist() == x.tolist()
    with pytest.raises(TypeError, match="gradient would be lost"):
        x.to_padded(torch.tensor(7.0, requires_grad=True))


def test_tensors_are_noticed_in_iterators_long_lists_and_keys():
    plain = ragged.array([[1.0, 2.0], [3.0]])
    (x,), _ = leaves_of([plain])
    for made in (
        ragged.array(item for item in x),
        ragged.concatenate([*[plain] * 9, x, *[plain] * 9]),
    ):
        assert made.values.requires_grad
    assert plain[x > 1].tolist() == [[2], [3]]
    assert type(ragged.from_lengths(lengths=x.lengths, values=plain.values).values) is np.ndarray


def test_autocast_follows_torch():
    (x, table, weight, gain), leaves = leaves_of(args := model_inputs([3, 0, 7, 1]))
    heads = x.reshape(4, x.shape[1], 2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = nn.linear(x, weight)
        mixed = ragged.attention(heads, heads.astype(torch.bfloat16), heads)
        assert (
            narrow.dtype
            == mixed.dtype
            == (x @ weight.T).dtype
            == (x @ x.mT).dtype
            == torch.bfloat16
        )
        assert nn.cross_entropy(narrow, x.positions()).dtype == nn.gelu(x).dtype == torch.float32
        loss = model(x, table, weight, gain)
    loss.backward()
    assert [leaf.grad.dtype for leaf in leaves] == [torch.float32] * 4
    assert loss.item() == pytest.approx(expected_of_model(*args)[0], rel=0.05)


def test_inference_mode_leaves_nothing_that_training_cannot_use():
    args = model_inputs([3, 0, 7, 1])
    expected = expected_of_model(*args)
    with torch.inference_mode():
        x, *others = map(to_torch, args)
        assert_all_near([model(x, *others)], expected[:1])
        y = x * 1
        y[:, :1] = 0
    assert_all_near(backward_of(model, args), expected)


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


def test_promotion_is_torchs_and_operands_may_be_of_either_library():
    x = to_torch(plain := ragged.array([[1, 2], [3]]))
    assert (x * 0.5).dtype == ragged.sqrt(x).dtype == torch.float32
    column = torch.tensor([[10], [20]])
    for found in (
        x + column,
        column + x,
        plain + column,
        x + column.numpy(),
        x + column.tolist(),
        np.add(x, column),
    ):
        assert isinstance(found.values, torch.Tensor) and found.tolist() == [[11, 12], [23]]
    assert isinstance(plain[torch.tensor([1])].values, np.ndarray)


def test_creation_printing_copying_and_pickling():
    (values,), _ = leaves_of([np.arange(6.0).reshape(3, 2)])
    dim = ragged.Dim([2, 1])
    for x in [
        ragged.RaggedArray(values, (2, dim, 2)),
        ragged.from_lengths(values, torch.tensor([2, 1])),
        ragged.from_offsets(values, [0, 2, 3]),
        ragged.array([values[:2], values[2:]]),
        ragged.from_segment_ids(values, torch.tensor([0, 0, 1])),
    ]:
        assert x.shape == (2, dim, 2) and x.values.requires_grad
        assert (x.size, x.nbytes, x.device, x.is_contiguous) == (6, 48, "cpu", True)
        assert [item.tolist() for item in x] == x.tolist() == [[[0, 1], [2, 3]], [[4, 5]]]
    assert repr(x).endswith("dtype=float64, library=torch)") and "<svg" in x._repr_html_()
    x.offsets[1] = 9
    assert (x.offsets.tolist(), x.lengths.tolist()) == ([0, 2, 3], [2, 1])
    for twin in (pickle.loads(pickle.dumps(x.detach(), 5)), copy.deepcopy(x.detach())):
        assert isinstance(twin.values, torch.Tensor) and ragged.array_equal(twin, x)


def test_our_own_gradient_functions_refuse_tensors():
    x = to_torch(ragged.array([[1.0]]))
    for call in (lambda: ragged.grad(ragged.sum)(x), lambda: ragged.backward.relu(x, x)):
        with pytest.raises(TypeError, match="torch differentiates its own arrays"):
            call()
    with pytest.raises(TypeError, match="another kind of autodiff"):
        ragged.grad(lambda y: (y * x).sum())(to_numpy(x))
