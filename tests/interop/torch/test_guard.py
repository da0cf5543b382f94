"""A ragged array must not lose its gradient by crossing an `autograd.Function`."""

import types

import pytest

import ragged

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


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
