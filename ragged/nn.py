"""Neural-network layers as plain functions. Each takes ragged or dense input, features last."""

from ragged._layers import gelu, layer_norm, linear

__all__ = ["gelu", "layer_norm", "linear"]
