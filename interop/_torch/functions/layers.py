"""Layers that have an axis of features or of channels. For torch, channels are axis 1."""

from typing import Any

import torch
import torch.nn.functional as F

import ragged
from ragged._core.array import RaggedArray
from ragged.interop._torch.functions.common import (
    around,
    axis_in_values,
    axis_of,
    feature_axes,
    has_shape_of,
    in_dtype,
    is_regular,
    require_ragged,
    rule_for,
)


def _require_features(function: Any, x: RaggedArray, count: int) -> None:
    if feature_axes(x) < count:
        raise ValueError(
            f"{function.__name__} needs regular last axes of features, unlike {x.shape}"
        )


def require_channels(function: Any, x: RaggedArray) -> None:
    """If axis 1 is regular, it is axis 1 of the values too."""
    if not is_regular(x, 1):
        raise ValueError(
            f"torch's {function.__name__} works along axis 1, which is ragged in {x.shape}; "
            "x.swapaxes(1, -1) puts the last axis there"
        )


@rule_for(F.linear)
def linear(function: Any, input: Any, weight: Any, bias: Any = None) -> Any:
    require_ragged(function, input, weight, bias)
    _require_features(function, input, 1)
    if bias is not None and bias.ndim > 1:
        raise ValueError("the bias must be a vector; add any other to the result")
    return around(input, function(input.values, weight, bias))


@rule_for(F.bilinear)
def bilinear(function: Any, input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    for x in (input1, input2):
        require_ragged(function, x, weight, bias)
        _require_features(function, x, 1)
    if not has_shape_of(input1[..., :0], input2[..., :0]):
        raise ValueError(f"{input1.shape} and {input2.shape} may differ only in their last axis")
    return around(input1, function(input1.values, input2.values, weight, bias))


@rule_for(F.layer_norm, F.rms_norm, torch.layer_norm, torch.rms_norm)
def norm(function: Any, input: Any, normalized_shape: Any, *args: Any, **options: Any) -> Any:
    require_ragged(function, input, *args, *options.values())
    _require_features(function, input, len(normalized_shape))
    return around(input, function(input.values, normalized_shape, *args, **options))


@rule_for(F.batch_norm)
def batch_norm(function: Any, input: Any, *args: Any, **options: Any) -> Any:
    """Each channel's statistics are those of all rows of all items."""
    require_ragged(function, input, *args, *options.values())
    require_channels(function, input)
    return around(input, function(input.values, *args, **options))


@rule_for(F.group_norm)
def group_norm(
    function: Any, input: Any, num_groups: int, weight: Any = None, bias: Any = None,
    eps: float = 1e-5,
) -> Any:  # fmt: skip
    require_ragged(function, input, weight, bias)
    require_channels(function, input)
    x = in_dtype(input, torch.promote_types(input.dtype, torch.float32))
    groups = torch.unflatten(x, 1, (num_groups, -1))
    axes = tuple(range(2, groups.ndim))
    centred = groups - ragged.mean(groups, axes, keepdims=True, empty=0)
    variance = ragged.mean(centred * centred, axes, keepdims=True, empty=1)
    x = torch.flatten(centred * torch.rsqrt(variance + eps), 1, 2)
    by_channel = (1, input.shape[1], *[1] * (input.ndim - 2))
    x = x if weight is None else x * weight.reshape(by_channel)
    x = x if bias is None else x + bias.reshape(by_channel)
    is_float32 = input._values.is_cuda and torch.is_autocast_enabled("cuda")
    return x if is_float32 else in_dtype(x, input.dtype)


@rule_for(F.prelu)
def prelu(function: Any, input: Any, weight: Any) -> Any:
    require_ragged(function, input, weight)
    if weight.numel() != 1:
        require_channels(function, input)
    return around(input, function(input.values, weight))


@rule_for(F.glu)
def glu(function: Any, input: Any, dim: int = -1) -> Any:
    if is_regular(input, axis := axis_of(dim, input.ndim)):
        return around(input, function(input.values, axis_in_values(input, axis)))
    first, second = ragged.split(input, 2, axis)
    return first * torch.sigmoid(second)


@rule_for(F.dropout1d, F.dropout2d, F.dropout3d)
def channel_dropout(
    function: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    """A channel is kept or dropped for a whole item."""
    require_channels(function, input)
    if input.ndim != (ndim := 2 + int(f"{function.__name__}"[-2])):
        raise ValueError(f"{function.__name__} takes a batch of {ndim} axes, not {input.shape}")
    factors = function(input._values.new_ones(*input.shape[:2], *[1] * (ndim - 2)), p, training)
    if not inplace:
        return input * factors
    input *= factors
    return input


@rule_for(F.embedding_bag)
def embedding_bag(
    function: Any, input: Any, weight: Any, offsets: Any = None, max_norm: float | None = None,
    norm_type: float = 2, scale_grad_by_freq: bool = False, mode: str = "mean",
    sparse: bool = False, per_sample_weights: Any = None, include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:  # fmt: skip
    """Each item is a bag. As for any input of two axes, `include_last_offset` has no meaning."""
    require_ragged(function, input, weight)
    if input.ndim != 2 or offsets is not None:
        raise ValueError("ragged ids must be (B, L*), and are bags already: pass no offsets")
    if per_sample_weights is not None:
        if not has_shape_of(per_sample_weights, input):
            raise ValueError(f"per_sample_weights must have the shape of the ids, {input.shape}")
        per_sample_weights = per_sample_weights.values
    return function(
        input.values, weight, input.offsets.to(input.dtype), max_norm, norm_type,
        scale_grad_by_freq, mode, sparse, per_sample_weights, True, padding_idx,
    )  # fmt: skip
