"""Whatever would lose a gradient raises, and says why."""

import operator
import pickle

import numpy as np
import pytest

import ragged
from ragged import backward, nn
from tests.support import put


def library(a):
    return np if str(a.device) == "cpu" else __import__("cupy")


def plain(a):
    return ragged.zeros_like(a)


WRITES = [
    lambda a: operator.iadd(a, 1),
    lambda a: operator.iadd(plain(a), a),
    lambda a: operator.setitem(a, 0, 1),
    lambda a: operator.setitem(plain(a), slice(None), a),
    lambda a: operator.imul(a[:1], 2),
    lambda a: np.exp(a, out=plain(a)),
    lambda a: np.exp(plain(a), out=a),
    lambda a: ragged.cumsum(a, 1, out=plain(a)),
    lambda a: ragged.clip(plain(a), 0, 1, out=a),
    lambda a: np.nan_to_num(a, copy=False),
    lambda a: a.sort(),
    lambda a: operator.imul(a[0][0, ...], 2),
    lambda a: ragged.Builder().extend(a),
    lambda a: ragged.Builder().append(a[0]),
]
ESCAPES = [
    lambda a: float(a.sum()),
    lambda a: a.sum().item(),
    lambda a: a.tolist(),
    lambda a: np.asarray(a[0]),
    lambda a: library(a).asarray(a[0]),
    lambda a: library(a).array([a.sum(), a.max()]),
    lambda a: ragged.array([[a.sum()], []]),
    lambda a: np.from_dlpack(a[0]),
    lambda a: pickle.dumps(a),
    lambda a: np.nan_to_num(a, nan=a.sum()),
    lambda a: ragged.sum(a, 1, empty=a.sum()),
    lambda a: nn.dropout(a, a.min() * 0, 1),
]


@pytest.mark.parametrize("kind", ["ragged", "dense"])
@pytest.mark.parametrize("call", WRITES + ESCAPES)
def test_writes_and_escapes(device, kind, call):
    a = ragged.array([[1.0, 2.0], [3.0]]) if kind == "ragged" else put(np.ones((2, 2)), device)
    before = a.tolist()
    with pytest.raises(TypeError, match=r"lose its gradient|gradient would be lost"):
        ragged.vjp(call, a)
    with pytest.raises(TypeError, match=r"lose its gradient|gradient would be lost"):
        ragged.jvp(call, (a,), (a,))
    assert a.tolist() == before


def test_a_plain_arrays_method_cannot_take_a_traced_one(device):
    a = put(np.ones(2), device)
    with pytest.raises(TypeError, match=r"(?i)trace"):
        ragged.vjp(a.dot, a)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: np.linalg.inv(a), "inv has no gradient rule"),
        (lambda a: np.fft.fft(a), "fft has no gradient rule"),
        (lambda a: np.linalg.det(a), "det has no gradient rule"),
        (lambda a: np.pad(a, 1, "mean"), "pad has the modes"),
        (lambda a: np.linalg.norm(a, 2), "matrix norm"),
        (lambda a: a * 1j, "complex"),
        (lambda a: a.astype(complex), "complex"),
        (lambda a: nn.rotary(a[None], a[0]), "no gradient rule for operand 1"),
    ],
)
def test_operations_with_no_rule(device, call, message):
    a = put(np.eye(2), device)
    with pytest.raises(NotImplementedError, match=message):
        ragged.vjp(call, a)
    with pytest.raises(NotImplementedError, match=message):
        ragged.jvp(call, (a,), (a,))


def test_ufuncs_of_other_libraries_have_no_rule():
    special = pytest.importorskip("scipy.special")
    for ufunc in (special.erf, special.expm1, np.spacing):
        with pytest.raises(NotImplementedError, match="has no gradient rule"):
            ragged.vjp(ufunc, np.ones(2))


def cubes(a):
    return (a**3).sum()


