"""NumPy's broadcasting rule on logical shapes, carried over to `values`."""

import math
from typing import Any

from ragged import _primitives
from ragged._array import RaggedArray
from ragged._devices import require_same_device
from ragged._dim import describe_difference
from ragged._shape import several_ragged_axes
from ragged.kernels.interface import Array


def on_rows(operand: Any, model: RaggedArray) -> Array:
    """A dense array that broadcasts against `model.values` as `operand` does against `model`."""
    if not isinstance(operand, RaggedArray):
        _check_broadcast(operand, model)
        return _dense_on_rows(operand, model)
    if operand._segments is not model._segments:
        require_same_device(model._values, "one operand", operand._values, "another")
    if operand._shape != model._shape:
        _check_broadcast(operand, model)
    return operand._values


def _check_broadcast(operand: Any, model: RaggedArray) -> None:
    def failure(cause: str) -> ValueError:
        return ValueError(f"cannot broadcast {model.shape} with {operand.shape}: {cause}")

    is_ragged = isinstance(operand, RaggedArray)
    if operand.ndim > model.ndim or (is_ragged and operand.ndim < model.ndim):
        raise failure(
            "a ragged array cannot gain leading axes; add trailing ones with x[..., None]"
        )
    if is_ragged and operand._axis != model._axis:
        if operand.shape[model._axis] == model.shape[operand._axis] == 1:
            raise several_ragged_axes("the result would be ragged along two axes")
        raise failure("their ragged axes are in different places")
    if is_ragged and operand._dim != model._dim:
        raise failure(describe_difference(model._dim, operand._dim))
    for axis, size in enumerate(operand.shape, model.ndim - operand.ndim):
        if size == 1 or size == model.shape[axis]:
            continue
        if axis == model._axis:
            raise failure(
                f"ragged axis {axis} matches only an equal Dim or 1, not {size}. Give one entry "
                "per item a length axis of 1 (keepdims=True), and one per row x.with_values()"
            )
        if axis == 0 or model.shape[axis] != 1:
            raise failure(f"axis {axis} has sizes {model.shape[axis]} and {size}")


def _dense_on_rows(a: Array, model: RaggedArray) -> Array:
    shape = (1,) * (model.ndim - a.ndim) + a.shape
    features = shape[1 : model._axis] + shape[model._axis + 1 :]
    if shape[0] == 1:
        return a.reshape(1, *features)
    rows = len(model.values)
    (owners,) = _primitives.segment_ids(model._segments.offsets, rows=rows, positions=False)
    (repeated,) = _primitives.gather(a.reshape(shape[0], math.prod(features)), owners)
    return repeated.reshape(rows, *features)
