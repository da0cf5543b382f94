"""Finding values among sorted keys, among bins and in sets."""

from typing import Any, Literal

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import aligned
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import require_real
from ragged._core.array import RaggedArray
from ragged._core.operands import (
    as_scalar,
    has_shape,
    is_array,
    on_device,
    on_one_device,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.math.logic import where
from ragged._numpy.sorting.lists import (
    Lists,
    checked,
    exact_operands,
    members,
    queries_for,
    unrounded,
)
from ragged._primitives.reduce import segment_sum
from ragged.kernels.interface import Side


@public(np.searchsorted)
def searchsorted(
    a: Any, v: Any, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Any:
    """The indices at which values would be inserted into sorted lists.

    Numbers of different dtypes are compared exactly, and NaN is last.

    Parameters
    ----------
    a : (B, L*), (B, M) or (M,)
        Sorted along its last axis. All of `v` is looked up in a dense vector.
    v
        Item i is looked up in item i of `a`. All items share a scalar or a dense vector, so give
        one value for each item as `(B, 1)`.
    side
        With "left" a value goes before the keys that equal it, and with "right" after them.
    sorter
        The `argsort` of an `a` that is not sorted. Checking it costs one wait on a GPU.

    Returns
    -------
    array
        int64, in the shape of `v`. A shared `v` gains the leading axes of `a`.

    Examples
    --------
    >>> times = ragged.array([[1, 4, 9], [2, 3]])
    >>> ragged.searchsorted(times, ragged.array([[4, 10], [0]]), "right").tolist()
    [[2, 3], [0]]
    >>> ragged.searchsorted(times, 4)
    array([1, 2])
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    a, v = map(primal, exact_operands((a, v), ("a", "v")))
    require_lists(a, "a")
    if sorter is not None:
        a, sorter = on_one_device((a, sorter), ("a", "sorter"))
        if not has_shape(sorter, a.shape):
            raise ValueError(f"sorter must have the shape of a, {a.shape}, not {sorter.shape}")
        a = take_along_axis(a, sorter, -1)
    return as_scalar(search(a, v, side, "v"))


@public(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The number of the bin that each element falls in.

    Parameters
    ----------
    x
        A ragged or a dense array.
    bins : (M,), (B, M) or (B, M*)
        Edges that rise or fall, for all items or for each. Checking that costs one wait if they are
        on a GPU.
    right
        Whether a bin holds its upper edge, rather than its lower one.

    Returns
    -------
    array
        int64, in the shape of `x`.

    Examples
    --------
    >>> ragged.digitize(ragged.array([[0.5, 7.0], [2.0]]), [1, 2, 5]).tolist()
    [[0, 3], [2]]
    """
    x, bins = map(primal, with_bins(x, bins))
    require_lists(bins, "bins")
    edges, device = Lists(bins, bins.ndim - 1), device_of(values_of(x))
    with device_guard(edges.values):
        rises, falls = in_order(edges, descending=False), in_order(edges, descending=True)
        # Falling bins are numbered from their other end. Rising ones have 0 here.
        totals = (edges.offsets[1:] - edges.offsets[:-1]) * ~rises
        totals = checked(totals, rises | falls, "bins must rise or fall throughout")
        keys = [on_device(a, device) for a in (edges.sorted(), edges.offsets)]
    queries = queries_for(bins, bins.ndim - 1, x, "x")
    with device_guard(queries.values):
        places = queries.places(keys[0], keys[1], "left" if right else "right")
        totals = queries.spread(on_device(totals, device))
        return as_scalar(queries.restore(where(totals > 0, totals - places, places)))


@public(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    """Whether each element is among some others.

    Numbers of different dtypes are compared exactly, and NaN equals nothing.

    Parameters
    ----------
    element
        A ragged or a dense array.
    test_elements
        One set, in any shape. If it is ragged, each item is the set for that item of `element`, and
        all items share an `element` that is a scalar or a dense vector.
    assume_unique, kind
        Ignored: they only choose NumPy's method.
    invert
        Ask whether each is absent instead.

    Returns
    -------
    array
        Bools in the shape of `element`. A shared `element` gains the batch axis.

    Examples
    --------
    >>> x = ragged.array([[1, 2, 3], [1, 5]])
    >>> ragged.isin(x, [1, 3]).tolist()
    [[True, False, True], [True, False]]
    >>> ragged.isin(x, ragged.array([[2], [5, 1]])).tolist()
    [[False, True, False], [True, True]]
    """
    operands = element, members(test_elements)
    x, test = map(primal, exact_operands(operands, ("element", "test_elements")))
    require_real(test.dtype, "isin")
    count = int(isinstance(test, RaggedArray))
    keys, queries = Lists(test, count), queries_for(test, count, x, "element")
    with device_guard(queries.values):
        places = queries.places(keys.sorted(), keys.offsets, "equal")
        return queries.restore(aligned(places < 0 if invert else places >= 0))


def search(keys: Any, queries: Any, side: Side, name: str) -> Any:
    """`searchsorted` of checked arrays."""
    lists, asked = Lists(keys, keys.ndim - 1), queries_for(keys, keys.ndim - 1, queries, name)
    return asked.restore(asked.places(lists.values, lists.offsets, side))


def require_lists(a: Any, name: str) -> None:
    require_real(a.dtype, "searching")
    if a.ndim == 0:
        raise ValueError(f"{name} must have at least one axis")


def with_bins(x: Any, bins: Any) -> list[Any]:
    """Checked arrays. Bins that are Python data stay on the host, where checks need no wait."""
    if is_array(bins):
        return exact_operands((x, bins), ("x", "bins"))
    return [unrounded(x, unwrap(x)[0]), unrounded(bins, unwrap(bins, "bins", "cpu")[0])]


def in_order(lists: Lists, *, descending: bool) -> Any:
    """For each list, whether a stable sort would leave it as it is."""
    rows = lists.values.shape[0]
    (positions,) = _primitives.segment_ids(lists.offsets, rows=rows, positions=True)
    moved = abs(lists.sorted(indices=True, descending=descending) - positions)
    return segment_sum(moved[:, None], lists.offsets)[:, 0] == 0
