"""`x[key]`, against NumPy on each item. Each random key is also assigned through."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT32, host, put, shares_memory
from tests.support.shapes import (
    assert_tree,
    depth_of,
    leaves,
    map_leaves,
    random_dim,
    rows_of_level,
    sample,
    seeded,
)


def random_slice(rng):
    start, stop = (None if rng.random() < 0.4 else int(rng.integers(-5, 6)) for _ in range(2))
    return slice(start, stop, [None, 1, 2, -1, -1, -3][rng.integers(6)])


def random_key(rng, s):
    """An entry for each axis. At most one is an array."""
    key, has_array = [], False
    for axis, size in enumerate(s.x.shape):
        size, kind = size.min if isinstance(size, Dim) else size, rng.random()
        if kind < 0.3:
            key.append(slice(None))
        elif kind < 0.45 and size:
            key.append(int(rng.integers(-size, size)))
        elif kind < 0.62 and size and not has_array:
            masks = not isinstance(s.x.shape[axis], Dim) and rng.random() < 0.4
            key.append(
                rng.random(size) < 0.5 if masks else rng.integers(-size, size, rng.integers(4))
            )
            has_array = True
        else:
            key.append(random_slice(rng))
    return key


def index_tree(tree, key):
    if not key:
        return tree
    entry, *rest = key
    if isinstance(tree, list):
        if isinstance(entry, int):
            return index_tree(tree[entry], rest)
        return [index_tree(tree[i], rest) for i in np.arange(len(tree))[entry]]
    for axis in reversed(range(len(key))):  # One at a time, so that no axis moves.
        tree = tree[(slice(None),) * axis + (key[axis],)]
    return tree


def numbered(rng, device, **options):
    """A sample whose entries all differ."""
    return sample(
        rng, device, fill=lambda size: rng.permutation(np.prod(size)).reshape(size), **options
    )


def check_assignment(s, key, picked):
    """Assigning through a key changes just the entries that it reads."""
    chosen = np.concatenate([np.empty(0), *(np.ravel(leaf) for leaf in leaves(picked))])
    x = s.x
    x[key] = -1 - x[key]
    assert_tree(x, s.map(lambda leaf: np.where(np.isin(leaf, chosen), -1 - leaf, leaf)))
    x[key] = -7
    assert_tree(x, s.map(lambda leaf: np.where(np.isin(leaf, chosen), -7, leaf)))


@seeded(600)
def test_keys(rng, device):
    s = numbered(rng, device, shortest=int(rng.integers(2)))
    key = random_key(rng, s)
    if isinstance(key[0], int):  # In a dense item, NumPy would move an array's axis to the front.
        key = [slice(None) if isinstance(entry, np.ndarray) else entry for entry in key]
    advanced = [axis for axis, entry in enumerate(key) if not isinstance(entry, slice)]
    has_array = any(isinstance(entry, np.ndarray) for entry in key[1:])
    if has_array and advanced[-1] - advanced[0] >= len(advanced):
        with pytest.raises(IndexError, match="two steps"):
            s.x[tuple(key)]
        return
    expected = index_tree(s.tree, key)
    given = [put(e, device) if isinstance(e, np.ndarray) and rng.random() < 0.5 else e for e in key]
    while given and isinstance(given[-1], slice) and given[-1] == slice(None):
        given.pop()
    result = s.x[tuple(given)]
    assert result.ndim == sum(not isinstance(entry, int) for entry in key)
    assert_tree(result, expected)
    assert_tree(s.x[(*key, None)], map_leaves(lambda a: np.asarray(a)[..., None], expected))
    check_assignment(s, tuple(given), expected)


@seeded(120)
def test_a_bound_or_an_index_for_each_item(rng, device):
    s = numbered(rng, device, shortest=1)
    axis = int(rng.integers(1, s.x.ndim))
    before, step = [slice(None)] * (axis - 1), [1, 2, -1][rng.integers(3)]
    starts, stops = rng.integers(-5, 6, (2, len(s.x)))
    if axis >= s.first_free or isinstance(s.x.shape[axis], Dim):
        result = s.x[(slice(None), *before, slice(put(starts, device), stops.tolist(), step))]
        cuts = zip(s.tree, starts, stops, strict=True)
        assert_tree(result, [index_tree(node, [*before, slice(a, b, step)]) for node, a, b in cuts])
    if len(s.x):
        items, places = rng.integers(len(s.x), size=3), rng.integers(-1, 1, 3).tolist()
        expected = [index_tree(s.tree[i], [*before, p]) for i, p in zip(items, places, strict=True)]
        assert_tree(s.x[(items, *before, places)], expected)
        check_assignment(s, (items, *before, places), expected)


def mask_tree(tree, mask):
    if isinstance(mask, list):
        return [mask_tree(*pair) for pair in zip(tree, mask, strict=True)]
    if isinstance(tree, list):
        nodes = np.argwhere(mask).tolist()
        return [index_tree(tree, place) for place in nodes]
    return tree[mask]


@seeded(240)
def test_ragged_masks(rng, device):
    s = numbered(rng, device)
    first = next(axis for axis, size in enumerate(s.x.shape) if isinstance(size, Dim))
    mask = sample(rng, device, bool, s.x.shape[: rng.integers(first, s.x.ndim) + 1])
    expected = mask_tree(s.tree, mask.tree)
    assert_tree(s.x[mask.x], expected)
    assert_tree(s.x[mask.x.to_device("cpu"), ...], expected)
    check_assignment(s, mask.x, expected)


@seeded(160)
def test_ragged_integers(rng, device):
    s = numbered(rng, device, shortest=1)
    staying = int(rng.integers(depth_of(s.x.shape) + 1))
    dim = random_dim(rng, len(rows_of_level(s.x.shape, staying)), staying)
    shape = (*s.x.shape[: staying + 1], dim, *[2] * rng.integers(2))
    size = s.x.shape[staying + 1]
    size = max(size.min if isinstance(size, Dim) else size, 1)
    index = sample(rng, device, shape=shape, fill=lambda n: rng.integers(-size, size, n, np.int16))

    def gather(tree, places, level):
        if level <= staying:
            return [gather(*pair, level + 1) for pair in zip(tree, places, strict=True)]
        return tree[places] if places.ndim == 0 else [gather(tree, p, level) for p in places]

    expected = gather(s.tree, index.tree, 0)
    assert_tree(s.x[index.x], expected)
    check_assignment(s, index.x, expected)


def test_slices_clip_and_integers_do_not(device):
    x = ragged.array([[1, 2, 3], [4], [5, 6]])
    assert x[:, 1:].tolist() == [[2, 3], [], [6]]
    assert x[:, -(10**30) : 10**30 : 10**30].tolist() == [[1], [4], [5]]
    assert x[:, -1].tolist() == [3, 4, 6]
    assert x[:, [0, -1]].shape == (3, 2)
    assert x[np.arange(3), x.lengths - 1].tolist() == [3, 4, 6]
    assert x[x.lengths > 1, 1].tolist() == [2, 6]
    assert x[:, ::-1].shape[1] is x.shape[1]
    assert shares_memory(x[1:, :].values, x.values)
    assert not shares_memory(x[[0, 1, 2]].values, x.values)
    assert x[[]].shape == (0, Dim([]))


def test_what_copies_for_some_arguments_copies_for_all(device):
    x = ragged.array([[[1, 2]], [[3, 4], [5, 6]]])
    for copy in (x[:, 0:], x[:, ::1], ragged.take(x, 0), x.take(0, axis=2), x.clip()):
        assert not shares_memory(getattr(copy, "values", copy), x.values)
    assert ragged.take(x.values, [1, 1, 0], axis=1).tolist() == [[2, 2, 1], [4, 4, 3], [6, 6, 5]]


def test_entries_after_a_ragged_key_see_only_what_it_chose(device):
    x = ragged.array([[[1, 2], []], [[3]]])
    filled = ragged.count_nonzero(x, 2) > 0
    assert x[filled, 0].tolist() == x[ragged.array([[0], [0]]), 0].tolist() == [[1], [3]]
    assert x[filled, None, 0].shape == (2, Dim([1, 1]), 1)
    x[filled, -1] = 0
    assert x.tolist() == [[[1, 0], []], [[0]]]


def test_bad_selections(device):
    x, every = ragged.array([[1, 2, 3], [4], [5, 6]]), slice(None)
    nested = ragged.array([[[1, 2], [3]], [[4], [5, 6], []]])
    for message, call in [
        ("index 1 is out of range for axis 1 of item 1, of size 1", lambda: x[:, 1]),
        ("index -3 is out of range for axis 1 of item 2", lambda: x[[0, 2], -3]),
        ("index 2 is out of range for axis 1 of item 2", lambda: x[::-2, [0, 2]]),
        ("index 0 is out of range for axis 2 of item 1", lambda: nested[..., 0]),
        ("item 3 is out of range in a batch of 3", lambda: x[[0, 3]]),
        ("out of range in a batch", lambda: x[np.array([2**64 - 1], np.uint64)]),
        ("mask has 2 entries, but axis 0 has 3", lambda: x[[True, False]]),
        ("mask has 3 entries, but axis 1 of item 1 has 1", lambda: x[:, [True] * 3]),
        ("dense mask must have one axis", lambda: x[x.padding_mask()]),
        ("item 0 has length 3 in one and 2", lambda: x[x[::-1] > 0]),
        ("axis 0 has sizes 3 and 2", lambda: x[x[1:] * 0]),
        ("index 1 in item 1 is out of range for axis 1, of size 1", lambda: x[x * 0 + 1]),
        ("integers or bools, not float64", lambda: x[x / 2]),
        ("must come first", lambda: x[every, x]),
        ("only as a ragged.array", lambda: x[[[0], [0, 1]]]),
        ("too many indices", lambda: x[nested > 0]),
        ("2 indices or bounds for 3 items", lambda: x[:, : [1, 2]]),
        ("do not pair up", lambda: x[[0, 1], [0, 0, 0]]),
        ("one axis at a time", lambda: nested[:, [0], [0]]),
        ("array of float64", lambda: x[[0.5]]),
        ("index -2 in item 1 .* size 1", lambda: ragged.take_along_axis(x, [[0], [-2], [0]], 1)),
    ]:
        with pytest.raises(IndexError, match=message):
            call()
    with pytest.raises(ValueError, match="other than 0"):
        x[:, ::0]
    unchecked = ragged.take_along_axis(x.astype(FLOAT32), [[3], [1], [-3]], 1, check=False)
    assert not host(unchecked).any()
