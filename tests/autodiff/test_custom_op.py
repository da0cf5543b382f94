"""`custom_op` on NumPy and CuPy values. tests/interop/bridge/ has it under torch and JAX."""

import copy
import gc
import pickle
import weakref

import cupy
import numpy as np
import pytest

import ragged
from ragged._core.operands import on_device, values_of
from tests import gpusim
from tests.autodiff.checker import check_derivatives
from tests.support import address, host, own_kernels, put, random_lengths, shares_memory


@pytest.fixture
def x(device):
    return ragged.array([[1.0, 2.0], [], [3.0]])


@pytest.mark.parametrize("seed", range(4))
def test_the_manuals_convolution(device, seed):
    rng, conv = np.random.default_rng(seed), own_kernels.program().causal_conv
    lengths = random_lengths(rng) if seed else [0, 0]
    given = own_kernels.arguments(lengths, *rng.integers(1, 6, 2), seed)
    x, w, grad, dx, dw = (on_device(a, device) for a in given)
    with gpusim.measure() as counts:
        out, pullback = ragged.vjp(conv, x, w)
        found = [out, *pullback(grad), ragged.jvp(conv, (x, w), (dx, dw))[1]]
    assert counts.waits == 0 and out.shape[1] is x.shape[1]
    for got, wanted in zip(found, own_kernels.expected(*given), strict=True):
        np.testing.assert_allclose(host(values_of(got)), wanted, atol=1e-4)
    with pytest.raises(ValueError, match="x must be"):
        conv(x, w[0])


def test_tuples_integers_options_and_none(x):
    seen = {}

    def forward(x, ids, nothing, w, *, scales):
        return x * scales[0] * w, ids + 1, (x * x).sum(axis=1)

    def vjp(grad, x, ids, nothing, w, *, result, scales):
        seen.update(grad=grad, result=result, nothing=nothing)
        scaled = grad[0] * scales[0]
        return scaled * w + 2 * x * grad[2][:, None], (scaled * x).sum()

    def jvp(tangents, x, ids, nothing, w, *, result, scales):
        dx, *others, dw = tangents
        assert others == [None, None]
        return (dx * w + x * dw) * scales[0], None, (2 * x * dx).sum(axis=1)

    op = ragged.custom_op(
        forward, vjp=vjp, jvp=jvp, like=lambda x, ids, *_, scales: (x, ids, np.empty(len(x)))
    )
    ids, w = ragged.arange([1, 2]), put(np.array(1.5), x.device)
    check_derivatives(
        np.random.default_rng(0), lambda x, w: op(x, ids, None, w, scales=[3])[::2], x, w
    )

    def loss(x):
        first, numbers, _ = op(x, ids, None, 2.0, scales=(scales := [3]))
        scales[0], numbers.values[...] = 100, 7  # Neither may reach the backward pass.
        return first.sum()

    assert ragged.grad(loss)(x).tolist() == [[6, 6], [], [6]]
    assert seen["grad"][1] is seen["nothing"] is None and seen["grad"][2].tolist() == [0, 0, 0]
    assert seen["result"][1].tolist() == [[1], [1, 2]]


def test_several_ragged_axes_and_a_result_of_new_lengths(device):
    images = ragged.array([np.ones((2, 3, 2)), np.ones((1, 4, 2))], device=device)
    op = ragged.custom_op(
        lambda x: x[:, 1:] * 2,
        vjp=lambda grad, x, result: ragged.vjp(lambda x: x[:, 1:] * 2, x)[1](grad),
        like=lambda x: ragged.empty((len(x), x.shape[1] - 1, *x.shape[2:])),
    )

    assert op(images).shape == (2, ragged.Dim([1, 0]), ragged.Dim([3, 4]), 2)
    assert ragged.grad(lambda x: op(x).sum())(images).sum(axis=(1, 2, 3)).tolist() == [12, 0]


def test_only_values_with_gaps_are_copied(x):
    seen = []

    @ragged.custom_op
    def double(x):
        """Twice x."""
        seen.extend([x.values, (out := x * 2).values])
        return out

    out = double(x)
    assert list(map(address, seen)) == [address(x.values), address(out.values)]
    assert double(x.with_values(x.values[::-1])).tolist() == [[6, 4], [], [2]]
    assert seen[2].flags.c_contiguous
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")


def test_a_result_shares_no_memory_with_an_argument_or_another_result(x):
    def forward(x):
        same_bytes = (np if x.device == "cpu" else cupy).lib.stride_tricks.as_strided(x.values)
        return x, x.with_values(same_bytes), (y := x + 0), y

    results = ragged.custom_op(forward, like=lambda x: (x,) * 4)(x)
    for result in results:
        result += 1
    assert [a.values.tolist() for a in (x, *results)] == [[1, 2, 3], *[[2, 3, 4]] * 4]
    identity = ragged.custom_op(
        lambda x: x, vjp=lambda grad, x, result: grad, jvp=lambda t, x, result: t[0]
    )
    for found in (*ragged.vjp(identity, x)[1](x), *ragged.jvp(identity, (x,), (x,))):
        assert found.tolist() == x.tolist() and not shares_memory(found.values, x.values)


