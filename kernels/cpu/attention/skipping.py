"""What the kernels ask the map of a mask. In a variant with no `ScoreMods`, every key is shown.

Each function takes the `queries` queries and `keys` keys from `corner`, and counts keys from there.
"""

from ..common.compiler import helper, optional
from .batch import Item, Place
from .mask_map import CELL_KEYS, HIDES, SHOWS, Rows, first_with, has, rows_of
from .scoring import ScoreMods

# The backward pass packs its queries again for each run of keys. A narrow gap does not repay that.
NARROWEST_GAP = 3 * CELL_KEYS


@helper
def _rows(mods: ScoreMods, item: Item, corner: Place, queries: int) -> tuple[Rows, int]:
    """The queries' rows of cells, and the place of the first key within the item."""
    rows = rows_of(mods.mask_map, item.number, item.band.keys, corner.row - item.row, queries)
    return rows, corner.key_row - item.key_row


def _shown_span(
    mods: ScoreMods, item: Item, corner: Place, queries: int, keys: int
) -> tuple[int, int]:
    """The first key that may be shown to any of the queries, and how many follow up to the last."""
    rows, key = _rows(mods, item, corner, queries)
    start, stop = first_with(rows, SHOWS, key, key + keys), key + keys
    while start < stop and not has(rows, stop - 1, SHOWS):
        stop = (stop - 1) & -CELL_KEYS
    return start - key, stop - start


def _shown_run(
    mods: ScoreMods, item: Item, corner: Place, queries: int, keys: int, done: int
) -> tuple[int, int]:
    """The start and stop of the next run of shown keys, after the first `done` keys."""
    rows, key = _rows(mods, item, corner, queries)
    if rows.down == 0:
        return done, keys
    start = stop = shown = first_with(rows, SHOWS, key + done, key + keys)
    while shown < key + keys and shown - stop < NARROWEST_GAP:
        stop = min((shown | (CELL_KEYS - 1)) + 1, key + keys)
        shown = first_with(rows, SHOWS, stop, key + keys)
    return start - key, stop - key


def _hidden_share(mods: ScoreMods, item: Item, corner: Place, queries: int, keys: int) -> float:
    """Among the cells in the band, the share that show nothing."""
    rows, key = _rows(mods, item, corner, queries)
    hidden = cells = 0
    for row in range(rows.down):
        own = rows.cells + row * rows.across
        for cell in range(key // CELL_KEYS, (key + keys + CELL_KEYS - 1) // CELL_KEYS):
            hidden, cells = hidden + (own[cell] == HIDES), cells + (own[cell] != 0)
    return hidden / max(cells, 1)


def _varies_by_query(mods: ScoreMods) -> bool:
    return mods.mask_map.by_query


shown_span = optional(_shown_span, lambda mods, item, corner, queries, keys: (0, keys))
shown_run = optional(_shown_run, lambda mods, item, corner, queries, keys, done: (done, keys))
hidden_share = optional(_hidden_share, lambda mods, item, corner, queries, keys: 0.0)
varies_by_query = optional(_varies_by_query, lambda mods: False)
