"""Primitives that number or copy rows. The reverse of a copy is a copy back, or a sum."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._primitives.base import Outputs, Primitive, ShapedLikeInput
from ragged._primitives.operation import Call, Linear
from ragged.kernels.interface import Array, Kernels


class _SegmentIds(Primitive):
    differentiable = ()

    def outputs(self, offsets: Array, *, rows: int, **_: Any) -> Outputs:
        return [((rows,), offsets.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, positions: bool) -> None:
        offsets, out = arrays
        kernels.segment_ids(offsets, out, positions=positions)


class _CopyRuns(Linear, Primitive):
    """`steps` holds a step for each item, or is None if they all have `step`."""

    def outputs(self, values: Array, *_: Array, rows: int, **options: Any) -> Outputs:
        return [((rows, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, step: int, **_: Any) -> None:
        values, offsets, starts, steps, out = arrays
        kernels.copy_runs(values, offsets, starts, step if steps is None else steps, out)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        _, offsets, starts, _ = call.inputs
        if starts is None:  # Only `repeat` leaves them out.
            return [_primitives.segment_sum(grad, offsets)]
        return [_copied_back(self, call, grad, call.options["distinct"])]


class _SegmentShift(ShapedLikeInput):
    """`shifts` holds a shift for each item, or is None if they all have `by`."""

    def forward(self, kernels: Kernels, *arrays: Array, by: int, **options: Any) -> None:
        values, offsets, shifts, out = arrays
        kernels.segment_shift(values, offsets, by if shifts is None else shifts, out, **options)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return self._with_zeros(call, grad, not call.options["reverse"])

    def jvp(self, call: Call, tangent: Array, *_: None) -> Sequence[Array]:
        return self._with_zeros(call, tangent, call.options["reverse"])

    def _with_zeros(self, call: Call, values: Array, reverse: bool) -> Sequence[Array]:
        fill = None if call.options["fill"] is None else np.zeros((), values.dtype)
        return self(values, *call.inputs[1:], by=call.options["by"], fill=fill, reverse=reverse)


class _Compress(Linear, Primitive):
    def outputs(self, values: Array, keep: Array, *, rows: int) -> Outputs:
        return [((rows, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int) -> None:
        kernels.compress(*arrays)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return [_copied_back(self, call, grad, distinct=True)]


def _copied_back(copy: Primitive, call: Call, grad: Array, distinct: bool) -> Array:
    """Copying the rows' own numbers shows where each came from."""
    rows = call.inputs[0].shape[0]
    numbers = namespace(grad).arange(rows, dtype=np.int64)
    sources = copy(numbers[:, None], *call.inputs[1:], **call.options)[0][:, 0]
    if distinct:
        return _primitives.gather(grad, _primitives.inverse(sources, rows))[0]
    return _primitives.scatter_add(grad, sources, rows)


class _Pad(Primitive):
    """`cuts` says whether any item may be longer than `width`."""

    def outputs(self, values: Array, offsets: Array, *, width: int, **_: Any) -> Outputs:
        return [((offsets.size - 1, width, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, fill: Array, left: bool, **_: Any) -> None:
        kernels.pad(*arrays, fill=fill, left=left)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        (values, offsets), (items, width, features) = call.inputs, grad.shape
        rows = values.shape[0]
        if not call.options["cuts"]:
            return unpad(grad, offsets, rows=rows, left=call.options["left"])
        numbers = namespace(grad).arange(rows, dtype=np.int64)
        (sources,) = self(numbers[:, None], offsets, **call.options | {"fill": np.array(rows)})
        places = _primitives.inverse(sources.reshape(-1), rows + 1)[:rows]
        return _primitives.gather(grad.reshape(items * width, features), places)

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Array]:
        return self(tangent, call.inputs[1], **call.options | {"fill": np.zeros((), tangent.dtype)})


class _Unpad(Linear, Primitive):
    def outputs(self, padded: Array, offsets: Array, *, rows: int, **_: Any) -> Outputs:
        return [((rows, padded.shape[2]), padded.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, left: bool) -> None:
        kernels.unpad(*arrays, left=left)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        (padded, offsets), zero = call.inputs, np.zeros((), grad.dtype)
        left = call.options["left"]
        return pad(grad, offsets, width=padded.shape[1], fill=zero, left=left, cuts=False)


def repeat(values: Array, offsets: Array, rows: int) -> Array:
    """Row i of `values` (B, F) in every row of item i."""
    return copy_runs(values, offsets, None, None, rows=rows, step=0, distinct=False)[0]


segment_ids = _SegmentIds()
copy_runs = _CopyRuns()
segment_shift = _SegmentShift()
compress = _Compress()
pad = _Pad()
unpad = _Unpad()
