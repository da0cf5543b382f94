"""The dtypes a ragged array can hold, and scalars that must fit them."""

import functools
import numbers
from typing import Any, TypeAlias

import numpy as np

from ragged._buffers.devices import is_dense
from ragged.kernels.interface import Array

DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT64: DType = np.dtype(np.int64)
_NUMPY_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")


def bfloat16() -> DType:
    import ml_dtypes  # Takes most of a second, so only those who use bfloat16 pay for it.

    found: DType = np.dtype(ml_dtypes.bfloat16)
    return found


@functools.lru_cache(maxsize=64)
def is_half(dtype: DType) -> bool:
    return dtype.name in ("float16", "bfloat16")


@functools.lru_cache(maxsize=64)
def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_half(dtype)


@functools.lru_cache(maxsize=64)
def is_supported(dtype: DType) -> bool:
    return dtype in _NUMPY_DTYPES or (is_half(dtype) and dtype.isnative)


def check_dtype(dtype: Any, name: str = "dtype") -> DType:
    """`dtype` in native byte order, if it is one that the library supports."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    by_name = isinstance(dtype, str) and dtype == "bfloat16"
    parsed: DType = bfloat16() if by_name else np.dtype(dtype)
    if not parsed.isnative:
        parsed = parsed.newbyteorder("=")
    if not is_supported(parsed):
        raise TypeError(
            f"{name} must be bool, an integer, float16, bfloat16, float32, float64, complex64 or "
            f"complex128, not {parsed}"
        )
    return parsed


def require_real(dtype: DType, function: str) -> None:
    if dtype.kind == "c":
        is_linear = function in ("sum", "mean", "cumsum")
        advice = "apply it to x.real and to x.imag" if is_linear else "it needs real numbers"
        raise TypeError(f"{function} does not take {dtype}; {advice}")


def floating(dtype: DType) -> DType:
    """The dtype of a fractional result: floats keep theirs, bools and integers give float64."""
    return dtype if is_float(dtype) else FLOAT64


@functools.lru_cache(maxsize=64)
def wide_dtype(dtype: DType) -> DType:
    """float32 for halves."""
    return FLOAT32 if is_half(dtype) else dtype


def accumulator(dtype: DType) -> DType:
    """The dtype of a sum or a product: floats keep theirs, bools and integers take 64 bits."""
    return dtype if is_float(dtype) else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def scalar_of(value: Any, dtype: DType, name: str) -> Array:
    """`value` as a 0-d host array. Floats may round; nothing may wrap, overflow or be cut off."""
    if isinstance(value, np.generic) or (is_dense(value) and value.ndim == 0):
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    scalar = _fitting_scalar(value, dtype)
    if scalar is None:
        raise ValueError(f"{name}={value!r} does not fit in {dtype}")
    return scalar


def _fitting_scalar(number: Any, dtype: DType) -> Array | None:
    if type(number) is int and 0 <= number <= 1:  # The usual fill, which every dtype holds.
        return np.array(number, dtype)
    try:
        if dtype.kind in "biu":
            scalar = np.array(int(number), dtype)
            return scalar if scalar.item() == number else None
        wide = complex(number) if dtype.kind == "c" else float(number)
        with np.errstate(all="ignore"):
            scalar = np.array(wide, dtype)
        return scalar if np.isfinite(scalar) or not np.isfinite(wide) else None
    except (OverflowError, TypeError, ValueError):
        return None
