"""A NumPy-like ragged array with its own CUDA and CPU kernels."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType

if not _os.path.isdir(_os.path.join(__path__[0], "kernels")):
    # A checkout without symlinks: `kernels` and `interop` lie beside this package.
    __path__.append(_os.path.dirname(__path__[0]))

# Methods of the array classes reach these through the package, as they import those classes.
from ragged import _assignment as _assignment
from ragged import _axes as _axes
from ragged import _boundary as _boundary
from ragged import _dense as _dense
from ragged import _devices as _devices
from ragged import _dtypes as _dtypes
from ragged import _elementwise as _elementwise
from ragged import _indexing as _indexing
from ragged import _numbering as _numbering
from ragged import _padding as _padding
from ragged import _printing as _printing
from ragged import _protocols as _protocols
from ragged import _reshape as _reshape
from ragged import _shape as _shape

# isort: off
from ragged import backward, nn
from ragged._along_axis import take_along_axis
from ragged._array import RaggedArray
from ragged._attention import attention
from ragged._axes import expand_dims, squeeze
from ragged._balancing import balanced_split
from ragged._broadcasting import broadcast_to
from ragged._builder import Builder
from ragged._choosing import clip, where
from ragged._comparing import allclose, array_equal
from ragged._creation import from_dense, from_dlpack, from_lengths, from_offsets, from_segment_ids
from ragged._devices import default_device, set_default_device
from ragged._dim import Dim
from ragged._filling import (
    arange, empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like,
)  # fmt: skip
from ragged._from_items import array
from ragged._gather import embedding_bag, take
from ragged._joining import concatenate, split, stack
from ragged._matmul import matmul
from ragged._maxsim import maxsim
from ragged._neighborhood import neighborhood_attention
from ragged._padding import from_padded
from ragged._reductions import (
    all, any, argmax, argmin, count_nonzero, logsumexp, max, mean, min, prod, std, sum, var,
)  # fmt: skip
from ragged._scans import cumprod, cumsum, diff, flip
from ragged._softmax import log_softmax, softmax
from ragged._sorting import argsort, sort, topk
from ragged._storage import load, save
from ragged._transforms import detach, grad, jvp, value_and_grad, vjp
from ragged._ufuncs import (
    abs, absolute, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, bitwise_and,
    bitwise_or, bitwise_xor, cbrt, ceil, conj, conjugate, copysign, cos, cosh, deg2rad, degrees,
    divide, divmod, equal, exp, exp2, expm1, fabs, float_power, floor, floor_divide, fmax, fmin,
    fmod, frexp, gcd, greater, greater_equal, heaviside, hypot, invert, isfinite, isinf, isnan, lcm,
    ldexp, left_shift, less, less_equal, log, log10, log1p, log2, logaddexp, logaddexp2,
    logical_and, logical_not, logical_or, logical_xor, maximum, minimum, mod, modf, multiply,
    negative, nextafter, not_equal, positive, power, rad2deg, radians, reciprocal, remainder,
    right_shift, rint, sign, signbit, sin, sinh, sqrt, square, subtract, tan, tanh, true_divide,
    trunc,
)  # fmt: skip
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

_boundary.bridge_functions(
    globals(),
    skipped="arange balanced_split default_device detach empty from_dlpack get_num_threads grad "
    "jvp load ones save set_default_device set_num_threads value_and_grad vjp zeros",
    by_first="from_lengths from_offsets from_padded from_segment_ids",
    iterating="array concatenate stack",
)
