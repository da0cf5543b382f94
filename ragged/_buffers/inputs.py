"""Turn what callers pass into checked dense arrays and integers."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ragged._buffers import dlpack
from ragged._buffers.devices import (
    default_device,
    device_of,
    is_cupy,
    is_dense,
    move,
    namespace,
    require_same_device,
)
from ragged._buffers.dtypes import check_dtype, is_supported
from ragged._buffers.tracer import Tracer
from ragged.kernels.interface import Array


class UnevenLists(ValueError):
    """Lists of different lengths, where a dense array is needed."""


def as_dense(a: Any, name: str, device: str | None = None) -> Array:
    """A NumPy or CuPy array, left where it is. Python data goes to `device`, or the default."""
    if type(a) is np.ndarray or type(a) is Tracer or is_cupy(a):
        is_fit = is_supported(a.dtype)
        return a if is_fit else a.astype(check_dtype(a.dtype, f"the dtype of {name}"))
    refuse_foreign(a, name)
    host = as_dense(_as_numpy(a, name), name)
    is_numpy = isinstance(a, np.ndarray | np.generic)
    return host if is_numpy else move(host, device or default_device())


def _as_numpy(a: Any, name: str) -> Array:
    uneven = f"{name} holds lists of different lengths; pass it through ragged.array"
    if (found := read_column(a, name)) is not a:
        if isinstance(found, np.ndarray | np.generic):
            return np.asarray(found)
        if any(dim.min != dim.max for dim in found._layout.levels.dims):
            raise UnevenLists(uneven)
        return found.to_padded()
    try:
        found = np.asarray(a)
    except ValueError as error:
        raise UnevenLists(uneven) from error
    is_nested = type(a) in (list, tuple) and found.ndim > 1
    if is_nested and found.dtype.kind == "f" and np.isnan(found).any():
        for row in a:  # NumPy has read any column among them, and made NaN of its nulls.
            _as_numpy(row, name)
    return found


def column_library(a: Any) -> str | None:
    """Whose column, or table, or row of a column, `a` is. Nothing is imported."""
    kind: Any = type(a)
    return _library_of(kind)


@functools.lru_cache(maxsize=256)
def _library_of(kind: type) -> str | None:
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__}
    if bases & {"awkward.Array", "awkward.Content"}:
        return "awkward"
    if bases & {"pandas.DataFrame", "pandas.ExtensionArray", "pandas.Index", "pandas.Series"}:
        return "pandas"
    if bases & {"pyarrow.ExtensionScalar", "pyarrow.ListScalar"}:
        return "arrow"
    is_arrow = hasattr(kind, "__arrow_c_array__") or hasattr(kind, "__arrow_c_stream__")
    return "arrow" if is_arrow else None


def read_column(a: Any, name: str) -> Any:
    """A column as a dense or a ragged array on the host, and anything else as it is."""
    if column_library(a) is None:
        return a
    import ragged.interop._lists.columns as columns

    return columns.import_argument(a, name)


def dense_beside(a: Any, name: str, other: Array, other_name: str) -> Array:
    """`as_dense` for an argument that must be on the device of `other`."""
    device = device_of(other)
    if type(a) is not type(other) or not is_supported(a.dtype):
        a = as_dense(a, name, device)
    if device_of(a) != device:
        require_same_device(other, other_name, a, name)
    return a


def refuse_foreign(a: Any, name: str) -> None:
    """Converting these in silence would drop a mask, a gradient or a device."""
    if _is_masked(a):
        raise TypeError(
            f"{name} is a masked array; fill it, or leave out what is masked with "
            "ragged.from_padded(a.data, mask=~np.ma.getmaskarray(a))"
        )
    if hasattr(a, "with_values"):
        raise TypeError(f"{name} must be a dense array, not a RaggedArray")
    if _offers_dlpack(a) and not isinstance(a, np.generic) and not is_dense(a):
        kind = f"{type(a).__module__}.{type(a).__name__}"
        raise TypeError(
            f"{name} is a {kind}, which cannot be used here; import it with the from_dlpack of "
            "ragged, numpy or cupy"
        )


def imported(a: Any, name: str = "the argument") -> Array:
    """Lengths, offsets or a mask from any library, where they are. Python data is on the host."""
    if _is_masked(a):
        raise TypeError("lengths, offsets and masks cannot be masked arrays; fill them first")
    if hasattr(a, "with_values"):
        raise TypeError("a dense array is needed here; x.values has the rows of a ragged one")
    if type(a) is Tracer:
        return a._trace.concrete(a)
    if isinstance(a, np.ndarray):
        return np.asarray(a)
    if _offers_dlpack(a):
        return dlpack.to_dense(a)
    return _as_numpy(list(a) if isinstance(a, Iterator) else a, name)


def host_integers(a: Any, name: str) -> Array:
    """A fresh int64 copy on the host of a sequence of integers. It waits if they are on a GPU."""
    found = move(imported(a, name), "cpu")
    if found.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {found.shape}")
    if found.dtype == object and all(isinstance(n, int | np.integer) for n in found):
        too_large = np.flatnonzero(abs(found) >= 2**63)
    elif found.dtype.kind in "iu" or found.size == 0:
        too_large = np.flatnonzero(found >= 2**63 if found.dtype == np.uint64 else ())
    else:
        raise TypeError(f"{name} must be integers, not {found.dtype}")
    if too_large.size:
        raise ValueError(f"{name}[{too_large[0]}] is {found[too_large[0]]}, beyond int64")
    return found.astype(np.int64)


def as_int64(index: Array) -> Array:
    if index.dtype == np.uint64:  # The largest must not turn negative, and so come into range.
        index = index.clip(None, np.uint64(2**62))
    return index.astype(np.int64, copy=False)


def extremes(index: Array) -> list[int]:
    """The least and the greatest of some integers, for one wait if they are on a GPU."""
    found: list[int] = namespace(index).stack([index.min(), index.max()]).tolist()
    return found


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    if type(value) is int:
        number = value
    elif type(value) is Tracer:
        number = as_int(value.item(), name)
    elif isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    else:
        number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def _offers_dlpack(a: Any) -> bool:
    return hasattr(a, "__dlpack__") and column_library(a) is None


def _is_masked(a: object) -> bool:
    # The first test spares most callers the import of numpy.ma.
    return isinstance(a, np.ndarray) and type(a) is not np.ndarray and np.ma.isMaskedArray(a)
