import gc
import weakref

import numpy as np
import pytest

import ragged
from ragged import Dim
from ragged.interop import from_arrow, to_arrow
from tests.interop.lists.support import assert_imports, random_rows, random_sizes
from tests.support import address

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

LIST_TYPES = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def random_column(rng, rows, sizes, kinds):
    """Every level is a slice of a longer array, and null lists may cover rubbish."""
    before, after = (random_rows(rng, rng.integers(10), sizes, 0.2) for _ in range(2))
    whole = [*before, *rows, *after]
    if kinds[0] == "dictionary":
        order = rng.permutation(len(whole))
        values = random_column(rng, [whole[i] for i in order], sizes, kinds[1:])
        is_null = np.array([row is None and rng.random() < 0.5 for row in whole], bool)
        index = pa.array(np.where(is_null, 10**6, np.argsort(order)), pa.int32(), mask=is_null)
        column = pa.DictionaryArray.from_arrays(index, values)
    elif not sizes:
        column = pa.array(whole, pa.int16())
    else:
        column = list_column(rng, whole, sizes, kinds)
    return column.slice(len(before), len(rows))


def list_column(rng, rows, sizes, kinds):
    valid = np.packbits(np.array([row is not None for row in rows], bool), bitorder="little")
    rows = [random_rows(rng, 1, sizes, 0)[0] if row is None else row for row in rows]
    is_view = sizes[0] is None and kinds[0] in LIST_TYPES[2:]
    order = rng.permutation(len(rows)) if is_view and rng.random() < 0.5 else np.arange(len(rows))
    child = random_column(rng, [entry for i in order for entry in rows[i]], sizes[1:], kinds[1:])
    width = np.int64 if kinds[0] in LIST_TYPES[1::2] else np.int32
    lengths = np.array([len(row) for row in rows], width)
    offsets = np.cumsum([0, *lengths[order]], dtype=width)
    if sizes[0] is None:
        kind = kinds[0](child.type)
        buffers = [offsets[np.argsort(order)], lengths] if is_view else [offsets]
    else:
        kind, buffers = pa.list_(child.type, sizes[0]), []
    buffers = [pa.py_buffer(buffer) for buffer in (valid, *buffers)]
    return pa.Array.from_buffers(kind, len(rows), buffers, children=[child])


@pytest.mark.parametrize("nulls", [0, 0.1])
def test_any_nesting_of_sliced_and_chunked_lists_imports(nulls):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sizes = random_sizes(rng)
        kinds = [*(LIST_TYPES[rng.integers(4)] for _ in sizes), "numbers"]
        if rng.random() < 0.3:
            kinds.insert(rng.integers(len(kinds)), "dictionary")
        parts = [random_rows(rng, rng.integers(6), sizes, nulls) for _ in range(rng.integers(1, 4))]
        column = pa.chunked_array([random_column(rng, part, sizes, kinds) for part in parts])
        rows = [row for part in parts for row in part]
        assert column.to_pylist() == rows
        assert_imports(from_arrow, column, rows, sizes)
        if seed % 5 == 0:
            assert_imports(from_arrow, pa.chunked_array(column.chunks * 65), rows * 65, sizes)


def test_many_chunks_that_arrow_cannot_join_import():
    """Together their dictionaries overflow the index type."""
    index = pa.array([0], pa.int8())
    chunks = [pa.DictionaryArray.from_arrays(index, [n]) for n in range(300)]
    column = pa.chunked_array([pa.ListArray.from_arrays([0, 1], chunk) for chunk in chunks])
    with pytest.raises(pa.ArrowInvalid):
        pa.concat_arrays(column.chunks)
    assert from_arrow(column).tolist() == [[n] for n in range(300)]


@pytest.mark.parametrize("kind", LIST_TYPES)
def test_a_sliced_column_gives_only_its_own_rows_and_is_not_copied(kind):
    column = pa.array([[10, 11], [20], [30, 31]], kind(pa.int64()))
    x = from_arrow(column[1:], copy=False)
    assert x.tolist() == [[20], [30, 31]]
    assert x.offsets.tolist() == [0, 1, 3]
    assert address(x.values) == column.values.buffers()[1].address + 16


def test_values_outside_the_offsets_belong_to_no_row():
    x = from_arrow(pa.ListArray.from_arrays([0, 1, 3], [1, 2, 4, 50]))
    assert (x.max(axis=1).tolist(), x.mean(axis=1).tolist()) == ([1, 4], [1, 3])
    assert from_arrow(pa.ListArray.from_arrays([2, 3, 5], range(6))).sum() == 9


