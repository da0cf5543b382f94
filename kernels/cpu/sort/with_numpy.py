"""Sort items of 64-bit keys by NumPy's vectorised quicksort, which beats a long radix sort."""

import math

import numpy as np

from ...interface import Array
from ...threads import get_num_threads, run_parts
from ..common.launch import PARTS_PER_THREAD

_SAMPLE_ROWS = 64
_THREE_DIGITS = 1 << 33
# The Python around an item holds the GIL for about as long as it takes to sort so many keys.
_ROWS_PER_THREAD = 512


def suits_numpy(keys: Array, rows: int, items: int) -> bool:
    """For `items` of so many `rows` in all. Integers that lie close together take few passes."""
    if keys.itemsize != 8 or rows < _ROWS_PER_THREAD * (get_num_threads() - 1) * items:
        return False
    sample = keys[:: max(keys.size // _SAMPLE_ROWS, 1)].tolist()
    return bool(keys.dtype.kind == "f" or max(sample) - min(sample) >= _THREE_DIGITS)


def sort_with_numpy(
    keys: Array, offsets: Array, chosen: Array, out: Array, descending: bool
) -> None:
    starts, stops = offsets[chosen].tolist(), offsets[chosen + 1].tolist()
    parts = min(len(chosen), (get_num_threads() - 1) * PARTS_PER_THREAD + 1)

    def run_part(part: int) -> int:
        for start, stop in zip(starts[part::parts], stops[part::parts], strict=True):
            _sort(keys[start:stop], out[start:stop], descending)
        return 0

    run_parts(run_part, parts)


def _sort(keys: Array, out: Array, descending: bool) -> None:
    """NumPy's sort is not stable. Only zeros and NaNs can tell, so those are written again."""
    ordered = keys.copy() if descending else out
    if descending:
        keys = keys[::-1]
    else:
        ordered[...] = keys
    ordered.sort()
    if keys.dtype.kind == "f":
        if math.isnan(ordered[-1]):
            nans = keys[np.isnan(keys)]
            ordered[-nans.size :] = nans
        first = ordered.searchsorted(0.0)
        if first < ordered.size and ordered[first] == 0:
            zeros = keys[keys == 0]
            ordered[first : first + zeros.size] = zeros
    if descending:
        out[...] = ordered[::-1]
