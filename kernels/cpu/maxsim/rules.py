"""MaxSim's derivatives, from its matches. One thread sums each result row, in float64.

A match names only the first of its best rows. The others are those whose `dot` with the query row
is the same. `count_ties` counts them that way too, so their shares always add up to 1.
"""

from typing import Any

import numpy as np

from ...interface import Array, Matches, Pairs
from ..common.codegen import Memory, Operand, Pointer
from ..common.compiler import Indices, Kernel, helper, memory_of
from ..common.launch import launch, share, share_items, share_rows
from ..common.staging import staged
from ..common.vectors import (
    dot,
    each_vector,
    fill,
    fma,
    load,
    load_upto,
    store,
    store_upto,
    whole_vectors,
)

_FOUND, _SUMS = Memory("int32", "int64"), Memory("float64", "float64")


def _exactly(a: Array) -> Memory:
    return memory_of(a.dtype, "float64")


def _launch(
    kernel: Kernel, memories: list[Memory], pairs: Pairs, matches: Matches, *others: Any,
    scratch: int = 0,
) -> None:  # fmt: skip
    """All kernels here start with the same parameters."""
    queries, documents, query_offsets, document_offsets, _, candidates = pairs
    launch(
        kernel.variant(_exactly(queries), _exactly(documents), _FOUND, *memories),
        int(matches.offsets[-1]) * (documents.shape[1] * 8 + 64) + scratch,
        *(queries, documents, query_offsets, document_offsets, documents.shape[1], candidates),
        *matches, *others, scratch=scratch,
    )  # fmt: skip


def count_ties(pairs: Pairs, matches: Matches) -> None:
    if matches.found[: matches.offsets[-1], 1].max(initial=0) > 1:
        _launch(_count_ties, [], pairs, matches, len(matches.owners))


def maxsim_query_gradient(pairs: Pairs, matches: Matches, grad: Array, out: Array) -> None:
    if out.size:
        _launch(
            _query_gradient, [_exactly(grad), _exactly(out), _SUMS], pairs, matches,
            pairs.pair_offsets, len(pairs.pair_offsets) - 1, grad, out,
            scratch=whole_vectors(out.shape[1]) * 8,
        )  # fmt: skip


def maxsim_document_gradient(
    pairs: Pairs, matches: Matches, grad: Array, uses: Array, use_offsets: Array, out: Array
) -> None:
    if out.size:
        lengths = np.diff(pairs.document_offsets)
        longest = lengths.max(initial=1, where=np.diff(use_offsets[: len(lengths) + 1]) > 0)
        _launch(
            _document_gradient, [_exactly(grad), _exactly(out), _SUMS], pairs, matches,
            uses, use_offsets, len(lengths), grad, out,
            scratch=int(longest) * whole_vectors(out.shape[1]) * 8,
        )  # fmt: skip


def maxsim_tangent(
    pairs: Pairs, matches: Matches, t_queries: Array | None, t_documents: Array | None, out: Array
) -> None:
    if out.size:
        _launch(
            _tangent, [_exactly(out), _exactly(pairs.documents), _exactly(out)], pairs, matches,
            *(out if t_queries is None else t_queries, t_queries is not None),
            *(out if t_documents is None else t_documents, t_documents is not None),
            out, len(out),
        )  # fmt: skip


@staged
def _add(sums: Pointer, weight: Operand, row: Pointer, features: Operand) -> None:
    for at in each_vector(features):
        store(sums + at, fma(load_upto(row + at, features - at), weight, load(sums + at)))


@staged
def _write(target: Pointer, sums: Pointer, features: Operand) -> None:
    for at in each_vector(features):
        store_upto(target + at, load(sums + at), features - at)


@helper
def _next_tie(query: Pointer, documents: Pointer, features: int, row: int, stop: int) -> int:
    """The next row after `row` whose product with `query` is the same; or else `stop`."""
    best = dot(query, documents + row * features, features)
    for later in range(row + 1, stop):
        product = dot(query, documents + later * features, features)
        if product == best or (product != product and best != best):
            return later
    return stop


