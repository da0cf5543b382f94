"""Gradients by torch: `backward`, checkpointing, `torch.func` and inference mode."""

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
)
from tests.interop.torch.support import backward_of, leaves_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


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


def test_inference_mode_leaves_nothing_that_training_cannot_use():
    args = model_inputs([3, 0, 7, 1])
    expected = expected_of_model(*args)
    with torch.inference_mode():
        x, *others = map(to_torch, args)
        assert_all_near([model(x, *others)], expected[:1])
        y = x * 1
        y[:, :1] = 0
    assert_all_near(backward_of(model, args), expected)


def test_our_own_gradient_functions_refuse_tensors():
    x = to_torch(ragged.array([[1.0]]))
    for call in (lambda: ragged.grad(ragged.sum)(x), lambda: ragged.backward.relu(x, x)):
        with pytest.raises(TypeError, match="torch differentiates its own arrays"):
            call()
    with pytest.raises(TypeError, match="another kind of autodiff"):
        ragged.grad(lambda y: (y * x).sum())(to_numpy(x))
