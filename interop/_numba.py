"""A RaggedArray into compiled code and out again. It loads when Numba first asks for a type."""

# mypy: allow-untyped-decorators

import functools
from typing import Any, NoReturn

import numba
import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.extending import (
    NativeValue,
    box,
    typeof_impl,
    unbox,
)

from ragged._buffers.boundary import bridge_of
from ragged._buffers.dtypes import DType, is_half
from ragged._buffers.memory import is_read_only
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble
from ragged._core.shape import check_rows
from ragged.interop import _numba_writes  # noqa: F401 (It registers itself with Numba.)
from ragged.interop._numba_type import OFFSETS, RaggedType
from ragged.kernels.interface import Array


@typeof_impl.register(RaggedArray)
def type_of(x: RaggedArray, context: Any = None) -> RaggedType:
    axes = [axis for axis, size in enumerate(x._shape or ()) if type(size) is Dim]
    values = _host_values(x)
    if len(axes) != 1:
        _refuse(f"one ragged axis, not shape {x.shape}; pass x.values and each Dim's offsets")
    return _type(
        values.dtype, values.ndim, values.flags.c_contiguous, is_read_only(values), axes[0]
    )


@functools.cache
def _type(dtype: DType, ndim: int, is_contiguous: bool, readonly: bool, axis: int) -> RaggedType:
    if is_half(dtype):
        _refuse(f"no {dtype}; pass x.astype('float32')")
    layout = "C" if is_contiguous else "A"
    return RaggedType(types.Array(numba.from_dtype(dtype), ndim, layout, readonly=readonly), axis)


def _host_values(x: RaggedArray) -> Array:
    if type(values := x.values) is np.ndarray:
        return values
    bridge = bridge_of(values)
    if type(values) is Tracer or (
        bridge and (bridge.is_abstract(values) or bridge.is_followed(values))
    ):
        _refuse(
            "no values that are traced or need a gradient; make the function a ragged.custom_op, "
            "or pass x.detach()"
        )
    if x.device != "cpu":
        _refuse(f"values on the CPU, not on {x.device}; pass x.to_device('cpu')")
    return bridge.view(values)


def _refuse(reason: str) -> NoReturn:
    raise TypeError(f"Numba takes a RaggedArray with {reason}")


def _to_buffers(x: RaggedArray) -> tuple[Array, Array]:
    values, offsets = _host_values(x), x._dim.offsets
    if len(values) != x._dim._total:  # A tensor can be resized in place.
        check_rows(x._full_layout().levels, len(values))
    return values, offsets


def _from_buffers(buffers: tuple[Array, Array], axis: int) -> Any:
    values, offsets = buffers
    return assemble(values, Levels(len(offsets) - 1).below(Dim._owning(np.diff(offsets))), [axis])


def _buffers_type(kind: RaggedType) -> Any:
    return types.Tuple([kind.values, OFFSETS])


def _call(c: Any, function: Any, *arguments: Any) -> Any:
    """Emit a call of a Python function. The result is a new reference, or NULL if it raised."""
    callee = c.pyapi.unserialize(c.pyapi.serialize_object(function))
    result = c.pyapi.call_function_objargs(callee, arguments)
    c.pyapi.decref(callee)
    return result


@unbox(RaggedType)
def _unbox(kind: RaggedType, obj: Any, c: Any) -> Any:
    x = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    buffers = _call(c, _to_buffers, obj)
    with c.builder.if_then(cgutils.is_not_null(c.builder, buffers), likely=True):
        native = c.unbox(_buffers_type(kind), buffers)  # Each array now holds its Python object.
        x.values, x.offsets = cgutils.unpack_tuple(c.builder, native.value, 2)
        c.builder.store(native.is_error, failed)
        c.pyapi.decref(buffers)
    return NativeValue(x._getvalue(), is_error=c.builder.load(failed))


@box(RaggedType)
def _box(kind: RaggedType, value: Any, c: Any) -> Any:
    x, pair = cgutils.create_struct_proxy(kind)(c.context, c.builder, value), _buffers_type(kind)
    buffers = c.box(pair, c.context.make_tuple(c.builder, pair, [x.values, x.offsets]))
    axis = c.pyapi.long_from_ssize_t(cgutils.intp_t(kind.axis))
    result = _call(c, _from_buffers, buffers, axis)
    c.pyapi.decref(buffers)
    c.pyapi.decref(axis)
    return result


@imputils.lower_constant(RaggedType)
def _constant(context: Any, builder: Any, kind: RaggedType, x: RaggedArray) -> NoReturn:
    raise TypeError("Numba takes a RaggedArray as an argument, not as a global or in a closure")