@Kernel
def _count_ties(
    queries: Pointer, documents: Pointer, query_offsets: Indices, document_offsets: Indices,
    features: int, candidates: Indices, found: Pointer, offsets: Indices, owners: Indices,
    count: int, part: int, parts: int,
) -> int:  # fmt: skip
    first, last = share(count, part, parts)
    for pair in range(first, last):
        for i in range(offsets[pair + 1] - offsets[pair]):
            match = found + 2 * (offsets[pair] + i)
            if match[1] > 1:
                query, cuts = query_offsets[owners[pair]] + i, document_offsets + candidates[pair]
                row, ties = cuts[0] + match[0], 0
                while row < cuts[1]:
                    row = _next_tie(queries + query * features, documents, features, row, cuts[1])
                    ties += 1
                match[1] = ties
    return 0


@Kernel
def _query_gradient(
    queries: Pointer, documents: Pointer, query_offsets: Indices, document_offsets: Indices,
    features: int, candidates: Indices, found: Pointer, offsets: Indices, owners: Indices,
    pair_offsets: Indices, count: int, grad: Pointer, out: Pointer, sums: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    owner, first, stop = share_rows(query_offsets, count, part, parts)
    for query in range(first, stop):
        while query_offsets[owner + 1] <= query:
            owner += 1
        fill(sums, 0, whole_vectors(features))
        for pair in range(pair_offsets[owner], pair_offsets[owner + 1]):
            match = found + 2 * (offsets[pair] + query - query_offsets[owner])
            cuts, row = document_offsets + candidates[pair], match[0]
            for tie in range(match[1]):
                document = documents + cuts[0] * features
                if tie:
                    length = cuts[1] - cuts[0]
                    row = _next_tie(queries + query * features, document, features, row, length)
                _add(sums, grad[pair] / match[1], document + row * features, features)
        _write(out + query * features, sums, features)
    return 0


@Kernel
def _document_gradient(
    queries: Pointer, documents: Pointer, query_offsets: Indices, document_offsets: Indices,
    features: int, candidates: Indices, found: Pointer, offsets: Indices, owners: Indices,
    uses: Indices, use_offsets: Indices, count: int, grad: Pointer, out: Pointer, sums: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    pitch = whole_vectors(features)
    first, stop = share_items(document_offsets, count, part, parts)
    for item in range(first, stop):
        start, length = document_offsets[item], document_offsets[item + 1] - document_offsets[item]
        if use_offsets[item] == use_offsets[item + 1]:
            fill(out + start * features, 0, length * features)
            continue
        fill(sums, 0, length * pitch)
        for use in range(use_offsets[item], use_offsets[item + 1]):
            pair = uses[use]
            for i in range(offsets[pair + 1] - offsets[pair]):
                match = found + 2 * (offsets[pair] + i)
                query, row = queries + (query_offsets[owners[pair]] + i) * features, match[0]
                for tie in range(match[1]):
                    if tie:
                        row = _next_tie(query, documents + start * features, features, row, length)
                    _add(sums + row * pitch, grad[pair] / match[1], query, features)
        for row in range(length):
            _write(out + (start + row) * features, sums + row * pitch, features)
    return 0


@Kernel
def _tangent(
    queries: Pointer, documents: Pointer, query_offsets: Indices, document_offsets: Indices,
    features: int, candidates: Indices, found: Pointer, offsets: Indices, owners: Indices,
    t_queries: Pointer, queries_move: bool, t_documents: Pointer, documents_move: bool,
    out: Pointer, count: int, part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(count, part, parts)
    for pair in range(first, stop):
        total, cuts = 0.0, document_offsets + candidates[pair]
        for i in range(offsets[pair + 1] - offsets[pair]):
            match = found + 2 * (offsets[pair] + i)
            query, row = (query_offsets[owners[pair]] + i) * features, cuts[0] + match[0]
            for tie in range(match[1]):
                if tie:
                    row = _next_tie(queries + query, documents, features, row, cuts[1])
                at = row * features
                if queries_move:
                    total += dot(t_queries + query, documents + at, features) / match[1]
                if documents_move:
                    total += dot(queries + query, t_documents + at, features) / match[1]
        out[pair] = total
    return 0
