"""A fused formula has the bits of its steps taken one by one, and so has each use of one."""

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged._primitives import formulas, ufunc_rules
from ragged.kernels.cpu import api
from ragged.kernels.interface import FORMULA_STEPS, Formula
from tests.kernels.cpu.guarded import (
    batches,
    guarded,
    output,
    random_values,
    scratch_of_nan,
)

BFLOAT16, FLOAT32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)


def assert_same_numbers(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found.astype(np.float64), expected.astype(np.float64))


@pytest.fixture
def both_ways(monkeypatch):
    """The result of a call with every formula fused, and with none."""
    launches = []
    for name in ("evaluate_formula", "reduce_formula"):

        def spy(*arguments, kernel=getattr(api, name), **options):  # noqa: B008
            launches.append(kernel(*arguments, **options))

        monkeypatch.setattr(api, name, spy)

    def results(call):
        found = []
        for least in (1, 1 << 62):
            launches.clear()
            monkeypatch.setattr(formulas, "LEAST_FUSED", least)
            with np.errstate(all="ignore"):
                result = call()
            assert bool(launches) == (least == 1)
            found.append(result.values if isinstance(result, ragged.RaggedArray) else result)
        return found

    return results


def test_the_kernels_stay_within_their_arrays_for_each_extent():
    rng = np.random.default_rng(0)
    steps = ("subtract", 0, 1), ("multiply", 4, 2), ("where", 3, 5, 2)
    for offsets, features in batches(rng):
        rows, items, is_narrow = offsets[-1], len(offsets) - 1, features == 1
        x = random_values(rng, (rows, features), BFLOAT16, special=True)
        centres, scale = (random_values(rng, s, FLOAT32) for s in ((items, features), (1,)))
        kept = random_values(rng, (rows, 1), np.dtype(bool))
        extents = "element", "item" if is_narrow else "item_row", "scalar"
        kinds = (*zip(extents, ["bfloat16", "float32", "float32"], strict=True),)
        formula = Formula((*kinds, ("element" if is_narrow else "row", "bool")), steps, "float32")
        with np.errstate(all="ignore"):
            terms = (x.astype(FLOAT32) - centres.repeat(np.diff(offsets), 0)) * scale
        expected = guarded(rng, np.where(kept, terms, scale))
        out, sums, expected_sums = (
            output(rng, (size, features), FLOAT32) for size in (rows, items, items)
        )
        with scratch_of_nan(rng):
            api.evaluate_formula(formula, [x, centres, scale, kept], offsets, out)
            api.reduce_formula(formula, [x, centres, scale, kept], offsets, sums, op="sum")
        zero = np.zeros((), FLOAT32)
        api.segment_reduce(expected, offsets, expected_sums, op="sum", empty=zero, ddof=0)
        assert_same_numbers(out, expected)
        assert_same_numbers(sums, expected_sums)


def test_each_step_rounds_as_numpy_does(both_ways):
    def formula(x, y):
        root = np.sqrt(abs(x)) / np.square(y) - -x * (x >= y) + 0.1
        mask = (x < y) & (x != 1) | (x > 3) & (y <= 0) | (x == y)
        return formulas.choose(mask, root, 2 - y)

    numbers = [0, -0.0, 1, -1, 3.5, 1e-310, 1e300, np.inf, -np.inf, np.nan, 0.3]
    x, y = (a.ravel() for a in np.meshgrid(numbers, numbers))
    assert_same_numbers(*both_ways(lambda: formulas.evaluate(formula, x, y, dtype=x.dtype)))
    steps = formulas._traced(formula, (("element", x.dtype),) * 2, x.dtype).steps
    assert {step[0] for step in steps} ^ FORMULA_STEPS == {"constant", "exp_of_negative"}


