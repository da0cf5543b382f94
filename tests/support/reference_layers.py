"""The row-wise layers and their gradients, in plain float64 NumPy."""

import math

import numpy as np

from tests.support.reference import quietly, softmax, widen


def centered_and_divisor(x, kind, eps):
    """The numerator and the denominator of each normalised row."""
    a = widen(x)
    if kind == "layer":
        a = a - a.mean(-1, keepdims=True)
        a = a - a.mean(-1, keepdims=True)  # What rounding left of a large mean.
    squares = (a * a).sum(-1, keepdims=True)
    if kind == "l2":
        return a, np.maximum(np.sqrt(squares), eps)
    return a, np.sqrt(squares / a.shape[-1] + eps)


@quietly
def norm(x, weight, bias, kind, eps):
    normal = np.divide(*centered_and_divisor(x, kind, eps))
    return normal * (1 if weight is None else widen(weight)) + (0 if bias is None else widen(bias))


@quietly
def norm_backward(x, weight, grad, kind, eps):
    """The gradients of x (N, F), of the weight and of the bias."""
    centered, divisor = centered_and_divisor(x, kind, eps)
    normal, grad = centered / divisor, widen(grad)
    d_normal = grad * (1 if weight is None else widen(weight))
    along = (d_normal * normal).sum(-1, keepdims=True)
    if kind == "l2":
        along = np.where(np.linalg.norm(centered, axis=-1, keepdims=True) < eps, 0, along)
    else:
        along = along / x.shape[-1]
    if kind == "layer":
        d_normal = d_normal - d_normal.mean(-1, keepdims=True)
    # NumPy sums pairwise only along a contiguous axis.
    sums = (np.asfortranarray(terms).sum(0) for terms in (grad * normal, grad))
    return (d_normal - normal * along) / divisor, *sums


def _gate(a, kind):
    """Each smooth activation is `a` times a distribution function: that, and its density."""
    if kind == "gelu":
        chance = np.vectorize(math.erfc, otypes=[float])(-a / math.sqrt(2)) / 2
        return chance, np.exp(-a * a / 2) / math.sqrt(2 * math.pi)
    inner, inner_slope = a, 1
    if kind == "gelu_tanh":  # (1 + tanh(u)) / 2 is the logistic function of 2u.
        factor = 2 * math.sqrt(2 / math.pi)
        inner, inner_slope = factor * (a + 0.044715 * a**3), factor * (1 + 3 * 0.044715 * a**2)
    chance = 1 / (1 + np.exp(-inner))
    return chance, inner_slope * chance / (1 + np.exp(inner))


# From here on, a smooth activation is ReLU to the last bit of a float64.
_FAR = 1e3


@quietly
def activation(x, kind):
    a = widen(x)
    relu = np.where(a <= 0, 0, a)
    return relu if kind == "relu" else np.where(abs(a) > _FAR, relu, a * _gate(a, kind)[0])


@quietly
def activation_backward(x, grad, kind):
    a = widen(x)
    if kind == "relu":
        return np.where(a <= 0, 0, widen(grad))
    chance, density = _gate(a, kind)
    return widen(grad) * np.where(abs(a) > _FAR, a > 0, chance + a * density)


@quietly
def rotary(x, positions, base, interleaved, inverse=False):
    """x is (N, H, D), and positions (N,)."""
    a, half = widen(x), x.shape[-1] // 2
    angles = positions[:, None, None] * base ** (-np.arange(half) / half) * (-1 if inverse else 1)
    first, second = np.s_[..., :half], np.s_[..., half:]
    if interleaved:
        first, second = np.s_[..., 0::2], np.s_[..., 1::2]
    out = np.empty(a.shape)
    out[first] = a[first] * np.cos(angles) - a[second] * np.sin(angles)
    out[second] = a[second] * np.cos(angles) + a[first] * np.sin(angles)
    return out


def philox(counter, key):
    """Philox4x32-10: four words from four and two. Each word is an int, or an array of them."""
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    k0, k1 = key
    low = 0xFFFFFFFF
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & low, (p0 >> 32) ^ c3 ^ k1, p0 & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return np.stack([c0, c1, c2, c3], axis=-1)


def dropout_words(size, seed):
    """The random word of each of `size` elements."""
    high, low = np.divmod(np.arange((size + 3) // 4), 2**32)
    return philox((low, high, 0, 0), (seed % 2**32, seed >> 32)).ravel()[:size]


@quietly
def dropout(x, threshold, scale, seed):
    return np.where(dropout_words(x.size, seed).reshape(x.shape) < threshold, 0, widen(x) * scale)


def _one_hot(logits, targets):
    return np.arange(logits.shape[1]) == targets[:, None]


@quietly
def cross_entropy(logits, targets, ignore_index):
    """Each row's loss (N,), and its moments (N, 2)."""
    a, chosen = widen(logits), _one_hot(logits, targets)
    peak = a.max(1, keepdims=True)
    moments = np.hstack([peak, np.log(np.exp(a - peak).sum(1, keepdims=True))])
    loss = -np.where(chosen, softmax(a, 1, log=True), 0).sum(1)
    loss[~chosen.any(1)] = np.nan
    loss[targets == ignore_index] = moments[targets == ignore_index] = 0
    return loss, moments


@quietly
def cross_entropy_backward(logits, targets, grad, ignore_index):
    chosen = _one_hot(logits, targets)
    out = widen(grad)[:, None] * (softmax(logits, 1) - chosen)
    out[~chosen.any(1)] = np.nan
    out[targets == ignore_index] = 0
    return out
