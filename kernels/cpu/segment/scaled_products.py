"""Products of floats, of which no part overflows or underflows however they are grouped.

A running product is a float64 *mantissa* and an int64 *exponent*. After every few factors, the
mantissa's own power of two moves to the exponent. A long item is cut into chunks, as a fold's is.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.codegen import Memory, Operand, Pointer, Variable, Vector, coerce, repeat, when
from ..common.compiler import Indices, Kernel, memory_of
from ..common.launch import launch, share_items
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    first_lanes,
    load,
    load_upto,
    lowest_bit,
    maximum,
    minimum,
    prefetch_soon,
    quotient,
    reduce_each,
    stack_array,
    store,
    store_upto,
    viewed_as,
    where,
    whole_vectors,
)
from .folds import RUN_AHEAD, chunk_rows, rows_at_a_time
from .scalar_folds import BATCH
from .split import cut

FACTORS = 4  # The product of so many float32 values and a mantissa is a normal float64.
WIDE_LANES = max(LANES // 2, 4)  # A register of float64, or the least that `reduce_each` takes.
_ITEM_STATE = 2 * WIDE_LANES
WINDOW = FACTORS * WIDE_LANES
_BIAS, _FRACTION_BITS = 1023, 52
_MOST_MANTISSAS = 1000  # Each is within a factor 2 of 1, so the product of so many is normal.
_BEYOND_RANGE = 2040  # Of exponents. Half of it is within range.
_PLAIN = Memory("float64", "float64")


class Items(NamedTuple):
    """Item i is the `offsets[i + 1] - offsets[i]` rows from `starts[i]`."""

    starts: Indices
    offsets: Indices
    items: int
    features: int
    size: int
    longest: int  # A longer item is skipped.


class Results(NamedTuple):
    out: Pointer
    empty: float
    is_split: bool  # Whether the next two are written, rather than `out`.
    mantissas: Pointer
    exponents: Indices


def multiply_items(values: Array, starts: Array, offsets: Array, empty: Array, out: Array) -> None:
    """The product of the `offsets[i + 1] - offsets[i]` rows from each `starts[i]`, or `empty`."""
    if not _launch(values, starts, offsets, (out, float(empty), False, out, out)):
        return
    rows = chunk_rows(out.shape[1])
    chunks = cut(offsets, rows, rows)
    shape, bounds = (len(chunks.starts), out.shape[1]), chunks.item_offsets
    mantissas, exponents = (allocate(shape, np.dtype(name)) for name in ("float64", "int64"))
    firsts = starts[chunks.items][chunks.owners] + chunks.positions
    _launch(values, firsts, chunks.offsets, (out, 1.0, True, mantissas, exponents))
    with np.errstate(all="ignore"):
        while len(mantissas) > len(chunks.items):
            groups = cut(bounds, 0, _MOST_MANTISSAS)
            mantissas, more = np.frexp(np.multiply.reduceat(mantissas, groups.starts))
            exponents, bounds = (
                np.add.reduceat(exponents, groups.starts) + more,
                groups.item_offsets,
            )
        exponents = exponents.clip(-_BEYOND_RANGE, _BEYOND_RANGE).astype(np.int32)
        out[chunks.items] = np.ldexp(mantissas, exponents)


def _launch(
    values: Array, starts: Array, offsets: Array, results: tuple[Array, float, bool, Array, Array]
) -> int:
    """Returns 1 if it skipped an item of more than `chunk_rows`, or else 0."""
    count, features = len(offsets) - 1, values.shape[1]
    memories = memory_of(values.dtype), memory_of(results[0].dtype, "float64"), _PLAIN
    items = starts, offsets, count, features, values.size, chunk_rows(features)
    cost = values.nbytes + 32 * count
    if features == 1:
        return launch(_multiply_scalars.variant(*memories), cost, values, items, results)
    kernel, scratch = _multiply_rows.variant(*memories, _PLAIN), 16 * whole_vectors(features)
    return launch(kernel, cost, values, items, results, scratch=scratch)


def _split(x: Vector) -> tuple[Vector, Vector]:
    """m and n such that x = m * 2**n exactly. 0, inf and NaN are their own m.

    m is from 1 to 2 in size. Only for subnormals is it less, and for the greatest floats up to 4.
    """
    power = minimum((x.view("int64") & 0x7FF << _FRACTION_BITS).view("float64"), 2.0 ** (_BIAS - 1))
    inverse = ((2 * _BIAS << _FRACTION_BITS) - power.view("int64")).view("float64")
    return x * inverse, (power.view("int64") >> _FRACTION_BITS) - _BIAS


class _Product:
    """A vector of running products."""

    def __init__(self, mantissas: Vector, exponents: Vector) -> None:
        self.mantissas, self.exponents = Variable(mantissas), Variable(exponents)

    def multiply(self, factors: list[Vector], stored: str) -> None:
        exponents = [self.exponents.get()]
        if stored == "float64":  # Even two of these may leave the range.
            pairs = [_split(factor) for factor in factors]
            factors, exponents = [m for m, _ in pairs], exponents + [n for _, n in pairs]
        mantissas, more = _split(self.mantissas.get() * functools.reduce(Vector.__mul__, factors))
        self.mantissas.set(mantissas)
        self.exponents.set(functools.reduce(Vector.__add__, exponents, more))


@staged
def _write(
    mantissas: Vector, exponents: Vector, rows: Operand, empty: Operand, is_split: Operand,
    out: Pointer, mantissas_out: Pointer, exponents_out: Pointer, at: Operand, room: Operand,
) -> None:  # fmt: skip
    """Round the products of so many `rows`, or else store their two parts."""
    with when(is_split):
        own, more = _split(mantissas)
        store_upto(mantissas_out + at, own, room)
        store_upto(exponents_out + at, exponents + more, room)
    with when(is_split ^ 1):
        # Two powers of two, of which only the second rounds.
        biased = maximum(minimum(exponents, _BEYOND_RANGE), -_BEYOND_RANGE) + 2 * _BIAS
        for half in (biased >> 1, biased + 1 >> 1):
            mantissas = mantissas * (half << _FRACTION_BITS).view("float64")
        # Which of two NaNs survives may depend on an item's lane, and so on the number of threads.
        products = where(mantissas != mantissas, math.nan, mantissas)
        store_upto(out + at, where(rows == 0, empty, products), room)


@staged
def _local_state() -> Pointer:
    """Room for a register of mantissas, and then one of exponents, for each item of a batch."""
    return stack_array("float64", BATCH * _ITEM_STATE)


@staged
def _exponents(state: Pointer) -> Pointer:
    return viewed_as(state, "int64")


@staged
def _multiply_run(
    run: Pointer, length: Operand, available: Operand, state: Pointer, is_head: int
) -> None:
    """Start `state` with an item's first window, or else take it through the rest of its run."""
    if is_head:
        product = _Product(coerce(1, "float64", WIDE_LANES), coerce(0, "int64", WIDE_LANES))
    else:
        product = _Product(
            load(state, WIDE_LANES), load(_exponents(state + WIDE_LANES), WIDE_LANES)
        )

    def multiply(window: Vector) -> None:
        firsts = range(0, WINDOW, WIDE_LANES)
        factors = [window.shuffle(range(at, at + WIDE_LANES)).to("float64") for at in firsts]
        product.multiply(factors, run.memory.stored)

    whole = 0 if is_head else length & -WINDOW
    if not is_head:
        with repeat(quotient(length, WINDOW)) as step:
            prefetch_soon(run + step * WINDOW + RUN_AHEAD, WINDOW)
            multiply(load(run + step * WINDOW, WINDOW))
    prefetch_soon(run + RUN_AHEAD, 1)
    last = load_upto(run + whole, available - whole, WINDOW)
    multiply(where(first_lanes(length - whole, WINDOW), last, 1))
    store(state, product.mantissas.get())
    store(_exponents(state + WIDE_LANES), product.exponents.get())


