"""Softmax and running totals, which keep the shape of their input."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import ragged
from ragged._buffers.boundary import bridged
from ragged._core.array import RaggedArray
from ragged.interop._torch.functions.common import (
    around,
    autocast_to_float32,
    axis_in_values,
    axis_of,
    in_dtype,
    is_regular,
    require_floats,
    rule_for,
)
from ragged.interop._torch.functions.reductions import is_at, positions_along


@rule_for(torch.softmax, torch.log_softmax, torch.special.softmax, torch.special.log_softmax)
def softmax(function: Any, input: Any, dim: int, dtype: Any = None) -> Any:
    axis, is_log = axis_of(dim, input.ndim), "log" in f"{function.__name__}"
    if is_regular(input, axis):
        twin = torch.log_softmax if is_log else torch.softmax
        return around(input, twin(input.values, axis_in_values(input, axis), dtype=dtype))
    x = autocast_to_float32(input) if dtype is None else in_dtype(input, dtype)
    require_floats(function, x)
    return (ragged.log_softmax if is_log else ragged.softmax)(x, axis)


@rule_for(F.softmax, F.log_softmax, F.softmin)
def softmax_layer(
    function: Any, input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Any:
    name = f"{function.__name__}"
    if dim is None:
        raise TypeError(f"{name} of a ragged array needs dim=")
    return softmax(function, -input if name == "softmin" else input, dim, dtype)


@rule_for(F.gumbel_softmax)
def gumbel_softmax(
    function: Any, logits: Any, tau: float = 1, hard: bool = False, eps: float = 1e-10,
    dim: int = -1,
) -> Any:  # fmt: skip
    """`eps` has no effect in torch either."""
    noise = -torch.empty_like(logits._values).exponential_().log()
    soft = softmax(torch.softmax, (logits + around(logits, noise)) / tau, dim)
    if not hard:
        return soft
    if is_regular(soft, axis := axis_of(dim, soft.ndim)):
        place = axis_in_values(soft, axis)
        winners = soft.values.argmax(place, keepdim=True)
        one_hot = around(soft, torch.zeros_like(soft._values).scatter(place, winners, 1))
    else:
        one_hot = is_at(soft, axis, ragged.argmax(soft, axis, keepdims=True))
    return one_hot + (soft - soft.detach())


@rule_for(torch.cumsum, torch.cumprod)
def scan(function: Any, input: Any, dim: int, *, dtype: Any = None) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return around(input, function(input.values, axis_in_values(input, axis), dtype=dtype))
    x = autocast_to_float32(input) if dtype is None else in_dtype(input, dtype)
    ours = ragged.cumsum if f"{function.__name__}" == "cumsum" else ragged.cumprod
    return in_dtype(ours(x, axis), dtype)


@bridged
def _log_of_running_sums(x: RaggedArray, axis: int) -> Any:
    return np.logaddexp.accumulate(x, axis)


@rule_for(torch.logcumsumexp)
def logcumsumexp(function: Any, input: Any, dim: int) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return around(input, function(input.values, axis_in_values(input, axis)))
    require_floats(function, input)
    return _log_of_running_sums(input, axis)


@rule_for(torch.cummax, torch.cummin)
def running_extreme(function: Any, input: Any, dim: int) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return around(input, function(input.values, axis_in_values(input, axis)))
    is_max = f"{function.__name__}" == "cummax"
    values = (ragged.cummax if is_max else ragged.cummin)(input, axis)
    is_new = (input == values) | (input != input)  # The latest of ties, or of NaNs, has the index.
    places = ragged.cummax(ragged.where(is_new, positions_along(input, axis), 0), axis)
    return (torch.return_types.cummax if is_max else torch.return_types.cummin)([values, places])
