"""Elementwise functions, reductions, scans, signals and statistics."""

import numpy as np

import ragged
from tests.autodiff.calls.arguments import ids, positive
from tests.support.operations import with_gaps


def reduction(name, **options):
    function = getattr(ragged, name)
    return [
        lambda x: [function(x, axis, **options) for axis in (1, 0, (1, 3), None)],
        lambda x: getattr(x, name, lambda *a, **o: function(x, *a, **o))(3, keepdims=True),
        lambda cube: [function(cube, axis, **options) for axis in (1, (0, 2))],
    ]


def along(name):
    return [lambda x: [getattr(ragged, name)(x, axis) for axis in (1, 0, 3)]]


def skipping_nan(name):
    return [lambda row: getattr(ragged, name)(with_gaps(row), 1)]


def unary(name, domain=lambda a: a):
    function = getattr(ragged, name)
    return [lambda row: function(domain(row)), lambda number: function(domain(number))]


def binary(name, domain=lambda a: a):
    function = getattr(ragged, name)
    return [
        lambda x, item: function(domain(x), item),
        lambda item, x: function(domain(item), x),
        lambda table, features: function(domain(table), features),
        lambda row: (function(domain(row), 1.7), function(1.7, row)),
    ]


def reduced(name):
    return lambda row: getattr(np, name).reduce(row, 1)


def within_one(a):
    return ragged.tanh(a) * 0.9


ANY_NUMBER = """abs absolute arcsinh arctan cbrt ceil conj conjugate cos cosh deg2rad degrees exp
    exp2 expm1 fabs floor frexp modf negative positive rad2deg radians rint sign sin sinh square
    tanh trunc"""
ANY_PAIR = """add arctan2 copysign divmod floor_divide fmax fmin fmod heaviside logaddexp
    maximum minimum mod multiply nextafter remainder subtract"""
SKIPPING_NAN = "nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar"

