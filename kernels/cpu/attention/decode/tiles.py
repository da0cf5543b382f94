"""The two products of decoding.

Vectors run along the features, and keys and values are read where they lie, through a list of
their rows. A *reader* is one head of one query. A tile takes up to MOST_READERS that have the same
kv head, and they share each load. Scores have a row of KEY_BLOCK for each reader.
"""

import operator
from collections.abc import Iterator

from ...common.codegen import Operand, Pointer, Variable, coerce, repeat, when
from ...common.staging import staged
from ...common.tiles import Tile, register_lanes
from ...common.vectors import bits_of, fma, minimum, narrow, quotient, reduce_each, where
from .lookahead import KEY_BLOCK, Lookahead, fetch_round

MOST_READERS = 4
SCORED_KEYS = 4
WEIGHED_KEYS = 8  # Between two rounds of prefetches.


def _heights(readers: Operand) -> Iterator[int]:
    """Emit the caller's loop body for each count of readers, under a branch that picks one."""
    for height in range(1, MOST_READERS + 1):
        with when(readers == height):
            yield height


@staged
def score_tile(
    readers: Operand, queries: Pointer, dim: Operand, keys: Pointer, row_stride: Operand,
    rows: Pointer, scores: Pointer,
) -> None:  # fmt: skip
    """Score the SCORED_KEYS keys that `rows` lists. `queries` are packed, `dim` apart."""
    element = queries.memory.computed
    lanes = max(register_lanes(element), SCORED_KEYS)
    starts = [keys + rows[key] * row_stride for key in range(SCORED_KEYS)]
    for height in _heights(readers):
        sums = [[Variable(coerce(0, element, lanes)) for _ in starts] for _ in range(height)]
        together = SCORED_KEYS if height < 4 else 2  # Sixteen sums would not fit in registers.
        for first in range(0, SCORED_KEYS, together):
            with repeat(quotient(dim, lanes), hot=True) as step:
                own = [(queries + dim * row + step * lanes).load(lanes) for row in range(height)]
                for key in range(first, first + together):
                    features = (starts[key] + step * lanes).load(lanes)
                    for query, totals in zip(own, sums, strict=True):
                        totals[key].set(fma(query, features, totals[key].get()))
        for row, totals in enumerate(sums):
            folded = reduce_each(operator.add, [total.get() for total in totals])
            (scores + row * KEY_BLOCK).store(narrow(operator.add, folded, SCORED_KEYS))


@staged
def strip_width(readers: Operand, like: Pointer) -> Operand:
    """How many features of the values a tile takes, if there are so many left."""
    lanes = register_lanes(like.memory.computed)
    return where(coerce(readers, "int64") < 3, coerce(4 * lanes, "int64"), 2 * lanes)


@staged
def weigh_tile(
    readers: Operand, weights: Pointer, keys: Operand, values: Pointer, row_stride: Operand,
    rows: Pointer, columns: Operand, acc: Pointer, acc_stride: Operand, rescale: Pointer,
    ahead: Lookahead,
) -> Operand:  # fmt: skip
    """Rescale a strip of `acc`, and add the weighted values to it. Return the strip's width.

    There are `columns` features left. A weight of 0 hides even a NaN.
    """
    element = weights.memory.computed
    lanes = register_lanes(element)
    zero = coerce(0, element, lanes)
    width, is_done = Variable(coerce(columns, "int64")), Variable(coerce(False, "bool"))

    def add(row: Operand, column: Operand, total: Variable) -> None:
        target = acc + acc_stride * row + column
        target.store(fma(target.load(lanes), rescale[row], total.get()))

    def emit(tile: Tile) -> None:
        with repeat(quotient(keys + WEIGHED_KEYS - 1, WEIGHED_KEYS)) as turn:
            fetch_round(ahead)
            first = turn * WEIGHED_KEYS
            own_rows, own_weights = rows + first, weights + first
            with repeat(minimum(keys - first, WEIGHED_KEYS), hot=True) as key:
                start = values + own_rows[key] * row_stride
                right = [(start + column).load(lanes) for column in tile.columns]
                tile.add_outer_product((own_weights[key + r * KEY_BLOCK] for r in tile.rows), right)
        # A NaN or an infinity among the values reaches every row of sums, so checking one will do.
        probe = zero
        for column in tile.columns:
            probe = fma(tile.sums[0, column].get(), 0, probe)
        is_done.set(bits_of(probe != probe) == 0)
        with when(is_done.get()):
            for (row, column), total in tile.sums.items():
                add(row, column, total)
        width.set(coerce(tile.columns.stop, "int64"))

    for height in _heights(readers):
        widest = lanes * (4 if height < 3 else 2)
        with when(columns >= widest):
            emit(Tile(height, range(0, widest, lanes), element))

    # This takes the last few features too. Its bits are a tile's, if the hidden numbers were 0.
    unfinished = where(is_done.get(), 0, quotient(width.get(), lanes))
    with repeat(unfinished) as place, repeat(readers) as row:
        total = Variable(zero)
        with repeat(keys) as key:
            weight = weights[row * KEY_BLOCK + key]
            with when(weight != 0):
                right = (values + rows[key] * row_stride + place * lanes).load(lanes)
                total.set(fma(right, weight, total.get()))
        add(row, place * lanes, total)
    return width.get()
