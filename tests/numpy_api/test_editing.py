"""Functions that pick entries along an axis: on every axis of any shape, and what they refuse."""

import itertools
import tracemalloc

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests import gpusim
from tests.support import BFLOAT16, host, put
from tests.support.shapes import random_shape, sample, seeded

# A call along an axis, and the places that it picks from a line of some length.
PICKS = [
    (lambda x, axis: np.roll(x, -4, axis), lambda a: np.roll(a, -4)),
    (lambda x, axis: np.repeat(x, 2, axis), lambda a: np.repeat(a, 2)),
    (lambda x, axis: np.tile(x, (3, *[1] * (x.ndim - axis - 1))), lambda a: np.tile(a, 3)),
    (lambda x, axis: np.delete(x, np.s_[1::2], axis), lambda a: a[::2]),
    (lambda x, axis: np.pad(x, {axis: (2, 5)}, "reflect"), lambda a: np.pad(a, (2, 5), "reflect")),
    (lambda x, axis: np.insert(x, 0, x, axis), lambda a: np.tile(a, 2)),
    (lambda x, axis: np.append(x, x, axis), lambda a: np.tile(a, 2)),
    (
        lambda x, axis: ragged.combinations(x, axis=axis)[1],
        lambda a: [second for _, second in itertools.combinations(a, 2)],
    ),
]


def picked(lists, axis, places):
    if axis:
        return [picked(inner, axis - 1, places) for inner in lists]
    return [lists[place] for place in places(np.arange(len(lists)))]


@seeded(60)
def test_every_axis_of_any_shape(rng, device):
    shortest = int(rng.integers(2))
    x = sample(rng, device, shape=random_shape(rng, shortest)).x
    axis = int(rng.integers(x.ndim))
    for number, (call, places) in enumerate(PICKS):
        if number != 4 or (shortest and len(x)):  # Nothing can be reflected from an empty line.
            assert call(x, axis).tolist() == picked(x.tolist(), axis, places), number


@seeded(40)
def test_one_number_for_each_item(rng, device):
    x = sample(rng, device, shape=random_shape(rng)).x
    axis, numbers = int(rng.integers(1, x.ndim)), rng.integers(4, size=len(x))
    for function in (np.roll, np.repeat):
        assert function(x, numbers[:, None], axis).tolist() == [
            picked(item, axis - 1, lambda a, n=n, f=function: f(a, n))
            for item, n in zip(x.tolist(), numbers, strict=True)
        ]


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_dense_arrays_get_what_numpy_gives(device, axis):
    a = np.arange(24, dtype=np.float32).reshape(4, 3, 2) % 23
    size = a.size if axis is None else a.shape[axis]
    for name, *args in [
        ("roll", (1, 2), axis), ("repeat", 2, axis), ("repeat", np.arange(size), axis),
        ("insert", 1, 5, axis), ("insert", [1], [5, 6], axis), ("insert", [0, -1], [5, 6], axis),
        ("delete", [0, -1], axis), ("append", a.tolist(), axis), ("tile", (2, 1, 3, 2)),
        ("pad", ((1, 0), (0, 4), (2, 2)), "symmetric"), ("pad", 1), ("tril", 1), ("rot90",),
        ("trim_zeros",), ("flipud",),
    ]:  # fmt: skip
        found = getattr(ragged, name)(put(a, device), *args)
        np.testing.assert_array_equal(host(found), getattr(np, name)(a, *args), name, strict=True)


@pytest.mark.parametrize("k", [0, 2, -1, 99, -(2**40)])
def test_diagonals_of_matrices_with_two_ragged_sides(device, k):
    heights, widths = Dim([3, 0, 2, 5, 1]), Dim([4, 9, 0, 2, 1])
    shapes = list(zip(heights.lengths, widths.lengths, strict=True))
    x = ragged.RaggedArray(put(np.arange(1.0, 24), device), (5, heights, widths))
    numbers = [np.arange(m) - np.arange(n)[:, None] for n, m in shapes]
    pairs = list(zip(map(host, x), numbers, strict=True))
    assert ragged.tril(x, k).tolist() == [(a * (d <= k)).tolist() for a, d in pairs]
    assert ragged.triu(x, k).tolist() == [(a * (d >= k)).tolist() for a, d in pairs]
    ones = ragged.eye(heights, widths, k, np.float32, device=device)
    assert (ones.shape, ones.dtype, ones.device) == (x.shape, np.float32, x.device)
    assert ones.tolist() == [(d == k).tolist() for d in numbers]
    expected = [np.where(d == 0, 99, a).tolist() for a, d in pairs]
    ragged.fill_diagonal(x, 99)
    assert x.tolist() == expected


