"""The kernels of `ragged.kernels.interface` for CuPy arrays. None of them waits for the device."""

from ragged.kernels.cuda.arithmetic import segment_arithmetic
from ragged.kernels.cuda.attend import attention
from ragged.kernels.cuda.attention_gradients import (
    attention_backward,
    attention_tangent,
    attention_weights,
)
from ragged.kernels.cuda.bags import embedding_bag
from ragged.kernels.cuda.checks import check_offsets, check_range
from ragged.kernels.cuda.compaction import compress
from ragged.kernels.cuda.convert import copy_runs, gather, pad, segment_ids, unpad
from ragged.kernels.cuda.elementwise import activation, activation_backward, dropout
from ragged.kernels.cuda.fingerprints import check_fingerprint, fingerprint
from ragged.kernels.cuda.launch import empty
from ragged.kernels.cuda.losses import cross_entropy, cross_entropy_backward
from ragged.kernels.cuda.max_similarity import (
    maxsim,
    maxsim_document_gradient,
    maxsim_matches,
    maxsim_query_gradient,
    maxsim_tangent,
)
from ragged.kernels.cuda.neighborhoods import (
    neighborhood,
    neighborhood_backward,
    neighborhood_tangent,
)
from ragged.kernels.cuda.norms import norm, norm_backward
from ragged.kernels.cuda.products import grouped_matmul
from ragged.kernels.cuda.rotation import rotary
from ragged.kernels.cuda.scans import segment_scan
from ragged.kernels.cuda.segments import segment_reduce, segment_softmax
from ragged.kernels.cuda.sorting import segment_sort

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