@pytest.mark.parametrize(
    "call",
    [
        lambda a: ragged.grad(lambda a: ragged.grad(cubes)(a).sum())(a),
        lambda a: ragged.jvp(ragged.grad(cubes), (a,), (a,)),
        lambda a: ragged.grad(lambda a: ragged.jvp(cubes, (a,), (a,))[1])(a),
        lambda a: ragged.grad(lambda t: ragged.jvp(cubes, (a,), (t,))[1])(a),
        lambda a: ragged.grad(lambda b: ragged.grad(lambda c: (b * c).sum())(a).sum())(a),
        lambda a: ragged.grad(lambda b: ragged.vjp(lambda c: b, a)[0].sum())(a),
        lambda a: ragged.grad(lambda g: ragged.vjp(np.exp, a)[1](g)[0].sum())(a),
        lambda a: ragged.vjp(lambda g: backward.softmax(g, a), a),
        lambda a: ragged.vjp(lambda x: backward.gelu(a, x), a),
        lambda a: ragged.vjp(lambda x: backward.multiply(a, x, a), a),
        lambda a: ragged.vjp(lambda x: backward.layer_norm(a, a, x), a),
    ],
)
def test_higher_derivatives(device, call):
    with pytest.raises(NotImplementedError, match="higher derivatives"):
        call(put(np.ones(2), device))


def test_a_tracer_that_outlives_its_function(device):
    kept = []
    a = put([1.0, 2.0], device)
    ragged.grad(lambda a: kept.append(a * 2) or a.sum())(a)
    for use in (lambda: kept[0] + 1, lambda: ragged.grad(lambda a: (a * kept[0]).sum())(a)):
        with pytest.raises(RuntimeError, match="after its function returned"):
            use()
    assert ragged.detach(kept[0]).tolist() == [2, 4]


def test_bad_requests(device):
    x, ids = ragged.array([[1.0, 2.0], [3.0]]), ragged.array([[1], [2]])
    pullback = ragged.vjp(lambda x: {"y": x}, x)[1]
    for error, message, call in [
        (TypeError, r"args\[0\] is of int64", lambda: ragged.grad(cubes)(ids)),
        (TypeError, r"args\[0\]\['n'\] is of int", lambda: ragged.grad(cubes)({"x": x, "n": 3})),
        (
            TypeError,
            r"one float, not float64 of shape \(2,\)",
            lambda: ragged.grad(lambda x: x.sum(1))(x),
        ),
        (TypeError, "one float, not int64", lambda: ragged.grad(np.argmax)(x)),
        (TypeError, "one float, not None", lambda: ragged.grad(lambda x: None)(x)),
        (TypeError, "has_aux", lambda: ragged.grad(cubes, has_aux=True)(x)),
        (TypeError, "argnums is 1", lambda: ragged.grad(cubes, 1)(x)),
        (TypeError, "may hide traced", lambda: ragged.vjp(lambda x: iter([x]), x)[1](x)),
        (TypeError, "may hide traced", lambda: ragged.vjp(lambda x: ragged.detach(iter([x])), x)),
        (TypeError, "must be tuples", lambda: ragged.jvp(cubes, x, x)),
        (TypeError, r"tangents\[0\] must be None", lambda: ragged.jvp(cubes, (ids,), (ids,))),
        (
            ValueError,
            "must be a tuple of 1, not a tuple of 2",
            lambda: ragged.jvp(cubes, (x,), (x, x)),
        ),
        (ValueError, r"tangents\[0\] must have shape", lambda: ragged.jvp(cubes, (x,), (x[::-1],))),
        (ValueError, r"grad must be a dict with the keys \['y'\]", lambda: pullback(x)),
        (ValueError, r"grad\['y'\] must have shape", lambda: pullback({"y": x.values})),
        (NotImplementedError, "complex", lambda: ragged.grad(cubes)(x * 1j)),
    ]:
        with pytest.raises(error, match=message):
            call()
