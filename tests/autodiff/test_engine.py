"""What `vjp`, `grad`, `value_and_grad`, `jvp` and `detach` promise, beyond any one rule."""

import collections
import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ragged
from ragged import nn
from tests import gpusim
from tests.autodiff.checker import flat, leaves
from tests.support import FLOAT32, device_name, host, peak_bytes, put, random_array, shares_memory
from tests.support.operations import OPERATIONS, PER_ITEM, WAITING, WRITING

Pair = collections.namedtuple("Pair", "first second")


def test_parameters_nest(device):
    x = ragged.array([[1.0, 2.0], [3.0]])
    params = {"a": [put([2.0], device), Pair(x, 0.5)], "unused": (put([1.0, 1.0], device), None)}

    def f(p, power):
        return (p["a"][0] * p["a"][1].first ** power).sum() * p["a"][1].second

    value, found = ragged.value_and_grad(f)(params, power=2)
    assert float(value) == 14
    assert host(found["a"][0]) == [7]
    assert found["a"][1].first.tolist() == [[2, 4], [6]]
    assert (found["a"][1].second, type(found["a"][1].second)) == (28, np.float64)
    assert (host(found["unused"][0]).tolist(), found["unused"][1]) == ([0, 0], None)


def test_argnums_and_aux(device):
    a, b = put([1.0, 2.0], device), put([3.0, 5.0], device)

    def f(a, scale, b):
        return (a * b).sum() * scale, {"product": a * b, "note": "text"}

    (d_b, d_a), aux = ragged.grad(f, (-1, 0), has_aux=True)(a, 2, b)
    assert (host(d_a).tolist(), host(d_b).tolist()) == ([6, 10], [2, 4])
    assert (host(aux["product"]).tolist(), aux["note"]) == ([3, 10], "text")


def test_integers_pass_through_vjp_and_jvp(device):
    table, ids = put([[1.0], [2.0]], device), ragged.array([[1, 1], [0]])

    def f(table, ids):
        return {"rows": ragged.take(table, ids), "best": table.argmax()}

    out, pullback = ragged.vjp(f, table, ids)
    d_table, d_ids = pullback({"rows": ragged.ones_like(out["rows"]), "best": None})
    assert (host(d_table).tolist(), d_ids) == ([[1], [2]], None)
    _, tangents = ragged.jvp(f, (table, ids), (table * 3, None))
    assert (tangents["rows"].tolist(), tangents["best"]) == ([[[6], [6]], [[3]]], None)


def test_a_python_float_promotes_nothing_and_may_meet_any_device(device):
    x = ragged.array([[1, 2], [3]], FLOAT32)
    value, slope = ragged.value_and_grad(
        lambda t: (x / (-t * 2) + ragged.where(x > 2, t, x)).sum()
    )(0.5)
    assert (value.dtype, float(value), float(slope)) == (FLOAT32, -2.5, 13)


def test_detach_stops_gradients_and_nests(device):
    x = ragged.array([[1.0, 2.0], [3.0]])
    for stop in (ragged.detach, lambda a: a.detach(), lambda a: ragged.detach({"a": [a]})["a"][0]):
        assert ragged.grad(lambda x, stop=stop: (x * stop(x)).sum())(x).tolist() == x.tolist()
        assert host(ragged.grad(lambda a, stop=stop: (a * stop(a)).sum())(x.values)).tolist() == [
            1,
            2,
            3,
        ]
        _, tangent = ragged.jvp(stop, (x,), (x,))
        assert tangent.tolist() == [[0, 0], [0]]
    assert ragged.detach(x) is x


def test_writing_to_a_detached_array_changes_no_gradient(device):
    def f(a):
        result = np.exp(a)
        result.detach()[...] = 0
        return result.sum()

    assert host(ragged.grad(f)(put([0.0], device))) == [1]


def test_control_flow_printing_and_running_totals(device):
    def f(x):
        total = 0
        for item in x:
            if len(item) and item.sum() > 3:
                total += item.sum()
                total *= 2
        assert f"{total:.1f}" == "30.0"
        assert repr(x).startswith("Traced(RaggedArray([[4.]")
        return total

    assert ragged.grad(f)(ragged.array([[4.0], [], [1.0], [3.0, 4.0]])).tolist() == [
        [4],
        [],
        [0],
        [2, 2],
    ]


