"""Let one function body serve ragged and dense operands."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ragged._buffers.allocation import astype
from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import (
    device_guard,
    device_of,
    is_cupy,
    is_dense,
    move,
    namespace,
    parse_device,
    require_same_device,
)
from ragged._buffers.dtypes import DType, floating, is_float, require_real
from ragged._buffers.inputs import as_dense
from ragged._buffers.memory import require_writable
from ragged._buffers.tracer import Tracer, is_symbolic_size, refuse_write, untraced
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.shape import MAX_AXES, Layout, Shape, check_legal
from ragged.kernels.interface import Array


def unwrap(x: Any, name: str = "x", device: str | None = None) -> tuple[Any, Array]:
    """A checked ragged or dense array, and its buffer. Lists and scalars go to `device`."""
    if isinstance(x, RaggedArray):
        return x, x._values
    x = as_dense(x, name, device)
    if device is not None and is_host_scalar(x):
        x = move(x, device)
    return x, x


def on_one_device(operands: Iterable[Any], names: Iterable[str]) -> list[Any]:
    """Checked arrays, which must share a device. Python data goes there."""
    named = list(zip(operands, names, strict=False))
    first, first_name = None, ""
    for a, name in named:
        if is_array(a) and not is_host_scalar(a):
            first, first_name = values_of(a), name
            break
    device = None if first is None else device_of(first)
    arrays = []
    for a, name in named:
        a, values = unwrap(a, name, device)
        if first is not None and device_of(values) != device:
            require_same_device(first, first_name, values, name)
        arrays.append(a)
    return arrays


def is_array(a: Any) -> bool:
    return isinstance(a, RaggedArray) or is_dense(a)


def is_host_scalar(a: Any) -> bool:
    is_number = isinstance(a, (int, float, complex, np.generic)) or is_symbolic_size(a)
    return is_number or (type(untraced(a)) is np.ndarray and a.ndim == 0)


def values_of(x: Any) -> Array:
    return x._values if isinstance(x, RaggedArray) else x


def is_traced(x: Any) -> bool:
    return type(values_of(x)) is Tracer


def is_followed(x: Any) -> bool:
    """Whether a derivative may follow `x`. A framework's arrays are traced even if none does."""
    return is_traced(x) and bool((a := values_of(x))._trace.is_followed(a._link))


def expects_gradient(x: Any) -> bool:
    """Whether a backward pass is likely enough to reach `x` that work may be done for it now."""
    return is_traced(x) and bool((a := values_of(x))._trace.expects_gradient(a._link))


def require_countable(numbers: Any, count: int) -> None:
    """Before arithmetic on int64 `numbers` that reaches `count`: JAX may hold them in 32 bits."""
    if is_traced(numbers):
        values_of(numbers)._trace.check_count(count)


def primal(x: Any) -> Any:
    """`x` without its tracer, for a use with no gradient. Under a compiler it stays traced."""
    return rewrap(x, (a := values_of(x))._trace.constant(a)) if is_traced(x) else x


def is_abstract(x: Any) -> bool:
    """Whether `x` stands for values to come, as under a compiler."""
    return is_traced(x) and bool((a := values_of(x))._trace.is_abstract(a._link))


def concrete(x: Any) -> Any:
    """`primal` for a use that must read the values now."""
    return rewrap(x, (a := values_of(x))._trace.concrete(a)) if is_traced(x) else x


def as_plain(x: Any) -> Any:
    """`x` with a NumPy or CuPy view for values, if they are a framework's."""
    if (bridge := bridge_of(values := values_of(x))) is None:
        return x
    values = bridge.concrete(bridge.traced(values))
    return x.with_values(values) if isinstance(x, RaggedArray) else values


def on_device(x: Any, device: str) -> Any:
    """`to_device` for a ragged or a dense array."""
    if device_of(values_of(x)) == device:
        return x
    return x.to_device(device) if isinstance(x, RaggedArray) else move(x, parse_device(device))


def layout_of(x: Any) -> Layout:
    return x._layout if isinstance(x, RaggedArray) else Layout(Levels(x.shape[0]), ())


def rewrap(x: Any, values: Array) -> Any:
    """New values with the same rows, in the kind of array that `x` is."""
    return x._around(values) if isinstance(x, RaggedArray) else values


def assemble(values: Array, levels: Levels, axes: Iterable[int]) -> Any:
    """Trusted values as an array with its ragged axes at `axes`; dense if there are none."""
    if not levels.count:
        return values
    x = object.__new__(RaggedArray)._hold(values, Layout(levels, tuple(axes)))
    if levels.max_depth or len(x._shape) > MAX_AXES:
        check_legal(x._shape, *x._layout)
    return x


# For callers that know there is a ragged axis. Only its type differs.
assemble_ragged: Callable[[Array, Levels, Iterable[int]], RaggedArray] = assemble


def items_joined(x: RaggedArray) -> Any:
    """A view whose batch is the first ragged axis."""
    levels, axes = x._layout
    first = levels.upto(1)
    dims = [dim if dim.depth else first.per_row(dim) for dim in levels.dims[1:]]
    joined = Levels(first.rows).extended([dim._at_depth(dim.depth - 1) for dim in dims])
    return assemble(x._values, joined, [axis - 1 for axis in axes[1:]])


def has_shape(a: Any, shape: Shape) -> bool:
    """Whether all sizes and lengths are equal, whatever the depths of the Dims."""
    if a.ndim != len(shape):
        return False
    for size, other in zip(a.shape, shape, strict=True):
        if isinstance(size, Dim) and isinstance(other, Dim):
            if a._layout.levels.difference(size, other):
                return False
        elif size != other:
            return False
    return True


def as_scalar(a: Any) -> Any:
    """As NumPy gives a result that has no axes."""
    return a if a.ndim else a[()]


def into(out: Any, result: Any) -> Any:
    """`result`, or `out` with the result written to it."""
    if out is None:
        return result
    if not is_array(out):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if not has_shape(out, result.shape):
        raise ValueError(f"the result can only be written to an array of shape {result.shape}")
    target, values = values_of(out), values_of(result)
    if Tracer in (type(values), type(target)):
        refuse_write(target)
    values = values if is_cupy(values) else np.asarray(values)
    require_same_device(values, "the result", target, "out")
    require_writable(target)
    with device_guard(target):
        namespace(target).copyto(target, values)
    return out


def cast(a: Array, dtype: DType) -> Array:
    """A dense array in `dtype`; not a copy if it has it already."""
    if a.dtype == dtype:
        return a
    with device_guard(a):
        return astype(a, dtype)


def in_dtype(x: Any, dtype: DType) -> Any:
    """`cast` of a ragged or a dense array."""
    return rewrap(x, cast(values_of(x), dtype))


def converted(a: Any, dtype: DType | None, device: Any, copy: bool | None) -> Any:
    """An array in a dtype and on a device. `copy` is True, False, or None for only if needed."""
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    x, values = unwrap(a, "the array")
    dtype, home = x.dtype if dtype is None else dtype, device_of(values)
    device = home if device is None else parse_device(device)
    if dtype == a.dtype and device == home:
        with device_guard(values):
            return rewrap(x, astype(values, dtype)) if copy else x
    if copy is not None and not copy:
        raise ValueError(
            f"copy=False, but {a.dtype} on {home} must be copied to be {dtype} on {device}"
        )
    x = on_device(x, device)
    return in_dtype(x, dtype)


def as_floats(a: Array, function: str) -> Array:
    if is_float(a.dtype):
        return a
    require_real(a.dtype, function)
    return cast(a, floating(a.dtype))
