"""The dtypes a ragged array can hold, and scalars that must fit them."""

import numbers
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ragged._devices import is_dense, move
from ragged.kernels.interface import Array

DType: TypeAlias = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
HALVES = frozenset({np.dtype(np.float16), BFLOAT16})
FLOATS = HALVES | {np.dtype(np.float32), np.dtype(np.float64)}
_SUPPORTED = FLOATS | {np.dtype(code) for code in "?bBhHiIlLqQFD"}


def check_dtype(dtype: Any, name: str = "dtype") -> DType:
    """`dtype` in native byte order, if it is one that the library supports."""
    parsed: DType = np.dtype(dtype)
    if not parsed.isnative:
        parsed = parsed.newbyteorder("=")
    if parsed not in _SUPPORTED:
        raise TypeError(
            f"{name} must be bool, an integer, float16, bfloat16, float32, float64, complex64 or "
            f"complex128, not {parsed}"
        )
    return parsed


def require_real(dtype: DType, function: str) -> None:
    if dtype.kind == "c":
        raise TypeError(
            f"{function} does not take {dtype}; apply it to the real and imaginary parts"
        )


def floating(dtype: DType) -> DType:
    """The dtype of a fractional result: floats keep theirs, bools and integers give float64."""
    return dtype if dtype in FLOATS else np.dtype(np.float64)


def scalar_of(value: Any, dtype: DType, name: str) -> Array:
    """`value` as a 0-d host array. Floats may round; nothing may wrap, overflow or be cut off."""
    if isinstance(value, np.generic) or (is_dense(value) and value.ndim == 0):
        value = move(value, "cpu").item()
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        with np.errstate(all="ignore"):
            if dtype.kind in "biu":
                scalar = np.array(int(value), dtype)  # type: ignore[call-overload]
                fits = scalar.item() == value
            else:
                wide = complex(value) if dtype.kind == "c" else float(value)  # type: ignore[arg-type]
                scalar = np.array(wide, dtype)
                fits = np.isfinite(scalar) or not np.isfinite(wide)
    except (OverflowError, TypeError, ValueError):
        fits = False
    if not fits:
        raise ValueError(f"{name}={value!r} does not fit in {dtype}")
    return scalar
