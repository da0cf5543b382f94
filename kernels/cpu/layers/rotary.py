"""Rotary position embeddings. Each row's sines and cosines are taken once, for all of its heads.

Vectors are no wider than a head has pairs, and a head's last one steps back to end where the head
does. So some pairs are turned twice, and no access leaves its head.
"""

import math
from collections.abc import Iterator
from typing import Annotated, TypeAlias

import numpy as np

from ...interface import Array
from ..common.codegen import Memory, Operand, Pointer, Vector, repeat
from ..common.compiler import Kernel, memories_of
from ..common.elementary import cos_and_sin
from ..common.launch import launch, share
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import fma, minimum, quotient

Lanes: TypeAlias = Annotated[int, "compiled in"]
_DOUBLES = Memory("float64", "float64")


def rotary(
    x: Array, positions: Array, out: Array, *, base: float, interleaved: bool, inverse: bool
) -> None:
    if out.size == 0:
        return
    rows, heads, depth = x.shape
    pairs = depth // 2
    rates = base ** (np.arange(pairs) / -pairs) / (-math.tau if inverse else math.tau)
    lanes = min(LANES, 1 << (pairs.bit_length() - 1))
    memory, plain = memories_of(x.dtype)
    launch(
        _rotary.variant(lanes, memory, _DOUBLES, _DOUBLES, memory, plain),
        2 * out.nbytes + 8 * rows * depth,
        *(lanes, x, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize, rows, heads, pairs),
        *(positions.astype(np.float64, copy=False), rates, interleaved, out),
        scratch=depth * max(x.itemsize, 4),
    )


def _steps(lanes: int, pairs: Operand) -> Iterator[Vector]:
    """Emit the caller's loop body once, for the first pair of each vector."""
    with repeat(quotient(pairs + (lanes - 1), lanes)) as step:
        yield minimum(step * lanes, pairs - lanes)


@staged
def _tabulate(
    lanes: int, position: Operand, rates: Pointer, pairs: Operand, table: Pointer
) -> None:
    """The cosines, and then the sines. `rates` are in turns per position."""
    for pair in _steps(lanes, pairs):
        cos, sin = cos_and_sin((rates + pair).load(lanes) * position, table.memory.computed)
        (table + pair).store(cos)
        (table + pairs + pair).store(sin)


def _turn(a: Vector, b: Vector, table: Pointer, pairs: Operand) -> tuple[Vector, Vector]:
    cos, sin = table.load(a.lanes), (table + pairs).load(a.lanes)
    return fma(a, cos, b * sin * -1), fma(b, cos, a * sin)


@staged
def _turn_halves(lanes: int, head: Pointer, pairs: Operand, table: Pointer, out: Pointer) -> None:
    for pair in _steps(lanes, pairs):
        a, b = (head + pair).load(lanes), (head + pairs + pair).load(lanes)
        a, b = _turn(a, b, table + pair, pairs)
        (out + pair).store(a)
        (out + pairs + pair).store(b)


@staged
def _turn_neighbours(
    lanes: int, head: Pointer, pairs: Operand, table: Pointer, out: Pointer
) -> None:
    features = range(2 * lanes)
    for pair in _steps(lanes, pairs):
        both = (head + 2 * pair).load(2 * lanes)
        a, b = _turn(both.shuffle(features[::2]), both.shuffle(features[1::2]), table + pair, pairs)
        (out + 2 * pair).store(a.shuffle((i % 2 * lanes + i // 2 for i in features), b))


@Kernel
def _rotary(
    lanes: Lanes, x: Pointer, row_stride: int, head_stride: int, rows: int, heads: int, pairs: int,
    positions: Pointer, rates: Pointer, interleaved: bool, out: Pointer, table: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(rows, part, parts)
    for row in range(first, stop):
        _tabulate(lanes, positions[row], rates, pairs, table)
        for head in range(heads):
            source = x + (row * row_stride + head * head_stride)
            target = out + (row * heads + head) * 2 * pairs
            if interleaved:
                _turn_neighbours(lanes, source, pairs, table, target)
            else:
                _turn_halves(lanes, source, pairs, table, target)
    return 0