def test_two_rows_with_a_gap_between_them_are_not_taken_as_packed():
    column = pa.ListViewArray.from_arrays([0, 5], [3, 1], [1, 2, 3, 4, 5, 6])
    assert from_arrow(column).tolist() == [[1, 2, 3], [6]]
    with pytest.raises(ValueError, match="do not lie back to back"):
        from_arrow(column, copy=False)


@pytest.mark.parametrize(
    ("wrong", "row"), [([0, 7, 3, 9], 1), ([0, 3, 7, 99], 2), ([-1, 0, 1, 2], 0)]
)
def test_corrupt_offsets_are_refused(wrong, row):
    offsets = np.arange(4)
    column = pa.LargeListArray.from_arrays(offsets, range(10))
    offsets[:] = wrong
    with pytest.raises(ValueError, match=f"row {row} has offsets that fall or leave its 10 values"):
        from_arrow(column)


def test_a_corrupt_dictionary_index_is_refused():
    column = pa.DictionaryArray.from_arrays([0, -1], [[1], [2]], safe=False)
    with pytest.raises(ValueError, match="row 1 has an index outside its 2 values"):
        from_arrow(column)


def test_writing_is_refused_and_the_arrow_data_stays():
    column = pa.array([[2, 1], [3]])
    x = from_arrow(column)
    for write in (
        lambda: x.__setitem__(0, 9),
        lambda: x.__setitem__(x > 1, 9),
        lambda: x.__iadd__(1),
        lambda: x.sort(),
        lambda: x[0].fill(9),
        lambda: np.negative(x, out=x),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    with pytest.raises(ValueError, match="WRITEABLE"):
        x.values.flags.writeable = True
    assert column.to_pylist() == [[2, 1], [3]]


def test_the_owner_lives_exactly_as_long_as_its_views():
    owner = np.arange(5.0)
    alive = weakref.ref(owner)
    item = from_arrow(pa.ListArray.from_arrays([0, 2, 5], owner))[1]
    del owner
    gc.collect()
    assert alive() is not None and item.tolist() == [2, 3, 4]
    del item
    assert alive() is None


def test_fixed_size_lists_are_regular_only_after_the_last_ragged_axis():
    pairs = pa.list_(pa.int8(), 2)
    for rows, kind, shape in [
        ([[[1, 2]], []], pa.list_(pairs), (2, Dim([1, 0]), 2)),
        ([[1, 2]], pairs, (1, Dim([2]))),
        ([[[1, 2]]], pa.list_(pairs, 1), (1, Dim([1]), 2)),
        ([[[1], []]], pa.list_(pa.list_(pa.int8()), 2), (1, Dim([2]), Dim([1, 0], 1))),
    ]:
        assert from_arrow(pa.array(rows, kind), copy=False).shape == shape


def test_bools_are_unpacked_from_any_bit():
    rng = np.random.default_rng(0)
    rows = [(rng.random(length) < 0.5).tolist() for length in rng.integers(6, size=20)]
    column = pa.array(rows, pa.list_(pa.bool_()))
    for start in range(20):
        assert from_arrow(column[start:]).tolist() == rows[start:]
    shifted = pa.ListViewArray.from_arrays([2, 0], [2, 1], pa.array([False, True] * 6)[3:])
    assert from_arrow(shifted).tolist() == [[True, False], [True]]
    assert from_arrow(pa.array([[None, False]]), fill=True).tolist() == [[True, False]]
    with pytest.raises(ValueError, match="bits"):
        from_arrow(column, copy=False)


@pytest.mark.parametrize("true", [1, -2])
def test_bools_of_one_byte_import(true):
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, true, true], pa.int8()))
    x = from_arrow(pa.ListArray.from_arrays([0, 3], flags), copy=False if true == 1 else None)
    assert x.dtype == bool and x.values.tobytes() == b"\0\1\1"


def test_run_end_encoded_lists_and_numbers_import():
    runs = pa.RunEndEncodedArray.from_arrays([2, 3, 5], [[1, 2], [], [3]])
    assert from_arrow(runs[1:]).tolist() == [[1, 2], [], [3], [3]]
    numbers = pa.RunEndEncodedArray.from_arrays([2, 3, 5], [7, None, 8])
    column = pa.ListArray.from_arrays([1, 4, 5], numbers)
    assert from_arrow(column, fill=0).tolist() == [[7, 0, 8], [8]]


@pytest.mark.parametrize("order", [None, [0, 2, 1], [2, 0, 1]])
def test_tensors_keep_their_shape_and_the_order_of_their_axes(order):
    stored = np.arange(120).reshape(5, 2, 3, 4)
    seen = np.stack([tensor.transpose(order or (0, 1, 2)) for tensor in stored])
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=order)
    tensors = pa.ExtensionArray.from_storage(
        kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    )
    assert_imports(from_arrow, tensors[1:], seen[1:].tolist(), seen.shape[1:])
    x = from_arrow(pa.ListArray.from_arrays([1, 2, 5], tensors), copy=False)
    assert x.shape == (2, Dim([1, 3]), *seen.shape[1:])
    assert x.tolist() == [seen[1:2].tolist(), seen[2:].tolist()]


