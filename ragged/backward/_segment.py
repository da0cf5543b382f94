"""Reductions and softmax, along any axes."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from ragged import _primitives
from ragged._autodiff.checks import accept, shaped_like
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import check_dtype, is_float
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import cast, rewrap, values_of
from ragged._core.segments import by_position, crosses_items, segment, unsegment
from ragged._core.shape import normalize_axes, normalize_axis
from ragged._numpy.math import reductions
from ragged._numpy.math import softmax as _softmax
from ragged._numpy.math.reductions import Axes
from ragged._primitives.operation import Call
from ragged.backward._common import floats, pull
from ragged.kernels.interface import Array, Reduction


def _reduction(op: Reduction) -> Callable[..., Any]:
    # That of the forward function, with `grad` before it and `result` in place of `out`.
    x, *others, out = inspect.signature(getattr(reductions, op)).parameters.values()
    signature = inspect.Signature([x.replace(name="grad"), x, *others, out.replace(name="result")])

    def backward(*args: Any, **options: Any) -> Any:
        return _through_reduction(op, **signature.bind(*args, **options).arguments)

    backward.__module__, backward.__name__, backward.__qualname__ = "ragged.backward", op, op
    backward.__doc__ = f"The gradient of `x` in `ragged.{op}`, from that of the result."
    if op in ("min", "max"):
        backward.__doc__ += " The forward's `result` saves finding it again."
    backward.__signature__ = signature  # type: ignore[attr-defined]
    return backward


def _through_reduction(
    op: Reduction,
    grad: Any,
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    empty: Any = None,
    result: Any = None,
) -> Any:
    given, values = floats(x)
    if dtype is not None and not is_float(dtype := check_dtype(dtype)):
        raise TypeError(f"a {op} of dtype {dtype} has no gradient")
    if not math.isfinite(ddof):
        raise ValueError(f"ddof must be finite, not {ddof}")
    x = rewrap(given, values := values if dtype is None else cast(values, dtype))
    axes = tuple(range(x.ndim) if axis is None else sorted(normalize_axes(axis, x.ndim)))
    swapped = by_position(x, "reduce") if crosses_items(x, axes) else None
    sizes = [size.max if swapped and isinstance(size, Dim) else size for size in x.shape]
    thin = tuple(1 if place in axes else size for place, size in enumerate(sizes))
    shape = thin if keepdims else tuple(s for place, s in enumerate(thin) if place not in axes)
    source, along = x, axes
    if swapped:
        source, along = swapped.array, tuple(sorted((*x._layout.axes, *axes[1:])))
    segmented = segment(source, along, "reduce")

    def per_item(a: Any, name: str) -> Array:
        a = values_of(accept(a, name, shape, values))
        with device_guard(a):
            a = a.reshape(thin).swapaxes(0, x._layout.axes[0]) if swapped else a
            return a.reshape(len(segmented.offsets) - 1, segmented.values.shape[1])

    out = None if result is None else per_item(result, "result")
    call = Call(segmented[:2], [out], {"op": op, "ddof": float(ddof)}, (True, False))
    (rows,) = pull(_primitives.segment_reduce, call, per_item(grad, "grad"))
    found = unsegment(rows, source, along, segmented)
    return shaped_like(given, values_of(swapped.restore(found) if swapped else found))


sum = _reduction("sum")
prod = _reduction("prod")
mean = _reduction("mean")
var = _reduction("var")
std = _reduction("std")
min = _reduction("min")
max = _reduction("max")
logsumexp = _reduction("logsumexp")


def softmax(grad: Any, x: Any, axis: int = -1, *, result: Any = None) -> Any:
    """The gradient of `x`. Without the forward's `result`, that is computed again."""
    return _through_softmax(grad, x, axis, result, log=False)


def log_softmax(grad: Any, x: Any, axis: int = -1, *, result: Any = None) -> Any:
    """The gradient of `x`. Without the forward's `result`, that is computed again."""
    return _through_softmax(grad, x, axis, result, log=True)


def _through_softmax(grad: Any, x: Any, axis: int, result: Any, log: bool) -> Any:
    x, values = floats(x)
    axis, grad = normalize_axis(axis, x.ndim), accept(grad, "grad", x.shape, values)
    if result is None:
        result = (_softmax.log_softmax if log else _softmax.softmax)(x, axis)
    both = [grad, accept(result, "result", x.shape, values)]
    if isinstance(x, RaggedArray):
        both = [x._around(a._values) for a in both]
    action = "take the softmax along"
    swapped = by_position(x, action) if crosses_items(x, (axis,)) else None
    if swapped:
        both, axis = list(map(swapped.applied_to, both)), x._layout.axes[0]
    grads, outs = (segment(a, (axis,), action) for a in both)
    call = Call((None, outs.offsets), [outs.values], {"log": log}, (True, False))
    (rows,) = pull(_primitives.segment_softmax, call, grads.values)
    found = unsegment(rows, both[0], (axis,), grads)
    return shaped_like(x, values_of(swapped.restore(found) if swapped else found))
