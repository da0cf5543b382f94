"""Running sums and products down each item's rows. Totals have 64 bits, whatever the dtype.

A long item is cut at fixed distances from its own start. Its chunks are folded, their totals are
scanned, and then each chunk is scanned on from the total of those before it.
"""

from typing import Literal

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.compiler import memory_of
from ..segment.folds import Fold, chunk_rows
from ..segment.scaled_products import multiply_items
from ..segment.split import cut, fold_each_chunk
from .loops import NEVER_CUT, scan_runs
from .steps import Step, identity, may_regroup

# Cutting costs a second reading, so it is for items of more values than this.
LONGEST_VALUES = 1 << 20


def segment_scan(values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]) -> None:
    if out.size == 0:
        return
    if out.dtype.kind == "u":  # Wrapping sums and products are the same bits, signed or not.
        out = out.view(np.int64)
        values = values.view(np.int64) if values.itemsize == 8 else values
    step = Step(op, "int64" if out.dtype.kind == "i" else "float64")
    features = values.shape[1]
    longest = max(LONGEST_VALUES // features, chunk_rows(features))
    if _launch_scan(step, values, offsets, offsets, longest, None, out):
        _scan_long_items(step, values, offsets, longest, out)


def _scan_long_items(step: Step, values: Array, offsets: Array, longest: int, out: Array) -> None:
    features = values.shape[1]
    chunks = cut(offsets, longest, chunk_rows(features))
    totals = allocate((len(chunks.starts), features), np.dtype(step.element))
    if not may_regroup(step):
        multiply_items(values, chunks.starts, chunks.offsets, np.ones(()), totals)
    else:
        fold = Fold("value", "sum" if step.op == "sum" else "prod", step.element)
        fold_each_chunk(fold, values, memory_of(values.dtype, step.element), chunks, None, totals)
    running = allocate(totals.shape, totals.dtype)
    _launch_scan(step, totals, chunks.item_offsets, chunks.item_offsets, NEVER_CUT, None, running)
    carries = np.roll(running, 1, axis=0)
    carries[chunks.item_offsets[:-1]] = identity(step)
    _launch_scan(step, values, chunks.starts, chunks.offsets, NEVER_CUT, carries, out)
    if not may_regroup(step):
        # An item is done again in order if a chunk left the range that its running total is in.
        in_range = (np.isfinite(totals) & (abs(totals) >= np.finfo(np.float64).tiny)).all(axis=1)
        for item in chunks.items[np.unique(chunks.owners[~in_range])]:
            start, stop = offsets[item : item + 2]
            alone = np.array([0, stop - start])
            _launch_scan(step, values[start:stop], alone, alone, NEVER_CUT, None, out[start:stop])


def _launch_scan(
    step: Step, values: Array, starts: Array, offsets: Array, longest: int, carries: Array | None,
    out: Array,
) -> int:  # fmt: skip
    """`scan_runs` down chunks from their `carries`, or else down whole items."""
    chunked = carries is not None
    if carries is None:
        carries = np.full((1, values.shape[1]), identity(step), step.element)
    return scan_runs(step, None, values, starts, offsets, False, carries, chunked, longest, out)
