"""The check of a page table. It is small beside its pages, so NumPy does it."""

import numpy as np

from ...interface import Array, PageNumbering


def check_pages(
    table: Array, lengths: Array, numbering: PageNumbering, out_table: Array, out_lengths: Array,
    *, compare: bool,
) -> None:  # fmt: skip
    pages, page_size, longest, parts, page_step, part_step = numbering
    if lengths.size == 0:
        return
    lengths = lengths.astype(np.int64)  # What is checked is a copy, which nobody else can write to.
    if (most := int(lengths.max())) > longest or lengths.min() < 0:
        item = np.argmax((lengths < 0) | (lengths > longest))
        raise ValueError(
            f"item {item} has a length of {lengths[item]}, but its row of the page table holds "
            f"from 0 to {longest} keys"
        )
    is_used = np.arange(0, most, page_size) < lengths[:, None]
    numbers = table[:, : is_used.shape[1]] * is_used
    if most and (numbers.max() >= pages or numbers.min() < 0):
        item, entry = np.argwhere(is_used & ((numbers < 0) | (numbers >= pages)))[0]
        raise IndexError(
            f"entry ({item}, {entry}) of the page table is {numbers[item, entry]}, which is out of "
            f"range for {pages} pages"
        )
    if page_step != 1:
        numbers = numbers * np.int64(page_step)
    if parts > 1:
        numbers = numbers[..., None] + is_used[..., None] * np.arange(parts) * part_step
        numbers = numbers.reshape(len(lengths), -1)
    width = numbers.shape[1]
    if not compare:
        out_lengths[...], out_table[:, :width], out_table[:, width:] = lengths, numbers, 0
    elif (out_lengths != lengths).any() or (out_table[:, :width] != numbers).any():
        raise ValueError("paged k and v must have the same table and lengths")
