"""A matrix product for each group and head. Its derivatives are more such products."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import matmul
from ragged._buffers.devices import host_kernels, is_cupy, namespace
from ragged._buffers.dtypes import FLOAT32, FLOAT64, DType, is_float, is_half
from ragged._buffers.streams import is_capturing
from ragged._buffers.tracer import Tracer
from ragged._primitives.base import Outputs, Primitive, is_aligned, packed
from ragged._primitives.operation import Call, total
from ragged.kernels.interface import Array, Kernels, Matrices

_THREADED_PRODUCT = 1 << 18  # The multiply-adds from which BLAS may wake its threads.


class _GroupedMatmul(Primitive):
    """Takes a and b, the starts of a, b and the result, then the offsets of m, k and n.

    A regular side has None for offsets, and its size in `sizes`. A result with two ragged sides is
    (heads, rows), so that each matrix lies together; any other is (rows, heads, R, C). `vjp` needs
    the matrices of both operands to lie in order and back to back.
    """

    differentiable = (0, 1)

    def outputs(self, a: Array, b: Array, *others: Array, rows: int, **_: Any) -> Outputs:
        *_starts, m, _k, n = others
        if m is not None and n is not None:
            return [((a.shape[1], rows), a.dtype)]
        return [((rows, a.shape[1], a.shape[2], b.shape[3]), a.dtype)]

    @staticmethod
    def lay_out(a: Array) -> Array:
        return a if a.ndim == 4 and is_aligned(a) else packed(a)

    def forward(
        self, kernels: Kernels, *arrays: Array, rows: int, sizes: Sequence[int], **options: Any
    ) -> None:
        a, b, a_starts, b_starts, out_starts, *offsets, out = arrays
        m, k, n = (size if o is None else o for o, size in zip(offsets, sizes, strict=True))
        result = Matrices(_with_four_axes(out), out_starts)
        left, right = Matrices(a, a_starts), Matrices(b, b_starts)
        kernels.grouped_matmul(left, right, result, m, k, n, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return [call.inputs[1 - place] for place in (0, 1) if call.wanted[place]]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        left, right, a_starts, b_starts, out_starts, *offsets = call.inputs
        m, k, n = map(_Side, offsets, call.options["sizes"], call.options["totals"])
        a, b = _Factor(left, a_starts, m, k), _Factor(right, b_starts, k, n)
        g = _Factor(_with_four_axes(grad), out_starts, m, n)

        def product(x: _Factor, y: _Factor, like: _Factor) -> Array:
            inputs = x.values, y.values, x.starts, y.starts, like.starts
            offsets, sizes, totals = zip(x.rows, x.columns, y.columns, strict=True)
            options = {"rows": like.values.shape[0], "sizes": sizes, "totals": totals}
            return _with_four_axes(self(*inputs, *offsets, **call.options | options)[0])

        # Transposing a factor with two ragged sides takes a copy, so transpose the others instead.
        d_a = d_b = None
        if call.wanted[0] and b.is_doubly_ragged and not g.is_doubly_ragged:
            d_a = product(b, g.transposed(), a).swapaxes(2, 3)
        elif call.wanted[0]:
            d_a = product(g, b.transposed(), a)
        if call.wanted[1] and a.is_doubly_ragged and not g.is_doubly_ragged:
            d_b = product(g.transposed(), a, b).swapaxes(2, 3)
        elif call.wanted[1]:
            d_b = product(a.transposed(), g, b)
        return d_a, d_b

    def jvp(self, call: Call, t_a: Array, t_b: Array, *_: Any) -> Sequence[Any]:
        a, b, *others = call.inputs
        pairs = [(x, y) for x, y in ((t_a, b), (a, t_b)) if x is not None and y is not None]
        return [total(self(*pair, *others, **call.options)[0] for pair in pairs)]


def _with_four_axes(result: Array) -> Array:
    return result if result.ndim == 4 else result.T[:, :, None, None]


class _Side(NamedTuple):
    offsets: Array | None
    size: int
    total: int


class _Factor(NamedTuple):
    values: Array
    starts: Array
    rows: _Side
    columns: _Side

    @property
    def is_doubly_ragged(self) -> bool:
        return self.rows.offsets is not None and self.columns.offsets is not None

    def transposed(self) -> "_Factor":
        values = self._entries_transposed() if self.is_doubly_ragged else self.values.swapaxes(2, 3)
        return _Factor(values, self.starts, self.columns, self.rows)

    def _entries_transposed(self) -> Array:
        xp, count = namespace(self.values), len(self.values)
        bounds = xp.concatenate([self.starts, xp.full(1, count, dtype=np.int64)])
        (groups,) = _primitives.segment_ids(bounds, rows=count, positions=False)
        heights, widths = (xp.diff(side.offsets)[groups] for side in (self.rows, self.columns))
        starts = self.starts[groups]
        column, row = xp.divmod(xp.arange(count) - starts, heights)
        (moved,) = _primitives.gather(self.values[:, :, 0, 0], starts + row * widths + column)
        return moved[:, :, None, None]


def working_dtype(a: Array, dtype: DType) -> DType:
    """What a product of `a` in `dtype` is computed in. NumPy has no BLAS for halves."""
    is_numpy = not is_cupy(a) and isinstance(a._outline if type(a) is Tracer else a, np.ndarray)
    return FLOAT32 if is_half(dtype) and is_numpy else dtype


def dense_product(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias` by the library's BLAS, where `bias` has an entry for each column."""
    if type(a) is np.ndarray and _wakes_blas(a, b):
        from ragged.kernels import blas

        return blas.product(a, b, bias)
    is_ours = a.dtype == b.dtype and _is_barred_from_cublas(a)
    product = _as_one_group(a, b) if is_ours else matmul(a, b)
    if bias is not None:
        product += bias
    return product


