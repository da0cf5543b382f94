"""Softmax along any axis."""

from typing import Any

from ragged import _primitives
from ragged._buffers.dtypes import is_float
from ragged._core.array import RaggedArray
from ragged._core.operands import as_floats, rewrap, unwrap
from ragged._core.public import public
from ragged._core.segments import along, by_columns, is_head_major
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged.kernels.interface import Array


@public()
def softmax(x: Operand[Kind], axis: int = -1) -> Kind:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch axis goes position by position, over the items that are long enough.

    Returns
    -------
    array
        In the shape of `x`. Integers give float64. A run that holds NaN or +inf, or only -inf,
        gives NaN.

    Examples
    --------
    >>> ragged.softmax(ragged.array([[1000.0, 1000.0], [-3.0]]), axis=1).tolist()
    [[0.5, 0.5], [1.0]]
    """
    return _softmax(x, axis, log=False)  # type: ignore[no-any-return]


@public()
def log_softmax(x: Operand[Kind], axis: int = -1) -> Kind:
    """The logarithm of `softmax`, accurate even where that underflows.

    Parameters
    ----------
    x
        A ragged or a dense array.
    axis
        The batch axis goes position by position, over the items that are long enough.

    Returns
    -------
    array
        In the shape of `x`. Integers give float64. A run that holds NaN or +inf, or only -inf,
        gives NaN.

    Examples
    --------
    >>> ragged.log_softmax(ragged.array([[0.0, -1000.0], [5.0]]), axis=1).tolist()
    [[0.0, -1000.0], [0.0]]
    """
    return _softmax(x, axis, log=True)  # type: ignore[no-any-return]


def _softmax(x: Any, axis: int, log: bool) -> Any:
    x, values = unwrap(x)
    axis = normalize_axis(axis, x.ndim)
    if not is_float(values.dtype):
        x = rewrap(x, as_floats(values, "log_softmax" if log else "softmax"))

    def kernel(rows: Array, offsets: Array) -> Array:
        return _primitives.segment_softmax(rows, offsets, log=log)[0]

    # Scores come from matmul with each head's rows together, and the next one wants them so.
    if isinstance(x, RaggedArray) and x._layout.levels.count > 1 and is_head_major(values):
        return along(x, axis, by_columns(kernel))
    return along(x, axis, kernel)
