"""The launcher for `column_sums.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines
from ragged.kernels.interface import Array

_THREADS, _LANES = 256, 8

_column_sums = Kernel("common/column_sums.cu", "column_sums")


def column_sums(totals: list[Array], partials: Array, rows: int) -> None:
    """Fill each of one or two `totals` with the sum of its `rows` rows of `partials`."""
    columns = totals[0].size
    variant = defines(T=c_type(totals[0].dtype), THREADS=_THREADS, LANES=_LANES)
    _column_sums(
        variant, len(totals) * ceil_div(columns, _LANES),
        _THREADS, totals[0], totals[-1], partials, rows, columns,
    )  # fmt: skip
