"""The kernels of `ragged.kernels.interface` for CuPy arrays. None of them waits for the device."""

from ragged.kernels.cuda.attend import attention
from ragged.kernels.cuda.convert import gather, pad, segment_ids, unpad
from ragged.kernels.cuda.launch import empty
from ragged.kernels.cuda.rowwise import gelu, layer_norm
from ragged.kernels.cuda.segments import segment_reduce, segment_softmax

__all__ = [
    "attention", "empty", "gather", "gelu", "layer_norm",
    "pad", "segment_ids", "segment_reduce", "segment_softmax", "unpad",
]  # fmt: skip