def test_every_slope_either_traces_or_is_left_to_numpy():
    def steps(slope):
        kinds = (("element", FLOAT32),) * (1 + len(slope.reads([0, 0], 0)))
        return formulas._traced(slope._of_arrays, kinds, FLOAT32)

    left = {
        ufunc.__name__
        for ufunc, slopes in ufunc_rules._SLOPES.items()
        if any(slope and steps(slope) is None for slope in slopes)
    }
    assert {"sin", "expm1", "power", "ldexp", "frexp"} <= left
    assert not left & {"multiply", "divide", "absolute", "tanh", "exp", "log", "sqrt", "maximum"}


def merged(x, y):
    lses = [ragged.where(a[..., 0] > 1, -np.inf, a[..., 1]) for a in (x, y)]
    return ragged.merge_attention([x, y], lses)[0]


WIDE = {
    "merge": merged,
    "gradient": lambda x, y: ragged.gradient(x, 0.3, axis=1),
    "softmax": lambda x, y: ragged.backward.softmax(x, y, 1, result=y),
    "multiply": lambda x, y: ragged.backward.multiply(x, y, y)[0],
    "broadcast": lambda x, y: ragged.backward.multiply(x, y[..., :1], y)[0],
    "square": lambda x, y: ragged.backward.power(x, y, 2)[0],
    "sinc": lambda x, y: ragged.sinc(x),
    "nan_to_num": lambda x, y: ragged.nan_to_num(x, nan=7, neginf=-3),
    "nanprod": lambda x, y: ragged.nanprod(x, 1),
}
NARROW = {
    "vecdot": lambda x, y: ragged.vecdot(x, y),
    "norm": lambda x, y: ragged.linalg.norm(x, axis=1, keepdims=True),
    "where": lambda x, y: ragged.sum(x, 1, where=y > 0),
    "nanmax": lambda x, y: ragged.nanmax(x, 1),
    "nanargmax": lambda x, y: ragged.nanargmax(x, 1),
    "nanvar": lambda x, y: ragged.nanvar(x, 1),
    "trapezoid": lambda x, y: ragged.trapezoid(x, y),
    "var": lambda x, y: ragged.backward.var(ragged.sum(y, 1), x, 1),
    "logsumexp": lambda x, y: ragged.backward.logsumexp(ragged.sum(y, 1), x, 1),
}


def operands(row, dtype):
    rng, lengths = np.random.default_rng(1), [0, 1, 2, 1, 70, 0, 16, 17, 64, 33, 5]
    x, y = rng.normal(size=(2, sum(lengths), *row)).astype(dtype)
    x[0], x[3], x[5], x[-1] = np.nan, -np.inf, np.nan, np.inf
    return ragged.from_lengths(x, lengths), ragged.from_lengths(y, lengths)


@pytest.mark.parametrize("name", [*WIDE, *NARROW])
def test_functions_give_the_same_numbers_fused(name, both_ways):
    x, y = operands((19,), np.float16) if name in WIDE else operands((), FLOAT32)
    assert_same_numbers(*both_ways(lambda: (WIDE | NARROW)[name](x, y)))


def test_the_gradient_of_log_softmax_is_within_rounding_fused(both_ways):
    x, grad = operands((), FLOAT32)
    fused, plain = both_ways(lambda: ragged.backward.log_softmax(grad, x, 1))
    np.testing.assert_allclose(fused, plain, rtol=0, atol=1e-6)


def test_threads_change_no_bit():
    rng, threads = np.random.default_rng(2), ragged.get_num_threads()
    lengths = [300_001, *rng.integers(0, 99, 9000), 140_000]
    x, y = (ragged.from_lengths(rng.random(sum(lengths), FLOAT32), lengths) for _ in "xy")
    results = []
    try:
        for count in (1, 3):
            ragged.set_num_threads(count)
            results.append((ragged.vecdot(x, y), ragged.backward.var(x[:, :9].sum(1), x, 1).values))
    finally:
        ragged.set_num_threads(threads)
    for found, expected in zip(*results, strict=True):
        assert_same_numbers(found, expected)
    assert_same_numbers(results[0][0], ragged.sum(x * y, 1))
