"""Dense products by NumPy's BLAS, on our threads instead of its own.

OpenBLAS's idle threads spin for tens of milliseconds, on the cores that our next kernel needs. So
our pool runs the product in parts that wake none of them. The parts follow from the sizes and from
its thread count: that setting decides the bits, as it does in NumPy, and ours cannot change them.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .host_memory import allocate
from .interface import Array
from .serial_gemm import SMALL_WORK, find_library, serial_gemm
from .threads import run_parts

# In multiply-adds: the most that OpenBLAS keeps on one thread, with a vector and with two matrices.
SERIAL_GEMV, SERIAL_GEMM = 460_799, 524_287
# The least work that repays waking one of our threads, and work so long that OpenBLAS's spinning
# after it would not show.
PART_WORK, LONG_WORK = 1 << 22, 1 << 26
# Each part packs the shared operand again. A part this long on the cut side hides that cost.
PART_SIDE = 128
# The inner side is cut only if it is this many times the longest, since its parts must be added.
INNER_LEAD = 4

ROWS, INNER, COLUMNS = range(3)  # The sides of a product.

_Matmul: TypeAlias = Callable[[Array, Array, Array], object]


def product(a: Array, b: Array, bias: Array | None) -> Array:
    """`a @ b + bias`, for two matrices of one floating dtype."""
    out = allocate((len(a), b.shape[1]), a.dtype)
    matmul, side, parts = _plan(a, b)
    if parts == 1:
        _multiply(matmul, a, b, bias, out)
    else:
        _multiply_in_parts(matmul, a, b, bias, out, side, parts)
    return out


def _plan(a: Array, b: Array) -> tuple[_Matmul, int, int]:
    """What multiplies a part, the side to cut, and the number of parts."""
    m, k, n = sizes = *a.shape, b.shape[1]
    work, side = m * k * n, INNER if k > INNER_LEAD * max(m, n) else ROWS if m >= n else COLUMNS
    if (library := find_library()) is None or (threads := library.get_num_threads()) == 1:
        return np.matmul, side, 1
    if is_gemv := min(m, n) == 1:  # It packs nothing, and is quickest on whole rows of memory.
        matrix, first = (b, INNER) if m == 1 else (a, ROWS)
        side = first + (len(matrix) == 1 or matrix.strides[0] < matrix.strides[1])
    if is_gemv or work <= SMALL_WORK:
        longest = max((SERIAL_GEMV if is_gemv else SERIAL_GEMM) * sizes[side] // work, 1)
        return np.matmul, side, -(-sizes[side] // longest)
    parts = max(min(threads, sizes[side] // PART_SIDE, work // PART_WORK), 1)
    if parts < threads and work >= threads * LONG_WORK:
        return np.matmul, side, 1
    return functools.partial(serial_gemm, library), side, parts


def _multiply(matmul: _Matmul, a: Array, b: Array, bias: Array | None, out: Array) -> None:
    matmul(a, b, out)
    if bias is not None:
        out += bias


def _multiply_in_parts(
    matmul: _Matmul, a: Array, b: Array, bias: Array | None, out: Array, side: int, parts: int
) -> None:
    size = (*a.shape, b.shape[1])[side]
    cuts = [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
    terms = []
    if side == ROWS:
        shares = [(a[cut], b, bias, out[cut]) for cut in cuts]
    elif side == COLUMNS:
        shares = [(a, b[:, cut], None if bias is None else bias[cut], out[:, cut]) for cut in cuts]
    else:
        terms = list(allocate((parts - 1, *out.shape), out.dtype))
        shares = [(a[:, cuts[0]], b[cuts[0]], bias, out)]
        shares += [(a[:, c], b[c], None, term) for c, term in zip(cuts[1:], terms, strict=True)]
    if a.size * b.shape[1] < 2 * PART_WORK:
        for share in shares:
            _multiply(matmul, *share)
    else:
        context = contextvars.copy_context()  # It holds the caller's `np.errstate`.

        def run_part(part: int) -> int:
            context.copy().run(_multiply, matmul, *shares[part])
            return 0

        run_parts(run_part, parts)
    for term in terms:
        out += term
