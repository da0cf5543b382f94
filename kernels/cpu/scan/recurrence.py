"""The general scan: a loop down each item's rows, or up them. Affine steps are taken in float64.

A long item is cut into chunks, at fixed distances from where its scan starts. Each chunk is summed
up as one step, those steps are scanned, and then each chunk goes on from the result before it.
"""

import math
from typing import NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Recurrence
from ..common.codegen import Memory, Operand, Pointer, Vector, coerce, is_float, repeat
from ..common.compiler import Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    first_lanes,
    fma,
    load,
    load_upto,
    maximum,
    minimum,
    prefetch,
    quotient,
    splat,
    store,
    store_upto,
    where,
    whole_vectors,
)
from ..segment.split import cut

# A chunk has about this many values, but enough rows for most recurrences to forget its start.
CHUNK_VALUES, CHUNK_ROWS = 1 << 20, 1 << 13
# Rows whose weight in a chunk's last result is less than this are left out of its summary.
FORGOTTEN = 2.0**-80
AHEAD = 512  # How far to prefetch, in elements.
_NEVER_CUT = np.iinfo(np.int64).max


class Step(NamedTuple):
    op: Recurrence
    element: str
    """The type of the running result."""


class Walk(NamedTuple):
    """Run i is `offsets[i + 1] - offsets[i]` rows from `starts[i]` on."""

    starts: Indices
    offsets: Indices
    runs: int
    rows: int
    features: int
    direction: int
    a_stride: int
    a_size: int


