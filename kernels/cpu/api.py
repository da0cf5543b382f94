"""The functions of `HostKernels` in `kernels/interface.py`, for NumPy arrays."""

from ..host_memory import empty
from .attention.backward import attention_backward
from .attention.launch import attention, prepared_attention
from .attention.neighborhood.backward import neighborhood_backward
from .attention.neighborhood.forward import neighborhood
from .attention.neighborhood.tangent import neighborhood_tangent
from .attention.tangent import attention_tangent
from .attention.weights import attention_weights
from .checks.bounds import check_offsets, check_range
from .checks.fingerprint import check_fingerprint, fingerprint
from .checks.pages import check_pages
from .copy.compress import compress
from .copy.places import locate, place_runs, true_places
from .copy.rows import gather, pad, segment_ids, unpad
from .copy.runs import copy_runs
from .copy.shift import segment_shift
from .copy.tails import pick_tails
from .halves.elementwise import half_lookup, half_ufunc
from .layers.activation import activation, activation_backward
from .layers.cross_entropy import cross_entropy, cross_entropy_backward
from .layers.dropout import dropout
from .layers.norm import norm, norm_backward
from .layers.rotary import rotary
from .matmul.linear import linear
from .matmul.matmul import grouped_matmul
from .maxsim.forward import maxsim, maxsim_matches
from .maxsim.rules import maxsim_document_gradient, maxsim_query_gradient, maxsim_tangent
from .scan.correlate import segment_correlate
from .scan.cumulative import segment_scan
from .scan.recurrence import segment_recurrence
from .search.bins import sum_by_bin
from .search.search import segment_search
from .segment.arithmetic import segment_arithmetic
from .segment.embedding_bag import embedding_bag
from .segment.formula_folds import reduce_formula
from .segment.formulas import evaluate_formula
from .segment.reduce import segment_reduce
from .segment.softmax import segment_softmax
from .segment.sparse_bags import sparse_bag_terms, sparse_bags
from .select.select import segment_partition, segment_select
from .sort.sort import segment_sort
