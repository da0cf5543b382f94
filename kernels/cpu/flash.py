"""Flash attention over a ragged batch.

The unit of work is one head of up to QUERY_BLOCK queries of one item. It goes through the keys it
sees a block at a time, so the scratch memory does not depend on any length. Inputs are read through
their strides, and converted, as they are packed.
"""

import math
from typing import NamedTuple

import numpy as np

from ..interface import Array
from .codegen import SCALAR, Memory, Operand, Pointer
from .compiler import Indices, Kernel, helper, memory_of
from .elementary import log
from .flash_block import KEY_BLOCK, KEY_ROOM, Band, keys_seen, mix, score, weigh
from .launch import first_reaching, launch, share
from .target import LANES
from .tiles import PANEL, pack_panels, pack_rows, pack_transposed
from .vectors import load, splat, store, store_upto, where

QUERY_BLOCK = 256 // PANEL * PANEL
UNBOUNDED = 1 << 60  # Wider than any item, and safe to add to.


def attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_starts: Array,
    k_lengths: Array,
    out: Array,
    lse: Array,
    *,
    scale: float,
    left: int,
    right: int,
    top_left: bool,
) -> None:
    if lse.size == 0:
        return
    items, heads, depth, value_depth = len(k_starts), q.shape[1], q.shape[2], v.shape[2]
    left = UNBOUNDED if left < 0 else min(left, UNBOUNDED)
    right = UNBOUNDED if right < 0 else min(right, UNBOUNDED)
    costs = np.empty(items + 1, np.int64)
    cost = _estimate.variant()(q_offsets, k_lengths, items, left + right + 1, costs)

    memory = memory_of(q.dtype)
    plain = Memory(memory.computed, memory.computed)
    size = q.itemsize
    launch(
        _attend.variant(memory, memory, memory, memory, plain, plain),
        cost * heads * (depth + value_depth) * lse.itemsize // 16,
        *(q, q.strides[0] // size, q.strides[1] // size),
        *(k, k.strides[0] // size, k.strides[1] // size),
        *(v, v.strides[0] // size, v.strides[1] // size),
        *(q_offsets, k_starts, k_lengths, costs, items, heads, heads // k.shape[1]),
        *(depth, value_depth, scale, left, right, top_left, out, lse),
        scratch=_workspace_size(depth, value_depth) * lse.itemsize,
    )


@Kernel
def _estimate(q_offsets: Indices, k_lengths: Indices, items: int, span: int, costs: Indices) -> int:
    """Total up the items' costs, in scores. An item without queries costs 0, and any other more."""
    costs[0] = 0
    for item in range(items):
        queries = q_offsets[item + 1] - q_offsets[item]
        keys = min(k_lengths[item], span)
        costs[item + 1] = costs[item] + ((queries + 8) * (keys + 16) if queries else 0)
    total: int = costs[items]
    return total


class Matrix(NamedTuple):
    """One head's rows."""

    start: Pointer
    stride: int


class Workspace(NamedTuple):
    scores: Pointer
    factors: Pointer
    peaks: Pointer
    totals: Pointer
    query_panels: Pointer
    keys: Pointer
    value_panels: Pointer
    sums: Pointer


def _workspace_size(depth: int, value_depth: int) -> int:
    """The elements that `_lay_out` needs, or a few more."""
    fixed = (KEY_ROOM + 2) * PANEL + 2 * QUERY_BLOCK
    return fixed + (QUERY_BLOCK + KEY_ROOM) * (depth + value_depth + 2 * PANEL)


@helper
def _whole_vectors(count: int) -> int:
    return (count + LANES - 1) & -LANES


@helper
def _lay_out(scratch: Pointer, depth: int, value_depth: int) -> Workspace:
    factors = scratch + KEY_ROOM * PANEL
    peaks = factors + 2 * PANEL
    totals = peaks + QUERY_BLOCK
    query_panels = totals + QUERY_BLOCK
    keys = query_panels + QUERY_BLOCK * _whole_vectors(depth)
    value_panels = keys + KEY_ROOM * _whole_vectors(depth)
    sums = value_panels + KEY_BLOCK * ((value_depth + PANEL - 1) // PANEL * PANEL)
    return Workspace(scratch, factors, peaks, totals, query_panels, keys, value_panels, sums)


@helper
def _sum_values(
    q: Matrix, k: Matrix, v: Matrix, queries: int, band: Band, depth: int, value_depth: int,
    scale: Operand, work: Workspace,
) -> None:  # fmt: skip
    """Leave each query's peak score, total weight and weighted sum of values in `work`."""
    key_stride, sum_stride = _whole_vectors(depth), _whole_vectors(value_depth)
    for query in range(0, queries, PANEL):
        rows, panel = q.start + query * q.stride, work.query_panels + query * key_stride
        pack_transposed(rows, q.stride, min(PANEL, queries - query), depth, scale, panel)
        store(work.peaks + query, splat(-math.inf, work.peaks, PANEL))
        store(work.totals + query, splat(0, work.totals, PANEL))

    first_key, key_stop = keys_seen(band, 0, queries)
    for key in range(first_key, key_stop, KEY_BLOCK):
        keys = min(KEY_BLOCK, key_stop - key)
        pack_rows(k.start + key * k.stride, k.stride, keys, depth, work.keys, key_stride)
        values = v.start + key * v.stride
        pack_panels(values, v.stride, keys, value_depth, work.value_panels, KEY_BLOCK * PANEL)
        # Every panel takes part in the first block, if only to clear its sums.
        accumulate = key > first_key
        for query in range(0, queries, PANEL):
            count = min(PANEL, queries - query)
            local = Band(band.low + query - key, band.high + query - key, keys)
            start, stop = keys_seen(local, 0, count)
            if accumulate and start == stop:
                continue
            panel, sums = work.query_panels + query * key_stride, work.sums + query * sum_stride
            score(work.keys, key_stride, panel, count, depth, local, work.scores)
            weigh(work.scores, count, local, work.peaks + query, work.totals + query, work.factors)
            mix(
                work.scores, count, local, work.value_panels, value_depth, work.factors,
                accumulate, sums, sum_stride,
            )  # fmt: skip


@helper
def _write_results(
    work: Workspace, queries: int, value_depth: int, out: Matrix, lse: Matrix
) -> None:
    for query in range(0, queries, LANES):
        total = load(work.totals + query)
        store(work.peaks + query, load(work.peaks + query) + log(total))
        store(work.totals + query, where(total == 0, 0, 1 / total))
    for query in range(queries):
        lse.start[query * lse.stride] = work.peaks[query]
        reciprocal = splat(work.totals[query], work.totals)
        sums, row = work.sums + query * _whole_vectors(value_depth), out.start + query * out.stride
        for column in range(0, value_depth, LANES):
            # The sums of a query that saw no key may be unwritten.
            result = where(reciprocal == 0, 0, load(sums + column) * reciprocal)
            store_upto(row + column, result, value_depth - column)


@Kernel
def _attend(
    q: Pointer, q_row: int, q_head: int,
    k: Pointer, k_row: int, k_head: int,
    v: Pointer, v_row: int, v_head: int,
    q_offsets: Indices, k_starts: Indices, k_lengths: Indices, costs: Indices,
    items: int, heads: int, group: int, depth: int, value_depth: int,
    scale: float, left: int, right: int, top_left: bool,
    out: Pointer, lse: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    work = _lay_out(scratch, depth, value_depth)
    # An item's cost is divided evenly among its units, and a part takes those that begin in its
    # share of the total. Costs are multiplied by `heads`, so that every unit's is at least 1.
    share_start, share_stop = share(costs[items] * heads, part, parts)
    item = max(first_reaching(costs, items, 0, share_start // heads + 1) - 1, 0)
    while item < items and costs[item] * heads < share_stop:
        length, keys = q_offsets[item + 1] - q_offsets[item], k_lengths[item]
        blocks = (length + QUERY_BLOCK - 1) // QUERY_BLOCK
        unit_cost = (costs[item + 1] - costs[item]) // max(blocks, 1)
        position = costs[item] * heads - unit_cost
        for head in range(heads):
            kv_head = head // group
            item_keys = Matrix(k + (k_starts[item] * k_row + kv_head * k_head), k_row)
            item_values = Matrix(v + (k_starts[item] * v_row + kv_head * v_head), v_row)
            for query in range(0, length, QUERY_BLOCK):
                position += unit_cost
                if not share_start <= position < share_stop:
                    continue
                row, queries = q_offsets[item] + query, min(QUERY_BLOCK, length - query)
                aligned = query if top_left else query + keys - length
                _sum_values(
                    Matrix(q + (row * q_row + head * q_head), q_row), item_keys, item_values,
                    queries, Band(aligned - left, aligned + right + 1, keys), depth, value_depth,
                    splat(scale, scratch, SCALAR), work,
                )  # fmt: skip
                slot = row * heads + head
                results = Matrix(out + slot * value_depth, heads * value_depth)
                _write_results(work, queries, value_depth, results, Matrix(lse + slot, heads))
        item += 1
    return 0
