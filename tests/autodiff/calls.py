"""For every public function and method, calls to differentiate, or the reason that there are none.

A call names its float64 arguments from `ARGUMENTS`, and is differentiated by each of them. A
function that is not named here is differentiated by its entry in `OPERATIONS`.

"""

import copy

import numpy as np

import ragged
from ragged import Dim, nn
from tests.support import put
from tests.support.operations import OPERATIONS, with_gaps

LENGTHS, OTHERS = Dim([3, 0, 1, 4]), Dim([2, 3, 0, 5])
SHAPES = {
    "x": (4, LENGTHS, 2, 4),
    "y": (4, LENGTHS, 2, 4),
    "k": (4, OTHERS, 1, 4),
    "v": (4, OTHERS, 1, 3),
    "row": (4, LENGTHS),
    "item": (4, 1, 2, 4),
    "features": (4,),
    "more": (4,),
    "table": (5, 4),
    "cube": (4, 5, 4),
    "five": (5,),
    "number": (),
}


def argument(rng, name, device):
    shape = SHAPES[name]
    sizes = (sum(shape[1].lengths), *shape[2:]) if Dim in map(type, shape) else shape
    values = put(rng.standard_normal(sizes), device)
    return ragged.RaggedArray(values, shape) if Dim in map(type, shape) else values


def ids(x, count=5):
    """Integers below `count`, with repeats, in the batch and lengths of `x`."""
    return (x.positions() * 3 + x.segment_ids() * 2) % count


def ids_of_rows(table):
    return ids(ragged.zeros(SHAPES["row"]))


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


def positive(a):
    return a * a + 0.5


def within_one(a):
    return ragged.tanh(a) * 0.9


def heads_first(x):
    return x.swapaxes(1, 2)


