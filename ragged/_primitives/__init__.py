"""The primitives: our kernels as operations on flat arrays and offsets, each declared once.

A declaration states the shapes and dtypes of its outputs apart from how they are computed, so that
a caller can trace it, or allocate the outputs itself. Its derivative rules stand beside that.
Rules call one another's primitives through this package, since gathering and summing are each
other's transposes. Public functions do the checking;
nothing here knows of RaggedArray.
"""

from ragged._primitives.arithmetic import segment_arithmetic
from ragged._primitives.attention import attention_weights, flash_attention, neighborhood
from ragged._primitives.base import is_packed, packed
from ragged._primitives.checks import in_range, valid_offsets
from ragged._primitives.copy import (
    compress,
    copy_runs,
    pad,
    repeat,
    segment_ids,
    segment_shift,
    unpad,
)
from ragged._primitives.layers import activation, cross_entropy, dropout, norm, rotary
from ragged._primitives.linear_loss import linear_cross_entropy
from ragged._primitives.lookups import embedding_bag, gather, inverse, scatter_add
from ragged._primitives.matmul import dense_product, grouped_matmul
from ragged._primitives.maxsim import maxsim_scores
from ragged._primitives.paged import paged_attention
from ragged._primitives.pairwise import pairwise_reduce
from ragged._primitives.quantiles import quantile_rows, weighted_quantile_rows
from ragged._primitives.recurrence import linear_scan, running_ufunc, segment_correlate
from ragged._primitives.reduce import (
    even_offsets,
    segment_dense,
    segment_reduce,
    segment_sum,
)
from ragged._primitives.scan import segment_scan
from ragged._primitives.search import segment_search
from ragged._primitives.softmax import segment_softmax
from ragged._primitives.sort import inverse_order, segment_partition, segment_sort, stable_order

__all__ = [
    "activation",
    "attention_weights",
    "compress",
    "copy_runs",
    "cross_entropy",
    "dense_product",
    "dropout",
    "embedding_bag",
    "even_offsets",
    "flash_attention",
    "gather",
    "grouped_matmul",
    "in_range",
    "inverse",
    "inverse_order",
    "is_packed",
    "linear_cross_entropy",
    "linear_scan",
    "maxsim_scores",
    "neighborhood",
    "norm",
    "packed",
    "pad",
    "paged_attention",
    "pairwise_reduce",
    "quantile_rows",
    "repeat",
    "rotary",
    "running_ufunc",
    "scatter_add",
    "segment_arithmetic",
    "segment_correlate",
    "segment_dense",
    "segment_ids",
    "segment_partition",
    "segment_reduce",
    "segment_scan",
    "segment_search",
    "segment_shift",
    "segment_softmax",
    "segment_sort",
    "segment_sum",
    "stable_order",
    "unpad",
    "valid_offsets",
    "weighted_quantile_rows",
]  # fmt: skip
