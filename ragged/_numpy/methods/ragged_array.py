"""The methods that only RaggedArray has."""

from functools import partial
from typing import Any, SupportsIndex, overload

import numpy as np

from ragged._buffers.boundary import RaggedBase, bridge_among, bridge_of, bridged, bridged_method
from ragged._buffers.devices import device_guard
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import assemble_ragged
from ragged._core.shape import normalize_axis, swapped_order, unpack_varargs
from ragged._numpy import printing
from ragged._numpy.creation import padding
from ragged._numpy.editing.writing import put
from ragged._numpy.indexing.getitem import getitem
from ragged._numpy.indexing.setitem import setitem
from ragged._numpy.manipulation.axes import transpose
from ragged._numpy.manipulation.reshape import ravel, reshape
from ragged._numpy.math.elementwise import apply_operator, run
from ragged._numpy.methods.ndarray import NdarrayMethods
from ragged._numpy.methods.operators import Operators
from ragged._numpy.methods.tensor import TensorMethods
from ragged._numpy.sorting.partition import partition
from ragged._numpy.sorting.sort import sort
from ragged.kernels.interface import Array


class RaggedMethods(Operators, NdarrayMethods, TensorMethods, RaggedBase):
    def unbind(self: Any) -> tuple[Any, ...]:
        """The items, as views.

        Returns
        -------
        tuple
            B arrays, each dense, or ragged if its own rows vary in length.

        Examples
        --------
        >>> ragged.array([[1, 2], [3]]).unbind()
        (array([1, 2]), array([3]))
        """
        return tuple(self)

    @bridged_method
    def tolist(self: Any) -> list[Any]:
        """The items, as nested Python lists.

        Returns
        -------
        list
            One list for each item. On a GPU this waits for the values.

        Examples
        --------
        >>> ragged.arange([2, 0, 1]).tolist()
        [[0, 1], [], [0]]
        """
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
        """A dense copy, in which every item is padded to one length.

        Parameters
        ----------
        fill
            The padding, a number that the dtype can hold.
        shape
            The size of each axis, the batch included. None leaves a regular axis as it is, and
            makes a ragged one as long as the longest item needs.
        multiple_of
            Rounds the padded lengths up: one number, or one for each ragged axis.
        side : "right" or "left"
            Whether the padding comes after each item's rows or before them.
        truncate
            Keep the head of data that does not fit `shape`, which is otherwise an error.

        Returns
        -------
        array
            Dense: `(B, L*, D)` gives `(B, max L, D)`.

        Examples
        --------
        >>> ragged.array([[1, 2, 3], [4]]).to_padded(-1, multiple_of=4)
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
        """A mask that is True where `to_padded` puts real rows.

        Parameters
        ----------
        shape
            As in `to_padded`, or the shape of the mask itself.
        multiple_of, side, truncate
            As in `to_padded`.

        Returns
        -------
        array
            Dense bools over the batch and the ragged axes: `(B, L*, D)` gives `(B, max L)`.

        Examples
        --------
        >>> ragged.array([[1, 2, 3], [4]]).padding_mask(side="left")
        array([[ True,  True,  True],
               [False, False,  True]])
        """
        return padding.padding_mask(self, shape, multiple_of, side, truncate)

    @bridged_method
    def positions(self: Any, axis: int = 1) -> RaggedArray:
        """Each row's index along a ragged axis.

        Parameters
        ----------
        axis
            The ragged axis to count along.

        Returns
        -------
        RaggedArray
            int64, over the batch and the ragged axes: `(B, L*, D)` gives `(B, L*)`.

        Examples
        --------
        >>> ragged.array([[7, 8, 9], [], [5]]).positions().tolist()
        [[0, 1, 2], [], [0]]
        """
        levels, axes = self._layout
        if (found := normalize_axis(axis, self.ndim)) not in axes:
            raise ValueError(f"axis {axis} of {self.shape} is not ragged; pass axis={axes[0]}")
        level = axes.index(found) + 1
        places = _rows.number_rows(levels.upto(level).runs(level - 1), self._values, positions=True)
        return assemble_ragged(_rows.spread(places, levels, level), levels, range(1, len(axes) + 1))

    @bridged_method
    def segment_ids(self: Any) -> RaggedArray:
        """The index of each row's item.

        Returns
        -------
        RaggedArray
            int64, over the batch and the ragged axes: `(B, L*, D)` gives `(B, L*)`.

        Examples
        --------
        >>> ragged.array([[7, 8, 9], [], [5]]).segment_ids().tolist()
        [[0, 0, 0], [], [2]]
        """
        levels = self._layout.levels
        ids = _rows.number_rows(levels.runs(0), self._values, positions=False)
        return assemble_ragged(ids, levels, range(1, levels.count + 1))

    @partial(bridged, by_first=True, takes_dim=True)
    def reshape(self: Any, *shape: Any) -> Any:
        """Reshape each item, in NumPy's order of elements.

        Parameters
        ----------
        *shape
            The new sizes, batch first, or one tuple of them. Give a ragged axis as its `Dim`. If a
            Dim is left out, -1 stands for ragged lengths that take up the rest of each item.

        Returns
        -------
        array
            Ragged, and a view if no element crosses a ragged axis and NumPy needs no copy. With -1
            first and no Dim, as in `(-1, D)`, it is dense and holds the elements of all items.

        Examples
        --------
        >>> x = ragged.from_lengths(np.zeros((5, 8)), [2, 3])
        >>> x.reshape(2, x.shape[1], 2, 4).shape, x.reshape(2, -1).shape
        ((2, Dim([2, 3]), 2, 4), (2, Dim([16, 24])))
        """
        return reshape(self, unpack_varargs(shape))

    @bridged_method
    def transpose(self: Any, *axes: Any) -> RaggedArray:
        """The axes in another order.

        Parameters
        ----------
        *axes
            All the axes, or one tuple of them. The batch stays first, and no axis can move behind
            one whose lengths depend on it.

        Returns
        -------
        RaggedArray
            A view, unless ragged axes change places.

        Examples
        --------
        >>> ragged.from_lengths(np.zeros((5, 4, 8)), [2, 3]).transpose(0, 2, 1, 3).shape
        (2, 4, Dim([2, 3]), 8)
        """
        return transpose(self, None if axes in ((), (None,)) else unpack_varargs(axes))

    @bridged_method
    def swapaxes(self: Any, a: int, b: int) -> RaggedArray:
        """`transpose` with two axes exchanged.

        Parameters
        ----------
        a, b
            The two axes, neither of them the batch.

        Returns
        -------
        RaggedArray
            A view, unless ragged axes change places.

        Examples
        --------
        >>> ragged.from_lengths(np.zeros((5, 4, 8)), [2, 3]).swapaxes(1, 2).shape
        (2, 4, Dim([2, 3]), 8)
        """
        return transpose(self, swapped_order(self.ndim, a, b))

    @bridged_method
    def flatten(self: Any) -> Array:
        """All elements, item by item, copied to one dense vector.

        Returns
        -------
        array : (size,)
            Always a copy, unlike that of `ravel`.

        Examples
        --------
        >>> ragged.array([[1, 2], [], [3]]).flatten()
        array([1, 2, 3])
        """
        return ravel(self.copy())

    @bridged_method
    def sort(
        self: Any, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> None:
        """Sort in place, as ndarray does. `ragged.sort` gives a sorted copy.

        Parameters
        ----------
        axis
            The axis to sort along.
        kind, stable
            Ignored: the sort is always stable.

        Examples
        --------
        >>> x = ragged.array([[3, 1, 2], [5, 4]])
        >>> x.sort()
        >>> x.tolist()
        [[1, 2, 3], [4, 5]]
        """
        self[...] = sort(self, axis)

    def partition(self: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
        """Partition along `axis` in place, as ndarray does. See `ragged.partition`."""
        self[...] = partition(self, kth, axis, kind)

    def fill(self: Any, value: Any) -> None:
        """Set every element to one number, in place.

        Parameters
        ----------
        value
            A number that the dtype can hold.

        Examples
        --------
        >>> x = ragged.array([[3, 1], [5]])
        >>> x.fill(7)
        >>> x.tolist()
        [[7, 7], [7]]
        """
        if np.ndim(value):
            raise ValueError("fill takes one number; x[...] = value takes an array")
        self[...] = value

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        """Write to places among all elements. See `ragged.put`."""
        put(self, indices, values, mode)

    @property
    def itemsize(self: Any) -> int:
        """The bytes that one element takes."""
        return int(self.dtype.itemsize)

    @overload
    def __getitem__(self, key: slice | tuple[slice, ...] | RaggedArray) -> RaggedArray: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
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
