"""Every name of NumPy and of the array API standard is supported, or listed with its reason."""

import inspect
import itertools
import operator

import numpy as np
import pytest

import ragged
from ragged._core.public import NUMPY_FUNCTIONS
from ragged._numpy.unsupported import REASONS

LISTED = {name: reason for reason in REASONS for name in reason.names.split()}
UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
# The standard, revision 2025.12. After a function come the parameters that it takes by keyword.
STANDARD = """
    __array_api_version__ __array_namespace_info__ e inf nan newaxis pi fft linalg
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128

    arange:stop,step,dtype,device asarray:dtype,device,copy empty:shape,dtype,device
    empty_like:dtype,device eye:k,dtype,device from_dlpack:device,copy
    full:shape,fill_value,dtype,device full_like:fill_value,dtype,device
    linspace:num,dtype,device,endpoint meshgrid:indexing ones:shape,dtype,device
    ones_like:dtype,device tril:k triu:k zeros:shape,dtype,device zeros_like:dtype,device
    astype:copy,device can_cast finfo iinfo isdtype:dtype,kind result_type

    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil clip:min,max conj copysign cos cosh divide equal
    exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less
    less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum
    minimum multiply negative nextafter not_equal positive pow real reciprocal remainder round sign
    signbit sin sinh sqrt square subtract tan tanh trunc

    take:axis take_along_axis:axis matmul matrix_transpose tensordot:axes vecdot:axis
    broadcast_arrays broadcast_shapes broadcast_to:shape concat:axis expand_dims:axis flip:axis
    moveaxis permute_dims:axes repeat:axis reshape:shape,copy roll:shift,axis squeeze:axis
    stack:axis tile unstack:axis

    argmax:axis,keepdims argmin:axis,keepdims count_nonzero:axis,keepdims nonzero
    searchsorted:side,sorter where isin:invert unique_all unique_counts unique_inverse unique_values
    argsort:axis,descending,stable sort:axis,descending,stable all:axis,keepdims any:axis,keepdims
    cumulative_prod:axis,dtype,include_initial cumulative_sum:axis,dtype,include_initial
    diff:axis,n,prepend,append max:axis,keepdims mean:axis,keepdims min:axis,keepdims
    prod:axis,dtype,keepdims std:axis,correction,keepdims sum:axis,dtype,keepdims
    var:axis,correction,keepdims

    linalg.cholesky linalg.cross:axis linalg.det linalg.diagonal:offset linalg.eig linalg.eigh
    linalg.eigvals linalg.eigvalsh linalg.inv linalg.matmul linalg.matrix_norm:keepdims,ord
    linalg.matrix_power linalg.matrix_rank linalg.matrix_transpose linalg.outer linalg.pinv
    linalg.qr linalg.slogdet linalg.solve linalg.svd linalg.svdvals linalg.tensordot:axes
    linalg.trace:offset,dtype linalg.vecdot:axis linalg.vector_norm:axis,keepdims,ord

    ndarray.T ndarray.device ndarray.dtype ndarray.mT ndarray.ndim ndarray.shape ndarray.size
    ndarray.to_device:stream ndarray.__array_namespace__:api_version ndarray.__getitem__
    ndarray.__setitem__ ndarray.__abs__ ndarray.__neg__ ndarray.__pos__ ndarray.__invert__
    ndarray.__eq__ ndarray.__ne__ ndarray.__lt__ ndarray.__le__ ndarray.__gt__ ndarray.__ge__
"""
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
KEYWORDS = dict(entry.partition(":")[::2] for entry in STANDARD.split())
KEYWORDS |= {f"ndarray.__{side}{op}__": "" for op in OPERATORS.split() for side in ("", "r", "i")}
NUMPYS = [
    prefix + name
    for prefix, home in [("", np), ("linalg.", np.linalg), ("ndarray.", np.ndarray)]
    for name in getattr(home, "__all__", None) or dir(home)
    if not name.startswith("_")
]


def ours(name):
    return operator.attrgetter(name.replace("ndarray.", "RaggedArray."))(ragged)


def is_supported(name):
    """Under our name, and under NumPy's too if that can dispatch."""
    try:
        ours(name)
    except AttributeError:
        return False
    theirs = operator.attrgetter(name)(np) if name in NUMPYS else None
    return not isinstance(theirs, type(np.sum)) or theirs in NUMPY_FUNCTIONS


def test_every_name_is_supported_or_listed():
    names = sorted({*NUMPYS, *KEYWORDS})
    assert [name for name in names if not is_supported(name) and name not in LISTED] == []


def test_no_listed_name_is_supported_or_misspelt():
    names = [name for reason in REASONS for name in reason.names.split()]
    assert len(names) == len(LISTED)
    names = [name for name in names if not name.startswith("ufunc.")]
    assert [name for name in names if is_supported(name)] == []
    assert set(names) - set(NUMPYS) <= {"complex256", "float128"}  # Not every platform has them.


def test_every_function_that_numpy_reaches_has_our_name_too():
    reached = [name for name in NUMPYS if "ndarray." not in name and name not in ("fft", "linalg")]
    reached = [n for n in reached if any(operator.attrgetter(n)(np) is f for f in NUMPY_FUNCTIONS)]
    assert len(reached) > 150
    assert [name for name in reached if not is_supported(name)] == []


@pytest.mark.parametrize("name", [name for name in KEYWORDS if KEYWORDS[name]])
def test_the_standards_keywords(name):
    assert set(KEYWORDS[name].split(",")) <= set(inspect.signature(ours(name)).parameters)


def test_each_method_of_a_ufunc_works_or_says_why_not(on_the_cpu):
    assert set(UFUNC_METHODS) == {
        name for name in dir(np.ufunc) if callable(getattr(np.add, name)) and name[0] != "_"
    } - {"resolve_dtypes"}
    x = ragged.array([[1, 2], [3]])
    ufuncs = {a for a in vars(np).values() if isinstance(a, np.ufunc)}
    binary = [ufunc for ufunc in ufuncs if (ufunc.nin, ufunc.nout, ufunc.signature) == (2, 1, None)]
    for ufunc, method in itertools.product(binary, UFUNC_METHODS):
        if getattr(ufunc, method) not in NUMPY_FUNCTIONS:
            operands = [x] * {"at": 3, "outer": 2, "reduceat": 2}.get(method, 1)
            with pytest.raises(TypeError, match=LISTED[f"ufunc.{method}"].why):
                getattr(ufunc, method)(*operands)


def test_each_listed_name_gives_its_reason(on_the_cpu):
    x = ragged.array([[1.0, 2.0], [3.0]])
    for name, reason in LISTED.items():
        if name.startswith("ufunc.") or name == "save":
            continue
        with pytest.raises(AttributeError, match=reason.why):
            ours(name)
        if name in NUMPYS and isinstance(f := operator.attrgetter(name)(np), type(np.sum)):
            parameters = inspect.signature(f).parameters.values()
            operands = [x for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
            operands[0] = (x, x) if name == "ravel_multi_index" else x
            # NumPy dispatches these two by the items, and so refuses them itself.
            is_ours = name not in ("poly", "roots")
            with pytest.raises((TypeError, ValueError), match=reason.why if is_ours else None):
                f(*operands)
