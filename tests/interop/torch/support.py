"""What the tests of torch's gradients share."""

from ragged.interop import to_torch
from tests.interop.support import values_of


def leaves_of(args):
    args = [to_torch(a, copy=True) for a in args]
    return args, [values_of(a).requires_grad_() for a in args]


def backward_of(function, args):
    args, leaves = leaves_of(args)
    value = function(*args)
    value.backward()
    return [value, *(leaf.grad for leaf in leaves)]
