"""NumPy's names for joins, splits and flips along fixed axes. Axis 0 is the batch, as ever."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._core.operands import unwrap
from ragged._core.public import public
from ragged._core.shape import normalize_axes, normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.axes import expand_dims, moveaxis
from ragged._numpy.manipulation.joining import as_parts, concatenate, split
from ragged._numpy.math.scans import flip

# For each wanted number of axes, where an array with fewer gets new ones.
_NEW_AXES: dict[int, list[tuple[int, ...]]] = {
    1: [(0,)],
    2: [(0, 1), (0,)],
    3: [(0, 1, 2), (0, 2), (2,)],
}


def _at_least(ndim: int, x: Any) -> Any:
    a, _ = unwrap(x)
    return expand_dims(a, _NEW_AXES[ndim][a.ndim]) if a.ndim < ndim else a


def _each_at_least(ndim: int, arrays: Sequence[Any]) -> Any:
    found = tuple(_at_least(ndim, a) for a in arrays)
    return found[0] if len(found) == 1 else found


@public(np.atleast_1d)
def atleast_1d(*arrays: Any) -> Any:
    """Each array with one axis or more, as in `numpy.atleast_1d`."""
    return _each_at_least(1, arrays)


@public(np.atleast_2d)
def atleast_2d(*arrays: Any) -> Any:
    """Each array with two axes or more, as in `numpy.atleast_2d`."""
    return _each_at_least(2, arrays)


@public(np.atleast_3d)
def atleast_3d(*arrays: Any) -> Any:
    """Each array with three axes or more, as in `numpy.atleast_3d`."""
    return _each_at_least(3, arrays)


@public(np.vstack, iterates=True)
def vstack(arrays: Iterable[Any], *, dtype: Any = None) -> Any:
    """Arrays joined along axis 0, the batch, as in `numpy.vstack`."""
    return concatenate([_at_least(2, a) for a in as_parts(arrays)], 0, dtype=dtype)


@public(np.hstack, iterates=True)
def hstack(arrays: Iterable[Any], *, dtype: Any = None) -> Any:
    """Arrays joined along axis 1, so item by item, as in `numpy.hstack`."""
    parts = [_at_least(1, a) for a in as_parts(arrays)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@public(np.dstack, iterates=True)
def dstack(arrays: Iterable[Any]) -> Any:
    """Arrays joined along axis 2, which `(B, L*)` gains, as in `numpy.dstack`."""
    return concatenate([_at_least(3, a) for a in as_parts(arrays)], 2)


@public(np.column_stack, iterates=True)
def column_stack(arrays: Iterable[Any]) -> Any:
    """Arrays joined along axis 1, with a vector as a column, as in `numpy.column_stack`."""
    return concatenate([a if a.ndim > 1 else a.reshape(-1, 1) for a in as_parts(arrays)], 1)


@public(np.vsplit, by_first=True)
def vsplit(x: Operand[Kind], indices_or_sections: Any) -> list[Kind]:
    """Consecutive slices of axis 0, the batch, as in `numpy.vsplit`."""
    return split(_with_axes(x, 2, "vsplit"), indices_or_sections, 0)


@public(np.hsplit, by_first=True)
def hsplit(x: Operand[Kind], indices_or_sections: Any) -> list[Kind]:
    """Consecutive slices of axis 1, as in `numpy.hsplit`."""
    a = _with_axes(x, 1, "hsplit")
    return split(a, indices_or_sections, int(a.ndim > 1))


@public(np.dsplit, by_first=True)
def dsplit(x: Operand[Kind], indices_or_sections: Any) -> list[Kind]:
    """Consecutive slices of axis 2, as in `numpy.dsplit`."""
    return split(_with_axes(x, 3, "dsplit"), indices_or_sections, 2)


@public(np.flipud)
def flipud(x: Operand[Kind]) -> Kind:
    """Axis 0, the batch, in reverse order, as in `numpy.flipud`."""
    return flip(x, 0)


@public(np.fliplr)
def fliplr(x: Operand[Kind]) -> Kind:
    """Axis 1 in reverse order, as in `numpy.fliplr`."""
    return flip(x, 1)


@public(np.rot90, by_first=True)
def rot90(x: Operand[Kind], k: int = 1, axes: Sequence[int] = (0, 1)) -> Kind:
    """Quarter turns, for which a batch of images needs `axes=(1, 2)`, as in `numpy.rot90`."""
    a, turns = unwrap(x)[0], as_int(k, "k") % 4
    if len(plane := normalize_axes(axes, a.ndim)) != 2:
        raise ValueError(f"rot90 needs two axes, not {axes}")
    a = flip(a, [(), plane[1:], plane, plane[:1]][turns])
    return a.swapaxes(*plane) if turns % 2 else a  # type: ignore[no-any-return]


@public(np.rollaxis, by_first=True)
def rollaxis(x: Operand[Kind], axis: int, start: int = 0) -> Kind:
    """An axis moved to stand before axis `start`, as in `numpy.rollaxis`."""
    a, _ = unwrap(x)
    axis, start = (
        normalize_axis(axis, a.ndim),
        start if start == a.ndim else normalize_axis(start, a.ndim),
    )
    return moveaxis(a, axis, start - (axis < start))  # type: ignore[no-any-return]


def _with_axes(x: Any, least: int, function: str) -> Any:
    a, _ = unwrap(x)
    if a.ndim < least:
        raise ValueError(f"{function} needs {least} or more axes, not shape {a.shape}")
    return a
