"""Neural-network layers as plain functions. Each takes ragged or dense input, features last."""

from ragged._nn.layers import (
    dropout,
    gelu,
    layer_norm,
    linear,
    normalize,
    relu,
    rms_norm,
    rotary,
    silu,
)  # fmt: skip
from ragged._nn.losses import cross_entropy, linear_cross_entropy

__all__ = [
    "cross_entropy", "dropout", "gelu", "layer_norm", "linear", "linear_cross_entropy", "normalize",
    "relu", "rms_norm", "rotary", "silu",
]  # fmt: skip
