"""Arrays in another dtype or on another device, copied only where that is needed or asked for."""

from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import default_device, device_guard, parse_device
from ragged._buffers.dtypes import DType, check_dtype
from ragged._buffers.inputs import UnevenLists, as_dense, read_column, refuse_foreign
from ragged._core.dim import Dim
from ragged._core.operands import converted, is_array, on_device, rewrap, unwrap
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.from_items import array
from ragged._numpy.manipulation.joining import stack


@public(by_first=True)
def asarray(a: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    """An array in a dtype and on a device. Dense stays dense, and ragged stays ragged.

    Parameters
    ----------
    a
        An array, a column, a number or nested lists. Lists give a dense array unless their lengths
        differ, so use `array` for a batch whose lengths may happen to be equal.
    dtype
        By default that of `a`.
    device
        By default arrays and columns stay where they are, and the rest go to `default_device()`.
    copy
        True always copies, None only if it must, and False raises ValueError if it must.

    Returns
    -------
    array
        `a` itself, if that will do.

    Examples
    --------
    >>> ragged.asarray(np.eye(2), "float32", device=ragged.default_device())
    array([[1., 0.],
           [0., 1.]], dtype=float32)
    """
    dtype = None if dtype is None else check_dtype(dtype)
    device = None if device is None else parse_device(device)
    if not is_array(a):
        if copy is not None and not copy and not isinstance(a, memoryview | bytearray):
            raise ValueError(f"copy=False, but a {type(a).__name__} must be copied to be an array")
        a = _read(a, dtype, device)
    return converted(a, dtype, device, copy)


def _read(a: Any, dtype: DType | None, device: str | None) -> Any:
    """What is not yet a ragged or a dense array, as one."""
    if (column := read_column(a, "the array")) is not a:
        return column if is_array(column) else np.asarray(column)
    refuse_foreign(a, "the array")
    if type(a) in (list, tuple) and any(map(is_array, a)):
        shapes = [np.shape(item) for item in a]
        is_block = Dim not in map(type, shapes[0]) and all(s == shapes[0] for s in shapes)
        return stack(a) if is_block else array(a, dtype, device=device)
    try:
        found = as_dense(a, "the array", "cpu")
    except UnevenLists:
        return array(a, dtype, device=device)
    if dtype is not None and found.dtype != dtype and type(a) in (int, list, tuple):
        found = np.asarray(a, dtype)  # Straight from Python's integers, which must not wrap.
    return on_device(found, device or ("cpu" if isinstance(a, np.generic) else default_device()))


@public(np.astype, by_first=True)
def astype(x: Operand[Kind], dtype: Any, *, copy: bool = True, device: Any = None) -> Kind:
    """The elements cast to another dtype, as in `numpy.astype`."""
    return asarray(x, check_dtype(dtype), device=device, copy=True if copy else None)  # type: ignore[no-any-return]


@public(np.copy)
def copy(x: Operand[Kind]) -> Kind:
    """A contiguous copy, as in `numpy.copy`."""
    a, values = unwrap(x)
    with device_guard(values):
        return rewrap(a, allocation.copy(values))  # type: ignore[no-any-return]
