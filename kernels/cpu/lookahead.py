"""Fetch the rows that attention will need next, while it computes on others.

Packing reads rows in bursts, and would wait for memory each time. A burst of prefetches waits just
as long, so they are dealt out instead: one head of a row or a few before each tile. All of this is
only a hint, and may point anywhere.
"""

from typing import NamedTuple

from .codegen import Pointer
from .compiler import Indices, helper
from .tiles import PANEL, PANEL_TILE
from .vectors import prefetch_run

# All heads of an item this short, and of as many rows after it, fit in the second-level cache.
SHORT_ITEM = 48
# The places in a lookahead's `state`.
ROW, ROW_STOP, KEY_SHIFT, HEAD, KV_HEAD, ALL_HEADS, PACE, STATE_SIZE = range(8)


class Heads(NamedTuple):
    """An array of (rows, heads, depth), with a contiguous last axis."""

    start: Pointer
    row_stride: int
    head_stride: int
    heads: int
    depth: int


class Lookahead(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    out: Heads
    state: Indices


@helper
def locate(array: Heads, row: int, head: int) -> Pointer:
    return array.start + (row * array.row_stride + head * array.head_stride)


@helper
def _aim_at_head(ahead: Lookahead, row: int, rows: int, key: int, head: int, kv_head: int) -> None:
    """Fetch one head of some rows: all that the cache can spare for a long item."""
    state = ahead.state
    state[ROW], state[ROW_STOP], state[KEY_SHIFT] = row, row + rows, key - row
    state[HEAD], state[KV_HEAD], state[ALL_HEADS] = head, kv_head, 0


@helper
def _aim_at_rows(ahead: Lookahead, row: int, key: int) -> None:
    """Fetch whole rows, as memory likes best. Those already asked for are not asked for again."""
    state = ahead.state
    if not state[ALL_HEADS] or state[ROW] < row:
        state[ROW], state[HEAD], state[KV_HEAD], state[ALL_HEADS] = row, 0, 0, 1
    state[ROW_STOP], state[KEY_SHIFT] = row + SHORT_ITEM, key - row


@helper
def _set_pace(ahead: Lookahead, queries: int, keys: int) -> None:
    """Fetch about as many rows as are used up, however few tiles they take."""
    score_tiles = (queries + PANEL - 1) // PANEL * (keys // PANEL_TILE + 1)
    tiles = score_tiles + (ahead.v.depth + PANEL - 1) // PANEL * (queries // PANEL_TILE + 1)
    ahead.state[PACE] = 1 if tiles >= queries else (queries + tiles // 2) // tiles


@helper
def look_ahead(q: Heads, k: Heads, v: Heads, out: Heads, state: Indices) -> Lookahead:
    """`state` is unwritten memory of STATE_SIZE."""
    state[ALL_HEADS] = 0
    return Lookahead(q, k, v, out, state)


@helper
def aim_past(
    ahead: Lookahead, row: int, rows: int, key: int, keys: int, head: int, query: int, queries: int
) -> None:
    """Fetch what follows one head of some queries of an item, which has `rows` and `keys`."""
    if rows > SHORT_ITEM and head + 1 < ahead.q.heads:
        kv_head = (head + 1) * ahead.k.heads // ahead.q.heads
        _aim_at_head(ahead, row + query, queries, key + query, head + 1, kv_head)
    else:
        _aim_at_rows(ahead, row + rows, key + keys)
    _set_pace(ahead, queries, keys)


@helper
def fetch_next(ahead: Lookahead) -> None:
    for _ in range(ahead.state[PACE]):
        _fetch_head(ahead)


@helper
def _fetch_head(ahead: Lookahead) -> None:
    state = ahead.state
    row, head, kv_head = state[ROW], state[HEAD], state[KV_HEAD]
    if row >= state[ROW_STOP]:
        return
    prefetch_run(locate(ahead.q, row, head), ahead.q.depth)
    prefetch_run(locate(ahead.k, row + state[KEY_SHIFT], kv_head), ahead.k.depth)
    prefetch_run(locate(ahead.v, row + state[KEY_SHIFT], kv_head), ahead.v.depth)
    prefetch_run(locate(ahead.out, row, head), ahead.out.depth)
    if not state[ALL_HEADS]:
        state[ROW] = row + 1
    elif head + 1 < ahead.q.heads:
        state[HEAD], state[KV_HEAD] = head + 1, min(kv_head + 1, ahead.k.heads - 1)
    else:
        state[ROW], state[HEAD], state[KV_HEAD] = row + 1, 0, 0
