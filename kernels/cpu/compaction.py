"""Keep the rows that a mask picks.

The mask is read as words of one bit a row, and only the set bits are visited. So no branch depends
on a single row's fate, and a sparse mask costs little more than reading it.
"""

import numpy as np
from llvmlite import ir

from ..interface import Array
from ..threads import get_num_threads
from .codegen import SCALAR, Operand, Pointer, Vector, builder, call, llvm_type
from .compiler import Bytes, Indices, Kernel
from .launch import launch, share
from .moves import copy_spilling, units_of
from .staging import staged
from .vectors import load_upto

WORD = 64  # Rows whose bits are taken at once.
# Threads share out blocks of about this many bytes, whose kept rows are counted first.
BLOCK_BYTES = 1 << 18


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
    launch(
        _compress.variant(unit, unit), cost, values, rows, width, keep, block, places, blocks, out
    )


@staged
def _kept_bits(keep: Pointer, available: Operand) -> Vector:
    flags = load_upto(keep, available, WORD) != 0
    return Vector("int64", SCALAR, builder().bitcast(flags.ir, llvm_type("int64")))


@staged
def _count_bits(bits: Vector) -> Vector:
    return Vector("int64", SCALAR, call("llvm.ctpop.i64", bits.ir.type, bits.ir))


@staged
def _lowest_bit(bits: Vector) -> Vector:
    """The place of the lowest set bit, of which there must be one."""
    return Vector("int64", SCALAR, call("llvm.cttz.i64", bits.ir.type, bits.ir, ir.IntType(1)(1)))


@Kernel
def _count_kept(
    keep: Bytes, block: int, blocks: int, counts: Indices, part: int, parts: int
) -> int:
    first, last = share(blocks, part, parts)
    for index in range(first, last):
        count, stop = 0, (index + 1) * block
        for row in range(index * block, stop, WORD):
            count += _count_bits(_kept_bits(keep + row, stop - row))
        counts[index] = count
    return 0


@Kernel
def _compress(
    values: Pointer, rows: int, width: int, keep: Bytes, block: int, places: Indices, blocks: int,
    out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    first, last = share(blocks, part, parts)
    at, limit, stop = places[first] * width, places[last] * width, min(last * block, rows)
    for row in range(first * block, stop, WORD):
        bits = _kept_bits(keep + row, stop - row)
        if width == 1 and at + WORD <= limit:
            while bits:
                out[at] = values[row + _lowest_bit(bits)]
                bits &= bits - 1
                at += 1
        while bits and at < limit:
            source = (row + _lowest_bit(bits)) * width
            copy_spilling(out + at, values + source, width, rows * width - source, limit - at)
            bits &= bits - 1
            at += width
    return 0
