"""Any axis of any array as a batch of vectors, from which entries are picked by their places.

A *line* is one such vector. A ragged axis has a line for each of its lengths. The batch, and a
regular axis that all items treat alike, are one line. So `repeat`, `delete` and their relatives
work out places for `(lines, L*)` alone, and `Lines` moves whatever lies at those places.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._buffers.allocation import call_ufunc
from ragged._buffers.devices import device_guard, device_of, move, require_host_or_same_device
from ragged._buffers.dtypes import INT64
from ragged._buffers.inputs import UnevenLists, as_int, as_int64, host_integers, imported
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import (
    assemble,
    cast,
    concrete,
    layout_of,
    on_device,
    rewrap,
    unwrap,
    values_of,
)
from ragged._core.shape import values_axis
from ragged._numpy.creation.from_items import array
from ragged._numpy.creation.ranges import arange
from ragged._numpy.editing.room import require_room_for_sizes
from ragged._numpy.indexing.ragged_keys import check_leading_axes
from ragged._numpy.indexing.selection import Selection
from ragged._numpy.manipulation.axes import make_ragged, moveaxis
from ragged._numpy.manipulation.reshape import ravel
from ragged.kernels.interface import Array


class Lines:
    """The lines of `x` along `axis`. `given` holds the arguments that say what to pick.

    One of two axes or more has a vector for each item, or for each list of nested ones.
    """

    def __init__(self, x: Any, axis: int, *given: Any) -> None:
        depth = max((getattr(a, "ndim", 0) - 2 for a in given), default=-1)
        if depth >= axis:
            raise ValueError(f"along axis {axis}, an argument cannot have {depth + 2} axes")
        if depth >= 0:
            x = make_ragged(x, {*range(1, depth + 1), axis})
        self.x, self.axis, size = x, axis, x.shape[axis]
        levels, axes = layout_of(x)
        self._owner: Levels | None = None  # It has a row for each line of a ragged axis.
        if isinstance(size, Dim):
            self._owner = levels.upto(max(depth, size.depth))
            self.dim = self._owner.per_row(size)._at_depth(0)
            is_on_device = axis == axes[-1]  # Later ragged axes need the places on the host.
        else:
            self.dim = uniform(1, int(size))
            is_remote = any(getattr(a, "device", "cpu") != "cpu" for a in given)
            is_on_device = is_remote and not (axes and axis == 0)
        self.lengths = self.dim.lengths
        self.device = device_of(values_of(x)) if is_on_device else "cpu"

    def places(self, lengths: Array | None = None) -> RaggedArray:
        """0, 1, 2, ... in each line, up to its own length or the one given."""
        return arange(self.dim if lengths is None else Dim._owning(lengths), device=self.device)

    def each(self, numbers: Any) -> Array:
        """A result of `per_item`, as a host vector with an entry for each line."""
        if np.ndim(numbers) and self._owner is not None:
            return self._owner.spread(numbers[:, 0], 0)
        return np.full(len(self.lengths), numbers, np.int64)

    def column(self, numbers: Array) -> Array:
        """A host vector with an entry for each line, so that it broadcasts with `places`."""
        return move(numbers[:, None], self.device)

    def vectors(self, a: Any, name: str) -> RaggedArray:
        """A result of `as_argument` as `(lines, K*)`, on its own device."""
        count, owner = len(self.lengths), self._owner
        if owner is None or a.ndim < 2:
            a = assemble(ravel(a), Levels(1).below(uniform(1, a.size)), (1,))
            return a if count == 1 else a[np.zeros(count, np.int64)]  # type: ignore[no-any-return]
        if len(a) != owner.items:
            raise ValueError(f"{name} has {len(a)} items, but the array has {owner.items}")
        a, depth = make_ragged(a, range(1, a.ndim)), a.ndim - 2
        check_leading_axes(self.x, a, depth + 1)
        dim = a._layout.levels.runs(depth)._at_depth(0)
        a = assemble(a._values, Levels(dim._count).below(dim), (1,))
        return a if depth == owner.count else a[owner.spread(np.arange(len(a)), depth)]  # type: ignore[no-any-return]

    def checked(self, index: RaggedArray, spare: int = 0) -> RaggedArray:
        """`vectors` of indices, counted from the front. Each may pass the end by `spare`."""
        lengths = move(self.lengths[:, None], index.device)
        with device_guard(index._values):
            outside = ((index < -lengths) | (index >= lengths + spare))._values
            if outside.any():
                line = index._layout.levels.item_of(at := int(outside.argmax()))
                raise IndexError(
                    f"index {int(index._values[at])} is out of range for {self.name_of(line)}, "
                    f"of size {self.lengths[line]}"
                )
        return index + (index < 0) * lengths  # type: ignore[no-any-return]

    def place_in_each(self, index: Array, spare: int = 0) -> Array:
        """`checked` for one index that serves all lines, as a host vector."""
        place = int(index)
        if not -self.dim.min <= place < self.dim.min + spare:
            self.checked(self.vectors(index, "obj"), spare)
        return self.lengths + place if place < 0 else np.full(len(self.lengths), place, np.int64)

    def require_lengths(self, a: RaggedArray, name: str) -> None:
        if (unequal := a._dim.lengths != self.lengths).any():
            line = int(unequal.argmax())
            raise ValueError(
                f"{name} has {a._dim.lengths[line]} entries, but {self.name_of(line)} has "
                f"{self.lengths[line]}"
            )

    def name_of(self, line: int) -> str:
        owner = "" if self._owner is None else f" of {self._owner.name_of(line)}"
        return f"axis {self.axis}{owner}".removesuffix(",")

    def shape_with(self, lengths: Array) -> tuple[Any, ...]:
        """The shape of `x` with other lengths for its lines."""
        owner, shape = self._owner, self.x.shape
        size = int(lengths[0]) if owner is None else Dim._owning(lengths, owner.count)
        return (*shape[: self.axis], size, *shape[self.axis + 1 :])

    def require_room(self, what: str, lengths: Array, copies: int = 1) -> None:
        """For results with lines of these float `lengths`."""
        require_room_for_sizes(what, self.x, {self.axis: (lengths, self._owner)}, copies)

    def take(self, places: RaggedArray) -> Any:
        """The entries at `places`, which are `(lines, K*)` and in range."""
        return self.taker(places._dim)(on_device(places, self.device)._values)

    def taker(self, dim: Dim, *, from_end: bool = False) -> Callable[[Array], Any]:
        """`take` for flat places in lines of these lengths. `from_end` says all are negative."""
        x, owner = self.x, self._owner
        if owner is None:
            return lambda places: _take_shared(x, self.axis, cast(places, INT64))
        (levels, axes), values = x._layout, x._values
        level = axes.index(self.axis) + 1
        above = levels.upto(level - 1)
        result = above.below(dim._at_depth(owner.count))
        runs, beside = result.runs(above.count), move(np.empty(0), self.device)
        bounds = levels.upto(level).runs(above.count).offsets
        bounds = bounds.astype(np.int32) if bounds[-1] < 2**31 else bounds  # Half the traffic.
        firsts = move(bounds[1:] if from_end else bounds[:-1], self.device)
        firsts = _rows.repeat(firsts, runs._beside(beside).offsets, result.rows)

        def take(places: Array) -> Any:
            if owner is not above:  # Several rows of `above` share a line.
                starts = above.spread(dim.offsets[:-1], owner.count)
                places = _rows.copy_runs(places, _rows.Runs(runs, starts, 1))
            with device_guard(places):
                rows = call_ufunc(np.add, places, firsts)
            if level == levels.count:
                return assemble(_rows.gather(values, rows), result, axes)
            selection = Selection.resumed(levels, level, result, rows.astype(np.int64))
            selection.keep_the_rest()
            return assemble(selection.read(values), selection.levels, axes)

        return take


def is_along_rows(x: Any, axis: int) -> bool:
    """Whether each line is an item's rows, as `spliced` needs."""
    return axis == 1 and layout_of(x).axes == (1,)


