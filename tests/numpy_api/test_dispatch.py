"""NumPy's and CuPy's own functions, and pickle."""

import contextlib
import inspect
import pickle
from functools import partial

import cupy
import numpy as np
import pytest

import ragged
from ragged._core.public import NUMPY_FUNCTIONS
from tests.kernels.cpu import child
from tests.support import BFLOAT16, FLOAT32, host, put

# Each runs on a ragged array of equal lengths, and on the dense array of the same entries.
CALLS = {
    "sum": lambda xp, x: xp.sum(x, 1, None, None, True),
    "var": lambda xp, x: xp.var(x, axis=(1, 2), ddof=1),
    "amax": lambda xp, x: xp.amax(x, 0),
    "argmin": lambda xp, x: xp.argmin(x.mT),
    "any": lambda xp, x: xp.any(x > 3, 1),
    "all": lambda xp, x: xp.all(x > 3, 1),
    "count_nonzero": lambda xp, x: xp.count_nonzero(x, 1),
    "cumsum": lambda xp, x: xp.cumsum(x, 1),
    "cumprod": lambda xp, x: xp.cumprod(x, axis=2),
    "diff": lambda xp, x: xp.diff(x, 1, 1),
    "flip": lambda xp, x: xp.flip(x, 1),
    "sort": lambda xp, x: xp.sort(x, 1),
    "argsort": lambda xp, x: xp.argsort(x, axis=1),
    "concatenate": lambda xp, x: xp.concatenate((x, x), 1),
    "stack": lambda xp, x: xp.stack([x, x], axis=2),
    "split": lambda xp, x: xp.split(x, [1], 1)[1],
    "expand_dims": lambda xp, x: xp.expand_dims(x, 1),
    "squeeze": lambda xp, x: xp.squeeze(x[..., :1]),
    "transpose": lambda xp, x: xp.transpose(x, (0, 2, 1)),
    "swapaxes": lambda xp, x: xp.swapaxes(x, 1, 2),
    "moveaxis": lambda xp, x: xp.moveaxis(x, 1, -1),
    "reshape": lambda xp, x: xp.reshape(x, (2, -1)),
    "ravel": lambda xp, x: xp.ravel(x.mT),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[..., :1], x.shape),
    "take": lambda xp, x: xp.take(x, [1, 0], 1),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argsort(x, 1), 1),
    "where": lambda xp, x: xp.where(x > 3, x, 0),
    "clip": lambda xp, x: xp.clip(x, 2, 5),
    "clip with no dtype": lambda xp, x: xp.clip(x, 2, 5, dtype=None),
    "isclose": lambda xp, x: xp.isclose(x, 2),
    "allclose": lambda xp, x: xp.allclose(x, x),
    "array_equal": lambda xp, x: xp.array_equal(x, x + 1),
    "zeros_like": lambda xp, x: xp.zeros_like(x),
    "ones_like": lambda xp, x: xp.ones_like(x),
    "full_like": lambda xp, x: xp.full_like(x, 3),
    "matmul": lambda xp, x: xp.matmul(x, x.mT),
    "copy": lambda xp, x: xp.copy(x),
    "round": lambda xp, x: xp.round(x / 4, 1),
    "nan_to_num": lambda xp, x: xp.nan_to_num(x + np.inf, posinf=9),
    "real": lambda xp, x: xp.real(x * 1j),
    "imag": lambda xp, x: xp.imag(x * 1j),
    "maximum.reduce": lambda xp, x: np.maximum.reduce(x, axis=1),  # CuPy's has no reduce.
    "add.accumulate": lambda xp, x: xp.add.accumulate(x),
}
DENSE = np.random.default_rng(0).permutation(12).reshape(2, 3, 2).astype(FLOAT32)
CUPYS_REFUSALS = TypeError, AttributeError, IndexError, ValueError, NotImplementedError


def check_call(xp, call, device):
    x = ragged.from_dense(put(DENSE.copy(), device))
    result = call(xp, x)
    result = result.to_padded() if isinstance(result, ragged.RaggedArray) else result
    np.testing.assert_allclose(host(result), call(np, DENSE), rtol=1e-6, strict=True)
    assert x.tolist() == DENSE.tolist()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_numpy_functions(device, call):
    check_call(np, call, device)


class ByKeyword:
    """NumPy, with each argument passed under NumPy's own name for it where that is allowed."""

    def __getattr__(self, name):
        if isinstance(function := getattr(np, name), np.ufunc):
            return function

        def call(*args, **options):
            given = list(zip(inspect.signature(function).parameters.values(), args, strict=False))
            named = {p.name: a for p, a in given if p.kind is p.POSITIONAL_OR_KEYWORD}
            return function(*args[: len(args) - len(named)], **named, **options)

        return call


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_numpys_own_keywords(call):
    check_call(ByKeyword(), call, "cpu")


