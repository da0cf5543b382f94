"""The checks of `sweep` for norms, activations, rotary, dropout and cross-entropy."""

import itertools

import numpy as np

from ragged.kernels.cpu import api as cpu
from tests.kernels.cpu.guarded import FEATURES, assert_close, guarded, output, random_values
from tests.support import reference_layers as reference

WIDTHS = [*FEATURES, 384, 5000]


def check_norms(rng, dtype):
    for features, kind in itertools.product(WIDTHS, ["layer", "rms", "l2"]):
        shape, options = (rng.choice([1, 5, 19, 150]), features), {"kind": kind, "eps": 1e-5}
        x = guarded(
            rng, rng.normal(rng.choice([0, 4, 1000], (shape[0], 1)), 8, shape).astype(dtype)
        )
        weight, bias = (random_values(rng, features, dtype) for _ in range(2))
        for affine in itertools.product([weight, None], [bias, None]):
            out = output(rng, shape, dtype)
            cpu.norm(x, *affine, out, **options)
            assert_close(out, reference.norm(x, *affine, **options), ulps=4, scale=4)

        grad, divisor = (
            random_values(rng, shape, dtype),
            reference.centered_and_divisor(x, **options)[1],
        )
        for given in (weight, None):
            sums = [None if given is None else output(rng, (features,), dtype) for _ in range(2)]
            d_x = output(rng, shape, dtype)
            cpu.norm_backward(x, given, grad, d_x, *sums, **options)
            expected, *expected_sums = reference.norm_backward(x, given, grad, **options)
            assert_close(d_x, expected, ulps=4, scale=16 / divisor)
            for total, wanted in zip(sums, expected_sums, strict=True):
                if total is not None:
                    assert_close(total, wanted, ulps=4, scale=8 * len(x) ** 0.5)


def check_activations(rng, dtype):
    """Errors are relative, down to where an exponential leaves the normal numbers."""
    double = dtype.itemsize == 8
    reaches = {"relu": (9, 9), "silu": (87, 700), "gelu": (12.5, 37), "gelu_tanh": (9.9, 21)}
    for kind, reach in reaches.items():
        points = np.linspace(-reach[double], reach[double], 20_001)
        points = np.concatenate([points, [np.nan, np.inf, -np.inf, 1e-30, -6e4]])
        for x in (guarded(rng, points.astype(dtype)), random_values(rng, 3, dtype)):
            exact, grad = x.astype(np.float64), random_values(rng, x.shape, dtype)
            out, d_x = output(rng, x.shape, dtype), output(rng, x.shape, dtype)
            cpu.activation(x, out, kind=kind)
            cpu.activation_backward(x, grad, d_x, kind=kind)
            # Rounding an exponent costs as many ulps as it is large. In float64 that of erfc, in
            # the reference, is rounded too.
            below = np.clip(np.nan_to_num(-exact), 0, reach[double])
            exponents = {"gelu_tanh": 1.6 * below + 0.072 * below**3, "gelu": double * below**2 / 4}
            conditioning, ulps = exponents.get(kind, 0), 6 if kind == "gelu" else 4
            expected = reference.activation(x, kind)
            assert_close(
                out, expected, ulps=ulps, scale=conditioning * np.nan_to_num(abs(expected))
            )
            expected = reference.activation_backward(x, grad, kind)
            near_a_root = (abs(exact + 1) < 1) * abs(grad.astype(np.float64)) / 8
            assert_close(d_x, expected, ulps=6, scale=conditioning * abs(expected) + near_a_root)


def check_rotary(rng, dtype):
    for pairs, interleaved in itertools.product([1, 3, 5, 8, 12, 16, 35, 64], [False, True]):
        rows, heads = rng.integers(1, 20), rng.integers(1, 4)
        x = random_values(rng, (rows, heads, 2 * pairs), dtype)[:: rng.choice([-1, 1]), ::-1]
        positions = guarded(rng, rng.uniform(-300, 300, rows).astype(rng.choice(["i8", "f8"])))
        options = {"base": 1e4, "interleaved": interleaved, "inverse": rng.random() < 0.5}
        out = output(rng, x.shape, dtype)
        cpu.rotary(x, positions, out, **options)
        angle = abs(positions)[:, None, None] if dtype.itemsize == 8 else 0  # It is a float64.
        assert_close(out, reference.rotary(x, positions, **options), ulps=4, scale=4 + 2 * angle)


def check_dropout(rng, dtype):
    for size in [*WIDTHS, 127, 128, 129]:
        x, out = random_values(rng, size, dtype, special=True), output(rng, (size,), dtype)
        threshold, seed = int(rng.integers(2**32)), int.from_bytes(rng.bytes(8))
        cpu.dropout(x, out, threshold=threshold, scale=1.3, seed=seed)
        assert_close(out, reference.dropout(x, threshold, 1.3, seed), ulps=1)


def check_losses(rng, dtype):
    computed = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    for classes in WIDTHS:
        rows = rng.integers(1, 40)
        logits = random_values(rng, (rows, classes), dtype, special=rng.random() < 0.5)
        targets = rng.choice(
            [-1, -2, classes, 0, classes - 1, *rng.integers(classes, size=5)], rows
        )
        targets, grad = guarded(rng, targets), random_values(rng, rows, computed)
        loss, moments = output(rng, (rows,), computed), output(rng, (rows, 2), computed)
        cpu.cross_entropy(logits, targets, loss, moments, ignore_index=-1)
        assert_close(loss, reference.cross_entropy(logits, targets, -1)[0], ulps=4, scale=1)
        out = output(rng, logits.shape, dtype)
        cpu.cross_entropy_backward(logits, targets, moments, grad, out, ignore_index=-1)
        expected = reference.cross_entropy_backward(logits, targets, grad, -1)
        subtracted = (np.arange(classes) == targets[:, None]) * abs(grad)[:, None]
        assert_close(out, expected, ulps=16, scale=subtracted)
