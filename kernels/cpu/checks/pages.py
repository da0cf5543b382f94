"""The check of a page table. Each layer of each step of decoding makes one, so it is a kernel."""

import numpy as np

from ...interface import Array, PageNumbering
from ..common.compiler import Indices, Int32s, Kernel

_BAD_LENGTH, _BAD_ENTRY, _UNLIKE = 1, 2, 3


def check_pages(
    table: Array, lengths: Array, numbering: PageNumbering, out_table: Array, out_lengths: Array,
    *, compare: bool,
) -> None:  # fmt: skip
    # What is checked is a copy, which nobody else can write to.
    table, lengths = table.astype(np.int64, "C"), lengths.astype(np.int64, "C")
    check = _check.variant()
    found = check(table, lengths, *table.shape, numbering, out_table, out_lengths, compare)
    place, fault = divmod(found, 4)
    if fault == _BAD_LENGTH:
        raise ValueError(
            f"item {place} has a length of {lengths[place]}, but its row of the page table holds "
            f"from 0 to {numbering.longest} keys"
        )
    if fault == _BAD_ENTRY:
        item, entry = divmod(place, table.shape[1])
        raise IndexError(
            f"entry ({item}, {entry}) of the page table is {table[item, entry]}, which is out of "
            f"range for {numbering.pages} pages"
        )
    if fault == _UNLIKE:
        raise ValueError("paged k and v must have the same table and lengths")


@Kernel
def _check(
    table: Indices, lengths: Indices, items: int, width: int, numbering: PageNumbering,
    out_table: Int32s, out_lengths: Indices, compare: bool,
) -> int:  # fmt: skip
    """Return 0, or else a fault plus 4 times the place of the length or entry that has it."""
    pages, page_size, longest, parts, page_step, part_step = numbering
    for item in range(items):
        if not 0 <= lengths[item] <= longest:
            return 4 * item + _BAD_LENGTH
    for item in range(items):
        if not compare:
            out_lengths[item] = lengths[item]
        elif out_lengths[item] != lengths[item]:
            return _UNLIKE
        first = item * width
        for place in range(first, first + (lengths[item] + page_size - 1) // page_size):
            if not 0 <= table[place] < pages:
                return 4 * place + _BAD_ENTRY
            for part in range(parts):
                number = table[place] * page_step + part * part_step
                if not compare:
                    out_table[place * parts + part] = number
                elif out_table[place * parts + part] != number:
                    return _UNLIKE
    return 0
