"""Between places within items and rows of the batch, in one pass where NumPy would take several."""

from ...interface import Array
from ..common.codegen import Operand, Pointer, Vector
from ..common.compiler import Bytes, Indices, Kernel, helper
from ..common.launch import launch, share_rows
from ..common.staging import staged
from ..common.vectors import bits_of, copy, count_bits, load_upto, store_upto, where
from .compress import SHUFFLE, WORD, kept_bits, shuffles_for

_PLACES = 8  # Indices taken at a time: enough for most short items.


def locate(index: Array, offsets: Array, table_offsets: Array, out: Array) -> bool:
    items = len(offsets) - 1
    arguments = (index, index.shape[1], offsets, items, table_offsets, out)
    return not launch(_locate.variant(), 2 * out.nbytes + 32 * items, *arguments)


@helper
def _locate_scalars(
    index: Indices, rows: int, room: int, first: int, length: int, out: Indices
) -> int:
    """`room` indices may be read and written. The items that follow overwrite what spills."""
    for row in range(0, rows, _PLACES):
        places = load_upto(index + row, room - row, _PLACES)
        places = where(places < 0, places + length, places)
        if bits_of((places < 0) | (places >= length)) & (1 << min(rows - row, _PLACES)) - 1:
            return 1
        store_upto(out + row, places + first, room - row)
    return 0


@helper
def _locate_columns(
    index: Indices, rows: int, columns: int, first: int, length: int, out: Indices
) -> int:
    for row in range(rows):
        for column in range(columns):
            place = index[row * columns + column]
            place += length if place < 0 else 0
            if not 0 <= place < length:
                return 1
            out[row * columns + column] = (first + place) * columns + column
    return 0


@Kernel
def _locate(
    index: Indices, columns: int, offsets: Indices, items: int, table_offsets: Indices,
    out: Indices, part: int, parts: int,
) -> int:  # fmt: skip
    """Returns 1 at the first index that is out of range."""
    item, row, stop = share_rows(offsets, items, part, parts)
    while row < stop:
        rows, at = min(offsets[item + 1], stop) - row, row * columns
        first, length = table_offsets[item], table_offsets[item + 1] - table_offsets[item]
        if columns == 1:
            if _locate_scalars(index + at, rows, stop - row, first, length, out + at):
                return 1
        elif _locate_columns(index + at, rows, columns, first, length, out + at):
            return 1
        item, row = item + 1, row + rows
    return 0


def true_places(mask: Array, offsets: Array, out: Array, out_offsets: Array) -> None:
    items = len(offsets) - 1
    _true_places.variant()(mask, offsets, items, shuffles_for(1), out, len(out), out_offsets)


@staged
def _set_bits(pattern: Operand, shuffles: Pointer) -> Vector:
    """The shuffle that would pack some rows lists the places of the kept ones first."""
    places: Vector = (shuffles + pattern * SHUFFLE).load(SHUFFLE).to("int64")
    return places


@Kernel
def _true_places(
    mask: Bytes, offsets: Indices, items: int, shuffles: Bytes, out: Indices, room: int,
    out_offsets: Indices,
) -> int:  # fmt: skip
    at = out_offsets[0] = 0
    for item in range(items):
        start, length = offsets[item], offsets[item + 1] - offsets[item]
        for first in range(0, length, WORD):
            bits = kept_bits(mask + start + first, offsets[items] - start - first)
            if length - first < WORD:
                bits &= (1 << length - first) - 1
            for place in range(0, min(length - first, WORD) if bits else 0, SHUFFLE):
                pattern = bits >> place & (1 << SHUFFLE) - 1
                store_upto(out + at, _set_bits(pattern, shuffles) + (first + place), room - at)
                at = min(at + count_bits(pattern), room)
        out_offsets[item + 1] = at
    return 0


def place_runs(
    values: Array, starts: Array, lengths: Array, targets: Array, offsets: Array, out: Array
) -> None:
    if out.size and values.size:
        items = len(offsets) - 1
        cost = 2 * min(values.nbytes, out.nbytes) + 32 * items
        rows = (values, values.strides[0], out.shape[1] * out.itemsize)
        launch(_place_runs.variant(), cost, *rows, starts, lengths, targets, offsets, items, out)


@Kernel
def _place_runs(
    values: Bytes, stride: int, width: int, starts: Indices, lengths: Indices, targets: Indices,
    offsets: Indices, items: int, out: Bytes, part: int, parts: int,
) -> int:  # fmt: skip
    """No copy may spill, since other runs lie on both sides of it."""
    item, row, stop = share_rows(offsets, items, part, parts)
    while item < items and offsets[item] < stop:
        first, last = max(targets[item], row), min(targets[item] + lengths[item], stop)
        source = values + (starts[item] + first - targets[item]) * stride
        if stride != width:
            for done in range(last - first):
                copy(out + (first + done) * width, source + done * stride, width)
        elif first < last:
            copy(out + first * width, source, (last - first) * width)
        item += 1
    return 0
