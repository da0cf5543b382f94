"""What the tests of both frameworks share."""

import inspect
import re
import traceback

import numpy as np

import ragged
from ragged import _primitives, nn
from ragged._buffers.boundary import DECLARATIONS
from ragged._primitives.base import Primitive
from tests.autodiff.calls import CALLS
from tests.autodiff.calls.arguments import argument, ids

# The calls of tests/autodiff/calls/ that reach a primitive, or a dense operation.
DIFFERENTIATED = """
    __getitem__ add attention broadcast_to concatenate cross_entropy cumprod cumsum dropout
    embedding_bag from_padded gelu layer_norm linear log_softmax logsumexp matmul max maxsim mean
    multiply neighborhood_attention normalize prod rms_norm rotary softmax sort std sum take
    take_along_axis to_padded where
""".split()  # noqa: SIM905
DIFFERENTIATED += ["correlate", "cummax", "linear_cross_entropy", "linear_scan", "merge_attention"]
DIFFERENTIATED += ["shift"]
PRIMITIVES = {
    type(p) for p in vars(_primitives).values() if isinstance(p, Primitive) and p.differentiable
} - {type(_primitives.paged_attention)}  # Its rules only refuse.


def calls_of(name):
    """Those that do not rely on NumPy's functions or indexing of dense arrays."""
    for call in CALLS[name]:
        parameters, names = list(inspect.signature(call).parameters), {*call.__code__.co_names}
        is_ragged = {"x", "row", "item"} & {*parameters} or "from_padded" in names
        if "ids_of_rows" in names or (is_ragged and not {"xp", "take"} & names):
            rng = np.random.default_rng(0)
            yield call, [argument(rng, p, "cpu") for p in parameters]


def values_of(a):
    return a.values if isinstance(a, ragged.RaggedArray) else a


def on_values(call, args, is_float):
    """`call` as a function from the values of its arguments to a tuple of float values."""

    def flat(tree):
        nested = isinstance(tree, tuple | list)
        return [a for node in tree for a in flat(node)] if nested else [values_of(tree)]

    def function(*arrays):
        given = (
            a.with_values(v) if isinstance(a, ragged.RaggedArray) else v
            for a, v in zip(args, arrays, strict=True)
        )
        return tuple(a for a in flat(call(*given)) if is_float(a))

    return function


def model(x, table, weight, gain):
    """One of everything that needs no lengths on the host. `x` is (B, L*, 8) and float."""
    h = x * ragged.take(table, ids(x)) + table[0]
    h = nn.layer_norm(h, gain) - h.mean(axis=1, keepdims=True, empty=0)
    qkv = nn.linear(nn.gelu(h), weight).reshape(x.shape[0], x.shape[1], 3, 2, 4)
    q, k, v = nn.rotary(qkv[:, :, 0]), nn.rotary(qkv[:, :, 1]), qkv[:, :, 2]
    h = nn.dropout(ragged.attention(q, k, v, causal=True).reshape(x.shape), 0.25, 3) + x
    by_key = h[:, None, None, :, 0]
    options = {"softcap": 2.0, "dropout": 0.25, "seed": 1, "alibi_slopes": [0.5, 0.25]}
    h = h + ragged.attention(q, k, v, mask=by_key > -1, bias=by_key, **options).reshape(x.shape)
    h = h + ragged.neighborhood_attention(q, k, v, 3).reshape(x.shape)
    h = ragged.where(h > 0, h, ragged.tanh(h)) * ragged.softmax(h, axis=1) + ragged.matmul(
        h.cumsum(1), weight[:8]
    )
    padded = h.to_padded(shape=(None, 12, None))
    again = ragged.from_padded(padded, x.lengths, total=x.values.shape[0])
    pooled = nn.normalize(again.max(axis=1, empty=0)) + ragged.embedding_bag(table, ids(x), "mean")
    return nn.cross_entropy(h, ids(x)) + pooled.sum() + nn.rms_norm(ragged.sort(h, 1)).sum()


def model_inputs(lengths, dtype=np.float32):
    rng = np.random.default_rng(sum(lengths))
    x, *others = (
        rng.standard_normal(s).astype(dtype) for s in [(sum(lengths), 8), (5, 8), (24, 8), 8]
    )
    return ragged.from_lengths(x, lengths), *others


def expected_of_model(*args):
    value, grads = ragged.value_and_grad(model, (0, 1, 2, 3))(*args)
    return [value, *map(values_of, grads)]


def assert_all_near(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        got = ragged.interop.to_numpy(got)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * abs(wanted).max())


def assert_advice_exists(error):
    """Each keyword that it names is one of the public function that was called. Returns them."""
    ours = {declared.function.__code__: declared.function for declared in DECLARATIONS}
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    called = next((ours[code] for code in codes if code in ours), lambda: None)
    keywords = set(re.findall(r"(\w+)=", str(error)))
    assert keywords <= inspect.signature(called).parameters.keys(), (called, error)
    for name in re.findall(r"ragged\.(\w+)", str(error)):
        assert name in ragged.__all__, error
    return keywords
