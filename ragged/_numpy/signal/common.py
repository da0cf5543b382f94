"""What this folder's functions share. No lengths are read, so compilers can trace all of it."""

import functools
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import concatenate
from ragged._core import rows as _rows
from ragged._core.operands import on_one_device
from ragged._numpy.math.ufuncs import maximum, minimum
from ragged._primitives import dense as _dense
from ragged._primitives.formulas import fuses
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

    @functools.cached_property
    def is_first(self) -> Array:
        return self._shifted(self._nowhere, 1, True)

    @functools.cached_property
    def is_last(self) -> Array:
        return self._shifted(self._nowhere, -1, True)

    @functools.cached_property
    def first(self) -> Array:
        return self.spread(self._offsets[:-1])

    @functools.cached_property
    def own(self) -> Array:
        (positions,) = _primitives.segment_ids(self._offsets, rows=self._count, positions=True)
        return self.first + positions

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
        return self._shifted(rows, 1, 0)

    def neighbours(self, rows: Array) -> tuple[Array, Array, Array]:
        """The row before each, the row itself and the one after. Beyond an item lies junk."""
        if not fuses(rows):
            return self.previous(rows), rows, self._shifted(rows, -1, 0)
        padded = concatenate([rows[:1], rows, rows[-1:]], 0, rows.dtype)  # One copy, and not two.
        return padded[:-2], padded[1:-1], padded[2:]

    @functools.cached_property
    def _nowhere(self) -> Array:
        """False for each row. It is made from the offsets, which are in the right library."""
        return _primitives.packed(
            _dense.broadcast_to(self._offsets[:1, None] != 0, (self._count, 1))
        )

    def _shifted(self, rows: Array, by: int, fill: int) -> Array:
        options = {"by": by, "fill": np.asarray(fill, rows.dtype), "reverse": False}
        return _primitives.segment_shift(rows, self._offsets, None, **options)[0]
