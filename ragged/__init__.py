"""A NumPy-like ragged array with its own CUDA and CPU kernels."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType

from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

if not _os.path.isdir(_os.path.join(__path__[0], "kernels")):
    # A checkout without symlinks: `kernels` and `interop` lie beside this package.
    __path__.append(_os.path.dirname(__path__[0]))

from ragged import backward, linalg, nn
from ragged._autodiff.custom import custom_op
from ragged._autodiff.transforms import detach, grad, jvp, value_and_grad, vjp
from ragged._buffers.devices import default_device, set_default_device
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._io.storage import load, save
from ragged._io.torch_load import allow_in_torch_load as _allow_in_torch_load
from ragged._nn.attention.cache import KVCache
from ragged._nn.attention.forward import attention
from ragged._nn.attention.merge import merge_attention
from ragged._nn.attention.neighborhood import neighborhood_attention
from ragged._nn.attention.pages import paged
from ragged._nn.maxsim import maxsim
from ragged._numpy import methods as _methods  # noqa: F401
from ragged._numpy.algebra.diagonals import diag, diagonal, trace
from ragged._numpy.algebra.einsum import einsum
from ragged._numpy.algebra.products import (
    cross,
    dot,
    inner,
    kron,
    matvec,
    outer,
    tensordot,
    vdot,
    vecdot,
    vecmat,
)
from ragged._numpy.creation.builder import Builder
from ragged._numpy.creation.converting import asarray, astype, copy
from ragged._numpy.creation.filling import (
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
)
from ragged._numpy.creation.from_items import array
from ragged._numpy.creation.grouping import from_segment_ids
from ragged._numpy.creation.padding import from_padded
from ragged._numpy.creation.ranges import arange
from ragged._numpy.editing.choosing import choose, select
from ragged._numpy.editing.combinations import combinations
from ragged._numpy.editing.deleting import compress, delete, extract, trim_zeros
from ragged._numpy.editing.inserting import append, insert
from ragged._numpy.editing.margins import pad
from ragged._numpy.editing.repeating import repeat, resize, tile
from ragged._numpy.editing.rolling import roll, shift
from ragged._numpy.editing.shorthands import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    column_stack,
    dsplit,
    dstack,
    fliplr,
    flipud,
    hsplit,
    hstack,
    rollaxis,
    rot90,
    vsplit,
    vstack,
)
from ragged._numpy.editing.writing import (
    copyto,
    fill_diagonal,
    place,
    put,
    put_along_axis,
    putmask,
)
from ragged._numpy.indexing.embedding_bag import embedding_bag
from ragged._numpy.indexing.take import take
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.inspection import API_VERSIONS as _API_VERSIONS
from ragged._numpy.inspection import NamespaceInfo as __array_namespace_info__  # noqa: F401
from ragged._numpy.inspection import (
    can_cast,
    finfo,
    iinfo,
    iscomplexobj,
    isdtype,
    isrealobj,
    may_share_memory,
    ndim,
    result_type,
    shape,
    shares_memory,
    size,
)
from ragged._numpy.manipulation.axes import expand_dims, squeeze
from ragged._numpy.manipulation.balancing import balanced_split
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import array_split, concatenate, split, stack
from ragged._numpy.manipulation.rearranging import (
    broadcast_arrays,
    broadcast_shapes,
    matrix_transpose,
    moveaxis,
    ravel,
    reshape,
    swapaxes,
    transpose,
    unstack,
)
from ragged._numpy.math.cumulative import cumulative_prod, cumulative_sum
from ragged._numpy.math.grids import eye, linspace, meshgrid
from ragged._numpy.math.logic import allclose, array_equal, array_equiv, clip, isclose, where
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.nonzero import argwhere, flatnonzero, nonzero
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
from ragged._numpy.math.special import (
    angle,
    fix,
    imag,
    iscomplex,
    isneginf,
    isposinf,
    isreal,
    nan_to_num,
    real,
    round,
    sinc,
)
from ragged._numpy.math.triangles import tril, triu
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
from ragged._numpy.signal.calculus import ediff1d, gradient, trapezoid, unwrap
from ragged._numpy.signal.polynomials import polyval, vander
from ragged._numpy.signal.recurrences import cummax, cummin, linear_scan
from ragged._numpy.signal.windows import convolve, correlate, sliding_window_view
from ragged._numpy.sorting.histogram import bincount, histogram, histogram_bin_edges
from ragged._numpy.sorting.interp import interp
from ragged._numpy.sorting.lexsort import lexsort
from ragged._numpy.sorting.partition import argpartition, partition, topk
from ragged._numpy.sorting.search import digitize, isin, searchsorted
from ragged._numpy.sorting.sets import intersect1d, setdiff1d, setxor1d, union1d
from ragged._numpy.sorting.sort import argsort, sort
from ragged._numpy.sorting.unique import (
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from ragged._numpy.statistics import ufunc_reductions as _ufunc_reductions  # noqa: F401
from ragged._numpy.statistics.moments import average, corrcoef, cov, ptp
from ragged._numpy.statistics.nans import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from ragged._numpy.statistics.quantiles import (
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from ragged._numpy.unsupported import refuse_name as _refuse_name
from ragged.kernels.threads import get_num_threads, set_num_threads

# Second names, of NumPy or of the array API standard.
acos, acosh, asin, asinh = arccos, arccosh, arcsin, arcsinh
atan, atan2, atanh, pow = arctan, arctan2, arctanh, power
bitwise_invert, bitwise_not = invert, invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
amax, amin, around, concat, permute_dims = max, min, round, concatenate, transpose


def __getattr__(name: str) -> _ModuleType:
    """`ragged.interop` imports this package, so it is loaded only when it is first named."""
    if name != "interop":
        _refuse_name(__name__, name)
    return _importlib.import_module("ragged.interop")


_allow_in_torch_load()

__version__ = "0.1.0"
__array_api_version__ = _API_VERSIONS[-1]

__all__ = [  # noqa: RUF022
    # The array, and making one.
    "Builder", "Dim", "RaggedArray", "arange", "array", "empty", "empty_like", "from_dense",
    "from_dlpack", "from_lengths", "from_offsets", "from_padded", "from_segment_ids", "full",
    "full_like", "ones", "ones_like", "zeros", "zeros_like",
    # Conversions, ranges and grids.
    "asarray", "astype", "copy", "eye", "linspace", "meshgrid",
    # Dtypes and constants, which are NumPy's own.
    "bool", "complex128", "complex64", "e", "float16", "float32", "float64", "inf", "int16",
    "int32", "int64", "int8", "nan", "newaxis", "pi", "uint16", "uint32", "uint64", "uint8",
    # Questions about an array.
    "can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "may_share_memory",
    "ndim", "result_type", "shape", "shares_memory", "size",
    # Rearranging.
    "broadcast_arrays", "broadcast_shapes", "matrix_transpose", "moveaxis", "ravel", "reshape",
    "swapaxes", "transpose", "unstack",
    # Elementwise functions that are not ufuncs, and the standard's scans.
    "angle", "array_equiv", "cumulative_prod", "cumulative_sum", "fix", "imag", "isclose",
    "iscomplex", "isneginf", "isposinf", "isreal", "nan_to_num", "real", "round", "sinc",
    # Searching, sets and counts.
    "argwhere", "bincount", "digitize", "flatnonzero", "histogram", "histogram_bin_edges", "interp",
    "intersect1d", "isin", "lexsort", "nonzero", "searchsorted", "setdiff1d", "setxor1d", "union1d",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    # Second names.
    "acos", "acosh", "amax", "amin", "around", "asin", "asinh", "atan", "atan2", "atanh",
    "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_right_shift", "concat",
    "permute_dims", "pow",
    # Settings.
    "default_device", "get_num_threads", "set_default_device", "set_num_threads",
    # Files, and sharing work.
    "balanced_split", "load", "save",
    # Layers.
    "attention", "embedding_bag", "log_softmax", "matmul", "maxsim", "merge_attention",
    "neighborhood_attention", "nn", "softmax",
    # Serving.
    "KVCache", "paged",
    # Gradients.
    "backward", "custom_op", "detach", "grad", "jvp", "value_and_grad", "vjp",
    # Shapes, joining and gathering.
    "broadcast_to", "concatenate", "expand_dims", "split", "squeeze", "stack", "take",
    "take_along_axis",
    # Lengthening, shortening and moving entries.
    "append", "combinations", "compress", "delete", "extract", "insert", "pad", "repeat", "resize",
    "roll", "shift", "tile", "trim_zeros",
    # Joins, splits and flips along fixed axes.
    "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "column_stack", "dsplit", "dstack",
    "fliplr", "flipud", "hsplit", "hstack", "rollaxis", "rot90", "vsplit", "vstack",
    # Choosing elements, and writing to some.
    "choose", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "select",
    "tril", "triu",
    # Signals and windows.
    "convolve", "correlate", "cummax", "cummin", "ediff1d", "gradient", "linear_scan", "polyval",
    "sliding_window_view", "trapezoid", "unwrap", "vander",
    # Scans, order and comparison.
    "allclose", "argsort", "array_equal", "clip", "cumprod", "cumsum", "diff", "flip", "sort",
    "topk", "where",
    # Algebra.
    "cross", "diag", "diagonal", "dot", "einsum", "inner", "kron", "linalg", "matvec", "outer",
    "tensordot", "trace", "vdot", "vecdot", "vecmat",
    # Reductions.
    "all", "any", "argmax", "argmin", "count_nonzero", "logsumexp", "max", "mean", "min", "prod",
    "std", "sum", "var",
    # Statistics and selection.
    "argpartition", "average", "corrcoef", "cov", "median", "partition", "percentile", "ptp",
    "quantile",
    # Statistics that skip NaN.
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar",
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
