import operator

import numpy as np
import pytest

import ragged
from tests.support import (
    BFLOAT16,
    FLOAT32,
    assert_close,
    assert_items_close,
    assert_same_items,
    device_name,
    host,
    pack,
    put,
    ragged_axis,
    random_array,
    random_layout,
    random_values,
    reference,
    refused,
)

UFUNCS = [name for name in ragged.__all__ if isinstance(getattr(np, name, None), np.ufunc)]
UFUNCS = [name for name in UFUNCS if getattr(np, name).signature is None]  # Not the products.
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
LENGTHS = [3, 0, 2]


def library(device):
    return np if device == "cpu" else pytest.importorskip("cupy")


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", UFUNCS)
def test_every_ufunc_by_every_route(device, name):
    ufunc = getattr(np, name)
    signature = next((t for t in ufunc.types if t[0] == "f"), "ii")[: ufunc.nin]
    rng = np.random.default_rng(0)
    operands = [
        (3 * rng.random(5) - 0.9 if code == "f" else rng.integers(1, 9, 5)).astype(code)
        for code in signature
    ]
    arrays = [pack(a, LENGTHS, device)[0] for a in operands]
    with np.errstate(all="ignore"):
        dtypes = [a.dtype for a in as_tuple(ufunc(*operands))]
        expected = as_tuple(ufunc(*map(reference.widen, operands)))
        for function in (getattr(ragged, name), ufunc, getattr(library(device), name)):
            results = as_tuple(function(*arrays))
            outs = tuple(x.with_values(put(np.ones(5, x.dtype), device)) for x in results)
            written = as_tuple(function(*arrays, out=outs))
            assert all(map(operator.is_, written, outs))
            for result, out, values, dtype in zip(results, outs, expected, dtypes, strict=True):
                assert (result.shape, result.dtype) == (arrays[0].shape, dtype)
                assert_close(result.values, values)
                assert_close(out.values, values)
        dense = as_tuple(getattr(ragged, name)(*(x.values for x in arrays)))
    assert device_name(dense[0]) == device
    assert_close(dense[0], expected[0])


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE + COMPARISONS)
def test_every_operator(device, name):
    apply = getattr(operator, f"__{name}__")
    rng = np.random.default_rng(0)
    dtype = np.float64 if name == "truediv" else np.int64
    (x, xs), (y, ys) = (
        pack(rng.integers(1, 5, (5, 2)).astype(dtype), LENGTHS, device) for _ in "xy"
    )
    dense = rng.integers(1, 5, (3, 1, 2)).astype(dtype)
    for other, others in [
        (y, ys),
        (put(dense, device), dense),
        (dense.tolist(), dense),
        *((scalar, [3] * 3) for scalar in (3, dtype(3), np.array(3, dtype), put(dtype(3), device))),
    ]:
        expected = list(map(apply, xs, others))
        assert_same_items(apply(x, other), expected)
        assert_same_items(apply(other, x), list(map(apply, others, xs)))
        if name not in COMPARISONS:
            target = x.copy()
            view = target[:]
            assert getattr(operator, f"__i{name}__")(target, other) is target
            assert_same_items(view, expected)


