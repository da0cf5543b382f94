"""The general scan and correlation, against loops in float64."""

import numpy as np
import pytest

from ragged._buffers.devices import kernels_for
from tests.support import BFLOAT16, FLOAT32, FLOAT64, assert_close, host, put

# Items that span several tiles of a GPU, and several chunks of the CPU once those are made short.
MIXED = [0, 3, 0, 0, 1, 700, 2, 0, 17, 4_500, 1, 1, 40, 0]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr("ragged.kernels.cpu.scan.recurrence.CHUNK_VALUES", 1)
    monkeypatch.setattr("ragged.kernels.cpu.scan.recurrence.CHUNK_ROWS", 150)


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def scanned(device, op, lengths, b, a=None, initial=None, reverse=False):
    given = b, a, initial, offsets_of(lengths), np.zeros_like(b)
    arrays = [None if each is None else put(each, device) for each in given]
    kernels_for(arrays[0]).segment_recurrence(*arrays, op=op, reverse=reverse)
    return host(arrays[-1])


def loop(lengths, b, a, initial, reverse):
    a, out = np.broadcast_to(a.astype(float), b.shape), b.astype(float)
    initial = np.broadcast_to(initial.astype(float), (len(lengths), b.shape[1]))
    with np.errstate(all="ignore"):
        for h, stop, length in zip(initial, np.cumsum(lengths), lengths, strict=True):
            for t in range(stop - length, stop)[:: -1 if reverse else 1]:
                out[t] = h = a[t] * h + out[t]
    return out


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("features", "dtype", "factors"),
    [(1, FLOAT32, "all"), (7, FLOAT32, "rows"), (7, FLOAT32, "features"), (35, BFLOAT16, "all")],
)
def test_an_affine_scan_is_the_loop(device, features, dtype, factors, reverse):
    rng, lengths = np.random.default_rng(0), [-(-n // features) for n in MIXED]
    lengths[9] = max(lengths[9], 400)
    rows = sum(lengths)
    shape = {"all": (rows, features), "rows": (rows, 1), "features": (1, features)}[factors]
    a = rng.choice([1, 1, 1, 0.99, -1], shape).astype(dtype)
    b, initial = (rng.standard_normal((n, features)).astype(dtype) for n in (rows, len(lengths)))
    b[2, 0], b[lengths[5], -1] = np.nan, np.inf
    found = scanned(device, "affine", lengths, b, a, initial, reverse)
    assert_close(found, loop(lengths, b, a, initial, reverse))


def runs(*pairs):
    return np.concatenate([np.full(count, value, float) for value, count in pairs])


# The factors, the terms and the initial value.
HARD = {
    "zeros": (np.resize([0.5, 2, 0, 3, -1], 2_500), np.resize([1.0, -2, 5], 2_500), 7),
    "growth from 0": (runs((4, 2_400), (1, 100)), runs((0, 2_390), (1, 110)), 0),
    "products overflow": (runs((2, 1_900), (0.5, 2_100)), runs((0, 4_000)), 2.0**-1000),
    "products underflow": (runs((0.5, 1_900), (2, 1_900), (1, 700)), runs((0, 4_500)), 2.0**1000),
    "huge and tiny": (2.0 ** np.resize([900, 900, -900, -900], 2_500), np.zeros(2_500), 2.0**-950),
    "an unstable fixed point": (runs((2, 2_500)), runs((-1, 2_500)), 1),
    "a slowly unstable one": (runs((1.0625, 2_500)), runs((-0.0625, 2_500)), 1),
    "the loop overflows": (runs((2, 1_100), (0.5, 1_400)), runs((0, 2_500)), 1),
    "the loop underflows": (runs((0.25, 600), (4, 700), (1, 1_200)), runs((0, 2_500)), 1),
    "a factor of inf": (runs((1, 300), (np.inf, 1), (1, 2_199)), runs((1, 280), (-1, 2_220)), 0),
    "an infinity meets 0": (runs((0.25, 2_300), (0, 1), (1, 199)), runs((1, 2_500)), np.inf),
    "an old NaN": (runs((0.25, 2_500)), runs((1, 5), (np.nan, 1), (1, 2_494)), 0),
}  # fmt: skip


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", HARD)
def test_regrouping_changes_no_result(device, case, reverse):
    a, b, initial = HARD[case]
    a, b = (np.concatenate([[1, 2], v, [3]])[:: -1 if reverse else 1, None].copy() for v in (a, b))
    lengths, initial = [2, len(a) - 3, 1][:: -1 if reverse else 1], np.full((1, 1), float(initial))
    found = scanned(device, "affine", lengths, b, a, initial, reverse)
    np.testing.assert_allclose(found, loop(lengths, b, a, initial, reverse), rtol=1e-12)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "case", ["zeros", "growth from 0", "products overflow", "products underflow", "an old NaN"]
)
def test_a_gpu_does_these_in_parallel(monkeypatch, case):
    monkeypatch.setattr("ragged.kernels.cuda.scan.recurrence._in_order", lambda *_: None)
    test_regrouping_changes_no_result("cuda", case, reverse=False)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "features"),
    [
        ("maximum", FLOAT32, 1),
        ("minimum", FLOAT32, 7),
        ("maximum", np.uint64, 1),
        ("bitwise_xor", np.uint8, 1),
    ],
)
def test_other_scans_are_numpys(device, op, dtype, features, reverse):
    lengths = [-(-n // features) * (3 if n > 1_000 else 1) for n in MIXED]
    bits = np.random.default_rng(1).integers(0, 2**64, (sum(lengths), features), np.uint64)
    b, order = bits.astype(dtype), slice(None, None, -1 if reverse else 1)
    if b.dtype.kind == "f":
        b[:4, 0], b[lengths[5] // 2] = [1e-42, 2e-42, 1e-42, -np.inf], np.nan
    items = np.split(b, np.cumsum(lengths)[:-1])
    expected = [getattr(np, op).accumulate(item[order], dtype=dtype)[order] for item in items]
    found = scanned(device, op, lengths, b, reverse=reverse)
    np.testing.assert_array_equal(found, np.concatenate(expected))


def test_more_tiles_than_a_block_has_threads(device):
    b = np.ones((16_600, 17), BFLOAT16)
    b[::2], one = -1, np.ones((1, 1), BFLOAT16)
    found = scanned(device, "affine", [9_000, 7_600], b, one, one)
    np.testing.assert_array_equal(found, b > 0)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("lengths", "taps", "results"),
    [
        ([0, 300, 2, 5, 40], [3, 20, 9, 0, 1], [2, 330, 0, 4, 40]),
        ([700, 30], [600, 3], [1_400, 5]),  # More taps and results than a CPU takes at once.
        ([500, 0, 3], [450, 2, 3], [5, 1, 2]),  # A warp for each result.
        ([20_000, 3], [9_000, 3], [2, 1]),  # A block for each.
    ],
)
def test_correlation_leaves_out_what_is_outside_an_item(device, lengths, taps, results, step):
    rng = np.random.default_rng(2)
    x, v = (rng.standard_normal(sum(n)).astype(FLOAT32) for n in (lengths, taps))
    x[-1], v[-1] = np.nan, np.inf
    lags = np.array([-3 if step > 0 else n // 2 for n in taps], np.int64)
    offsets, expected = [offsets_of(n) for n in (lengths, taps, results)], []
    for i, lag in enumerate(lags):
        own = v[offsets[1][i] : offsets[1][i + 1]].astype(FLOAT64)
        for t in range(results[i]):
            places = t + lag + step * np.arange(len(own))
            inside = (places >= 0) & (places < lengths[i])
            expected.append((x[offsets[0][i] + places[inside]] * own[inside]).sum())
    arrays = [put(a, device) for a in (x, v, *offsets, lags, np.zeros(sum(results), FLOAT32))]
    kernels_for(arrays[0]).segment_correlate(*arrays, step=step)
    assert_close(host(arrays[-1]), np.array(expected))
