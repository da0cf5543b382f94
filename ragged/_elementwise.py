"""Operators and ufuncs: line the operands up, then let the library of `values` do the work."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._broadcasting import on_rows
from ragged._devices import entered, is_cupy, is_dense, namespace, require_same_device
from ragged._dtypes import check_dtype, is_supported
from ragged._inputs import as_dense, dense_beside
from ragged._matmul import matmul
from ragged.kernels.interface import Array

_SCALARS = (int, float, complex, np.generic)
_OPERANDS = (RaggedArray, *_SCALARS, list, tuple, range)
_OPTIONS = {"dtype", "casting"}


def apply_operator(ufunc: np.ufunc, a: Any, b: Any, outs: Sequence[Any] = ()) -> Any:
    for operand in (a, b):
        if not isinstance(operand, _OPERANDS) and not hasattr(operand, "__dlpack__"):
            return NotImplemented
    return _matmul_into(a, b, outs) if ufunc is np.matmul else run(ufunc, (a, b), outs)


def apply_ufunc(ufunc: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    """Call a NumPy or CuPy ufunc, with its usual arguments, on arrays of either kind."""
    name, inputs = ufunc.__name__.removeprefix("cupy_"), ufunc.nin
    if options and (unknown := options.keys() - _OPTIONS):
        raise TypeError(f"{name} does not take {', '.join(sorted(unknown))}= on ragged arrays")
    operands, outs = args[:inputs], args[inputs:]
    if out is not None:
        outs += out if isinstance(out, tuple) else (out,)
    if outs and all(a is None for a in outs):
        outs = ()
    if len(operands) < inputs or len(outs) not in (0, ufunc.nout):
        raise TypeError(f"{name} takes {inputs} operand(s) and gives {ufunc.nout} result(s)")
    if ufunc is np.matmul and not options:
        return _matmul_into(operands[0], operands[1], outs)
    if getattr(ufunc, "signature", None):
        raise TypeError(f"{name} is not supported on ragged arrays with these arguments")
    return run(ufunc, operands, outs, **options)


def run(ufunc: Any, operands: Sequence[Any], outs: Sequence[Any] = (), **options: Any) -> Any:
    for model in (*operands, *outs):
        if isinstance(model, RaggedArray):
            break
    else:
        return _run_dense(ufunc, operands, outs, options)
    if outs and not all(isinstance(out, RaggedArray) for out in outs):
        raise TypeError("the result is ragged, so it can only be written to a RaggedArray")
    values = model._values
    function = ufunc if isinstance(values, np.ndarray) else _on_gpu(ufunc)
    with entered(values):
        aligned = [values if a is model else _aligned(a, model) for a in operands]
        if outs:
            options["out"] = _one_or_tuple([on_rows(out, model) for out in outs])
        results = function(*aligned, **options)
    if outs:
        return _one_or_tuple(outs)
    if isinstance(results, tuple):
        return tuple(_wrapped(a, model) for a in results)
    return _wrapped(results, model)


def _aligned(operand: Any, model: RaggedArray) -> Any:
    if isinstance(operand, (int, float)):
        return operand
    if not isinstance(operand, RaggedArray):
        operand = _placed(operand, model._values)
        if not is_dense(operand):
            return operand
    return on_rows(operand, model)


def _placed(operand: Any, other: Array) -> Any:
    """A checked scalar, or a dense array on the device of `other`."""
    if isinstance(operand, (int, float, complex)):
        return operand
    if _is_host_scalar(operand):  # CuPy takes NumPy's scalars but not its 0-d arrays.
        return as_dense(operand, "an operand")[()]
    return dense_beside(operand, "another operand", other, "one operand")


def _wrapped(result: Array, model: RaggedArray) -> RaggedArray:
    if not is_supported(result.dtype):
        check_dtype(result.dtype, "the result")
    return model._around(result)


def _run_dense(
    ufunc: Any, operands: Sequence[Any], outs: Sequence[Any], options: dict[str, Any]
) -> Any:
    arrays = [a for a in (*operands, *outs) if not _is_host_scalar(a)]
    if outs:
        options["out"] = _one_or_tuple(outs)
    if not arrays:
        return ufunc(*operands, **options)
    first = as_dense(next((a for a in arrays if is_dense(a)), arrays[0]), "an operand")
    placed = [_placed(a, first) for a in operands]
    for out in filter(is_dense, outs):
        require_same_device(first, "an operand", out, "out")
    with entered(first):
        return (_on_gpu(ufunc) if is_cupy(first) else ufunc)(*placed, **options)


def _one_or_tuple(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _is_host_scalar(a: Any) -> bool:
    return isinstance(a, _SCALARS) or (type(a) is np.ndarray and a.ndim == 0)


@functools.lru_cache(maxsize=256)
def _on_gpu(ufunc: Any) -> Any:
    if not isinstance(ufunc, np.ufunc):
        return ufunc
    name = ufunc.__name__
    twin = getattr(sys.modules["cupy"], name, None)
    if twin is None or getattr(np, name, None) is not ufunc:
        raise TypeError(f"CuPy has no {name}, so it cannot run on a GPU")
    return twin


def _matmul_into(a: Any, b: Any, outs: Sequence[Any]) -> Any:
    product = matmul(a, b)
    if not outs:
        return product
    (out,) = outs
    if not isinstance(out, RaggedArray) or out.shape != product.shape:
        raise ValueError(f"the product can only be written to an array of shape {product.shape}")
    require_same_device(product.values, "the product", out.values, "out")
    with entered(out.values):
        namespace(out.values).copyto(out.values, product.values)
    return out
