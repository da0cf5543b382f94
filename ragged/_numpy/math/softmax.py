"""Softmax along any axis."""

from typing import Any

from ragged import _primitives
from ragged._buffers.dtypes import is_float
from ragged._core.array import RaggedArray
from ragged._core.operands import as_floats, rewrap, unwrap
from ragged._core.public import public
from ragged._core.segments import along, by_columns, is_head_major
from ragged._core.shape import normalize_axis
from ragged.kernels.interface import Array


@public()
def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. Integers give float64.

    >>> x = ragged.from_lengths(np.array([1000.0, 1000.0, -3.0]), [2, 1])
    >>> ragged.softmax(x, axis=1).tolist()
    [[0.5, 0.5], [1.0]]
    """
    return _softmax(x, axis, log=False)


@public()
def log_softmax(x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, accurate even where that underflows."""
    return _softmax(x, axis, log=True)


def _softmax(x: Any, axis: int, log: bool) -> Any:
    x, values = unwrap(x)
    axis = normalize_axis(axis, x.ndim)
    if not is_float(values.dtype):
        x = rewrap(x, as_floats(values, "log_softmax" if log else "softmax"))

    def kernel(rows: Array, offsets: Array) -> Array:
        return _primitives.segment_softmax(rows, offsets, log=log)[0]

    # Scores come from matmul with each head's rows together, and the next one wants them so.
    if isinstance(x, RaggedArray) and x._layout.levels.count > 1 and is_head_major(values):
        return along(x, axis, by_columns(kernel), "take the softmax along")
    return along(x, axis, kernel, "take the softmax along")