def test_a_write_to_an_argument_is_refused(x):
    with pytest.raises(ValueError, match="read-only"):
        ragged.custom_op(lambda x: x.__imul__(2))(x)
    x *= 2  # The caller's own array is as writable as ever.
    assert x.tolist() == [[2, 4], [], [6]]


def test_none_is_a_derivative_of_zero(x):
    op = ragged.custom_op(lambda x: x + 1, vjp=lambda *_, result: None, jvp=lambda *_, result: None)
    assert ragged.vjp(op, x)[1](x)[0].values.tolist() == [0, 0, 0]
    assert ragged.jvp(op, (x,), (x,))[1].values.tolist() == [0, 0, 0]


def test_a_result_of_no_axes_is_a_number(x):
    total = ragged.custom_op(
        lambda x: x.sum(), vjp=lambda g, x, result: x * 0 + g, like=lambda x: np.float64(0)
    )
    assert type(total(x)) is type(x.sum())
    assert ragged.grad(total)(x).values.tolist() == [1, 1, 1]


def run(rule, wrong, x):
    def named(x):
        return wrong(x) if rule == "forward" else x + 0

    op = ragged.custom_op(named, **{r: lambda _, x, result: wrong(x) for r in ("vjp", "jvp")})
    return ragged.jvp(op, (x,), (x,)) if rule == "jvp" else ragged.vjp(op, x)[1](x)


@pytest.mark.parametrize("rule", ["forward", "vjp", "jvp"])
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (lambda x: x[..., None], ValueError, r"must have shape \(3, Dim\(\[2, 0, 1\]\)\), not"),
        (lambda x: ragged.from_lengths(x.values, [1, 1, 1]), ValueError, r"not \(3, Dim\(\[1, 1"),
        (lambda x: x.astype("float32"), TypeError, "must be of float64, not float32"),
        (lambda x: x.values, TypeError, "must be ragged, not dense"),
        (lambda x: 1.0, TypeError, "must be an array, not float"),
        (lambda x: (x, x), TypeError, "must return"),
    ],
)
def test_what_a_rule_returns_is_checked(on_the_cpu, rule, wrong, error, message):
    with pytest.raises(error, match=f"the {rule} of named .*{message}"):
        run(rule, wrong, ragged.array([[1.0, 2.0], [], [3.0]]))


@pytest.mark.cuda
@pytest.mark.parametrize("rule", ["forward", "vjp", "jvp"])
def test_a_rule_must_stay_on_the_device(rule):
    with pytest.raises(ValueError, match=f"the {rule} of named .* on cuda:0, not on cpu"):
        run(rule, lambda x: x.to_device("cpu"), ragged.array([[1.0]], device="cuda"))


def test_misuse_is_named(on_the_cpu):
    x, op = ragged.array([[1.0], [2.0]]), ragged.custom_op(lambda x, *_, **options: x)
    of_ids = ragged.custom_op(lambda x, ids: x, vjp=lambda g, x, ids, result: (g, ids))
    for call, error, message in [
        (lambda: ragged.vjp(op, x)[1](x), NotImplementedError, "no vjp rule.*pass vjp="),
        (lambda: ragged.jvp(op, (x,), (x,)), NotImplementedError, "no jvp rule.*pass jvp="),
        (lambda: op(x, w=[x.values]), TypeError, "option w of <lambda> holds an array"),
        (lambda: op(x, result=1), TypeError, "no option named result"),
        (lambda: op(None), TypeError, "at least one array"),
        (lambda: op(None, x), TypeError, "like, by default its first argument"),
        (lambda: ragged.custom_op(len, vjp=1), TypeError, "vjp must be a function"),
        (lambda: ragged.grad(lambda y: ragged.custom_op(lambda x: x * y)(x).sum())(x),
         TypeError, "is traced"),
        (lambda: ragged.vjp(lambda x: of_ids(x, [1]), x)[1](x), TypeError, "1 must be None"),
    ]:  # fmt: skip
        with pytest.raises(error, match=message):
            call()


@ragged.custom_op
def negated(x):
    return -x


def test_an_op_can_be_copied_and_pickled(on_the_cpu):
    assert pickle.loads(pickle.dumps(negated)) is negated
    op = ragged.custom_op(np.negative)
    for twin in (pickle.loads(pickle.dumps(op)), copy.deepcopy(op)):
        assert twin(np.ones(1)).tolist() == [-1]


def test_nothing_outlives_its_user(on_the_cpu):
    forward, option = (lambda x, f: f(x)), (lambda x: x + 1)
    x, op = ragged.array([[1.0]]), ragged.custom_op(forward, vjp=lambda g, x, result, f: g)
    ragged.vjp(lambda x: op(x, f=option), x)[1](x)  # noqa: F821
    references = list(map(weakref.ref, (forward, option, x.values)))
    del forward, option, x, op
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_graph_that_outlives_its_op_says_so():
    in_a_graph = pickle.dumps(ragged.custom_op(np.negative)._handle)
    gc.collect()
    with pytest.raises(RuntimeError, match="negative, which has been deleted"):
        pickle.loads(in_a_graph)