def test_our_positional_parameters_are_in_numpys_order():
    """Dispatch matches them by place, so a name that both have must have one place."""
    for theirs, ours in NUMPY_FUNCTIONS.items():
        names = list(inspect.signature(theirs).parameters)
        for place, name in enumerate(ours.__code__.co_varnames[: ours.__code__.co_argcount]):
            assert name not in names or names.index(name) == place, (theirs, name)


@pytest.mark.cuda
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_cupy_functions_are_right_or_raise(call):
    with contextlib.suppress(*CUPYS_REFUSALS):
        check_call(cupy, call, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [ragged.from_dense, lambda a: a], ids=["ragged", "dense"])
def test_cupy_functions_lose_no_gradient(kind):
    x, worked = kind(put(DENSE, "cuda")), set()
    for name, call in CALLS.items():
        with contextlib.suppress(*CUPYS_REFUSALS):
            found = ragged.jvp(partial(call, cupy), (x,), (x,))[1]
            expected = ragged.jvp(partial(call, np), (x,), (x,))[1]
            assert found is expected is None or ragged.allclose(found, expected), name
            worked.add(name)
    assert {"sum", "add.accumulate"} <= worked


@pytest.mark.simulator
def test_cupy_is_untouched():
    code = """
        from tests import gpusim
        gpusim.install()
        import cupy
        modules = cupy, cupy.linalg, cupy.fft, cupy.ndarray
        before = [dict(vars(module)) for module in modules]
        allocator = cupy.cuda.get_allocator()
        import ragged
        ragged.grad(lambda x: x.values.reshape(()))(ragged.array([[1.0]], device="cuda"))
        pairs = zip(modules, before)
        print([k for module, old in pairs for k in old if vars(module)[k] is not old[k]])
        print(cupy.cuda.get_allocator() == allocator)
    """
    assert child.run(code).split() == ["[]", "True"]


def test_unsupported_functions_raise(device):
    x = ragged.array([[1.0, 2.0], [3.0]])
    for function in (np.polyint, np.packbits, np.linalg.svd, np.fft.fft, np.diagflat, np.asarray):
        with pytest.raises(TypeError):
            function(x)
    if device != "cpu":
        for function in (cupy.median, cupy.unique, cupy.nonzero, cupy.asarray):
            with pytest.raises(CUPYS_REFUSALS):
                function(x)
    for call in (lambda: np.add.at(x, 0, 1), lambda: np.exp(x, where=True), lambda: np.where(x, 1)):
        with pytest.raises(TypeError):
            call()


def test_out(device):
    x = ragged.array([[1.0, 2.0], [3.0]])
    dense, same = put(np.zeros(2), device), ragged.zeros_like(x)
    assert np.sum(x, 1, out=dense) is dense
    assert x.cumsum(1, out=same) is same
    assert (dense.tolist(), same.tolist()) == ([3, 3], [[1, 3], [3]])
    assert np.subtract(x, dense[:, None], out=same) is same
    assert np.clip(same, -1, None, same).tolist() == [[-1, -1], [0]]
    with pytest.raises(ValueError, match=r"array of shape \(2,\)"):
        x.sum(1, out=same)
    with pytest.raises(ValueError, match="cannot be written to"):
        np.add(x[..., None], x[:, None], out=same[..., None])


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_pickle_sends_values_out_of_band(device, dtype, step):
    values = put(np.arange(20_000).reshape(-1, 4).astype(dtype), device)[:, ::step]
    x = ragged.from_lengths(ragged.from_lengths(values, [4000, 0, 1000]), [1, 2])
    buffers = []
    stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(stream) < 1000
    assert b"ragged._" not in stream
    loaded = pickle.loads(stream, buffers=buffers)
    for each in (loaded, *(pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 4, 5))):
        assert (each.shape, each.dtype, each.device) == (x.shape, dtype, device)
        assert ragged.array_equal(each, x)
    if device == "cpu" and step == 1:
        assert np.shares_memory(loaded.values, x.values)


def test_keywords_that_only_some_of_numpys_functions_have(device):
    x = ragged.array([[1.5, -2.5], [4.5]])
    for ufunc, expected in [(np.maximum, 1), (np.minimum, -2), (np.fmax, 1), (np.fmin, -2)]:
        found = ufunc.reduce(x, 1, np.int64, keepdims=True)
        assert (found.dtype, found.tolist()) == (np.int64, [[expected], [4]])
    assert np.einsum("bl->b", x, dtype=np.int64, casting="unsafe").tolist() == [-1, 4]
    with pytest.raises(TypeError, match="cannot cast float64 to int64"):
        np.einsum("bl->b", x, dtype=np.int64, casting="safe")
    assert np.full_like(x, 7, shape=(2, x.shape[1], 1)).tolist() == [[[7], [7]], [[7]]]
    for like in (np.empty_like, np.zeros_like, np.ones_like):
        assert (like(x, shape=3).shape, like(x, shape=3).dtype) == ((3,), x.dtype)