def test_diagonals_of_nested_lists(device):
    x = ragged.array([[[1, 2], [3], [4, 5, 6, 7]], [], [[], [8, 9]]], device=device)
    assert ragged.triu(x).tolist() == [[[1, 2], [0], [0, 0, 6, 7]], [], [[], [0, 9]]]
    heads = ragged.stack([x, -x], 1)
    assert ragged.tril(heads).tolist() == ragged.stack([np.tril(x), -np.tril(x)], 1).tolist()
    assert ragged.tril(x[1:2]).tolist() == [[]] and ragged.tril(x[:0]).tolist() == []
    ragged.fill_diagonal(x, 0)
    assert x.tolist() == [[[0, 2], [3], [4, 5, 0, 7]], [], [[], [8, 0]]]


@pytest.mark.parametrize("ufunc", [np.subtract, np.maximum])
@pytest.mark.parametrize("features", [(2, 2), (1, 2), (2, 1)])
def test_pairs_of_rows_leave_their_operands_alone(device, ufunc, features):
    rng = np.random.default_rng(0)
    items = [
        [rng.standard_normal((n, width), np.float32) for n in lengths]
        for lengths, width in zip(([3, 0, 1, 2], [2, 4, 1, 0]), features, strict=True)
    ]
    x, y = (ragged.array(each, device=device) for each in items)
    for order in (1, -1):
        found = ufunc(*(x[:, :, None], y[:, None])[::order])
        expected = [ufunc(*(a[:, None], b)[::order]) for a, b in zip(*items, strict=True)]
        assert found.tolist() == [a.tolist() for a in expected]
    assert [x.tolist(), y.tolist()] == [[a.tolist() for a in each] for each in items]


def test_vectors_for_each_list_of_nested_ones(device):
    x = ragged.array([[[1, 2], [3]], [], [[4, 5, 6]]])
    assert np.repeat(x, x % 3, 2).tolist() == [[[1, 2, 2], []], [], [[4, 5, 5]]]
    assert np.repeat(x, [[2, 0], [], [1]], 1).tolist() == [[[1, 2], [1, 2]], [], [[4, 5, 6]]]
    assert np.delete(x, [[0], [7], [-1]], 2).tolist() == [[[2], []], [], [[4, 5]]]
    assert np.compress(x > 1, x, 2).tolist() == x[x > 1].tolist()
    assert np.insert(x, 1, 0, 2).tolist() == [[[1, 0, 2], [3, 0]], [], [[4, 0, 5, 6]]]
    assert np.insert(x[0], [0, 2], [7, 8], 0).tolist() == [[7, 8], [1, 2], [3], [7, 8]]
    assert ragged.shift(x, [1, 0, -1], 2).tolist() == [[[0, 1], [0]], [], [[5, 6, 0]]]


def test_a_vector_is_never_read_otherwise_than_numpy_reads_it(device):
    x, vector = ragged.array([[1, 2], [3, 4]]), put(np.array([1, 2]), device)
    for call, for_each_item in [
        (lambda a: np.roll(x, a, 1), [[2, 1], [3, 4]]),
        (lambda a: np.repeat(x, a, 1), [[1, 2], [3, 3, 4, 4]]),
        (lambda a: np.insert(x, 0, a, 1), [[1, 1, 2], [2, 3, 4]]),
    ]:
        with pytest.raises(ValueError, match=r"\[:, None\]"):
            call(vector)
        assert call(vector[:, None]).tolist() == for_each_item
    assert np.insert(x, 0, vector[None], 1).tolist() == [[1, 2, 1, 2], [1, 2, 3, 4]]
    assert np.roll(x, [1], 1).tolist() == [[2, 1], [4, 3]]


