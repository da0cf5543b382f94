"""A thin block of a single row, whose matrix is read as several long streams at once.

The processor's prefetchers follow each stream, which keeps more lines in flight than one would.
Every sum is taken in the order of `multiply_block`, and has the same bits.
"""

from ..common.codegen import Operand, Pointer, Variable, repeat
from ..common.compiler import helper
from ..common.staging import staged
from ..common.target import LANES
from ..common.tiles import PANEL
from ..common.vectors import (
    fill,
    fma,
    load,
    prefetch,
    quotient,
    splat,
    store,
    transpose,
)
from .block import DEPTH_BLOCK, Block, even_blocks

_STREAMS = 4
_AHEAD = 128  # The distance of a prefetch, in elements.


@helper
def single_by_rows(block: Block, sums: Pointer) -> None:
    """Each stream is one of the passes through k, whose sums are independent."""
    a, b, out, _, depth, columns, _ = block
    most_steps, passes = even_blocks(depth, DEPTH_BLOCK, LANES)
    totals, stride = sums + _STREAMS * columns, most_steps * b.row_stride
    for done in range(0, passes, _STREAMS):
        first, streams = done * most_steps, min(passes - done, _STREAMS)
        fill(sums, 0, streams * columns)
        for step in range(first, min(first + most_steps, depth)):
            unfinished = min((depth - step + most_steps - 1) // most_steps, streams)
            for column in range(0, columns, PANEL):
                line = b.start + (step * b.row_stride + column)
                ahead = _AHEAD if column + _AHEAD < columns else _AHEAD + b.row_stride - columns
                for stream in range(unfinished):
                    source, target = line + stream * stride, sums + (stream * columns + column)
                    prefetch(source + ahead, PANEL)
                    factor = a.start[step + stream * most_steps]
                    store(target, fma(load(source, PANEL), factor, load(target, PANEL)))
        for stream in range(streams):
            for column in range(0, columns, PANEL):
                total = load(sums + (stream * columns + column), PANEL)
                if done + stream:
                    total += load(totals + column, PANEL)
                store(totals + column, total)
                store(out.start + column, total)


@staged
def _add_squares(
    steps: Operand, row: Pointer, lines: Pointer, stride: Operand, sums: Pointer
) -> None:
    """Dot `row` with LANES lines. Each square is transposed, so that a line has a lane."""
    total = Variable(splat(0, sums))
    with repeat(quotient(steps, LANES), hot=True) as turn:
        starts = [lines + (line * stride + turn * LANES) for line in range(LANES)]
        for start in starts:
            prefetch(start + _AHEAD)
        for step, x in enumerate(transpose([load(start) for start in starts])):
            total.set(fma(x, row[turn * LANES + step], total.get()))
    store(sums, total.get())


@helper
def single_by_columns(block: Block, sums: Pointer) -> None:
    """Each stream is a share of the columns, and has a lane."""
    a, b, out, _, depth, columns, _ = block
    most_steps, gap = even_blocks(depth, DEPTH_BLOCK, LANES)[0], columns // LANES
    for column in range(gap):
        lines, totals = b.start + column * b.column_stride, sums + LANES
        for first in range(0, depth, most_steps):
            steps = min(depth - first, most_steps)
            _add_squares(steps, a.start + first, lines + first, gap * b.column_stride, sums)
            store(totals, load(sums) + load(totals) if first else load(sums))
        for lane in range(LANES):
            out.start[lane * gap + column] = totals[lane]
