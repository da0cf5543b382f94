"""Each job on lists as a user would write it in Numba: a plain loop over the offsets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import prange

from benchmarks.harness import Contender

# As Numba's performance tips advise, but for the assumption that no number is NaN or infinite.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "afn"},
    "error_model": "numpy",
    "parallel": numba.config.NUMBA_NUM_THREADS > 1,
}


def entry(loop: Callable[..., Any], *arguments: Any) -> dict[str, Callable[[], Contender]]:
    """A race's entry. A ragged argument is passed as its values and offsets."""
    plain: list[Any] = []
    for a in arguments:
        plain += [a.values, a.offsets] if hasattr(a, "offsets") else [a]
    return {"a Numba loop": lambda: Contender(partial(numba.njit(**_OPTIONS)(loop), *plain))}


def sum_of_scalars(values: Any, offsets: Any) -> Any:
    out = np.empty(len(offsets) - 1, values.dtype)
    for i in prange(len(out)):
        total = np.float32(0)
        for value in values[offsets[i] : offsets[i + 1]]:
            total += value
        out[i] = total
    return out


def sum_of_rows(values: Any, offsets: Any) -> Any:
    out = np.zeros((len(offsets) - 1, values.shape[1]), values.dtype)
    for i in prange(len(out)):
        for t in range(offsets[i], offsets[i + 1]):
            for j in range(values.shape[1]):
                out[i, j] += values[t, j]
    return out


def prod(values: Any, offsets: Any) -> Any:
    out = np.empty(len(offsets) - 1, values.dtype)
    for i in prange(len(out)):
        product = np.float32(1)
        for value in values[offsets[i] : offsets[i + 1]]:
            product *= value
        out[i] = product
    return out


