"""What each operation means: a float64 loop over items, sharing no code with the library."""

import math
import warnings

import numpy as np

FLOAT_NAMES = ("float16", "bfloat16", "float32", "float64")


def widen(a):
    """Floats as float64. Integers stay exact."""
    return a.astype(np.float64) if a.dtype.name in FLOAT_NAMES else a


def quietly(function):
    def quiet(*args, **options):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return function(*args, **options)

    return quiet


@quietly
def logsumexp(a, axis=None, keepdims=False):
    a = a.astype(np.float64)
    top = a.max(axis=axis, keepdims=True, initial=-np.inf)
    pivot = np.where(np.isfinite(top), top, 0)
    total = np.log(np.exp(a - pivot).sum(axis=axis, keepdims=True)) + pivot
    return total if keepdims else total.squeeze(axis)


@quietly
def reduce(op, item, axis, keepdims=False, **options):
    """NumPy's reduction of one dense array, and the library's answer where NumPy has none."""
    a = np.asfortranarray(widen(item))  # NumPy sums pairwise only along a contiguous axis.
    if op == "logsumexp":
        return logsumexp(a, axis, keepdims)
    if op in ("min", "max"):
        if a.dtype.kind == "f":
            least, greatest = -np.inf, np.inf
        elif a.dtype.kind == "b":
            least, greatest = False, True
        else:
            least, greatest = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
        options["initial"] = greatest if op == "min" else least
    if op in ("argmin", "argmax") and (a.size if axis is None else a.shape[axis]) == 0:
        return np.full(np.shape(a.sum(axis=axis, keepdims=keepdims)), -1)
    return np.asarray(getattr(np, op)(a, axis=axis, keepdims=keepdims, **options))


@quietly
def softmax(item, axis, log=False):
    a = item.astype(np.float64)
    shifted = a - a.max(axis=axis, keepdims=True, initial=-np.inf)
    logs = shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return logs if log else np.exp(logs)


def pad(items, width, features, dtype, fill, side):
    padded = np.full((len(items), width, *features), fill, dtype)
    for row, item in zip(padded, items, strict=True):
        kept = item[:width]
        start = width - len(kept) if side == "left" else 0
        row[start : start + len(kept)] = kept
    return padded


@quietly
def layer_norm(item, weight, bias, eps):
    a = widen(item)
    normal = (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + eps)
    return normal * (1 if weight is None else widen(weight)) + (0 if bias is None else widen(bias))


def gelu(item, approximate):
    a = widen(item)
    if approximate:
        return a / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3)))
    return a / 2 * np.vectorize(math.erfc, otypes=[float])(-a / math.sqrt(2))


def visible(queries, keys, causal=False, window=None):
    """The (queries, keys) mask of one item."""
    position = np.arange(queries)[:, None] + (0 if causal == "top_left" else keys - queries)
    ahead = np.arange(keys) - position
    left, right = (math.inf if side is None else side for side in window or (None, None))
    return (-ahead <= left) & (ahead <= (0 if causal else right))


@quietly
def attention(q, k, v, causal=False, window=None, scale=None):
    """One item's output (Lq, H, Dv) and lse (Lq, H)."""
    group = q.shape[1] // k.shape[1]
    q = widen(q).swapaxes(0, 1)
    k, v = (np.repeat(widen(a), group, axis=1).swapaxes(0, 1) for a in (k, v))
    scores = q @ k.mT * (q.shape[2] ** -0.5 if scale is None else scale)
    mask = visible(q.shape[1], k.shape[1], causal, window)
    scores = np.where(mask, scores, -np.inf)
    weights = np.where(mask.any(axis=1, keepdims=True), softmax(scores, -1), 0)
    return (weights @ v).swapaxes(0, 1), logsumexp(scores, -1).T


def shifted(values, offsets, shifts, *, fill, reverse):
    """`Kernels.segment_shift`, in Python's integers."""
    out = values.copy()
    for item, by in enumerate(np.broadcast_to(shifts, len(offsets) - 1).tolist()):
        rows, by = out[offsets[item] : offsets[item + 1]], -by if reverse else by
        rows[...] = np.roll(rows, by % max(len(rows), 1), axis=0)
        if fill is not None:
            rows[slice(by) if by >= 0 else slice(by, None)] = fill
    return out
