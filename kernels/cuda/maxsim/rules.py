"""Launchers for `rules.cu`."""

from typing import Any

from ragged.kernels.cuda.common.column_sums import column_sums
from ragged.kernels.cuda.common.launch import WARP, Kernel, c_type, ceil_div, defines, empty
from ragged.kernels.interface import Array, Matches, Pairs

_RULE_WARPS = 4
_STRIP, _WARP_ROWS = 128, 4
_MOST_SPLIT_WARPS = 16384  # Four times what the largest GPU holds.

_query_gradient = Kernel("maxsim/rules.cu", "query_gradient")
_document_gradient = Kernel("maxsim/rules.cu", "document_gradient")
_score_tangent = Kernel("maxsim/rules.cu", "score_tangent")


def _launch_rule(
    kernel: Kernel, warps: int, pairs: Pairs, per_pair: Array, matches: Matches, *others: Any
) -> None:
    threads, rows = _RULE_WARPS * WARP, pairs.documents
    variant = defines(T=c_type(rows.dtype), THREADS=threads, STRIP=_STRIP, WARP_ROWS=_WARP_ROWS)
    kernel(
        variant, ceil_div(warps, _RULE_WARPS), threads, *pairs[:4], per_pair, matches.found,
        matches.offsets, rows.shape[1], *others,
    )  # fmt: skip


def maxsim_query_gradient(pairs: Pairs, matches: Matches, grad: Array, out: Array) -> None:
    if out.size == 0:
        return
    (rows, features), queries = out.shape, pairs.query_offsets.size - 1
    warps = rows * ceil_div(features, _STRIP)
    splits = max(min(ceil_div(grad.size, queries * WARP), _MOST_SPLIT_WARPS // warps), 1)
    partials = empty((splits, out.size), out.dtype, out)
    _launch_rule(
        _query_gradient, warps * splits, pairs, pairs.candidates, matches,
        pairs.pair_offsets, grad, partials, queries, rows, splits,
    )  # fmt: skip
    column_sums([out], partials, splits)


def maxsim_document_gradient(
    pairs: Pairs, matches: Matches, grad: Array, uses: Array, use_offsets: Array, out: Array
) -> None:
    rows, features = out.shape
    warps = ceil_div(rows, _WARP_ROWS) * ceil_div(features, _STRIP)
    _launch_rule(
        _document_gradient, warps, pairs, matches.owners, matches,
        uses, use_offsets, grad, out, pairs.document_offsets.size - 1, rows,
    )  # fmt: skip


def maxsim_tangent(
    pairs: Pairs, matches: Matches, t_queries: Array | None, t_documents: Array | None, out: Array
) -> None:
    _launch_rule(
        _score_tangent, out.size, pairs, pairs.candidates, matches,
        matches.owners, t_queries, t_documents, out, out.size,
    )  # fmt: skip