def spliced(
    buffers: list[Array], pieces: list[_rows.Piece], lengths: Array, *, distinct: bool
) -> Any:
    """Items of these `lengths`, which are the sums of those of the pieces.

    Whole runs are copied far sooner than places are worked out for each of their rows.
    """
    values = _rows.spliced(buffers, pieces, dim := Dim._owning(lengths), distinct=distinct)
    return assemble(values, Levels(len(lengths)).below(dim), (1,))


def _take_shared(x: Any, axis: int, places: Array) -> Any:
    ragged = layout_of(x).axes
    if ragged and axis == 0:
        return x[places]
    inner = values_axis(axis, ragged)
    taken = _rows.gather(moveaxis(values_of(x), inner, 0), places)
    return rewrap(x, moveaxis(taken, 0, inner))


def as_argument(a: Any, name: str, x: Any) -> Any:
    """Ragged or dense bools or int64, which decide a shape and so are read now."""
    try:
        a, values = unwrap(concrete(a), name, "cpu")
    except UnevenLists:
        values = (a := array(a, device="cpu"))._values
    if values.dtype.kind not in "biu" and values.size:
        raise TypeError(f"{name} must hold integers, not {values.dtype}")
    require_host_or_same_device(values_of(x), "the array", values, name)
    with device_guard(values):
        return a if values.dtype == bool else rewrap(a, as_int64(values))


def per_item(numbers: Any, name: str, x: Any, minimum: int | None = None) -> Any:
    """An int, or a host column `(B, 1)` with one for each item."""
    if np.ndim(numbers) == 0:
        return as_int(numbers, name, minimum)
    found = imported(numbers, name)
    check_one_per_item(found.shape, name, x)
    found = host_integers(found.reshape(-1), name)
    if minimum is not None and found.size:
        as_int(found.min(), name, minimum)
    return found[:, None]


def check_one_per_item(shape: tuple[int, ...], name: str, x: Any) -> None:
    if shape not in ((x.shape[0],), (x.shape[0], 1)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {x.shape[0]} items, not of shape "
            f"{shape}"
        )
