"""For every public function and method, calls to differentiate, or the reason that there are none.

A call names its float64 arguments from `SHAPES`, and is differentiated by each of them. A
function that is not named here is differentiated by its entry in `OPERATIONS`.
"""

import ragged
from ragged import nn
from tests.autodiff.calls import algebra, layers, math, shapes
from tests.support.operations import OPERATIONS

CALLS = math.CALLS | shapes.CALLS | algebra.CALLS | layers.CALLS

# Their results are integers or truth values, or do not depend on the elements of any float array.
CONSTANT = """
    nanargmax nanargmin
    array_equiv eye iscomplex isreal isrealobj
    all allclose any arange argmax argmin argsort argwhere array_equal
    argpartition iscomplexobj isneginf isposinf bitwise_and bitwise_or
    bitwise_xor count_nonzero device dtype empty empty_like equal gcd greater greater_equal invert
    is_contiguous isclose isfinite isinf isnan lcm left_shift lengths less less_equal logical_and
    logical_not logical_or logical_xor max_length min_length nbytes ndim nonzero not_equal offsets
    ones ones_like padding_mask positions result_type right_shift searchsorted segment_ids shape
    digitize flatnonzero isin lexsort
    signbit size zeros zeros_like
"""
# These take no array, stop the gradient, or refuse a traced array: see test_refusals.py.
NO_OPERATION = """
    copyto fill fill_diagonal itemsize place put put_along_axis putmask
    bool complex64 complex128 e float16 float32 float64 inf int8 int16 int32 int64 nan newaxis pi
    uint8 uint16 uint32 uint64 broadcast_shapes can_cast finfo iinfo isdtype may_share_memory
    shares_memory
    custom_op
    Builder Dim backward balanced_split default_device detach get_num_threads grad jvp load nn
    KVCache linalg paged
    pin_memory save set_default_device set_num_threads tolist value_and_grad vjp
"""
# Each is the very function that another name has.
SECOND_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_invert bitwise_left_shift bitwise_not
    bitwise_right_shift concat permute_dims pow
"""
_NAMED = {*CALLS, *CONSTANT.split(), *NO_OPERATION.split()}
CALLS |= {
    name: [OPERATIONS[name]]
    for name in (*ragged.__all__, *nn.__all__)
    if name in OPERATIONS and name not in _NAMED
}
