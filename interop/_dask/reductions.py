"""The reductions of a Collection. One within items stays lazy; one over the batch is gathered."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

import ragged
from ragged._core.shape import normalize_axes
from ragged._numpy.math.reducing import Axes, ddof_of
from ragged.interop._dask import partial_reductions


class Reductions(ABC):
    @abstractmethod
    def _then(self, step: Callable[[Any], Any]) -> Self:
        """The same partitions, with one more function to apply to each."""

    @abstractmethod
    def _gather(self, ending: Callable[[Any], Any]) -> list[Any]:
        """The results of a last function on each partition."""

    def sum(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The sum along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, initial, where
            As in `ragged.sum`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.sum(1).compute(), parts.sum().item()
        (array([ 3, 12]), 15)
        """
        return self._reduce(
            "sum", axis, keepdims, empty, out, dtype=dtype, initial=initial, where=where
        )

    def prod(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The product along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, initial, where
            As in `ragged.prod`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.prod(1).compute(), parts.prod().item()
        (array([2, 0]), 0)
        """
        return self._reduce(
            "prod", axis, keepdims, empty, out, dtype=dtype, initial=initial, where=where
        )

    def mean(
        self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The mean along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        dtype, keepdims, empty, out, where
            As in `ragged.mean`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.mean(1).compute(), parts.mean().item()
        (array([1.5, 4. ]), 3.0)
        """
        return self._reduce("mean", axis, keepdims, empty, out, dtype=dtype, where=where)

    def var(
        self, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The variance along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        ddof, correction
            The divisor is the count less this.
        dtype, keepdims, empty, out, where, mean
            As in `ragged.var`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.var(1).compute().round(2), parts.var().round(2).item()
        (array([ 0.25, 10.67]), 8.0)
        """
        options = {"dtype": dtype, "ddof": ddof_of(ddof, correction), "where": where, "mean": mean}
        return self._reduce("var", axis, keepdims, empty, out, **options)

    def std(
        self, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
        empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
        correction: float | None = None,
    ) -> Any:  # fmt: skip
        """The standard deviation along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        ddof, correction
            The divisor is the count less this.
        dtype, keepdims, empty, out, where, mean
            As in `ragged.std`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.std(1).compute().round(2), parts.std().round(2).item()
        (array([0.5 , 3.27]), 2.83)
        """
        options = {"dtype": dtype, "ddof": ddof_of(ddof, correction), "where": where, "mean": mean}
        return self._reduce("std", axis, keepdims, empty, out, **options)

    def min(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The least element along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, initial, where
            As in `ragged.min`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.min(1).compute(), parts.min().item()
        (array([1, 0]), 0)
        """
        return self._reduce("min", axis, keepdims, empty, out, initial=initial, where=where)

    def max(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        initial: Any = None, where: Any = True,
    ) -> Any:  # fmt: skip
        """The greatest element along `axis`.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, initial, where
            As in `ragged.max`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.max(1).compute(), parts.max().item()
        (array([2, 8]), 8)
        """
        return self._reduce("max", axis, keepdims, empty, out, initial=initial, where=where)

    def argmin(
        self, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Self:
        """Where the first least element lies within each item.

        Parameters
        ----------
        axis
            One axis within the items, so neither None nor 0.
        keepdims, empty, out
            As in `ragged.argmin`, for each partition.

        Returns
        -------
        Collection
            Of each item's positions. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.argmin(1).compute()
        array([0, 0])
        """
        return self._reduce("argmin", axis, keepdims, empty, out)  # type: ignore[no-any-return]

    def argmax(
        self, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Self:
        """Where the first greatest element lies within each item.

        Parameters
        ----------
        axis
            One axis within the items, so neither None nor 0.
        keepdims, empty, out
            As in `ragged.argmax`, for each partition.

        Returns
        -------
        Collection
            Of each item's positions. It is lazy.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.argmax(1).compute()
        array([1, 2])
        """
        return self._reduce("argmax", axis, keepdims, empty, out)  # type: ignore[no-any-return]

    def any(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether any element along `axis` is nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, where
            As in `ragged.any`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.any(1).compute(), parts.any().item()
        (array([ True,  True]), True)
        """
        return self._reduce("any", axis, keepdims, empty, out, where=where)

    def all(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        """Whether every element along `axis` is nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out, where
            As in `ragged.all`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.all(1).compute(), parts.all().item()
        (array([ True, False]), False)
        """
        return self._reduce("all", axis, keepdims, empty, out, where=where)

    def count_nonzero(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Any:
        """How many elements along `axis` are nonzero.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out
            As in `ragged.count_nonzero`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.count_nonzero(1).compute(), parts.count_nonzero().item()
        (array([2, 2]), 4)
        """
        return self._reduce("count_nonzero", axis, keepdims, empty, out)

    def logsumexp(
        self, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
    ) -> Any:
        """`log(sum(exp(x)))` along `axis`, without overflow.

        Parameters
        ----------
        axis
            Axes within the items; or None for all; or axis 0 together with every ragged axis.
        keepdims, empty, out
            As in `ragged.logsumexp`, for each partition. Not for a reduction over the batch.

        Returns
        -------
        Collection or numpy.ndarray
            A lazy Collection if the batch axis stays. Otherwise NumPy's array or scalar.

        Examples
        --------
        >>> import ragged.interop.dask as rd
        >>> parts = rd.from_array(ragged.array([[1, 2], [0, 4, 8]]), 2)
        >>> parts.logsumexp(1).compute().round(2), parts.logsumexp().round(2).item()
        (array([2.31, 8.02]), 8.02)
        """
        return self._reduce("logsumexp", axis, keepdims, empty, out)

    def _reduce(self, op: str, axis: Any, keepdims: bool, empty: Any, out: Any, **more: Any) -> Any:
        if any(getattr(more.get(name), "ndim", 0) for name in ("where", "mean")):
            raise TypeError(
                f"an array for {op}'s where or mean would not fit each partition; make it in "
                f"map_partitions, as in lambda x: x.{op}(1, where=x > 0)"
            )
        if axis is not None and 0 not in np.atleast_1d(axis):
            options = {"keepdims": keepdims, "empty": empty, "out": out, **more}
            return self._then(partial(_reduce_items, op, axis=axis, **options))
        if op in ("argmin", "argmax"):
            raise ValueError(f"{op} works within items, so it needs an axis other than 0")
        if keepdims or any(a is not None for a in (more.get("dtype"), empty, out)):
            raise TypeError(f"{op} over all partitions takes no dtype, keepdims, empty or out")
        if more.get("where", True) is not True or more.get("mean", more.get("initial")) is not None:
            raise TypeError(f"{op} over all partitions takes no where, initial or mean")
        summaries = self._gather(partial(partial_reductions.summarize, op, axis))
        return partial_reductions.combine(op, [*itertools.chain(*summaries)], more.get("ddof", 0))


def _reduce_items(op: str, x: Any, axis: Any, **options: Any) -> Any:
    if 0 in normalize_axes(axis, x.ndim):
        raise ValueError(f"axis {axis} is the batch; write it as 0")
    return getattr(ragged, op)(x, axis, **options)