def test_unary_operators_and_divmod(device):
    x, items = random_array(np.random.default_rng(0), LENGTHS, (), np.int32, device)
    for apply in (operator.neg, operator.pos, abs, operator.invert, lambda a: divmod(a, 4)[1]):
        assert_same_items(apply(x), list(map(apply, items)))
    assert_same_items(divmod(50, abs(x) + 1)[0], [50 // (abs(item) + 1) for item in items])


@pytest.mark.parametrize("seed", range(30))
def test_broadcasting_in_any_layout(device, seed):
    rng = np.random.default_rng(seed)
    x, items = random_layout(rng, device)
    axis = ragged_axis(x)
    regular = [2 if size == 1 else rng.choice([1, size]) for size in x.values.shape[1:]]

    shape = [rng.choice([1, len(x)]), *regular[: axis - 1], 1, *regular[axis - 1 :]]
    dense = random_values(rng, shape[rng.choice([0, 0, 1, x.ndim - 1]) :], FLOAT32)
    per_item = dense if dense.ndim == x.ndim else dense[None]
    per_item = np.broadcast_to(per_item, (len(x), *per_item.shape[1:]))
    assert_items_close(x - put(dense, device), list(map(np.subtract, items, per_item)))
    assert_items_close(put(dense, device) - x, list(map(np.subtract, per_item, items)))

    y, others = random_array(rng, x.lengths.tolist(), regular, FLOAT32, device)
    y = y.transpose(0, *range(2, axis + 1), 1, *range(axis + 1, x.ndim))
    others = [np.moveaxis(item, 0, axis - 1) for item in others]
    assert_items_close(x - y, list(map(np.subtract, items, others)))
    assert (x - y).shape[axis] is x.shape[axis]


def test_python_scalars_keep_the_dtype(device):
    for dtype in (np.float16, BFLOAT16, np.float32, np.int8):
        assert (2 * ragged.array([[1]], dtype)).dtype == dtype
    assert (np.float64(2) * ragged.array([[1]], FLOAT32)).dtype == np.float64


def test_out_dtype_and_casting(device):
    x = ragged.array([[1, 2], [3]])
    assert np.add(x, 1, dtype=np.float32).dtype == np.float32
    assert ragged.add(x, 0, x) is x
    assert ragged.add(x, 1, out=None).tolist() == [[2, 3], [4]]
    assert np.multiply(x, 1.5, out=x, casting="unsafe") is x
    assert x.tolist() == [[1, 3], [4]]
    assert ragged.add([[10], [20]], 1, out=x).tolist() == [[11, 11], [21]]
    with pytest.raises(TypeError, match="cast"):
        x += 0.5


def test_in_place_on_overlapping_views(device):
    x = ragged.array([[[1, 2, 3]], [[4, 5, 6]]])
    x += x[..., ::-1]
    assert x.tolist() == [[[4, 4, 4]], [[10, 10, 10]]]


def test_matmul_in_place(device):
    x = ragged.array([[[1.0, 2.0]], []])
    view = x[:]
    x @= [[0.0, 1.0], [1.0, 0.0]]
    assert view.tolist() == [[[2, 1]], []]
    with pytest.raises(ValueError, match="only be written to an array of shape"):
        x @= [[1.0], [1.0]]


def test_lists_go_to_the_default_device_and_scalars_stay(device):
    assert device_name(ragged.add([1, 2], 1)) == device
    assert ragged.add(1, 2) == np.int64(3)
    assert host(ragged.add(np.array(1), put([1], device))).tolist() == [2]


def test_other_objects_get_their_turn(device):
    class Other:
        def __radd__(self, x):
            return "mine"

    x = ragged.array([[1]])
    assert x + Other() == "mine"
    assert operator.eq(x, None) is False
    assert (x != "text") is True
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None


def test_bad_operands(device):
    def zeros(*shape):
        return put(np.zeros(shape), device)

    x, dense = ragged.from_lengths(zeros(5, 4), [2, 3]), zeros(2, 1, 4)
    for error, message, call in [
        (ValueError, r"only an equal Dim or 1, not 5.*with_values", lambda: x + x.values),
        (ValueError, "keepdims=True", lambda: x + zeros(2, 4)),
        (ValueError, "not 3", lambda: ragged.from_dense(zeros(2, 3)) + zeros(2, 3)),
        (ValueError, "axis 0 has sizes 2 and 3", lambda: x + zeros(3, 1, 4)),
        (ValueError, "axis 2 has sizes 4 and 3", lambda: x + zeros(3)),
        (ValueError, "item 0 has length 2", lambda: x + ragged.from_lengths(x.values, [3, 2])),
        (ValueError, "1 items and the other 2", lambda: x + x[:1]),
        (ValueError, "leading axes", lambda: x + dense[None]),
        (ValueError, "leading axes", lambda: x + x[..., 0]),
        (ValueError, "leading axes", lambda: x[..., 0] + x),
        (ValueError, "ragged axis 1 matches only", lambda: x + x.mT),
        (ValueError, "item 0 has", lambda: np.add(x, 1, out=ragged.from_lengths(x.values, [1, 4]))),
        (TypeError, "only be written to a RaggedArray", lambda: operator.iadd(dense, x)),
        (TypeError, "does not take where=", lambda: np.add(x, 1, where=False)),
        (TypeError, "dtype of an operand", lambda: x + np.str_("a")),
        (TypeError, "takes 2 operand", lambda: ragged.add(x)),
        (TypeError, "reduceat is not supported", lambda: np.add.reduceat(x, [0])),
        (TypeError, "vecdot is not supported", lambda: np.vecdot(x, x, dtype=float)),
        (TypeError, "det is not supported", lambda: np.linalg.det(x)),
    ]:
        with refused(error, message):
            call()


def test_clip_to_bounds_beyond_the_dtype(device):
    small = ragged.array([[1, 200], [9]], "uint8")
    assert np.clip(small, -5, 300).tolist() == small.tolist()
    assert small.clip(max=8).tolist() == [[1, 8], [8]]
