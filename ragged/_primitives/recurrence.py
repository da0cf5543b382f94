"""The general scan, and correlation. The reverse of each is the same kernel, run the other way."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._primitives.base import Outputs, Primitive, ShapedLikeInput
from ragged._primitives.operation import Call, or_zeros, total, widened
from ragged.kernels.interface import Array, Kernels


class _LinearScan(ShapedLikeInput):
    """Takes `b`, `a`, `initial` and the offsets."""

    differentiable = (0, 1, 2)

    def forward(self, kernels: Kernels, *arrays: Array, reverse: bool) -> None:
        kernels.segment_recurrence(*arrays, op="affine", reverse=reverse)

    def residuals(self, call: Call) -> Iterable[Any]:
        _, a, initial, _ = call.inputs
        return (a, initial, *call.outputs) if call.wanted[1] else (a,)

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        (_, a, initial, offsets), reverse = call.inputs, call.options["reverse"]
        xp, grad, has_rows = namespace(grad), widened(grad), len(a) == len(grad)
        zero = xp.zeros((1, 1), dtype=grad.dtype)
        later = _previous(a, offsets, 0, not reverse) if has_rows else a
        (d_b,) = self(grad, later, zero, offsets, reverse=not reverse)
        d_a = d_initial = None
        if call.wanted[1]:
            d_a = _summed_to(d_b * _previous(call.outputs[0], offsets, initial, reverse), a.shape)
        if call.wanted[2]:
            firsts = _first_rows(offsets, reverse, len(grad))
            factors = _primitives.gather(a, firsts if has_rows else firsts // max(len(grad), 1))[0]
            d_initial = _summed_to(_primitives.gather(d_b, firsts)[0] * factors, initial.shape)
        return d_b, d_a, d_initial

    def jvp(self, call: Call, t_b: Array, t_a: Array, t_initial: Array, _: None) -> Sequence[Any]:
        (_b, a, initial, offsets), (h,) = call.inputs, call.outputs
        terms, t_initial = widened(or_zeros(t_b, h, h)), or_zeros(t_initial, initial, h)
        if t_a is not None:
            terms = terms + widened(t_a) * _previous(h, offsets, initial, call.options["reverse"])
        return self(terms, a, t_initial.astype(terms.dtype), offsets, **call.options)


def _first_rows(offsets: Array, reverse: bool, stray: int) -> Array:
    """The row at which each item's scan starts, or `stray` if it is empty."""
    starts, stops = offsets[:-1], offsets[1:]
    return namespace(offsets).where(starts < stops, stops - 1 if reverse else starts, stray)


def _previous(rows: Array, offsets: Array, first: Any, reverse: bool) -> Array:
    """The row that a scan meets before each, or `first` where it starts an item."""
    count = len(rows)
    moved = namespace(rows).empty((count + 1, rows.shape[1]), dtype=rows.dtype)
    if reverse:
        moved[: max(count - 1, 0)] = rows[1:]
    else:
        moved[1:] = rows
    moved[_first_rows(offsets, reverse, count)] = first
    return moved[:count]


def _summed_to(a: Array, shape: tuple[int, ...]) -> Array:
    """Undo the broadcasting of one row or one column."""
    if axes := tuple(axis for axis in (0, 1) if shape[axis] != a.shape[axis]):
        return _primitives.segment_sum(*_primitives.segment_dense(a, axes)).reshape(shape)
    return a


class _RunningUfunc(ShapedLikeInput):
    """Only maxima and minima can be of floats. Of tied elements, the latest has the derivative."""

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        values, offsets, out = arrays
        kernels.segment_recurrence(values, None, None, offsets, out, reverse=False, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs[0], call.outputs[0]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        sums = _primitives.scatter_add(grad.reshape(grad.size, 1), self._sources(call), grad.size)
        return [sums.reshape(grad.shape)]

    def jvp(self, call: Call, tangent: Array, _: None) -> Sequence[Array]:
        (picked,) = _primitives.gather(tangent.reshape(tangent.size, 1), self._sources(call))
        return [picked.reshape(tangent.shape)]

    def _sources(self, call: Call) -> Array:
        """For each result, the number of the element that it is."""
        (values, offsets), xp = call.inputs, namespace(call.outputs[0])
        numbers = xp.arange(values.size, dtype=np.int64).reshape(values.shape)
        records = xp.where((values == call.outputs[0]) | (values != values), numbers, 0)
        return self(records, offsets, op="maximum")[0].reshape(-1)


class _SegmentCorrelate(Primitive):
    """Takes `x`, the taps, the offsets of both and of the result, and the lags."""

    differentiable = (0, 1)

    def outputs(self, x: Array, *_: Any, rows: int, step: int) -> Outputs:
        return [((rows,), x.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, rows: int, step: int) -> None:
        kernels.segment_correlate(*arrays, step=step)

    def residuals(self, call: Call) -> Iterable[Any]:
        return [call.inputs[1 - place] for place in (0, 1) if call.wanted[place]]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        (x, taps, x_offsets, tap_offsets, offsets, lags), step = call.inputs, call.options["step"]
        d_x = d_taps = None
        if call.wanted[0]:
            layout = offsets, tap_offsets, x_offsets, -lags
            (d_x,) = self(grad, taps, *layout, rows=x.shape[0], step=-step)
        if call.wanted[1]:
            items, count, is_shared = len(lags), taps.shape[0], tap_offsets is None
            own = _primitives.even_offsets(grad, items, count) if is_shared else tap_offsets
            x, grad = widened(x), widened(grad)
            if step > 0:
                operands = x, grad, x_offsets, offsets, own, lags
            else:
                operands = grad, x, offsets, x_offsets, own, -lags
            (d_taps,) = self(*operands, rows=items * count if is_shared else count, step=1)
            if is_shared:
                d_taps = _summed_to(d_taps.reshape(items, count), (1, count))[0]
        return d_x, d_taps

    def jvp(self, call: Call, t_x: Array, t_taps: Array, *_: None) -> Sequence[Any]:
        x, taps, *layout = call.inputs
        pairs = [(a, b) for a, b in [(t_x, taps), (x, t_taps)] if a is not None and b is not None]
        return [total(self(a, b, *layout, **call.options)[0] for a, b in pairs)]


linear_scan = _LinearScan()
running_ufunc = _RunningUfunc()
segment_correlate = _SegmentCorrelate()
