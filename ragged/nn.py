"""Neural-network layers as plain functions. Each takes ragged or dense input, features last."""

from ragged import _boundary
from ragged._layers import (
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
from ragged._losses import cross_entropy

__all__ = [
    "cross_entropy", "dropout", "gelu", "layer_norm", "linear", "normalize", "relu", "rms_norm",
    "rotary", "silu",
]  # fmt: skip

_boundary.bridge_functions(globals())
