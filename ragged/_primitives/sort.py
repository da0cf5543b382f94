"""The sort and the partition of each item. Derivatives travel with their keys."""

from collections.abc import Iterable, Sequence
from typing import Any

from ragged import _primitives
from ragged._buffers.devices import device_guard, namespace
from ragged._primitives.base import Outputs, Primitive, ShapedLikeInput
from ragged._primitives.operation import Call
from ragged.kernels.interface import Array, Kernels


class _SegmentSort(Primitive):
    def outputs(self, keys: Array, offsets: Array, *, indices: bool, **_: Any) -> Outputs:
        return [(keys.shape, offsets.dtype if indices else keys.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_sort(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        places = _primitives.inverse(self._sources(call), len(grad))
        return [_primitives.gather(grad[:, None], places)[0][:, 0]]

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Array]:
        return [_primitives.gather(tangent[:, None], self._sources(call))[0][:, 0]]

    def _sources(self, call: Call) -> Array:
        keys, offsets = call.inputs
        (places,) = self(keys, offsets, **call.options | {"indices": True})
        return places + _primitives.repeat(offsets[:-1, None], offsets, len(keys))[:, 0]


class _SegmentPartition(Primitive):
    """`rows` is the total of `out_offsets`."""

    differentiable = ()

    def outputs(self, keys: Array, offsets: Array, *_: Array, rows: int, **options: Any) -> Outputs:
        return [((rows,), offsets.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, **options: Any) -> None:
        kernels.segment_partition(*arrays, **options)


class _InverseOrder(ShapedLikeInput):
    """The permutation that undoes an int64 one, as its `argsort` would give."""

    differentiable = ()

    def forward(self, kernels: Kernels, *arrays: Array) -> None:
        order, out = arrays
        with device_guard(out):
            out[order] = namespace(out).arange(len(out), dtype=out.dtype)


def stable_order(keys: Array) -> Array:
    """The `argsort` of a whole vector."""
    everything = _primitives.even_offsets(keys, 1, keys.shape[0])
    return segment_sort(keys, everything, indices=True, descending=False)[0]


segment_sort = _SegmentSort()
segment_partition = _SegmentPartition()
inverse_order = _InverseOrder()
