"""What the array library does for us on dense arrays, as operations with derivative rules."""

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.boundary import bridge_of_symbolic_sizes
from ragged._buffers.devices import device_guard, is_dense, move, namespace
from ragged._buffers.dtypes import DType, is_half
from ragged._buffers.tracer import Tracer, is_symbolic_size
from ragged._primitives.matmul import dense_product, layer_product
from ragged._primitives.operation import (
    Call,
    Linear,
    Operation,
    Patch,
    as_array,
    or_zeros,
    total,
    widened,
)
from ragged._primitives.ufunc_rules import moving_result, slopes_of
from ragged.kernels.interface import Array

_ALL_INPUTS = range(sys.maxsize)


def sum_to(grad: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting from `shape`."""
    if (grad := as_array(grad)).shape == shape:
        return grad
    sizes = (1,) * (grad.ndim - len(shape)) + shape
    if axes := tuple(axis for axis, size in enumerate(sizes) if size != grad.shape[axis]):
        grad = grad if shape else widened(grad)  # That of a Python float must not overflow.
        grad = _primitives.segment_sum(*_primitives.segment_dense(grad, axes))
    return grad.reshape(shape)


class _KeepsKind(Linear):
    def gives_scalar(self, first: Tracer, **options: Any) -> bool:
        return first._is_scalar


class _Reshape(_KeepsKind):
    def compute(self, a: Array, *, shape: tuple[int, ...]) -> list[Array]:
        return [allocation.reshape(a, *shape)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return [grad.reshape(call.inputs[0].shape)]


class _Transpose(_KeepsKind):
    def compute(self, a: Array, *, order: tuple[int, ...]) -> list[Array]:
        return [a.transpose(order)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        order = [axis % grad.ndim for axis in call.options["order"]]
        return [grad.transpose(tuple(map(order.index, range(grad.ndim))))]


class _Convert(_KeepsKind):
    takes_wide_gradients = True

    def compute(self, a: Array, *, dtype: DType, order: str) -> list[Array]:
        return [allocation.astype(a, dtype, order)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return [grad]


class _Transfer(_KeepsKind):
    takes_wide_gradients = True

    def compute(self, a: Array, *, device: str, **_: Any) -> list[Array]:
        return [move(a, device)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return [move(grad, call.options["source"])]


class _Broadcast(_KeepsKind):
    def compute(self, a: Array, *, shape: tuple[int, ...]) -> list[Array]:
        return [namespace(a).broadcast_to(a, shape)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        return [sum_to(grad, call.inputs[0].shape)]


class _View(Linear):
    def compute(self, a: Array, *, key: tuple[Any, ...]) -> list[Array]:
        return [a[key]]

    def gives_scalar(self, first: Tracer, **options: Any) -> bool:
        return not any(entry is ... for entry in options["key"])

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        key, shape = call.options["key"], call.inputs[0].shape
        if all(entry is None or entry is ... or entry == slice(None) for entry in key):
            return [grad.reshape(shape)]
        return [Patch(key, grad)]


class _Concatenate(Operation):
    """Of parts of one dtype."""

    differentiable = _ALL_INPUTS

    def compute(self, *parts: Array, axis: int) -> list[Array]:
        if type(parts[0]) is np.ndarray:
            return [allocation.concatenate(parts, axis, parts[0].dtype)]
        return [namespace(parts[0]).concatenate(parts, axis)]

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        axis = call.options["axis"]
        bounds = itertools.accumulate((part.shape[axis] for part in call.inputs), initial=0)
        return [grad[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(bounds)]

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        beside = itertools.repeat(call.outputs[0])
        return self.compute(*map(or_zeros, tangents, call.inputs, beside), **call.options)


class _Where(Operation):
    differentiable = (1, 2)

    def compute(self, condition: Array, a: Any, b: Any) -> list[Array]:
        if type(condition) is np.ndarray:
            return [allocation.where(condition, a, b)]
        out = namespace(condition).where(condition, a, b)
        if any(is_half(x.dtype) for x in (a, b) if hasattr(x, "dtype")):  # CuPy widens bfloat16.
            dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
            out = out.astype(dtype, copy=False)
        return [out]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        (condition, *choices), zero = call.inputs, grad.dtype.type(0)
        pairs = zip(choices, [(grad, zero), (zero, grad)], call.wanted[1:], strict=True)
        return None, *(
            sum_to(self.compute(condition, *pair)[0], a.shape) if wanted else None
            for a, pair, wanted in pairs
        )

    def jvp(self, call: Call, _: None, *tangents: Any) -> Sequence[Array]:
        (out,) = call.outputs
        given = (out.dtype.type(0) if t is None else t for t in tangents)
        return [broadcast_to(self.compute(call.inputs[0], *given)[0], out.shape)]


class _Ufunc(Operation):
    """`function` is the library's ufunc, and `ufunc` NumPy's of that name."""

    differentiable = _ALL_INPUTS

    def name(self, **options: Any) -> str:
        return str(options["ufunc"].__name__)

    def compute(self, *operands: Any, function: Any, ufunc: Any, **options: Any) -> list[Array]:
        results = allocation.call_ufunc(function, *operands, **options)
        return list(results) if isinstance(results, tuple) else [results]

    def residuals(self, call: Call) -> Iterable[Any]:
        slopes, out = self._slopes(call)
        return [a for slope in slopes if slope for a in slope.reads(call.inputs, out)]

    def vjp(self, call: Call, *grads: Any) -> Sequence[Any]:
        (slopes, out), grad = self._slopes(call), grads[moving_result(call.options["ufunc"])]
        return [
            sum_to(slope.times(grad, call.inputs, out), a.shape)
            if slope and grad is not None
            else None
            for slope, a in zip(slopes, call.inputs, strict=True)
        ]

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Any]:
        (slopes, out), found = self._slopes(call), [None] * len(call.outputs)
        tangent = total(
            slope.times(allocation.astype(t, out.dtype, copy=False), call.inputs, out)
            for slope, t in zip(slopes, tangents, strict=True)
            if slope
        )
        if tangent is not None:
            found[moving_result(call.options["ufunc"])] = broadcast_to(as_array(tangent), out.shape)
        return found

    def _slopes(self, call: Call) -> tuple[list[Any], Array]:
        """Those that are wanted, and the result that they are of."""
        ufunc = call.options["ufunc"]
        pairs = zip(slopes_of(ufunc), call.wanted, strict=True)
        return [slope if on else None for slope, on in pairs], call.outputs[moving_result(ufunc)]


class _Product(Operation):
    """`a @ b + bias`, where both have two axes or more and one dtype, and `bias` may be None.

    `by_columns` says that `b` is a transposed matrix, whose gradient had best be one too.
    `in_layer` says that the call is `nn.linear`'s.
    """

    differentiable = (0, 1, 2)

    def compute(
        self, a: Array, b: Array, bias: Array | None, *, in_layer: bool = False, **_: Any
    ) -> list[Array]:
        return [(layer_product if in_layer else dense_product)(a, b, bias)]

    def residuals(self, call: Call) -> Iterable[Any]:
        return [call.inputs[1 - place] for place in (0, 1) if call.wanted[place]]

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        (a, b, bias), (wants_a, wants_b, wants_bias) = call.inputs, call.wanted
        grad = _primitives.packed(grad) if 0 in grad.strides else grad  # BLAS needs real strides.
        d_a = sum_to(dense_product(grad, b.mT), a.shape) if wants_a else None
        d_b = None
        if wants_b and call.options["by_columns"]:
            d_b = sum_to(dense_product(grad.mT, a).mT, b.shape)
        elif wants_b:
            d_b = sum_to(dense_product(a.mT, grad), b.shape)
        return d_a, d_b, sum_to(grad, bias.shape) if wants_bias else None

    def jvp(self, call: Call, t_a: Array, t_b: Array, t_bias: Array) -> Sequence[Any]:
        a, b, _ = call.inputs
        pairs = (t_a, b), (a, t_b)
        terms = [dense_product(x, y) for x, y in pairs if x is not None and y is not None]
        terms += [] if t_bias is None else [broadcast_to(t_bias, call.outputs[0].shape)]
        return [total(map(widened, terms))]


def broadcast_to(a: Array, shape: tuple[int, ...]) -> Array:
    if type(a) is not Tracer and is_symbolic_size(sum(shape)):  # NumPy would fix the size.
        a = bridge_of_symbolic_sizes().lifted(a)
    return _broadcast(a, shape=shape)[0]


def getitem(a: Tracer, key: Any) -> Array:
    entries = key if isinstance(key, tuple) else (key,)
    if all(map(_gives_view, entries)):
        return _view(a, key=entries)[0]
    # Numbering the places along the axes that the key takes shows which it picks.
    entries = tuple(e if _gives_view(e) else _as_index(e) for e in entries)
    taken = sum(a.ndim if e is ... else 0 if e is None else _axes_taken(e) for e in entries)
    sizes, features = a.shape[:taken], a.shape[taken:]
    with device_guard(a):
        numbers = as_array(namespace(a).arange(math.prod(sizes)).reshape(sizes)[entries])
        rows = a.reshape(math.prod(sizes), math.prod(features))
        picked = _primitives.gather(rows, numbers.reshape(-1))[0].reshape(numbers.shape + features)
    return picked[()] if picked.ndim == 0 else picked


def _gives_view(entry: Any) -> bool:
    return (
        entry is None
        or entry is ...
        or type(entry) in (int, slice)
        or isinstance(entry, np.integer)
        or is_symbolic_size(entry)
    )


def _as_index(entry: Any) -> Array:
    if is_dense(entry):
        return entry._trace.concrete(entry) if type(entry) is Tracer else entry
    index = np.asarray(entry)
    return index if index.size else index.astype(np.int64)


def _axes_taken(entry: Any) -> int:
    return int(entry.ndim) if is_dense(entry) and entry.dtype == bool else 1


reshape = _Reshape()
transpose = _Transpose()
convert = _Convert()
transfer = _Transfer()
concatenate = _Concatenate()
where = _Where()
elementwise = _Ufunc()
product = _Product()
_broadcast = _Broadcast()
_view = _View()
# The names under which each bridge has the framework's own.
KINDS: dict[Operation, str] = {
    _broadcast: "broadcast", concatenate: "concatenate", convert: "convert",
    elementwise: "elementwise", product: "product", reshape: "reshape", transfer: "transfer",
    transpose: "transpose", _view: "view", where: "where",
}  # fmt: skip
