"""Operators and ufuncs: line the operands up, then let the library of `values` do the work."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ragged._buffers.allocation import call_ufunc
from ragged._buffers.devices import (
    device_guard,
    device_of,
    is_cupy,
    is_dense,
    move,
    namespace,
    require_same_device,
)
from ragged._buffers.dtypes import DType, check_dtype, is_float, is_supported
from ragged._buffers.inputs import as_dense, column_library, dense_beside
from ragged._buffers.memory import require_writable
from ragged._buffers.tracer import Tracer, is_symbolic_size, is_weak, refuse_write, untraced
from ragged._core.array import RaggedArray
from ragged._core.operands import assemble, cast, is_array, is_host_scalar, values_of
from ragged._core.public import NUMPY_FUNCTIONS
from ragged._core.shape import Layout, regular_sizes
from ragged._numpy.manipulation.broadcasting import common_shape, is_repeated, on_rows, plainly_fits
from ragged._numpy.math import per_item
from ragged._numpy.math.matmul import matmul
from ragged._primitives import dense as _dense
from ragged._primitives.formulas import evaluate
from ragged.kernels.interface import Array

_SCALARS = (int, float, complex, np.generic)
_OPERANDS = (RaggedArray, *_SCALARS, list, tuple, range)
_OPTIONS = {"dtype", "casting"}
_OWN_OPTIONS = {"vecdot": {"axis", "keepdims"}}


def apply_operator(ufunc: np.ufunc, a: Any, b: Any, outs: Sequence[Any] = ()) -> Any:
    for operand in (a, b):
        is_known = isinstance(operand, _OPERANDS) or hasattr(operand, "__dlpack__")
        if not is_known and not is_symbolic_size(operand) and column_library(operand) is None:
            return NotImplemented
    return matmul(a, b, *outs) if ufunc is np.matmul else run(ufunc, (a, b), outs)


def apply_ufunc(ufunc: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    """Call a NumPy or CuPy ufunc, with its usual arguments, on arrays of either kind."""
    name, inputs = ufunc.__name__.removeprefix("cupy_"), ufunc.nin
    if options and (unknown := options.keys() - _OPTIONS - _OWN_OPTIONS.get(name, set())):
        raise TypeError(
            f"{name} does not take {', '.join(sorted(unknown))}= on ragged arrays or traced ones"
        )
    operands, outs = args[:inputs], args[inputs:]
    if out is not None:
        outs += out if isinstance(out, tuple) else (out,)
    if outs and all(a is None for a in outs):
        outs = ()
    if len(operands) < inputs or len(outs) not in (0, ufunc.nout):
        raise TypeError(f"{name} takes {inputs} operand(s) and gives {ufunc.nout} result(s)")
    if ufunc is np.matmul and not options:
        return matmul(*operands, *outs)
    if getattr(ufunc, "signature", None):
        if ufunc in NUMPY_FUNCTIONS and not options.keys() & _OPTIONS:
            return NUMPY_FUNCTIONS[ufunc](*operands, *outs, **options)
        raise TypeError(
            f"{name} is not supported on ragged arrays, or traced ones, with these arguments"
        )
    return run(ufunc, operands, outs, **options)


def run(ufunc: Any, operands: Sequence[Any], outs: Sequence[Any] = (), **options: Any) -> Any:
    for model in (*outs, *operands):
        if isinstance(model, RaggedArray):
            break
    else:
        return _run_dense(ufunc, operands, outs, options)
    if outs and not all(isinstance(out, RaggedArray) for out in outs):
        raise TypeError("the result is ragged, so it can only be written to a RaggedArray")
    values = model._values
    function = ufunc if isinstance(untraced(values), np.ndarray) else _on_gpu(ufunc)
    with device_guard(values):
        operands, layout = line_up(operands, model, outs)
        targets = [out._values for out in outs]
        for target in targets:
            require_writable(target)
        if (is_traced := Tracer in map(type, map(values_of, operands))) and outs:
            refuse_write()
        results = None
        if layout is not None and not options:
            results = per_item.apply(function, operands, layout, model.ndim, targets)
        if results is None:
            if outs:
                options["out"] = _one_or_tuple(targets)
            arrays = _on_rows(operands, layout, model.ndim)
            results = (_traced if is_traced else _plain)(function)(*arrays, **options)
    if outs:
        return _one_or_tuple(outs)
    if isinstance(results, tuple):
        return tuple(_wrapped(a, model, layout) for a in results)
    return _wrapped(results, model, layout)


def apply_to_values(function: Callable[..., Array], *operands: Any) -> Any:
    """`function(xp, *arrays)`, elementwise, on ragged arrays, dense arrays and scalars."""
    model = next((a for a in operands if isinstance(a, RaggedArray)), None)
    if model is None:
        first = _first_dense(operands)
        with device_guard(first):
            return function(namespace(first), *(_placed(a, first, operands) for a in operands))
    with device_guard(model._values):
        placed, layout = line_up(operands, model)
        result = function(namespace(model._values), *_on_rows(placed, layout, model.ndim))
    return _wrapped(result, model, layout)


def apply_formula(formula: Callable[..., Array], *operands: Any, dtype: DType) -> Any:
    """`evaluate` on ragged arrays, dense arrays and scalars."""
    return apply_to_values(lambda _, *values: evaluate(formula, *values, dtype=dtype), *operands)


def line_up(
    operands: Sequence[Any], model: RaggedArray, outs: Sequence[RaggedArray] = ()
) -> tuple[list[Any], Layout | None]:
    """The checked operands and their common layout: None if their values line up as they are."""
    placed, shapes = [], [model._shape]
    for a in (*operands, *outs):
        if not isinstance(a, RaggedArray):
            a = _placed(a, model._values, operands)
            # Features alone line up with the values just as they do with the shape.
            if is_dense(a) and a.shape != model._shape[len(model._shape) - a.ndim :]:
                shapes.append(a.shape)
        elif a is not model:
            is_lent = False
            if a._segments is not model._segments:
                require_same_device(model._values, "one operand", a._values, "another")
                is_lent = a._dim._is_lent() or model._dim._is_lent()  # Then `!=` would wait.
            if is_lent or a._shape != model._shape:
                shapes.append(a._shape)
        placed.append(a)
    if len(shapes) == 1:
        return placed[: len(operands)], None
    if len(shapes) == 2 and len(outs) < 2 and plainly_fits(shapes[1], model._shape):
        return placed[: len(operands)], model._layout
    shape, layout = common_shape(shapes, model._layout)
    for out in outs:
        fits = out._layout.axes == layout.axes and regular_sizes(out.shape) == regular_sizes(shape)
        if not fits or is_repeated(out.shape, shape, layout):
            raise ValueError(f"a result of shape {shape} cannot be written to {out.shape}")
    return placed[: len(operands)], layout


def _on_rows(operands: Sequence[Any], layout: Layout | None, ndim: int) -> list[Any]:
    if layout is None:
        return list(map(values_of, operands))
    return [on_rows(a, layout, ndim) if is_array(a) else a for a in operands]


def _first_dense(operands: Sequence[Any]) -> Array:
    """The array whose device a result takes, where none is ragged."""
    arrays = [a for a in operands if not is_host_scalar(a)] or [np.empty(0)]
    return as_dense(next(filter(is_dense, arrays), arrays[0]), "an operand")


def _placed(operand: Any, other: Array, operands: Sequence[Any]) -> Any:
    """A checked scalar, or a dense array on the device of `other`."""
    if isinstance(operand, (int, float, complex)) or is_symbolic_size(operand):
        return operand
    if type(operand) is Tracer and is_host_scalar(operand):
        dtypes = [a.dtype for a in operands if hasattr(a, "dtype") and not is_weak(a)]
        if operand._is_weak and any(map(is_float, dtypes)):
            operand = cast(operand, np.result_type(*dtypes))
        return move(operand, device_of(other))
    if is_host_scalar(operand):  # CuPy takes NumPy's scalars but not its 0-d arrays.
        return as_dense(operand, "an operand")[()]
    return dense_beside(operand, "another operand", other, "one operand")


def _wrapped(result: Array, model: RaggedArray, layout: Layout | None) -> Any:
    if not is_supported(result.dtype):
        check_dtype(result.dtype, "the result")
    return model._around(result) if layout is None else assemble(result, *layout)


def _run_dense(
    ufunc: Any, operands: Sequence[Any], outs: Sequence[Any], options: dict[str, Any]
) -> Any:
    everything = (*operands, *outs)
    if (is_traced := Tracer in map(type, everything)) and outs:
        refuse_write(*outs)
    if outs:
        options["out"] = _one_or_tuple(outs)
    if not is_traced and all(map(is_host_scalar, everything)):
        return ufunc(*operands, **options)
    first = _first_dense(everything)
    if not isinstance(ufunc, np.ufunc) and all(map(is_host_scalar, everything)):
        first = sys.modules["cupy"].empty(0)  # CuPy's own ufunc, of traced numbers.
    placed = [_placed(a, first, operands) for a in operands]
    for out in filter(is_dense, outs):
        require_same_device(first, "an operand", out, "out")
    function = _on_gpu(ufunc) if is_cupy(first) else ufunc
    with device_guard(first):
        return (_traced if is_traced else _plain)(function)(*placed, **options)


@functools.lru_cache(maxsize=256)
def _traced(function: Any) -> Callable[..., Any]:
    """A ufunc of either library, as one that takes traced operands."""
    twin = getattr(np, function.__name__.removeprefix("cupy_"), None)
    is_cupys = isinstance(twin, np.ufunc) and not isinstance(function, np.ufunc)
    options = {
        "function": function,
        "ufunc": twin if is_cupys and _on_gpu(twin) is function else function,
    }
    return lambda *operands, **more: _one_or_tuple(_dense.elementwise(*operands, **options, **more))


def _plain(function: Any) -> Callable[..., Any]:
    return functools.partial(call_ufunc, function)


def _one_or_tuple(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@functools.lru_cache(maxsize=256)
def _on_gpu(ufunc: Any) -> Any:
    if not isinstance(ufunc, np.ufunc):
        return ufunc
    name = ufunc.__name__
    twin = getattr(sys.modules["cupy"], name, None)
    if twin is None or getattr(np, name, None) is not ufunc:
        raise TypeError(f"CuPy has no {name}, so it cannot run on a GPU")
    return twin
