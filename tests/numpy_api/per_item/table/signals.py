"""Recurrences, windows and sampled signals."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ragged
from tests.numpy_api.per_item.entries import (
    BOOL,
    FLOAT_ONLY,
    INT64,
    UINT8,
    Call,
    Entry,
    per_item,
    rows,
    shared,
)
from tests.support import FLOAT32, FLOAT64


def loop(a, b, initial=0, reverse=False):
    a, b = np.broadcast_arrays(a, b)
    out, h = np.empty(b.shape, b.dtype if b.dtype.kind == "f" else float), np.float64(initial)
    for t in range(len(b))[:: -1 if reverse else 1]:
        out[t] = h = a[t] * h + b[t]
    return out


def rising(a):
    return np.cumsum(abs(a) + 1, 0, a.dtype)


def nothing_from_nothing(function, mode):
    return lambda a, v: function(a, v, mode) if len(a) and len(v) else a[:0]


def accumulated(ufunc, **options):
    return Entry(Call(ufunc.accumulate, axis=1), **options)


PAIRS = {
    "by a vector": (rows(), shared(4)),
    "of a vector": (shared(4), rows()),
    "item by item": (rows(), rows(own_lengths=True)),
}
TIMES = rows(finite=True, prepare=rising)

TABLE = {
    "cummax": Entry(lambda x: ragged.cummax(x, 1), np.maximum.accumulate, dtypes=(FLOAT32, UINT8)),
    "cummin": Entry(
        lambda x: ragged.cummin(x, 1),
        np.minimum.accumulate,
        operands=(rows(2, 4),),
        dtypes=FLOAT_ONLY,
    ),
    "maximum.accumulate": accumulated(np.maximum),
    **{
        f"{f.__name__}.accumulate": accumulated(f, dtypes=FLOAT_ONLY, specials=specials)
        for f, specials in [
            *((f, (np.nan, np.inf, -np.inf)) for f in (np.minimum, np.fmax, np.fmin, np.subtract)),
            (np.logaddexp, (np.inf, -np.inf, -1e30, 1e3)),
            (np.logaddexp2, (np.nan, -np.inf)),
        ]
    },
    **{
        f"{f.__name__}.accumulate": accumulated(f, dtypes=(BOOL, FLOAT32))
        for f in (np.logical_and, np.logical_or, np.logical_xor)
    },
    **{
        f"{f.__name__}.accumulate": accumulated(f, dtypes=(UINT8,))
        for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    },
    "subtract.accumulate of integers": accumulated(np.subtract, dtypes=(INT64, UINT8)),
    "linear_scan": Entry(ragged.linear_scan, loop, operands=(rows(), rows()), scale=40),
    "linear_scan by a number": Entry(lambda b: ragged.linear_scan(0.5, b), lambda b: loop(0.5, b)),
    "linear_scan in reverse": Entry(
        lambda a, b, h: ragged.linear_scan(a, b, initial=h, reverse=True),
        lambda a, b, h: loop(a, b, h, reverse=True),
        operands=(rows(1, 1), rows(2, 4), per_item(2, 4)),
        dtypes=FLOAT_ONLY,
    ),
    "linear_scan by item and feature": Entry(
        ragged.linear_scan, loop, operands=(per_item(1, 1, 4), rows(2, 4)), dtypes=FLOAT_ONLY
    ),
    "linear_scan of features": Entry(
        lambda a, b: ragged.linear_scan(a, b, 2),
        lambda a, b: loop(a[:, None], b.T).T,
        operands=(shared(3), rows(3)),
        dtypes=FLOAT_ONLY,
    ),
    "sliding_window_view": Entry(
        lambda x: ragged.sliding_window_view(x, (3, 2), (1, 2)),
        lambda a: sliding_window_view(a, (3, 2), (0, 1)),
        operands=(rows(3),),
        shortest=3,
        empty=lambda a: np.empty((0, 2, 3, 2)),
    ),
    **{
        f"{f.__name__} {pair}, {mode}": Entry(
            Call(f, mode), nothing_from_nothing(f, mode), operands=operands
        )
        for f in (np.convolve, np.correlate)
        for mode in ("full", "same", "valid")
        for pair, operands in PAIRS.items()
    },
    "convolve narrow integers": Entry(
        lambda x, v: np.convolve(x * 50, v) if x.dtype == UINT8 else np.convolve(x, v),
        lambda a, v: nothing_from_nothing(np.convolve, "full")(
            a * 50 if a.dtype == UINT8 else a, v
        ),
        operands=PAIRS["by a vector"],
        dtypes=(UINT8, BOOL),
    ),
    "gradient": Entry(
        Call(np.gradient, 0.5, axis=1), operands=(rows(2),), shortest=2, empty=np.nan
    ),
    **{
        f"gradient {name} to order {order}": Entry(
            Call(np.gradient, axis=1, edge_order=order),
            operands=operands,
            shortest=order + 1,
            empty=np.nan,
        )
        for name, operands, order in [
            ("of even samples", (rows(),), 2),
            ("by coordinates", (rows(2), TIMES), 1),
            ("by coordinates", (rows(2), TIMES), 2),
        ]
    },
    "trapezoid": Entry(Call(np.trapezoid, dx=0.5, axis=1), operands=(rows(2),)),
    "trapezoid by coordinates": Entry(Call(np.trapezoid, axis=1), operands=(rows(2), rows())),
    "unwrap": Entry(Call(np.unwrap, axis=1, period=2), operands=(rows(2),)),
    "unwrap by an odd period": Entry(Call(np.unwrap, 2, axis=1, period=3)),
    "unwrap angles": Entry(Call(np.unwrap), dtypes=(FLOAT64, INT64)),
    "ediff1d": Entry(Call(np.ediff1d, [7, 8], 9), operands=(rows(2),), flat=True),
    "diff with ends": Entry(
        lambda x, a, b: np.diff(x, 2, 1, a, b),
        lambda x, a, b: np.diff(x, 2, 0, a, b),
        operands=(rows(), per_item(1), rows(own_lengths=True)),
    ),
    "polyval": Entry(Call(np.polyval), operands=(shared(3), rows(2))),
    "polyval item by item": Entry(
        Call(np.polyval), operands=(rows(finite=True), rows(2, own_lengths=True))
    ),
    "polyval of a vector": Entry(Call(np.polyval), operands=(rows(), shared(3))),
    "vander": Entry(Call(np.vander, 4)),
}
