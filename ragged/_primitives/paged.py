"""Attention over a pool of pages, which is read in place whatever its strides.

The kernel knows one layout: key j of page p is row `p * page_size + j` of a (rows, H, D) array that
has any row and head strides. Any pool is such an array once its pages are numbered anew. In
`kv[:, 0]` of a (P, 2, page, H, D) pool, for example, page p becomes page 2p. The kernel that checks
the table also renumbers it. That is decided here, since a framework's strides are not known sooner.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ragged._buffers.devices import device_guard, device_of, kernels_for, move, namespace
from ragged._buffers.dtypes import INT64, wide_dtype
from ragged._buffers.streams import is_capturing
from ragged._primitives.attention import Inputs, attention_params
from ragged._primitives.base import (
    Outputs,
    Primitive,
    is_aligned,
    is_packed,
    new_output,
    with_packed_heads,
)
from ragged._primitives.operation import Call
from ragged.kernels.interface import Array, Kernels, PageNumbering

NO_GRADIENT = "attention over paged keys has no gradient; to train, pass ragged keys and values"
_INT32 = np.dtype(np.int32)
_MOST_ROWS = 2**29  # Of an item, and of a page.
_NOT_IN_PLACE = "pages are read in place, so {}; copy them once into a pool that is so"


class PagedInputs(NamedTuple):
    """The arrays of `paged_attention`. Tables and lengths may be on the host, wherever q is."""

    q: Array
    k: Array
    v: Array
    q_offsets: Array
    table: Array
    lengths: Array
    v_table: Array = None  # These two are None if they are those of k.
    v_lengths: Array = None
    bias: Array = None
    mask: Array = None
    slopes: Array = None
    seed: Array = None


class _PagedAttention(Primitive):
    """If `is_trusted`, the inputs are a KVCache's, which the kernel can read as they are."""

    differentiable = (0, 1, 2, PagedInputs._fields.index("bias"))  # So that the rules can refuse.

    def name(self, **options: Any) -> str:
        return "attention over paged keys"

    def operand_name(self, place: int) -> str:
        return "alibi_slopes"

    def outputs(self, q: Array, k: Array, v: Array, *_: Array, **options: Any) -> Outputs:
        rows, heads, _size = q.shape
        return [((rows, heads, v.shape[3]), q.dtype), ((rows, heads), wide_dtype(q.dtype))]

    def compute(self, *inputs: Array | None, **options: Any) -> list[Array]:
        q, kernels, (of_out, of_lse) = inputs[0], kernels_for(inputs[0]), self.outputs(*inputs)
        outputs = [new_output(kernels, *of_out, q), new_output(kernels, *of_lse, q)]
        with device_guard(q):
            self.forward(kernels, *inputs, *outputs, **options)
        return outputs

    def forward(self, kernels: Kernels, *arrays: Array, is_trusted: bool, **options: Any) -> None:
        *inputs, out, lse = arrays
        a = PagedInputs(*inputs)
        pages, page_size = a.k.shape[:2]
        if is_trusted:
            _refuse_capture(a.q, "a KVCache moves its pages")
        if is_trusted and len(a.table) == len(a.q_offsets) - 1:
            k, v = (pool.reshape(pages * page_size, *pool.shape[2:]) for pool in (a.k, a.v))
            table, lengths = a.table, a.lengths
        else:
            k, v, page_size, numbering = _as_rows(a.k, a.v, a.table.shape[1])
            table, lengths = _checked_table(a, numbering)
        by_key, scoring = None, [None if x is None else self.lay_out(x) for x in a[8:]]
        if a.bias is not None or a.mask is not None:  # They have a row for each key that fits.
            by_key = namespace(out).arange(len(lengths) + 1, dtype=INT64)
            by_key *= a.table.shape[1] * a.k.shape[1]
        bias, mask, slopes, seed = scoring
        q, q_offsets = with_packed_heads(a.q), self.lay_out(a.q_offsets)
        given = Inputs(q, k, v, q_offsets, by_key, lengths, bias, mask, None, slopes, seed, table)
        kernels.attention(attention_params(given, page_size=page_size, **options), out, lse)

    def vjp(self, call: Call, *grads: Any) -> NoReturn:
        raise NotImplementedError(NO_GRADIENT)

    def jvp(self, call: Call, *tangents: Any) -> NoReturn:
        raise NotImplementedError(NO_GRADIENT)


def _refuse_capture(q: Array, cause: str) -> None:
    if not isinstance(q, np.ndarray) and is_capturing(q.data.device_id):
        raise RuntimeError(
            f"{cause}, so a CUDA graph would replay an old page table; use ragged.paged, with a "
            "table and lengths on the GPU that you rewrite in place"
        )


