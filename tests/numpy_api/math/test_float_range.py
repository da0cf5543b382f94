"""Results within a dtype's range, whose intermediate values are not."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged import nn
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    assert_close,
    assert_same_bits,
    host,
    pack,
    put,
)

LARGE = {FLOAT16: 2.0**13, BFLOAT16: 1e30, FLOAT32: 1e30, FLOAT64: 1e250}


def rounded(fractions, dtype):
    """Exact numbers as `dtype` holds them."""
    most = float(ml_dtypes.finfo(dtype).max)
    numbers = [float(a) if abs(a) <= most else math.inf if a > 0 else -math.inf for a in fractions]
    return np.array(numbers).astype(dtype)


def assert_rounded(actual, fractions):
    """To a relative error, but for subnormals."""
    tiny = float(ml_dtypes.finfo(actual.dtype).tiny)
    assert_close(actual, rounded(fractions, actual.dtype).astype(FLOAT64), tiny)


def exact(a):
    return [Fraction(number) for number in a.astype(FLOAT64)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_products_leave_the_range_only_if_numpys_do(device, dtype):
    large = LARGE[dtype]
    lists = [
        [0] + [100] * 40,
        [0] + [large] * 40,
        [1 / large, large, large, 1 / large],
        [-large, 1 / large] * 40,
        [],
        [large, -large],
        [1 / large] * 3,
    ]
    items = [np.array(item, FLOAT64).astype(dtype) for item in lists]
    x = ragged.array([item[:, None].repeat(2, 1) for item in items], device=device)[:, :, 0]
    assert_rounded(x.prod(1), [math.prod(exact(item)) for item in items])
    running = [itertools.accumulate(exact(item), operator.mul) for item in items]
    assert_rounded(x.cumprod(1).values, itertools.chain(*running))


@pytest.mark.parametrize(("dtype", "features"), [(FLOAT32, 1), (FLOAT64, 1), (FLOAT32, 20)])
def test_products_of_items_that_are_split(device, dtype, features):
    """Every other factor is huge, so lanes and strided threads see only huge or only tiny ones."""
    rows = (1_100_000 if device == "cpu" else 20_000) // features
    power = 2.0 ** (ml_dtypes.finfo(dtype).maxexp - 10)
    values = np.resize(np.array([power, -1 / power], dtype), (features, 2 * rows + 2)).T.copy()
    values[[0, 4]] *= 1.5
    values[rows + 2] = 0
    x, items = pack(values, [rows, 2, rows], device)
    assert_same_bits(x.cumprod(1).values, np.concatenate([item.cumprod(0) for item in items]))
    assert_same_bits(x.prod(1), np.stack([item.cumprod(0)[-1] for item in items]))


def test_a_carried_product_loses_no_bits_in_a_subnormal_lane():
    values = np.ones(1_100_000)
    values[[0, 1, 32, 33, 34]] = 1.1e-160, 1e150, 1.3e-160, 1e150, 1e20
    assert_close(ragged.cumprod(values), values.cumprod(), 0)


def test_many_mantissas_do_not_overflow(device):
    values = np.resize([1.999, 1 / 1.999], 5_000)
    assert_close(ragged.prod(put(values, device)) / 100, float(math.prod(exact(values))) / 100)


def test_special_factors(device):
    inf, nan = np.inf, np.nan
    items = [np.float32(a) for a in ([inf, -2], [0, inf], [2, nan, 0], [-0.0, 3], [1e-30, inf])]
    x = ragged.array([*items, np.float32([])], device=device)
    with np.errstate(invalid="ignore"):
        running = [item.cumprod() for item in items]
    np.testing.assert_array_equal(host(x.cumprod(1).values), np.concatenate(running))
    np.testing.assert_array_equal(host(x.prod(1, empty=7)), [*(a[-1] for a in running), 7])
    assert np.signbit(host(x.prod(1))[3])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_sums_and_products_keep_subnormals(device, dtype):
    least, power = np.finfo(dtype).smallest_subnormal, 2.0 ** (np.finfo(dtype).maxexp - 1)
    x, items = pack(np.array([3 * least, power, 2 * least, 4 * least], dtype), [2, 2], device)
    for op in ("sum", "mean", "prod"):
        assert_same_bits(getattr(x, op)(1), np.array([getattr(item, op)() for item in items]))
    for op in ("cumsum", "cumprod"):
        expected = np.concatenate([getattr(item, op)() for item in items])
        assert_same_bits(getattr(x, op)(1).values, expected)
    bag = ragged.embedding_bag(x.values, [[0, 2]], weights=put(np.array([1, 2], dtype), device))
    assert_same_bits(bag, np.array([7 * least]))


def jacobian(item):
    """Row j has the slopes of the product of the first j + 1 factors."""
    places = range(len(item))
    return [[math.prod(item[:i] + item[i + 1 : j + 1]) * (i <= j) for i in places] for j in places]


def dot(a, b):
    return sum(map(operator.mul, a, b))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_derivatives_of_products(device, dtype):
    large = LARGE[dtype]
    small = 1 / large
    cases = [  # Factors, and the gradient of their running products or their own tangents.
        ([0] + [large] * 12, [0, 0] + [0] * 11),
        ([0] + [large] * 12, [1, 1] + [0] * 11),
        ([0] + [100] * 40, [0] + [1] * 40),
        ([small, large, large, small], [small, 1, 0, 1]),
        ([small, small, 3], [0, 1, 1]),
        ([large, large, 5, small, small], [1, 0, 1, 0, 1]),
        ([large, 3 * large], [0, 2]),
        ([2, 0, large, large, 0, 3], [1, 1, 1, 0, 1, 1]),
    ]
    factors, given = ([np.array(case[i], dtype) for case in cases] for i in (0, 1))
    x, other = (ragged.array(items, device=device) for items in (factors, given))
    pairs = [(jacobian(exact(a)), exact(b)) for a, b in zip(factors, given, strict=True)]

    (grad,) = ragged.vjp(lambda x: x.cumprod(1), x)[1](other)
    columns = [(column, b) for rows, b in pairs for column in zip(*rows, strict=True)]
    assert_rounded(grad.values, itertools.starmap(dot, columns))
    _, tangent = ragged.jvp(lambda x: x.cumprod(1), (x,), (other,))
    assert_rounded(tangent.values, [dot(row, b) for rows, b in pairs for row in rows])

    grad = ragged.backward.prod(other[:, 0], x, 1)
    assert_rounded(grad.values, [slope * b[0] for rows, b in pairs for slope in rows[-1]])
    _, tangent = ragged.jvp(lambda x: x.prod(1), (x,), (other,))
    assert_rounded(tangent, [dot(rows[-1], b) for rows, b in pairs])


NORMS = pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "normalize"])


def normalized(name, x, grad):
    """The result and the gradient with no `eps`, in float64."""
    if name == "layer_norm":
        x, grad = (a - a.mean(1, keepdims=True) for a in (x, grad))
    divisor = np.sqrt((x * x).sum(1, keepdims=True) / (1 if name == "normalize" else x.shape[1]))
    along = (x * grad).sum(1, keepdims=True) / (x * x).sum(1, keepdims=True)
    return x / divisor, (grad - x * along) / divisor


@NORMS
@pytest.mark.parametrize(
    ("dtype", "features"), [(FLOAT32, 5), (BFLOAT16, 1536), (FLOAT64, 9_001)], ids=str
)
def test_norms_of_huge_and_tiny_rows(device, name, dtype, features):
    """With no `eps`, a norm does not depend on the scale of its row."""
    rng, most = np.random.default_rng(0), ml_dtypes.finfo(dtype).maxexp
    powers = np.array([0, most // 2, 0, -most * 2 // 3, most * 3 // 4, most - 1, 0])[:, None]
    rows, grad = (rng.uniform(-1, 1.9, (len(powers), features)).astype(dtype) for _ in range(2))
    rows, wide_grad = rows.astype(FLOAT64), grad.astype(FLOAT64)
    x = put(np.ldexp(rows, powers).astype(dtype), device)
    out, pullback = ragged.vjp(lambda x: getattr(nn, name)(x, eps=0), x)
    expected, d_rows = normalized(name, rows, wide_grad)
    assert_close(out, expected, abs(expected).max())
    assert_close(getattr(nn, name)(x)[4:6], expected[4:6], abs(expected).max())
    d_x = host(pullback(put(grad, device))[0])[:5]  # That of the largest row is subnormal.
    found = np.ldexp(d_x.astype(FLOAT64), powers[:5]).astype(dtype)
    assert_close(found, d_rows[:5], abs(d_rows).max())


@pytest.mark.parametrize("features", [5, 7, 111])
def test_the_layer_norm_of_a_large_constant_is_zero(device, features):
    levels = np.float32([1e7, 3.3e11, 1.7e15, 1e19, 7e25, 3e38, np.finfo(FLOAT32).min])
    x = put(levels[:, None].repeat(features, 1), device)
    grad = np.tile(np.arange(features, dtype=FLOAT32), (len(levels), 1))
    out, pullback = ragged.vjp(nn.layer_norm, x)
    assert not host(out).any()
    expected = (grad - grad.mean()) / math.sqrt(1e-5)
    assert_close(pullback(put(grad, device))[0], expected, expected.max())
