"""Both rules, and `ragged.backward`, on arrays of random legal shapes and strides."""

import ragged
from ragged import Dim, backward
from tests.autodiff.checker import (
    assert_backward_matches,
    check_derivatives,
    random_like,
)
from tests.support import FLOAT64, put
from tests.support.shapes import depth_of, operand, ragged_axes, random_dim, sample, seeded, thinned

REDUCTIONS = ["sum", "prod", "mean", "var", "std", "min", "max", "logsumexp"]


def choose(rng, options):
    return options[rng.integers(len(options))]


def check_all(rng, name, *args, function=None, count=1, **options):
    """`count` arguments are differentiable."""
    function = function or getattr(ragged, name)
    check_derivatives(rng, lambda *given: function(*given, *args[count:], **options), *args[:count])
    assert_backward_matches(rng, getattr(backward, name), function, args, options)


def legal_axes(rng, s):
    """Some free axes; or a trailing run; or the batch, where the items line up."""
    free, kind = range(s.first_free, s.x.ndim), rng.random()
    if kind < 0.2:
        return tuple(range(rng.integers(s.x.ndim), s.x.ndim))
    axes = [axis for axis in free if rng.random() < 0.5]
    return (0, *axes) if kind < 0.5 and len(ragged_axes(s.x.shape)) == 1 else tuple(axes)


@seeded(160)
def test_reductions(rng, device):
    s = sample(rng, device, FLOAT64)
    keepdims = bool(rng.integers(2))
    check_all(rng, choose(rng, REDUCTIONS), s.x, legal_axes(rng, s), keepdims=keepdims)


@seeded(60)
def test_softmax_scans_and_sorts(rng, device):
    s = sample(rng, device, FLOAT64)
    lines_up = len(ragged_axes(s.x.shape)) == 1 and rng.random() < 0.3
    axis = 0 if lines_up else s.free_axis(rng)
    check_all(rng, choose(rng, ["softmax", "log_softmax"]), s.x, axis)
    function = choose(rng, [ragged.cumsum, ragged.cumprod, ragged.sort, ragged.flip])
    check_derivatives(rng, lambda x: function(x, axis), s.x)


@seeded(100)
def test_broadcasting_reduces_to_each_operands_own_shape(rng, device):
    shape = sample(rng, "cpu").x.shape
    first = shape if rng.random() < 0.6 else thinned(rng, shape)
    shapes = [first, thinned(rng, shape)][:: choose(rng, [1, -1])]
    a, b = (operand(rng, device, each, FLOAT64)[0] for each in shapes)
    name = choose(rng, ["add", "subtract", "multiply", "divide", "maximum", "power"])
    a, b = (a * a + 0.5 if name == "power" else a), (b * b + 0.5 if name == "divide" else b)
    check_all(rng, name, a, b, count=2)


@seeded(60)
def test_padding_both_ways(rng, device):
    x, side = sample(rng, device, FLOAT64).x, choose(rng, ["left", "right"])
    shape = [None if rng.random() < 0.5 else int(rng.integers(6)) for _ in x.shape]
    to_padded = ragged.RaggedArray.to_padded
    check_all(rng, "to_padded", x, 3, function=to_padded, shape=shape, side=side, truncate=True)
    check_all(rng, "to_padded", x, function=to_padded, multiple_of=3, side=side)
    padded = random_like(rng, x.to_padded(multiple_of=2))
    check_all(rng, "from_padded", padded, x.shape[1:], side=side)
    mask = rng.random(padded.shape[: rng.integers(2, padded.ndim + 1)]) < 0.6
    check_all(rng, "from_padded", padded, mask=mask, side=side)


@seeded(80)
def test_moving_rows(rng, device):
    s = sample(rng, device, FLOAT64)
    axis, other = s.free_axis(rng), s.free_axis(rng)
    bounds = [choose(rng, [None, 1, -2]) for _ in range(2)]
    key = (*[slice(None)] * rng.integers(s.x.ndim), slice(*bounds, choose(rng, [None, 2, -1])))
    items = rng.integers(max(len(s.x), 1), size=3 * bool(len(s.x)))
    calls = [
        lambda x: (x[key], x[items], x[x > 0], x.swapaxes(axis, other), x.ravel()),
        lambda x: (ragged.concatenate([x, x[key[:1]]]), ragged.concatenate([x, -x], axis)),
        lambda x: ragged.take_along_axis(x, x.argsort(axis) // 2, axis),
    ]
    check_derivatives(rng, choose(rng, calls), s.x)
    check_all(rng, "take", s.x, items)


@seeded(60)
def test_lookups(rng, device):
    weights = sample(rng, device, FLOAT64).x
    index = weights.with_values(put(rng.integers(-5, 5, weights.values.shape), device))
    table = put(rng.standard_normal((5, *rng.integers(1, 4, rng.integers(3)))), device)
    check_all(rng, "take", table, index)
    check_all(rng, "take", table, [[0, -1], [0, 0]], axis=choose(rng, [None, -1]))
    ignored = choose(rng, [None, -1, 2])
    index = ragged.where(index < 0, ignored or 0, index)
    check_all(rng, "embedding_bag", table, index, "max", ignore_index=ignored)
    weights = operand(rng, device, thinned(rng, index.shape), FLOAT64)[0]
    mode = choose(rng, ["sum", "mean"])

    def bags(table, weights):
        return ragged.embedding_bag(table, index, mode, weights, ignore_index=ignored)

    check_derivatives(rng, bags, table, weights)
    arguments, options = (table, index, mode, weights), {"ignore_index": ignored}
    assert_backward_matches(rng, backward.embedding_bag, ragged.embedding_bag, arguments, options)


@seeded(120)
def test_matmul_with_any_sides_ragged_and_any_stack_broadcast(rng, device):
    stack = sample(rng, "cpu", free=1).x.shape[: rng.integers(1, 4)]
    if depth_of(stack) == len(stack) - 1 and len(stack) > 1:
        stack = stack[:1]
    m, k, n = (
        random_dim(rng, stack[0], 0) if rng.random() < 0.5 else int(rng.integers(1, 4))
        for _ in range(3)
    )
    a, b = (
        operand(rng, device, (*each, *sides), FLOAT64)[0]
        for each, sides in [(thinned(rng, stack), (m, k)), (thinned(rng, stack), (k, n))]
    )
    if not isinstance(k, Dim) and rng.random() < 0.2:
        a, b = a, put(rng.standard_normal((k, 2)[: rng.integers(1, 3)]), device)
    elif not isinstance(k, Dim) and rng.random() < 0.2:
        a, b = put(rng.standard_normal((2, k)[rng.integers(2) :]), device), b
    check_all(rng, "matmul", a, b, count=2)
