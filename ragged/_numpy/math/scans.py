"""Running sums and products, differences, and reversal."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_of
from ragged._buffers.dtypes import accumulator, check_dtype, is_half, require_real
from ragged._buffers.inputs import as_int
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, in_dtype, into, unwrap
from ragged._core.public import public
from ragged._core.segments import along
from ragged._core.shape import check_independent, normalize_axes, normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import run
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array


@overload
def cumsum(x: Operand[Kind], axis: int, dtype: Any = None, out: Any = None) -> Kind: ...
@overload
def cumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any: ...
@public(np.cumsum, np.add.accumulate, by_first=True)
def cumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running sum along an axis, which starts anew in each item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch goes position by position, over the items that are long enough. None flattens `x`
        first.
    dtype
        The elements are cast to this first, and the result has it. By default floats keep their
        dtype, and bools and integers take 64 bits.
    out
        An array of the result's shape to write it to.

    Returns
    -------
    array
        In the shape of `x`, or a dense vector if `axis` is None.

    Examples
    --------
    >>> ragged.cumsum(ragged.array([[1, 2, 3], [], [4, 5]]), axis=1).tolist()
    [[1, 3, 6], [], [4, 9]]
    """
    return into(out, _scan("sum", x, axis, dtype))


@overload
def cumprod(x: Operand[Kind], axis: int, dtype: Any = None, out: Any = None) -> Kind: ...
@overload
def cumprod(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any: ...
@public(np.cumprod, np.multiply.accumulate, by_first=True)
def cumprod(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running product along an axis, which starts anew in each item.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch goes position by position, over the items that are long enough. None flattens `x`
        first.
    dtype
        The elements are cast to this first, and the result has it. By default floats keep their
        dtype, and bools and integers take 64 bits.
    out
        An array of the result's shape to write it to.

    Returns
    -------
    array
        In the shape of `x`, or a dense vector if `axis` is None.

    Examples
    --------
    >>> ragged.cumprod(ragged.array([[1, 2, 3], [], [4, 5]]), axis=1).tolist()
    [[1, 2, 6], [], [4, 20]]
    """
    return into(out, _scan("prod", x, axis, dtype))


def _scan(op: Literal["sum", "prod"], x: Any, axis: int | None, dtype: Any) -> Any:
    x, values = unwrap(x)
    require_real(values.dtype, f"cum{op}")
    if dtype is not None:
        dtype = check_dtype(dtype)
        require_real(dtype, f"cum{op}")
        x = in_dtype(x, dtype)
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))

    def kernel(rows: Array, offsets: Array) -> Array:
        return _primitives.segment_scan(rows, offsets, op=op, dtype=accumulator(rows.dtype))[0]

    result = along(x, axis, kernel)
    return result if dtype is None else in_dtype(result, dtype)


@public(np.diff)
def diff(
    x: Operand[Kind], n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Kind:
    """Each entry less the one before it, along an axis.

    Parameters
    ----------
    x
        A ragged or a dense array.
    n
        How many times to take the difference.
    axis
        Any but the batch of a ragged `x`.
    prepend, append
        Scalars or arrays, which are first joined to each item along `axis`.

    Returns
    -------
    array
        Shorter by `n` along `axis`. An item too short for that ends up empty.

    Examples
    --------
    >>> ragged.diff(ragged.array([[1, 4, 9], [], [5]]), prepend=0).tolist()
    [[1, 3, 5], [], [5]]
    """
    result, values = unwrap(x)
    n, axis = as_int(n, "n", 0), normalize_axis(axis, result.ndim)
    if isinstance(result, RaggedArray) and axis == 0:
        raise ValueError(
            "the items differ in length, so they have no differences; "
            "np.diff(x.to_padded(np.nan), axis=0) gives NaN where one is too short"
        )
    check_independent(result.shape, (axis,), "take differences along")
    if n and (prepend is not None or append is not None):
        given = [a for a in (prepend, result, append) if a is not None]
        parts = [unwrap(a, "an end", device_of(values))[0] for a in given]
        thin = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        result = concatenate([a if a.ndim else broadcast_to(a, thin) for a in parts], axis)
    before = (slice(None),) * axis
    size = result.shape[axis]
    for _ in range(min(n, 1 + (size.max if isinstance(size, Dim) else size))):
        ufunc = np.not_equal if result.dtype == bool else np.subtract
        if _has_long_items(result, axis):
            result = _differences_of_long_items(ufunc, result)
        else:
            result = run(ufunc, (result[(*before, slice(1, None))], result[(*before, slice(-1))]))
    return result  # type: ignore[no-any-return]


def _has_long_items(x: Any, axis: int) -> bool:
    """NumPy's own loop for halves is so slow that our copies and kernel beat it."""
    is_along_rows = isinstance(x, RaggedArray) and x._layout.axes == (axis,)
    return is_along_rows and not is_half(x.dtype) and _rows.are_long(len(x), x._values)


def _differences_of_long_items(ufunc: np.ufunc, x: RaggedArray) -> Any:
    """An item's slices are views, where those of the batch are copies."""
    dim = Dim._owning(np.maximum(x._dim.lengths - 1, 0))
    out = allocate((dim._total, *x._values.shape[1:]), x.dtype)
    for rows, results in zip(_rows.slices(x._dim), _rows.slices(dim), strict=True):
        item = x._values[rows]
        ufunc(item[1:], item[:-1], out[results])
    return assemble(out, Levels(len(x)).below(dim), x._layout.axes)


@public(np.flip)
def flip(x: Operand[Kind], axis: int | Sequence[int] | None = None) -> Kind:
    """Reverse the order of the entries.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        One axis, several, or None for all, the batch included.

    Returns
    -------
    array
        In the shape of `x`, but that the lengths move with the items.

    Examples
    --------
    >>> ragged.flip(ragged.array([[1, 2, 3], [4, 5]]), axis=1).tolist()
    [[3, 2, 1], [5, 4]]
    """
    a, _ = unwrap(x)
    axes = range(a.ndim) if axis is None else normalize_axes(axis, a.ndim)
    return a[tuple(slice(None, None, -1 if place in axes else None) for place in range(a.ndim))]  # type: ignore[no-any-return]
