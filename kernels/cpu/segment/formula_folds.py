"""Reductions of a `Formula`, whose values never reach memory.

Terms are combined in the order of `split.py`, so storing them first would give the same bits.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Formula
from ..common.codegen import SCALAR, Pointer, Vector
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import first_reaching, launch, share_items
from ..common.target import LANES
from ..common.vectors import fill, local_array, store, store_upto
from .folds import RUN_BLOCK, WINDOW, Fold, chunk_rows, combine, fold_rows, identity
from .formulas import (
    STEP,
    Batch,
    at_row,
    batch_of,
    cost_of,
    evaluate_rows,
    pointers_to,
    value_at,
    varies_by_item,
)
from .scalar_folds import SHORT_ITEM, first_to_lanes, narrow_totals, reduce_square
from .split import cut, fold_items

_SQUARE = LANES * LANES


def reduce_formula(
    formula: Formula, operands: Sequence[Array], offsets: Array, out: Array, *,
    op: Literal["sum", "min", "max"],
) -> None:  # fmt: skip
    features, batch, plain = out.shape[1], batch_of(operands, offsets, out), memory_of(out.dtype)
    fold, longest = Fold("value", op, formula.dtype), chunk_rows(features)
    if features == 1:
        kernel, scratch = _fold_scalars.variant(formula, fold, plain), 0
    else:
        kernel = _fold_features.variant(formula, fold, plain, plain)
        scratch = (min(longest, int(np.diff(offsets).max())) * features + STEP) * out.itemsize

    def fold_runs(starts: Array, bounds: Array, totals: Array) -> int:
        """Run i is `bounds[i + 1] - bounds[i]` rows from `starts[i]`. Gives 1 if any is long."""
        return launch(
            kernel, cost_of(operands) + out.nbytes, formula, fold, batch, starts, bounds,
            len(totals), longest, totals, scratch=scratch,
        )  # fmt: skip

    if fold_runs(offsets, offsets, out):
        chunks = cut(offsets, longest, longest)
        partials = allocate((len(chunks.starts), features), out.dtype)
        fold_runs(chunks.starts, chunks.offsets, partials)
        totals = allocate((len(chunks.items), features), out.dtype)
        fold_items(fold, partials, plain, chunks.item_offsets, None, None, totals)
        out[chunks.items] = totals


@helper
def _fold_run(
    formula: Formula, fold: Fold, sources: tuple[Any, ...], length: int, available: int
) -> Vector:
    """LANES partial totals, as `fold_scalar_items` has them."""
    if length <= SHORT_ITEM:
        return first_to_lanes(fold, value_at(formula, sources, 0, available, 0, SHORT_ITEM), length)
    whole, totals = length & -WINDOW, identity(fold, LANES)
    if whole < length:
        last = value_at(formula, sources, whole, available, 0, WINDOW)
        totals = first_to_lanes(fold, last, length - whole)
    for block in range(0, whole, RUN_BLOCK):
        window = identity(fold, WINDOW)
        for at in range(block, min(block + RUN_BLOCK, whole), WINDOW):
            window = combine(fold, window, value_at(formula, sources, at, available, 0, WINDOW))
        totals = combine(fold, totals, narrow_totals(fold, window, LANES))
    return totals


@Kernel
def _fold_scalars(
    formula: Formula, fold: Fold, batch: Batch, starts: Indices, bounds: Indices, runs: int,
    longest: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """In registers. LANES runs share the shuffles that end their folds."""
    first, stop = share_items(bounds, runs, part, parts)
    pointers, items = pointers_to(formula, batch.addresses), batch.items
    square, skipped = local_array(out, _SQUARE), 0
    item = first_reaching(batch.offsets + 1, items, 0, starts[min(first, runs - 1)] + 1)
    for base in range(first, stop, LANES):
        count = min(LANES, stop - base)
        for run in range(base, base + count):
            start, length = starts[run], bounds[run + 1] - bounds[run]
            totals = identity(fold, LANES)
            if length > longest:
                skipped = 1
            elif length:
                if varies_by_item(formula):
                    while batch.offsets[item + 1] <= start:
                        item += 1
                sources = at_row(formula, pointers, item, start, 1)
                totals = _fold_run(formula, fold, sources, length, batch.offsets[items] - start)
            store(square + (run - base) * LANES, totals)
        store_upto(out + base, reduce_square(fold, square), count)
    return skipped


@Kernel
def _fold_features(
    formula: Formula, fold: Fold, batch: Batch, starts: Indices, bounds: Indices, runs: int,
    longest: int, out: Pointer, scratch: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Each run goes through scratch, which stays in the cache."""
    first, stop = share_items(bounds, runs, part, parts)
    features, skipped = batch.features, 0
    for run in range(first, stop):
        rows, totals = bounds[run + 1] - bounds[run], out + run * features
        if rows > longest:
            skipped = 1
        elif rows:
            evaluate_rows(formula, batch, starts[run], starts[run] + rows, scratch, STEP)
            size, room = rows * features + STEP, (stop - run) * features
            fold_rows(fold, scratch, rows, features, size, 0, scratch, totals, room, scratch)
        else:
            fill(totals, identity(fold, SCALAR), features)
    return skipped
