"""The methods that only RaggedArray has."""

from functools import partial
from typing import Any, SupportsIndex

import numpy as np

from ragged._buffers.boundary import RaggedBase, bridge_among, bridge_of, bridged, bridged_method
from ragged._buffers.devices import device_guard
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import assemble_ragged
from ragged._core.shape import normalize_axis, swapped_order, unpack_varargs
from ragged._numpy import printing
from ragged._numpy.creation import padding
from ragged._numpy.indexing.getitem import getitem
from ragged._numpy.indexing.setitem import setitem
from ragged._numpy.manipulation.axes import transpose
from ragged._numpy.manipulation.reshape import ravel, reshape
from ragged._numpy.math.elementwise import apply_operator, run
from ragged._numpy.methods.ndarray import NdarrayMethods
from ragged._numpy.methods.operators import Operators
from ragged._numpy.sorting.sort import sort
from ragged.kernels.interface import Array


class RaggedMethods(Operators, NdarrayMethods, RaggedBase):
    def unbind(self: Any) -> tuple[Any, ...]:
        """The items, as views."""
        return tuple(self)

    @bridged_method
    def tolist(self: Any) -> list[Any]:
        """The items, as nested Python lists."""
        return printing.to_lists(self)

    @bridged_method
    def to_padded(
        self: Any,
        fill: Any = 0,
        *,
        shape: padding.Sizes | None = None,
        multiple_of: SupportsIndex | padding.Sizes | None = None,
        side: str = "right",
        truncate: bool = False,
    ) -> Array:
        """A dense copy, with `fill` after each item's rows (before them if `side="left"`).

        `shape` includes the batch; None leaves a size as it is, or as the longest item needs.
        `multiple_of` rounds those lengths up: one number, or one for each ragged axis. Data that
        does not fit is an error unless `truncate`, which keeps the head.

        >>> ragged.array([[1, 2, 3], [4]], device="cpu").to_padded(-1, multiple_of=4)
        array([[ 1,  2,  3, -1],
               [ 4, -1, -1, -1]])
        """
        return padding.to_padded(self, fill, shape, multiple_of, side, truncate)

    @bridged_method
    def padding_mask(
        self: Any,
        *,
        shape: padding.Sizes | None = None,
        multiple_of: SupportsIndex | padding.Sizes | None = None,
        side: str = "right",
        truncate: bool = False,
    ) -> Array:
        """A mask over the batch and the ragged axes, True where `to_padded` puts real rows."""
        return padding.padding_mask(self, shape, multiple_of, side, truncate)

    @bridged_method
    def positions(self: Any, axis: int = 1) -> RaggedArray:
        """Each row's index along a ragged axis: int64, over the batch and the ragged axes."""
        levels, axes = self._layout
        if (found := normalize_axis(axis, self.ndim)) not in axes:
            raise ValueError(f"axis {axis} of {self.shape} is not ragged; pass axis={axes[0]}")
        level = axes.index(found) + 1
        places = _rows.number_rows(levels.upto(level).runs(level - 1), self._values, positions=True)
        return assemble_ragged(_rows.spread(places, levels, level), levels, range(1, len(axes) + 1))

    @bridged_method
    def segment_ids(self: Any) -> RaggedArray:
        """The index of each row's item: int64, over the batch and the ragged axes."""
        levels = self._layout.levels
        ids = _rows.number_rows(levels.runs(0), self._values, positions=False)
        return assemble_ragged(ids, levels, range(1, levels.count + 1))

    @partial(bridged, by_first=True, takes_dim=True)
    def reshape(self: Any, *shape: Any) -> Any:
        """Reshape each item. Give a ragged axis as its Dim; -1 may stand for ragged axes."""
        return reshape(self, unpack_varargs(shape))

    @bridged_method
    def transpose(self: Any, *axes: Any) -> RaggedArray:
        """The axes in the order given, batch first: a view, unless ragged axes change places."""
        return transpose(self, None if axes in ((), (None,)) else unpack_varargs(axes))

    @bridged_method
    def swapaxes(self: Any, a: int, b: int) -> RaggedArray:
        """`transpose` with two axes exchanged, neither of them the batch."""
        return transpose(self, swapped_order(self.ndim, a, b))

    @bridged_method
    def flatten(self: Any) -> Array:
        """All elements, item by item, copied to one dense vector."""
        return ravel(self.copy())

    @bridged_method
    def sort(
        self: Any, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> None:
        """Sort in place, as ndarray does. `ragged.sort` gives a sorted copy."""
        self[...] = sort(self, axis)

    @bridged_method
    def __getitem__(self: Any, key: Any) -> Any:
        return getitem(self, key)

    @bridged_method
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        setitem(self, key, value)

    @bridged_method
    def __contains__(self: Any, value: Any) -> bool:
        equal = self == value
        with device_guard(self._values):
            return isinstance(equal, RaggedArray) and bool(equal.any())

    def __repr__(self: Any) -> str:
        return printing.describe(self)

    def _repr_html_(self: Any) -> str:
        return printing.describe_in_html(self)

    def _apply(self, name: str) -> Any:
        if (bridge := bridge_of(self._values)) is not None:
            return bridge.unary(name, self)
        return run(getattr(np, name), (self,))

    def _operate(self, name: str, a: Any, b: Any, outs: tuple[Any, ...] = ()) -> Any:
        if (bridge := bridge_among((a, b))) is None:
            return apply_operator(getattr(np, name), a, b, outs)
        return bridge.operator(name, a, b, len(outs) > 0)
