"""Every operation on the values of each framework and device: eagerly, and traced."""

import contextlib

import numpy as np
import pytest

import ragged
from ragged import interop
from ragged.interop._bridge.crossing import wrap_offsets
from tests.interop.frameworks import leaves
from tests.interop.support import assert_advice_exists, values_of
from tests.support import FLOAT32, assert_close, random_array
from tests.support.operations import COUNTING, OPERATIONS, WAITING, assert_same_result, ramp

# These give NumPy or CuPy values by their nature.
PLAIN = {"from_dlpack", "arange"}
REFUSED = {
    "torch": {"builder"},
    "jax": {
        "builder",
        "assign to a slice",
        "assign under a mask",
        "assign by index",
        "assign along an axis",
    },
}
# These need the lengths or the values, or write.
UNTRACEABLE = {
    "pad", "repeat", "insert", "delete", "combinations", "assign along an axis",
    "array of items", "array of a block", "from_dlpack", "from_dense", "from_padded", "from a mask",
    "to_padded", "deepcopy", "slice", "scores",
    "scores by values", "scores transposed", "scores reduced", "scores padded", "outer sum",
    "trace", "outer",
    "max of outer lists", "a Dim of ones",
    "sum by position", "cumsum by position", "diff", "flip", "topk", "slice of rows",
    "items by index", "mask", "ragged index", "assign to a slice", "assign under a mask",
    "assign by index", "merge axes", "concatenate", "concatenate rows", "arange",
    "builder", "attention's weights", "lse",
}  # fmt: skip
UNTRACEABLE |= COUNTING
UNTRACEABLE |= {"sliding_window_view", "convolve", "correlate"}
# What those above do without the lengths, and the checks that `OPERATIONS` leaves out.
TRACED = {
    **OPERATIONS,
    "to_padded, in a shape": lambda x: x.to_padded(5, shape=(None, 6, None, 9), side="left"),
    "padding_mask, in a shape": lambda x: x.padding_mask(shape=(None, 4), truncate=True),
    "from_padded, with a total": lambda x: ragged.from_padded(
        x.to_padded(shape=(None, 6, None, None)), x.lengths, total=x.values.shape[0]
    ),
    "cross_entropy, checked": lambda x: ragged.nn.cross_entropy(x[:, :, 0], x.positions() % 2),
    "take_along_axis, checked": lambda x: ragged.take_along_axis(x, x.argsort(1), 1),
    "take_along_axis of features": lambda x: ragged.take_along_axis(x, x.argsort(3), 3),
    "mean of bags": lambda x: ragged.embedding_bag(x.values, x.positions(), "mean"),
    "windows of features": lambda x: ragged.sliding_window_view(x, 2, 2),
    "nan_to_num": np.nan_to_num,
    "round to tenths": lambda x: ragged.round(x, 1),
    "isclose": lambda x: ragged.isclose(x, x[:, :, :1], atol=0.5) ^ ragged.isclose(x, 1, 0.5),
    "imag": ragged.imag,
    "weighted quantile": lambda x: ragged.quantile(x, 0.5, 1, method="inverted_cdf", weights=x * x),
    "gcd.reduce": lambda x: np.gcd.reduce(x.positions() * 2, 1),
    "quantiles": lambda x: ragged.nanquantile(x, [0.25, 0.5], 1),
    "flip within items": lambda x: ragged.flip(x, (1, 2)),
    "features by a table of indices": lambda x: x[:, :, :, [[3, 0], [1, 1], [0, 2]]],
    "roll each item": lambda x: ragged.roll(x, x.lengths[:, None] // 2 - 7, 1),
    "shift by an array": lambda x: ragged.shift(x, x.lengths[3] - 2),
    "full_like of a column": lambda x: ragged.full_like(x, ramp(x, len(x), 1, 1, 1), np.int32),
    "asarray of a list": lambda x: ragged.asarray([x.values, x.values]),
}
UFUNCS = [
    name
    for name in ragged.__all__
    if isinstance(getattr(np, name, None), np.ufunc) and not getattr(np, name).signature
]


def example(lengths=(3, 0, 5, 2)):
    return random_array(np.random.default_rng(0), list(lengths), (2, 4), FLOAT32, "cpu")[0]


def library_of(a):
    return type(values_of(a)).__module__.partition(".")[0].removesuffix("lib")


def as_held(framework, a):
    is_narrowed = framework.name == "jax" and a.dtype.itemsize == 8
    return a.astype(f"{a.dtype.kind}4") if is_narrowed else a


def assert_right(framework, name, found):
    expected = interop.to_numpy(OPERATIONS[name](example()))
    if name not in PLAIN:
        assert library_of(found) == framework.name
        expected = as_held(framework, expected)
    assert_same_result(interop.to_numpy(found), expected, "cpu")


@pytest.mark.parametrize("name", OPERATIONS)
def test_eagerly(framework, name):
    x = framework.put(example())
    if name in REFUSED[framework.name]:
        with pytest.raises(TypeError):
            OPERATIONS[name](x)
        return
    with contextlib.nullcontext() if name in WAITING else framework.making_no_wait():
        found = framework.finish(OPERATIONS[name](x))
    assert_right(framework, name, found)
    if framework.name == "torch" and name not in PLAIN:
        assert not hasattr(values_of(found).untyped_storage(), "is_foreign") or shares(found, x)


def shares(a, b):
    return len({values_of(each).untyped_storage().data_ptr() for each in (a, b)}) == 1


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("name", OPERATIONS)
def test_on_offsets_that_the_host_has_not_read(name):
    """As those of a result of `jit`."""
    pytest.importorskip("torch")
    x = interop.to_torch(example(), copy=True)
    if name not in REFUSED["torch"]:
        found = OPERATIONS[name](wrap_offsets(x.values, x.offsets, 1))
        expected = OPERATIONS[name](example())
        assert_same_result(interop.to_numpy(found), interop.to_numpy(expected), "cpu")


@pytest.mark.parametrize("name", TRACED)
def test_traced(framework, name):
    x = framework.put(example())
    if name in UNTRACEABLE:
        messages = {"deepcopy": None}
        with pytest.raises(Exception, match=messages.get(name, "only sizes are known|writ")) as e:
            framework.trace(TRACED[name], x)
        if name not in messages:
            assert_advice_exists(e.value)
        return
    graph, other = framework.trace(TRACED[name], x), example([4, 5, 0, 1])
    theirs = framework.put(other)
    with framework.making_no_wait() as counts:
        found = framework.finish(graph(theirs))
    assert counts.uploads == 0
    assert not framework.is_pretended or counts.streams <= {(0, framework.stream.ptr)}
    for got, wanted in zip(found, leaves(TRACED[name](other)), strict=True):
        assert_close(interop.to_numpy(got), as_held(framework, interop.to_numpy(wanted)))


def test_every_ufunc_traces(framework):
    def calls(x):
        y = x[:, :, :1].astype(np.int32)
        for name in UFUNCS:
            function, ufunc = getattr(ragged, name), getattr(np, name)
            takes_floats = any(set(t.partition("->")[0]) == {"f"} for t in ufunc.types)
            operands = [x, x[:, :, :1]] if takes_floats else [x, y] if name == "ldexp" else [y, y]
            function(*operands[: ufunc.nin])
        return x

    assert len(UFUNCS) > 80
    framework.trace(calls, framework.put(example()))


def test_a_dim_of_ones_needs_the_lengths(framework):
    x = example([3, 1, 2])
    ones, theirs = framework.put(x[:, :1]), framework.put(x)
    assert_same_result(interop.to_numpy(framework.finish(theirs - ones)), x - x[:, :1], "cpu")
    with pytest.raises(Exception, match="only sizes are known"):
        framework.trace(lambda a: a - ragged.from_lengths(a.values[:3], a.lengths * 0 + 1), theirs)
    with pytest.raises(Exception, match="only sizes are known"):
        framework.trace(lambda a: a.reshape(3, a.shape[1] * 2, 4), theirs)


def test_a_dim_of_ones_that_the_host_has_not_read(on_the_cpu):
    pytest.importorskip("torch")
    x = example([3, 1, 2])
    pair = [interop.to_torch(a, copy=True) for a in (x, x[:, :1])]
    full, ones = (wrap_offsets(a.values, a.offsets, 1) for a in pair)
    assert_same_result(interop.to_numpy(full - ones), x - x[:, :1], "cpu")