def segment_recurrence(
    b: Array, a: Array | None, initial: Array | None, offsets: Array, out: Array, *,
    op: Recurrence, reverse: bool,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    features = b.shape[1]
    step = Step(op, "float64" if op == "affine" else memory_of(b.dtype).computed)
    initial = np.full((1, 1), _identity(step), step.element) if initial is None else initial
    firsts = np.empty((len(initial), features), step.element)
    firsts[...] = initial
    longest = max(CHUNK_VALUES // features, CHUNK_ROWS)
    if _scan(step, a, b, offsets, offsets, reverse, firsts, False, longest, out):
        _scan_long_items(step, a, b, offsets, reverse, firsts, longest, out)


def _identity(step: Step) -> float:
    if step.op not in ("maximum", "minimum"):
        return int(~np.zeros((), step.element)) if step.op == "bitwise_and" else 0
    if is_float(step.element):
        return -math.inf if step.op == "maximum" else math.inf
    limits = np.iinfo(step.element)
    return limits.min if step.op == "maximum" else limits.max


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
    memories, cost, arguments = _operands(step, a, b, starts, chunks.offsets, reverse)
    plain = Memory(step.element, step.element)
    launch(_summarise.variant(*memories, plain, plain), cost, *arguments, factors, terms)

    firsts = firsts[chunks.items % len(firsts)]
    factors = None if a is None else factors
    _scan(step, factors, terms, bounds, bounds, False, firsts, False, _NEVER_CUT, predicted)
    carries = np.roll(predicted, 1, axis=0)
    carries[bounds[:-1]] = firsts
    _scan(step, a, b, starts, chunks.offsets, reverse, carries, True, _NEVER_CUT, out)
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
        _scan(step, a, b, offsets[items], totals, reverse, firsts[again], True, _NEVER_CUT, out)


def _operands(
    step: Step, a: Array | None, b: Array, starts: Array, offsets: Array, reverse: bool
) -> tuple[tuple[Step, Memory, Memory, bool], int, tuple[object, ...]]:
    """What all kernels here start with: their choices, the cost, and their arguments."""
    a = b if a is None else a
    (rows, features), runs, spread = b.shape, len(offsets) - 1, a.shape[1] < b.shape[1]
    stride = a.shape[1] if len(a) > 1 else 0
    walk = (starts, offsets, runs, rows, features, -1 if reverse else 1, stride, a.size)
    choices = step, memory_of(a.dtype, step.element), memory_of(b.dtype, step.element), spread
    cost = 3 * int(offsets[-1]) * features * b.itemsize + 32 * runs
    return choices, cost, (step, a, b, spread, walk)


def _scan(
    step: Step, a: Array | None, b: Array, starts: Array, offsets: Array, reverse: bool,
    carries: Array, chunked: bool, longest: int, out: Array,
) -> int:  # fmt: skip
    """Scan each run on from its row of `carries`, or from the only one.

    Unless `chunked`, the runs lie back to back. If so, each leaves its last result in `carries`.
    A run of more than `longest` rows is skipped. Returns 1 if there was one, or else 0.
    """
    choices, cost, arguments = _operands(step, a, b, starts, offsets, reverse)
    features, plain = b.shape[1], Memory(step.element, step.element)
    arguments += (carries, features if len(carries) > 1 else 0, chunked, longest, out)
    if features == 1:
        return launch(_scan_scalars.variant(*choices, plain, choices[2]), cost, *arguments)
    kernel = _scan_rows.variant(*choices, plain, choices[2], plain)
    return launch(kernel, cost, *arguments, scratch=8 * whole_vectors(features))


@staged
def _next(step: Step, h: Vector, a: Vector, b: Vector) -> Vector:
    match step.op:
        case "affine":
            return fma(h, a, b)
        case "maximum" | "minimum":
            best = maximum(b, h) if step.op == "maximum" else minimum(b, h)
            return where(b != b, b, best) if is_float(step.element) else best
    return h & b if step.op == "bitwise_and" else h | b if step.op == "bitwise_or" else h ^ b


@staged
def _factors(
    step: Step, a: Pointer, spread: bool, at: Operand, column: Operand, size: Operand
) -> Vector:
    """A vector of the row that starts `at`. If `spread`, the row's one factor fills it."""
    if step.op != "affine":
        return splat(1, a)
    return splat(a[at], a) if spread else load_upto(a + at + column, size - at - column)


@staged
def _whole_vectors(
    step: Step, a: Pointer, b: Pointer, spread: bool, ahead: Operand, count: Operand,
    state: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """Take `state` through the first `count` features of one row."""
    varies = step.op == "affine" and not spread
    factors = splat(a[0], a)
    with repeat(quotient(count, LANES), hot=True) as vector:
        column = vector * LANES
        for source in (a, b) if varies else (b,):
            prefetch(source + ahead + column)
        h = _next(
            step, load(state + column), load(a + column) if varies else factors, load(b + column)
        )
        store(state + column, h)
        store(out + column, h)


@Kernel
def _scan_scalars(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, carries: Pointer,
    carry_stride: int, chunked: bool, longest: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    skipped = 0
    for run in range(first, last):
        rows = walk.offsets[run + 1] - walk.offsets[run]
        if rows > longest:
            skipped = 1
            continue
        row = walk.starts[run] + (rows - 1 if walk.direction < 0 else 0)
        stop, h = row + rows * walk.direction, carries[run * carry_stride]
        while row != stop:
            h = _next(step, h, a[row * walk.a_stride], b[row])
            out[row] = h
            row += walk.direction
        if chunked:
            carries[run] = h
    return skipped


@Kernel
def _scan_rows(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, carries: Pointer,
    carry_stride: int, chunked: bool, longest: int, out: Pointer, state: Pointer, part: int,
    parts: int,
) -> int:  # fmt: skip
    """Going down, lanes past the last feature spill into the next row, which is written later."""
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    features, size, skipped = walk.features, walk.rows * walk.features, 0
    ahead, whole = AHEAD * walk.direction, features & -LANES
    for run in range(first, last):
        start, rows = walk.starts[run], walk.offsets[run + 1] - walk.offsets[run]
        if rows > longest:
            skipped = 1
            continue
        carry = carries + run * carry_stride
        for column in range(0, features if rows else 0, LANES):
            store(state + column, load_upto(carry + column, features - column))
        limit = (start + rows if chunked else walk.offsets[last]) * features
        row = start + (rows - 1 if walk.direction < 0 else 0)
        for _ in range(rows):
            at, a_at = row * features, row * walk.a_stride
            _whole_vectors(step, a + a_at, b + at, spread, ahead, whole, state, out + at)
            if whole < features:
                factors = _factors(step, a, spread, a_at, whole, walk.a_size)
                terms = load_upto(b + (at + whole), size - at - whole)
                h = _next(step, load(state + whole), factors, terms)
                store(state + whole, h)
                room = features if walk.direction < 0 else limit - at
                store_upto(out + (at + whole), h, room - whole)
            row += walk.direction
        for column in range(0, features if chunked else 0, LANES):
            store_upto(carry + column, load(state + column), features - column)
    return skipped


@staged
def _no_terms(step: Step) -> Vector:
    return coerce(_identity(step), step.element, LANES)


@staged
def _with_earlier(step: Step, total: Vector, weight: Vector, b: Vector) -> Vector:
    return fma(b, weight, total) if step.op == "affine" else _next(step, total, weight, b)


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
                weight *= _factors(step, a, spread, row * walk.a_stride, column, walk.a_size)
                if _is_forgotten(step, weight, features - column):
                    weight = splat(0, terms)
                    break
                row -= walk.direction
            store_upto(factors + (slot + column), weight, features - column)
            store_upto(terms + (slot + column), total, features - column)
    return 0
