"""All pairs, triples and so on of the entries of each item.

Count places from the end of an item, as -L to -1. In itertools' order, the combinations of a short
item are then the last ones of any longer item. So one table, made for the longest, serves all.
"""

import math
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, host_kernels, move
from ragged._buffers.inputs import as_int
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, is_abstract, unwrap
from ragged._core.public import public
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.editing.lines import Lines, is_along_rows
from ragged._primitives import dense as _dense
from ragged._primitives.base import packed
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array

# Rows after the table. The CPU copies 64 bytes at a time, and slowly where it cannot read as many.
_SPARE = 64


@public(by_first=True)
def combinations(x: Operand[Kind], n: int = 2, *, axis: int = 1) -> tuple[Kind, ...]:
    """Every way to choose `n` entries of each item, in the order of `itertools.combinations`.

    Parameters
    ----------
    x : (B, L*, ...)
        A ragged or a dense array.
    n
        How many entries each combination has.
    axis
        The axis to choose along.

    Returns
    -------
    tuple of arrays : (B, C*, ...)
        The first entry of each combination, the second, and so on: `n` arrays of one shape. An item
        with fewer than `n` entries has none.

    Examples
    --------
    >>> first, second = ragged.combinations(ragged.array([[1, 2, 3], [4], [5, 6]]))
    >>> first.tolist(), second.tolist()
    ([[1, 1, 2], [], [5]], [[2, 3, 3], [], [6]])
    """
    a, values = unwrap(x)
    n, lines = as_int(n, "n", 1), Lines(a, normalize_axis(axis, a.ndim))
    if n == 1:
        with device_guard(values):
            return (a.copy(),)
    estimates = _estimates(lines.dim.max, n)
    # No item grows more than the longest.
    growth = n * float(estimates[-1]) / max(lines.dim.max, 1)
    if is_abstract(a) or not 0 < growth * values.size * values.dtype.itemsize < 2**30:
        lines.require_room("combinations", estimates[lines.lengths], n)
    table, counts = _table(lines.dim.max, n, lines.device)
    dim = Dim._owning(counts[lines.lengths])
    if is_along_rows(a, lines.axis) and _has_host_scalars(values):
        return tuple(_picked(a, table[:, member], dim) for member in range(n))
    tails, take = _rows.Runs(dim, len(table) - dim.lengths, 1), lines.taker(dim, from_end=True)
    with device_guard(table):
        (table,) = _dense.concatenate(
            table, move(np.zeros((_SPARE, n), table.dtype), lines.device), axis=0
        )
        return tuple(take(_rows.copy_runs(table[:, member], tails)) for member in range(n))


def _has_host_scalars(values: Array) -> bool:
    is_vector = type(values) is np.ndarray and values.ndim == 1
    return is_vector and values.itemsize in (2, 4, 8) and len(values) < 2**31


def _picked(x: Any, places: Array, dim: Dim) -> Any:
    """One member, in one pass. A row number for each result would weigh as much as the result."""
    values, out = packed(x._values), allocate((dim._total,), x.dtype)
    host_kernels().pick_tails(values, x._dim.offsets, places, dim.offsets, out)
    return assemble(out, Levels(len(x)).below(dim), (1,))


def _estimates(longest: int, n: int) -> Array:
    """In floats, how many combinations each length from 0 to `longest` has."""
    lengths = np.arange(n, longest + 1)
    ratios = np.where(lengths > n, lengths / np.maximum(lengths - n, 1), 1)
    with np.errstate(over="ignore"):
        return np.concatenate([np.zeros(min(n, longest + 1)), np.cumprod(ratios)])


def _table(longest: int, n: int, device: str) -> tuple[Array, Array]:
    """The places (C, n) for the longest item, and how many combinations each length has.

    Each step puts one more member in front: every choice of it, with the tail that can follow it.
    """
    choices = max(longest - n + 1, 0)
    dtype = np.min_scalar_type(-longest - 1)  # Narrow places are quicker to copy.
    require_room("the places of combinations", (math.comb(longest, n), n), dtype, device)
    last = move(np.arange(-choices, 0, dtype=dtype)[:, None], device)
    table, counts = last, np.arange(1, choices + 1)
    with device_guard(last):
        for members in range(1, n):
            dim = Dim._owning(counts[::-1].copy())
            first = _rows.repeat(last - members, dim._beside(last).offsets, dim._total)
            rest = _rows.copy_runs(table, _rows.Runs(dim, len(table) - dim.lengths, 1))
            table, counts = _dense.concatenate(first, rest, axis=1)[0], counts.cumsum()
    return table, np.concatenate([np.zeros(longest + 1 - choices, np.int64), counts])
