"""A list column of Parquet files, a row group at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ragged._core.array import RaggedArray
from ragged._core.shape import regular_sizes
from ragged.interop._bridge.arguments import optional_library
from ragged.interop._lists.arrow import from_arrow


class Column(NamedTuple):
    """`name` has dots between a struct and its field. The rest is as in `from_arrow`."""

    name: str
    fill: Any
    ragged_axes: Any
    features: tuple[int, ...] | None = None  # The regular sizes, where the type does not give them.


def row_groups(path: str, column: Column) -> list[list[int]]:
    """Those of each partition. A file with none still has the column's type."""
    with _open(path) as file:
        if column.name not in (names := list(_names(file.schema_arrow))):
            raise KeyError(f"{path} has no column {column.name!r}, only {names}")
        return [[group] for group in range(file.num_row_groups)] or [[]]


def with_features(paths: list[str], column: Column) -> Column:
    """An axis that `ragged_axes` makes regular has the size that its first list has."""
    for path in paths if column.ragged_axes is not None else ():
        with _open(path) as file:
            for batch in file.iter_batches(64, columns=[column.name], use_threads=False):
                if (x := _imported(batch, column, f"In a batch of 64 rows of {path}")).size:
                    return column._replace(features=regular_sizes(x.shape))
    return column


def read(path: str, groups: list[int], column: Column) -> RaggedArray:
    with _open(path) as file:
        table = file.read_row_groups(groups, [column.name], use_threads=False)
    x = _imported(table, column, where := f"In row group {groups} of {path}")
    if column.features is None or column.features == regular_sizes(x.shape):
        return x
    if len(x._values):
        raise ValueError(f"{where}, the regular sizes of {x.shape} are not {column.features}")
    return x._around(x._values.reshape(0, *column.features))


def _open(path: str) -> Any:
    return optional_library("pyarrow.parquet", "arrow").ParquetFile(path)


def _names(fields: Any, prefix: str = "") -> Iterator[str]:
    for field in fields:
        yield prefix + field.name
        if optional_library("pyarrow", "arrow").types.is_struct(field.type):
            yield from _names(field.type, f"{prefix}{field.name}.")


def _imported(table: Any, column: Column, where: str) -> RaggedArray:
    table = optional_library("pyarrow", "arrow").table(table)
    for _ in range(column.name.count(".")):
        if column.name not in table.column_names:
            table = table.flatten()  # A null struct makes its fields null.
    try:
        lists = table.column(column.name)
        return from_arrow(lists, fill=column.fill, ragged_axes=column.ragged_axes)
    except (TypeError, ValueError) as error:
        error.add_note(f"{where}, from whose start rows are counted.")
        raise
