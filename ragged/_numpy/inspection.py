"""Questions about shapes, dtypes and devices. None of them reads an element."""

import math
import sys
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import default_device, gpu_count, is_cupy, parse_device
from ragged._buffers.dtypes import FLOAT32, FLOAT64, INT64, DType, check_dtype, is_half
from ragged._core.array import RaggedArray
from ragged._core.operands import as_plain, concrete, is_array, values_of
from ragged._core.public import implements
from ragged._core.shape import MAX_AXES, Shape, normalize_axes

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_STANDARD_DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
    complex64 complex128"""


@implements(np.shape)
def shape(x: Any) -> Shape:
    """An int for each regular axis and a `Dim` for each ragged one, as in `numpy.shape`."""
    return tuple(x.shape) if hasattr(x, "shape") else np.shape(x)


@implements(np.ndim)
def ndim(x: Any) -> int:
    """The number of axes, as in `numpy.ndim`."""
    return len(shape(x))


@implements(np.size)
def size(x: Any, axis: Any = None) -> Any:
    """The number of elements, or an axis's int or `Dim`, as in `numpy.size`."""
    if axis is None and isinstance(x, RaggedArray):
        return x.size
    sizes = shape(x)
    if axis is not None:
        sizes = tuple(sizes[place] for place in normalize_axes(axis, len(sizes)))
    return sizes[0] if len(sizes) == 1 else math.prod(sizes)


def _as_dtype(a: Any) -> DType:
    """The dtype of an array of any library, or one that is given as such."""
    has_one = is_array(a) or isinstance(a, np.generic) or bridge_of(a) is not None
    dtype = a.dtype if has_one else a
    return dtype if isinstance(dtype, np.dtype) else check_dtype(dtype)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The NumPy dtype that arrays, dtypes and numbers promote to, as in `numpy.result_type`."""
    numbers = (bool, int, float, complex)
    return np.result_type(*(a if type(a) in numbers else _as_dtype(a) for a in arrays_and_dtypes))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether an array or a dtype casts to another dtype, as in `numpy.can_cast`."""
    return np.can_cast(_as_dtype(from_), _as_dtype(to), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype, bfloat16 and torch's included, is of a kind, as in `numpy.isdtype`."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    dtype = _as_dtype(dtype)
    if isinstance(kind, str):
        return np.isdtype(FLOAT32 if is_half(dtype) else dtype, kind)
    return bool(dtype == _as_dtype(kind))


def finfo(dtype: Any) -> Any:
    """The limits of a float dtype or array, bfloat16 included, as in `numpy.finfo`."""
    dtype = _as_dtype(dtype)
    return (sys.modules["ml_dtypes"] if dtype.name == "bfloat16" else np).finfo(dtype)


def iinfo(dtype: Any) -> Any:
    """The limits of an integer dtype or array, as in `numpy.iinfo`."""
    return np.iinfo(_as_dtype(dtype))


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, as in `numpy.iscomplexobj`."""
    return _as_dtype(x if hasattr(x, "dtype") else np.asarray(x)).kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex, as in `numpy.isrealobj`."""
    return not iscomplexobj(x)


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any) -> bool:
    """Whether two arrays have an element in common, as in `numpy.shares_memory`."""
    return _overlap(np.shares_memory, a, b)


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any) -> bool:
    """Whether the bounds of two arrays' memory overlap, as in `numpy.may_share_memory`."""
    return _overlap(np.may_share_memory, a, b)


def _overlap(test: Any, a: Any, b: Any) -> bool:
    a, b = (concrete(as_plain(values_of(x))) for x in (a, b))
    return is_cupy(a) == is_cupy(b) and bool(test(a, b))


class NamespaceInfo:
    """What `ragged.__array_namespace_info__()` gives: the array API standard's inspection."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_AXES}

    def default_device(self) -> str:
        return default_device()

    def devices(self) -> tuple[str, ...]:
        return "cpu", *(f"cuda:{index}" for index in range(gpu_count()))

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        parse_device(device or "cpu")
        floats = {"real floating": FLOAT64, "complex floating": np.dtype(np.complex128)}
        return floats | {"integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        parse_device(device or "cpu")
        names = _STANDARD_DTYPES.split()
        return {name: np.dtype(name) for name in names if kind is None or isdtype(name, kind)}


def array_namespace(api_version: str | None) -> Any:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"api_version must be one of {API_VERSIONS} or None, not {api_version!r}")
    return sys.modules[__name__.partition(".")[0]]
