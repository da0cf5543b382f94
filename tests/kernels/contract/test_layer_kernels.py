"""The norms, activations, `rotary`, `dropout`, cross-entropy and their gradients, called directly
and compared with float64 NumPy."""

import ml_dtypes
import numpy as np
import pytest

from ragged._buffers.devices import kernels_for
from tests.kernels.contract.support import place
from tests.support import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    TOLERANCE,
    assert_close,
    assert_same_bits,
    host,
    put,
    random_values,
)
from tests.support import reference_layers as reference
from tests.support.covering import has_turn

EVERY_FLOAT = pytest.mark.parametrize("dtype", FLOATS, ids=str)
FULL_FLOATS = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
EVERY_NORM = pytest.mark.parametrize("kind", ["layer", "rms", "l2"])
EVERY_ACTIVATION = pytest.mark.parametrize("kind", ["relu", "silu", "gelu", "gelu_tanh"])
EITHER_PAIRING = pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "neighbours"])
# Rows, width and whether inputs are misaligned.
MATRICES = [
    (0, 8, False), (37, 1, False), (70, 3, True), (33, 7, False), (19, 64, False), (19, 64, True),
    (9, 100, False), (5, 768, False), (3, 1_001, True), (2, 4_096, False), (1, 20_003, False),
]  # fmt: skip
SIZES = [(0, False), (1, False), (7, True), (64, False), (1_024, True), (5_003, False)]
IGNORED = -100


def call(name, device, inputs, results, misalign=False, **options):
    """Run a kernel on host arrays. Each of `results` is a shape and a dtype, or None."""
    inputs = [place(a, device, misalign) if isinstance(a, np.ndarray) else a for a in inputs]
    return fill(name, inputs, results, **options)


def fill(name, inputs, results, **options):
    kernels = kernels_for(inputs[0])
    outs = [result and kernels.empty(*result, inputs[0]) for result in results]
    for out in outs:
        if isinstance(out, np.ndarray):  # The GPU tests catch unwritten memory in their own ways.
            out.reshape(-1).view(np.uint8)[:] = 0x7B  # Finite and huge in every float.
    getattr(kernels, name)(*inputs, *outs, **options)
    return [None if out is None else host(out) for out in outs]


def like(a):
    return a.shape, a.dtype


def check_norm(device, x, weight, bias, kind, eps=1e-3, misalign=False):
    (out,) = call("norm", device, (x, weight, bias), [like(x)], misalign, kind=kind, eps=eps)
    scale = max(x.shape[1], 1) ** -0.5 if kind == "l2" and bias is None else 1
    assert_close(out, reference.norm(x, weight, bias, kind, eps), scale)


def norm_gradients(device, x, weight, grad, kind, eps=1e-3, wanted=(True, True), misalign=False):
    results = [like(x), *((x.shape[1:], x.dtype) if want else None for want in wanted)]
    return call("norm_backward", device, (x, weight, grad), results, misalign, kind=kind, eps=eps)


def check_norm_backward(device, x, weight, grad, kind, eps=1e-3, **options):
    d_x, *sums = norm_gradients(device, x, weight, grad, kind, eps, **options)
    expected, *expected_sums = reference.norm_backward(x, weight, grad, kind, eps)
    if x.size:  # Terms as large as the gradient over the divisor cancel.
        assert_close(d_x, expected, 2 / reference.centered_and_divisor(x, kind, eps)[1])
    for actual, wanted in zip(sums, expected_sums, strict=True):
        if actual is not None:
            assert_close(actual, wanted, len(x) ** 0.5)


