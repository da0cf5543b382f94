"""Launchers for `activation.cu` and `dropout.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import (
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    c_type,
    ceil_div,
    defines,
    seed_arguments,
)
from ragged.kernels.interface import Activation, Array, Seed

_THREADS = 128
_FUNCTORS: dict[Activation, Defines] = {
    "relu": defines(Activation="Relu"),
    "silu": defines(Activation="Silu"),
    "gelu": defines(Activation="Gelu"),
    "gelu_tanh": defines(Activation="GeluTanh"),
}

_activation = Kernel("layers/activation.cu", "activation")
_activation_backward = Kernel("layers/activation.cu", "activation_backward")
_dropout = Kernel("layers/dropout.cu", "dropout")


@functools.cache
def _variant(dtype: np.dtype[Any], read: int, write: int) -> Defines:
    """`read` and `write` are the bytes in an access."""
    size = dtype.itemsize
    return defines(T=c_type(dtype), THREADS=_THREADS, READ=read // size, WRITE=write // size)


def _plan(out: Array, *inputs: Array) -> tuple[Defines, int]:
    """The defines, and the number of blocks."""
    read, write = alignment(*[a.data.ptr for a in inputs]), alignment(out.data.ptr)
    return _variant(out.dtype, read, write), ceil_div(out.nbytes, _THREADS * WIDEST_ACCESS)


def activation(x: Array, out: Array, *, kind: Activation) -> None:
    variant, blocks = _plan(out, x)
    _activation(variant + _FUNCTORS[kind], blocks, _THREADS, out, x, x.size)


def activation_backward(x: Array, grad: Array, out: Array, *, kind: Activation) -> None:
    variant, blocks = _plan(out, x, grad)
    _activation_backward(variant + _FUNCTORS[kind], blocks, _THREADS, out, x, grad, x.size)


def dropout(x: Array, out: Array, *, threshold: int, scale: float, seed: Seed) -> None:
    variant, blocks = _plan(out, x)
    _dropout(variant, blocks, _THREADS, out, x, x.size, threshold, scale, *seed_arguments(seed))
