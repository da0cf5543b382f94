"""The methods of ndarray that RaggedArray and Tracer share, with ndarray's order of parameters."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from ragged._buffers.boundary import bridged_method
from ragged._core.array import RaggedArray
from ragged._numpy.algebra import diagonals, products
from ragged._numpy.editing.choosing import choose
from ragged._numpy.editing.deleting import compress
from ragged._numpy.editing.repeating import repeat
from ragged._numpy.indexing.take import take_as_numpy_does
from ragged._numpy.indexing.views import items_of
from ragged._numpy.manipulation.axes import squeeze
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math import scans, special
from ragged._numpy.math.logic import clip
from ragged._numpy.math.nonzero import nonzero
from ragged._numpy.math.reducing import Axes, ddof_of, reduce
from ragged._numpy.sorting.partition import argpartition
from ragged._numpy.sorting.search import searchsorted
from ragged._numpy.sorting.sort import argsort
from ragged.kernels.interface import Array


class NdarrayMethods:
    def sum(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True, *, empty: Any = None,
    ) -> Any:  # fmt: skip
        """The sum along `axis`. See `ragged.sum`."""
        return reduce(self, "sum", axis, out, keepdims, empty, dtype, where=where, initial=initial)

    def prod(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True, *, empty: Any = None,
    ) -> Any:  # fmt: skip
        """The product along `axis`. See `ragged.prod`."""
        return reduce(self, "prod", axis, out, keepdims, empty, dtype, where=where, initial=initial)

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *,
        empty: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The mean along `axis`. See `ragged.mean`."""
        return reduce(self, "mean", axis, out, keepdims, empty, dtype, where=where)

    def var(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0,
        keepdims: bool = False, *, empty: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The variance along `axis`. See `ragged.var`."""
        ddof = ddof_of(ddof, correction)
        return reduce(self, "var", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)

    def std(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0,
        keepdims: bool = False, *, empty: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The standard deviation along `axis`. See `ragged.std`."""
        ddof = ddof_of(ddof, correction)
        return reduce(self, "std", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)

    def min(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True, *, empty: Any = None,
    ) -> Any:  # fmt: skip
        """The least element along `axis`. See `ragged.min`."""
        return reduce(self, "min", axis, out, keepdims, empty, where=where, initial=initial)

    def max(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True, *, empty: Any = None,
    ) -> Any:  # fmt: skip
        """The greatest element along `axis`. See `ragged.max`."""
        return reduce(self, "max", axis, out, keepdims, empty, where=where, initial=initial)

    def any(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, empty: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether any element along `axis` is nonzero. See `ragged.any`."""
        return reduce(self, "any", axis, out, keepdims, empty, where=where)

    def all(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, empty: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether every element along `axis` is nonzero. See `ragged.all`."""
        return reduce(self, "all", axis, out, keepdims, empty, where=where)

    def argmin(
        self, axis: int | None = None, out: Any = None, *, keepdims: bool = False,
        empty: Any = None, dtype: None = None,  # CuPy's function passes it on.
    ) -> Any:  # fmt: skip
        """Where the first least element lies along `axis`. See `ragged.argmin`."""
        return reduce(self, "argmin", axis, out, keepdims, empty, dtype)

    def argmax(
        self, axis: int | None = None, out: Any = None, *, keepdims: bool = False,
        empty: Any = None, dtype: None = None,  # CuPy's function passes it on.
    ) -> Any:  # fmt: skip
        """Where the first greatest element lies along `axis`. See `ragged.argmax`."""
        return reduce(self, "argmax", axis, out, keepdims, empty, dtype)

    @overload
    def cumsum(self, axis: int, dtype: Any = None, out: Any = None) -> RaggedArray: ...
    @overload
    def cumsum(self, axis: None = None, dtype: Any = None, out: Any = None) -> Any: ...
    def cumsum(self: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """The running sums along `axis`. See `ragged.cumsum`."""
        return scans.cumsum(self, axis, dtype, out)

    @overload
    def cumprod(self, axis: int, dtype: Any = None, out: Any = None) -> RaggedArray: ...
    @overload
    def cumprod(self, axis: None = None, dtype: Any = None, out: Any = None) -> Any: ...
    def cumprod(self: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """The running products along `axis`. See `ragged.cumprod`."""
        return scans.cumprod(self, axis, dtype, out)

    @overload
    def argsort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> RaggedArray: ...
    @overload
    def argsort(self, axis: None, kind: Any = None, *, stable: Any = None) -> Any: ...
    def argsort(
        self: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> Any:
        """The indices that sort along `axis`. See `ragged.argsort`."""
        return argsort(self, axis, kind, stable=stable)

    def argpartition(self, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Any:
        """The indices that partition along `axis`. See `ragged.argpartition`."""
        return argpartition(self, kth, axis, kind)

    def searchsorted(self, v: Any, side: Any = "left", sorter: Any = None) -> Any:
        """Where values belong along the last axis, which is sorted. See `ragged.searchsorted`."""
        return searchsorted(self, v, side, sorter)

    def nonzero(self) -> tuple[Any, ...]:
        """The indices of the elements that are not zero. See `ragged.nonzero`."""
        return nonzero(self)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None) -> RaggedArray:
        """The elements held between two bounds. See `ragged.clip`."""
        return clip(self, min, max, out)  # type: ignore[no-any-return]

    def squeeze(self, axis: Axes = None) -> Any:
        """Without axes of size 1. See `ragged.squeeze`."""
        return squeeze(self, axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> Any:
        """Each entry repeated along `axis`. See `ragged.repeat`."""
        return repeat(self, repeats, axis)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """The entries along `axis` that `condition` marks. See `ragged.compress`."""
        return compress(condition, self, axis, out)

    def choose(self, choices: Any, out: Any = None, mode: str = "raise") -> Any:
        """Each element from the choice that this array names. See `ragged.choose`."""
        return choose(self, choices, out, mode)

    @bridged_method
    def take(self, indices: Any, axis: int | None = None, out: Any = None) -> Any:
        """The entries at `indices` along `axis`, or among all elements. See `ragged.take`."""
        return take_as_numpy_does(self, indices, axis, out)

    def dot(self, b: Any, out: Any = None) -> Any:
        """The dot product. See `ragged.dot`."""
        return products.dot(self, b, out)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """The entries `[i, i + offset]` along two axes. See `ragged.diagonal`."""
        return diagonals.diagonal(self, offset, axis1, axis2)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
    ) -> Any:
        """The sum of a diagonal. See `ragged.trace`."""
        return diagonals.trace(self, offset, axis1, axis2, dtype, out)

    @bridged_method
    def ravel(self) -> Array:
        """All elements, item by item, as one dense vector.

        Returns
        -------
        array : (size,)
            A view where that is possible.

        Examples
        --------
        >>> ragged.array([[1, 2], [], [3]]).ravel()
        array([1, 2, 3])
        """
        return ravel(self)

    @bridged_method
    def round(self, decimals: int = 0, out: Any = None) -> RaggedArray:
        """The elements rounded, with ties to even.

        Parameters
        ----------
        decimals
            How many decimal places stay. A negative number rounds to tens, hundreds and so on.
        out
            An array of the same shape to write the result to.

        Returns
        -------
        RaggedArray
            Of the same shape.

        Examples
        --------
        >>> ragged.array([[0.5, 1.5], [2.6]]).round().tolist()
        [[0.0, 2.0], [3.0]]
        """
        return special.round(self, decimals, out)  # type: ignore[no-any-return]

    def conj(self: Any) -> RaggedArray:
        """The complex conjugates. See `ragged.conj`."""
        return self._apply("conjugate")  # type: ignore[no-any-return]

    def conjugate(self: Any) -> RaggedArray:
        """The complex conjugates. See `ragged.conjugate`."""
        return self._apply("conjugate")  # type: ignore[no-any-return]

    @property
    @bridged_method
    def real(self) -> RaggedArray:
        """The real parts."""
        return special.real(self)  # type: ignore[no-any-return]

    @property
    @bridged_method
    def imag(self) -> RaggedArray:
        """The imaginary parts."""
        return special.imag(self)  # type: ignore[no-any-return]

    @property
    def mT(self: Any) -> RaggedArray:
        """The last two axes swapped: a view, unless both are ragged."""
        return self.swapaxes(-1, -2)  # type: ignore[no-any-return]

    def __iter__(self: Any) -> Iterator[Any]:
        if type(self._values) is np.ndarray and self._layout.axes == (1,):
            return items_of(self)
        return (self[i] for i in range(len(self)))

    def __copy__(self: Any) -> Any:
        return self.copy()
