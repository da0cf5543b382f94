"""What this folder's functions share. No lengths are read, so compilers can trace all of it."""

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
        (positions,) = _primitives.segment_ids(offsets, rows=self._count, positions=True)
        self.first = self.spread(offsets[:-1])
        self.own = self.first + positions
        self.is_first = (positions == 0)[:, None]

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
        return _rows.gather(rows, self.before(self.own))