def test_results_and_gradients_may_be_written_to(device):
    a, grad = put([0.0, 0.0], device), put([1.0, 2.0], device)
    out, pullback = ragged.vjp(np.exp, a)
    out -= 5
    assert host(pullback(grad)[0]).tolist() == [1, 2]

    first, second = ragged.vjp(lambda a, b: a + b, a, a)[1](grad)
    (spread,) = ragged.vjp(lambda a: a.sum(), a)[1](1)
    _, (t_first, t_second) = ragged.jvp(lambda a: (a, a + 1), (a,), (grad,))
    arrays = [a, grad, first, second, spread, t_first, t_second]
    for n, each in enumerate(arrays):
        each += 1
        assert not any(shares_memory(each, other) for other in arrays[:n])


def test_a_pullback_works_again_only_if_kept(device):
    _, pullback = ragged.vjp(lambda a: a * a, put([1.0, 2.0], device))
    rows = [host(pullback(put(row, device), keep=True)[0]) for row in np.eye(2)]
    np.testing.assert_array_equal(rows, [[2, 0], [0, 4]])
    with pytest.raises(ValueError, match=r"grad must have shape \(2,\), not \(3,\)"):
        pullback(put(np.ones(3), device))
    assert host(pullback(put([1, 1], device))[0]).tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="keep=True"):
        pullback(put([1, 1], device))


def test_residuals_are_freed_as_the_backward_pass_goes(device, monkeypatch):
    kept, alive = [], []
    rule = type(ragged._primitives.activation).vjp

    def watching(self, call, grad):
        alive.append(sum(reference() is not None for reference in kept))
        return rule(self, call, grad)

    def f(a):
        for _ in range(4):
            a = nn.silu(a + 1)
            kept.append(weakref.ref(a._trace._entries[-2].call.inputs[0]))
        return a

    monkeypatch.setattr(type(ragged._primitives.activation), "vjp", watching)
    gc.disable()
    try:
        out, pullback = ragged.vjp(f, put(np.ones(3), device))
        pullback(out)
    finally:
        gc.enable()
    assert alive == [4, 3, 2, 1]
    assert [reference() for reference in kept] == [None] * 4


def test_the_tape_keeps_only_what_rules_read():
    a = np.ones(2**18)

    def f(a):
        for _ in range(30):
            a = (a + 1)[::-1] * 0.5 - a
        return a.sum()

    assert peak_bytes("cpu", lambda: ragged.grad(f)(a)) < 6 * a.nbytes


def test_a_long_chain_needs_no_recursion():
    def f(a):
        for _ in range(5000):
            a = a + 1
        return a

    assert ragged.grad(f)(1.0) == 1


def test_threads_trace_apart():
    def slope(n):
        return ragged.grad(lambda a: sum((a * n).sum() for _ in range(50)))(np.ones(2)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(16))) == [[50 * n] * 2 for n in range(16)]


def test_an_unrelated_gradient_may_be_taken_inside_a_traced_function():
    assert ragged.grad(lambda a: a * ragged.grad(lambda b: b * b)(3.0))(1.0) == 6


def test_gradients_take_the_dtype_of_their_argument(device):
    x = ragged.array([[1, 2], [3]], "bfloat16")
    w = put(np.array([2], np.float16), device)
    d_x, d_w = ragged.grad(lambda x, w: (x.astype(FLOAT32) * w).sum(dtype=float), (0, 1))(x, w)
    assert (d_x.dtype, d_w.dtype) == (x.dtype, w.dtype)
    assert (flat(d_x).tolist(), flat(d_w).tolist()) == ([2, 2, 2], [6])


def test_dataclasses_and_kinds_of_dict_nest_and_aux_is_anything():
    @dataclasses.dataclass(frozen=True)
    class Layer:
        weight: np.ndarray

    class Attributes(dict):
        __getattr__ = dict.__getitem__

    aux = [
        ragged.Dim([1]),
        np.dtype(int),
        np.array(["a"]),
        np.array([1j]),
        np.random.default_rng(0),
    ]

    def f(p):
        return (p.layer.weight * ragged.detach(p.layer).weight).sum(), aux

    found, same = ragged.grad(f, has_aux=True)(Attributes(layer=Layer(np.array([3.0]))))
    assert found.layer.weight == [3]
    assert all(a is b for a, b in zip(aux, same, strict=True))