def _as_rows(k: Array, v: Array, width: int) -> tuple[Array, Array, int, PageNumbering]:
    """Both pools as (rows, H, D) views, the size of the kernel's pages, and their numbers."""
    pages, page_size = k.shape[:2]
    longest = min(width * page_size, _MOST_ROWS)
    if 0 < pages * page_size <= _MOST_ROWS and is_packed(k) and is_packed(v):  # The usual case.
        k, v = k.reshape(-1, *k.shape[2:]), v.reshape(-1, *v.shape[2:])
        return k, v, page_size, PageNumbering._make((pages, page_size, longest, 1, 1, 0))
    (k_unit, *steps), (v_unit, *v_steps) = _steps(k, "k"), _steps(v, "v")
    if steps != v_steps:
        alike = f"k and v must order their pages and rows alike, unlike {k.strides} and {v.strides}"
        raise ValueError(_NOT_IN_PLACE.format(alike))
    page_step, row_step = steps
    if row_step != 1:  # Each key is a page of its own.
        size, parts = 1, page_size
    elif width == 1 and page_step % page_size and page_size < page_step <= _MOST_ROWS:
        size, parts = page_step, 1  # An item's only page may as well reach to the next one.
    else:
        size = math.gcd(page_step, page_size)
        parts = page_size // size
    rows = (pages - 1) * page_step + (page_size - 1) * row_step + 1 if pages else 0
    if rows > size * 2**31 or size > _MOST_ROWS:
        raise ValueError(f"a pool of shape {k.shape} and strides {k.strides} is too large to page")
    numbering = PageNumbering(pages, page_size, longest, parts, page_step // size, row_step)
    return _rows(k, rows, k_unit), _rows(v, rows, v_unit), size, numbering


def _steps(pool: Array, name: str) -> tuple[int, int, int]:
    """The bytes of a row of the view, and the strides of the pool's pages and rows in such rows."""
    (pages, page_size, _, features), itemsize = pool.shape, pool.itemsize
    if not pages:
        return features * itemsize, page_size, 1
    # The stride of an axis of size 1 may be anything.
    by_page, by_row, _, by_feature = pool.strides
    if page_size == 1:
        by_row = by_page if pages > 1 else features * itemsize
    if pages == 1:
        by_page = page_size * by_row
    if (features > 1 and by_feature != itemsize) or not is_aligned(pool):
        whole = f"the last axis of {name} must be contiguous and aligned"
        raise ValueError(_NOT_IN_PLACE.format(whole))
    if by_page < 0 or by_row < 0:
        raise ValueError(_NOT_IN_PLACE.format(f"the pages and rows of {name} cannot be reversed"))
    unit = math.gcd(by_page, by_row)
    return (unit, by_page // unit, by_row // unit) if unit else (0, page_size, 1)


def _rows(pool: Array, rows: int, unit: int) -> Array:
    """They lie between the pool's first and last. The kernel uses only those that are its own."""
    shape, strides = (rows, *pool.shape[2:]), (unit, pool.strides[2], pool.itemsize)
    if pool.flags.c_contiguous:
        return pool.reshape(shape)
    if not isinstance(pool, np.ndarray):
        return type(pool)(shape, pool.dtype, pool.data, strides)
    words = pool.view(f"u{pool.itemsize}")  # `as_strided` does not know bfloat16.
    return np.lib.stride_tricks.as_strided(words, shape, strides).view(pool.dtype)


def _checked_table(a: PagedInputs, numbering: PageNumbering) -> Sequence[Array]:
    """A table and lengths for the kernel. What is all on the host is checked there, and raises."""
    given = [a.table, a.lengths] + ([] if a.v_table is None else [a.v_table, a.v_lengths])
    items, is_gpu = len(a.q_offsets) - 1, not isinstance(a.q, np.ndarray)
    if is_gpu and any(on_host := [isinstance(x, np.ndarray) for x in given]):
        _refuse_capture(a.q, "the table or the lengths are on the host")
        given = given if all(on_host) else [move(x, device_of(a.q)) for x in given]
    given = [_as_integers(x, items) for x in given]
    first, kernels = given[0], kernels_for(given[0])
    table = kernels.empty((items, first.shape[1] * numbering.parts), _INT32, first)
    lengths = kernels.empty((items,), INT64, first)
    kernels.check_pages(given[0], given[1], numbering, table, lengths, compare=False)
    if a.v_table is not None:
        kernels.check_pages(given[2], given[3], numbering, table, lengths, compare=True)
    return [move(x, device_of(a.q)) for x in (table, lengths)] if is_gpu else (table, lengths)


def _as_integers(a: Array, items: int) -> Array:
    """With an entry for each item. The largest uint64 turn negative, and so fail the check."""
    if a.dtype != INT64 and a.dtype != _INT32:
        a = a.astype(INT64)
    if not isinstance(a, np.ndarray) and not is_aligned(a):
        raise ValueError(f"a {a.dtype} GPU array must start at a multiple of {a.itemsize} bytes")
    return a if len(a) == items else namespace(a).broadcast_to(a, (items, *a.shape[1:]))


paged_attention = _PagedAttention()