@staged
def _across_lanes(state: Pointer, is_mantissa: int) -> Vector:
    """A lane for each of WIDE_LANES items: its whole mantissa, or its exponent."""
    first = state if is_mantissa else _exponents(state + WIDE_LANES)
    square = [load(first + item * _ITEM_STATE, WIDE_LANES) for item in range(WIDE_LANES)]
    return reduce_each(Vector.__mul__ if is_mantissa else Vector.__add__, square)


@Kernel
def _multiply_scalars(values: Pointer, batch: Items, to: Results, part: int, parts: int) -> int:
    """Each item is first taken for a short one, as in `fold_scalar_items`."""
    first, stop = share_items(batch.offsets, batch.items, part, parts)
    state, skipped = _local_state(), 0
    for base in range(first, stop, BATCH):
        starts, offsets = batch.starts + base, batch.offsets + base
        count, longer = min(stop - base, BATCH), 0
        for item in range(count):
            start, length = starts[item], offsets[item + 1] - offsets[item]
            longer |= (length > WINDOW) << item
            _multiply_run(values + start, length, batch.size - start, state + item * _ITEM_STATE, 1)
        while longer:
            item, longer = lowest_bit(longer), longer & (longer - 1)
            start, length = starts[item] + WINDOW, offsets[item + 1] - offsets[item]
            if length > batch.longest:
                skipped = 1
                continue
            own = state + item * _ITEM_STATE
            _multiply_run(values + start, length - WINDOW, batch.size - start, own, 0)
        for item in range(0, count, WIDE_LANES):
            own, left = state + item * _ITEM_STATE, count - item
            ends = load_upto(offsets + (item + 1), left, WIDE_LANES)
            _write(
                _across_lanes(own, 1), _across_lanes(own, 0),
                ends - load_upto(offsets + item, left, WIDE_LANES), to.empty, to.is_split, to.out,
                to.mantissas, to.exponents, base + item, left,
            )  # fmt: skip
    return skipped


