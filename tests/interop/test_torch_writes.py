"""Writes to tensors, and the ways in which torch could lose a gradient."""

import types

import numpy as np
import pytest

import ragged
from ragged import interop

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


@pytest.mark.parametrize("call", [ragged.sum, ragged.prod, ragged.cumsum, ragged.cumprod])
def test_sums_of_unsigned_tensors_are_int64(with_torch, call):
    x = with_torch.put(plain := ragged.from_lengths(np.array([200, 100, 3], "u1"), [2, 1]))
    for axis in (1, 0, None):
        found, expected = call(x, axis) - 301, call(plain, axis).astype(np.int64) - 301
        assert found.dtype == torch.int64 and found.tolist() == expected.tolist()
    assert call(x, 1, dtype=torch.uint64).dtype == torch.uint64


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, compute, *args):
        return compute(*args)

    @staticmethod
    def backward(ctx, grad):
        return None, grad * 2, None


def followed():
    return ragged.from_lengths(torch.ones(3, 4, requires_grad=True), [2, 1])


@pytest.mark.parametrize(
    "use",
    [lambda x: x.values, lambda x: x * 2, lambda x: -x, ragged.sum, torch.nn.Linear(4, 4)],
)
def test_a_function_may_not_be_given_a_ragged_array_with_a_gradient(use):
    from torch.utils.checkpoint import checkpoint

    scale = torch.ones(4, requires_grad=True)
    for apply in (Double.apply, lambda *args: checkpoint(*args, use_reentrant=True)):
        with pytest.raises(TypeError, match="whose gradient it would drop"):
            apply(lambda s, x: use(x), scale, followed())
        with pytest.raises(TypeError, match="whose gradient it would drop"):
            apply(lambda s, batch: use(batch["x"]), scale, {"x": followed()})
        with pytest.raises(TypeError, match="whose gradient it would drop"):
            apply(lambda s, batch: use(batch.x), scale, types.SimpleNamespace(x=followed()))
    with torch.no_grad():
        use(followed())


@pytest.mark.parametrize(
    "make", [lambda v, x: x.with_values(v) * 2, lambda v, x: ragged.RaggedArray(v * 2, x.shape)]
)
def test_a_function_may_not_return_a_ragged_array(make):
    x = followed()
    torch._dynamo.reset()
    compiled = torch.compile(lambda y: y.sum(1), backend="aot_eager")
    compiled(x.detach())
    y = Double.apply(make, x.values, x)
    for use in (lambda: y.values, lambda: x + y, lambda: y.sum(1), lambda: compiled(y)):
        with pytest.raises(TypeError, match=r"came out of a torch\.autograd\.Function"):
            use()
    assert y.detach().sum().item() == 24


def test_a_function_may_keep_and_use_what_it_makes():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values, kept):
            ctx.x = ragged.from_lengths(values * 1, [2, 1])
            kept.append(ctx.x.positions() * 0.5)
            with torch.enable_grad():
                return (ctx.x * ctx.x).values

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                return (ctx.x * 2).values * grad, None

    values, kept = torch.full((3,), 3.0, requires_grad=True), []
    Square.apply(values, kept).sum().backward()
    assert values.grad.tolist() == [6, 6, 6] and kept[0].sum().item() == 0.5


def test_tensors_may_cross_a_function_that_uses_ragged_arrays_inside():
    from torch.utils.checkpoint import checkpoint

    for apply in (Double.apply, lambda *args: checkpoint(*args, use_reentrant=True)):
        for shaped in (lambda x: x, ragged.RaggedArray.detach):
            x = followed()
            out = apply(lambda values, x: (x.with_values(values) * 2).values, x.values, shaped(x))
            x.with_values(out).sum().backward()
            assert x.values.grad.unique().tolist() == [2]


def test_compiling_does_not_hide_such_a_function():
    def double(scale, x):
        return (x * 2).values * scale

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, scale, x):
            return double(scale, x)

        @staticmethod
        def backward(ctx, grad):
            return grad.sum(), None

    for call in (
        torch.compile(lambda *args: Scale.apply(*args).sum(), backend="aot_eager"),
        lambda *args: Double.apply(torch.compile(double, backend="aot_eager"), *args),
    ):
        torch._dynamo.reset()
        with pytest.raises(TypeError, match="whose gradient it would drop"):
            call(torch.ones((), requires_grad=True), followed())


def test_a_compiled_function_may_use_ragged_arrays_inside_but_not_return_one():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values, is_bare):
            x = ragged.from_lengths(values, [2, 1]) * 2
            return x.values if is_bare else x

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    def loss(values, is_bare):
        return Twice.apply(values, is_bare).sum() + values.sum()

    values = torch.ones(3, requires_grad=True)
    torch._dynamo.reset()
    torch.compile(loss, fullgraph=True, backend="aot_eager")(values, True).backward()
    assert values.grad.tolist() == [3, 3, 3]
    torch._dynamo.reset()
    with pytest.raises(TypeError, match="came out of"):
        torch.compile(loss, backend="aot_eager")(values, False)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_other_code_still_compiles_whole(mode):
    x = followed()
    Double.apply(lambda values, x: (x * 2).values, x.values, x)
    torch._dynamo.reset()
    compiled = torch.compile(lambda x: (-x * 2 + x).sum(1), fullgraph=True, backend="aot_eager")
    with mode():
        assert compiled(x)[:, 0].tolist() == [-2, -1]
