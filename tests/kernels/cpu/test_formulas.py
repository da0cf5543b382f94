"""A fused formula has the bits of its steps taken one by one, and so has each use of one."""

import functools
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged._primitives import formulas, ufunc_rules
from ragged._primitives.formula_tracing import trace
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
    with np.errstate(invalid="ignore"):  # A NaN may signal.
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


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
    steps = trace(formula, (("element", x.dtype),) * 2, x.dtype).steps
    assert {step[0] for step in steps} ^ FORMULA_STEPS == {"constant", "exp_of_negative"}


def test_a_write_in_place_reaches_every_name_for_the_array(both_ways):
    def formula(x):
        a = b = x + 1
        a *= x
        return b - (x + 1)

    x = np.arange(40, dtype=FLOAT32)
    assert_same_numbers(*both_ways(lambda: formulas.evaluate(formula, x, dtype=FLOAT32)))


UNLIKE_NUMPY = {
    "an operand is the result": lambda x, y: x,
    "an earlier step is the result": lambda x, y: (x * y, x + y)[0],
    "a sum of masks": lambda x, y: x * ((x > 0) + (y > 0)),
    "a mask times a number": lambda x, y: x * ((y > 0) * 0.1),
    "a choice of two numbers": lambda x, y: x * formulas.choose(y > 0, 0.1, 0.2),
    "floats as a condition": lambda x, y: formulas.choose(x, x, y),
    "a NumPy scalar": lambda x, y: x * np.float64(0.1),
    "an outer product": lambda x, y: np.multiply.outer(x, y),
    "a keyword": lambda x, y: np.add(x, y, dtype=np.float64),
    "a branch": lambda x, y: x + y if x > y else x - y,
}


@pytest.mark.parametrize("name", UNLIKE_NUMPY)
def test_what_a_kernel_would_do_otherwise_is_left_to_numpy(name):
    assert trace(UNLIKE_NUMPY[name], (("element", FLOAT32),) * 2, FLOAT32) is None


def test_formulas_that_differ_in_a_constant_have_their_own_kernels(both_ways):
    x = np.ones(40, FLOAT32)
    for formula in (lambda x: x * 0.0, lambda x: x * -0.0):
        call = functools.partial(formulas.evaluate, formula, x, dtype=FLOAT32)
        assert_same_numbers(*both_ways(call))


def test_every_slope_either_traces_or_is_left_to_numpy():
    def steps(slope):
        kinds = (("element", FLOAT32),) * (1 + len(slope.reads([0, 0], 0)))
        return trace(slope._of_arrays, kinds, FLOAT32)

    left = {
        ufunc.__name__
        for ufunc, slopes in ufunc_rules._SLOPES.items()
        if any(slope and steps(slope) is None for slope in slopes)
    }
    assert {"sin", "expm1", "power", "ldexp", "frexp"} <= left
    assert not left & {"multiply", "divide", "absolute", "tanh", "exp", "log", "sqrt", "maximum"}


def test_every_slope_that_traces_gives_the_same_numbers_fused(both_ways):
    numbers = np.array([0, -0.0, 1, -1, 3.5, 1e-40, 3e38, np.inf, -np.inf, np.nan, 0.3], FLOAT32)
    numbers = np.append(numbers, np.array(0x7F800001, np.uint32).view(FLOAT32))  # It signals.
    grad, *grid = (a.ravel() for a in np.meshgrid(*[numbers] * 4))
    for slope in {slope for slopes in ufunc_rules._SLOPES.values() for slope in slopes if slope}:
        read = grid[: len(slope.reads([0, 0], 0))]
        if read and trace(slope._of_arrays, (("element", FLOAT32),) * (1 + len(read)), FLOAT32):
            assert_same_numbers(*both_ways(functools.partial(slope.on, grad, read)))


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
    "masked nanmin": lambda x, y: ragged.nanmin(x, 1, where=y > 0, initial=1),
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
    "nanmean": lambda x, y: ragged.vjp(lambda a: ragged.nanmean(a, 1), x)[1](ragged.sum(y, 1))[0],
}
WITH_OUR_EXP = {
    "reverse": lambda x, y: ragged.backward.log_softmax(y, x, 1),
    "forward": lambda x, y: ragged.jvp(lambda a: ragged.log_softmax(a, 1), (x,), (y,))[1],
}


def operands(row, dtype):
    rng, lengths = np.random.default_rng(1), [0, 1, 2, 1, 70, 0, 16, 17, 64, 33, 5]
    x, y = rng.normal(size=(2, sum(lengths), *row)).astype(dtype)
    x[0], x[3], x[5], x[-1] = np.nan, -np.inf, np.nan, np.inf
    return ragged.from_lengths(x, lengths), ragged.from_lengths(y, lengths)


def call_of(name):
    x, y = operands((19,), np.float16) if name in WIDE else operands((), FLOAT32)
    return functools.partial((WIDE | NARROW | WITH_OUR_EXP)[name], x, y)


@pytest.mark.parametrize("name", [*WIDE, *NARROW])
def test_functions_give_the_same_numbers_fused(name, both_ways):
    assert_same_numbers(*both_ways(call_of(name)))


@pytest.mark.parametrize("name", WITH_OUR_EXP)
def test_the_derivatives_of_log_softmax_are_within_rounding_fused(name, both_ways):
    np.testing.assert_allclose(*both_ways(call_of(name)), rtol=0, atol=1e-6)


def test_each_formula_of_the_library_fuses_in_some_case(both_ways, monkeypatch):
    fused = set()

    def spy(formula, *arguments, compiled=formulas._compiled):
        if found := compiled(formula, *arguments):
            fused.add(getattr(formula, "__name__", None))
        return found

    monkeypatch.setattr(formulas, "_compiled", spy)
    for name in WIDE | NARROW | WITH_OUR_EXP:
        both_ways(call_of(name))
    use = r"(?:\b(?:evaluate|apply_formula|reduce_each)\(\s*(?:\S+,\s)?|@takes_halves\ndef )(_\w+)"
    sources = Path(ragged.__file__).parent.glob("_*/**/*.py")
    written = {name for path in sources for name in re.findall(use, path.read_text("utf-8"))}
    assert {"_sinc", "_areas", "_kept_or"} <= written <= fused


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
