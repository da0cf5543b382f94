"""MaxSim's scores and matches, for the batch.

The unit of work is a *run*: some neighbouring pairs of one query. A block of that query's rows is
packed once, and the run's documents stream past it, a chunk at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from ...interface import Array, Matches, Pairs
from ..common.codegen import Operand, Pointer
from ..common.compiler import Indices, Int32s, Kernel, helper, memories_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL, PANEL_VECTORS, TALLEST_TILE, pack, pack_transposed, tile_height
from ..common.vectors import (
    first_lanes,
    load,
    local_array,
    splat,
    store,
    sum_lanes,
    where,
    whole_vectors,
)
from .rules import count_ties
from .tile import Best, multiply_ahead, raise_best

QUERY_BLOCK = 64  # Whole panels on every target.
CHUNK = 24  # Whole tiles on every target. With a block, it stays in the first-level cache.
PRODUCT_ROOM = (CHUNK + TALLEST_TILE) * PANEL
RUN_BYTES = 192 << 10  # Of documents, which stay in the second-level cache for the next query.
LONG_RUN = 16  # A run of this many times RUN_BYTES is started first.
RUN_CANDIDATES = 16
_PRODUCTS_PER_BYTE = 4  # So many products take as long as a byte of memory traffic.
_NO_INDICES, _NOTHING_FOUND = np.empty(0, np.int64), np.empty(0, np.int32)


def maxsim(pairs: Pairs, out: Array) -> None:
    if out.size:
        _launch(pairs, out, _NOTHING_FOUND, _NO_INDICES)


def maxsim_matches(pairs: Pairs, matches: Matches) -> None:
    if matches.found.size:
        _launch(pairs, None, matches.found, matches.offsets)
        count_ties(pairs, matches)


def _launch(pairs: Pairs, out: Array | None, found: Array, match_offsets: Array) -> None:
    queries, documents, query_offsets, document_offsets, pair_offsets, candidates = pairs
    reading, wide = memories_of(documents.dtype)
    features, count = documents.shape[1], len(document_offsets) - 1
    runs, sizes = _runs_of_all(pairs) if candidates is None else _runs_of_candidates(pair_offsets)
    costs = np.zeros(len(runs) + 1, np.int64)
    sizes.cumsum(out=costs[1:])
    query_rows = len(queries) // (len(query_offsets) - 1) + LANES
    document_rows = len(documents) // max(count, 1) + TALLEST_TILE
    launch(
        _score_runs.variant(reading, reading, wide, wide),
        int(pair_offsets[-1]) * query_rows * document_rows * features // _PRODUCTS_PER_BYTE,
        *(queries, documents, query_offsets, document_offsets, pair_offsets, count, features),
        *(_NO_INDICES if candidates is None else candidates, candidates is not None),
        *(runs, costs, len(runs), out is None, found if out is None else out, found, match_offsets),
        scratch=(QUERY_BLOCK + CHUNK) * whole_vectors(features + 1) * np.dtype(wide[0]).itemsize,
    )


def _runs_of_all(pairs: Pairs) -> tuple[Array, Array]:
    """(query, first pair, stop) for each run, and its cost.

    All queries meet some documents, then the next. A very long one comes first, so that the other
    threads have work until it is done.
    """
    offsets, documents = pairs.document_offsets, pairs.documents
    rows = max(RUN_BYTES // max(documents.shape[1] * documents.itemsize, 64), 1)
    cuts = np.searchsorted(offsets[:-1], np.arange(0, len(documents) + rows + 1, rows))
    cuts = cuts[np.diff(cuts, prepend=-1) > 0]
    sizes = offsets[cuts[1:]] - offsets[cuts[:-1]]
    order = np.argsort(sizes < LONG_RUN * rows, kind="stable")[:, None]
    firsts = pairs.pair_offsets[:-1]
    runs = np.empty((len(order), len(firsts), 3), np.int64)
    runs[..., 0] = np.arange(len(firsts))
    runs[..., 1], runs[..., 2] = cuts[order] + firsts, cuts[order + 1] + firsts
    return runs.reshape(-1, 3), sizes[order].repeat(len(firsts))


def _runs_of_candidates(pair_offsets: Array) -> tuple[Array, Array]:
    borders = np.sort(np.append(pair_offsets, np.arange(0, pair_offsets[-1], RUN_CANDIDATES)))
    cuts = borders[np.diff(borders, prepend=-1) > 0]
    owners = np.searchsorted(pair_offsets, cuts[:-1], "right") - 1
    return np.stack([owners, cuts[:-1], cuts[1:]], axis=1), cuts[1:] - cuts[:-1]


class Block(NamedTuple):
    """`rows` rows of a query, as panels that are `panel_size` apart."""

    panels: Pointer
    panel_size: int
    rows: int


@helper
def _rows_of(offsets: Indices, count: int, document: int) -> tuple[int, int]:
    """A document's first row and length."""
    if 0 <= document < count:
        return offsets[document], offsets[document + 1] - offsets[document]
    return 0, 0