@staged
def _multiply_column(
    values: Pointer, rows: Operand, features: Operand, available: Operand, ahead: Pointer,
    is_fresh: Operand, state: Pointer,
) -> None:  # fmt: skip
    """Take a vector of features through `rows`, and prefetch as many values from `ahead`."""
    exponents = _exponents(state + LANES)
    product = _Product(where(is_fresh, 1, load(state)), where(is_fresh, 0, load(exponents)))

    def multiply(first: Operand, count: int) -> None:
        prefetch_soon(ahead + first * minimum(features, LANES), count * LANES)
        places = [(first + row) * features for row in range(count)]
        factors = [load_upto(values + at, available - at).to("float64") for at in places]
        product.multiply(factors, values.memory.stored)

    with repeat(quotient(rows, FACTORS)) as step:
        multiply(step * FACTORS, FACTORS)
    with repeat(rows & FACTORS - 1) as step:
        multiply((rows & -FACTORS) + step, 1)
    store(state, product.mantissas.get())
    store(exponents, product.exponents.get())


@Kernel
def _multiply_rows(
    values: Pointer, batch: Items, to: Results, state: Pointer, part: int, parts: int
) -> int:
    """Lanes past the last feature hold junk. Where that spills, later items overwrite it."""
    first, stop = share_items(batch.offsets, batch.items, part, parts)
    features, skipped = batch.features, 0
    block = rows_at_a_time(features)
    lead = max(RUN_AHEAD, block * features)
    for item in range(first, stop):
        rows = batch.offsets[item + 1] - batch.offsets[item]
        if rows > batch.longest:
            skipped = 1
            continue
        for row in range(0, rows, block):
            at, count = (batch.starts[item] + row) * features, min(block, rows - row)
            for column in range(0, features, LANES):
                _multiply_column(
                    values + (at + column), count, features, batch.size - at - column,
                    values + (at + lead + column * count), row == 0, state + 2 * column,
                )  # fmt: skip
        for column in range(0, features, LANES):
            own, at = state + 2 * column, item * features + column
            _write(
                load(own), load(_exponents(own + LANES)), rows, to.empty, to.is_split, to.out,
                to.mantissas, to.exponents, at, stop * features - at,
            )  # fmt: skip
    return skipped
