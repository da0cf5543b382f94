"""How NumPy's functions, ndarray's methods and pickle reach a ragged or a traced array."""

import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsIndex

import numpy as np

from ragged._buffers.allocation import aligned
from ragged._buffers.devices import device_guard, is_cupy, is_dense
from ragged._buffers.dtypes import is_float
from ragged._buffers.tracer import Tracer, refuse_write
from ragged._core.array import RaggedArray
from ragged._core.operands import concrete, into, is_traced
from ragged._core.shape import normalize_axis
from ragged._numpy import traced
from ragged._numpy.creation import filling
from ragged._numpy.indexing import take, take_along_axis
from ragged._numpy.manipulation import axes as _axes
from ragged._numpy.manipulation import broadcasting, joining, reshape
from ragged._numpy.math import choosing, comparing, reductions, scans
from ragged._numpy.math.elementwise import apply_to_values
from ragged._numpy.sorting import sort as _sort
from ragged.kernels.interface import Array


def _take(x: Any, indices: Any, axis: int | None = None, out: Any = None) -> Any:
    if type(x) is Tracer and not isinstance(indices, RaggedArray):  # As its own library would.
        x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
        return into(out, x[(*[slice(None)] * axis, indices)])
    return into(out, take.take(x, indices, axis=axis))


def _reshaped(x: RaggedArray, shape: Any, order: str = "C") -> Any:
    if order != "C":
        raise ValueError(f"ragged and traced arrays reshape only in order 'C', not {order!r}")
    return x.reshape(shape)


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise TypeError(
            "where needs both choices; mask.positions()[mask] gives the places along axis 1"
        )
    return choosing.where(condition, x, y)


def _of_library(name: str, options: dict[str, Any], xp: Any, a: Array) -> Array:
    result = getattr(xp, name)(a, **options)
    return result if result is a or result.base is not None else aligned(result)


def _on_values(name: str) -> Callable[..., Any]:
    """`round` and `imag` have the slope 0; `real` and `nan_to_num` let finite floats through."""

    def call(x: Any, out: Any = None, **options: Any) -> Any:
        if is_traced(x) and not options.get("copy", True):
            refuse_write()
        options = {key: a.item() if is_traced(a) else a for key, a in options.items()}
        if not (is_traced(x) and is_float(x.dtype) and name in ("real", "nan_to_num")):
            return into(out, apply_to_values(partial(_of_library, name, options), concrete(x)))
        specials = np.array([np.nan, np.inf, -np.inf], x.dtype)
        nan, high, low = getattr(np, name)(specials, **options)
        infinite = choosing.where(x > 0, high, choosing.where(x < 0, low, nan))
        return into(out, choosing.where(np.isfinite(x), x, infinite))

    return call


