"""Move entries between a table with one for each pair, such as a bias, and a column of scores.

A *column* is one vector of queries against a run of keys. Tables run along the keys, and vectors
along the queries, so entries are transposed on their way.
"""

from typing import NamedTuple

import numpy as np

from ...interface import Array, PerPair
from ..common.codegen import SCALAR, Memory, Operand, Pointer, Vector, builder, coerce
from ..common.compiler import Bytes, Indices, helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL, pack_transposed
from ..common.vectors import minimum, splat, store, viewed_as

NOTHING: Array = np.empty(0, np.int64)  # Stands in for an array that is not read.


class Table(NamedTuple):
    """A `PerPair` as kernels take it. Strides are in elements."""

    given: bool
    values: Bytes
    row_stride: int
    head_stride: int
    starts: Indices
    by_item: bool
    by_query: bool
    by_key: bool


def table_of(pairs: PerPair | None) -> Table:
    if pairs is None:
        return _NO_TABLE
    values, starts, by_query, by_key = pairs
    row_stride, head_stride = (stride // values.itemsize for stride in values.strides)
    return Table(
        True, values, row_stride, head_stride, NOTHING if starts is None else starts,
        starts is not None, by_query, by_key,
    )  # fmt: skip


_NO_TABLE = table_of(PerPair(NOTHING[:, None], None, False, False))._replace(given=False)


class Column(NamedTuple):
    """`queries` queries from `query` on, against the keys from `key + start` to `key + stop`.

    Both count within the item, which has `item_keys` keys. Buffers have `key` in their row 0.
    """

    item: int
    item_keys: int
    head: int
    query: int
    queries: int
    key: int
    start: int
    stop: int


@staged
def as_flags(values: Pointer, like: Pointer) -> Pointer:
    """Bools, to be loaded as the floats that `like` loads."""
    return Pointer(Memory("uint8", like.memory.computed), values.ir)


@helper
def find(table: Table, column: Column) -> tuple[int, int, int]:
    """The place of the entry for `query` and `key`, and the strides of queries and of keys."""
    key_stride = table.row_stride if table.by_key else 0
    query_rows = (column.item_keys if table.by_key else 1) if table.by_query else 0
    row = (table.starts[column.item] if table.by_item else 0) + column.query * query_rows
    place = row * table.row_stride + column.key * key_stride + column.head * table.head_stride
    return place, query_rows * table.row_stride, key_stride


@staged
def _gather(source: Pointer, stride: Operand, count: Operand) -> Vector:
    """`count` elements, with the last repeated to fill the vector."""
    stored = source.memory.stored
    raw, lanes = viewed_as(source, stored), coerce(0, stored, LANES).ir
    for lane in range(LANES):
        entry = raw[minimum(count - 1, lane) * stride]
        lanes = builder().insert_element(lanes, entry.ir, coerce(lane, "int32").ir)
    return Vector(stored, LANES, lanes).to(source.memory.computed)


@helper
def fetch(table: Table, values: Pointer, column: Column, target: Pointer) -> None:
    """Copy a column's entries to rows that are PANEL apart, of which LANES more may be written."""
    place, query_stride, key_stride = find(table, column)
    source, start, stop = values + place, column.start, column.stop
    if query_stride == 0 or column.queries == 1:
        for key in range(start, stop):
            store(target + key * PANEL, splat(source[key * key_stride], target))
    elif key_stride == 1:
        one, rows = splat(1, target, SCALAR), target + start * PANEL
        pack_transposed(source + start, query_stride, column.queries, stop - start, one, rows)
    else:
        for key in range(start, stop):
            entries = _gather(source + key * key_stride, query_stride, column.queries)
            store(target + key * PANEL, entries)


@helper
def deliver(source: Pointer, stride: int, table: Table, values: Pointer, column: Column) -> None:
    """Copy a column, whose rows are `stride` apart, to a table by query and by key."""
    place, query_stride, key_stride = find(table, column)
    for lane in range(column.queries):
        target = values + (place + lane * query_stride)
        for key in range(column.start, column.stop):
            target[key * key_stride] = source[key * stride + lane]
