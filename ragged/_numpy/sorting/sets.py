"""Set operations, item by item. Each waits once on a GPU, to learn the lengths of its result."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_of
from ragged._buffers.dtypes import require_real
from ragged._buffers.memory import require_room
from ragged._core.array import RaggedArray
from ragged._core.operands import cast, concrete
from ragged._core.public import public
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.manipulation.axes import make_ragged
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.sorting.lists import exact_operands, members
from ragged._numpy.sorting.search import isin, search
from ragged._numpy.sorting.sort import argsort, sort
from ragged._numpy.sorting.unique import as_one_item, run_starts, unique


@public(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The sorted, distinct values that are in both sets, for each item.

    Parameters
    ----------
    ar1, ar2
        Each item is flattened. Beside a ragged array, all items share a dense vector.
    assume_unique
        Ignored: the result is right either way.
    return_indices
        Also give each value's first place in `ar1`, and in `ar2`.

    Returns
    -------
    array or tuple
        `(B, K*)`, or a vector if both are dense.

    Examples
    --------
    >>> ragged.intersect1d(ragged.array([[3, 1, 3], [2]]), [1, 3, 5]).tolist()
    [[1, 3], []]
    """
    a, b, is_ragged = _as_sets(ar1, ar2)
    ordered, firsts = _sorted_set(a, may_shorten=not return_indices)
    places = search(sort(b), ordered, "equal", "ar1")
    keep = firsts & (places >= 0)
    common = ordered[keep]
    found = [common._around(cast(common._values, np.result_type(a.dtype, b.dtype)))]
    if return_indices:
        orders = argsort(a), take_along_axis(argsort(b), places, 1, check=False)
        mask, rows = concrete(keep._values), common._values.shape[0]
        for each in orders:  # Indexing would count the mask again, and wait.
            (kept,) = _primitives.compress(each._values[:, None], mask, rows=rows)
            found.append(common._around(kept[:, 0]))
    found = [each if is_ragged else each._values for each in found]
    return tuple(found) if return_indices else found[0]


@public(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    """The sorted, distinct values that are in either set, for each item.

    Parameters
    ----------
    ar1, ar2
        Each item is flattened. Beside a ragged array, all items share a dense vector.

    Returns
    -------
    array
        `(B, K*)`, or a vector if both are dense.

    Examples
    --------
    >>> ragged.union1d(ragged.array([[3, 1, 3], []]), ragged.array([[2], [7]])).tolist()
    [[1, 2, 3], [7]]
    """
    a, b, is_ragged = _as_sets(ar1, ar2)
    result = unique(concatenate([a, b], 1), axis=1)
    return result if is_ragged else result._values


@public(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The sorted, distinct values of the first set that are not in the second, for each item.

    Parameters
    ----------
    ar1, ar2
        Each item is flattened. Beside a ragged array, all items share a dense vector.
    assume_unique
        The values of `ar1` keep their order, and any repeats.

    Returns
    -------
    array
        `(B, K*)`, or a vector if both are dense.

    Examples
    --------
    >>> ragged.setdiff1d(ragged.array([[3, 1, 3], [2]]), [1, 5]).tolist()
    [[3], [2]]
    """
    a, b, is_ragged = _as_sets(ar1, ar2)
    a, firsts = (a, None) if assume_unique else _sorted_set(a)
    is_absent = isin(a, b, invert=True)
    result = a[is_absent if assume_unique else is_absent & firsts]
    return result if is_ragged else result._values


@public(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The sorted, distinct values that are in just one of two sets, for each item.

    Parameters
    ----------
    ar1, ar2
        Each item is flattened. Beside a ragged array, all items share a dense vector.
    assume_unique
        Ignored: the result is right either way.

    Returns
    -------
    array
        `(B, K*)`, or a vector if both are dense.

    Examples
    --------
    >>> ragged.setxor1d(ragged.array([[3, 1, 3], []]), [1, 5]).tolist()
    [[3, 5], [1, 5]]
    """
    a, b, is_ragged = _as_sets(ar1, ar2)
    (a, a_firsts), (b, b_firsts) = _sorted_set(a), _sorted_set(b)
    sides = (a, a_firsts, b), (b, b_firsts, a)
    keep = [firsts & (search(y, x, "equal", "a set") < 0) for x, firsts, y in sides]
    result = sort(concatenate([a, b], 1)[concatenate(keep, 1)])
    return result if is_ragged else result._values


def _as_sets(ar1: Any, ar2: Any) -> tuple[Any, Any, bool]:
    """Both as (B, L*), and whether either was ragged. If not, they have one item."""
    a, b = exact_operands((members(ar1), members(ar2)), ("ar1", "ar2"))
    for each in (a, b):
        require_real(each.dtype, "a set operation")
        concrete(each)  # Under a compiler this raises, and says why.
    if not (batches := [len(each) for each in (a, b) if isinstance(each, RaggedArray)]):
        return as_one_item(ravel(a)), as_one_item(ravel(b)), False
    return _as_items(a, batches[0]), _as_items(b, batches[0]), True


def _as_items(x: Any, items: int) -> Any:
    if x.ndim > 1 and len(x) != items:
        raise ValueError(f"one set has {items} items and the other {len(x)}; all share a vector")
    if isinstance(x, RaggedArray):
        return x if x.ndim == 2 else x.reshape(items, -1)
    size = math.prod(x.shape[1:] if x.ndim > 1 else x.shape)
    require_room("a set for each item", (items, size), x.dtype, device_of(x))
    rows = x.reshape(items if x.ndim > 1 else 1, size)
    return make_ragged(broadcast_to(rows, (items, size)), [1])


def _sorted_set(x: Any, *, may_shorten: bool = True) -> tuple[Any, Any]:
    """`x` sorted, and a mask of the first of each value.

    The host drops repeats if there are many, for fewer searches. A GPU would have to wait.
    """
    firsts = _firsts(ordered := sort(x))
    if may_shorten and x.device == "cpu" and np.count_nonzero(firsts._values) < 0.75 * x.size:
        ordered = ordered[firsts]
        return ordered, ordered._around(np.ones(ordered.size, bool))
    return ordered, firsts


def _firsts(ordered: Any) -> Any:
    values, offsets = concrete(ordered._values), concrete(ordered._segments.offsets)
    return ordered._around(run_starts(values[:, None], offsets, equal_nan=True))
