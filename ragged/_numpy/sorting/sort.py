"""Stable sorts."""

from typing import Any, overload

import numpy as np

from ragged import _primitives
from ragged._buffers.dtypes import is_float, require_real
from ragged._core.operands import is_followed, unwrap
from ragged._core.public import public
from ragged._core.segments import along, by_columns
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import run
from ragged.kernels.interface import Array


@overload
def sort(
    x: Operand[Kind],
    axis: int = -1,
    kind: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Kind: ...
@overload
def sort(
    x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any: ...
@public(np.sort)
def sort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    """A sorted copy, with NaN last.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch goes position by position, over the items that are long enough. None flattens `x`
        first.
    kind, stable
        Ignored: the sort is always stable, and so right for any `kind`.
    descending
        The greatest first. Ties keep their order, and NaN is still last.

    Returns
    -------
    array
        In the shape of `x`, or a dense vector if `axis` is None.

    Examples
    --------
    >>> ragged.sort(ragged.array([[3, 1, 2], [], [5, 4]])).tolist()
    [[1, 2, 3], [], [4, 5]]
    """
    return _sort_with_nan_last(x, axis, False, descending)


@overload
def argsort(
    x: Operand[Kind],
    axis: int = -1,
    kind: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Kind: ...
@overload
def argsort(
    x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any: ...
@public(np.argsort, by_first=True)
def argsort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    """The indices along an axis, within each item, that put its entries in order.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch goes position by position, over the items that are long enough. None flattens `x`
        first.
    kind, stable
        Ignored: the sort is always stable, and so right for any `kind`.
    descending
        The greatest first. Ties keep their order, and NaN is still last.

    Returns
    -------
    array
        int64, in the shape of `x`, or a dense vector if `axis` is None.

    Examples
    --------
    >>> ragged.argsort(ragged.array([[3, 1, 2], [], [5, 4]])).tolist()
    [[1, 2, 0], [], [1, 0]]
    """
    return _sort_with_nan_last(x, axis, True, descending)


def _sort_with_nan_last(x: Any, axis: int | None, indices: bool, descending: bool) -> Any:
    """The kernel takes NaN for the greatest, so floats descend as their negatives ascend."""
    x, _ = unwrap(x)
    if not (descending and is_float(x.dtype)):
        return stable_sort(x, axis, indices, bool(descending))
    result = stable_sort(_negated(x), axis, indices)
    return result if indices else _negated(result)


def _negated(x: Any) -> Any:
    """On a GPU, `-x` flushes subnormals. `copysign` keeps them, but torch's has no slope at 0."""
    negative = run(np.negative, (x,))
    return negative if is_followed(x) else run(np.copysign, (x, negative))


def stable_sort(x: Any, axis: int | None, indices: bool, descending: bool = False) -> Any:
    x, values = unwrap(x)
    require_real(values.dtype, "sorting")
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))

    @by_columns
    def columns(keys: Array, offsets: Array) -> Array:
        options = {"indices": indices, "descending": descending}
        return _primitives.segment_sort(keys[:, 0], offsets, **options)[0]

    def kernel(keys: Array, offsets: Array) -> Array:
        return _primitives.packed(columns(keys, offsets))

    return along(x, axis, kernel, indices=indices)
