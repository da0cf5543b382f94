"""The CPU kernels, in Numba with explicit vectors. `kernels/interface.py` is their contract."""

from .arithmetic import segment_arithmetic
from .bags import embedding_bag
from .compaction import compress
from .copies import gather, pad, segment_ids, unpad
from .flash import attention
from .memory import empty
from .products import grouped_matmul
from .reductions import segment_reduce
from .rowwise import gelu, layer_norm
from .runs import copy_runs
from .scans import segment_scan
from .softmax import segment_softmax
from .sorting import segment_sort

__all__ = [
    "attention", "compress", "copy_runs", "embedding_bag", "empty", "gather", "gelu",
    "grouped_matmul", "layer_norm", "pad", "segment_arithmetic", "segment_ids",
    "segment_reduce", "segment_scan", "segment_softmax", "segment_sort", "unpad",
]  # fmt: skip
