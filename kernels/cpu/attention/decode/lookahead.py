"""Prefetch the next block of keys and values, at an even pace, while decoding works on this one.

Tiles go through a block head by head, which the processor's own prefetchers cannot follow. So the
next block is asked for in the order of memory, a *piece* at a time: one head of one key and of its
value. Every few dozen cycles the products call for a *round* of those.
"""

from typing import TypeAlias

from ...common.codegen import Operand, repeat
from ...common.compiler import Indices, helper
from ...common.staging import staged
from ...common.vectors import CACHE_LINE, minimum, quotient, stack_array, where
from ..prefetch import Heads, address_of, locate, prefetch_at

KEY_BLOCK = 64
# A lookahead holds these numbers. DUE counts fractions of a piece, and each round adds PACE to it.
KEY, HEAD, HEADS, DONE, PIECES, DUE, PACE, OF_KEYS = range(8)
FRACTION = 1 << 24
# Then it holds these, in bytes, for the keys and for the values. Last come the block's rows.
START, ROW_STRIDE, HEAD_STRIDE, SIZE, FIELDS = range(5)
OF_VALUES, ROWS = OF_KEYS + FIELDS, OF_KEYS + 2 * FIELDS
Lookahead: TypeAlias = Indices


@staged
def new_lookahead() -> Lookahead:
    return stack_array("int64", ROWS + KEY_BLOCK)


@staged
def new_rows() -> Indices:
    return stack_array("int64", KEY_BLOCK)


@helper
def _describe(fields: Indices, array: Heads, head: int) -> None:
    first = locate(array, 0, head)
    fields[START] = start = address_of(first)
    fields[ROW_STRIDE] = address_of(first + array.row_stride) - start
    fields[HEAD_STRIDE] = address_of(first + array.head_stride) - start
    fields[SIZE] = address_of(first + array.dim) - start


@helper
def aim(
    ahead: Lookahead, k: Heads, v: Heads, head: int, heads: int, keys: int, rounds: int
) -> None:
    """Spread some heads of the first `keys` of its rows over about so many rounds."""
    _describe(ahead + OF_KEYS, k, head)
    _describe(ahead + OF_VALUES, v, head)
    ahead[KEY] = ahead[HEAD] = ahead[DONE] = ahead[DUE] = 0
    ahead[HEADS], ahead[PIECES] = heads, keys * heads
    ahead[PACE] = keys * heads * FRACTION // max(rounds, 1) + 1


@staged
def fetch_round(ahead: Lookahead) -> None:
    ahead[DUE] = due = ahead[DUE] + ahead[PACE]
    stop = minimum(quotient(due, FRACTION), ahead[PIECES])
    count, ahead[DONE] = stop - ahead[DONE], stop
    with repeat(count):
        key, head = ahead[KEY], ahead[HEAD]
        row = ahead[key + ROWS]
        for fields in (ahead + OF_KEYS, ahead + OF_VALUES):
            start = fields[START] + row * fields[ROW_STRIDE] + head * fields[HEAD_STRIDE]
            _fetch_piece(start, fields[SIZE])
        is_last = head + 1 == ahead[HEADS]
        ahead[KEY], ahead[HEAD] = where(is_last, key + 1, key), where(is_last, 0, head + 1)


def _fetch_piece(start: Operand, size: Operand) -> None:
    """Two lines at a time. A line that two neighbouring pieces share is left to the first."""
    pair = 2 * CACHE_LINE
    with repeat(quotient(size + pair - 1, pair)) as step:
        prefetch_at(start + (CACHE_LINE - 1) + step * pair, pair)