@pytest.mark.simulator
def test_a_shift_or_a_roll_is_one_launch():
    x = ragged.array([[1.0, 2.0, 3.0], [4.0]], np.float32, device="cuda")
    for move in (lambda x: ragged.shift(x, -1, fill=-100), lambda x: np.roll(x, 1, 1)):
        y, pullback = ragged.vjp(move, x)
        with gpusim.measure() as forward:
            move(x)
        with gpusim.measure() as backward:
            pullback(y)
        assert (forward.launches, backward.launches) == (1, 1)


def test_dtypes_stay(device):
    x = ragged.array([[1, 2], [3]], BFLOAT16)
    results = [ragged.shift(x), np.pad(x, 1), np.append(x, 1, 1), np.insert(x, 0, [4.5], 1)]
    results += [np.where(x > 1, x, other) for other in (0, 0.5, x)]
    assert {a.dtype for a in (*results, np.tril(x), np.select([x > 1], [x]))} == {BFLOAT16}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ragged.combinations(x, 4),
        lambda x: ragged.combinations(x, 5000),
        lambda x: np.repeat(x, 2**62, 1),
        lambda x: np.repeat(x, 10**30),
        lambda x: np.repeat(x, [[2**62], [2**62]], 1),
        lambda x: np.repeat(x, ragged.full_like(x, 2**62, np.int64), 1),
        lambda x: np.repeat(x[..., None][..., :0], 2**62, 1),
        lambda x: np.tile(x[..., None], (10**4, 10**4, 10**4)),
        lambda x: np.pad(x, 2**62),
        lambda x: np.pad(x[..., None], 10**7, "edge"),
        lambda x: np.resize(x, (2**40, 2**40)),
    ],
)
def test_a_result_too_large_is_refused_before_any_of_it_is_made(call):
    x = ragged.zeros((2, Dim([10**4, 4])), np.float32)
    np.repeat(x, ragged.ones_like(x, np.int64), 1)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"cannot fit in memory: it takes [\d,.]+ GiB"):
            call(x)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_refusals_name_their_cause(device):
    x, nested = ragged.array([[1, 2, 3], [], [4]]), ragged.array([[[1], [2, 3]]])
    for error, message, call in [
        (ValueError, "axis 1 of item 1, which is empty", lambda: np.pad(x, 1, "edge")),
        (ValueError, "at least 0", lambda: np.pad(x, (1, -1))),
        (ValueError, "lengths of their own", lambda: np.pad(nested, 1)),
        (ValueError, "the batch included", lambda: np.pad(nested, [(1, 1), (1, 1)])),
        (ValueError, "lengths of their own", lambda: ragged.shift(x, axis=0)),
        (ValueError, "does not fit in int64", lambda: ragged.shift(x, fill=np.nan)),
        (ValueError, "each of the 3 items", lambda: np.roll(x, [[1], [2]], 1)),
        (TypeError, "integer", lambda: ragged.shift(x, 0.5)),
        (ValueError, "at least 0", lambda: np.repeat(x, x - 2, 1)),
        (ValueError, "axis 1 of item 0 has 3", lambda: np.repeat(x, x[:, :1], 1)),
        (ValueError, "batch must stay", lambda: np.tile(x, (2, 2, 2))),
        (IndexError, "1 is out of range for axis 1 of item 1", lambda: np.insert(x, 1, 0, 1)),
        (IndexError, "0 is out of range for axis 1 of item 1", lambda: np.delete(x, 0, 1)),
        (IndexError, "out of range for axis 1 of item 1", lambda: np.compress([1], x, 1)),
        (IndexError, "3 in item 0 is out of range for 3 choices", lambda: np.choose(x, [x, x, x])),
        (ValueError, "300 does not fit", lambda: np.insert(x.astype(np.uint8), 0, [300], 1)),
        (TypeError, "same_kind", lambda: np.copyto(x, x / 2)),
        (ValueError, "at least 1", lambda: ragged.combinations(x, 0)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("lengths", [[], [0, 1], [0, 5, 1, 2, 0, 19, 3, 4, 0], [3, 130, 2]])
def test_combinations_of_strided_scalars(lengths, n):
    x = ragged.from_lengths(np.arange(2 * sum(lengths))[::2], lengths)
    expected = [list(itertools.combinations(item, n)) for item in x.tolist()]
    for place, member in enumerate(ragged.combinations(x, n)):
        assert member.tolist() == [[each[place] for each in item] for item in expected]


def test_an_array_with_no_axes_is_written_to(device):
    x = put(np.zeros(1), device).reshape(())
    ragged.put(x, 0, 1)
    assert host(x) == 1
    ragged.place(x, True, [2])
    assert host(x) == 2


def test_methods_are_their_functions(device):
    x = ragged.array([[3, 0, 2], [5, 4]])
    for name, *args in [("argpartition", 1), ("searchsorted", 9), ("repeat", 2, 1), ("conjugate",)]:
        assert ragged.array_equal(getattr(x, name)(*args), getattr(np, name)(x, *args))
    assert [a.tolist() for a in x.nonzero()] == [[0, 0, 1, 1], [0, 2, 0, 1]]
    x.partition(1)
    x.put([-1], 7)
    assert (x.tolist(), x.itemsize) == ([[0, 2, 3], [4, 7]], 8)
    x.fill(6)
    assert x.tolist() == [[6, 6, 6], [6, 6]]


@pytest.mark.parametrize("k", [2**70, -(2**70), 2**63 - 1, -(2**63)])
def test_a_diagonal_beyond_int64_lies_outside_every_matrix(device, k):
    x = ragged.array([np.ones((2, 3)), np.ones((1, 2))], "float32")
    assert (ragged.tril(x, k).sum(), ragged.triu(x, k).sum()) == ((8, 0) if k > 0 else (0, 8))
    assert ragged.eye(x.shape[1], k=k, dtype="float32").sum() == 0
    with pytest.raises(MemoryError, match="a matrix of shape"):
        ragged.diag(x[:, 0], k)


@pytest.mark.parametrize("columns", [np.s_[:9], np.s_[:2], np.s_[::2]], ids=str)
def test_joining_and_inserting_slices_of_the_features(device, columns):
    rng = np.random.default_rng(0)
    items = [rng.standard_normal((n, 20), np.float32) for n in (3, 1, 40)]
    x = ragged.array(items, device=device)[..., columns]
    joined, inserted = np.concatenate([x, x[:, 1:], x], 1), np.insert(x, -1, x, 1)
    for number, item in enumerate(item[:, columns] for item in items):
        np.testing.assert_array_equal(host(joined[number]), np.vstack([item, item[1:], item]))
        np.testing.assert_array_equal(host(inserted[number]), np.insert(item, -1, item, 0))


def test_an_array_inserted_into_itself_gets_both_gradients(device):
    x = ragged.array([[1.0, 2.0], [3.0]], np.float32, device=device)
    assert ragged.grad(lambda x: np.insert(x, 1, x, 1).sum())(x).tolist() == [[2, 2], [2]]


@pytest.mark.parametrize(("call", "fit", "stray"), [(np.delete, 0, 1), (np.insert, 1, 2)])
def test_one_place_must_lie_in_every_item(device, call, fit, stray):
    x, new = ragged.array([[1, 2, 3], [4]], device=device), [9] * (call is np.insert)
    for place in (fit, -1):
        expected = [call(item, place, *new).tolist() for item in x.tolist()]
        assert call(x, place, *new, 1).tolist() == expected
    for place in (stray, -2):
        with pytest.raises(IndexError, match=f"index {place} is out of range for axis 1 of item 1"):
            call(x, place, *new, 1)


@pytest.mark.parametrize("length", [2, 100])
def test_tolist_of_short_and_long_lists(length):
    items = [[[list(range(length)), [7] * (length + 1)], []], [[[1] * length]]]
    assert ragged.array(items, device="cpu").tolist() == items
