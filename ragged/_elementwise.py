"""Broadcasting, and the ufuncs and operators that the library of `values` then runs."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._array import RaggedArray
from ragged._devices import common_device, device_of, entered, is_dense, namespace
from ragged._dim import describe_difference
from ragged._dtypes import check_dtype
from ragged._inputs import as_dense
from ragged._matmul import matmul
from ragged._shape import several_ragged_axes
from ragged.kernels.interface import Array

_SCALARS = (int, float, complex, np.generic)
_OPTIONS = {"dtype", "casting"}


def apply_operator(ufunc: np.ufunc, a: Any, b: Any, out: RaggedArray | None = None) -> Any:
    for operand in (a, b):
        known = isinstance(operand, (RaggedArray, *_SCALARS, list, tuple, range))
        if not known and not hasattr(operand, "__dlpack__"):
            return NotImplemented
    return apply_ufunc(ufunc, a, b, out=out)


def apply_ufunc(ufunc: Any, *operands: Any, out: Any = None, **options: Any) -> Any:
    """Run a NumPy or CuPy ufunc on any mix of ragged arrays, dense arrays and scalars."""
    name = ufunc.__name__.removeprefix("cupy_")
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"{name} does not take {', '.join(sorted(unknown))}= on ragged arrays")
    if len(operands) != ufunc.nin:
        raise TypeError(f"{name} takes {ufunc.nin} operand(s), not {len(operands)}")
    if isinstance(out, tuple):
        if len(out) != 1:
            raise TypeError(f"{name} does not take out= on ragged arrays")
        (out,) = out
    if getattr(ufunc, "signature", None):
        if name != "matmul" or options:
            raise TypeError(f"{name} is not supported on ragged arrays with these arguments")
        product = matmul(*operands)
        return product if out is None else apply_ufunc(np.positive, product, out=out)

    model = next((a for a in (*operands, out) if isinstance(a, RaggedArray)), None)
    if model is None:
        return ufunc(*operands, **options) if out is None else ufunc(*operands, out=out, **options)
    function = ufunc
    if isinstance(ufunc, np.ufunc) and not isinstance(model.values, np.ndarray):
        function = getattr(namespace(model.values), name, None)
        if function is None:
            raise TypeError(f"CuPy has no {name}, so it cannot run on {model.device}")
    with entered(model.values):
        aligned = [_on_rows(operand, model) for operand in operands]
        if out is not None:
            if not isinstance(out, RaggedArray):
                raise TypeError("the result is ragged, so out= must be a RaggedArray")
            function(*aligned, out=_on_rows(out, model), **options)
            return out
        results = function(*aligned, **options)
    if isinstance(results, tuple):
        return tuple(map(model._around, results))
    check_dtype(results.dtype, f"the result of {name}")
    return model._around(results)


def _on_rows(operand: Any, model: RaggedArray) -> Any:
    """`operand` in a form that broadcasts against `model.values` as it does against `model`."""
    if operand is model:
        return model.values
    if isinstance(operand, _SCALARS):
        return operand
    if isinstance(operand, np.ndarray) and operand.ndim == 0:
        return operand[()]
    if not isinstance(operand, RaggedArray):
        operand = as_dense(operand, "an operand", model.device)
    values = operand if is_dense(operand) else operand.values
    if device_of(values) != model.device:
        common_device(**{"one operand": model.values, "another": values})
    if operand.shape == model.shape:
        return values
    _check_broadcast(operand, model)
    return _dense_on_rows(operand, model) if is_dense(operand) else values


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
    (owners,) = _primitives.segment_ids(model._offsets, rows=rows, positions=False)
    (repeated,) = _primitives.gather(a.reshape(shape[0], int(np.prod(features))), owners)
    return repeated.reshape(rows, *features)
