"""Input as people have it gives what clean input gives, or a quick error that names the place."""

import array
import collections
from decimal import Decimal

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import BFLOAT16, FLOAT32, put
from tests.support.shapes import as_lists, sample, seeded

pandas = pytest.importorskip("pandas")  # A machine that runs only the GPU check may lack it.

CLEAN = [[], [0, 1, 2], [], [3], []]


def objects(items):
    held = np.empty(len(items), object)
    for i, item in enumerate(items):
        held[i] = item
    return held


def read_only(item):
    a = np.array(item, np.int64)
    a.flags.writeable = False
    return a


FORMS = {
    "tuples": tuple,
    "generators": lambda items: (item for item in items),
    "deques": collections.deque,
    "object arrays": objects,
    "Series": lambda items: pandas.Series(objects(items), index=range(9, 9 - len(items), -1)),
}
ITEM_FORMS = FORMS | {
    "ranges": lambda item: range(item[0], item[-1] + 1) if item else range(0),
    "NumPy scalars": lambda item: [np.int64(n) for n in item],
    "0-d arrays": lambda item: [np.array(n) for n in item],
    "arrays, of floats if empty": np.array,
    "big-endian": lambda item: np.array(item, ">i8"),
    "read-only": read_only,
    "strided": lambda item: np.repeat(np.array(item, np.int64), 2)[::2],
    "array.array": lambda item: array.array("q", item),
    "numeric Series": lambda item: pandas.Series(item, dtype="int64"),
}


@pytest.mark.parametrize("inner", ITEM_FORMS.values(), ids=ITEM_FORMS)
@pytest.mark.parametrize("outer", FORMS.values(), ids=FORMS)
def test_forms_of_items(outer, inner):
    x = ragged.array(outer([inner(item) for item in CLEAN]), device="cpu")
    assert (x.tolist(), x.dtype, x.shape) == (CLEAN, np.int64, (5, Dim([0, 3, 0, 1, 0])))
    deep = ragged.array(outer([outer([]), outer([inner(item) for item in CLEAN])]), device="cpu")
    assert (deep.tolist(), deep.dtype) == ([[], CLEAN], np.int64)
    assert deep.shape == (2, Dim([0, 5]), x.shape[1]._at_depth(1))


@pytest.mark.parametrize(
    "odd", [0.5, 2**40, 2**63, True, 1j, np.float32(0.5), np.uint8(7)], ids=repr
)
@pytest.mark.parametrize("usual", [1, 0.25, False], ids=repr)
def test_mixed_numbers_promote_as_in_numpy_wherever_they_lie(usual, odd):
    for place in (0, 1, 8191, 8192, 19_999):
        flat = [usual] * 20_000
        flat[place] = odd
        x = ragged.array([flat[i : i + 4] for i in range(0, 20_000, 4)], device="cpu")
        assert x.dtype == np.array(flat).dtype
        np.testing.assert_array_equal(x.values, np.array(flat))


