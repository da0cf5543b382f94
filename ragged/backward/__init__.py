"""Reverse rules as plain functions, for a backward pass that is written by hand.

`backward.f(grad, *args, **options)` takes the gradient of f's result, then f's own arguments. It
returns a gradient for each parameter of f that can have one, bare if there is only one, and None
for one that was left out or is not of floats. Each is a new array with its parameter's shape and
dtype. Nothing is recorded, and nothing is kept between calls.
"""

from ragged.backward._attention import attention, neighborhood_attention
from ragged.backward._copy import embedding_bag, from_padded, take, to_padded
from ragged.backward._elementwise import (
    abs,
    add,
    divide,
    exp,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    remainder,
    sqrt,
    square,
    subtract,
    tanh,
    true_divide,
)  # fmt: skip
from ragged.backward._layers import (
    cross_entropy,
    dropout,
    gelu,
    layer_norm,
    linear_cross_entropy,
    normalize,
    relu,
    rms_norm,
    rotary,
    silu,
)  # fmt: skip
from ragged.backward._matmul import linear, matmul
from ragged.backward._maxsim import maxsim
from ragged.backward._segment import (
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    prod,
    softmax,
    std,
    sum,
    var,
)  # fmt: skip

__all__ = [
    "abs", "add", "attention", "cross_entropy", "divide", "dropout", "embedding_bag", "exp",
    "from_padded", "gelu", "layer_norm", "linear", "linear_cross_entropy", "log", "log_softmax",
    "logsumexp", "matmul",
    "max", "maximum", "maxsim", "mean", "min", "minimum", "multiply", "negative",
    "neighborhood_attention", "normalize", "power", "prod", "relu", "remainder", "rms_norm",
    "rotary", "silu", "softmax", "sqrt", "square", "std", "subtract", "sum", "take", "tanh",
    "to_padded", "true_divide", "var",
]  # fmt: skip
