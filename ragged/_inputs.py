"""Turn what callers pass into checked dense arrays and integers."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ragged import _dlpack
from ragged._devices import default_device, is_cupy, move
from ragged._dtypes import check_dtype
from ragged.kernels.interface import Array


def as_dense(a: Any, name: str, device: str | None = None) -> Array:
    """A NumPy or CuPy array, left where it is. Python data goes to `device`, or the default."""
    if isinstance(a, np.generic):
        a = np.asarray(a)
    if type(a) is np.ndarray or is_cupy(a):
        dtype = check_dtype(a.dtype, f"the dtype of {name}")
        return a if dtype == a.dtype else a.astype(dtype)
    refuse_foreign(a, name)
    host = as_dense(np.asarray(a), name)
    return host if isinstance(a, np.ndarray) else move(host, device or default_device())


def refuse_foreign(a: Any, name: str) -> None:
    """Converting these in silence would drop a mask, a gradient or a device."""
    if isinstance(a, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it, or use ragged.from_padded(mask=...)")
    if hasattr(a, "with_values"):
        raise TypeError(f"{name} must be a dense array, not a RaggedArray")
    if hasattr(a, "__dlpack__") and not isinstance(a, np.ndarray | np.generic) and not is_cupy(a):
        kind = f"{type(a).__module__}.{type(a).__name__}"
        raise TypeError(f"{name} is a {kind}, not a NumPy or CuPy array; see ragged.from_dlpack")


def host_array(a: Any) -> Array:
    """Anything array-like, on the host. This waits for the device if `a` is on one."""
    if not isinstance(a, np.ndarray) and hasattr(a, "__dlpack__"):
        return move(_dlpack.to_dense(a), "cpu")
    return np.asarray(list(a) if isinstance(a, Iterator) else a)


def host_integers(a: Any, name: str) -> Array:
    """A fresh int64 copy on the host of a sequence of integers."""
    found = host_array(a)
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


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number
