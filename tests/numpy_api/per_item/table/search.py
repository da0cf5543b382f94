"""Searching, sets and counts."""

from functools import partial

import numpy as np

import ragged
from tests.numpy_api.per_item.entries import INT64, Call, Entry, per_item, rows, shared

SORTED, OTHERS = rows(prepare=np.sort), rows(own_lengths=True)
RISING = rows(finite=True, prepare=lambda a: np.cumsum(abs(a) + 1).astype(a.dtype) - 4)
QUERIES = rows(own_lengths=True, finite=True)
SMALL = rows(dtype=INT64, prepare=abs)
ALL_FLAGS = {"return_index": True, "return_inverse": True, "return_counts": True}


def spaced(a):
    return np.cumsum(abs(a) + 1, axis=-1).astype(a.dtype) - 4


def interp(xp, fp, x, **options):
    return np.interp(x, xp, fp, **options)


def no_points(xp, fp, x):
    return np.full(np.shape(x), np.nan)


def with_weights(function):
    return lambda x, weights: function(x, weights=weights)


def histogram(*operands, weighted=False, **options):
    pair = partial(ragged.histogram, axis=1, **options), partial(np.histogram, **options)
    pair = map(with_weights, pair) if weighted else pair
    return Entry(*pair, operands=operands or (rows(),), specials=() if not options else (np.nan,))


TABLE = {
    "searchsorted": Entry(Call(np.searchsorted), operands=(SORTED, OTHERS)),
    "searchsorted, right": Entry(
        Call(np.searchsorted, side="right"), operands=(SORTED, rows(2, own_lengths=True))
    ),
    "searchsorted in shared keys": Entry(
        Call(np.searchsorted), operands=(shared(5, prepare=np.sort), rows())
    ),
    "searchsorted in dense keys": Entry(
        Call(np.searchsorted), operands=(per_item(5, prepare=np.sort), rows())
    ),
    "searchsorted of shared values": Entry(Call(np.searchsorted), operands=(SORTED, shared(3))),
    "searchsorted of one value each": Entry(Call(np.searchsorted), operands=(SORTED, per_item(1))),
    "searchsorted with a sorter": Entry(
        lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), operands=(rows(), OTHERS)
    ),
    "digitize": Entry(Call(np.digitize), operands=(rows(), shared(4, prepare=np.sort))),
    "digitize in falling bins": Entry(
        Call(np.digitize, right=True),
        operands=(rows(), rows(own_lengths=True, finite=True, prepare=lambda a: np.sort(a)[::-1])),
    ),
    "isin": Entry(Call(np.isin), operands=(rows(2), OTHERS)),
    "isin one set": Entry(Call(np.isin, invert=True), operands=(rows(), shared(2, 2))),
    "interp": Entry(interp, operands=(RISING, rows(), QUERIES), empty=no_points),
    "interp with ends": Entry(
        partial(interp, left=-9, right=7), operands=(RISING, rows(), shared(9)), empty=no_points
    ),
    "interp of shared points": Entry(
        interp, operands=(shared(4, prepare=spaced), per_item(4), rows())
    ),
    "interp with a period": Entry(
        partial(interp, period=-1000.5), operands=(RISING, rows(), QUERIES), empty=no_points
    ),
    "lexsort": Entry(lambda *keys: np.lexsort(keys), operands=(rows(), rows(), rows())),
    "unique": Entry(Call(np.unique, return_index=True, return_counts=True), flat=True),
    "unique of items": Entry(Call(np.unique, axis=1, **ALL_FLAGS), partial(np.unique, **ALL_FLAGS)),
    "unique with every NaN": Entry(
        Call(np.unique, axis=1, equal_nan=False), partial(np.unique, equal_nan=False)
    ),
    "unique rows": Entry(Call(np.unique, axis=1, **ALL_FLAGS), operands=(rows(2),), specials=()),
    "unique_values": Entry(np.unique_values, lambda a: np.sort(np.unique_values(a)), flat=True),
    "unique_counts": Entry(Call(np.unique_counts), flat=True),
    "unique_inverse": Entry(
        lambda x: np.unique_inverse(x)[1].values, lambda a: np.unique_inverse(a)[1], flat=True
    ),
    "unique_all": Entry(lambda x: np.unique_all(x)[1::2], flat=True),
    "intersect1d": Entry(Call(np.intersect1d, return_indices=True), operands=(rows(), OTHERS)),
    "union1d": Entry(Call(np.union1d), operands=(shared(3), rows(2))),
    "setdiff1d": Entry(Call(np.setdiff1d), operands=(rows(), OTHERS)),
    "setdiff1d in order": Entry(
        Call(np.setdiff1d, assume_unique=True),
        operands=(rows(prepare=lambda a: np.unique(a)[::-1]), shared(1)),
    ),
    "setxor1d": Entry(Call(np.setxor1d), operands=(rows(), OTHERS)),
    "flatnonzero": Entry(Call(np.flatnonzero), operands=(rows(2),), flat=True),
    "histogram": Entry(Call(np.histogram, 3), flat=True, specials=()),
    "histogram of items": histogram(),
    "histogram in a range": histogram(bins=4, range=(-1, 2), density=True),
    "histogram with weights": histogram(
        rows(), rows(finite=True), weighted=True, bins=[-2, 0, 0, 2]
    ),
    "histogram_bin_edges": Entry(
        partial(ragged.histogram_bin_edges, bins=7, axis=1),
        partial(np.histogram_bin_edges, bins=7),
        specials=(),
    ),
    "bincount": Entry(Call(np.bincount), operands=(SMALL,), dtypes=(INT64,)),
    "bincount with weights": Entry(
        Call(np.bincount, minlength=3), operands=(SMALL, rows()), empty=np.zeros(3)
    ),
}
