"""The functions of `kernels/interface.py`, for CuPy arrays."""

from ragged.kernels.cuda.attention.dispatch import (
    attention,
    attention_backward,
    attention_tangent,
    attention_weights,
    neighborhood,
    neighborhood_backward,
    neighborhood_tangent,
)
from ragged.kernels.cuda.checks.bounds import check_offsets, check_range
from ragged.kernels.cuda.checks.fingerprint import check_fingerprint, fingerprint
from ragged.kernels.cuda.checks.pages import check_pages
from ragged.kernels.cuda.common.launch import empty
from ragged.kernels.cuda.copy.compress import compress
from ragged.kernels.cuda.copy.rows import gather, pad, segment_ids, unpad
from ragged.kernels.cuda.copy.runs import copy_runs
from ragged.kernels.cuda.copy.shift import segment_shift
from ragged.kernels.cuda.layers.activation import activation, activation_backward
from ragged.kernels.cuda.layers.cross_entropy import cross_entropy, cross_entropy_backward
from ragged.kernels.cuda.layers.dropout import dropout
from ragged.kernels.cuda.layers.norm import norm
from ragged.kernels.cuda.layers.norm_backward import norm_backward
from ragged.kernels.cuda.layers.rotary import rotary
from ragged.kernels.cuda.matmul.matmul import grouped_matmul
from ragged.kernels.cuda.maxsim.forward import maxsim, maxsim_matches
from ragged.kernels.cuda.maxsim.rules import (
    maxsim_document_gradient,
    maxsim_query_gradient,
    maxsim_tangent,
)
from ragged.kernels.cuda.scan.correlate import segment_correlate
from ragged.kernels.cuda.scan.recurrence import segment_recurrence
from ragged.kernels.cuda.search.search import segment_search
from ragged.kernels.cuda.segment.arithmetic import segment_arithmetic
from ragged.kernels.cuda.segment.embedding_bag import embedding_bag
from ragged.kernels.cuda.segment.reduce import segment_reduce
from ragged.kernels.cuda.segment.scan import segment_scan
from ragged.kernels.cuda.segment.softmax import segment_softmax
from ragged.kernels.cuda.select.select import segment_partition, segment_select
from ragged.kernels.cuda.sort.sort import segment_sort
