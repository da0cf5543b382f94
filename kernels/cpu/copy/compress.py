"""Keep the rows that a mask picks.

The mask is read as words of one bit a row, so that no branch depends on a single row's fate.
Scalars are packed a register at a time, by a shuffle that their bits look up. For other rows only
the set bits are visited.
"""

import functools

import numpy as np

from ...interface import Array
from ...threads import get_num_threads
from ..common.codegen import Memory, Operand, Pointer
from ..common.compiler import Bytes, Indices, Kernel
from ..common.launch import launch, share
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import bits_of, count_bits, load_upto, lowest_bit, permute
from .moves import copy_spilling, units_of

WORD = 64  # Rows whose bits are taken at once.
# Threads share out blocks of about this many bytes, whose kept rows are counted first.
BLOCK_BYTES = 1 << 18
# The 32-bit lanes that are shuffled at once. Narrower targets have no such instruction.
SHUFFLE = 8
CAN_SHUFFLE = LANES >= SHUFFLE


def compress(values: Array, keep: Array, out: Array) -> None:
    if out.size == 0 or len(values) == 0:
        return
    unit, width = units_of(values)
    rows = len(values)
    block = rows if get_num_threads() == 1 else -(-BLOCK_BYTES // values[0].nbytes)
    blocks = -(-rows // block)
    # Where each block's rows go. The last one needs no count, since it ends where `out` does.
    places = np.zeros(blocks + 1, np.int64)
    if blocks > 1:
        launch(_count_kept.variant(), rows, keep, block, blocks - 1, places[1:])
        np.minimum(places.cumsum(), len(out), out=places)
    places[-1] = len(out)
    cost = values.nbytes + out.nbytes + rows
    shuffles = shuffles_for(2 if unit.stored == "uint64" else 1)
    arguments = (values, rows, width, keep, shuffles, block, places, blocks, out)
    launch(_compress.variant(unit, unit), cost, *arguments)


@functools.cache
def shuffles_for(lanes_per_row: int) -> Array:
    """For each pattern of bits, the lanes in the order that puts those of kept rows first."""
    kept = np.arange(1 << SHUFFLE)[:, None] >> np.arange(SHUFFLE) // lanes_per_row & 1
    return np.argsort(1 - kept, axis=1, kind="stable").astype(np.uint8)


@staged
def kept_bits(keep: Pointer, available: Operand) -> Operand:
    return bits_of(load_upto(keep, available, WORD) != 0)


@staged
def _pack_word(target: Pointer, source: Pointer, bits: Operand, shuffles: Pointer) -> None:
    """Pack the kept ones of WORD scalars. All may be read, and as many may be written."""
    lanes = Memory("uint32" if source.itemsize == 8 else source.memory.stored, "uint32")
    rows = SHUFFLE // 2 if source.itemsize == 8 else SHUFFLE
    for row in range(0, WORD, rows):
        pattern = bits >> row & (1 << rows) - 1
        picks = (shuffles + pattern * SHUFFLE).load(SHUFFLE).to("uint32")
        packed = permute(Pointer(lanes, (source + row).ir).load(SHUFFLE), picks)
        Pointer(lanes, target.ir).store(packed)
        target += count_bits(pattern)


@Kernel
def _count_kept(
    keep: Bytes, block: int, blocks: int, counts: Indices, part: int, parts: int
) -> int:
    first, last = share(blocks, part, parts)
    for index in range(first, last):
        count, stop = 0, (index + 1) * block
        for row in range(index * block, stop, WORD):
            count += count_bits(kept_bits(keep + row, stop - row))
        counts[index] = count
    return 0


@Kernel
def _compress(
    values: Pointer, rows: int, width: int, keep: Bytes, shuffles: Bytes, block: int,
    places: Indices, blocks: int, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, last = share(blocks, part, parts)
    at, limit, stop = places[first] * width, places[last] * width, min(last * block, rows)
    for row in range(first * block, stop, WORD):
        bits = kept_bits(keep + row, stop - row)
        if width == 1 and bits and at + WORD <= limit and row + WORD <= stop:
            if CAN_SHUFFLE:
                _pack_word(out + at, values + row, bits, shuffles)
                at += count_bits(bits)
                continue
            while bits:
                out[at] = values[row + lowest_bit(bits)]
                bits &= bits - 1
                at += 1
        while bits and at < limit:
            source = (row + lowest_bit(bits)) * width
            copy_spilling(out + at, values + source, width, rows * width - source, limit - at)
            bits &= bits - 1
            at += width
    return 0
