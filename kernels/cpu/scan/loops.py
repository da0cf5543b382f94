"""The loops of all scans, down runs of rows or up them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...interface import Array
from ..common.codegen import (
    SCALAR,
    Memory,
    Operand,
    Pointer,
    Vector,
    bit_width,
    coerce,
    repeat,
    when,
)
from ..common.compiler import Compiled, Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    join,
    load,
    load_upto,
    narrow,
    opaque,
    prefetch,
    quotient,
    splat,
    store,
    store_upto,
    whole_vectors,
)
from .steps import Step, advance, factors_at, identity, may_regroup

NEVER_CUT = np.iinfo(np.int64).max
# Scalars that are scanned at once. Most short items fit, so their length costs no branch.
WINDOW = 16
AHEAD = 512  # How far to prefetch, in elements.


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


def operands(
    step: Step, a: Array, b: Array, starts: Array, offsets: Array, reverse: bool
) -> tuple[bool, int, tuple[Any, ...]]:
    """Whether a row has one factor for all features, the cost, and all kernels' first arguments."""
    (rows, features), (a_rows, a_features), runs = b.shape, a.shape, len(offsets) - 1
    stride, spread = a_features if a_rows > 1 else 0, a_features < features
    walk = (starts, offsets, runs, rows, features, -1 if reverse else 1, stride, a.size)
    cost = 3 * offsets.item(-1) * features * b.itemsize + 32 * runs
    return spread, cost, (step, a, b, spread, walk)


def scan_runs(
    step: Step, a: Array | None, b: Array, starts: Array, offsets: Array, reverse: bool,
    carries: Array, chunked: bool, longest: int, out: Array,
) -> int:  # fmt: skip
    """Scan each run on from its row of `carries`, or from the only one. `out` is no operand.

    Unless `chunked`, the runs lie back to back. An affine chunk leaves its last result in
    `carries`. A run of more than `longest` rows is skipped. Returns 1 if there was one, or else 0.
    """
    a, features = b if a is None else a, b.shape[1]
    spread, cost, arguments = operands(step, a, b, starts, offsets, reverse)
    kernel, scratch = _plan(step, a.dtype, b.dtype, out.dtype, features, spread, reverse)
    carry_stride = features if len(carries) > 1 else 0
    return launch(
        kernel, cost, *arguments, carries, carry_stride, chunked, longest, out, scratch=scratch
    )


@functools.lru_cache(256)
def _plan(
    step: Step, a: np.dtype[Any], b: np.dtype[Any], out: np.dtype[Any], features: int,
    spread: bool, reverse: bool,
) -> tuple[Compiled, int]:  # fmt: skip
    """The kernel for these dtypes, and the bytes of its scratch."""
    a_memory, b_memory, writing = (memory_of(dtype, step.element) for dtype in (a, b, out))
    plain = Memory(step.element, step.element)
    choices = step, a_memory, b_memory, spread, plain, writing
    if features > 1:
        return _scan_rows.variant(*choices, plain), 8 * whole_vectors(features)
    kernel = _scan_windows if may_regroup(step) and not reverse else _scan_scalars
    return kernel.variant(*choices), 0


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
            h = advance(step, h, a[row * walk.a_stride], b[row])
            out[row] = h
            row += walk.direction
        if chunked:
            carries[run] = h
    return skipped


@staged
def _scan_window(step: Step, x: Vector, carry: Vector) -> Vector:
    """Scan each register in doubling steps, then pass totals on. Lanes only affect later ones."""
    lanes = LANES * 32 // bit_width(step.element)
    neutral = coerce(identity(step), step.element, lanes)
    carry, registers = coerce(carry, step.element, lanes), []
    for first in range(0, x.lanes, lanes):
        register = x.shuffle(range(first, first + lanes))
        for size in (1 << level for level in range(lanes.bit_length() - 1)):
            # The upper half of each group of 2 * size lanes takes the last lane of the lower half.
            picks = ((lane & -size) - 1 if lane & size else lanes + lane for lane in range(lanes))
            register = advance(step, register.shuffle(picks, neutral), neutral, register)
        registers.append(advance(step, carry, neutral, register))
        carry = advance(step, carry, neutral, register.shuffle([lanes - 1] * lanes))
    return join(registers)