# For each of NumPy's functions: ours, and the names of NumPy's positional parameters.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    **{n: (getattr(reductions, n), "a axis dtype out keepdims") for n in ("sum", "prod", "mean")},
    **{n: (getattr(reductions, n), "a axis dtype out ddof keepdims") for n in ("var", "std")},
    **{n: (getattr(reductions, n), "a axis out keepdims") for n in ("min", "max", "any", "all")},
    **{n: (getattr(reductions, n), "a axis out") for n in ("argmin", "argmax")},
    "amin": (reductions.min, "a axis out keepdims"),
    "amax": (reductions.max, "a axis out keepdims"),
    "count_nonzero": (reductions.count_nonzero, "a axis"),
    "cumsum": (scans.cumsum, "a axis dtype out"),
    "cumprod": (scans.cumprod, "a axis dtype out"),
    "diff": (scans.diff, "a n axis prepend append"),
    "flip": (scans.flip, "m axis"),
    "sort": (_sort.sort, "a axis kind"),
    "argsort": (_sort.argsort, "a axis kind"),
    "concatenate": (joining.concatenate, "arrays axis out"),
    "stack": (joining.stack, "arrays axis out"),
    "split": (joining.split, "ary indices_or_sections axis"),
    "expand_dims": (_axes.expand_dims, "a axis"),
    "squeeze": (_axes.squeeze, "a axis"),
    "transpose": (lambda x, axes=None: x.transpose(axes), "a axes"),
    "swapaxes": (lambda x, axis1, axis2: x.swapaxes(axis1, axis2), "a axis1 axis2"),
    "matrix_transpose": (lambda x: x.mT, "x"),
    "moveaxis": (_axes.moveaxis, "a source destination"),
    "reshape": (_reshaped, "a shape order"),
    "ravel": (reshape.ravel, "a"),
    "broadcast_to": (broadcasting.broadcast_to, "array shape"),
    "take": (_take, "a indices axis out"),
    "take_along_axis": (take_along_axis.take_along_axis, "arr indices axis"),
    "where": (_where, "condition x y"),
    "clip": (choosing.clip, "a a_min a_max out"),
    "isclose": (comparing.isclose, "a b rtol atol equal_nan"),
    "allclose": (comparing.allclose, "a b rtol atol equal_nan"),
    "array_equal": (comparing.array_equal, "a1 a2 equal_nan"),
    "empty_like": (filling.empty_like, "prototype dtype"),
    "zeros_like": (filling.zeros_like, "a dtype"),
    "ones_like": (filling.ones_like, "a dtype"),
    "full_like": (filling.full_like, "a fill_value dtype"),
    "copy": (lambda x: x.copy(), "a"),
    "astype": (lambda x, dtype, copy=True: x.astype(dtype, copy=copy), "x dtype"),
    "round": (_on_values("round"), "a decimals out"),
    "around": (_on_values("round"), "a decimals out"),
    "nan_to_num": (_on_values("nan_to_num"), "x copy nan posinf neginf"),
    "real": (_on_values("real"), "val"),
    "imag": (_on_values("imag"), "val"),
    "shape": (lambda x: x.shape, "a"),
    "ndim": (lambda x: x.ndim, "a"),
    "size": (lambda x, axis=None: x.size if axis is None else x.shape[axis], "a axis"),
}  # fmt: skip
_PARAMETERS = {name: parameters.split() for name, (_, parameters) in _FUNCTIONS.items()}
_NAMES = {getattr(np, name): name for name in _FUNCTIONS}
_UFUNC_METHODS: dict[tuple[Any, str], str] = {
    (np.add, "reduce"): "sum", (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min", (np.maximum, "reduce"): "max",
    (np.logical_or, "reduce"): "any", (np.logical_and, "reduce"): "all",
    (np.add, "accumulate"): "cumsum", (np.multiply, "accumulate"): "cumprod",
}  # fmt: skip


def call_like_numpy(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if len(args) == 1 and "dtype" not in options:
        return _FUNCTIONS[name][0](args[0], **options)
    parameters, options = _PARAMETERS[name], options.copy()
    for place, a in enumerate(args):
        if place == len(parameters) or parameters[place] in options:
            others = ", ".join(parameters[1:]) or "one array"
            raise TypeError(f"{name} takes {others}, each at most once")
        options[parameters[place]] = a
    if options.get("dtype", ...) is None:
        del options["dtype"]
    return _FUNCTIONS[name][0](options.pop(parameters[0]), **options)


def dispatch(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function in _NAMES:
        return call_like_numpy(_NAMES[function], args, options)
    given = [*args, *options.values()]
    given += [a for each in given if isinstance(each, list | tuple) for a in each]
    if Tracer in map(type, given) and RaggedArray not in map(type, given):
        return traced.dispatch(function, args, options)
    raise TypeError(
        f"{function.__name__} is not supported on ragged arrays; call it on each item, as in "
        "[f(item) for item in x], where axis 1 becomes axis 0. For all elements together, call "
        "it on x.ravel()"
    )


def dispatch_ufunc_method(
    ufunc: np.ufunc, method: str, operands: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if (ufunc, method) not in _UFUNC_METHODS:
        raise TypeError(
            f"{ufunc.__name__}.{method} is not supported on ragged arrays or traced ones"
        )
    if "out" in options:
        (options["out"],) = options["out"]
    return call_like_numpy(_UFUNC_METHODS[ufunc, method], operands, {"axis": 0} | options)


def picklable(values: Array, protocol: int) -> Any:
    """Values in a form that NumPy will hand to pickle as a buffer, which can go out of band."""
    if protocol < 5 or not is_dense(values):
        return _on_its_device(values)
    with device_guard(values):
        packed = values if values.flags.c_contiguous else values.copy(order="C")
    return _on_its_device(packed) if values.dtype.name != "bfloat16" else _Reinterpreted(packed)


def _on_its_device(values: Array) -> Any:
    return _Downloaded(values) if is_cupy(values) else values


class _Downloaded:
    """CuPy downloads an array in the stream of the current device, even if that is not its own."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        with device_guard(self._values):
            return self._values.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return copy.deepcopy(self._values, memo)


class _Reinterpreted:
    """bfloat16 has no buffer format, so its bits travel as uint16."""

    def __init__(self, values: Array) -> None:
        self._bits, self._dtype = _on_its_device(values.view(np.uint16)), values.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, (operator.methodcaller("view", self._dtype), self._bits)
