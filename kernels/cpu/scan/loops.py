"""The loops of all scans, down runs of rows or up them."""

from typing import Any, NamedTuple

import numpy as np

from ...interface import Array
from ..common.codegen import (
    SCALAR,
    Memory,
    Operand,
    Pointer,
    Variable,
    Vector,
    bit_width,
    coerce,
    repeat,
)
from ..common.compiler import Flag, Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    join,
    load,
    load_upto,
    narrow,
    prefetch,
    prefetch_soon,
    splat,
    store,
    store_upto,
    whole_vectors,
)
from .steps import Step, advance, factors_at, identity, may_regroup

NEVER_CUT = np.iinfo(np.int64).max
# Scalars that are scanned at once. Most short items fit, so their length costs no branch.
WINDOW = 16
STRIP = 4 * LANES  # Features whose running results stay in registers down a block of rows.
# A block has about this many values. It is read strip by strip, so more would stray too far from
# memory order.
BLOCK_VALUES = 256
AHEAD = 512  # How far to prefetch at least, in elements.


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
    step: Step, a: Array | None, b: Array, starts: Array, offsets: Array, reverse: bool
) -> tuple[tuple[Step, Memory, Memory, bool], int, tuple[Any, ...]]:
    """What all kernels of runs start with: their choices, the cost, and their arguments."""
    a = b if a is None else a
    (rows, features), runs, spread = b.shape, len(offsets) - 1, a.shape[1] < b.shape[1]
    stride = a.shape[1] if len(a) > 1 else 0
    walk = (starts, offsets, runs, rows, features, -1 if reverse else 1, stride, a.size)
    choices = step, memory_of(a.dtype, step.element), memory_of(b.dtype, step.element), spread
    cost = 3 * int(offsets[-1]) * features * b.itemsize + 32 * runs
    return choices, cost, (step, a, b, spread, walk)


def scan_runs(
    step: Step, a: Array | None, b: Array, starts: Array, offsets: Array, reverse: bool,
    carries: Array, chunked: bool, longest: int, out: Array,
) -> int:  # fmt: skip
    """Scan each run on from its row of `carries`, or from the only one. `out` is no operand.

    Unless `chunked`, the runs lie back to back. An affine chunk leaves its last result in
    `carries`. A run of more than `longest` rows is skipped. Returns 1 if there was one, or else 0.
    """
    choices, cost, arguments = operands(step, a, b, starts, offsets, reverse)
    features, plain = b.shape[1], memory_of(carries.dtype)
    writing = memory_of(out.dtype, step.element)
    arguments += (carries, features if len(carries) > 1 else 0, chunked, longest, out)
    if features == 1:
        kernel = _scan_windows if may_regroup(step) and not reverse else _scan_scalars
        return launch(kernel.variant(*choices, plain, writing), cost, *arguments)
    scratch = 8 * whole_vectors(features)
    return launch(
        _scan_rows.variant(*choices, plain, writing, plain), cost, *arguments, scratch=scratch
    )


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
def _scan_strip(
    step: Step, a: Pointer, b: Pointer, spread: bool, a_stride: Operand, stride: Operand,
    rows: Operand, ahead: Operand, state: Pointer, out: Pointer, lanes: int,
) -> None:  # fmt: skip
    """Take `lanes` of `state` through `rows`. Prefetch as many values, in order from `ahead`."""
    h = Variable(load(state, lanes))
    with repeat(rows, hot=True) as row:
        for source in (a, b) if step.op == "affine" and not spread else (b,):
            prefetch_soon(source + ahead + row * lanes, lanes)
        own = a + row * a_stride
        factors = splat(own[0], a, lanes) if spread else load(own, lanes)
        h.set(advance(step, h.get(), factors, load(b + row * stride, lanes)))
        store(out + row * stride, h.get())
    store(state, h.get())


@Kernel
def _scan_rows(
    step: Step, a: Pointer, b: Pointer, spread: Flag, walk: Walk, carries: Pointer,
    carry_stride: int, chunked: bool, longest: int, out: Pointer, state: Pointer, part: int,
    parts: int,
) -> int:  # fmt: skip
    """A last vector that would pass the end of its row moves back, and repeats some features.

    Rows of under a vector cannot. Going down, they spill into the next, which is written later.
    """
    first, last = share_items(walk.offsets, walk.runs, part, parts)
    features, size, skipped = walk.features, walk.rows * walk.features, 0
    stride, a_stride = features * walk.direction, walk.a_stride * walk.direction
    in_strips, block = features & -STRIP, max(BLOCK_VALUES // features, 2)
    # From the row at which a block starts, to the lowest address of a later block.
    lead = max(AHEAD, block * features) * walk.direction + min(stride, 0) * (block - 1)
    for run in range(first, last):
        start, rows = walk.starts[run], walk.offsets[run + 1] - walk.offsets[run]
        if rows > longest:
            skipped = 1
            continue
        row, carry = start + (rows - 1 if walk.direction < 0 else 0), carries + run * carry_stride
        if features < LANES:
            limit = (start + rows if chunked else walk.offsets[last]) * features
            h = load_upto(carry, (1 if carry_stride == 0 else walk.runs - run) * features)
            at, a_at = row * features, row * walk.a_stride
            for _ in range(rows):
                factors = factors_at(step, a, spread, a_at, 0, walk.a_size)
                h = advance(step, h, factors, load_upto(b + at, size - at))
                store_upto(out + at, h, features if walk.direction < 0 else limit - at)
                at, a_at = at + stride, a_at + a_stride
            if chunked:
                store_upto(carry, h, features)
            continue
        for slot in range(0, features if rows else 0, LANES):
            store(state + slot, load(carry + min(slot, features - LANES)))
        while rows > 0:
            count, slot = min(block, rows), 0
            while slot < features:
                column = min(slot, features - LANES)
                own_a = a + (row * walk.a_stride + (0 if spread else column))
                at, ahead = row * features + column, lead + slot * count - column
                if slot < in_strips:
                    _scan_strip(
                        step, own_a, b + at, spread, a_stride, stride, count, ahead, state + slot,
                        out + at, STRIP,
                    )  # fmt: skip
                    slot += STRIP
                else:
                    _scan_strip(
                        step, own_a, b + at, spread, a_stride, stride, count, ahead, state + slot,
                        out + at, LANES,
                    )  # fmt: skip
                    slot += LANES
            rows, row = rows - count, row + count * walk.direction
        for slot in range(0, features if chunked else 0, LANES):
            store(carry + min(slot, features - LANES), load(state + slot))
    return skipped