@helper
def _meet(
    block: Block, document: Pointer, length: int, features: int, following: Pointer,
    widened: Pointer, products: Pointer, best: Best, matching: bool,
) -> None:  # fmt: skip
    """Fill `best` from one document, and meanwhile prefetch up to the start of the `following`."""
    for lane in range(0, block.rows, LANES):
        store(best.products + lane, splat(-math.inf, best.products))
        store(best.firsts + lane, splat(0, best.firsts))
        store(best.ties + lane, splat(0, best.ties))
    panels = (block.rows + PANEL - 1) // PANEL
    for first in range(0, length, CHUNK):
        source, rows = document + first * features, min(CHUNK, length - first)
        chunk = pack(source, 0, 1, rows * features, True, widened, 0, PANEL).start
        ahead = source + CHUNK * features if first + CHUNK < length else following
        for panel in range(panels):
            vectors = min((block.rows - panel * PANEL + LANES - 1) // LANES, PANEL_VECTORS)
            row = 0
            while row < rows:
                height = tile_height(vectors, rows - row)
                pace = (height + panels - 1) // panels  # The panels share the next chunk.
                multiply_ahead(
                    height, vectors, chunk + row * features, rows - row, features,
                    block.panels + panel * block.panel_size, products + row * PANEL, ahead, pace,
                )  # fmt: skip
                row, ahead = row + height, ahead + pace * features
            for lane in range(0, vectors * LANES, LANES):
                raise_best(products + lane, rows, first, best, panel * PANEL + lane, matching)


@staged
def _sum_of_first(x: Pointer, count: Operand) -> Operand:
    """Of up to QUERY_BLOCK numbers."""
    terms = where(first_lanes(count, QUERY_BLOCK), load(x, QUERY_BLOCK), 0)
    return sum_lanes(terms)


@Kernel
def _score_runs(
    queries: Pointer, documents: Pointer, query_offsets: Indices, document_offsets: Indices,
    pair_offsets: Indices, count: int, features: int, candidates: Indices, chosen: bool,
    runs: Indices, costs: Indices, run_count: int, matching: bool, out: Pointer, found: Int32s,
    match_offsets: Indices, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Write to `found` if `matching`, and otherwise to `out`."""
    depth, products = whole_vectors(features), local_array(scratch, PRODUCT_ROOM)
    firsts, ties = local_array(found, QUERY_BLOCK), local_array(found, QUERY_BLOCK)
    best = Best(local_array(scratch, QUERY_BLOCK), firsts, ties)
    widened, packed_row = scratch + QUERY_BLOCK * depth, -1
    first_run, run_stop = share_items(costs, run_count, part, parts)
    for run in range(first_run, run_stop):
        query, first, stop = runs[3 * run], runs[3 * run + 1], runs[3 * run + 2]
        base, last = pair_offsets[query], pair_offsets[query + 1] - 1
        query_start, query_stop = query_offsets[query], query_offsets[query + 1]
        # An empty query has one empty block, which gives its scores.
        for row in range(query_start, max(query_stop, query_start + 1), QUERY_BLOCK):
            block = Block(scratch, depth * PANEL, min(QUERY_BLOCK, query_stop - row))
            if block.rows and row != packed_row:
                packed_row = row
                for lane in range(0, block.rows, PANEL):
                    pack_transposed(
                        queries + (row + lane) * features, features,
                        min(PANEL, block.rows - lane), features, 1, scratch + lane * depth,
                    )  # fmt: skip
            for pair in range(first, stop):
                after = min(pair + 1, last)
                document = candidates[pair] if chosen else pair - base
                following = candidates[after] if chosen else after - base
                start, length = _rows_of(document_offsets, count, document)
                next_start, _ = _rows_of(document_offsets, count, following)
                _meet(
                    block, documents + start * features, length, features,
                    documents + next_start * features, widened, products, best, matching,
                )  # fmt: skip
                if matching:
                    match = found + 2 * (match_offsets[pair] + row - query_start)
                    for i in range(block.rows):
                        match[2 * i], match[2 * i + 1] = firsts[i], ties[i]
                elif length == 0:
                    out[pair] = -math.inf
                else:
                    total = _sum_of_first(best.products, block.rows)
                    out[pair] = total if row == query_start else out[pair] + total
    return 0
