"""Import a buffer from any DLPack producer as a NumPy or CuPy array, without a copy."""

import ctypes
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import is_dense, load_cupy
from ragged._buffers.dtypes import bfloat16
from ragged._buffers.streams import PER_THREAD_HANDLE
from ragged._buffers.tracer import refuse_abstract
from ragged.kernels.interface import Array

# DLDeviceType and DLDataTypeCode in dlpack.h.
_HOST_DEVICES = (1, 3)
CUDA_DEVICES = (2, 13)
_UINT, _BFLOAT = 1, 4
_LEGACY_STREAM = 1
# Where DLTensor.dtype lies in each kind of capsule, on 64-bit machines.
_DTYPE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_dense(producer: Any) -> Array:
    if is_dense(producer):
        return producer
    if (bridge := bridge_of(producer)) is not None and bridge.is_abstract(producer):
        refuse_abstract("values")
    if not hasattr(producer, "__dlpack_device__"):
        raise TypeError(f"a {type(producer).__name__} does not offer the DLPack protocol")
    kind, index = producer.__dlpack_device__()
    if kind in _HOST_DEVICES:
        disguised = _Bfloat16AsBits(producer)
        a = np.from_dlpack(disguised)
        return a.view(bfloat16()) if disguised.was_bfloat16 else a
    if kind in CUDA_DEVICES:
        cupy = load_cupy()
        with cupy.cuda.Device(index):
            if cupy.cuda.get_current_stream().ptr != PER_THREAD_HANDLE:
                return cupy.from_dlpack(producer)
            return cupy.from_dlpack(_ThroughLegacyStream(producer))
    raise ValueError(f"DLPack device type {int(kind)} is neither the CPU nor a CUDA GPU")


class _Proxy:
    """Stands between a DLPack producer and its consumer."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()


class _ThroughLegacyStream(_Proxy):
    """Torch refuses the per-thread default stream, which waits for the legacy one anyway."""

    def __dlpack__(self, /, **options: Any) -> Any:
        return self.producer.__dlpack__(**options | {"stream": _LEGACY_STREAM})


class _Bfloat16AsBits(_Proxy):
    """Relabels a bfloat16 capsule as uint16, because NumPy refuses the former."""

    was_bfloat16 = False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name) + _DTYPE_OFFSET[name]
        code_and_bits = (ctypes.c_uint8 * 2).from_address(address)
        if tuple(code_and_bits) == (_BFLOAT, 16):
            code_and_bits[0] = _UINT
            self.was_bfloat16 = True
        return capsule
