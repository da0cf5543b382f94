"""Which rows of each item its quantiles lie at. Gathering those rows gives values and gradients.

These are primitives so that ranks are worked out in 64 bits, which JAX may not have.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import FLOAT64, INT64, is_float
from ragged._primitives.base import Outputs, Primitive
from ragged.kernels.interface import Array, Kernels

# Hyndman and Fan's alpha and beta, for the methods that they define by those.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# These pick one element. The others lie between two.
PICKING_METHODS = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *PICKING_METHODS)
# Each selection reads the keys again, so for more quantiles than this one sort is quicker.
_MOST_SELECTIONS = 4
_ZERO = np.zeros((), INT64)


def _rank(method: str, count: Array, q: Array) -> Array:
    """The fractional rank of each quantile among `count` numbers. It rounds as NumPy's does."""
    xp = namespace(count)
    match method:
        case "linear":
            return (count - 1) * q
        case "lower" | "higher" | "nearest":
            return {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}[method](
                (count - 1) * q
            )
        case "midpoint":
            return (xp.floor((count - 1) * q) + xp.ceil((count - 1) * q)) / 2
        case "inverted_cdf":
            return xp.ceil(count * q - 1)
        case "averaged_inverted_cdf":
            return count * q - 1
        case "closest_observation":  # Ties go to an even rank, counted from 1.
            return xp.rint(count * q) - 1
    alpha, beta = _PLOTTING_POSITIONS[method]
    return count * q + (alpha + q * (1 - alpha - beta)) - 1


def _fill_ranks(method: str, q: Sequence[float], count: Array, ranks: Array, shares: Array) -> None:
    xp, last = namespace(count), count - 1
    if method == "median":
        ranks[0, 0], ranks[1, 0], shares[0] = last >> 1, count >> 1, last & 1
        shares *= 0.5
        return
    levels = xp.empty((len(q), 1), dtype=FLOAT64)
    for place, level in enumerate(q):  # A CUDA graph could not hold an upload.
        levels[place].fill(level)
    rank = _rank(method, count.astype(FLOAT64), levels)
    below = xp.floor(rank)
    is_averaged = method == "averaged_inverted_cdf"
    shares[...] = xp.where(rank == below, 0.5, 1) if is_averaged else rank - below
    below = below.astype(INT64)
    for side in range(len(ranks)):
        xp.minimum(xp.maximum(below + side, 0), last, out=ranks[side])


def _nan_counts(keys: Array, offsets: Array) -> Array | int:
    if not is_float(keys.dtype):
        return 0
    return _primitives.segment_reduce.directly(keys[:, None], offsets, "count_nan", _ZERO)[:, 0]


def _sorted_rows(keys: Array, offsets: Array) -> Array:
    """The rows in sorted order, item by item."""
    (places,) = _primitives.segment_sort(keys, offsets, indices=True, descending=False)
    return places + _primitives.repeat(offsets[:-1, None], offsets, len(keys))[:, 0]


def _at(vector: Array, index: Array) -> Array:
    return _primitives.gather(vector[:, None], index.reshape(-1))[0].reshape(index.shape)


class _QuantileRows(Primitive):
    """Gives `rows` (1 or 2, Q, B), the second row's share of each quantile, and `is_empty` (B,).

    An item with a NaN gets a row that holds one, unless `skips_nan`. An empty item gets any row.
    """

    differentiable = ()

    def outputs(
        self, keys: Array, offsets: Array, *, q: Any, method: str, **options: Any
    ) -> Outputs:
        sizes = (len(q), offsets.size - 1)
        return [
            ((1 if method in PICKING_METHODS else 2, *sizes), INT64),
            (sizes, options["dtype"]),
            (sizes[1:], np.dtype(bool)),
        ]

    def forward(
        self, kernels: Kernels, *arrays: Array, q: Sequence[float], method: str, skips_nan: bool,
        **_: Any,
    ) -> None:  # fmt: skip
        keys, offsets, rows, shares, is_empty = arrays
        with device_guard(keys):
            count = offsets[1:] - offsets[:-1]
            count -= _nan_counts(keys, offsets) if skips_nan else 0
            is_empty[...] = count == 0
            ranks = kernels.empty(rows.shape, INT64, rows)
            _fill_ranks(method, q, namespace(keys).maximum(count, 1, out=count), ranks, shares)
            if len(q) <= _MOST_SELECTIONS:
                shape = (len(rows) * len(q), len(count))
                arrays = (keys, offsets, ranks.reshape(shape), rows.reshape(shape))
                return kernels.segment_select(*arrays, nan_wins=not skips_nan)
            if not skips_nan:
                ranks += (count - 1 - ranks) * (_nan_counts(keys, offsets) > 0)
            rows[...] = _at(_sorted_rows(keys, offsets), ranks + offsets[:-1])


class _WeightedQuantileRows(Primitive):
    """`rows` and `is_empty` as above, for "inverted_cdf". A weight of 0 hides its key."""

    differentiable = ()

    def outputs(self, keys: Array, offsets: Array, weights: Array, *, q: Any, **_: Any) -> Outputs:
        items = offsets.size - 1
        return [((1, len(q), items), INT64), ((items,), np.dtype(bool))]

    def forward(
        self, kernels: Kernels, *arrays: Array, q: Sequence[float], skips_nan: bool
    ) -> None:
        keys, offsets, weights, rows, is_empty = arrays
        xp = namespace(keys)
        with device_guard(keys):
            order, last = _sorted_rows(keys, offsets), offsets[1:] - 1
            weights = xp.where(keys == keys, weights, 0) if skips_nan else weights
            weights = _at(weights.astype(FLOAT64), order)[:, None]
            (running,) = _primitives.segment_scan(weights, offsets, op="sum", dtype=FLOAT64)
            totals = _at(running[:, 0], last)
            is_empty[...] = (totals == 0) | (last < offsets[:-1])
            totals = xp.where(is_empty, 1, totals)[:, None]
            cdf = running / _primitives.repeat(totals, offsets, len(keys))
            # The first row that has weight and reaches q. Rounding may leave even the last short.
            weighs, numbers = weights > 0, xp.arange(len(keys), dtype=INT64)[:, None]
            extreme = _primitives.segment_reduce.directly
            final = extreme(xp.where(weighs, numbers, 0), offsets, "max", _ZERO)
            nans = 0 if skips_nan else _nan_counts(keys, offsets)
            for place, level in enumerate(q):
                reaching = xp.where(weighs & (cdf >= level), numbers, len(keys))
                first = xp.minimum(extreme(reaching, offsets, "min", _ZERO), final)[:, 0]
                rows[0, place] = _at(order, first + (last - first) * (nans > 0))


quantile_rows = _QuantileRows()
weighted_quantile_rows = _WeightedQuantileRows()
