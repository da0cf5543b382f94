"""The lower and the upper triangle of each item's matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard
from ragged._buffers.inputs import as_int
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.levels import Levels
from ragged._core.operands import assemble, layout_of, primal, unwrap, values_of
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.math.logic import where
from ragged.kernels.interface import Array


@public(np.tril)
def tril(x: Operand[Kind], k: int = 0) -> Kind:
    """Zeros above diagonal `k` of the last two axes, as in `numpy.tril`."""
    a, k = _as_matrices(x), as_diagonal(k)
    with device_guard(values_of(a)):
        return where(diagonal_mask(a, lambda d: d <= k), a, a.dtype.type(0))  # type: ignore[no-any-return]


@public(np.triu)
def triu(x: Operand[Kind], k: int = 0) -> Kind:
    """Zeros below diagonal `k` of the last two axes, as in `numpy.triu`."""
    a, k = _as_matrices(x), as_diagonal(k)
    with device_guard(values_of(a)):
        return where(diagonal_mask(a, lambda d: d >= k), a, a.dtype.type(0))  # type: ignore[no-any-return]


def as_diagonal(k: Any) -> int:
    """The number of a diagonal, within int64. No matrix reaches those that this changes."""
    return max(-(2**62), min(as_int(k, "k"), 2**62))


def diagonal_mask(x: Any, rule: Callable[[Any], Any]) -> Any:
    """`rule` of each element's column less its row, in a shape that broadcasts to `x`."""
    (levels, ragged), values = layout_of(x), primal(values_of(x))
    if ragged[-2:] != (x.ndim - 2, x.ndim - 1) or any(dim._is_abstract for dim in levels.dims):
        return rule(places_along(x, x.ndim - 1) - places_along(x, x.ndim - 2))
    mask = by_diagonal(levels, values, rule)
    return assemble(mask.reshape(levels.rows, *[1] * (values.ndim - 1)), levels, ragged)


def by_diagonal(levels: Levels, beside: Array, rule: Callable[[Array], Array]) -> Array:
    """`rule` of each row's place along the last level, less its place along the one before.

    The rule meets each diagonal once. Every row of a matrix is a window onto those results.
    """
    heights = levels.upto(levels.count - 1).runs(levels.count - 2)
    widths = levels.runs(levels.count - 1)
    diagonals = _primitives.even_offsets(beside, heights.max + widths.max, 1) - heights.max
    starts = heights.max - _rows.number_rows(heights, beside, positions=True)
    return _rows.copy_runs(rule(diagonals), _rows.Runs(widths, starts, 1))


def places_along(x: Any, axis: int) -> Any:
    """Each element's index along `axis`, in a shape that broadcasts to `x`."""
    (levels, ragged), values = layout_of(x), primal(values_of(x))
    if axis in ragged:
        places = x.positions(axis)._values
        return assemble(places.reshape(places.shape[0], *[1] * (values.ndim - 1)), levels, ragged)
    places = _primitives.even_offsets(values, x.shape[axis], 1)[:-1]
    return places.reshape([size if other == axis else 1 for other, size in enumerate(x.shape)])


def _as_matrices(x: Any) -> Any:
    a, _ = unwrap(x)
    if a.ndim == 0:
        raise ValueError("a triangle needs at least one axis")
    return a if isinstance(a, RaggedArray) or a.ndim > 1 else broadcast_to(a, a.shape * 2)
