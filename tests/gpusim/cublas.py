"""Stands in for CuPy's wrapper of cuBLAS: dense products, computed by the host's BLAS.

Public names and arguments are CuPy's. Matrices are column-major.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import counts
from .engine import Engine
from .faults import DeviceFault
from .streams import READ, WRITE

# By cudaDataType: how elements are stored, and what they are summed in, like alpha and beta.
_TYPES: dict[int, tuple[Any, Any]] = {
    0: (np.float32, np.float32),
    1: (np.float64, np.float64),
    2: (np.float16, np.float32),
    3: (np.int8, np.int32),
    4: (np.complex64, np.complex64),
    5: (np.complex128, np.complex128),
    10: (np.int32, np.int32),
    14: (ml_dtypes.bfloat16, np.float32),
}
_TRANSPOSE, _CONJUGATE = 1, 2


def _refuse_capture() -> None:
    """As CuPy's wrapper does."""
    if sys.modules["cupy"].cuda.get_current_stream().is_capturing():
        raise NotImplementedError("CuPy does not call cuBLAS while a stream captures a graph")


@dataclass
class _Matrices:
    """One operand of a batch of products."""

    addresses: Sequence[int]
    data_type: int
    leading: int
    operation: int = 0


class Cublas(ModuleType):
    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C = 0, _TRANSPOSE, _CONJUGATE
    CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP = -1, 99
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 69, 77
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I = 70, 71, 72

    class CUBLASError(RuntimeError):
        """CuPy catches this to fall back on its own kernels. Faults here are DeviceFaults."""

    def __init__(self, name: str, engine: Engine, device: Callable[[], int]) -> None:
        super().__init__(name)
        self._engine = engine
        self._current_device = device
        for letter, data_type in {"s": 0, "d": 1, "c": 4, "z": 5}.items():
            setattr(self, f"{letter}gemmBatched", functools.partial(self._batched, data_type))

    def create(self) -> int:
        return 1 + self._current_device()

    def destroy(self, handle: int) -> None:
        """A handle owns nothing."""

    def gemmEx(self, *arguments: int) -> None:
        _, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta = arguments[:14]
        c, c_type, ldc = arguments[14:17]
        left, right = _Matrices([a], a_type, lda, op_a), _Matrices([b], b_type, ldb, op_b)
        self._multiply(m, n, k, alpha, left, right, beta, _Matrices([c], c_type, ldc))

    def gemmStridedBatchedEx(self, *arguments: int) -> None:
        _, op_a, op_b, m, n, k, alpha = arguments[:7]
        beta, count = arguments[15], arguments[20]

        def operand(position: int, operation: int = 0) -> _Matrices:
            first, data_type, leading, stride = arguments[position : position + 4]
            step = stride * np.dtype(_TYPES[data_type][0]).itemsize
            addresses = [first + index * step for index in range(count)]
            return _Matrices(addresses, data_type, leading, operation)

        self._multiply(m, n, k, alpha, operand(7, op_a), operand(11, op_b), beta, operand(16))

    def gemmBatchedEx(self, *arguments: int) -> None:
        _, op_a, op_b, m, n, k, alpha = arguments[:7]
        beta, count = arguments[13], arguments[17]
        _refuse_capture()

        def operand(position: int, operation: int = 0) -> _Matrices:
            table, data_type, leading = arguments[position : position + 3]
            addresses = np.empty(count, np.uint64)
            self._engine.download(addresses.ctypes.data, table, addresses.nbytes)
            self._enter(table, addresses.nbytes, READ)
            return _Matrices(addresses.tolist(), data_type, leading, operation)

        self._multiply(m, n, k, alpha, operand(7, op_a), operand(10, op_b), beta, operand(14))

    def _batched(self, data_type: int, *arguments: int) -> None:
        *head, a, lda, b, ldb, beta, c, ldc, count = arguments
        self.gemmBatchedEx(
            *head, a, data_type, lda, b, data_type, ldb, beta, c, data_type, ldc, count
        )

    def _enter(self, address: int, size: int, kind: int) -> None:
        """CuPy's wrapper gives the handle the current stream before every product."""
        streams, handle = self._engine.streams, sys.modules["cupy"].cuda.get_current_stream().ptr
        stream = streams.find_for_launch("the product", handle, self._current_device())
        streams.run("cublas_gemm", stream, [(address, address + size, kind)])

    def _runs(
        self, matrices: _Matrices, index: int, columns: NDArray[Any]
    ) -> Iterable[tuple[int, NDArray[Any]]]:
        """The stretches of device memory that a matrix covers, each with its part of `columns`."""
        address = matrices.addresses[index]
        if self._engine.device_of(address) != self._current_device():
            raise DeviceFault(f"a matrix is not on the current device, {self._current_device()}")
        if matrices.leading < columns.shape[1]:
            raise DeviceFault(f"a leading dimension is less than the {columns.shape[1]} rows")
        if matrices.leading == columns.shape[1]:
            return [(address, columns)]
        step = matrices.leading * columns.itemsize
        return [(address + number * step, column) for number, column in enumerate(columns)]

    def _read(self, matrices: _Matrices, index: int, rows: int, columns: int) -> NDArray[Any]:
        stored, summed = _TYPES[matrices.data_type]
        buffer = np.empty((rows, columns) if matrices.operation else (columns, rows), stored)
        for address, part in self._runs(matrices, index, buffer):
            self._engine.download(part.ctypes.data, address, part.nbytes)
            self._enter(address, part.nbytes, READ)
        matrix = (buffer if matrices.operation else buffer.T).astype(summed, copy=False)
        return matrix.conj() if matrices.operation == _CONJUGATE else matrix

    def _multiply(
        self,
        m: int,
        n: int,
        k: int,
        alpha: int,
        a: _Matrices,
        b: _Matrices,
        beta: int,
        c: _Matrices,
    ) -> None:
        _refuse_capture()
        stored, summed = _TYPES[c.data_type]
        size = np.dtype(summed).itemsize
        scale, keep = (np.frombuffer(ctypes.string_at(at, size), summed)[0] for at in (alpha, beta))
        try:
            for index in range(len(c.addresses)):
                with np.errstate(all="ignore"):
                    product = scale * (self._read(a, index, m, k) @ self._read(b, index, k, n))
                    if keep:
                        product += keep * self._read(c, index, m, n)
                    columns = np.ascontiguousarray(product.T, stored)
                for address, part in self._runs(c, index, columns):
                    self._engine.upload(address, part.ctypes.data, part.nbytes)
                    self._enter(address, part.nbytes, WRITE)
        except DeviceFault as fault:
            raise DeviceFault(f"cublas_gemm: {fault}") from None
        moved = sum(
            len(operand.addresses) * elements * np.dtype(_TYPES[operand.data_type][0]).itemsize
            for operand, elements in ((a, m * k), (b, k * n), (c, m * n * (2 if keep else 1)))
        )
        counts.record_launch(
            counts.KernelCounts(
                name="cublas_gemm",
                grid=(1, 1, 1),
                block=(1, 1, 1),
                block_instructions=np.zeros(1, np.int64),
                global_bytes=moved,
            )
        )
