"""Arithmetic between each row and an operand of its item. The rules are those of the ufunc."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._primitives.base import ShapedLikeInput
from ragged._primitives.operation import Call, total
from ragged._primitives.ufunc_rules import Slope, slopes_of
from ragged.kernels.interface import Array, Kernels


class _SegmentArithmetic(ShapedLikeInput):
    differentiable = (0, 1)

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.segment_arithmetic(*arrays, **options)

    def residuals(self, call: Call) -> Iterable[Any]:
        wanted = (slope for slope, on in zip(_slopes(call), call.wanted, strict=False) if on)
        return [a for slope in wanted for a in slope.reads(_operands(call), call.outputs[0])]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        d_values, d_rows = (_times_slope(call, i, grad) if call.wanted[i] else None for i in (0, 1))
        return d_values, None if d_rows is None else _primitives.segment_sum(d_rows, call.inputs[2])

    def jvp(self, call: Call, t_values: Array, t_per_item: Array, _: None) -> Sequence[Any]:
        tangents = enumerate([t_values, None if t_per_item is None else _per_row(call, t_per_item)])
        return [total(_times_slope(call, i, t) for i, t in tangents if t is not None)]


def _slopes(call: Call) -> Sequence[Slope]:
    """For the rows, then for the operand of the item."""
    return slopes_of(getattr(np, call.options["op"]))[:: -1 if call.options["reflected"] else 1]


def _operands(call: Call) -> Sequence[Any]:
    """In the ufunc's order."""
    return call.inputs[:2][:: -1 if call.options["reflected"] else 1]


def _per_row(call: Call, per_item: Array) -> Array:
    return _primitives.repeat(per_item, call.inputs[2], call.inputs[0].shape[0])


def _times_slope(call: Call, place: int, factor: Array) -> Array:
    slope, out, (values, per_item, offsets) = _slopes(call)[place], call.outputs[0], call.inputs
    if any(a is per_item for a in slope.reads(_operands(call), out)):
        call = call._replace(inputs=(values, _per_row(call, per_item), offsets))
    return slope.times(factor, _operands(call), out)


segment_arithmetic = _SegmentArithmetic()