def softmax_of_scalars(values: Any, offsets: Any) -> Any:
    out = np.empty_like(values)
    for i in prange(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        largest, total = np.float32(-np.inf), np.float32(0)
        for t in range(start, stop):
            largest = max(largest, values[t])
        for t in range(start, stop):
            out[t] = weight = np.exp(values[t] - largest)
            total += weight
        for t in range(start, stop):
            out[t] /= total
    return out


def softmax_of_rows(values: Any, offsets: Any) -> Any:
    out, width = np.empty_like(values), values.shape[1]
    for i in prange(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        largest, total = np.full(width, -np.inf, values.dtype), np.zeros(width, values.dtype)
        for t in range(start, stop):
            for j in range(width):
                largest[j] = max(largest[j], values[t, j])
        for t in range(start, stop):
            for j in range(width):
                out[t, j] = weight = np.exp(values[t, j] - largest[j])
                total[j] += weight
        for t in range(start, stop):
            for j in range(width):
                out[t, j] /= total[j]
    return out


def nanmean(values: Any, offsets: Any) -> Any:
    out = np.empty(len(offsets) - 1, values.dtype)
    for i in prange(len(out)):
        out[i] = np.nanmean(values[offsets[i] : offsets[i + 1]])
    return out


def median(values: Any, offsets: Any) -> Any:
    out = np.empty(len(offsets) - 1, values.dtype)
    for i in prange(len(out)):
        out[i] = np.median(values[offsets[i] : offsets[i + 1]])
    return out


def sort(values: Any, offsets: Any) -> Any:
    out = values.copy()
    for i in prange(len(offsets) - 1):
        out[offsets[i] : offsets[i + 1]].sort()
    return out


def unique(values: Any, offsets: Any) -> Any:
    out, new_offsets = np.empty_like(values), np.zeros_like(offsets)
    for i in range(len(offsets) - 1):
        found = np.unique(values[offsets[i] : offsets[i + 1]])
        new_offsets[i + 1] = new_offsets[i] + len(found)
        out[new_offsets[i] : new_offsets[i + 1]] = found
    return out[: new_offsets[-1]]


def masked(values: Any, offsets: Any, mask: Any) -> Any:
    out, new_offsets, kept = np.empty_like(values), np.zeros_like(offsets), 0
    for i in range(len(offsets) - 1):
        for t in range(offsets[i], offsets[i + 1]):
            if mask[t]:
                out[kept] = values[t]
                kept += 1
        new_offsets[i + 1] = kept
    return out[:kept]


def sliced(values: Any, offsets: Any, start: int, stop: int) -> Any:
    out, new_offsets, kept = np.empty_like(values), np.zeros_like(offsets), 0
    for i in range(len(offsets) - 1):
        for t in range(offsets[i] + start, min(offsets[i] + stop, offsets[i + 1])):
            out[kept] = values[t]
            kept += 1
        new_offsets[i + 1] = kept
    return out[:kept]


def combinations(values: Any, offsets: Any, n: int) -> Any:
    """Pairs or triples, as a row for each member."""
    lengths = np.diff(offsets)
    counts = lengths * (lengths - 1) // 2
    ends = np.cumsum(counts if n == 2 else counts * (lengths - 2) // 3)
    out = np.empty((n, ends[-1]), values.dtype)
    for i in prange(len(ends)):
        place, stop = ends[i - 1] if i else 0, offsets[i + 1]
        for a in range(offsets[i], stop):
            for b in range(a + 1, stop):
                if n == 2:
                    out[0, place], out[1, place] = values[a], values[b]
                    place += 1
                    continue
                for c in range(b + 1, stop):
                    out[0, place], out[1, place], out[2, place] = values[a], values[b], values[c]
                    place += 1
    return out


def as_of(times: Any, offsets: Any, asked: Any, asked_offsets: Any) -> Any:
    """Both sides are sorted, so one pass merges them."""
    out = np.empty(len(asked), np.int64)
    for i in prange(len(offsets) - 1):
        t, stop = offsets[i], offsets[i + 1]
        for a in range(asked_offsets[i], asked_offsets[i + 1]):
            while t < stop and times[t] <= asked[a]:
                t += 1
            out[a] = t - offsets[i] - 1
    return out


def rolling_mean(values: Any, offsets: Any, window: int) -> Any:
    """Of whole windows, by a running sum in float64."""
    ends = np.cumsum(np.maximum(np.diff(offsets) - window + 1, 0))
    out = np.empty(ends[-1], values.dtype)
    for i in prange(len(ends)):
        item, place, total = values[offsets[i] : offsets[i + 1]], ends[i - 1] if i else 0, 0.0
        for t in range(len(item)):
            total += item[t]
            if t >= window - 1:
                out[place] = total / window
                total -= item[t - window + 1]
                place += 1
    return out


def cummax_of_scalars(values: Any, offsets: Any) -> Any:
    out = np.empty_like(values)
    for i in prange(len(offsets) - 1):
        largest = np.float32(-np.inf)
        for t in range(offsets[i], offsets[i + 1]):
            out[t] = largest = max(largest, values[t])
    return out


def cummax_of_rows(values: Any, offsets: Any) -> Any:
    out = np.empty_like(values)
    for i in prange(len(offsets) - 1):
        largest = np.full(values.shape[1], -np.inf, values.dtype)
        for t in range(offsets[i], offsets[i + 1]):
            for j in range(len(largest)):
                out[t, j] = largest[j] = max(largest[j], values[t, j])
    return out


def linear_scan_of_scalars(a: Any, values: Any, offsets: Any) -> Any:
    out = np.empty_like(values)
    for i in prange(len(offsets) - 1):
        h = np.float32(0)
        for t in range(offsets[i], offsets[i + 1]):
            out[t] = h = a[t] * h + values[t]
    return out


def linear_scan_of_rows(a: Any, values: Any, offsets: Any) -> Any:
    out = np.empty_like(values)
    for i in prange(len(offsets) - 1):
        h = np.zeros(values.shape[1], values.dtype)
        for t in range(offsets[i], offsets[i + 1]):
            for j in range(len(h)):
                out[t, j] = h[j] = a[t, j] * h[j] + values[t, j]
    return out
