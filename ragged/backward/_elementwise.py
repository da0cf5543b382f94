"""The ufuncs, with broadcasting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._autodiff.checks import accept, refuse_traced
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import check_dtype, floating
from ragged._buffers.tracer import is_weak
from ragged._core.operands import is_host_scalar, on_one_device, unwrap, values_of
from ragged._numpy.manipulation.broadcasting import broadcast_shape
from ragged._numpy.math.elementwise import apply_to_values, run
from ragged._primitives.ufunc_rules import Slope, slopes_of
from ragged.backward._common import floats, gradients, has_gradient, unbroadcast
from ragged.kernels.interface import Array


def _of_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    name = ufunc.__name__

    def backward(grad: Any, *operands: Any, dtype: Any = None, result: Any = None) -> Any:
        if len(operands) != ufunc.nin:
            raise TypeError(f"backward.{name} takes a gradient and {ufunc.nin} operand(s)")
        if ufunc.nin == 1:
            return _through(ufunc, grad, [floats(operands[0])[0]], dtype, result)[0]
        return _through(ufunc, grad, list(operands), dtype, result)

    backward.__module__, backward.__name__, backward.__qualname__ = "ragged.backward", name, name
    backward.__doc__ = f"The gradient of each operand of `ragged.{name}`, in its own shape."
    if any(slope.reads_result for slope in slopes_of(ufunc)):
        backward.__doc__ += " The forward's `result` saves computing it again."
    return backward


def _through(
    ufunc: np.ufunc, grad: Any, operands: list[Any], dtype: Any, result: Any
) -> tuple[Any, ...]:
    refuse_traced(*operands)
    placed = on_one_device(operands, ("one operand", "another"))
    # Scalars stay on the host, and Python's promote nothing.
    operands = [a if is_host_scalar(a) else b for a, b in zip(operands, placed, strict=True)]
    parameters = [unwrap(a, "an operand", "cpu")[0] if is_host_scalar(a) else a for a in operands]
    wanted = list(map(has_gradient, parameters))
    firm = [b.dtype for a, b in zip(operands, placed, strict=True) if not is_weak(a)]
    dtype = floating(np.result_type(*(firm or [float])) if dtype is None else check_dtype(dtype))
    shape = broadcast_shape(placed)
    beside = values_of(next((a for a in operands if not is_host_scalar(a)), parameters[0]))
    grad = accept(grad, "grad", shape, beside, dtype)
    slopes = [slope if on else None for slope, on in zip(slopes_of(ufunc), wanted, strict=True)]
    if result is not None:
        result = accept(result, "result", shape, beside, dtype)
    elif any(slope and slope.reads_result for slope in slopes):
        result = run(ufunc, operands, dtype=dtype)
    with device_guard(beside), np.errstate(all="ignore"):
        found = [
            unbroadcast(_times(slope, grad, operands, result, a), a) if slope else None
            for slope, a in zip(slopes, parameters, strict=True)
        ]
    return gradients(parameters, found, grad)


def _times(slope: Slope, grad: Any, operands: list[Any], result: Any, operand: Any) -> Any:
    is_final = operand.dtype == grad.dtype and values_of(operand).shape == values_of(grad).shape

    def on_values(_: Any, factor: Array, *read: Any) -> Array:
        return slope.on(factor, read, grad.dtype if is_final else None)

    return apply_to_values(on_values, grad, *slope.reads(operands, result))


add = _of_ufunc(np.add)
subtract = _of_ufunc(np.subtract)
multiply = _of_ufunc(np.multiply)
divide = true_divide = _of_ufunc(np.divide)
power = _of_ufunc(np.power)
remainder = _of_ufunc(np.remainder)
maximum = _of_ufunc(np.maximum)
minimum = _of_ufunc(np.minimum)
negative = _of_ufunc(np.negative)
abs = _of_ufunc(np.abs)
square = _of_ufunc(np.square)
sqrt = _of_ufunc(np.sqrt)
exp = _of_ufunc(np.exp)
log = _of_ufunc(np.log)
tanh = _of_ufunc(np.tanh)