def layer_product(a: Array, b: Array, bias: Array | None) -> Array:
    """`dense_product` for a linear layer, which unlike `@` may load a kernel to beat OpenBLAS."""
    if type(a) is np.ndarray and _wakes_blas(a, b) and a.dtype == FLOAT32:
        from ragged.kernels.serial_gemm import find_library

        if (library := find_library()) is not None:
            kernels = host_kernels()
            if (out := kernels.linear(a, b.T, bias, threads=library.get_num_threads())) is not None:
                return out
    return dense_product(a, b, bias)


def _wakes_blas(a: Array, b: Array) -> bool:
    is_large = a.ndim == b.ndim == 2 and a.size * b.shape[1] >= _THREADED_PRODUCT
    return is_large and a.dtype == b.dtype and a.dtype in (FLOAT32, FLOAT64)


def _is_barred_from_cublas(a: Array) -> bool:
    """CuPy keeps cuBLAS out of CUDA graphs."""
    is_on_a_gpu = not isinstance(a, (np.ndarray, Tracer))
    return is_on_a_gpu and is_float(a.dtype) and is_capturing(a.data.device_id)


def _as_one_group(a: Array, b: Array) -> Array:
    """`a @ b` on our kernel, with a head for each matrix of a stack."""
    if b.ndim == 1:
        return _as_one_group(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _as_one_group(a[None], b)[..., 0, :]
    xp, stack = namespace(a), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sizes, no_offsets = (*a.shape[-2:], b.shape[-1]), [None] * 6
    a, b = (
        xp.broadcast_to(x, stack + x.shape[-2:]).reshape(1, math.prod(stack), *x.shape[-2:])
        for x in (a, b)
    )
    (product,) = grouped_matmul(a, b, *no_offsets, rows=1, sizes=sizes, groups=1, totals=sizes)
    return product.reshape(*stack, *product.shape[-2:])


grouped_matmul = _GroupedMatmul()
