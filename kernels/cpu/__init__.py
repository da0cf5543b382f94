"""The CPU kernels, in Numba with explicit vectors. `kernels/interface.py` is their contract."""

from ..host_memory import empty
from .activations import activation, activation_backward
from .arithmetic import segment_arithmetic
from .bags import embedding_bag
from .checks import check_offsets, check_range
from .compaction import compress
from .copies import gather, pad, segment_ids, unpad
from .dropping import dropout
from .fingerprints import check_fingerprint, fingerprint
from .flash import attention
from .flash_backward import attention_backward
from .flash_tangent import attention_tangent
from .flash_weights import attention_weights
from .losses import cross_entropy, cross_entropy_backward
from .max_similarity import maxsim, maxsim_matches
from .max_similarity_rules import maxsim_document_gradient, maxsim_query_gradient, maxsim_tangent
from .near import neighborhood
from .near_backward import neighborhood_backward
from .near_tangent import neighborhood_tangent
from .norms import norm, norm_backward
from .products import grouped_matmul
from .reductions import segment_reduce
from .rotations import rotary
from .runs import copy_runs
from .scans import segment_scan
from .softmax import segment_softmax
from .sorting import segment_sort

__all__ = [
    "activation", "activation_backward", "attention", "attention_backward", "attention_tangent",
    "attention_weights", "check_fingerprint", "check_offsets", "check_range", "compress",
    "copy_runs", "cross_entropy", "cross_entropy_backward", "dropout", "embedding_bag", "empty",
    "fingerprint", "gather", "grouped_matmul", "maxsim", "maxsim_document_gradient",
    "maxsim_matches", "maxsim_query_gradient", "maxsim_tangent", "neighborhood",
    "neighborhood_backward", "neighborhood_tangent", "norm", "norm_backward", "pad", "rotary",
    "segment_arithmetic", "segment_ids", "segment_reduce", "segment_scan", "segment_softmax",
    "segment_sort", "unpad",
]  # fmt: skip
