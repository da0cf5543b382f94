"""The public reductions, over any axes of a ragged or a dense array."""

from typing import Any

import numpy as np

from ragged._core.public import public
from ragged._numpy.math.reducing import Axes, ddof_of, plain_reduce


@public(np.sum, np.add.reduce)
def sum(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The sum along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    dtype
        The elements are cast to it first, and the result has it.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is 0.
    out
        An array to write the result to.
    initial
        A number that counts as one more element of every item.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Halves accumulate in float32, and integers in 64 bits.

    Examples
    --------
    >>> x = ragged.array([[1, 2, 3], [], [4, 5]])
    >>> ragged.sum(x, axis=1)
    array([6, 0, 9])
    >>> ragged.sum(x, axis=0)
    array([5, 7, 3])
    """
    return plain_reduce(x, "sum", axis, out, keepdims, empty, dtype, where=where, initial=initial)


@public(np.prod, np.multiply.reduce)
def prod(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The product along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    dtype
        The elements are cast to it first, and the result has it.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is 1.
    out
        An array to write the result to.
    initial
        A number that counts as one more element of every item.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Integers give 64 bits. Floats overflow only if the exact product does.

    Examples
    --------
    >>> ragged.prod(ragged.array([[1, 2, 3], [], [4, 5]]), axis=1)
    array([ 6,  1, 20])
    """
    return plain_reduce(x, "prod", axis, out, keepdims, empty, dtype, where=where, initial=initial)


@public(np.mean)
def mean(
    x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, empty: Any = None,
    out: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The mean along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    dtype
        The elements are cast to it first, and the result has it.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is NaN.
    out
        An array to write the result to.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Integers give float64.

    Examples
    --------
    >>> x = ragged.array([[1, 2, 3], [], [4, 5]])
    >>> ragged.mean(x, axis=1)
    array([2. , nan, 4.5])
    >>> ragged.mean(x, axis=1, empty=0)
    array([2. , 0. , 4.5])
    """
    return plain_reduce(x, "mean", axis, out, keepdims, empty, dtype, where=where)


@public(np.var)
def var(
    x: Any, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None,
) -> Any:  # fmt: skip
    """The variance along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    dtype
        The elements are cast to it first, and the result has it.
    ddof
        The sum of squares is divided by the count less this.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is NaN.
    out
        An array to write the result to.
    where
        Only the elements where this is true count. It broadcasts to `x`.
    mean
        The mean to measure from, in the shape that `keepdims` gives.
    correction
        Another name for `ddof`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Integers give float64.

    Examples
    --------
    >>> ragged.var(ragged.array([[1, 2, 3], [4, 5]]), axis=1, ddof=1)
    array([1. , 0.5])
    """
    ddof = ddof_of(ddof, correction)
    return plain_reduce(x, "var", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


@public(np.std)
def std(
    x: Any, axis: Axes = None, *, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    empty: Any = None, out: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None,
) -> Any:  # fmt: skip
    """The standard deviation along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    dtype
        The elements are cast to it first, and the result has it.
    ddof
        The sum of squares is divided by the count less this.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is NaN.
    out
        An array to write the result to.
    where
        Only the elements where this is true count. It broadcasts to `x`.
    mean
        The mean to measure from, in the shape that `keepdims` gives.
    correction
        Another name for `ddof`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Integers give float64.

    Examples
    --------
    >>> ragged.std(ragged.array([[1, 5], [4]]), axis=1)
    array([2., 0.])
    """
    ddof = ddof_of(ddof, correction)
    return plain_reduce(x, "std", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


@public(np.min, np.amin)
def min(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The least element along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is +inf, or the greatest integer.
    out
        An array to write the result to.
    initial
        A number that counts as one more element of every item.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. A NaN wins.

    Examples
    --------
    >>> ragged.min(ragged.array([[3.0, 1.0], [], [4.0]]), axis=1)
    array([ 1., inf,  4.])
    """
    return plain_reduce(x, "min", axis, out, keepdims, empty, where=where, initial=initial)


@public(np.max, np.amax)
def max(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    """The greatest element along `axis`.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is -inf, or the least integer.
    out
        An array to write the result to.
    initial
        A number that counts as one more element of every item.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. A NaN wins.

    Examples
    --------
    >>> ragged.max(ragged.array([[3, 1], [], [4]]), axis=1, empty=0)
    array([3, 0, 4])
    """
    return plain_reduce(x, "max", axis, out, keepdims, empty, where=where, initial=initial)


@public(np.any, np.logical_or.reduce)
def any(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    where: Any = True,
) -> Any:  # fmt: skip
    """Whether any element along `axis` is nonzero.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is False.
    out
        An array to write the result to.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. It is of bool.

    Examples
    --------
    >>> ragged.any(ragged.array([[0, 1], [], [0]]), axis=1)
    array([ True, False, False])
    """
    return plain_reduce(x, "any", axis, out, keepdims, empty, where=where)


@public(np.all, np.logical_and.reduce)
def all(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None,
    where: Any = True,
) -> Any:  # fmt: skip
    """Whether every element along `axis` is nonzero.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is True.
    out
        An array to write the result to.
    where
        Only the elements where this is true count. It broadcasts to `x`.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. It is of bool.

    Examples
    --------
    >>> ragged.all(ragged.array([[0, 1], [], [2]]), axis=1)
    array([False,  True,  True])
    """
    return plain_reduce(x, "all", axis, out, keepdims, empty, where=where)


@public(np.count_nonzero)
def count_nonzero(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """How many elements along `axis` are nonzero.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is 0.
    out
        An array to write the result to.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. It is of int64.

    Examples
    --------
    >>> ragged.count_nonzero(ragged.array([[0, 7, 7], [], [2]]), axis=1)
    array([2, 0, 1])
    """
    return plain_reduce(x, "count_nonzero", axis, out, keepdims, empty)


@public()
def logsumexp(
    x: Any, axis: Axes = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """`log(sum(exp(x)))` along `axis`, without overflow.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int, sequence of ints or None
        None is for all axes. The batch axis alone goes position by position, over the items that
        are long enough.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is -inf.
    out
        An array to write the result to.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. Integers give float64.

    Examples
    --------
    >>> ragged.logsumexp(ragged.array([[1000.0, 1000.0], [2.0]]), axis=1).round(2)
    array([1000.69,    2.  ])
    """
    return plain_reduce(x, "logsumexp", axis, out, keepdims, empty)


@public(np.argmin)
def argmin(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Where the first least element lies along `axis`, within its item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int or None
        With None the result indexes `x.ravel()`, and with the batch axis it names an item.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is -1.
    out
        An array to write the result to.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. It is of int64.

    Examples
    --------
    >>> ragged.argmin(ragged.array([[3, 1, 1], [], [4]]), axis=1)
    array([ 1, -1,  0])
    """
    return plain_reduce(x, "argmin", axis, out, keepdims, empty)


@public(np.argmax)
def argmax(
    x: Any, axis: int | None = None, *, keepdims: bool = False, empty: Any = None, out: Any = None
) -> Any:
    """Where the first greatest element lies along `axis`, within its item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis : int or None
        With None the result indexes `x.ravel()`, and with the batch axis it names an item.
    keepdims
        Keep each reduced axis, with a size of 1.
    empty
        What an empty item gives. By default that is -1.
    out
        An array to write the result to.

    Returns
    -------
    array or scalar
        `x` without those axes, and dense once no ragged axis is left: axis 1 of `(B, L*, D)` gives
        `(B, D)`. It is of int64.

    Examples
    --------
    >>> ragged.argmax(ragged.array([[3, 9, 9], [], [4]]), axis=1)
    array([ 1, -1,  0])
    """
    return plain_reduce(x, "argmax", axis, out, keepdims, empty)
