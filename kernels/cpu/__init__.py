"""The CPU kernels, in Numba with explicit vectors. `kernels/interface.py` is their contract."""

from .copies import gather, pad, segment_ids, unpad
from .flash import attention
from .memory import empty
from .reductions import segment_reduce
from .rowwise import gelu, layer_norm
from .softmax import segment_softmax

__all__ = [
    "attention",
    "empty",
    "gather",
    "gelu",
    "layer_norm",
    "pad",
    "segment_ids",
    "segment_reduce",
    "segment_softmax",
    "unpad",
]
