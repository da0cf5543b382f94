"""The search of each item's queries among its sorted keys."""

from typing import Any

from ragged._buffers.dtypes import INT64
from ragged._primitives.base import Outputs, Primitive
from ragged.kernels.interface import Array, Kernels


class _SegmentSearch(Primitive):
    differentiable = ()

    def outputs(self, keys: Array, *others: Array, **_: Any) -> Outputs:
        _key_offsets, queries, _offsets = others
        return [(queries.shape, INT64)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_search(*arrays, **options)


segment_search = _SegmentSearch()
