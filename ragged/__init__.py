"""A NumPy-like ragged array with its own CUDA and CPU kernels."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType

if not _os.path.isdir(_os.path.join(__path__[0], "kernels")):
    # A checkout without symlinks: `kernels` and `interop` lie beside this package.
    __path__.append(_os.path.dirname(__path__[0]))

from ragged import backward, nn
from ragged._autodiff.transforms import detach, grad, jvp, value_and_grad, vjp
from ragged._buffers.devices import default_device, set_default_device
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._io.storage import load, save
from ragged._nn.attention.forward import attention
from ragged._nn.attention.neighborhood import neighborhood_attention
from ragged._nn.maxsim import maxsim
from ragged._numpy import methods as _methods  # noqa: F401
from ragged._numpy.creation.builder import Builder
from ragged._numpy.creation.filling import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)  # fmt: skip
from ragged._numpy.creation.from_buffers import (
    from_dense,
    from_dlpack,
    from_lengths,
    from_offsets,
    from_segment_ids,
)
from ragged._numpy.creation.from_items import array
from ragged._numpy.creation.padding import from_padded
from ragged._numpy.indexing.embedding_bag import embedding_bag
from ragged._numpy.indexing.take import take
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.manipulation.axes import expand_dims, squeeze
from ragged._numpy.manipulation.balancing import balanced_split
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate, split, stack
from ragged._numpy.math.logic import allclose, array_equal, clip, where
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)  # fmt: skip
from ragged._numpy.math.scans import cumprod, cumsum, diff, flip
from ragged._numpy.math.softmax import log_softmax, softmax
from ragged._numpy.math.ufuncs import (
    abs,
    absolute,
    add,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cbrt,
    ceil,
    conj,
    conjugate,
    copysign,
    cos,
    cosh,
    deg2rad,
    degrees,
    divide,
    divmod,
    equal,
    exp,
    exp2,
    expm1,
    fabs,
    float_power,
    floor,
    floor_divide,
    fmax,
    fmin,
    fmod,
    frexp,
    gcd,
    greater,
    greater_equal,
    heaviside,
    hypot,
    invert,
    isfinite,
    isinf,
    isnan,
    lcm,
    ldexp,
    left_shift,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logaddexp2,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    modf,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    power,
    rad2deg,
    radians,
    reciprocal,
    remainder,
    right_shift,
    rint,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    true_divide,
    trunc,
)  # fmt: skip
from ragged._numpy.sorting.sort import argsort, sort, topk
from ragged.kernels.threads import get_num_threads, set_num_threads


def __getattr__(name: str) -> _ModuleType:
    """`ragged.interop` imports this package, so it is loaded only when it is first named."""
    if name != "interop":
        raise AttributeError(f"module 'ragged' has no attribute {name!r}")
    return _importlib.import_module("ragged.interop")


__version__ = "0.1.0"

__all__ = [  # noqa: RUF022
    # The array, and making one.
    "Builder", "Dim", "RaggedArray", "arange", "array", "empty", "empty_like", "from_dense",
    "from_dlpack", "from_lengths", "from_offsets", "from_padded", "from_segment_ids", "full",
    "full_like", "ones", "ones_like", "zeros", "zeros_like",
    # Settings.
    "default_device", "get_num_threads", "set_default_device", "set_num_threads",
    # Files, and sharing work.
    "balanced_split", "load", "save",
    # Layers.
    "attention", "embedding_bag", "log_softmax", "matmul", "maxsim", "neighborhood_attention", "nn",
    "softmax",
    # Gradients.
    "backward", "detach", "grad", "jvp", "value_and_grad", "vjp",
    # Shapes, joining and gathering.
    "broadcast_to", "concatenate", "expand_dims", "split", "squeeze", "stack", "take",
    "take_along_axis",
    # Scans, order and comparison.
    "allclose", "argsort", "array_equal", "clip", "cumprod", "cumsum", "diff", "flip", "sort",
    "topk", "where",
    # Reductions.
    "all", "any", "argmax", "argmin", "count_nonzero", "logsumexp", "max", "mean", "min", "prod",
    "std", "sum", "var",
    # Ufuncs.
    "abs", "absolute", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "bitwise_and", "bitwise_or", "bitwise_xor", "cbrt", "ceil", "conj", "conjugate",
    "copysign", "cos", "cosh", "deg2rad", "degrees", "divide", "divmod", "equal", "exp", "exp2",
    "expm1", "fabs", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "frexp", "gcd",
    "greater", "greater_equal", "heaviside", "hypot", "invert", "isfinite", "isinf", "isnan", "lcm",
    "ldexp", "left_shift", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum",
    "mod", "modf", "multiply", "negative", "nextafter", "not_equal", "positive", "power", "rad2deg",
    "radians", "reciprocal", "remainder", "right_shift", "rint", "sign", "signbit", "sin", "sinh",
    "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
]  # fmt: skip
