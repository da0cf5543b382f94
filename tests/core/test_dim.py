import copy
import operator
import pickle

import numpy as np
import pytest

from ragged import Dim
from tests.support import INTEGERS, put, random_lengths


@pytest.mark.parametrize("dtype", [*INTEGERS, np.dtype(">i4"), np.dtype(object)], ids=str)
def test_attributes(dtype):
    lengths = [100, *random_lengths(np.random.default_rng(dtype.num)).tolist(), 127, 127]
    dim = Dim(np.array(lengths, dtype))
    assert dim.lengths.dtype == dim.offsets.dtype == np.int64
    assert dim.lengths.tolist() == lengths
    assert dim.offsets.tolist() == [sum(lengths[:i]) for i in range(len(lengths) + 1)]
    assert (dim.min, dim.max, dim.depth) == (min(lengths), 127, 0)
    assert type(dim.min) is type(dim.max) is int


def test_no_items():
    dim = Dim([])
    assert (dim.lengths.tolist(), dim.offsets.tolist(), dim.min, dim.max) == ([], [0], 0, 0)


def test_equal_by_value(device):
    dim = Dim([1, 2, 3])
    for same in [(1, 2, 3), range(1, 4), iter([1, 2, 3]), put(np.uint8([1, 2, 3]), device)]:
        other = Dim(same)
        assert dim == other == dim
        assert hash(dim) == hash(other)
    for different in [Dim([1, 3, 2]), Dim([1, 2]), Dim([1, 2, 3], depth=1), [1, 2, 3], 3]:
        assert dim != different
    assert Dim([3, 3]) != 3


def test_immutable():
    source = np.array([1, 2])
    dim = Dim(source)
    source[0] = 9
    assert dim == Dim([1, 2])
    for a in (dim.lengths, dim.offsets):
        with pytest.raises(ValueError, match="read-only"):
            a[0] = 5
        with pytest.raises(ValueError, match="WRITEABLE"):
            a.flags.writeable = True
    with pytest.raises(AttributeError):
        dim.lengths = source


def test_is_not_a_number():
    for convert in (int, range):
        with pytest.raises(TypeError, match="no single size"):
            convert(Dim([2, 2]))


def test_pickle_and_copy():
    dim = Dim([4, 0], depth=2)
    for twin in (pickle.loads(pickle.dumps(dim)), copy.copy(dim), copy.deepcopy(dim)):
        assert twin == dim
        assert not twin.lengths.flags.writeable


def test_repr():
    assert repr(Dim([4, 0], 1)) == "Dim([4, 0], depth=1)"
    assert repr(Dim(range(1000))) == "Dim([0, 1, 2, ..., 998, 999])"


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        ([3, -1], ValueError, "item 1 has -1"),
        ([1.0], TypeError, "integers, not float64"),
        ([True], TypeError, "integers, not bool"),
        ([1, None], TypeError, "integers"),
        (3, ValueError, "one axis"),
        ([[1]], ValueError, "one axis"),
        ([1, 2**70], ValueError, r"lengths\[1\] .* beyond int64"),
        (np.uint64([1, 2**63]), ValueError, r"lengths\[1\] .* beyond int64"),
        ([2**62] * 4, ValueError, "overflow int64 at item 1"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "masked"),
    ],
)
def test_bad_lengths(lengths, error, message):
    with pytest.raises(error, match=message):
        Dim(lengths)


@pytest.mark.parametrize("op", ["add", "sub", "mul", "floordiv", "mod"])
def test_arithmetic(op):
    op, lengths, small = getattr(operator, op), np.array([7, 4, 9]), np.array([2, 4, 1])
    for other in [2, np.uint8(2), small, small.astype(np.uint64), list(small), Dim(small, 1)]:
        numbers = other.lengths if isinstance(other, Dim) else np.int64(other)
        assert op(Dim(lengths, 1), other) == Dim(op(lengths, numbers), 1)
    assert op(9, Dim(small)) == op(np.int64(9), Dim(small)) == Dim(op(9, small))
    assert op(lengths, Dim(small)) == Dim(op(lengths, small))


def test_arithmetic_that_gives_no_lengths():
    dim = Dim([3, 0, 2])
    for error, message, call in [
        (ValueError, "item 1 has -1", lambda: dim - 1),
        (ValueError, "3 lengths with 2 numbers", lambda: dim + Dim([1, 2])),
        (ValueError, "depths 0 and 1", lambda: dim + Dim([1, 2, 3], 1)),
        (ValueError, "overflow int64 at item 0", lambda: (dim + 1) * 2**62),
        (ZeroDivisionError, "by 0", lambda: 6 // dim),
        (TypeError, "must be an integer", lambda: dim * 0.5),
        (TypeError, "unsupported operand", lambda: dim / 2),
    ]:
        with pytest.raises(error, match=message):
            call()