CALLS = {
    **{name: unary(name) for name in ANY_NUMBER.split()},
    **{
        name: unary(name, positive)
        for name in ("log", "log10", "log1p", "log2", "reciprocal", "sqrt")
    },
    **{name: unary(name, within_one) for name in ("arccos", "arcsin", "arctanh", "tan")},
    "arccosh": unary("arccosh", lambda a: positive(a) + 1),
    **{name: binary(name) for name in ANY_PAIR.split()},
    **{name: binary(name, positive) for name in ("power", "float_power")},
    **{
        name: [
            lambda x, item: (x / positive(item), item / positive(x), 2 / positive(x)),
            lambda table, features: ragged.true_divide(table, positive(features)),
        ]
        for name in ("divide", "true_divide")
    },
    **{name: [*binary(name), reduced(name)] for name in ("hypot", "logaddexp2")},
    "ldexp": [lambda row: ragged.ldexp(row, ids(row).astype(np.int32) - 2)],
    **{name: reduction(name) for name in ("sum", "prod", "mean", "min", "max", "logsumexp")},
    "var": [*reduction("var"), lambda x: x.var(1, ddof=0.5)],
    "std": [*reduction("std"), lambda x: x.std(1, ddof=0.5), lambda x: x.std(1, where=x > -1)],
    **{name: skipping_nan(name) for name in SKIPPING_NAN.split()},
    "amin": [lambda x: np.amin(x, 1)],
    "amax": [lambda table: np.amax(table, 1)],
    **{
        name: along(name)
        for name in ("softmax", "log_softmax", "cumsum", "cumprod", "sort", "flip")
    },
    **{name: along(name) for name in ("cummax", "cummin")},
    "linear_scan": [
        lambda x, y, item: ragged.linear_scan(x, y, initial=item),
        lambda x, row, features: ragged.linear_scan(
            row[..., None, None], x, initial=features, reverse=True
        ),
        lambda x, features, number: ragged.linear_scan(features, x, initial=number),
        lambda row, number: (ragged.linear_scan(number, row, 0), np.logaddexp.accumulate(row, 1)),
        lambda table, cube: ragged.linear_scan(table, cube, 2, initial=1),
    ],
    "sliding_window_view": [lambda x: ragged.sliding_window_view(x, (2, 3), (1, 3))],
    "convolve": [
        lambda row, five: (np.convolve(row, five, "same"), ragged.convolve(five, five[:2])),
        lambda row, v: ragged.convolve(row, v[:, :, 0, 0]),
    ],
    "correlate": [
        lambda row, five: (np.correlate(row, five, "full"), np.correlate(five, row)),
        lambda row, v: ragged.correlate(row, v[:, :, 0, 0], "same"),
    ],
    "gradient": [
        lambda x, row: np.gradient(x[::3], positive(row).cumsum(1)[::3], axis=1, edge_order=2),
        lambda table, number: np.gradient(table, number),
    ],
    "trapezoid": [lambda x, row: np.trapezoid(x, row, axis=1), lambda table: np.trapezoid(table)],
    "polyval": [lambda row, v, five: (np.polyval(five, row), np.polyval(v[:, :, 0, 0], row))],
    "diff": [lambda x, item: ragged.diff(x, 2, 1, prepend=item), lambda table: np.diff(table)],
    "topk": [
        lambda x: ragged.topk(x, 2, 1),
        lambda table: ragged.topk(table, 2, 0),
        lambda cube: ragged.topk(cube.reshape(-1), 3),
    ],
    "partition": [
        lambda row, table: (ragged.partition(row, 1), ragged.partition(table, [0, 2], 0))
    ],
    "median": [lambda x: [ragged.median(x, axis) for axis in (1, 0, (1, 3))]],
    "quantile": [
        lambda row: ragged.quantile(row, [0.2, 0.7], 1),
        lambda row: ragged.quantile(row, 0.4, 1, method="inverted_cdf", weights=ids(row) + 1),
    ],
    "percentile": [lambda table: ragged.percentile(table, 30, 0, method="hazen")],
    "nanquantile": [lambda row: ragged.nanquantile(with_gaps(row), 0.3, 1)],
    "nanpercentile": [lambda row: ragged.nanpercentile(with_gaps(row), 30, 1, method="nearest")],
    "ptp": [lambda row: ragged.ptp(row, 1)],
    "average": [
        lambda table, five: (np.average(table, 0, positive(five)), np.average(table)),
        lambda x, row: ragged.average(x, 1, positive(row), returned=True),
    ],
    "cov": [lambda row: ragged.cov(row, row * row, aweights=positive(row), bias=True)],
    "corrcoef": [lambda row, table: (ragged.corrcoef(row, row**3), np.corrcoef(table))],
    "clip": [lambda x, item: ragged.clip(x, item, 1), lambda table: table.clip(-0.5, 0.5)],
    "where": [
        lambda x, item: ragged.where(x > 0, x, item),
        lambda table, number: np.where(table > 0, number, table),
    ],
    "round": [lambda x: x.round(1)],
    "around": [lambda table: np.around(table)],
    "nan_to_num": [lambda x: np.nan_to_num(ragged.where(x > 0, x, np.nan))],
    "fix": [lambda row: ragged.fix(row)],
    "angle": [lambda row: ragged.angle(row)],
    "sinc": [lambda row: (np.sinc(row), ragged.sinc(row / 999), ragged.sinc(row * 0))],
    "cumulative_sum": [lambda row: np.cumulative_sum(row, axis=1, include_initial=True)],
    "cumulative_prod": [lambda row: np.cumulative_prod(row, axis=1, include_initial=True)],
    "real": [lambda x: x.real],
    "imag": [lambda x: x.imag],
    "interp": [
        lambda row, five, number: ragged.interp(row, ragged.sort(five), five**2, number, -number),
        lambda row, five: ragged.interp(five, row[2:], row[2:] ** 2, period=2),
    ],
    "histogram": [
        lambda row: ragged.histogram(row, 3, weights=row * row, axis=1),
        lambda row: ragged.histogram(row, [-1, 0, 3], density=True, weights=row * row)[0],
    ],
    "bincount": [lambda row: ragged.bincount(row.positions() % 2, row, 3)],
}