@staged
def _last_lane(x: Vector) -> Vector:
    return narrow(lambda lower, upper: upper, x, SCALAR)


@Kernel
def _scan_windows(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, carries: Pointer,
    carry_stride: int, chunked: bool, longest: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Scalars, going down. What spills past the end of one run, the next overwrites."""
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    skipped = 0
    for run in range(first, last):
        at, rows = walk.starts[run], walk.offsets[run + 1] - walk.offsets[run]
        if rows > longest:
            skipped = 1
            continue
        stop, carry = at + rows, carries[run * carry_stride]
        limit = stop if chunked else walk.offsets[last]
        while True:
            prefetch(b + (at + 2 * AHEAD))
            results = _scan_window(step, load_upto(b + at, walk.rows - at, WINDOW), carry)
            store_upto(out + at, results, limit - at)
            at += WINDOW
            if at >= stop:
                break
            carry = _last_lane(results)
    return skipped


@staged
def _scan_row(
    step: Step, a: Pointer, b: Pointer, spread: bool, ahead: Operand, features: Operand,
    state: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """Take `state` through one row. A last vector that would pass its end moves back."""
    varies = step.op == "affine" and not spread
    factors = splat(a[0], a)
    # If LLVM sees a maximum go back where it came from, it masks the store, which is slow on AMD.
    new_state = opaque(state)

    def advance_vector(slot: Operand, column: Operand) -> None:
        h = advance(
            step, load(state + slot), load(a + column) if varies else factors, load(b + column)
        )
        store(new_state + slot, h)
        store(out + column, h)

    with repeat(quotient(features, LANES), hot=True) as vector:
        for source in (a, b) if varies else (b,):
            prefetch(source + ahead + vector * LANES)
        advance_vector(vector * LANES, vector * LANES)
    with when(features & LANES - 1 != 0):
        advance_vector(features & -LANES, features - LANES)


@Kernel
def _scan_rows(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, carries: Pointer,
    carry_stride: int, chunked: bool, longest: int, out: Pointer, state: Pointer, part: int,
    parts: int,
) -> int:  # fmt: skip
    """Rows of up to a vector keep their running results in a register.

    Going down, their lanes past the last feature spill into the next row, which is written later.
    """
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    features, size, skipped = walk.features, walk.rows * walk.features, 0
    stride, a_stride = features * walk.direction, walk.a_stride * walk.direction
    ahead, shared = AHEAD * walk.direction, load_upto(carries, features)
    for run in range(first, last):
        start, rows = walk.starts[run], walk.offsets[run + 1] - walk.offsets[run]
        if rows > longest:
            skipped = 1
            continue
        row, carry = start + (rows - 1 if walk.direction < 0 else 0), carries + run * carry_stride
        at, a_at = row * features, row * walk.a_stride
        stop = at + rows * stride
        if features <= LANES:
            limit = stop if chunked else walk.offsets[last] * features
            h = load_upto(carry, (walk.runs - run) * features) if carry_stride else shared
            unchecked = min(stop, limit - LANES) if walk.direction > 0 else at
            while at < unchecked:
                factors = factors_at(step, a, spread, a_at, 0, walk.a_size)
                h = advance(step, h, factors, load(b + at))
                store(out + at, h)
                at, a_at = at + stride, a_at + a_stride
            while at != stop:
                factors = factors_at(step, a, spread, a_at, 0, walk.a_size)
                h = advance(step, h, factors, load_upto(b + at, size - at))
                store_upto(out + at, h, features)
                at, a_at = at + stride, a_at + a_stride
            if chunked:
                store_upto(carry, h, features)
            continue
        for slot in range(0, features if rows else 0, LANES):
            store(state + slot, load(carry + min(slot, features - LANES)))
        while at != stop:
            _scan_row(step, a + a_at, b + at, spread, ahead, features, state, out + at)
            at, a_at = at + stride, a_at + a_stride
        for slot in range(0, features if chunked and rows else 0, LANES):
            store(carry + min(slot, features - LANES), load(state + slot))
    return skipped
