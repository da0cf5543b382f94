"""One call of every public operation, for tests of properties that all of them must have.

Each takes float32 `x` of shape (B, L*, H, D). Whatever else it needs is made on the device of `x`.
"""

import copy

import numpy as np

import ragged
from tests.support import REDUCTIONS, assert_close, device_name, host, put


def ramp(x, *shape):
    values = np.linspace(-1, 2, int(np.prod(shape)), dtype=np.float32)
    return put(values.reshape(shape), x.device)


def in_place(x):
    x = x.copy()
    x *= ramp(x, len(x), 1, 1, 1)
    return x


def product_in_place(x):
    x = x.copy()
    x @= ramp(x, x.shape[3], x.shape[3])
    return x


def reduction(op, axis):
    return lambda x: getattr(ragged, op)(x, axis)


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def put_along_rows(x):
    y = x.copy()
    ragged.put_along_axis(y, x.positions()[..., None, None] // 2, x, 1)
    return y


def built(x):
    builder = ragged.Builder(x.dtype, device=x.device)
    builder.extend(x)
    builder.append(ramp(x, 0, *x.shape[2:]))
    return builder.array.copy()


def integers_in_place(x):
    x = x.astype(np.int32)
    x -= x.sum(1, keepdims=True)
    return x


def with_gaps(x):
    return ragged.where(x > 0.5, np.nan, x)


def lists(x):
    """(B, L*, M*, D): each row holds a list of 0, 1 or 2 of its heads."""
    lengths = np.minimum(np.arange(x.shape[1].offsets[-1]) % 3, x.shape[2])
    kept = np.flatnonzero(np.arange(x.shape[2]) < lengths[:, None])
    rows = ragged.take(x.values.reshape(len(lengths) * x.shape[2], x.shape[3]), kept)
    return ragged.RaggedArray(rows, (*x.shape[:2], ragged.Dim(lengths, 1), x.shape[3]))


def series(x):
    return x.max((2, 3), empty=0)


def scores(x):
    return x.swapaxes(1, 2) @ x.transpose(0, 2, 3, 1)


OPERATIONS = {
    **{op: reduction(op, 1) for op in REDUCTIONS},
    **{f"sum over {axis}": reduction("sum", axis) for axis in [None, 2, 3, (1, 3), (0, 1, 3)]},
    "sum as float64": lambda x: x.sum(1, dtype=np.float64),
    "sum of a dense array": lambda x: ragged.sum(x.values, (0, 2)),
    "keepdims": lambda x: x.swapaxes(1, 2).max(2, keepdims=True, empty=7),
    "softmax": lambda x: ragged.softmax(x, 1),
    "softmax of features": ragged.softmax,
    "log_softmax": lambda x: ragged.log_softmax(x.mT, 1),
    "array of an array": ragged.array,
    "array of items": lambda x: ragged.array([*x, ramp(x, 0, *x.shape[2:])]),
    "array of a block": lambda x: ragged.array(x.to_padded(), ragged_axes=2),
    "from_lengths": lambda x: ragged.from_lengths(x.values, x.lengths),
    "from_offsets": lambda x: ragged.from_offsets(x.values, x.offsets),
    "from_dlpack": lambda x: ragged.from_dlpack(x.values, x.offsets),
    "from_dense": lambda x: ragged.from_dense(x.to_padded().swapaxes(0, 1)),
    "from_padded": lambda x: ragged.from_padded(x.to_padded().swapaxes(2, 3), x.lengths),
    "from a mask": lambda x: ragged.from_padded(x.to_padded(), mask=x.padding_mask()),
    "to_padded": lambda x: x.mT.to_padded(5, side="left", multiple_of=4),
    "to a larger shape": lambda x: x.to_padded(5, shape=(len(x) + 6, 9, 9, 9)),
    "padding_mask": lambda x: x.padding_mask(side="left", shape=(len(x) + 6, 9)),
    "offsets": lambda x: x.offsets,
    "lengths": lambda x: x.lengths,
    "positions": lambda x: x.positions(),
    "segment_ids": lambda x: x.segment_ids(),
    "take": lambda x: ragged.take(ramp(x, 2, 9).T, x.positions()),
    "take by host indices": lambda x: ragged.take(ramp(x, 9), x.positions().to_device("cpu")),
    "astype": lambda x: x.astype(np.float64),
    "asarray": lambda x: ragged.asarray(x, np.float64, device=x.device),
    "sinc": ragged.sinc,
    "round": ragged.round,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "contiguous": lambda x: x.mT.contiguous(),
    "with_values": lambda x: x.with_values(x.values[:, :1]),
    "slice": lambda x: x[1:, :, ::-1, None],
    "reshape": lambda x: x.mT.reshape(len(x), x.shape[1], x.shape[2] * x.shape[3]),
    "unary": lambda x: abs(-x),
    "scalar": lambda x: 2 * x,
    "ragged operand": lambda x: x * x.mT.mT,
    "list operand": lambda x: x * [2.0],
    "a Dim of ones": lambda x: x - x[:, :1],
    "operand per item": lambda x: x * ramp(x, len(x), 1, *x.shape[2:]),
    "ufunc of a dense array": lambda x: ragged.multiply(x.values, 2),
    "in place": in_place,
    "matmul": lambda x: x @ ramp(x, x.shape[3], 3),
    "matmul by a vector": lambda x: x @ ramp(x, x.shape[3]),
    "matmul in place": product_in_place,
    "a matrix per item": lambda x: x.swapaxes(1, 2) @ ramp(x, len(x), 1, x.shape[3], 3),
    "product over rows": lambda x: x.transpose(0, 2, 3, 1) @ x.swapaxes(1, 2),
    "einsum": lambda x: ragged.einsum("blhd,blhe->bde", x, x),
    "vecdot": lambda x: ragged.vecdot(x, x),
    "norm": lambda x: ragged.linalg.norm(x, axis=1),
    "diagonal": lambda x: ragged.linalg.diagonal(x, offset=1),
    "trace": lambda x: x.trace(0, 1, 2),
    "outer": lambda x: np.multiply.outer(x[:, :, 0], x[:, :, 1]),
    "scores": scores,
    "scores by values": lambda x: ragged.softmax(scores(x)) @ x.swapaxes(1, 2),
    "scores transposed": lambda x: scores(x).mT,
    "scores reduced": lambda x: scores(x).max(2),
    "scores padded": lambda x: scores(x).to_padded(),
    "outer sum": lambda x: x[:, :, None] + x[:, None],
    "maximum per item": lambda x: np.maximum(x, ramp(x, len(x), 1, 1, 1)),
    "integers in place": integers_in_place,
    "sum by position": lambda x: ragged.sum(x.swapaxes(1, 2).sum(0), 1),
    "max of outer lists": lambda x: lists(x).max(1),
    "cumsum": lambda x: x.cumsum(1),
    "cumprod of features": lambda x: x.cumprod(2),
    "cumsum by position": lambda x: x.cumsum(0),
    "cummax": lambda x: ragged.cummax(x, 1),
    "cummin": lambda x: ragged.cummin(x, 1),
    "linear_scan": lambda x: ragged.linear_scan(x, x, initial=ramp(x, len(x), 1, 1), reverse=True),
    "sliding_window_view": lambda x: ragged.sliding_window_view(x, 2, 1),
    "convolve": lambda x: ragged.convolve(x.sum((2, 3)), ramp(x, 3)),
    "correlate": lambda x: ragged.correlate(x.sum((2, 3)), x.sum((2, 3))[:, 1:], "same"),
    "gradient": lambda x: ragged.nan_to_num(ragged.gradient(x, 0.5, axis=1)),
    "trapezoid": lambda x: ragged.trapezoid(x, axis=1),
    "unwrap": lambda x: ragged.unwrap(x, axis=1, period=2.5),
    "ediff1d": lambda x: ragged.ediff1d(x),
    "polyval": lambda x: ragged.polyval(ramp(x, 2), x),
    "vander": lambda x: ragged.vander(x[:, :, :1, :1].sum((2, 3)), 3),
    "diff": lambda x: ragged.diff(x, axis=1),
    "flip": ragged.flip,
    "sort": lambda x: ragged.sort(x, 1),
    "sort, descending": lambda x: ragged.sort(x, 1, descending=True),
    "argsort": lambda x: x.argsort(2),
    "topk": lambda x: ragged.topk(x, 2, 1)[0],
    "topk of many": lambda x: ragged.topk(x.sum(3, keepdims=True) * ramp(x, 64), 2)[0],
    "partition": lambda x: ragged.partition(x, 1, 1),
    "argpartition": lambda x: ragged.argpartition(x, -1, 2),
    "median": lambda x: ragged.median(x, 1),
    "quantile": lambda x: ragged.quantile(x, 0.3, 1, method="lower"),
    "nanmean": lambda x: ragged.nanmean(with_gaps(x), 1),
    "std of some": lambda x: x.std(1, where=x > 0),
    "average": lambda x: ragged.average(x, 1, x * x),
    "cov": lambda x: ragged.cov(x[:, :, 0], rowvar=False, dtype=x.dtype),
    "bitwise_or.reduce": lambda x: np.bitwise_or.reduce(x > 0, 1),
    "lexsort": lambda x: ragged.lexsort((x, x.round()), 1),
    "searchsorted": lambda x: ragged.searchsorted(ragged.sort(series(x)), x),
    "digitize": lambda x: ragged.digitize(x, [1.0, 0.0, -1.0]),
    "isin": lambda x: ragged.isin(x, x[:, :, 0]),
    "interp": lambda x: ragged.interp(x[:, :, 0], ragged.sort(series(x)), -series(x)),
    "unique": lambda x: ragged.unique(series(x), axis=1),
    "unique_values": ragged.unique_values,
    "unique_counts": lambda x: ragged.unique_counts(x).values,
    "unique_inverse": lambda x: ragged.unique_inverse(x).inverse_indices,
    "unique_all": lambda x: ragged.unique_all(x).values,
    "intersect1d": lambda x: ragged.intersect1d(x, x[:, :, 0]),
    "union1d": lambda x: ragged.union1d(series(x), -series(x)),
    "setdiff1d": lambda x: ragged.setdiff1d(x, x[:, :, 0]),
    "setxor1d": lambda x: ragged.setxor1d(series(x), -series(x)),
    "nonzero": lambda x: ragged.nonzero(x > 0)[1],
    "argwhere": lambda x: ragged.argwhere(x > 0),
    "flatnonzero": lambda x: ragged.flatnonzero(x > 0),
    "histogram": lambda x: ragged.histogram(series(x), 3, weights=series(x), axis=1)[0],
    "histogram_bin_edges": lambda x: ragged.sum(
        ragged.histogram_bin_edges(series(x), 3, axis=1), 1
    ),
    "bincount": lambda x: ragged.bincount(x.positions() // 2, series(x)),
    "take_along_axis": lambda x: ragged.take_along_axis(x, x.argsort(1), 1, check=False),
    "embedding_bag": lambda x: ragged.embedding_bag(ramp(x, 9, 3), x.positions(), check=False),
    "slice of rows": lambda x: x[::-1, 1:4],
    "items by index": lambda x: x[np.arange(len(x)) % 2],
    "features by index": lambda x: x[:, :, [1, 1, 0]],
    "mask": lambda x: x[x.sum((2, 3)) > 0],
    "ragged index": lambda x: x[x.positions()[:, ::-1]],
    "assign to a slice": lambda x: assigned(x, np.s_[:, 1:], x[:, :-1]),
    "assign under a mask": lambda x: assigned(x, x > 0, 3),
    "assign by index": lambda x: assigned(x, x.positions() // 2, x),
    "merge axes": lambda x: x.swapaxes(1, 2).reshape(len(x), -1),
    "concatenate": lambda x: ragged.concatenate([x, x]),
    "concatenate rows": lambda x: ragged.concatenate([x, x[:, :1]], 1),
    "unstack": lambda x: ragged.unstack(ragged.moveaxis(x, 2, 3), axis=3)[1],
    "stack": lambda x: ragged.stack([x, -x], 2),
    "roll": lambda x: ragged.roll(x, (2, -1), (1, 3)),
    "shift": lambda x: ragged.shift(x, -1, fill=-100),
    "shift each item": lambda x: ragged.shift(
        x, ragged.subtract(x.lengths, 3), fill=ramp(x, len(x), 1, 1, 1)
    ),
    "pad": lambda x: ragged.pad(x, {1: (1, 2)})[:, 3:],
    "pad features": lambda x: ragged.pad(ragged.pad(x, {3: (1, 0)}), {2: 3}, "reflect"),
    "repeat": lambda x: ragged.repeat(x, np.arange(len(x))[:, None] % 3, 1),
    "tile": lambda x: ragged.tile(x.repeat(2, 2), 2),
    "insert": lambda x: ragged.insert(x, 0, x[:, :1], 1),
    "delete": lambda x: ragged.delete(ragged.append(x, 7, 1), [0, 0], 1),
    "combinations": lambda x: ragged.combinations(x, 3)[1],
    "tril": lambda x: ragged.tril(ragged.triu(x).swapaxes(1, 2), 1),
    "select": lambda x: ragged.select([x > 1, x < 0], [x, 2], -x),
    "assign along an axis": put_along_rows,
    "where": lambda x: ragged.where(x > 0, x, ramp(x, len(x), 1, 1, 1)),
    "clip": lambda x: x.clip(0, 1),
    "full_like": lambda x: ragged.full_like(x, 2),
    "arange": lambda x: ragged.arange(x.lengths),
    "from_segment_ids": lambda x: ragged.from_segment_ids(x.values, x.positions().values, 9),
    "builder": built,
    "linear": lambda x: ragged.nn.linear(x, ramp(x, 3, x.shape[3]), ramp(x, 3)),
    "layer_norm": lambda x: ragged.nn.layer_norm(x, ramp(x, x.shape[3]), [1.0] * x.shape[3]),
    "gelu": lambda x: ragged.nn.gelu(x.mT),
    "rms_norm": lambda x: ragged.nn.rms_norm(x, ramp(x, x.shape[3])),
    "normalize": lambda x: ragged.nn.normalize(x.mT.mT),
    "relu and silu": lambda x: ragged.nn.silu(ragged.nn.relu(x)),
    "dropout": lambda x: ragged.nn.dropout(x, 0.3, 5),
    "rotary": lambda x: ragged.nn.rotary(ragged.concatenate([x, x], 3)),
    "cross_entropy": lambda x: ragged.nn.cross_entropy(
        x[:, :, 0], x.positions() % 2, reduction="sum", check=False
    ),
    "linear_cross_entropy": lambda x: ragged.nn.linear_cross_entropy(
        x[:, :, 0], ramp(x, 3, x.shape[3]), x.positions() % 2, reduction="sum", check=False
    ),
    "merge_attention": lambda x: ragged.merge_attention([x, x * x], [x.sum(3), -x.sum(3)])[0],
    "merge_attention of dense arrays": lambda x: ragged.merge_attention(
        [x.values, x.values], [x.sum(axis=3).values, (x * x).sum(axis=3).values]
    )[1],
    "attention with sinks": lambda x: ragged.attention(x, x, x, sinks=ramp(x, x.shape[2])),
    "attention to shared keys": lambda x: ragged.attention(x, *[ramp(x, 1, 3, *x.shape[2:])] * 2),
    "attention": lambda x: ragged.attention(x, x[..., ::-1], x, causal=True),
    "neighborhood_attention": lambda x: ragged.neighborhood_attention(x, x, -x, 3, stride=2),
    "attention with options": lambda x: ragged.attention(
        x,
        x,
        x,
        bias=x.sum((2, 3))[:, None, None],
        softcap=2,
        dropout=0.25,
        seed=3,
        alibi_slopes=ramp(x, x.shape[2]),
    ),
    "attention's weights": lambda x: ragged.attention(
        x, x, x, mask=scores(x) > 0, return_weights=True
    )[1],
    "maxsim": lambda x: ragged.maxsim(ramp(x, 3, x.shape[3]), x[:, :, 1]),
    "maxsim of candidates": lambda x: ragged.maxsim(
        x[:, :, 0], x[:, :, 1], candidates=x.positions(), check=False
    ),
    "lse": lambda x: ragged.attention(x.to_padded(), x, x, return_lse=True)[1],
}
# These need a result of the device to know a shape, or to check an index.
WAITING = {
    "assign along an axis",
    "from_lengths", "from_offsets", "from_dlpack", "from_padded", "from a mask", "take", "mask",
    "ragged index", "assign by index", "arange", "take by host indices", "from_segment_ids",
}  # fmt: skip
# The shapes of their results depend on the values.
COUNTING = {
    "unique", "unique_values", "unique_counts", "unique_inverse", "unique_all", "intersect1d",
    "union1d", "setdiff1d", "setxor1d", "nonzero", "argwhere", "flatnonzero", "bincount",
}  # fmt: skip
WAITING |= {*COUNTING, "histogram", "histogram_bin_edges"}
# These take their input item by item.
PER_ITEM = {"array of items", "builder"}


def assert_same_result(actual, expected, device):
    assert isinstance(actual, ragged.RaggedArray) == isinstance(expected, ragged.RaggedArray)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert device_name(actual) == device
    if isinstance(actual, ragged.RaggedArray):
        assert device_name(actual.offsets) == device
        actual, expected = actual.values, expected.values
    assert_close(actual, host(expected))


WRITING = {
    "in place", "matmul in place", "assign to a slice", "assign under a mask", "assign by index",
    "assign along an axis", "builder",
}  # fmt: skip
