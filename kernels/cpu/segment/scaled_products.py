"""Products of floats, of which no part overflows or underflows however they are grouped.

One fold multiplies the values' mantissas in float64, and another adds their exponents.
"""

import numpy as np

from ...host_memory import allocate
from ...interface import Array
from ..common.compiler import memory_of
from .folds import Fold, chunk_rows
from .split import cut, launch_fold

_MANTISSAS, _EXPONENTS = Fold("mantissa", "prod", "float64"), Fold("exponent", "sum", "int32")
_MOST_FACTORS = 1023  # A mantissa is less than 2, so the product of so many is finite.
_BEYOND_RANGE = 4096  # Of exponents, whatever the mantissas' product.


def multiply_items(values: Array, starts: Array, offsets: Array, empty: Array, out: Array) -> None:
    """The product of the `offsets[i + 1] - offsets[i]` rows from each `starts[i]`, or `empty`."""
    mantissas, exponents = _scaled_products(values, starts, offsets, empty.astype(np.float64))
    exponents.clip(-_BEYOND_RANGE, _BEYOND_RANGE, out=exponents)
    with np.errstate(all="ignore"):
        out[...] = np.ldexp(mantissas, exponents.astype(np.int32), out=mantissas)


def _scaled_products(
    values: Array, starts: Array, offsets: Array, empty: Array | None
) -> tuple[Array, Array]:
    shape = (len(offsets) - 1, values.shape[1])
    mantissas, exponents = (allocate(shape, np.dtype(name)) for name in ("float64", "int64"))
    rows = min(_MOST_FACTORS, chunk_rows(shape[1]))
    items = values, memory_of(values.dtype), starts, offsets, None
    launch_fold(_MANTISSAS, *items, empty, mantissas, rows)
    if launch_fold(_EXPONENTS, *items, np.zeros((), np.int64), exponents, rows):
        chunks = cut(offsets, rows, rows)
        cuts, chunk_starts = chunks.item_offsets, starts[chunks.items][chunks.owners]
        factors, powers = _scaled_products(
            values, chunk_starts + chunks.positions, chunks.offsets, None
        )
        mantissas[chunks.items], more = _scaled_products(factors, cuts, cuts, None)
        exponents[chunks.items] = more + np.add.reduceat(powers, cuts[:-1])
    return mantissas, exponents
