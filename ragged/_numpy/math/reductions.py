"""Reductions over any axes of a ragged or a dense array."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.boundary import bridged_method
from ragged._buffers.dtypes import (
    DType,
    check_dtype,
    floating,
    scalar_of,
)
from ragged._core.array import RaggedArray
from ragged._core.operands import cast, into, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.rows import as_matrix
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axes
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.terms import Terms, identity_of
from ragged.kernels.interface import Reduction

Axes: TypeAlias = int | Sequence[int] | None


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
    return _reduce(x, "sum", axis, out, keepdims, empty, dtype, where=where, initial=initial)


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
    return _reduce(x, "prod", axis, out, keepdims, empty, dtype, where=where, initial=initial)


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
    return _reduce(x, "mean", axis, out, keepdims, empty, dtype, where=where)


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
    return _reduce(x, "var", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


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
    return _reduce(x, "std", axis, out, keepdims, empty, dtype, ddof, where=where, mean=mean)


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
    return _reduce(x, "min", axis, out, keepdims, empty, where=where, initial=initial)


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
    return _reduce(x, "max", axis, out, keepdims, empty, where=where, initial=initial)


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
    return _reduce(x, "any", axis, out, keepdims, empty, where=where)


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
    return _reduce(x, "all", axis, out, keepdims, empty, where=where)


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
    return _reduce(x, "count_nonzero", axis, out, keepdims, empty)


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
    return _reduce(x, "logsumexp", axis, out, keepdims, empty)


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
    return _reduce(x, "argmin", axis, out, keepdims, empty)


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
    return _reduce(x, "argmax", axis, out, keepdims, empty)


def _reduce(
    x: Any,
    op: Reduction,
    axis: Axes,
    target: Any,
    keepdims: bool,
    empty: Any,
    dtype: Any = None,
    ddof: float = 0,
    *,
    where: Any = True,
    initial: Any = None,
    mean: Any = None,
    skips_nan: bool = False,
) -> Any:
    x, values = unwrap(x)
    is_masked = where is not True or initial is not None or mean is not None or skips_nan
    is_plain = target is None and empty is None and dtype is None
    is_plain = is_plain and not (keepdims or ddof or is_masked)
    if is_plain and type(axis) is int and type(x) is RaggedArray and x._layout.axes == (axis,):
        # The commonest call, which on small arrays would spend most of its time below.
        identity = identity_of(op, values.dtype)
        offsets = x._segments.offsets
        out = _primitives.segment_reduce.directly(as_matrix(values), offsets, op, identity)
        return out if values.ndim == 2 else out.reshape(out.shape[0], *values.shape[1:])
    is_index = op in ("argmin", "argmax")
    if is_index and (isinstance(axis, Sequence) or getattr(axis, "ndim", 0) > 0):
        raise TypeError(f"{op} takes one axis or None, not {axis}")
    if is_index and dtype is not None:
        raise TypeError(f"{op} always gives int64, and takes no dtype")
    dtype = dtype if dtype is None else check_dtype(dtype)
    is_flat = is_index and axis is None
    segmented, options = reduction_step(ravel(x) if is_flat else x, op, axis, empty, dtype, ddof)
    if is_masked:
        terms = Terms(segmented, x.shape, where, skips_nan)
        rows = terms.reduced(
            **options, is_empty_given=empty is not None, initial=initial, mean=mean
        )
    else:
        (rows,) = _primitives.segment_reduce(segmented.values, segmented.offsets, **options)
    out = segmented.reduced(
        rows if dtype is None else cast(rows, dtype), keepdims, indices=is_index
    )
    if is_flat and keepdims:
        out = out.reshape((1,) * x.ndim)
    return into(target, out if out.ndim else out[()])


reduce = bridged_method(_reduce)  # For the methods, whose keywords would be slow to search.


def ddof_of(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof != 0:
        raise ValueError("correction is another name for ddof, so give only one of them")
    return ddof if correction is None else correction


def reduction_step(
    x: Any, op: Reduction, axis: Axes, empty: Any, dtype: DType | None, ddof: float
) -> tuple[Segmented, dict[str, Any]]:
    """Check a call, for both passes, and give the inputs and options of its primitive."""
    axes = tuple(range(x.ndim) if axis is None else sorted(normalize_axes(axis, x.ndim)))
    if not math.isfinite(ddof):
        raise ValueError(f"ddof must be finite, not {ddof}")
    identity = identity_of(op, x.dtype)
    if dtype is not None:
        if op not in ("sum", "prod") and dtype != floating(dtype):
            raise TypeError(f"{op} needs a real floating dtype, not {dtype}")
        identity, x = identity_of(op, dtype), rewrap(x, cast(values_of(x), dtype))
    if empty is not None:
        result_dtype = identity.dtype if dtype is None else dtype
        identity = scalar_of(empty, result_dtype, "empty").astype(identity.dtype)
    return Segmented(x, axes, "reduce"), {"op": op, "empty": identity, "ddof": float(ddof)}