def test_columns_with_no_values_keep_their_type_and_need_no_copy():
    kind = pa.list_(pa.list_(pa.float32(), 3))
    for column, shape, dtype in [
        (pa.array([], kind), (0, Dim([]), 3), "float32"),
        (pa.chunked_array([], kind), (0, Dim([]), 3), "float32"),
        (pa.chunked_array([[[]], [], [[]]], kind), (2, Dim([0, 0]), 3), "float32"),
        (pa.array([[]], pa.list_(pa.bool_())), (1, Dim([0])), "bool"),
        (pa.array([[], []]), (2, Dim([0, 0])), "float64"),
        (pa.array([]), (0, Dim([])), "float64"),
    ]:
        x = from_arrow(column, copy=False)
        assert (x.shape, x.dtype) == (shape, dtype)
    assert_imports(from_arrow, pa.array([[], [None]]), [[], [None]], [None])
    assert_imports(from_arrow, pa.array([None, None]), [None, None], [None])


def test_only_chunks_that_hold_values_force_a_copy():
    kind = pa.list_(pa.int8())
    x = from_arrow(pa.chunked_array([[], [[]], [[1], [2]]], kind), copy=False)
    assert x.tolist() == [[], [1], [2]]
    with pytest.raises(ValueError, match="they lie in 2 chunks"):
        from_arrow(pa.chunked_array([[[1]], [[]], [[2]]], kind), copy=False)


def test_null_lists_alone_need_no_copy_and_no_number():
    column = pa.array([[1], None, [2, 3], [None]], pa.list_(pa.uint8()))
    assert from_arrow(column[:3], fill=[], copy=False).tolist() == [[1], [], [2, 3]]
    with pytest.raises(ValueError, match=r"row 3, at \[0\], is null, and needs a number"):
        from_arrow(column, fill=[])


def test_the_fill_is_exact_or_refused():
    column = pa.array([[1, None]])
    assert from_arrow(column, fill=2**53 + 1).tolist() == [[1, 2**53 + 1]]
    for fill in (np.nan, 0.5, 2**63):
        with pytest.raises(ValueError, match="does not fit in int64"):
            from_arrow(column, fill=fill)
    with pytest.raises(TypeError, match="fill must be a number"):
        from_arrow(column, fill=[0])


def exposing(source, method):
    """Another library's object, which offers nothing but one method of the protocol."""
    return type("Producer", (), {method: staticmethod(getattr(source, method))})()


def test_any_producer_of_capsules_imports_without_a_copy():
    column = pa.array([[1], [2, 3], [4]])[1:]
    for producer in (
        exposing(column, "__arrow_c_array__"),
        exposing(pa.chunked_array([column]), "__arrow_c_stream__"),
    ):
        x = from_arrow(producer, copy=False)
        assert x.tolist() == [[2, 3], [4]]
        assert address(x.values) == column.values.buffers()[1].address + 8


def test_a_table_is_refused_with_the_names_of_its_columns():
    table = pa.table({"ids": [[1], [2]], "label": [0, 1]})
    stream = table.to_reader()
    for whole in (table, table.to_batches()[0], stream, exposing(table, "__arrow_c_stream__")):
        with pytest.raises(TypeError, match=r"\['ids', 'label'\]"):
            from_arrow(whole)
    assert stream.read_all() == table


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1, 2]), "numbers, not lists"),
        (pa.array([["a"], None]), "holds string"),
        (pa.array([[1]], pa.list_(pa.timestamp("s"))), r"holds timestamp\[s\]"),
        (pa.array([[{"x": 1}]]), r"records.*\['x'\]"),
        (pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())), "holds map"),
        ([[1], [2]], "not list; use ragged.array"),
    ],
)
def test_other_data_is_refused(column, message):
    with pytest.raises(TypeError, match=message):
        from_arrow(column, fill=0)


def test_a_parquet_file_of_several_row_groups_round_trips(tmp_path):
    x = ragged.from_lengths(np.arange(30, dtype="float16").reshape(10, 3), [4, 0, 1, 0, 5])
    parquet.write_table(pa.table({"x": to_arrow(x)}), tmp_path / "x.parquet", row_group_size=2)
    back = from_arrow(parquet.read_table(tmp_path / "x.parquet")["x"])
    assert (back.shape, back.dtype, back.tolist()) == (x.shape, x.dtype, x.tolist())
