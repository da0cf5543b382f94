"""Sorting by several keys."""

import itertools
from typing import Any

import numpy as np

from ragged._core.array import RaggedArray
from ragged._core.operands import on_one_device, primal
from ragged._core.public import public
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.manipulation.broadcasting import broadcast_shape, fitted
from ragged._numpy.sorting.sort import argsort


@public(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    """The indices, within each item, that sort by the last key, then by the one before, and so on.

    Parameters
    ----------
    keys
        A tuple of ragged or dense arrays that broadcast together. NaN is last.
    axis
        The axis to sort along.

    Returns
    -------
    array
        int64, in the shape of the keys. Ties keep their order.

    Examples
    --------
    >>> hour, day = ragged.array([[9, 7, 8], [5]]), ragged.array([[1, 2, 1], [3]])
    >>> ragged.lexsort((hour, day)).tolist()
    [[2, 0, 1], [0]]
    """
    if isinstance(keys, RaggedArray):
        raise TypeError("keys must be a tuple of arrays; for a single key use argsort")
    arrays = [primal(key) for key in on_one_device(keys, itertools.repeat("a key"))]
    if not arrays:
        raise TypeError("lexsort needs at least one key")
    shape = broadcast_shape(arrays)
    order = argsort(fitted(arrays[0], shape), axis)
    for key in arrays[1:]:
        moved = take_along_axis(fitted(key, shape), order, axis, check=False)
        order = take_along_axis(order, argsort(moved, axis), axis, check=False)
    return order
