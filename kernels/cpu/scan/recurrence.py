"""The general scan, down each item's rows or up them. Affine steps are taken in float64.

A long item is cut into chunks, at fixed distances from where its scan starts. Each chunk is summed
up as one step, those steps are scanned, and then each chunk goes on from the result before it.
"""

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Recurrence
from ..common.codegen import Memory, Operand, Pointer, Vector, coerce
from ..common.compiler import Flag, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import bits_of, first_lanes, fma, load_upto, splat, store_upto
from ..segment.split import cut
from .loops import NEVER_CUT, Walk, operands, scan_runs
from .steps import Step, advance, factors_at, identity

# A chunk has about this many values, but enough rows for most recurrences to forget its start.
CHUNK_VALUES, CHUNK_ROWS = 1 << 20, 1 << 13
# Rows whose weight in a chunk's last result is less than this are left out of its summary.
FORGOTTEN = 2.0**-80
_AFFINE = Step("affine", "float64")


def segment_recurrence(
    b: Array, a: Array | None, initial: Array | None, offsets: Array, out: Array, *,
    op: Recurrence, reverse: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    features = b.shape[1]
    step = _AFFINE if op == "affine" else Step(op, memory_of(b.dtype).computed)
    firsts = np.empty((1 if initial is None else len(initial), features), step.element)
    firsts[...] = identity(step) if initial is None else initial
    longest = max(CHUNK_VALUES // features, CHUNK_ROWS)
    if scan_runs(step, a, b, offsets, offsets, reverse, firsts, False, longest, out):
        _scan_long_items(step, a, b, offsets, reverse, firsts, longest, out)


def _scan_long_items(
    step: Step, a: Array | None, b: Array, offsets: Array, reverse: bool, firsts: Array,
    longest: int, out: Array,
) -> None:  # fmt: skip
    chunks = cut(offsets, longest, longest)
    starts, bounds = chunks.starts, chunks.item_offsets
    if reverse:  # The chunks are then listed from their item's end.
        stops = offsets[chunks.items + 1][chunks.owners] - chunks.positions
        starts = stops - np.diff(chunks.offsets)
    factors, terms, predicted = allocate((3, len(starts), b.shape[1]), firsts.dtype)
    given = b if a is None else a
    spread, cost, arguments = operands(step, given, b, starts, chunks.offsets, reverse)
    memories = memory_of(given.dtype, step.element), memory_of(b.dtype, step.element)
    plain = Memory(step.element, step.element)
    kernel = _summarise.variant(step, *memories, spread, plain, plain)
    launch(kernel, cost, *arguments, factors, terms)

    firsts = firsts[chunks.items % len(firsts)]
    factors = None if a is None else factors
    scan_runs(step, factors, terms, bounds, bounds, False, firsts, False, NEVER_CUT, predicted)
    carries = np.roll(predicted, 1, axis=0)
    carries[bounds[:-1]] = firsts
    scan_runs(step, a, b, starts, chunks.offsets, reverse, carries, True, NEVER_CUT, out)
    if a is None:
        return
    # A summary is wrong if its products leave the range, or its terms cancel. The loop through its
    # chunk then ends elsewhere than predicted, and the item is done again in one go.
    with np.errstate(all="ignore"):
        agrees = np.isclose(carries, predicted, 2.0**-36, 0, equal_nan=True).all(axis=1)
    agrees[bounds[1:] - 1] = True
    if (again := np.unique(chunks.owners[~agrees])).size:
        items = chunks.items[again]
        totals = np.concatenate([[0], np.cumsum(offsets[items + 1] - offsets[items])])
        scan_runs(step, a, b, offsets[items], totals, reverse, firsts[again], True, NEVER_CUT, out)


@staged
def _no_terms(step: Step) -> Vector:
    return coerce(identity(step), step.element, LANES)


@staged
def _with_earlier(step: Step, total: Vector, weight: Vector, b: Vector) -> Vector:
    return fma(b, weight, total) if step.op == "affine" else advance(step, total, weight, b)


@staged
def _is_forgotten(step: Step, weight: Vector, features: Operand) -> Vector:
    if step.op != "affine":
        return coerce(False, "bool")
    remembered: Vector = bits_of((weight.intrinsic("fabs") > FORGOTTEN) & first_lanes(features))
    return remembered < 1


@Kernel
def _summarise(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, factors: Pointer,
    terms: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Each run as one step. Going back from its last row, most affine runs can soon stop."""
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    features, size = walk.features, walk.rows * walk.features
    for run in range(first, last):
        rows, slot = walk.offsets[run + 1] - walk.offsets[run], run * features
        for column in range(0, features, LANES):
            row = walk.starts[run] + (0 if walk.direction < 0 else rows - 1)
            weight, total = splat(1, terms), _no_terms(step)
            for _ in range(rows):
                at = row * features + column
                total = _with_earlier(step, total, weight, load_upto(b + at, size - at))
                weight *= factors_at(step, a, spread, row * walk.a_stride, column, walk.a_size)
                if _is_forgotten(step, weight, features - column):
                    weight = splat(0, terms)
                    break
                row -= walk.direction
            store_upto(factors + (slot + column), weight, features - column)
            store_upto(terms + (slot + column), total, features - column)
    return 0
