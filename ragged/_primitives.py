"""The primitives: operations on flat arrays and offsets, each declared once.

A declaration states the shapes and dtypes of its outputs apart from how they are computed, so that
a caller can trace it, or allocate the outputs itself. Arrays are positional and everything else
is a keyword. Public functions do the checking; nothing here knows of RaggedArray.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged._devices import entered, kernels_for
from ragged._dtypes import FLOAT32, DType, is_half
from ragged.kernels.interface import Array, Kernels, Matrices

Outputs: TypeAlias = Sequence[tuple[tuple[int, ...], DType]]


class Primitive(ABC):
    @abstractmethod
    def outputs(self, *inputs: Any, **options: Any) -> Outputs:
        """The shape and dtype of each output, from those of the inputs and the options alone."""

    @abstractmethod
    def forward(self, kernels: Kernels, *inputs_then_outputs: Any, **options: Any) -> None:
        """Fill the outputs."""

    def lay_out(self, a: Array) -> Array:
        """An input as the kernel needs it in memory; a copy only if it is not so already."""
        return packed(a)

    def __call__(self, *inputs: Array | None, **options: Any) -> list[Array]:
        first = inputs[0]
        kernels = kernels_for(first)
        # Plain loops: a comprehension costs a call, and small inputs are bound by this method.
        arrays, outputs = [], []
        for a in inputs:
            arrays.append(None if a is None else self.lay_out(a))
        for shape, dtype in self.outputs(*inputs, **options):
            outputs.append(kernels.empty(shape, dtype, first))
        self.forward(kernels, *arrays, *outputs, **options)
        return outputs


def packed(a: Array) -> Array:
    return a if is_packed(a) else _packed_copy(a)


def is_packed(a: Array) -> bool:
    return bool(a.flags.c_contiguous) and _is_aligned(a)


def _is_aligned(a: Array) -> bool:
    aligned: bool = a.flags.aligned if isinstance(a, np.ndarray) else a.data.ptr % a.itemsize == 0
    return aligned


def _packed_copy(a: Array) -> Array:
    if not isinstance(a, np.ndarray) and not _is_aligned(a):  # CuPy's own copy would fault.
        raise ValueError(f"a {a.dtype} GPU array must start at a multiple of {a.itemsize} bytes")
    with entered(a):
        return a.copy(order="C")


class _SegmentIds(Primitive):
    def outputs(self, offsets: Array, *, rows: int, **_: Any) -> Outputs:
        return [((rows,), offsets.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, positions: bool) -> None:
        offsets, out = arrays
        kernels.segment_ids(offsets, out, positions=positions)


class _Gather(Primitive):
    def outputs(self, table: Array, index: Array) -> Outputs:
        return [((index.size, table.shape[1]), table.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array) -> None:
        kernels.gather(*arrays)


class _CopyRuns(Primitive):
    """`steps` holds a step for each item, or is None if they all have `step`."""

    def outputs(self, values: Array, *_: Array, rows: int, step: int) -> Outputs:
        return [((rows, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, step: int) -> None:
        values, offsets, starts, steps, out = arrays
        kernels.copy_runs(values, offsets, starts, step if steps is None else steps, out)


class _Compress(Primitive):
    def outputs(self, values: Array, keep: Array, *, rows: int) -> Outputs:
        return [((rows, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int) -> None:
        kernels.compress(*arrays)


class _Pad(Primitive):
    def outputs(self, values: Array, offsets: Array, *, width: int, **_: Any) -> Outputs:
        return [((offsets.size - 1, width, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, width: int, **options: Any) -> None:
        kernels.pad(*arrays, **options)


class _Unpad(Primitive):
    def outputs(self, padded: Array, offsets: Array, *, rows: int, **_: Any) -> Outputs:
        return [((rows, padded.shape[2]), padded.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, left: bool) -> None:
        kernels.unpad(*arrays, left=left)


class _SegmentReduce(Primitive):
    def outputs(self, values: Array, offsets: Array, *, empty: Array, **_: Any) -> Outputs:
        return [((offsets.size - 1, values.shape[1]), empty.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_reduce(*arrays, **options)


class _ShapedLikeInput(Primitive):
    def outputs(self, x: Array, *_: Array, **options: Any) -> Outputs:
        return [(x.shape, x.dtype)]


class _SegmentSoftmax(_ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, log: bool) -> None:
        kernels.segment_softmax(*arrays, log=log)


class _SegmentArithmetic(_ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_arithmetic(*arrays, **options)


class _SegmentScan(Primitive):
    def outputs(self, values: Array, offsets: Array, *, dtype: DType, **_: Any) -> Outputs:
        return [(values.shape, dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, dtype: DType, **options: Any) -> None:
        kernels.segment_scan(*arrays, **options)


class _SegmentSort(Primitive):
    def outputs(self, keys: Array, offsets: Array, *, indices: bool, **_: Any) -> Outputs:
        return [(keys.shape, offsets.dtype if indices else keys.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_sort(*arrays, **options)


class _EmbeddingBag(Primitive):
    def outputs(self, table: Array, *others: Array, mode: str) -> Outputs:
        _index, _weights, offsets = others
        return [((offsets.size - 1, table.shape[1]), table.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.embedding_bag(*arrays, **options)


class _GroupedMatmul(Primitive):
    """Takes a and b, the starts of a, b and the result, then the offsets of m, k and n.

    A regular side has None for offsets, and its size in `sizes`. A result with two ragged sides is
    (heads, rows), so that each matrix lies together; any other is (rows, heads, R, C).
    """

    def outputs(self, a: Array, b: Array, *others: Array, rows: int, **_: Any) -> Outputs:
        *_starts, m, _k, n = others
        if m is not None and n is not None:
            return [((a.shape[1], rows), a.dtype)]
        return [((rows, a.shape[1], a.shape[2], b.shape[3]), a.dtype)]

    def lay_out(self, a: Array) -> Array:
        return a if a.ndim == 4 and _is_aligned(a) else super().lay_out(a)

    def forward(
        self, kernels: Kernels, *arrays: Array, rows: int, sizes: Sequence[int], **options: Any
    ) -> None:
        a, b, a_starts, b_starts, out_starts, *offsets, out = arrays
        m, k, n = (size if o is None else o for o, size in zip(offsets, sizes, strict=True))
        result = Matrices(out if out.ndim == 4 else out.T[:, :, None, None], out_starts)
        left, right = Matrices(a, a_starts), Matrices(b, b_starts)
        kernels.grouped_matmul(left, right, result, m, k, n, **options)


class _LayerNorm(_ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, eps: float) -> None:
        kernels.layer_norm(*arrays, eps=eps)


class _Gelu(_ShapedLikeInput):
    def forward(self, kernels: Kernels, *arrays: Array, approximate: bool) -> None:
        kernels.gelu(*arrays, approximate=approximate)


class _Attention(Primitive):
    def outputs(self, q: Array, k: Array, v: Array, *_: Array, **options: Any) -> Outputs:
        rows, heads, _size = q.shape
        lse_dtype = FLOAT32 if is_half(q.dtype) else q.dtype
        return [((rows, heads, v.shape[2]), q.dtype), ((rows, heads), lse_dtype)]

    def lay_out(self, a: Array) -> Array:
        # Slices of a fused projection are read in place.
        in_place = a.strides[-1] == a.itemsize and _is_aligned(a)
        return a if in_place else _packed_copy(a)

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.attention(*arrays, **options)


segment_ids = _SegmentIds()
gather = _Gather()
copy_runs = _CopyRuns()
compress = _Compress()
pad = _Pad()
unpad = _Unpad()
segment_reduce = _SegmentReduce()
segment_softmax = _SegmentSoftmax()
segment_arithmetic = _SegmentArithmetic()
segment_scan = _SegmentScan()
segment_sort = _SegmentSort()
embedding_bag = _EmbeddingBag()
grouped_matmul = _GroupedMatmul()
layer_norm = _LayerNorm()
gelu = _Gelu()
attention = _Attention()
