"""What this folder's functions share. No lengths are read, so compilers can trace all of it."""

import functools
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._core import rows as _rows
from ragged._core.operands import on_one_device
from ragged._numpy.math.ufuncs import maximum, minimum
from ragged.kernels.interface import Array


def beside_numbers(operands: dict[str, Any]) -> list[Any]:
    """`on_one_device`, except that Python's real numbers stay as they are."""
    arrays = {name: a for name, a in operands.items() if type(a) not in (bool, int, float)}
    placed = dict(zip(arrays, on_one_device(arrays.values(), arrays), strict=True))
    return list((operands | placed).values())


def listed(numbers: Any) -> list[Any]:
    """One number or several, as a list."""
    return list(numbers) if np.iterable(numbers) else [numbers]


class Places:
    """For each of `rows`: its `own` number, and those of its item's `first` and `last` rows."""

    def __init__(self, rows: Array, offsets: Array) -> None:
        self._offsets, self._count = offsets, rows.shape[0]
        (self._positions,) = _primitives.segment_ids(offsets, rows=self._count, positions=True)
        self.is_first = (self._positions == 0)[:, None]

    @functools.cached_property
    def first(self) -> Array:
        return self.spread(self._offsets[:-1])

    @functools.cached_property
    def own(self) -> Array:
        return self.first + self._positions

    @property
    def last(self) -> Array:
        return self.spread(self._offsets[1:]) - 1

    def spread(self, per_item: Array) -> Array:
        return _rows.repeat(per_item, self._offsets, self._count)

    def before(self, numbers: Array) -> Any:
        """The rows before these. The first row of an item stands for the one that it lacks."""
        return maximum(numbers - 1, self.first)

    def after(self, numbers: Array) -> Any:
        return minimum(numbers + 1, self.last)

    def previous(self, rows: Array) -> Array:
        """Zeros stand before the first row of an item."""
        options = {"by": 1, "fill": np.zeros((), rows.dtype), "reverse": False}
        return _primitives.segment_shift(rows, self._offsets, None, **options)[0]
