import gc
import weakref

import numpy as np
import pytest

from ragged import Dim
from ragged.interop import from_awkward
from tests.interop.lists.support import assert_imports, random_rows, random_sizes

ak = pytest.importorskip("awkward")
contents, Index = ak.contents, ak.index.Index


def random_layout(rng, rows, sizes):
    """`rows` in any of the nodes that can hold them, with rubbish wherever none is read."""
    is_null = np.array([row is None for row in rows], bool)
    rows = [random_rows(rng, 1, sizes, 0)[0] if row is None else row for row in rows]
    longer = rows + random_rows(rng, rng.integers(3), sizes, 0)
    kind = rng.integers(3 if is_null.any() else 9)
    valid_when, lsb_order = (bool(bit) for bit in rng.integers(2, size=2))
    if kind == 0:
        mask = Index((is_null != valid_when).astype(np.int8))
        return contents.ByteMaskedArray(mask, plain_layout(rng, longer, sizes), valid_when)
    if kind == 1:
        mask = Index(np.packbits(is_null != valid_when, bitorder="little" if lsb_order else "big"))
        content = plain_layout(rng, longer, sizes)
        return contents.BitMaskedArray(mask, content, valid_when, len(rows), lsb_order)
    if kind in (2, 3):
        order = rng.permutation(len(longer))
        index = Index(np.where(is_null, -1, np.argsort(order)[: len(rows)]))
        node = contents.IndexedOptionArray if kind == 2 else contents.IndexedArray
        return node(index, plain_layout(rng, [longer[i] for i in order], sizes))
    content = plain_layout(rng, rows, sizes)
    return contents.UnmaskedArray(content) if kind == 4 else content


def plain_layout(rng, rows, sizes):
    if not sizes or (None not in sizes and "None" not in str(rows) and rng.random() < 0.5):
        data = np.array(rows, np.int16).reshape(len(rows), *sizes)
        return contents.NumpyArray(np.asfortranarray(data) if rng.random() < 0.5 else data)
    if sizes[0] is not None:
        spare = random_rows(rng, rng.integers(max(sizes[0], 1)), sizes[1:], 0.2)
        content = random_layout(rng, [entry for row in rows for entry in row] + spare, sizes[1:])
        return contents.RegularArray(content, sizes[0], zeros_length=len(rows))
    has_offsets, width = rng.random() < 0.6, [np.int32, np.uint32, np.int64][rng.integers(3)]
    order = np.arange(len(rows)) if has_offsets else rng.permutation(len(rows))
    before, after = (random_rows(rng, rng.integers(3), sizes[1:], 0.2) for _ in range(2))
    content = random_layout(rng, before + [e for i in order for e in rows[i]] + after, sizes[1:])
    offsets = np.cumsum([len(before), *(len(rows[i]) for i in order)]).astype(width)
    if has_offsets:
        return contents.ListOffsetArray(Index(offsets), content)
    places = np.argsort(order)
    return contents.ListArray(Index(offsets[places]), Index(offsets[places + 1]), content)


@pytest.mark.parametrize("nulls", [0, 0.1])
def test_any_nesting_of_layouts_imports(nulls):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        sizes = random_sizes(rng)
        rows = random_rows(rng, rng.integers(10), sizes, nulls)
        array = ak.Array(random_layout(rng, rows, sizes))
        assert array.tolist() == rows
        assert_imports(from_awkward, array, rows, sizes)


def test_lists_that_lie_back_to_back_are_not_copied_whatever_their_node():
    data = np.arange(24).reshape(6, 4)[:, ::2]
    values = contents.NumpyArray(data)
    lists = contents.ListOffsetArray(Index(np.array([0, 1, 3, 3, 5])), values)
    for layout in (
        lists[1:],
        contents.ListArray(Index(np.array([1, 99, 3])), Index(np.array([3, 99, 5])), values),
        contents.IndexedArray(Index(np.array([1, 2, 3])), lists),
        contents.IndexedOptionArray(Index(np.array([1, -1, 3])), lists),
    ):
        x = from_awkward(layout, fill=[], copy=False)
        assert x.shape == (3, Dim([2, 0, 2]), 2)
        assert x.tolist() == [data[1:3].tolist(), [], data[3:5].tolist()]
        assert np.shares_memory(x.values, data)


def test_two_rows_with_a_gap_between_them_are_not_taken_as_packed():
    array = ak.Array([[1, 2, 3], [4, 5], [6]])[[0, 2]]
    assert from_awkward(array).tolist() == [[1, 2, 3], [6]]


def test_lists_with_no_type_are_float64():
    for rows in ([], [[], []], [None], [[None], []]):
        assert_imports(from_awkward, ak.Array(rows), rows, [None])
        assert from_awkward(ak.Array(rows), fill=0).dtype == np.float64


def test_the_owner_is_not_written_and_lives_as_long_as_its_views():
    owner = np.arange(5.0)
    alive = weakref.ref(owner)
    x = from_awkward(ak.unflatten(owner, [2, 3]))
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    assert owner.flags.writeable
    del owner
    gc.collect()
    assert alive() is not None and x.tolist() == [[0, 1], [2, 3, 4]]
    del x
    gc.collect()
    assert alive() is None


def test_corrupt_offsets_are_refused():
    layout = contents.ListOffsetArray(Index(np.array([0, 7, 3, 99])), ak.to_layout(np.arange(10)))
    with pytest.raises(ValueError, match="row 1 has offsets that fall"):
        from_awkward(layout)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (ak.Array([1, 2]), "numbers, not lists"),
        (ak.Array(["ab", "c"]), "holds string"),
        (ak.Array([[b"ab"]]), "holds bytes"),
        (ak.Array([[{"x": 1, "y": 2}]]), r"records.*\['x', 'y'\]"),
        (ak.Array([[1, [2]]]), "holds union"),
        (ak.Array(np.zeros((1, 1), "datetime64[s]")), "not datetime64"),
        ([[1], [2]], "not list; use ragged.array"),
    ],
)
def test_other_data_is_refused(array, message):
    with pytest.raises(TypeError, match=message):
        from_awkward(array)


def test_an_array_that_is_not_on_the_host_is_refused():
    with pytest.raises(ValueError, match="typetracer backend"):
        from_awkward(ak.to_backend(ak.Array([[1]]), "typetracer"))
