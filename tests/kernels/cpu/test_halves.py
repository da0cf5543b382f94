"""Large ufuncs and casts of halves have the bits and the warnings of NumPy and ml_dtypes."""

import operator
import warnings

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged._buffers import halves
from ragged._buffers.allocation import astype, call_ufunc
from ragged.kernels.cpu import api
from ragged.kernels.interface import HALF_STEP
from tests.kernels.cpu import child
from tests.kernels.cpu.guarded import guarded, output

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
ROWS = halves.LEAST_SIZE // 4 + 3  # With 5 features, the last step is short.


@pytest.fixture
def launches(monkeypatch):
    """For each launch, the share of its steps that it left to NumPy."""
    shares = []
    for name in ("half_ufunc", "half_lookup"):
        kernel = getattr(api, name)

        def spy(*arrays, kernel=kernel, **options):
            result = kernel(*arrays, **options)
            shares.append(arrays[-1].mean())
            return result

        monkeypatch.setattr(api, name, spy)
    return shares


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def outcome(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always")
        result = function(*args, **options)
    result = result.values if isinstance(result, ragged.RaggedArray) else result
    return result, sorted(str(each.message) for each in caught)


def assert_same(found, expected):
    assert (found[0].dtype, found[1]) == (expected[0].dtype, expected[1])
    bits = f"u{found[0].itemsize}"
    np.testing.assert_array_equal(found[0].view(bits), expected[0].view(bits))


def check(ufunc, *operands):
    assert_same(outcome(call_ufunc, ufunc, *operands), outcome(ufunc, *operands))


def test_functions_of_every_half(dtype, launches):
    names = "tanh exp log log1p sin arccos floor sign sqrt square reciprocal negative absolute"
    names += " ceil trunc deg2rad rad2deg radians degrees isnan isinf isfinite signbit"
    for name in names.split():
        check(getattr(np, name), every(dtype))
    x = np.tile(every(dtype), 4)
    for exponent in (2, 3, -0.5):
        check(np.power, x, dtype(exponent))
    check(np.power, dtype(2), x)
    assert len(launches) == len(names.split()) + 4 and max(launches) < 0.8


@pytest.mark.parametrize(
    "name",
    ["add", "subtract", "multiply", "divide", "maximum", "minimum", "fmax", "fmin", "copysign"],
)
def test_arithmetic_on_every_half(dtype, name, launches):
    ufunc, x = getattr(np, name), every(dtype)
    others = [x, x[::-1], np.roll(x, 1 << 15), normal(dtype, x.size), dtype(0), dtype(-np.inf)]
    others.append(np.random.default_rng(0).permutation(x))
    for y in others:
        check(ufunc, x, y)
        check(ufunc, y, x)
    assert len(launches) == 2 * len(others) and min(launches) < 0.05


def test_comparisons_of_every_half(dtype, launches):
    x = every(dtype)
    for ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
        for y in (x, np.roll(x, 1), np.roll(x, 1 << 15), dtype(0.1)):
            check(ufunc, x, y)
    check(np.less, x, np.float32(0.1))
    assert len(launches) == 25 and max(launches) < 0.1


def test_casts_of_every_half_and_of_every_tie(dtype, launches):
    x = every(dtype)
    assert_same(outcome(astype, x, np.dtype("f")), outcome(x.astype, "f"))
    bits = outcome(x.astype, "f")[0].view(np.uint32).astype(np.int64)
    ties = (bits[1:] + bits[:-1]) // 2
    near = np.concatenate([bits, ties - 1, ties, ties + 1]).astype(np.uint32).view("f")
    for wide in (near, np.full(x.size, 3.4e38, "f")):
        assert_same(outcome(astype, wide, np.dtype(dtype)), outcome(wide.astype, dtype))
    assert len(launches) == 3 and max(launches[:2]) < 0.1


def test_scalars_and_broadcasts(dtype, launches):
    x = normal(dtype, ROWS, 5)
    others = [3, 0.1, -np.inf, np.float32(0.1), x[0], x[:1], x[:, :1], x[::-1], x[0].astype("f")]
    for y in others:
        check(np.multiply, x, y)
    check(np.multiply, x[:, ::-1], x[:, :1])
    check(np.tanh, x[::-1])
    wide = normal(dtype, 300, 3, 47)
    for y in (wide[0], wide[0, 0], wide[0, :, :1]):
        check(np.subtract, y, wide)
    assert len(launches) == len(others) + 5 and not any(launches)
    for y in (1e5, 1e39, 2**24 + 2**16 + 1, np.nan, True, 1j, np.float64(0.1), np.arange(5)):
        assert_same(outcome(np.multiply, x, y), outcome(call_ufunc, np.multiply, x, y))


def test_a_number_just_past_a_tie_is_rounded_as_in_a_small_call(dtype):
    x = np.tile(every(dtype), 4)
    number = 1 + float(ml_dtypes.finfo(dtype).eps) / 2 + 2**-30  # As a float32, it is the tie.
    for ufunc in (np.multiply, np.less, np.power):
        check(ufunc, x, number)


def test_one_value_fills_a_large_out(dtype):
    x, out = np.array(0.5, dtype), np.zeros(5 * ROWS, dtype)
    assert (call_ufunc(np.tanh, x, out=out) == np.tanh(x)).all()


@pytest.mark.parametrize("ufunc", [np.divide, np.log])
def test_writes_in_place_and_with_overlap(dtype, ufunc):
    size = 5 * ROWS
    given = abs(normal(dtype, 3 * size))
    given[[7, size - 1]], given[size + 100] = 0, np.nan
    first, second = slice(size), slice(size, 2 * size)
    places = [first, second, slice(1, size + 1), slice(size - 1, None, -1), slice(0, 2 * size, 2)]
    for target in places:
        for source in (*places, slice(3, 4)):
            ours, theirs = given.copy(), given.copy()
            operands = [(a[source], a[first])[: ufunc.nin] for a in (ours, theirs)]
            found = outcome(call_ufunc, ufunc, *operands[0], out=ours[target])
            expected = outcome(ufunc, *operands[1], out=theirs[target])
            assert_same((ours, found[1]), (theirs, expected[1]))


def test_other_outs_and_options_are_numpys(dtype):
    x = normal(dtype, ROWS, 5)
    for kind, options in (("f", {}), (dtype, {"where": x > 0}), ("f", {"dtype": "f"})):
        found = outcome(call_ufunc, np.add, x, x, out=np.zeros(x.shape, kind), **options)
        assert_same(found, outcome(np.add, x, x, out=np.zeros(x.shape, kind), **options))
    with pytest.raises(ValueError, match="broadcast"):
        call_ufunc(np.add, x, x, out=x[1:].copy())
    (frozen := x.copy()).flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        call_ufunc(np.add, x, x, out=frozen)


def test_errstate_keeps_its_meaning(dtype):
    info = ml_dtypes.finfo(dtype)
    for kind, value in (("over", info.max), ("under", info.smallest_subnormal)):
        x = ragged.from_lengths(np.ones(5 * ROWS, dtype), [5 * ROWS])
        x.values[-1] = value
        with np.errstate(**{kind: "raise"}), pytest.raises(FloatingPointError, match=kind):
            x * x
        with np.errstate(**{kind: "ignore"}):
            assert (x * x).values[-1] in (0, np.inf)


def test_ragged_arrays_reach_the_kernels_on_any_number_of_threads(dtype, launches):
    values = normal(dtype, 16 * ROWS, 5)
    lengths = [3, 0, len(values) - 3]
    values[HALF_STEP, 0] = np.nan
    x, per_item = ragged.from_lengths(values, lengths), normal(dtype, 3, 1, 5, seed=1)
    calls = [
        lambda a: a * a, lambda a: 2 - a, lambda a: a < a, np.tanh, operator.neg,
        lambda a: a * values[0], lambda a: a.astype("f"), lambda a: operator.iadd(a.copy(), a),
    ]  # fmt: skip
    before = ragged.get_num_threads()
    try:
        for threads in (1, 3):
            ragged.set_num_threads(threads)
            for call in calls:
                assert_same(outcome(call, x), outcome(call, values))
            expected = outcome(np.maximum, values, per_item[:, 0].repeat(lengths, 0))
            assert_same(outcome(np.maximum, x, per_item), expected)
    finally:
        ragged.set_num_threads(before)
    assert len(launches) == 2 * (len(calls) + 1) and max(launches) < 0.001


def test_the_kernels_stay_between_guard_pages(dtype):
    rng, table = np.random.default_rng(0), np.tanh(normal(dtype, 1 << 16))
    for size in (1, 31, 32, 33, 95, 200):
        x, period = guarded(rng, normal(dtype, size)), normal(dtype, 37, seed=1)
        out, skipped = output(rng, (size,), dtype), np.zeros(-(-size // HALF_STEP), bool)
        y = guarded(rng, np.resize(period, 37 + HALF_STEP))
        assert not api.half_ufunc(x, y, out, skipped, op="divide")
        assert out.tobytes() == (x / np.resize(period, size)).tobytes()
        assert not api.half_lookup(guarded(rng, table), x, out, skipped)
        assert out.tobytes() == table[x.view(np.uint16)].tobytes()


def test_small_calls_do_not_load_numba(dtype):
    code = f"""
        import sys, ragged
        x = ragged.array([[1.0, 2.0], [3.0]], "{np.dtype(dtype).name}")
        ragged.tanh(x * x + 1).astype("float32")
        print("numba" in sys.modules)
    """
    assert child.run(code) == "False"
