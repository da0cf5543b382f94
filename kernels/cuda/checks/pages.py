"""The launcher for `pages.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines
from ragged.kernels.interface import Array, PageNumbering

_THREADS = 128

_check_pages = Kernel("checks/pages.cu", "check_pages")


def check_pages(
    table: Array, lengths: Array, numbering: PageNumbering, out_table: Array, out_lengths: Array,
    *, compare: bool,
) -> None:  # fmt: skip
    variant = defines(T=c_type(table.dtype), LENGTH=c_type(lengths.dtype), THREADS=_THREADS)
    items, width = out_table.shape
    strides = [step // a.itemsize for a in (lengths, table) for step in a.strides]
    _check_pages(
        variant, ceil_div(items * (width + 1), _THREADS), _THREADS, out_lengths, out_table, lengths,
        table, *strides, items, width, *numbering, int(compare),
    )  # fmt: skip
