"""A column means the same whichever library holds it, and whichever function receives it."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from ragged.interop import collate, from_arrow, from_awkward
from tests.interop.lists.support import (
    assert_imports,
    datasets_imported,
    random_rows,
    write_array_2d,
)
from tests.kernels.cpu import child
from tests.support import put

pa, pl, pd, ak = map(pytest.importorskip, ["pyarrow", "polars", "pandas", "awkward"])

BIG = 2**53 + 1  # No float holds it.


class Stream:
    """Another library's column, which offers nothing but Arrow's protocol."""

    def __init__(self, rows):
        self.column = pa.chunked_array([rows])

    def __arrow_c_stream__(self, requested_schema=None):
        return self.column.__arrow_c_stream__(requested_schema)


def reversed_twice(rows):
    return pa.DictionaryArray.from_arrays(np.arange(len(rows))[::-1], rows[::-1])


def in_chunks(rows):
    whole = pa.array(rows)
    return pa.chunked_array([whole[:1], whole[1:]])


COLUMNS = {
    "pyarrow": pa.array,
    "sliced": lambda rows: pa.array([None, *rows, None])[1:-1],
    "chunked": in_chunks,
    "dictionary": reversed_twice,
    "protocol": Stream,
    "polars": pl.Series,
    "pandas": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    "pandas array": lambda rows: pd.arrays.ArrowExtensionArray(pa.array(rows)),
    "awkward": ak.Array,
    "layout": ak.to_layout,
}
FLAT_COLUMNS = COLUMNS | {
    "nullable": lambda rows: pd.Series(pd.array(rows)),
    "nullable index": lambda rows: pd.Index(pd.array(rows)),
    "categorical": lambda rows: pd.Series(rows, dtype="category"),
}
any_column = pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
any_flat_column = pytest.mark.parametrize("make", FLAT_COLUMNS.values(), ids=FLAT_COLUMNS)


def built(column):
    builder = ragged.Builder()
    builder.extend(column)
    return builder.array


@any_column
@pytest.mark.parametrize("receive", [ragged.array, from_arrow, from_awkward, built])
def test_every_function_reads_every_column_of_lists(receive, make):
    for rows in ([[BIG, 1], [], [3]], [[[BIG], []], [], [[2, 3]]]):
        x = receive(make(rows))
        assert (x.tolist(), x.dtype, x.shape) == (rows, np.int64, ragged.array(rows).shape)
    for rows, place in [
        ([[BIG, None], [3]], r"row 0, at \[1\],"),
        ([[BIG], None], "row 1"),
        ([[[1]], [[BIG], None]], r"row 1, at \[1\],"),
        ([[[1]], [[BIG, None]]], r"row 1, at \[0, 1\],"),
    ]:
        with pytest.raises(ValueError, match=f"{place} is null; .*fill=0"):
            receive(make(rows))


@any_column
def test_array_copies_a_column_to_any_dtype_and_device(make, device):
    column = make([[[1, 2], [3, 4]], [], [[5, 6]]])
    x = ragged.array(column, "float32", device=device)
    assert (x.shape, x.dtype, x.device) == ((3, Dim([2, 0, 1]), 2), np.float32, device)
    own = ragged.array(column, ragged_axes=(1, 2))
    own.values[...] = 0
    assert (own.shape[2], own.device) == (Dim([2, 2, 2], 1), "cpu")
    assert x.tolist() == ragged.array(column).tolist() == [[[1, 2], [3, 4]], [], [[5, 6]]]


@any_flat_column
def test_a_column_may_be_an_item(make):
    builder = ragged.Builder()
    builder.append(make([BIG, 2]))
    assert builder.array.tolist() == [[BIG, 2]]
    assert ragged.array([make([BIG, 2]), [], make([3])]).tolist() == [[BIG, 2], [], [3]]
    for receive in (builder.append, lambda a: ragged.array([[a]])):
        with pytest.raises(ValueError, match="row 1 is null"):
            receive(make([BIG, None]))


@pytest.mark.parametrize("make", [pa.array, pl.Series, FLAT_COLUMNS["nullable"]])
def test_columns_within_a_dense_argument_are_checked_too(make):
    with pytest.raises(ValueError, match="row 1 is null"):
        ragged.from_dense([[[1, 2], make([BIG, None])]])


@any_flat_column
def test_a_column_may_be_a_sample(make):
    pytest.importorskip("torch")
    assert collate([{"a": make([BIG, 2])}, {"a": make([3])}])["a"].tolist() == [[BIG, 2], [3]]
    for axes in (1, ()):
        with pytest.raises(ValueError, match=r"row 1 is null; .* of samples\[0\]"):
            collate([make([BIG, None])], ragged_axes=axes)


@pytest.mark.parametrize("make", [pa.array, pl.Series, ak.Array])
def test_the_rows_of_a_column_are_items(make):
    for rows in ([[BIG, 1], [], [3]], [[[BIG], []], [], [[2, 3]]]):
        assert ragged.array(list(make(rows))).tolist() == rows
    with pytest.raises(ValueError, match="is null"):
        ragged.array(list(make([[BIG, None]])))


@any_flat_column
def test_a_flat_column_is_an_array_unless_it_has_a_null(make, device):
    x = ragged.from_lengths(make([BIG, 2, 3]), make([2, 1]))
    assert (x.tolist(), x.device) == ([[BIG, 2], [3]], device)
    assert x[make([1, 0])].tolist() == [[3], [BIG, 2]]
    values = put(np.arange(2), device)
    assert ragged.from_segment_ids(values, make([1, 0])).tolist() == [[1], [0]]
    for receive in (
        lambda a: ragged.from_lengths(a, [2]),
        lambda a: ragged.from_lengths(values, a),
        lambda a: ragged.from_offsets(values, a),
        lambda a: ragged.from_segment_ids(values, a),
        lambda a: ragged.take(values, a),
        lambda a: ragged.add(values, a),
        lambda a: x[a],
        lambda a: x.copy().__setitem__(0, a),
        ragged.sum,
    ):
        with pytest.raises(ValueError, match="row 1 is null"):
            receive(make([1, None]))


@any_column
def test_lists_are_a_dense_argument_only_if_they_are_even(make):
    x = ragged.from_lengths(np.array([[1, 0], [0, 1], [1, 1]]), [2, 1])
    assert ragged.matmul(x, make([[1, 2], [3, 4]])).tolist() == [[[1, 2], [3, 4]], [[4, 6]]]
    x[...] = make([[[5, 6], [7, 8]], [[9, 0]]])
    x[0] = make([[1, 2], [3, 4]])
    assert x.tolist() == [[[1, 2], [3, 4]], [[9, 0]]]
    with pytest.raises(ValueError, match=r"pass it through ragged\.array"):
        ragged.matmul(x, make([[1, 2], [3]]))


@pytest.mark.parametrize(
    "make", [pa.table, pl.DataFrame, lambda a: pa.table(a).to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_a_table_of_numbers_is_a_matrix(make):
    x = ragged.from_lengths(make({"a": [BIG, 2], "b": [3, 4]}), [0, 2])
    assert x.tolist() == [[], [[BIG, 3], [2, 4]]]
    with pytest.raises(ValueError, match="row 1 is null"):
        ragged.from_lengths(make({"a": [BIG, None], "b": [3, 4]}), [2])
    with pytest.raises(TypeError, match=r"not a whole table; choose among \['ids', 'b'\]"):
        ragged.array(make({"ids": [[1], []], "b": [3, 4]}))


@any_column
@pytest.mark.parametrize("receive", [from_arrow, from_awkward])
def test_embeddings_stored_as_lists_of_lists(receive, make):
    rows, weight = [[[1.0, 2.0], [3.0, 4.0]], [], [[5.0, 6.0]]], np.eye(2)
    x, nested = receive(make(rows), ragged_axes=1), receive(make(rows))
    assert (x.shape, x.tolist()) == ((3, Dim([2, 0, 1]), 2), rows)
    assert not x.values.flags.writeable
    assert nested.mean(axis=1).tolist() == [[2.0, 3.0], [], [5.0, 6.0]]
    uses = lambda a: np.diff(a, axis=1), lambda a: a @ weight, lambda a: ragged.maxsim(weight, a)
    for use in uses:
        with pytest.raises(ValueError, match="all its lengths are 2: pass ragged_axes=1 to"):
            use(nested)
    with pytest.raises(ValueError, match=r"along axis 2 item 1, at \[0\], has length 1"):
        receive(make([[[1, 2]], [[3]]]), ragged_axes=1)


def test_polars_keeps_wider_offsets_than_an_extension_type_declares(tmp_path):
    write_array_2d(tmp_path / "a", rows := [[[1, 2], [3, 4]], [[5, 6]]])
    column = pl.read_parquet(tmp_path / "a")["v"]
    assert from_arrow(column).tolist() == rows
    with datasets_imported():
        assert from_arrow(column).tolist() == ragged.array(column).tolist() == rows
        for nested in (column.implode(), column.implode().list.to_array(2)):
            assert from_arrow(nested).tolist() == [rows]


def test_ragged_axes_copies_only_to_reorder():
    column = pa.array([[[1, 2], [3, 4]], [[5], [6]]])
    assert from_arrow(column[:1], ragged_axes=1, copy=False).shape == (1, Dim([2]), 2)
    x = from_arrow(column, ragged_axes=2)
    assert (x.shape, x.tolist()) == ((2, 2, Dim([2, 1])), column.to_pylist())
    with pytest.raises(ValueError, match="ragged_axes changes their order"):
        from_arrow(column, ragged_axes=2, copy=False)
    with pytest.raises(ValueError, match=r"x\.to_padded\(np\.nan\)$"):  # Here the lengths vary.
        np.diff(from_arrow(column), axis=1)


@pytest.mark.parametrize("receive", [ragged.array, from_arrow])
def test_a_pandas_column_of_arrays_keeps_their_nans_and_axes(receive):
    x = receive(pd.Series([np.array([1, np.nan], "float32"), np.ones(0, "float32")]))
    np.testing.assert_array_equal(x.values, np.array([1, np.nan], "float32"), strict=True)
    assert np.isnan(receive(pd.Series([[1.0, np.nan], [2.0]])).tolist()[0][1])
    items = [np.arange(6).reshape(2, 3), np.arange(3).reshape(1, 3)]
    for column in (pd.Series(items), pl.Series(items, dtype=pl.Object)):
        x = receive(column)
        assert (x.shape, x.tolist()) == ((2, Dim([2, 1]), 3), [item.tolist() for item in items])


def test_the_nulls_among_python_objects_are_named_or_filled():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        sizes = [None] * (1 + seed % 3)
        rows = [*random_rows(rng, 4, sizes, 0.15), np.full([1] * len(sizes), BIG).tolist()]
        assert_imports(from_arrow, pd.Series(rows), rows, sizes)
    column = pd.Series([np.ones((1, 2), "int8"), np.nan, None, pd.NA])
    x = from_arrow(column, fill=[])
    assert (x.shape, x.dtype) == ((4, Dim([1, 0, 0, 0]), 2), np.int8)
    column = pd.Series([[BIG, pd.NA]])
    assert from_arrow(column, fill=7).tolist() == [[BIG, 7]]
    for fill, cause in [(None, "is null; pass"), ([], "needs a number"), (np.nan, "does not fit")]:
        with pytest.raises(ValueError, match=cause):
            from_arrow(column, fill=fill)


def test_pandas_needs_no_pyarrow_and_polars_says_that_it_does():
    code = """
import sys
sys.modules["pyarrow"] = None
import pandas, polars, ragged
print(ragged.from_lengths(pandas.Series([1, 2], dtype="Int64"), pandas.Series([2])).tolist())
try:
    ragged.array(polars.Series([[1]]))
except ImportError as error:
    print(str(error).rpartition(", ")[2])
"""
    assert child.run(code, RAGGED_DEVICE="cpu") == "[[1, 2]]\nor the arrow extra of cupy-ragged"


def test_an_id_in_a_column_of_objects_is_never_rounded():
    for rows in ([[2**53 + 1, 0.5]], [np.array([2**53 + 1], "u8"), np.array([3], "i8")]):
        with pytest.raises(ValueError, match="would round"):
            from_arrow(pd.Series(rows))
    assert from_arrow(pd.Series([[1e30, 2]])).tolist() == [[1e30, 2]]
