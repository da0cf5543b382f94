"""Turn the innermost of nested Python lists into one array, quickly where they are plain."""

import functools
import itertools
import marshal
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.allocation import concatenate
from ragged._buffers.dtypes import FLOAT64, INT64, DType, is_float, is_supported
from ragged.kernels.interface import Array

_CHUNK = 8192  # Numbers at a time, so that each is still in the cache when it is read again.
# Version 2 of marshal writes a list as a header, then a tag and the bytes of each number. That
# checks types and converts in one pass, in half the time that NumPy or a loop over types takes.
_MARSHAL_VERSION, _HEADER = 2, 5
_RECORDS = {
    float: (b"g", np.dtype([("tag", "S1"), ("number", "<f8")]), FLOAT64),
    int: (b"i", np.dtype([("tag", "S1"), ("number", "<i4")]), INT64),
}


def is_number(a: Any) -> bool:
    if isinstance(a, numbers.Complex | np.bool_):
        return True
    if isinstance(a, np.ndarray) and type(a) is not np.ndarray:  # Such as `np.ma.masked`.
        return False
    is_scalar = isinstance(a, np.generic) or (hasattr(a, "__dlpack__") and a.shape == ())
    return is_scalar and is_supported(a.dtype.newbyteorder("="))


def join_numbers(lists: Sequence[Any], offsets: Array, dtype: DType | None) -> Array | None:
    """The numbers in `lists`, which start at `offsets`. None if one is no number, or too large.

    None of the lists may be an array, for which `+=` would add.
    """
    # Each chunk starts with a list that holds a number.
    firsts = np.searchsorted(offsets, np.arange(0, offsets[-1], _CHUNK), side="right") - 1
    cuts = np.unique(firsts).tolist()
    chunks: list[Array] = []
    for start, stop in itertools.pairwise([*cuts, len(lists)]):
        flat: list[Any] = functools.reduce(operator.iadd, lists[start:stop], [])
        if (chunk := convert(flat, dtype)) is None:
            return None
        chunks.append(chunk)
    if not chunks:
        return np.empty(0, dtype)
    common = np.result_type(*{chunk.dtype for chunk in chunks})
    return concatenate(chunks, 0, common)


def convert(flat: list[Any], dtype: DType | None) -> Array | None:
    """A list of numbers as an array. None if one is no number, or does not fit the dtype."""
    found = _of_one_plain_type(flat)
    if found is not None and (dtype is None or is_float(dtype) or dtype == found.dtype):
        return found if dtype is None else found.astype(dtype, copy=False)
    if found is None and not set(map(type, flat)) <= {bool, int, float}:
        if not all(map(is_number, flat)):
            return None
        flat = [_scalar(number, dtype) for number in flat]
    try:
        found = np.array(flat, dtype)
    except (OverflowError, TypeError, ValueError):
        return None
    return found if is_supported(found.dtype) else None


def _scalar(number: Any, dtype: DType | None) -> Any:
    if hasattr(number, "__dlpack__"):
        number = number.dtype.type(number.item())
    # NumPy checks that a Python number fits a dtype, but lets its own scalars wrap.
    return number.item() if dtype is not None and isinstance(number, np.generic) else number


def _of_one_plain_type(flat: list[Any]) -> Array | None:
    if type(flat[0]) not in _RECORDS:
        return None
    tag, record, dtype = _RECORDS[type(flat[0])]
    try:
        data = marshal.dumps(flat, _MARSHAL_VERSION)
    except ValueError:
        return None
    if data[_HEADER :: record.itemsize] != tag * len(flat):
        return None
    return np.frombuffer(data, record, offset=_HEADER)["number"].astype(dtype)
