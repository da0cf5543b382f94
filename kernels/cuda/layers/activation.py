"""Launchers for `activation.cu`."""

from ragged.kernels.cuda.common.launch import Kernel
from ragged.kernels.cuda.layers.elementwise import plan_flat
from ragged.kernels.interface import Activation, Array

_activation = Kernel("layers/activation.cu", "activation")
_activation_backward = Kernel("layers/activation.cu", "activation_backward")


def activation(x: Array, out: Array, *, kind: Activation) -> None:
    _activation(*plan_flat(out, x, Activation=kind), out, x, x.size)


def activation_backward(x: Array, grad: Array, out: Array, *, kind: Activation) -> None:
    _activation_backward(*plan_flat(out, x, grad, Activation=kind), out, x, grad, x.size)