def scores(x, k):
    return heads_first(x) @ k.transpose(0, 2, 3, 1)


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
    # Making arrays.
    "RaggedArray": [lambda table: ragged.RaggedArray(table, (2, 4, Dim([1, 4])))],
    "array": [
        lambda x: (ragged.array(x), ragged.array([x[3], x[0].mT[:, :2].mT.repeat(2, 2)])),
        lambda table, cube: (ragged.array([table, cube[0, :2, :3]]), ragged.array(cube)),
    ],
    "asarray": [
        lambda x, table: (ragged.asarray(x, copy=True), ragged.asarray([table, table])),
        lambda table: ragged.asarray(ragged.asarray(table, device="cpu"), device=table.device),
    ],
    "linspace": [
        lambda features, more: ragged.linspace(features, more, LENGTHS),
        lambda row: np.linspace(row, 2, 3, retstep=True, axis=-1),
    ],
    "meshgrid": [lambda row, five: np.meshgrid(row, five)],
    "broadcast_arrays": [lambda x, item: np.broadcast_arrays(x, item)],
    "from_dense": [lambda cube: ragged.from_dense(cube.swapaxes(0, 1))],
    "from_lengths": [lambda table: ragged.from_lengths(table, [(2, 2), (1, 1)])],
    "from_offsets": [lambda table: ragged.from_offsets(table, [1, 1, 4])],
    "from_dlpack": [lambda table: ragged.from_dlpack(table, np.array([0, 2, 4]))],
    "from_padded": [
        lambda cube: ragged.from_padded(cube, LENGTHS, side="left"),
        lambda cube: ragged.from_padded(cube, mask=cube[..., 0] > 0),
    ],
    "from_segment_ids": [
        lambda table: ragged.from_segment_ids(table, [3, 0, 3, 1, 0]),
        lambda table: ragged.from_segment_ids(table, [[3, 0], [1, 1], [0, 2], [3, 1], [0, 3]]),
    ],
    "full": [lambda item: ragged.full(SHAPES["x"], item)],
    "full_like": [lambda x, number: ragged.full_like(x, number)],
    "to_padded": [
        lambda x: x.to_padded(7, side="left", multiple_of=3),
        lambda x: x.to_padded(shape=(6, 2, 3, 3), side="left", truncate=True),
        lambda x: x.to_padded(shape=(3, 2, None, None), truncate=True),
    ],
    "values": [lambda x: x.values],
    "with_values": [lambda x: x.with_values(x.values[:, 0] ** 2)],
    "to": [lambda x: x.to("cpu").to(x, copy=True)],
    "to_device": [
        lambda x: x.to_device("cpu").sum(1),
        lambda x: x.to_device("cpu").to_device(x.device),
    ],
    "astype": [lambda x: x.astype(float), lambda table: np.astype(table, float)],
    "copy": [lambda x: (x.copy(), copy.copy(x), copy.deepcopy(x)), lambda table: np.copy(table)],
    "contiguous": [lambda x: x.mT.contiguous()],
    "unbind": [lambda x: x.unbind()],
    "__getitem__": [
        lambda x: (x[3], x[1:3], x[::-1, 1:], x[[3, 0, 3], ::-2], x[[0, 3], [1, -1]]),
        lambda x: (
            x[..., 1, None],
            x[:, :, :, [1, 1, 0]],
            x[3, [0, 0], 1],
            x[[0, 3]][:, [0, 2, 0]],
        ),
        lambda x: (x[x > 0], x[x.positions() // 2]),
        lambda cube: (cube[1, ::-2], cube[[0, 0, -1]], cube[cube > 0], cube[:, [1, 1], [0, 2]]),
        lambda cube: (cube[..., [1]], cube[cube[:, 0, 0] > 0], cube[None, [[1], [2]]], cube[[]]),
    ],
    # Shapes and joining.
    "reshape": [lambda x: heads_first(x).reshape(4, -1), lambda cube: cube.reshape(-1, 2)],
    "ravel": [lambda x: heads_first(x).ravel(), lambda cube: np.ravel(cube.T)],
    "flatten": [lambda x: x.flatten(), lambda table: table.flatten()],
    "transpose": [lambda x: x.transpose(0, 3, 1, 2), lambda cube: np.transpose(cube, (1, -1, 0))],
    "swapaxes": [lambda x: np.swapaxes(x, 1, 3), lambda cube: cube.swapaxes(0, 2)],
    "moveaxis": [lambda x: np.moveaxis(x, 1, 3), lambda cube: np.moveaxis(cube, 0, 2)],
    "mT": [lambda x, k: scores(x, k).mT],
    "matrix_transpose": [lambda cube: np.matrix_transpose(cube)],
    "expand_dims": [lambda x: ragged.expand_dims(x, 1), lambda table: np.expand_dims(table, 0)],
    "squeeze": [lambda k: k.squeeze(), lambda item: np.squeeze(item)],
    "broadcast_to": [
        lambda item: ragged.broadcast_to(item, SHAPES["x"]),
        lambda features: np.broadcast_to(features, (2, 3, 4)),
    ],
    "concatenate": [
        lambda x, y: ragged.concatenate([x, y[1:]]),
        lambda x, item: ragged.concatenate([item, x, x], 1),
        lambda table, cube: np.concatenate([table, cube[0]], 1),
    ],
    "stack": [lambda x, y: ragged.stack([x, y], 2), lambda number: np.stack([number, -number])],
    "split": [lambda x: ragged.split(x, [1, 3], 1), lambda table: np.split(table, 2, 1)],
    "append": [
        lambda table, five: np.append(table, five),
        lambda x, item: ragged.append(x, item, 1),
    ],
    "array_split": [lambda table: np.array_split(table, 3)],
    "atleast_1d": [lambda number: np.atleast_1d(number)],
    "atleast_2d": [lambda five: np.atleast_2d(five)],
    "atleast_3d": [lambda row: np.atleast_3d(row)],
    "choose": [lambda row, number: ids(row, 3).choose([row, number, row * row])],
    "column_stack": [lambda table, five: np.column_stack([table, five])],
    "combinations": [lambda row: ragged.combinations(row)],
    "compress": [lambda row: row.compress(row > 0, 1)],
    "delete": [lambda table: np.delete(table, 1, 0), lambda x: np.delete(x, np.s_[::2], 1)],
    "dsplit": [lambda x: np.dsplit(x, 2)],
    "dstack": [lambda row: np.dstack([row, -row])],
    "extract": [lambda row: np.extract(row > 0, row)],
    "fliplr": [lambda table: np.fliplr(table)],
    "flipud": [lambda table: np.flipud(table)],
    "hsplit": [lambda row: np.hsplit(row, [2])],
    "hstack": [lambda table, five: (np.hstack([table, table]), np.hstack([five, table[0]]))],
    "insert": [lambda row, number: np.insert(row, [0, 0], number, 1)],
    "pad": [
        lambda table: (np.pad(table, 2, constant_values=3), np.pad(table, (1, 2), "reflect")),
        lambda x, number: ragged.pad(x, 1, constant_values=number),
        lambda x: np.pad(x[2:], 5, "wrap"),
    ],
    "repeat": [
        lambda table: (table.repeat(2, 0), table.repeat([1, 0, 3, 2], 1), table.repeat(2)),
        lambda x: (x.repeat(ids(x, 3), 1), x.repeat(2, 1)),
    ],
    "resize": [lambda row: np.resize(row, (3, 4))],
    "roll": [lambda table: np.roll(table, 2, 0), lambda x: np.roll(x, [[1], [2], [3], [-1]], 1)],
    "rollaxis": [lambda x: np.rollaxis(x, 3, 1)],
    "rot90": [lambda table: np.rot90(table)],
    "select": [lambda row, number: np.select([row > 1, row < 0], [row, number], row * row)],
    "shift": [lambda x, item: (ragged.shift(x, 2, fill=item), ragged.shift(x, -1, 3))],
    "tile": [lambda table: np.tile(table, (2, 1, 2)), lambda row: np.tile(row, (2, 2))],
    "tril": [lambda table: np.tril(table), lambda x, k: np.tril(scores(x, k))],
    "trim_zeros": [lambda row: np.trim_zeros(ragged.where(row > 0, row, 0))],
    "triu": [lambda table: np.triu(table, 1)],
    "vsplit": [lambda row: np.vsplit(row, 2)],
    "vstack": [lambda table, features: np.vstack([table, features])],
    # Lookups and products.
    "take": [
        lambda table: ragged.take(table, ids_of_rows(table) - 2),
        lambda table: ragged.take(table, [0, 9, -9, 4, 4], check=False),
        lambda x: (ragged.take(x, [3, 3, 0]), ragged.take(x, [1, 1], axis=3), x.take([5, 5])),
        lambda table: (table.take([1, 1], 1), ragged.take(table, [[3], [3]], axis=1)),
    ],
    "take_along_axis": [
        lambda x: ragged.take_along_axis(x, x.argsort(1) // 2, 1),
        lambda table: np.take_along_axis(table, table.argmax(1, keepdims=True), 1),
    ],
    "embedding_bag": [
        lambda table, row: ragged.embedding_bag(table, ids(row), "sum", row),
        lambda table, row: ragged.embedding_bag(table, ids(row, 7) - 1, "mean", row, check=False),
        lambda table: ragged.embedding_bag(table, ids_of_rows(table) // 2, "max"),
        lambda table, row: ragged.embedding_bag(table, ids(row) - 1, "mean", row, ignore_index=-1),
    ],
    "matmul": [
        lambda x, table, features: (x @ table.T, x @ features, table @ x.mT, features @ x.mT),
        lambda x, cube: heads_first(x) @ cube[:, None, :4],
        lambda x, cube: heads_first(x) @ cube[:2].mT,
        lambda x, y: heads_first(x).mT @ heads_first(y),
        lambda x, k, v: scores(x, k) @ heads_first(v),
        lambda x, k: heads_first(x).mT @ scores(x, k),
        lambda x, k: scores(x, k) @ scores(x, k).mT,
        lambda cube, table, features: (cube @ table.T, table @ cube.mT, features @ cube.mT),
        lambda features, more: features @ more,
    ],
    "attention": [
        lambda x, k, v: ragged.attention(x, k, v, return_lse=True),
        lambda x, y: ragged.attention(x, y, x, causal=True, window=(1, None), scale=0.3),
        lambda item, k: ragged.attention(item, k, k, causal="top_left", return_lse=True)[1],
        lambda x, k, v: ragged.attention(
            x,
            k,
            v,
            bias=x[..., :1].swapaxes(1, 2) * k[:, None, None, :, 0, 0],
            softcap=1.5,
            alibi_slopes=[0.5, 0.1],
            dropout=0.3,
            seed=1,
            return_lse=True,
            return_weights=True,
        ),
        lambda x, k, five: ragged.attention(
            x, k, k, sinks=five[:2], return_lse=True, return_weights=True
        ),
        lambda x, k, v: [ragged.attention(x, k[3:], v[3:], causal=each) for each in (False, True)],
        lambda x, y, row: ragged.attention(x, y, x, bias=row[:, None, None], causal=True),
        lambda x, row: ragged.attention(x, x, x, bias=row[:, None, :, None], return_lse=True),
    ],
    "neighborhood_attention": [
        lambda x, y: ragged.neighborhood_attention(x, y, x, 2, dilation=2, scale=0.3),
        lambda x: ragged.neighborhood_attention(*[x[..., None, :]] * 3, 2, causal=(True, False)),
    ],
    "maxsim": [
        lambda x, cube: ragged.maxsim(x[:, :, 0], cube),
        lambda table, x: ragged.maxsim(table, x[:, :, 1], candidates=[3, 0, -1, 2]),
        lambda x, k: ragged.maxsim(x[:, :, 0], k[:, :, 0], candidates=ids(k, 2) * 3),
    ],
    # Layers.
    "linear": [lambda x, table, five: nn.linear(x, table, five)],
    "layer_norm": [
        lambda x, features, more: nn.layer_norm(x, features, more),
        lambda table: nn.layer_norm(table),
    ],
    "rms_norm": [
        lambda x, features: nn.rms_norm(x, features),
        lambda table: nn.rms_norm(table, eps=0.5),
    ],
    "normalize": [lambda x: nn.normalize(x), lambda table: nn.normalize(table, eps=2)],
    "relu": [lambda x: nn.relu(x)],
    "silu": [lambda x: nn.silu(x * 3)],
    "gelu": [lambda x: (nn.gelu(x * 2), nn.gelu(x * 2, "tanh"))],
    "rotary": [
        lambda x: nn.rotary(heads_first(x)),
        lambda cube: nn.rotary(cube, [0.5, 9, 2, 3, 4], base=10, interleaved=True),
    ],
    "linear_cross_entropy": [
        lambda x, table, five: [
            nn.linear_cross_entropy(
                x[:, :, 0], table, ids(x), bias=five, ignore_index=2, reduction=reduction
            )
            for reduction in ("mean", "sum", "none")
        ]
    ],
    "merge_attention": [
        lambda x, y, row: ragged.merge_attention([x, y], [y[..., 0], x[..., 1] + row[..., None]])
    ],
    "cross_entropy": [
        lambda x: [
            nn.cross_entropy(x[:, :, 0], ids(x, 4), ignore_index=2, reduction=reduction)
            for reduction in ("mean", "sum", "none")
        ]
    ],
    # Functions that only dense arrays have.
    "diag": [lambda table, five, row: (np.diag(table, 1), np.diag(five, -1), np.diag(row, 1))],
    "diagonal": [lambda cube, x: (cube.diagonal(1, 0, 2), x.diagonal(-1, 1, 3))],
    "dot": [
        lambda cube, table, number: (
            np.dot(table, cube.mT),
            table.dot(table[0]),
            np.dot(table, number),
        )
    ],
    "cross": [lambda x, features: np.cross(x[..., :3], features[1:])],
    "kron": [lambda row, five: (np.kron(row, row), np.kron(five, five))],
    "matrix_norm": [lambda x: [np.linalg.matrix_norm(x, ord=p) for p in ("fro", 1, -np.inf)]],
    "matrix_power": [lambda cube: np.linalg.matrix_power(cube[:, :4], 3)],
    "matvec": [lambda table, x: ragged.matvec(table, x)],
    "multi_dot": [lambda x, table, five: np.linalg.multi_dot([x[:, :, 0], table.T, five])],
    "vecdot": [lambda x, y, item: (np.vecdot(x, y, axis=1), np.vecdot(x, item))],
    "vecmat": [lambda row, x: ragged.vecmat(row, x[:, :, 0])],
    "einsum": [
        lambda x, k, v: np.einsum("bqhd,bkhd,bkhe->bqhe", x, k, v),
        lambda x, y: (np.einsum("blhd,blhe->bde", x, y), np.einsum("blhd,blhe->de", x, y)),
        lambda cube, table: np.einsum("bij,kj->kb", cube, table),
        lambda cube, table, five: np.einsum("...ij,ij,i", cube, table, five),
        lambda cube: (np.einsum("iji->j", cube), np.einsum("bij,bkj->bik", cube, cube[:1])),
    ],
    "interp": [
        lambda row, five, number: ragged.interp(row, ragged.sort(five), five**2, number, -number),
        lambda row, five: ragged.interp(five, row[2:], row[2:] ** 2, period=2),
    ],
    "histogram": [
        lambda row: ragged.histogram(row, 3, weights=row * row, axis=1),
        lambda row: ragged.histogram(row, [-1, 0, 3], density=True, weights=row * row)[0],
    ],
    "bincount": [lambda row: ragged.bincount(row.positions() % 2, row, 3)],
    "inner": [lambda cube, table: np.inner(cube, table)],
    "norm": [
        lambda table: np.linalg.norm(table),
        lambda row: [np.linalg.norm(row, p, 1) for p in (2, 0.5, 3)],
        lambda table: [np.linalg.norm(table, p, 1) for p in (None, 1, 3, np.inf)],
    ],
    "outer": [lambda five, table: np.outer(five, table)],
    "tensordot": [
        lambda cube, table: (np.tensordot(cube, table), np.tensordot(cube, table, (0, 1)))
    ],
    "trace": [lambda cube: cube.trace()],
    "unstack": [lambda x, table: (*ragged.unstack(x, axis=2), *ragged.unstack(table, axis=1))],
    "vector_norm": [
        lambda cube: (
            np.linalg.vector_norm(cube, ord=3)
            if cube.device == "cpu"
            else np.linalg.norm(cube.ravel(), 3)
        )
    ],
    "vdot": [lambda table, cube: np.vdot(table, cube[0])],
}

# Their results are integers or truth values, or do not depend on the elements of any float array.
CONSTANT = """
    nanargmax nanargmin
    array_equiv eye iscomplex isreal isrealobj
    all allclose any arange argmax argmin argsort argwhere array_equal
    argpartition iscomplexobj isneginf isposinf bitwise_and bitwise_or
    bitwise_xor count_nonzero device dtype empty empty_like equal gcd greater greater_equal invert
    is_contiguous isclose isfinite isinf isnan lcm left_shift lengths less less_equal logical_and
    logical_not logical_or logical_xor max_length min_length nbytes ndim nonzero not_equal offsets
    ones ones_like padding_mask positions result_type right_shift searchsorted segment_ids shape
    digitize flatnonzero isin lexsort
    signbit size zeros zeros_like
"""
# These take no array, stop the gradient, or refuse a traced array: see test_refusals.py.
NO_OPERATION = """
    copyto fill fill_diagonal itemsize place put put_along_axis putmask
    bool complex64 complex128 e float16 float32 float64 inf int8 int16 int32 int64 nan newaxis pi
    uint8 uint16 uint32 uint64 broadcast_shapes can_cast finfo iinfo isdtype may_share_memory
    shares_memory
    custom_op
    Builder Dim backward balanced_split default_device detach get_num_threads grad jvp load nn
    KVCache linalg paged
    pin_memory save set_default_device set_num_threads tolist value_and_grad vjp
"""
# Each is the very function that another name has.
SECOND_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_invert bitwise_left_shift bitwise_not
    bitwise_right_shift concat permute_dims pow
"""
_NAMED = {*CALLS, *CONSTANT.split(), *NO_OPERATION.split()}
CALLS |= {
    name: [OPERATIONS[name]]
    for name in (*ragged.__all__, *nn.__all__)
    if name in OPERATIONS and name not in _NAMED
}
