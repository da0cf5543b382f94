"""What every primitive has: declared outputs, and inputs laid out as its kernel needs them."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, kernels_for_type, namespace
from ragged._buffers.dtypes import DType
from ragged._buffers.tracer import Tracer, untraced
from ragged._primitives.operation import Operation
from ragged.kernels.interface import Array, HostKernels, Kernels

Outputs: TypeAlias = Sequence[tuple[tuple[int, ...], DType]]


class _Offers(threading.local):
    buffers: Sequence[Array] = ()

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        found = next((a for a in self.buffers if a.shape == shape and a.dtype == dtype), None)
        self.buffers = [a for a in self.buffers if a is not found]
        return found


_offers = _Offers()


def fill(
    targets: Sequence[Array], compute: Callable[[], Sequence[Array]], offer: bool = True
) -> Sequence[Array]:
    """Put the results of `compute` in a framework's buffers, and return them as they came.

    With `offer`, primitives take them for the first outputs that fit, which often saves a copy.
    """
    _offers.buffers = targets if offer else ()
    try:
        results = compute()
    finally:
        _offers.buffers = ()
    xp = namespace(targets[0])
    moves = [
        (target, a.copy() if any(xp.may_share_memory(a, each) for each in targets) else a)
        for target, a in zip(targets, results, strict=True)
        if not (
            a.dtype == target.dtype and a.strides == target.strides and _start(a) == _start(target)
        )
    ]
    for target, a in moves:
        target[...] = a
    return results


def new_output(kernels: Kernels, shape: tuple[int, ...], dtype: DType, like: Array) -> Array:
    offered = _offers.take(shape, dtype) if _offers.buffers else None
    return kernels.empty(shape, dtype, like) if offered is None else offered


def _start(a: Array) -> int:
    return int(a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr)


def packed(a: Array) -> Array:
    # Every input of every kernel comes here, so plain arrays are tested without a call.
    if type(a) is Tracer:
        is_fit = is_packed(a)
    elif isinstance(a, np.ndarray):
        is_fit = (flags := a.flags).c_contiguous and flags.aligned
    else:
        is_fit = a.flags.c_contiguous and a.data.ptr % a.itemsize == 0
    return a if is_fit else _packed_copy(a)


def with_packed_heads(a: Array) -> Array:
    """Rows of heads may lie anywhere, so that slices of a fused projection are read in place."""
    if not (a.strides[-1] == a.itemsize if a.ndim == 3 else a.flags.c_contiguous):
        return _packed_copy(a)
    aligned = a.flags.aligned if isinstance(a, np.ndarray) else a.data.ptr % a.itemsize == 0
    return a if aligned else _packed_copy(a)


class Primitive(Operation):
    """An operation that runs one of our kernels."""

    is_custom = False  # Whether a user's Python decides what it does, anew at each call.

    @abstractmethod
    def outputs(self, *inputs: Any, **options: Any) -> Outputs:
        """The shape and dtype of each output, from those of the inputs and the options alone."""

    @abstractmethod
    def forward(self, kernels: Kernels, *inputs_then_outputs: Any, **options: Any) -> None:
        """Fill the outputs."""

    def prepared(self, kernels: HostKernels, *arrays: Any, **options: Any) -> Callable[..., None]:
        """`forward` as a function of its arrays alone, for repeats of one call on the host.

        All are packed. Those that are NumPy's hold the same numbers at each repeat, and the others
        are only outlines.
        """
        return functools.partial(self.forward, kernels, **options)

    lay_out = staticmethod(packed)
    """An input as the kernel needs it in memory; a copy only if it is not so already."""

    def compute(self, *inputs: Array | None, **options: Any) -> list[Array]:
        first = inputs[0]
        kernels, lay_out = kernels_for_type(type(first)), self.lay_out
        # Plain loops: a comprehension costs a call, and small inputs are bound by this method.
        arrays, outputs = [], []
        for a in inputs:
            arrays.append(None if a is None else lay_out(a))
        new = functools.partial(new_output, kernels) if _offers.buffers else kernels.empty
        for shape, dtype in self.outputs(*inputs, **options):
            outputs.append(new(shape, dtype, first))
        self.forward(kernels, *arrays, *outputs, **options)
        return outputs


class ShapedLikeInput(Primitive):
    def outputs(self, x: Array, *_: Array, **options: Any) -> Outputs:
        return [(x.shape, x.dtype)]


class Backward(Primitive):
    """A kernel that only rules call. It has none itself, as there are no higher derivatives."""

    differentiable = ()


def seed_of(held: Array | None, seed: int) -> int | Array:
    """A seed as kernels take it. An array's counts modulo 2**64, as no sign can be checked."""
    if held is None:
        return seed
    with device_guard(held):
        held = held.astype(np.uint64, copy=False)
    return int(held[0]) if isinstance(held, np.ndarray) else held


def is_packed(a: Array) -> bool:
    return bool(a.flags.c_contiguous) and is_aligned(a)


def is_aligned(a: Array) -> bool:
    a = a._value if type(a) is Tracer else a
    aligned: bool = a.flags.aligned if isinstance(a, np.ndarray) else a.data.ptr % a.itemsize == 0
    return aligned


def _packed_copy(a: Array) -> Array:
    if not is_aligned(a) and not isinstance(untraced(a), np.ndarray):  # CuPy's copy would fault.
        raise ValueError(f"a {a.dtype} GPU array must start at a multiple of {a.itemsize} bytes")
    with device_guard(a):
        return allocation.copy(a)
