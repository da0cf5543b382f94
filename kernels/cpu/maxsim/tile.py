"""One step of MaxSim: a panel of query rows meets a chunk of a document.

Products have a row for each of the document's and a lane for each of the query's. So the document
is read in place, and the maximum needs no step across lanes.
"""

from typing import NamedTuple

from ..common.codegen import Operand, Pointer, Variable, repeat
from ..common.compiler import helper
from ..common.staging import staged
from ..common.tiles import PANEL, Tile, tiles_of
from ..common.vectors import load, maximum, prefetch, quotient, store, where

UNROLLED = 2  # Steps between two prefetches. With more, the tallest tile would skip cache lines.


class Best(NamedTuple):
    """For each query row: its best product so far, the first row with that, and how many."""

    products: Pointer
    firsts: Pointer
    ties: Pointer


@staged
def multiply_ahead(
    height: Operand, vectors: Operand, rows: Pointer, count: Operand, features: Operand,
    panel: Pointer, out: Pointer, ahead: Pointer, pace: Operand,
) -> None:  # fmt: skip
    """Multiply a tile of `height` rows, of which only `count` exist, by `vectors` of a panel.

    Unlike `tiles.multiply_tile` it prefetches as it goes, `pace` elements from `ahead` for each
    feature. Documents come from memory, and a burst of prefetches between tiles would stall.
    """

    def emit(tile: Tile) -> None:
        starts = [(rows + where(count > row, row * features, 0)).opaque() for row in tile.rows]

        def add(feature: Operand) -> None:
            right = [(panel + (feature * PANEL + c)).load(tile.columns.step) for c in tile.columns]
            tile.add_outer_product((start[feature] for start in starts), right)

        with repeat(quotient(features, UNROLLED), hot=True) as turn:
            prefetch(ahead + turn * (pace * UNROLLED))
            for step in range(UNROLLED):
                add(turn * UNROLLED + step)
        with repeat(features & (UNROLLED - 1)) as odd:
            add((features & -UNROLLED) + odd)
        tile.store(out, PANEL)

    for tile, _ in tiles_of(height, vectors, panel.memory.computed):
        emit(tile)


@staged
def _raise_maximum(column: Pointer, rows: Operand, best: Pointer) -> None:
    top = Variable(load(best))
    undefined = Variable(top.get() != top.get())
    with repeat(rows) as row:
        x = load(column + row * PANEL)
        top.set(maximum(x, top.get()))
        undefined.set(undefined.get() | (x != x))
    store(best, where(undefined.get(), float("nan"), top.get()))


@staged
def _raise_match(
    column: Pointer, rows: Operand, first_row: Operand, best: Pointer, firsts: Pointer,
    ties: Pointer,
) -> None:  # fmt: skip
    places = best, firsts, ties
    top, first, count = (Variable(load(place)) for place in places)
    with repeat(rows) as row:
        x, y = load(column + row * PANEL), top.get()
        wins = (x > y) | ((x != x) & (y == y))
        level = (x == y) | ((x != x) & (y != y))
        top.set(where(wins, x, y))
        first.set(where(wins, first_row + row, first.get()))
        count.set(where(wins, 1, count.get() + level.to("int32")))
    for place, value in zip(places, (top, first, count), strict=True):
        store(place, value.get())


@helper
def raise_best(
    products: Pointer, rows: int, first_row: int, best: Best, lane: int, matching: bool
) -> None:
    """Take in one vector's products with `rows` rows. Unless `matching`, only their maximum."""
    if matching:
        _raise_match(
            products, rows, first_row, best.products + lane, best.firsts + lane, best.ties + lane
        )
    else:
        _raise_maximum(products, rows, best.products + lane)
