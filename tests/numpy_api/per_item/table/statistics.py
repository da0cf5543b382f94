"""Quantiles, partitions, reductions that skip elements, moments, and `reduce` of ufuncs."""

import numpy as np

from ragged._primitives.quantiles import METHODS
from tests.numpy_api.per_item.entries import BOOL, FLOAT_ONLY, INT64, UINT8, Call, Entry, rows

MASKED = (rows(), rows(dtype=BOOL))
WEIGHTED = (rows(), rows(finite=True, prepare=lambda a: abs(a) + (np.arange(len(a)) % 3 == 0)))
PAIRS = (rows(), rows())
LEVELS = [0, 0.1, 0.25, 0.5, 0.75, 1]


def masked(function, **options):
    return Entry(
        lambda x, mask: function(x, axis=1, where=mask, **options),
        lambda a, mask: function(a, where=mask, **options),
        operands=MASKED,
    )


def weighted(function):
    def call(x, weights, axis=None):
        return function(x, [0, 0.5, 1], axis, method="inverted_cdf", weights=weights).T

    return Entry(
        lambda x, w: call(x, w, 1), call, operands=WEIGHTED, dtypes=FLOAT_ONLY, empty=np.nan
    )


def first_extreme(extreme):
    """NumPy's raises if all are NaN, and may name a NaN beside an infinity."""
    return lambda a: np.flatnonzero(a == extreme(a))[0] if (a == a).any() else -1


def partitioning(a, kth):
    order = np.argsort(a, stable=True)
    kth = np.clip(kth + len(a) * (kth < 0), 0, max(len(a) - 1, 0))
    return np.concatenate([np.sort(order[:kth]), order[kth : kth + 1], np.sort(order[kth + 1 :])])


def reduction(ufunc, *dtypes, **options):
    return Entry(Call(ufunc.reduce, axis=1, **options), dtypes=dtypes or FLOAT_ONLY)


TABLE = {
    **{
        f.__name__: Entry(Call(f, axis=1))
        for f in (np.nansum, np.nanmean, np.nanvar, np.nancumsum, np.median, np.nanmedian)
    },
    "nanstd": Entry(Call(np.nanstd, axis=1, correction=1), dtypes=FLOAT_ONLY),
    "nanprod": Entry(Call(np.nanprod, axis=1), dtypes=FLOAT_ONLY),
    "nancumprod": Entry(Call(np.nancumprod, axis=1), dtypes=FLOAT_ONLY),
    "nanmin": Entry(Call(np.nanmin, axis=1), dtypes=FLOAT_ONLY, empty=np.inf),
    "nanmax": Entry(Call(np.nanmax, axis=1, initial=-1), operands=(rows(3),)),
    "nanargmin": Entry(Call(np.nanargmin, axis=1), first_extreme(np.nanmin)),
    "nanargmax": Entry(Call(np.nanargmax, axis=1), first_extreme(np.nanmax)),
    **{f"{f.__name__} of some": masked(f) for f in (np.mean, np.any, np.all, np.nanmean)},
    **{f"{f.__name__} of some": masked(f, initial=2) for f in (np.sum, np.min, np.max)},
    "var of some": masked(np.var, ddof=2),
    "std about a mean": masked(np.std, mean=1),
    "median of matrices": Entry(Call(np.median, axis=1), operands=(rows(3),)),
    **{
        f"quantile, {method}": Entry(
            lambda x, method=method: np.quantile(x, LEVELS, 1, method=method).T,
            Call(np.quantile, LEVELS, method=method),
            empty=np.nan,
            dtypes=FLOAT_ONLY,
        )
        for method in METHODS
    },
    "percentile": Entry(Call(np.percentile, 30, axis=1), empty=np.nan),
    "percentile of integers": Entry(
        Call(np.percentile, 30, axis=1, method="higher"), dtypes=(INT64, UINT8), empty=0
    ),
    "nanquantile": Entry(Call(np.nanquantile, 0.7, axis=1), empty=np.nan, same_dtype=False),
    "nanpercentile": Entry(
        Call(np.nanpercentile, 20, axis=1, method="weibull"), empty=np.nan, same_dtype=False
    ),
    "weighted quantile": weighted(np.quantile),
    "weighted nanquantile": weighted(np.nanquantile),
    "partition": Entry(Call(np.partition, 2, axis=1), lambda a: a[partitioning(a, 2)]),
    "argpartition": Entry(Call(np.argpartition, -2, axis=1), lambda a: partitioning(a, -2)),
    "partition at several": Entry(Call(np.partition, [0, 2], axis=1), np.sort),
    "ptp": Entry(Call(np.ptp, axis=1), empty=0),
    "average": Entry(
        lambda x, w: np.average(x, 1, w, returned=True),
        lambda a, w: np.average(a, 0, w, returned=True),
        operands=(rows(3), WEIGHTED[1]),
        empty=lambda a, w: (np.nan, 0),
    ),
    "cov": Entry(Call(np.cov, rowvar=False), operands=(rows(3),), shortest=2, empty=np.nan),
    "cov of one": Entry(Call(np.cov, bias=True)),
    "weighted cov": Entry(
        lambda x, w: np.cov(x, -x, ddof=0, fweights=(2 * w).astype(int), aweights=w),
        operands=WEIGHTED,
        empty=np.nan,
    ),
    "corrcoef": Entry(Call(np.corrcoef), operands=PAIRS),
    **{
        f"{f.__name__}.reduce": reduction(f)
        for f in (np.logaddexp, np.logaddexp2, np.hypot, np.logical_xor)
    },
    "fmin.reduce": reduction(np.fmin, initial=1),
    "fmax.reduce": reduction(np.fmax, initial=0),
    "bitwise_and.reduce": reduction(np.bitwise_and, INT64, UINT8, BOOL),
    "bitwise_or.reduce": reduction(np.bitwise_or, INT64, initial=64),
    "bitwise_xor.reduce": reduction(np.bitwise_xor, INT64, BOOL),
    "gcd.reduce": reduction(np.gcd, INT64, initial=60),
    "lcm.reduce": reduction(np.lcm, INT64, initial=1),
}
