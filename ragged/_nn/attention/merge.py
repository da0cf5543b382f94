"""Widening a softmax after the fact, from its lse: by other sets of keys, or by a sink."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, device_of, is_cupy, move, require_same_device
from ragged._buffers.dtypes import is_float, require_real, wide_dtype
from ragged._core.operands import has_shape, in_dtype, on_one_device, primal, unwrap, values_of
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._nn.attention.scoring import held_in
from ragged._numpy.math.elementwise import apply_formula
from ragged._numpy.math.logic import where
from ragged._numpy.math.ufuncs import exp, log, logaddexp, maximum, multiply
from ragged._primitives.formulas import choose, takes_halves
from ragged.kernels.interface import Array


@public()
def merge_attention(outs: Sequence[Operand[Kind]], lses: Sequence[Any]) -> tuple[Kind, Kind]:
    """Attention over several sets of keys together, from attention over each.

    Parameters
    ----------
    outs : a list of (B, Lq*, H, Dv)
        The results of `attention` for the same queries, in one floating dtype.
    lses : a list of (B, Lq*, H)
        Their lses, in natural logs. Where one is -inf, its result has no effect.

    Returns
    -------
    out : (B, Lq*, H, Dv)
        In the dtype of `outs`.
    lse : (B, Lq*, H)
        In float32 (float64 for float64).

    Examples
    --------
    >>> q = ragged.from_lengths(np.zeros((2, 1, 1)), [1, 1])
    >>> prefix = np.full((1, 3, 1, 1), 10.0)
    >>> own = q.with_values(np.array([2.0, 30.0]).reshape(2, 1, 1))
    >>> parts = [ragged.attention(q, kv, kv, return_lse=True) for kv in (prefix, own)]
    >>> out, lse = ragged.merge_attention(*zip(*parts))
    >>> out.values.ravel().round(6)
    array([ 8., 15.])
    """
    outs, lses = _checked_parts(outs, lses)
    with device_guard(values_of(outs[0])), np.errstate(all="ignore"):
        row_max = functools.reduce(maximum, map(primal, lses))
        is_blind = row_max == -np.inf
        row_max = where(is_blind, 0, row_max)
        weights = [exp(lse - row_max) for lse in lses]
        row_sum = where(is_blind, 1, functools.reduce(operator.add, weights))
        parts = []
        for out, lse, weight in zip(outs, lses, weights, strict=True):
            parts += [out, (weight / row_sum)[..., None], lse[..., None]]
        out = apply_formula(_weighted_sum, *parts, dtype=outs[0].dtype)
        return out, where(is_blind, -np.inf, row_max + log(row_sum))


@takes_halves
def _weighted_sum(*parts: Array) -> Array:
    """Each part is a result, its share and its lse."""
    each = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    terms = (choose(lse == -np.inf, 0, out) * share for out, share, lse in each)
    return functools.reduce(operator.add, terms)


def _checked_parts(outs: Any, lses: Any) -> tuple[list[Any], list[Any]]:
    if not (isinstance(outs, list | tuple) and isinstance(lses, list | tuple)):
        raise TypeError("outs and lses must be lists, with an array for each set of keys")
    if (count := len(outs)) != len(lses) or not count:
        raise ValueError(f"there are {count} outs and {len(lses)} lses; give one or more of each")
    names = [f"{name}[{part}]" for name in ("outs", "lses") for part in range(count)]
    arrays = on_one_device([*outs, *lses], names)
    shape, dtype = arrays[0].shape, arrays[0].dtype
    if len(shape) < 2:
        raise ValueError(f"outs must be (batch, length, heads, features), not shape {shape}")
    for place, (a, name) in enumerate(zip(arrays, names, strict=True)):
        is_out = place < count
        if not is_float(a.dtype) or (is_out and a.dtype != dtype):
            raise TypeError(
                f"outs must be floats of one dtype, and lses floats, but {name} is {a.dtype}"
            )
        if not has_shape(a, expected := shape if is_out else shape[:-1]):
            raise ValueError(f"{name} must have shape {expected}, not {a.shape}")
    return arrays[:count], [in_dtype(lse, wide_dtype(dtype)) for lse in arrays[count:]]


def as_sinks(sinks: Any, q: Any) -> Array:
    """A logit for each head, on the device of q and in the dtype of the lse."""
    sinks, values = unwrap(sinks, "sinks", "cpu")
    require_real(values.dtype, "sinks")
    if sinks is not values or values.shape != (q.shape[2],):
        raise ValueError(f"sinks must have shape ({q.shape[2]},), not {sinks.shape}")
    if is_cupy(values):
        require_same_device(values_of(q), "q", values, "sinks")
    return move(held_in(values, wide_dtype(q.dtype)), device_of(values_of(q)))


def with_sinks(out: Array, lse: Array, sinks: Array, needs_lse: bool) -> tuple[Array, Array, Array]:
    """The rows of the result and of the lse, and the share of each softmax that the keys keep."""
    with device_guard(lse), np.errstate(all="ignore"):
        # A query may see no key and have no sink, and -inf less -inf is NaN.
        is_blind = lse == -np.inf
        finite = where(is_blind, float(np.finfo(lse.dtype).min), lse)
        share = exp(-logaddexp(0, sinks - finite))  # A sigmoid whose derivative never overflows.
        lse = where(is_blind, sinks, logaddexp(finite, sinks)) if needs_lse else None
        return in_dtype(multiply(out, share[:, :, None]), out.dtype), lse, share
