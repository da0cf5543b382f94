"""Share items among parts, so that each has about as much work."""

import heapq
from typing import Any, Literal, SupportsIndex

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, Int64Array
from ragged.kernels.interface import Array


def balanced_split(
    x: Any, parts: SupportsIndex, cost: Literal["rows", "attention"] = "rows"
) -> list[Int64Array]:
    """Share items among parts, so that each part has about as much work.

    The costliest part is within 4/3 of the best that is possible, and no part is empty unless there
    are fewer items than parts.

    Parameters
    ----------
    x
        A ragged array, a `Dim`, or the number of rows of each item.
    parts
        How many parts to make.
    cost : "rows" or "attention"
        An item costs its rows, or for "attention" their square.

    Returns
    -------
    list of arrays
        For each part, the ascending indices of its items: int64, on the host.

    Examples
    --------
    >>> ragged.balanced_split(ragged.arange([5, 1, 3, 3]), 2)
    [array([0, 1]), array([2, 3])]
    """
    costs, parts = costs_of(rows_of(x), cost), as_int(parts, "parts", 1)
    owners = np.empty(len(costs), np.int64)
    order = np.argsort(-costs, kind="stable")
    # Greedy: the costliest item left joins the cheapest part. Ties go to the one with fewest items.
    loads, chosen = [(0.0, 0, part) for part in range(min(parts, len(costs)))], []
    for amount in costs[order].tolist():
        load, count, part = loads[0]
        heapq.heapreplace(loads, (load + amount, count + 1, part))
        chosen.append(part)
    owners[order] = chosen
    ends = np.bincount(owners, minlength=parts).cumsum()
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def rows_of(x: Any) -> Array:
    """How many rows of `values` each item has."""
    if isinstance(x, RaggedArray):
        return x._full_layout().levels.runs(0).lengths
    return (x if isinstance(x, Dim) else Dim(x)).lengths


def costs_of(rows: Array, cost: str) -> Array:
    if cost not in ("rows", "attention"):
        raise ValueError(f"cost must be 'rows' or 'attention', not {cost!r}")
    return rows.astype(np.float64) ** (2 if cost == "attention" else 1)
