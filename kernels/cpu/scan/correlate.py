"""Correlation and convolution, item by item. Each lane sums one result, in 64 bits."""

from typing import NamedTuple

from ...interface import Array
from ..common.codegen import Operand, Pointer, Variable, Vector, repeat
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import first_reaching, launch, share, share_rows
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import (
    bits_of,
    fma,
    join,
    lane_numbers,
    load,
    load_upto,
    prefetch,
    quotient,
    splat,
    stack_array,
    store,
    store_upto,
    where,
)

REGISTER = LANES // 2  # The 64-bit lanes of one.
BLOCK = 4 * REGISTER  # Results that are summed together: four registers hide the latency of a sum.
SPAN = 512  # The most results, and the most taps, that one window of widened values serves.
WINDOW = 2 * SPAN
FEW_TAPS = 32  # With more, `_correlate_full` would spend a short item's time on zeros.
LONG_BLOCK = 2 * BLOCK  # The same where blocks run across items, so that no lane is idle.


class Items(NamedTuple):
    x_offsets: Indices
    tap_offsets: Indices
    tap_stride: int  # 0 if all items have the first one's taps, or else 1.
    offsets: Indices
    lags: Indices
    items: int


def segment_correlate(
    x: Array, taps: Array, x_offsets: Array, tap_offsets: Array | None, offsets: Array,
    lags: Array, out: Array, *, step: int,
) -> None:  # fmt: skip
    if out.size == 0:
        return
    memory, shared = memory_of(x.dtype, "int64" if x.dtype.kind == "i" else "float64"), False
    if tap_offsets is None:
        shared, tap_offsets = True, offsets[:2].copy()
        tap_offsets[1] = taps.size
    items = (x_offsets, tap_offsets, int(not shared), offsets, lags, lags.size)
    cost = out.size * (8 + min(x.size, taps.size if shared else taps.size // lags.size))
    arguments = x, taps, items, step, out
    may_be_full = shared and 0 < taps.size <= FEW_TAPS and out.size >= x.size + taps.size - 1
    if not may_be_full or launch(_correlate_full.variant(memory, memory, memory), cost, *arguments):
        launch(_correlate.variant(memory, memory, memory), cost, *arguments)


@staged
def _widened_array(like: Pointer, count: int) -> Pointer:
    return stack_array(like.memory.computed, count + LONG_BLOCK)


@staged
def _is_inside(place: Operand, length: Operand) -> Operand:
    return (lane_numbers(BLOCK) + place).view("uint64") < length.view("uint64")


@helper
def _taps_that_meet(place: int, places: int, length: int, count: int, step: int) -> tuple[int, int]:
    """The range of taps that meet a value of the item, for any of `places` results."""
    low = 1 - place - places if step > 0 else place - length + 1
    return max(low, 0), min(low + length + places - 1, count)


@staged
def _widen(
    target: Pointer, source: Pointer, count: Operand, available: Operand, block: int
) -> None:
    """Convert at least `count` values, in whole blocks. `available` may be read."""
    with repeat(quotient(count + (block - 1), block)) as number:
        at = number * block
        store(target + at, load_upto(source + at, available - at, block))


@helper
def _clear(target: Pointer, count: int) -> None:
    for at in range(0, count, BLOCK):
        store(target + at, splat(0, target, BLOCK))


@helper
def _fill_window(
    window: Pointer, item: Pointer, length: int, available: int, first: int, count: int
) -> None:
    """Widen `count` values from place `first` on, with zeros for those outside the item."""
    before = min(max(-first, 0), count)
    inside = max(min(length - first, count) - before, 0)
    _clear(window, before)
    _widen(window + before, item + (first + before), inside, available - first - before, BLOCK)
    _clear(window + (before + inside), count - before - inside)


@helper
def _are_finite(values: Pointer, count: int) -> bool:
    """It looks at whole blocks, so it may say no because of a later value."""
    found = 0
    for at in range(0, count, BLOCK):
        found |= bits_of(load(values + at, BLOCK) * 0 != 0)
    return found == 0


@Kernel
def _correlate(
    x: Pointer, taps: Pointer, batch: Items, step: int, out: Pointer, part: int, parts: int
) -> int:
    """What spills past the end of one item's results, the next overwrites."""
    item, row, stop = share_rows(batch.offsets, batch.items, part, parts)
    size = batch.x_offsets[batch.items]
    tap_size = batch.tap_offsets[batch.items if batch.tap_stride else 1]
    window, weights = _widened_array(x, WINDOW), _widened_array(x, SPAN)
    totals, held, are_finite = _widened_array(x, SPAN), (0, 0), True
    while row < stop:
        end = min(batch.offsets[item + 1], stop)
        start, own = batch.x_offsets[item], item * batch.tap_stride
        length, first_tap = batch.x_offsets[item + 1] - start, batch.tap_offsets[own]
        tap_count = batch.tap_offsets[own + 1] - first_tap
        for at in range(row, end, SPAN):
            place, places = at - batch.offsets[item] + batch.lags[item], min(end - at, SPAN)
            low, high = _taps_that_meet(place, places, length, tap_count, step)
            for k in range(low, max(high, low + 1), SPAN):
                count = max(min(high - k, SPAN), 0)
                if held != (first_tap + k, count):  # Shared taps are seldom widened again.
                    held = (first_tap + k, count)
                    _widen(weights, taps + held[0], count, tap_size - held[0], BLOCK)
                    are_finite = _are_finite(weights, count)
                near, width = place + min(step * k, step * (k + count - 1)), places + count - 1
                _fill_window(window, x + start, length, size - start, near, width)
                for block in range(0, places, BLOCK):
                    total = splat(0, x, BLOCK) if k == low else load(totals + block, BLOCK)
                    here = place + block + step * k
                    source = window + (here - near)
                    if are_finite:
                        for j in range(count):
                            total = fma(load(source + step * j, BLOCK), weights[j], total)
                    else:  # Those zeros would turn such a tap into NaN.
                        for j in range(count):
                            more = fma(load(source + step * j, BLOCK), weights[j], total)
                            total = where(_is_inside(here + step * j, length), more, total)
                    store(totals + block, total)
                    # Adding 0 removes -0, whose sign would depend on where a part begins.
                    store_upto(out + (at + block), total + 0, stop - at - block)
        row, item = max(row, end), item + 1
    return 0


@staged
def _long_block(values: Pointer, weights: Pointer, count: Operand) -> Vector:
    """The sums over j of `values[t + j] * weights[j]`, for LONG_BLOCK places t.

    Unaligned loads are the limit. Two taps that are a register apart share all of theirs but one.
    """
    totals = [Variable(splat(0, values, REGISTER)) for _ in range(LONG_BLOCK // REGISTER)]

    def add_taps(first: Vector, taps: int) -> None:
        factors = [weights[first + REGISTER * tap] for tap in range(taps)]
        for register in range(len(totals) + taps - 1):
            loaded = load(values + first + REGISTER * register, REGISTER)
            for tap, factor in enumerate(factors):
                if 0 <= register - tap < len(totals):
                    total = totals[register - tap]
                    total.set(fma(loaded, factor, total.get()))

    paired = count & -2 * REGISTER
    with repeat(paired >> 1) as pair:
        add_taps(pair + (pair & -REGISTER), 2)
    with repeat(count - paired) as single:
        add_taps(paired + single, 1)
    return join([total.get() for total in totals])


@Kernel
def _correlate_full(
    x: Pointer, taps: Pointer, batch: Items, step: int, out: Pointer, part: int, parts: int
) -> int:
    """The "full" results of shared, finite taps. Returns 1 if the call is any other.

    With `count - 1` zeros after each, the items make one series, whose results are theirs end to
    end. So only the filling of a window depends on the lengths.
    """
    count, size = batch.tap_offsets[1], batch.x_offsets[batch.items]
    window, weights = _widened_array(x, WINDOW), _widened_array(x, SPAN)
    _clear(weights, count)
    for j in range(count):
        weights[j] = taps[j if step > 0 else count - 1 - j]
    if not _are_finite(weights, count):
        return 1
    first, stop = share(batch.offsets[batch.items], part, parts)
    item, lag = first_reaching(batch.offsets, batch.items, 0, first), 1 - count if step > 0 else 0
    for at in range(first, stop, SPAN):
        near, end = at - (count - 1), min(at + SPAN, stop)
        row, upcoming = max(near, 0), x
        while batch.offsets[item] > row:  # This window overlaps the last.
            item -= 1
        _clear(window, row - near)
        while row < end:
            start, head = batch.x_offsets[item], batch.offsets[item]
            length, tail = batch.x_offsets[item + 1] - start, batch.offsets[item + 1]
            if tail > row:
                if tail - head != length + count - 1 or batch.lags[item] != lag:
                    return 1
                target, places = window + (row - near), min(tail, end) - row
                source, inside = start + row - head, max(min(head + length - row, places), 0)
                _widen(target, x + source, inside, size - source, LONG_BLOCK)
                _clear(target + inside, places - inside)
                row, upcoming = row + places, x + (source + inside)
            item += 1
        for block in range(0, end - at, LONG_BLOCK):
            prefetch(upcoming + block, LONG_BLOCK)
            prefetch(out + (at + SPAN + block), LONG_BLOCK)
            results = _long_block(window + block, weights, count)
            store_upto(out + (at + block), results, stop - at - block)
    return 0