def test_lists_of_scalars_from_any_device(device):
    x = ragged.array([[1.0, 2.0], [3.0]], BFLOAT16)
    scalars = ragged.array([[item.sum() for item in x], [], list(x[0])])
    assert (scalars.tolist(), scalars.dtype) == ([[3, 3], [], [1, 2]], BFLOAT16)


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i4", ">i8", "u8", object])
def test_lengths_and_indices_of_any_integer_type(device, dtype):
    lengths, values = np.array([100, 0, 100, 100], dtype), np.arange(300)
    x = ragged.from_lengths(put(values, device), lengths)
    assert x.offsets.tolist() == [0, 100, 100, 200, 300]
    assert ragged.arange(lengths).shape == x.shape
    square = ragged.from_lengths(put(np.zeros(10_000), device), lengths[None, 2:])
    assert square[0].shape == (100, 100)
    if dtype is not object:
        assert x[np.array([3, 0], dtype), np.array([99, 1], dtype)].tolist() == [299, 1]
        assert x[:, : lengths // 50].tolist() == [[0, 1], [], [100, 101], [200, 201]]


def test_series_as_lengths_ids_and_keys(device):
    frame = pandas.DataFrame({"id": [1, 0, 1], "value": [5.0, 6.0, 7.0]}, index=[7, 8, 9])
    x = ragged.from_segment_ids(frame["value"], frame["id"])
    assert x.tolist() == [[6], [5, 7]]
    assert x[pandas.Series([False, True])].tolist() == [[5, 7]]
    assert ragged.from_lengths(frame["value"], pandas.Series([2, 1])).tolist() == [[5, 6], [7]]


def nested(depth, width=1):
    item = [1]
    for _ in range(depth - 1):
        item = [item] * width
    return item


def test_what_is_no_array_is_named():
    itself, late, wide, held = [], [[]], [], objects([0])
    itself.append(itself)
    late += [late, late]
    wide += [wide] * 10**6
    held[0] = held
    for error, message, items in [
        (TypeError, r"None at items\[1\]\[0\]\[1\]", [[[1]], [[2, None]]]),
        (TypeError, r"None at items\[0\]\[1\]", [[[1], None]]),
        (TypeError, r"item 1 must be .* not NoneType", pandas.Series([[1], None])),
        (TypeError, r"item 1 must be .* not float", pandas.Series([[1], np.nan])),
        (TypeError, r"<NA> at items\[0\]\[1\]", [[1, pandas.NA]]),
        (TypeError, r"'a' at items\[0\]\[9000\]", [[0.5] * 9000 + ["a"]]),
        (TypeError, r"'1' at items\[0\]\[0\]", [np.array(["1"])]),
        (TypeError, r"masked at items\[0\]\[1\]", [[1, np.ma.masked]]),
        (TypeError, r"b'a' at items\[0\]\[0\]", [[b"a"]]),
        (TypeError, r"Decimal.* at items\[0\]\[1\]", [[1.0, Decimal(1)]]),
        (TypeError, r"\{1\} at items\[0\]\[0\]", [[{1}]]),
        (OverflowError, r"item 1 does not fit in any dtype.*items\[1\]\[0\]", [[1], [2**70]]),
        (ValueError, r"items\[0\]\[0\] is a number and items\[1\]\[0\] is a seq", [[1], [[2]]]),
        (ValueError, r"items\[0\]\[1\] is a number and items\[0\]\[0\] is a seq", [[[1], 2]]),
        (ValueError, r"items\[0\]\[1\] is a sequence", [[1.0, np.ones(1)]]),
        (ValueError, r"item 1 has shape \(1, 1\)", [np.ones(1), np.ones((1, 1))]),
        *[(ValueError, "contains itself", a) for a in (itself, late, wide, [[1, itself]], held)],
        (ValueError, "more than 32 axes", [nested(32)]),
        (ValueError, "more than 32 axes", [nested(5000)]),
        (ValueError, "more than 32 axes", [nested(40, 2)]),
        (ValueError, "at most 32 axes, not 33", [np.ones((1,) * 32)]),
    ]:
        with pytest.raises(error, match=message):
            ragged.array(items, device="cpu")
    deepest = ragged.array([nested(31)], device="cpu")
    assert deepest.ndim == 32
    with pytest.raises(ValueError, match="at most 32 axes"):
        deepest[..., None]


def test_inner_iterators_are_read_once():
    rows = [map(int, line.split()) for line in ("1 2", "3")]
    assert ragged.array([np.ones((1, 2)), rows], device="cpu").tolist() == [[[1, 1]], [[1, 2], [3]]]
    with pytest.raises(ValueError, match="varies within item 0"):
        ragged.array([[iter([1]), iter([2, 3])], [iter([4]), iter([5])]], ragged_axes=2)


def test_one_list_may_appear_many_times():
    empty = []
    assert ragged.array([[empty, [empty]], empty], device="cpu").tolist() == [[[], [[]]], []]


@pytest.mark.not_quick
@seeded(100)
def test_nested_lists_agree_with_awkward(rng, device):
    awkward = pytest.importorskip("awkward")
    while not (s := sample(rng, device, np.int64)).x.size:
        pass
    lists = as_lists(s.tree)
    x, peer = ragged.array(lists, ragged_axes=range(1, s.x.ndim)), awkward.Array(lists)
    cut = (*[slice(None)] * rng.integers(x.ndim), slice(1, None, [1, 2, -1][rng.integers(3)]))
    axis = int(rng.integers(x.ndim))
    for ours, theirs in [
        (x.sum(-1), awkward.sum(peer, -1)),
        (x.max(-1, empty=-99), awkward.fill_none(awkward.max(peer, -1), -99)),
        (x.argmin(-1), awkward.fill_none(awkward.argmin(peer, -1), -1)),
        (ragged.sort(x), awkward.sort(peer)),
        (ragged.argsort(x), awkward.argsort(peer, stable=True)),
        (x[ragged.argsort(x)], peer[awkward.argsort(peer)]),
        (x[x > 0], peer[peer > 0]),
        (x[cut], peer[cut]),
        (x - x.sum(-1, keepdims=True), peer - awkward.sum(peer, -1, keepdims=True)),
        (ragged.where(x > 0, x, -x), awkward.where(peer > 0, peer, -peer)),
        (ragged.concatenate([x, x], axis), awkward.concatenate([peer, peer], axis)),
        (ragged.concatenate(x), awkward.flatten(peer)),
        (x.positions(-1), awkward.local_index(peer)),
        (x.astype(FLOAT32).ravel(), awkward.ravel(peer)),
    ]:
        assert ours.tolist() == theirs.tolist()
