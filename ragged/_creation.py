"""Ragged arrays around buffers that exist already."""

from typing import Any

import numpy as np

from ragged import _dlpack
from ragged._array import RaggedArray
from ragged._devices import entered
from ragged._dim import Dim
from ragged._inputs import as_dense, host_integers, imported
from ragged._shape import several_ragged_axes, shape_around
from ragged.kernels.interface import Array


def from_lengths(values: Any, lengths: Any) -> RaggedArray:
    """Cut the rows of `values` into items of these lengths, without a copy.

    `lengths` may be another array's `Dim`, which saves checking and uploading them again.

    >>> ragged.from_lengths(np.arange(5), [3, 0, 2]).tolist()
    [[0, 1, 2], [], [3, 4]]
    """
    values = _rows(values)
    return RaggedArray(values, shape_around(values.shape, as_dim(lengths), 1))


def _rows(values: Any) -> Array:
    if isinstance(values, RaggedArray):
        raise several_ragged_axes("ragged values would add a ragged axis")
    values = as_dense(values, "values")
    if values.ndim == 0:
        raise ValueError("values must have at least one axis")
    return values


def as_dim(lengths: Any) -> Dim:
    if isinstance(lengths, Dim):
        return lengths
    lengths = imported(lengths)
    if lengths.ndim == 2 and lengths.shape[1] > 1:
        raise several_ragged_axes(f"lengths of shape {lengths.shape} describe several axes")
    return Dim(lengths[:, 0] if lengths.shape[1:] == (1,) else lengths)


def from_offsets(values: Any, offsets: Any) -> RaggedArray:
    """Make item i of rows `offsets[i]` to `offsets[i + 1]`, without a copy.

    Rows before the first offset and after the last are left out.

    >>> ragged.from_offsets(np.arange(6), [2, 3, 5]).tolist()
    [[2], [3, 4]]
    """
    values = _rows(values)
    offsets = host_integers(offsets, "offsets")
    if offsets.size == 0:
        raise ValueError("offsets needs one entry more than there are items, so at least one")
    falls = np.concatenate([[False], offsets[1:] < offsets[:-1]])
    wrong = falls | (offsets < 0) | (offsets > len(values))
    if wrong.any():
        at = int(wrong.argmax())
        cause = (
            f"below the {offsets[at - 1]} before it, so item {at - 1} would have a negative length"
            if falls[at]
            else f"outside the {len(values)} rows of values"
        )
        raise ValueError(f"the offset at position {at} is {offsets[at]}, {cause}")
    return from_lengths(values[int(offsets[0]) : int(offsets[-1])], np.diff(offsets))


def from_dense(a: Any) -> RaggedArray:
    """A (B, L, ...) array as B items of length L; not a copy unless its strides force one.

    >>> ragged.from_dense(np.zeros((2, 3, 4))).shape
    (2, Dim([3, 3]), 4)
    """
    a = as_dense(a, "the array")
    if a.ndim < 2:
        raise ValueError(f"from_dense needs a batch axis and a length axis, not shape {a.shape}")
    items, length, *features = a.shape
    with entered(a):
        return from_lengths(a.reshape(items * length, *features), np.full(items, length))


def from_dlpack(values: Any, offsets: Any) -> RaggedArray:
    """`from_offsets` on the memory of any DLPack producers, such as torch or JAX arrays.

    The result's values are a NumPy or CuPy view of that memory, which they keep alive.
    """
    return from_offsets(_dlpack.to_dense(values), offsets)
