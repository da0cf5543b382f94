"""The launcher for `arithmetic.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import Defines, Kernel, alignment, c_type, ceil_div, defines
from ragged.kernels.cuda.copy.rows import span_units
from ragged.kernels.interface import Arithmetic, Array

_THREADS = 128
_OPERATORS: dict[Arithmetic, str] = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}

_segment_arithmetic = Kernel("segment/arithmetic.cu", "segment_arithmetic")


@functools.cache
def _variant(
    dtype: np.dtype[Any], unit: int, access: int, one_wide: bool, op: Arithmetic, reflected: bool
) -> Defines:
    """`unit` and `access` are the bytes in a unit and in a group."""
    return defines(
        T=c_type(dtype),
        OPERATOR=_OPERATORS[op],
        REFLECTED=reflected,
        VECTOR=unit // dtype.itemsize,
        GROUP=access // unit,
        ONE_WIDE=one_wide,
        BATCH=8 if access <= 4 else 4,
        THREADS=_THREADS,
        MIN_BLOCKS=5,
        SPAN=span_units(unit),
    )


def segment_arithmetic(
    values: Array, per_item: Array, offsets: Array, out: Array, *, op: Arithmetic, reflected: bool
) -> None:
    if out.size == 0:
        return
    items, row_bytes = len(per_item), out.shape[1] * out.itemsize
    access = alignment(values.data.ptr, out.data.ptr)
    unit = alignment(access, row_bytes, per_item.data.ptr)
    reflected = reflected and op in ("subtract", "divide")  # The others commute.
    _segment_arithmetic(
        _variant(out.dtype, unit, access, unit == row_bytes, op, reflected),
        ceil_div(out.nbytes // unit + items, span_units(unit)), _THREADS,
        out, values, per_item, offsets, items, row_bytes // unit,
    )  # fmt: skip