def test_what_is_left_behind_holds_no_large_buffer():
    leaked, big = [], np.ones(2**17)

    def f(p):
        leaked.append((result := np.exp(np.concatenate([p, big]))).sum())
        leaked.append(weakref.ref(result._value))
        return result.sum()

    _, pullback = ragged.vjp(f, np.ones(2))
    (found,) = pullback(1, keep=True)
    assert found.base is None or found.base.nbytes < 1024
    del pullback
    assert leaked[1]() is None


def test_halves_lose_no_gradient(device):
    x = ragged.full((1, ragged.Dim([1000])), 100, np.float16)
    assert ragged.grad(lambda s: (x * s).sum(dtype=FLOAT32))(0.5) == 1e5
    assert ragged.grad(lambda s: ((x + s).astype(FLOAT32) * 100).sum())(0.5) == 1e5
    assert ragged.backward.add(x, x, 0.5)[1] == 1e5
    assert flat(ragged.backward.mean([1e5], x, 1, dtype=FLOAT32)).tolist() == [100] * 1000
    one = ragged.ones(1, "bfloat16")
    assert flat(ragged.grad(lambda a: sum(a[0].astype(FLOAT32) for _ in range(300)))(one)) == 300
    assert flat(ragged.grad(lambda a: ragged.concatenate([a] * 300).sum())(one)) == 300
    assert flat(ragged.grad(np.linalg.norm)(ragged.full(4, 1e-4, np.float16))).tolist() == [0.5] * 4


def test_tracing_changes_no_dtype_and_no_library(device):
    a, mask = ragged.ones((2, 3), FLOAT32), ragged.ones((2, 4), bool)
    library = np if device == "cpu" else __import__("cupy")

    def f(a, s):
        scaled = a * abs(s) * +s
        return (
            np.einsum("bd,bl->", scaled, mask),
            np.average(a, 0, mask[:, 0]),
            library.exp(s),
        )

    for found, expected in zip(ragged.vjp(f, a, 2.0)[0], f(a, 2.0), strict=True):
        assert (found.dtype, flat(found).tolist()) == (expected.dtype, flat(expected).tolist())


TRACEABLE = sorted(OPERATIONS.keys() - WRITING)


def both_modes(name, x):
    out, pullback = ragged.vjp(OPERATIONS[name], x)
    _, tangent = ragged.jvp(OPERATIONS[name], (x,), (x,))
    return out, pullback(None if tangent is None else out)[0], tangent


@pytest.mark.parametrize("name", TRACEABLE)
def test_batches_of_nothing(device, name):
    for lengths in ([], [0, 0]):
        x, _ = random_array(np.random.default_rng(0), lengths, (2, 4), FLOAT32, device)
        try:
            expected = OPERATIONS[name](x)
        except (IndexError, ValueError):
            continue
        out, grad, _ = both_modes(name, x)
        assert (out.shape, grad.shape) == (expected.shape, x.shape)


@pytest.mark.simulator
@pytest.mark.parametrize("name", sorted({*TRACEABLE} - PER_ITEM))
def test_rules_stay_on_their_gpu_without_waiting_and_launch_alike_for_any_batch(name):
    found = []
    for repeats in (20, 60):
        lengths = [3, 0, 5, 2, 9] * repeats
        x, _ = random_array(np.random.default_rng(0), lengths, (2, 4), FLOAT32, "cuda:1")
        with gpusim.measure() as counts:
            results = both_modes(name, x)
        found.append((counts.launches, counts.waits))
        assert {device_name(a) for a in leaves(results) if a is not None} == {"cuda:1"}
    assert found[0] == found[1]
    assert (counts.waits > 0) == (name in WAITING)


@pytest.mark.parametrize("name", sorted(WRITING))
def test_writing_operations_are_refused(device, name):
    x, _ = random_array(np.random.default_rng(0), [2, 3], (2, 4), FLOAT32, device)
    with pytest.raises(TypeError, match="gradient"):
        ragged.vjp(OPERATIONS[name], x)
