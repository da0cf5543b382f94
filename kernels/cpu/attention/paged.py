"""Keys and values that lie in pages, as in a paged KV cache.

The forward kernel numbers paged keys by *virtual* rows: entry e of the flattened page table stands
for the `page_size` rows from `e * page_size` on. So each item's keys are neighbours, as they are
without pages, and only the steps that touch memory have to translate.
"""

from typing import NamedTuple

from ...interface import AttentionParams
from ..common.compiler import Int32s, optional
from .tables import NOTHING


class PageTable(NamedTuple):
    pages: Int32s
    page_size: int


NO_PAGES = PageTable(NOTHING, 0)


def page_table_of(params: AttentionParams) -> PageTable:
    return PageTable._make((params.page_table, params.page_size))


def _translate(table: PageTable, row: int, keys: int) -> tuple[int, int]:
    """The real row of a virtual one, and how many of `keys` keys lie back to back from there."""
    if keys == 0:  # There may be no such page.
        return 0, 0
    entry, within = divmod(row, table.page_size)
    return table.pages[entry] * table.page_size + within, min(keys, table.page_size - within)


translate = optional(_translate, otherwise=lambda table, row, keys: (row, keys))