def norm_matrices(device, kind, dtype):
    """CUDA compiles a kernel for each. There the halves take turns, and so do "rms" and "l2", which
    walk a row alike and differ only in the last steps to its scale."""
    for step, matrix in enumerate([*MATRICES, (3, 0, False)]):
        is_turn_of_kind = kind in ("layer", ["rms", "l2"][step % 2])
        if device == "cpu" or (is_turn_of_kind and has_turn(dtype, step // 2 + (kind == "layer"))):
            yield matrix


@EVERY_FLOAT
@EVERY_NORM
def test_norm(device, kind, dtype):
    rng = np.random.default_rng(0)
    for rows, width, misalign in norm_matrices(device, kind, dtype):
        x = random_values(rng, (rows, width), dtype)
        weight, bias = random_values(rng, (2, width), dtype)
        check_norm(device, x, weight, bias, kind, misalign=misalign)
        if width in (7, 64):
            for given in [(weight, None), (None, bias), (None, None)]:
                check_norm(device, x, *given, kind, misalign=misalign)


@EVERY_FLOAT
@EVERY_NORM
def test_norm_backward(device, kind, dtype):
    rng = np.random.default_rng(1)
    for rows, width, misalign in norm_matrices(device, kind, dtype):
        x, grad = random_values(rng, (2, rows, width), dtype)
        weight = random_values(rng, (width,), dtype)
        check_norm_backward(device, x, weight, grad, kind, misalign=misalign)
        if width in (7, 64):
            for given, wanted in [
                (weight, (True, False)), (weight, (False, False)),
                (None, (False, True)), (None, (False, False)),
            ]:  # fmt: skip
                check_norm_backward(device, x, given, grad, kind, wanted=wanted, misalign=misalign)


@pytest.mark.parametrize(("rows", "width"), [(20_001, 2), (1_100, 40)])
def test_weight_and_bias_gradients_of_many_rows(device, rows, width):
    """All terms of a column are alike, so that a sum taken in one run would drift."""
    x = np.tile(random_values(np.random.default_rng(2), (width,), FLOAT32), (rows, 1))
    check_norm_backward(device, x, x[0], np.full_like(x, 0.1), "layer")


@pytest.mark.parametrize(("dtype", "mean"), [(FLOAT32, 1e4), (FLOAT64, 1e9)], ids=str)
@pytest.mark.parametrize("width", [5, 384, 5_000])
def test_layer_norm_under_a_large_mean(device, dtype, mean, width):
    x, grad = random_values(np.random.default_rng(3), (2, 3, width), dtype)
    x += np.array([[mean], [0], [-mean]], dtype)
    check_norm(device, x, None, None, "layer")
    check_norm_backward(device, x, grad[0], grad, "layer")


@EVERY_NORM
def test_norms_of_rows_that_eps_dominates(device, kind):
    x, grad = random_values(np.random.default_rng(4), (2, 4, 24), FLOAT32)
    x *= np.float32([[0], [1e-3], [1], [1e-2]])
    check_norm(device, x, grad[0], None, kind, eps=0.25)
    check_norm_backward(device, x, grad[0], grad, kind, eps=0.25)


@EVERY_NORM
@pytest.mark.parametrize("width", [3, 64, 70])
def test_nan_and_infinity_stay_in_their_row_of_a_norm(device, kind, width):
    clean, grad = random_values(np.random.default_rng(5), (2, 7, width), FLOAT32)
    x, spoilt = clean.copy(), grad.copy()
    x[1, 0], x[3, -1], spoilt[5, 0] = np.nan, np.inf, np.nan
    check_norm(device, x, grad[0], grad[1], kind)
    d_x, _, d_bias = norm_gradients(device, x, None, spoilt, kind)
    expected, _, expected_bias = norm_gradients(device, clean, None, grad, kind)
    assert_same_bits(d_x[::2], expected[::2])
    assert np.isnan(d_x[[1, 5]]).all()
    assert np.isnan(d_bias[0])
    assert_same_bits(d_bias[1:], expected_bias[1:])


def activate(device, x, grad, kind, misalign=False):
    """The kernels' values and gradients, each beside the reference's."""
    (out,) = call("activation", device, [x], [like(x)], misalign, kind=kind)
    (d_x,) = call("activation_backward", device, [x, grad], [like(x)], misalign, kind=kind)
    return (out, reference.activation(x, kind)), (d_x, reference.activation_backward(x, grad, kind))


@EVERY_FLOAT
@EVERY_ACTIVATION
def test_activation(device, kind, dtype):
    rng = np.random.default_rng(6)
    for size, misalign in SIZES:
        x = (3 * rng.standard_normal(size)).astype(dtype)
        for pair in activate(device, x, random_values(rng, (size,), dtype), kind, misalign):
            assert_close(*pair, scale=0.25)


@EVERY_FLOAT
@EVERY_ACTIVATION
def test_activation_of_extremes(device, kind, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    sizes = np.array([0, 2e3, largest**0.75, largest, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    for pair in activate(device, x, np.full_like(x, 3), kind):
        assert_close(*pair, scale=0)


@FULL_FLOATS
@pytest.mark.parametrize(("kind", "start"), [("silu", -30), ("gelu", -6), ("gelu_tanh", -5)])
def test_activation_keeps_its_negative_tail(device, kind, start, dtype):
    x = np.linspace(start, -2, 200, dtype=dtype)
    for pair in activate(device, x, np.ones_like(x), kind):
        assert_close(*pair, scale=0)


def test_relu_stops_any_gradient(device):
    x = np.float32([-1, 0, -0.0, -np.inf, 1, 1, np.nan])
    grad = np.float32([np.nan, np.inf, np.nan, -np.inf, np.nan, np.inf, 2])
    assert_close(*activate(device, x, grad, "relu")[1], scale=0)


def check_rotary(x, positions, device, base=1e4, **options):
    """`x` is on the device."""
    (out,) = fill("rotary", [x, put(positions, device)], [like(x)], base=base, **options)
    # The angle is a float64, in the reference too, so its error grows with the position.
    drift = abs(np.nan_to_num(positions, posinf=0))[:, None, None] * 2.0**-48 / TOLERANCE[x.dtype]
    assert_close(out, reference.rotary(host(x), positions, base, **options), 1 + drift)


@EVERY_FLOAT
@EITHER_PAIRING
def test_rotary(device, interleaved, dtype):
    rng = np.random.default_rng(7)
    for *shape, misalign in [
        (0, 2, 8, False), (3, 0, 8, False), (3, 2, 0, False), (70, 1, 2, False), (41, 3, 6, True),
        (35, 4, 16, False), (9, 2, 24, False), (9, 8, 64, False), (9, 2, 64, True),
        (5, 3, 70, False), (5, 2, 128, False), (2, 1, 2_502, False),
    ]:  # fmt: skip
        x = place(random_values(rng, shape, dtype), device, misalign)
        for inverse in (False, True):
            positions = rng.integers(-50, 200, shape[0])
            check_rotary(x, positions, device, interleaved=interleaved, inverse=inverse)


@FULL_FLOATS
@pytest.mark.parametrize("base", [1.0, 1e4, 5e5])
def test_rotary_at_far_and_fractional_positions(device, base, dtype):
    rng = np.random.default_rng(8)
    x = put(random_values(rng, (40, 2, 16), dtype), device)
    far = rng.integers(-(10**8), 10**8, 40)
    far[0] = 2**33 + 1
    for positions in (far, far / 7, rng.uniform(-7, 7, 40), np.arange(40) * np.pi / 4):
        check_rotary(x, positions, device, base, interleaved=False, inverse=False)


@EITHER_PAIRING
@pytest.mark.parametrize("depth", [6, 32])
def test_rotary_reads_through_strides(device, interleaved, depth):
    whole = put(random_values(np.random.default_rng(9), (10, 6, depth + 4), FLOAT32), device)
    library = np if device == "cpu" else pytest.importorskip("cupy")
    for x in [
        whole[:, 2:4, :depth], whole[::-2, ::-1, 1 : depth + 1], whole.swapaxes(0, 1)[..., 4:],
        library.broadcast_to(whole[:1, :1, :depth], (5, 3, depth)),
    ]:  # fmt: skip
        check_rotary(x, np.arange(len(x)), device, interleaved=interleaved, inverse=False)


@EITHER_PAIRING
def test_nan_stays_in_its_pair_or_its_position(device, interleaved):
    x = random_values(np.random.default_rng(10), (6, 2, 10), FLOAT32)
    x[1, 0, 0] = x[2, 1, 9] = np.nan
    positions = np.array([0, 1, 2, np.nan, 4, np.inf])
    check_rotary(put(x, device), positions, device, interleaved=interleaved, inverse=False)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_reference_gives_the_known_answers_of_random123(counter, key, words):
    assert reference.philox(counter, key).tolist() == words


def check_dropout(device, x, misalign=False, **options):
    (out,) = call("dropout", device, [x], [like(x)], misalign, **options)
    assert_close(out, reference.dropout(x, **options), scale=0)


@EVERY_FLOAT
@pytest.mark.parametrize("seed", [0, 2**32 + 5, 2**64 - 1])
def test_dropout(device, seed, dtype):
    rng = np.random.default_rng(11)
    for size, misalign in SIZES:
        x = rng.uniform(1, 2, size).astype(dtype)
        for p in (0.1, 0.75):
            check_dropout(
                device, x, misalign, threshold=int(p * 2**32), scale=1 / (1 - p), seed=seed
            )


def test_dropout_at_the_edges_of_its_threshold(device):
    x = np.resize(np.float32([1, np.nan, -np.inf]), 70)
    word = int(reference.dropout_words(70, 3)[69])
    for threshold in (0, word, word + 1, 2**31, 2**32 - 1, 2**32):
        check_dropout(device, x, threshold=threshold, scale=2.0, seed=3)


def check_cross_entropy(device, logits, targets, grad=None, ignore_index=IGNORED, misalign=False):
    rows, computed = len(logits), FLOAT64 if logits.dtype == FLOAT64 else FLOAT32
    grad = (np.linspace(-1, 2, rows) if grad is None else grad).astype(computed)
    results = [((rows,), computed), ((rows, 2), computed)]
    loss, moments = call(
        "cross_entropy", device, (logits, targets), results, misalign, ignore_index=ignore_index
    )
    expected, expected_moments = reference.cross_entropy(logits, targets, ignore_index)
    assert_close(loss, expected)
    defined = ~np.isnan(expected)
    assert_close(moments[defined], expected_moments[defined])
    (out,) = call(
        "cross_entropy_backward", device, (logits, targets, moments, grad), [like(logits)],
        misalign, ignore_index=ignore_index,
    )  # fmt: skip
    # Only the target's entry is a difference. The rest keep their relative accuracy further down.
    scale = np.where(np.arange(logits.shape[1]) == targets[:, None], 1, 1e-3)
    assert_close(out, reference.cross_entropy_backward(logits, targets, grad, ignore_index), scale)


@EVERY_FLOAT
def test_cross_entropy(device, dtype):
    rng = np.random.default_rng(12)
    for rows, classes, misalign in MATRICES:
        logits = (2 * rng.standard_normal((rows, classes))).astype(dtype)
        targets = rng.integers(0, classes, rows)
        targets[1::5], targets[2::7], targets[3::7] = IGNORED, 0, classes - 1
        check_cross_entropy(device, logits, targets, misalign=misalign)


@pytest.mark.parametrize("classes", [3, 64, 3_001])
def test_cross_entropy_of_extreme_logits(device, classes):
    logits = random_values(np.random.default_rng(13), (12, classes), FLOAT32)
    logits[0] += 1e4
    logits[1] -= 1e4
    logits[2, 0] = 3e38
    logits[3, :-1] = -np.inf  # The target is all that is left.
    logits[4, -1] = -np.inf  # The target cannot be.
    logits[5] = np.linspace(-200, 200, classes)
    logits[7, 0], logits[9, 1], logits[10] = np.nan, np.inf, -np.inf
    check_cross_entropy(device, logits, np.full(12, classes - 1))


@pytest.mark.parametrize("classes", [5, 3_001])
@pytest.mark.parametrize("ignore_index", [IGNORED, 2, 2**40])
def test_ignored_and_impossible_targets(device, ignore_index, classes):
    targets = np.array([ignore_index, 1, -1, classes, ignore_index, 2**32 + 1, -(2**62), 0])
    logits = random_values(np.random.default_rng(14), (8, classes), FLOAT32)
    grad = np.ones(8)
    logits[0], grad[4] = np.nan, np.nan
    check_cross_entropy(device, logits, targets, grad, ignore_index)
