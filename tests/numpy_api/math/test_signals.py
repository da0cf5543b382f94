"""What the table of per_item/ cannot show of recurrences, windows and sampled signals."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ragged
from tests.support import BFLOAT16

pytestmark = pytest.mark.usefixtures("on_the_cpu")

IMAGES = [np.random.default_rng(side).random((side, side, 2)) for side in (4, 3, 6)]


def assert_each(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, strict=True)


def test_windows_slide_over_images():
    found = sliding_window_view(ragged.array(IMAGES), (3, 2, 1), (1, 2, 1))
    assert_each(found, [sliding_window_view(a, (3, 2, 1), (0, 1, 0)) for a in IMAGES])


@pytest.mark.parametrize("function", [np.gradient, np.trapezoid])
@pytest.mark.parametrize("axis", [1, 2])
def test_coordinates_go_along_the_chosen_axis_of_square_images(function, axis):
    places = [a[0, :, 0].cumsum() for a in IMAGES]
    found = function(ragged.array(IMAGES), ragged.array(places), axis=axis)
    assert_each(found, [function(a, x, axis=axis - 1) for a, x in zip(IMAGES, places, strict=True)])


def test_integer_times_are_subtracted_exactly():
    y, times = ragged.array([[5.0, 1.0]]), ragged.array([[10**18, 10**18 + 2]])
    assert np.gradient(y, times, axis=1).tolist() == [[-2, -2]]
    assert np.trapezoid(y, times).tolist() == [6]


@pytest.mark.parametrize("edge_order", [1, 2])
@pytest.mark.parametrize(("level", "unit"), [(1e6, 1), (0, 1e20), (0, 1e-30)])
def test_float32_slopes_survive_a_high_level_and_any_unit_of_time(level, unit, edge_order):
    y, times = np.array([3, 1, 4, 0, 7]) + level, np.array([0, 1, 3, 4, 8]) * unit
    samples = ragged.array([y], dtype=np.float32)
    found = np.gradient(samples, ragged.array([times]), axis=1, edge_order=edge_order)
    np.testing.assert_allclose(found[0], np.gradient(y, times, edge_order=edge_order), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint32])
def test_a_counter_that_wraps_with_its_dtype_is_unwrapped(dtype):
    period = 256 ** np.dtype(dtype).itemsize
    counts = np.arange(6) * (period // 3)
    assert_each(np.unwrap(ragged.array([counts.astype(dtype)]), period=period), [counts])


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_a_dense_matrix_has_taps_for_each_item(function):
    items, taps = [[1.0, 2.0, 4.0], [3.0]], np.array([[1.0, 10.0], [2.0, 5.0]])
    assert_each(function(ragged.array(items), taps), map(function, items, taps))
    assert_each(function(taps, ragged.array(items)), map(function, taps, items))


@pytest.mark.parametrize("edge_order", [1, 2])
def test_an_item_too_short_for_slopes_adds_nothing_to_a_derivative(edge_order):
    def loss(x):
        return np.gradient(x * x, x, axis=1, edge_order=edge_order)[0].sum()

    assert ragged.grad(loss)(ragged.array([[0.0, 1.0, 3.0], [2.0]]))[1].tolist() == [0]


def test_a_plain_factor_is_not_rounded_to_a_half():
    h = ragged.linear_scan(0.999, ragged.zeros((1, ragged.Dim([1_000])), BFLOAT16), initial=1)
    assert h.dtype == BFLOAT16
    assert float(h[0, -1]) == pytest.approx(0.999**1_000, rel=0.01)


def test_the_latest_of_tied_maxima_has_the_gradient():
    grad = ragged.grad(lambda x: ragged.cummax(x, 1).sum())(ragged.array([[2.0, 1, 2, 0], [1]]))
    assert grad.tolist() == [[2, 0, 2, 0], [1]]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("taps", [[2], [1, 0, 0.3], np.linspace(-1, 2, 32), [1, np.inf, 0.3]])
def test_full_results_owe_nothing_to_the_items_beside_them(name, taps):
    rng, function = np.random.default_rng(0), getattr(ragged, name)
    items = [rng.standard_normal(length) for length in (1, 40, 3, 0, 700, 2, 31, 500, 5)]
    for item in items[::2]:
        item[0], item[-1] = np.inf, np.nan
    for found, item in zip(function(ragged.array(items), taps, "full"), items, strict=True):
        if len(item):
            np.testing.assert_allclose(found, getattr(np, name)(item, taps, "full"), atol=1e-13)
            np.testing.assert_array_equal(found, function(item, taps, "full"))


def test_a_convolution_and_its_gradients_hold_no_windows():
    x, taps = ragged.from_lengths(np.ones(20_000), [15_000, 5_000]), np.ones(500)
    gradients = ragged.grad(lambda x, v: np.convolve(x, v).sum(), (0, 1))
    gradients(x[:, :2], taps[:2])  # Compiles.
    tracemalloc.start()
    try:
        d_x, d_taps = gradients(x, taps)
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()
    assert (d_x.values == 500).all()
    assert (d_taps == 20_000).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.gradient(x), ValueError, "pass axis=1"),
        (lambda x: np.gradient(x, [1], axis=1), ValueError, "do not match axis 1"),
        (lambda x: np.gradient(x, 1, 2, axis=1), TypeError, "2 spacings for 1 axes"),
        (lambda x: np.trapezoid(x, dx=x), ValueError, "as x instead"),
        (lambda x: sliding_window_view(x, 2), ValueError, "pass axis="),
        (lambda x: sliding_window_view(x, 2, 0), ValueError, "along the batch"),
        (lambda x: sliding_window_view(x, 2, 1, writeable=True), ValueError, "a copy"),
        (lambda x: sliding_window_view(x.repeat(10**6, 1), 10**6, 1), MemoryError, "cannot fit"),
        (lambda x: np.convolve(x, x[:1]), ValueError, "2 items and v has 1"),
        (lambda x: np.convolve(x, []), ValueError, "empty vector"),
        (lambda x: np.convolve(x[..., None], [1]), ValueError, "sliding_window_view"),
        (lambda x: np.correlate(x, [1], "wide"), ValueError, "mode must be"),
        (lambda x: ragged.linear_scan(1j, x), TypeError, "real numbers"),
        (lambda x: ragged.linear_scan(1e300, x.astype("f")), ValueError, "^a=.* does not fit"),
        (lambda x: ragged.linear_scan(1, x.astype("f"), initial=1e300), ValueError, "^initial="),
        (lambda x: np.hypot.accumulate(x, 1), TypeError, "hypot.accumulate is not supported"),
        (lambda x: np.vander(x), ValueError, "needs N"),
    ],
)
def test_refusals_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(ragged.array([[1.0, 2.0, 4.0], [3.0]]))
