"""Polynomials of each element."""

from typing import Any

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.operands import in_dtype, is_traced, on_one_device, unwrap
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.filling import ones_like, zeros_like
from ragged._numpy.manipulation.joining import stack
from ragged._numpy.math.logic import where
from ragged._numpy.math.ufuncs import add, multiply


@public(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    """The value of a polynomial at each element, by Horner's rule.

    Parameters
    ----------
    p
        The coefficients, from the highest power down: a vector for all items, or (B, K*) for a
        polynomial for each.
    x
        A ragged or a dense array. Beside a ragged `p`, all items share a dense one.

    Returns
    -------
    array
        In the shape of `x`, after the batch of a ragged `p` if `x` is dense.

    Examples
    --------
    >>> ragged.polyval([1, 0, -1], ragged.array([[1, 2, 3], [4]])).tolist()
    [[0, 3, 8], [15]]
    """
    x, p = on_one_device((x, p), "xp")
    if p.ndim == 0 or (isinstance(p, RaggedArray) and p.ndim != 2):
        raise ValueError(f"p must be a vector, or ragged of shape (B, K*), not {p.shape}")
    if not isinstance(p, RaggedArray):
        y = zeros_like(x)
        for place in range(p.shape[0]):
            if place and x.ndim and not (is_traced(x) or is_traced(p)):  # Now the dtype is final.
                add(multiply(y, x, out=y), p[place], out=y)
            else:
                y = add(multiply(y, x), p[place])
        return y
    spread = (None,) * (x.ndim - isinstance(x, RaggedArray))
    shape = (None, p.max_length)
    padded, is_given = (
        p.to_padded(shape=shape, side="left"),
        p.padding_mask(shape=shape, side="left"),
    )
    y = multiply(zeros_like(x), zeros_like(p.lengths, p.dtype)[(slice(None), *spread)])
    for place in range(padded.shape[1]):
        key = (slice(None), place, *spread)
        y = add(multiply(y, where(is_given[key], x, 0)), padded[key])
    return y


@public(np.vander)
def vander(x: Operand[Kind], N: int | None = None, increasing: bool = False) -> Kind:
    """The powers of each element below `N`, along a new last axis, as in `numpy.vander`."""
    a, _ = unwrap(x)
    if a.ndim != 1 + isinstance(a, RaggedArray):
        raise ValueError(
            f"vander takes a vector, or a ragged array of shape (B, L*), not {a.shape}"
        )
    if N is None and isinstance(a, RaggedArray):
        raise ValueError("the items differ in length, so vander needs N, the number of columns")
    count = a.shape[0] if N is None else as_int(N, "N", 0)
    a = in_dtype(a, np.promote_types(a.dtype, int))
    powers = [ones_like(a)]
    for _ in range(count - 1):
        powers.append(multiply(powers[-1], a))
    return stack(powers if increasing else powers[::-1], -1)[..., :count]  # type: ignore[no-any-return]
