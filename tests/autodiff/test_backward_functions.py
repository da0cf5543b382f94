"""`ragged.backward`. The tests in rules/ also compare it with the tape on random shapes."""

import inspect

import numpy as np
import pytest

import ragged
from ragged import backward, nn
from tests import gpusim
from tests.autodiff.backward_calls import CALLS, arguments, forward
from tests.autodiff.checker import assert_backward_matches, flat, leaves, random_like
from tests.support import FLOAT32, host, put, shares_memory


def test_all_are_tested_and_every_layer_has_one():
    assert sorted(CALLS) == sorted(backward.__all__)
    assert set(nn.__all__) <= set(backward.__all__)


@pytest.mark.parametrize("name", CALLS)
def test_they_match_the_tape(device, name):
    rng = np.random.default_rng(0)
    for names, options in CALLS[name]:
        args = arguments(rng, names, device)
        assert_backward_matches(rng, getattr(backward, name), forward(name), args, options)


@pytest.mark.parametrize("name", CALLS)
def test_they_use_no_tape_and_leave_their_inputs_alone(name, monkeypatch):
    monkeypatch.delattr(ragged._autodiff.traces.Trace, "apply")
    rng, (names, options) = np.random.default_rng(0), CALLS[name][0]
    args = arguments(rng, names, "cpu")
    grad = random_like(rng, forward(name)(*args, **options))
    given = [getattr(a, "values", a) for a in (grad, *args) if getattr(a, "ndim", 0)]
    for a in given:
        a.flags.writeable = False
    for found in leaves(getattr(backward, name)(grad, *args, **options)):
        if found is not None:
            values = getattr(found, "values", found)
            assert values.flags.writeable and values.flags.c_contiguous
            assert not any(shares_memory(values, a) for a in given)
            given.append(values)


@pytest.mark.parametrize("name", sorted(set(CALLS) - set(ragged._numpy.math.ufuncs.__dict__)))
def test_they_take_the_arguments_of_their_forward(name):
    theirs = [p for p in inspect.signature(forward(name)).parameters.values() if p.name != "out"]
    ours = inspect.signature(getattr(backward, name)).parameters
    assert next(iter(ours)) == "grad"
    for parameter in theirs[1:]:
        mine = ours[parameter.name]
        assert (mine.kind, mine.default) == (parameter.kind, parameter.default)
    positional = [p.name for p in theirs[1:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert list(ours)[2:][: len(positional)] == positional


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("sum", {"initial": 5}, [1, 1, 0, 1]),
        ("prod", {"initial": 2}, [6, 2, 0, 2]),
        ("mean", {}, [0.5, 0.5, 0, 1]),
        ("max", {"initial": 2.5}, [0, 1, 0, 0]),
        ("min", {}, [1, 0, 0, 1]),
        ("var", {"mean": 0.0}, [1, 3, 0, 4]),
        ("std", {"correction": 0}, [-0.5, 0.5, 0, 0]),
    ],
)
def test_reductions_of_only_some_elements(device, name, options, expected):
    x = ragged.array([[1.0, 3.0, np.nan], [2.0]])
    found = getattr(backward, name)(put(np.ones(2), device), x, 1, where=x == x, **options)
    np.testing.assert_allclose(host(found.values), expected)


def test_what_has_no_gradient_gives_none(device):
    x = ragged.array([[[1.0, 2.0]], []])
    weight = put(np.ones((2, 2), int), device)
    assert [g is None for g in backward.linear(x, x, weight)] == [False, True, True]
    assert [g is None for g in backward.layer_norm(x, x)] == [False, True, True]
    assert [g is None for g in backward.multiply(x, 2, x)] == [True, False]
    assert backward.embedding_bag(weight * 1.0, weight * 1.0, [[0], [1]])[1] is None


def test_a_python_float_gets_a_gradient_and_promotes_nothing(device):
    x = ragged.array([[1, 2], [3]], FLOAT32)
    d_x, d_scale = backward.multiply(ragged.ones_like(x), x, 2.0)
    assert (d_x.dtype, d_x.tolist(), d_scale) == (FLOAT32, [[2, 2], [2]], 6)


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["softmax", "max", "exp", "embedding_bag", "attention"])
def test_the_forwards_result_saves_work(name):
    rng, (names, options) = np.random.default_rng(0), CALLS[name][name == "embedding_bag"]
    args = arguments(rng, names, "cuda")
    saved = {"result": forward(name)(*args, **options)}
    if name == "attention":
        saved["lse"] = ragged.attention(*args, **options, return_lse=True)[1]
    found, launches = [], []
    for extra in ({}, saved):
        with gpusim.measure() as counts:
            found.append(
                leaves(getattr(backward, name)(saved["result"], *args, **options, **extra))
            )
        launches.append(counts.launches)
    assert launches[1] < launches[0]
    np.testing.assert_array_equal(flat(found[0][0]), flat(found[1][0]))


def test_bad_requests(device):
    x, ones = ragged.array([[[1.0, 2.0]], []]), put(np.ones((2, 2)), device)
    for error, message, call in [
        (ValueError, r"grad must have shape \(2, 2\)", lambda: backward.sum(x, x, 1)),
        (
            ValueError,
            r"grad must have shape \(2, 1, 2\)",
            lambda: backward.sum(ones, x, 1, keepdims=True),
        ),
        (ValueError, "grad must have shape", lambda: backward.gelu(x[::-1], x)),
        (ValueError, "grad must have shape", lambda: backward.add(ones, x, 1)),
        (ValueError, "grad must have shape", lambda: backward.matmul(ones, x, ones)),
        (ValueError, "grad must have shape", lambda: backward.take(ones, ones, [0])),
        (ValueError, "grad must have shape", lambda: backward.to_padded(ones, x)),
        (ValueError, "grad must have shape", lambda: backward.from_padded(x, ones, [1, 0])),
        (ValueError, "result must have shape", lambda: backward.softmax(x, x, result=ones)),
        (ValueError, "2 is not 1", lambda: backward.matmul(x, x, ones[:1])),
        (IndexError, "index 2 in item 0", lambda: backward.take(ones, ones, [2, 0])),
        (TypeError, "only floats have gradients", lambda: backward.mean(1.0, x.astype(int))),
        (TypeError, "2 operand", lambda: backward.add(x, x)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert host(backward.sum(2, ones)).tolist() == [[2, 2], [2, 2]]


@pytest.mark.cuda
def test_a_gradient_on_another_device_is_refused():
    x = ragged.array([[1.0]], device="cuda")
    with pytest.raises(ValueError, match="on cuda:0 but grad is on cpu"):
        backward.relu(x.to_device("cpu"), x)
