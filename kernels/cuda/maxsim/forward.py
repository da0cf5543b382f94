"""Launchers for `forward.cu` and `rules.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.column_sums import join_columns
from ragged.kernels.cuda.common.launch import (
    WARP,
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    c_type,
    ceil_div,
    defines,
    empty,
    next_power_of_two,
)
from ragged.kernels.interface import Array, Matches, Pairs

_RULE_WARPS = 4
_STRIP, _WARP_ROWS = 128, 4
_NARROWEST_SLICE, _WIDEST_SLICE = 32, 512  # Bytes. A wider row is cut into slices of half that.
_ENOUGH_WARPS = 4096  # To fill the largest GPU.
_LONGEST_RUN_BITS = 4

_maxsim = Kernel("maxsim/forward.cu", "maxsim")
_query_gradient = Kernel("maxsim/rules.cu", "query_gradient")
_document_gradient = Kernel("maxsim/rules.cu", "document_gradient")
_score_tangent = Kernel("maxsim/rules.cu", "score_tangent")


def maxsim(pairs: Pairs, out: Array) -> None:
    if out.size:
        _sweep(pairs, out.size, out, None, None)


def maxsim_matches(pairs: Pairs, matches: Matches) -> None:
    if matches.found.size:
        _sweep(pairs, matches.owners.size, None, matches.found, matches.offsets)


def _sweep(pairs: Pairs, count: int, out: Array, found: Array, match_offsets: Array) -> None:
    queries, documents = pairs.query_offsets.size - 1, pairs.document_offsets.size - 1
    features, dtype = pairs.documents.shape[1], pairs.documents.dtype
    row_bytes = features * dtype.itemsize
    aligned = alignment(row_bytes, pairs.queries.data.ptr, pairs.documents.data.ptr)
    # A longer run loads its query less often, but leaves fewer blocks.
    run_bits = min((count // _ENOUGH_WARPS).bit_length(), _LONGEST_RUN_BITS)
    even = pairs.candidates is None
    blocks = queries * ceil_div(documents, 1 << run_bits) if even else (count >> run_bits) + queries
    variant = _sweep_variant(dtype, row_bytes, aligned == WIDEST_ACCESS, out is None)
    _maxsim(
        variant, blocks, WARP, *pairs, out, found, match_offsets, queries, documents, features,
        run_bits, even,
    )  # fmt: skip


@functools.cache
def _sweep_variant(dtype: np.dtype[Any], row_bytes: int, aligned: bool, matching: bool) -> Defines:
    sliced = row_bytes > _WIDEST_SLICE
    size = _WIDEST_SLICE // 2 if sliced else max(next_power_of_two(row_bytes), _NARROWEST_SLICE)
    return defines(
        T=c_type(dtype), SLICE_BYTES=size, SLICED=sliced, ALIGNED=aligned, MATCHING=matching
    )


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
    splits = max(min(ceil_div(grad.size, queries * WARP), 4 * _ENOUGH_WARPS // warps), 1)
    partials = empty((splits, out.size), out.dtype, out)
    _launch_rule(
        _query_gradient, warps * splits, pairs, pairs.candidates, matches,
        pairs.pair_offsets, grad, partials, queries, rows, splits,
    )  # fmt: skip
    join_columns([out], partials, splits)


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
