"""Softmax along the ragged axis or a regular one."""

from typing import Any

from ragged import _primitives
from ragged._dtypes import is_float
from ragged._operands import as_floats, rewrap, unwrap
from ragged._segments import segment
from ragged._shape import normalize_axis


def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. Integers give float64.

    >>> x = ragged.from_lengths(np.array([1000.0, 1000.0, -3.0]), [2, 1])
    >>> ragged.softmax(x, axis=1).tolist()
    [[0.5, 0.5], [1.0]]
    """
    return _softmax(x, axis, log=False)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, accurate even where that underflows."""
    return _softmax(x, axis, log=True)


def _softmax(x: Any, axis: int, log: bool) -> Any:
    x, values = unwrap(x)
    axis = normalize_axis(axis, x.ndim)
    if not is_float(values.dtype):
        x = rewrap(x, as_floats(values, "log_softmax" if log else "softmax"))
    rows, offsets, _ = segment(x, (axis,))
    (out,) = _primitives.segment_softmax(rows, offsets, log=log)
    return rewrap(x, out.reshape(values.shape))
