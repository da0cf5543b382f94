"""Launchers for `forward.cu`."""

import functools
from typing import Any

import numpy as np

from ragged.kernels.cuda.common.launch import (
    WARP,
    WIDEST_ACCESS,
    Defines,
    Kernel,
    alignment,
    c_type,
    ceil_div,
    defines,
    next_power_of_two,
)
from ragged.kernels.interface import Array, Matches, Pairs

_NARROWEST_SLICE, _WIDEST_SLICE = 32, 512  # Bytes. A wider row is cut into slices of half that.
_ENOUGH_WARPS = 4096  # To fill the largest GPU.
_LONGEST_RUN_BITS = 4

_maxsim = Kernel("maxsim/forward.cu", "maxsim")


def maxsim(pairs: Pairs, out: Array) -> None:
    if out.size:
        _launch(pairs, out.size, out, None, None)


def maxsim_matches(pairs: Pairs, matches: Matches) -> None:
    if matches.found.size:
        _launch(pairs, matches.owners.size, None, matches.found, matches.offsets)


def _launch(pairs: Pairs, count: int, out: Array, found: Array, match_offsets: Array) -> None:
    queries, documents = pairs.query_offsets.size - 1, pairs.document_offsets.size - 1
    features, dtype = pairs.documents.shape[1], pairs.documents.dtype
    row_bytes = features * dtype.itemsize
    aligned = alignment(row_bytes, pairs.queries.data.ptr, pairs.documents.data.ptr)
    # A longer run loads its query less often, but leaves fewer blocks.
    run_bits = min((count // _ENOUGH_WARPS).bit_length(), _LONGEST_RUN_BITS)
    even = pairs.candidates is None
    blocks = queries * ceil_div(documents, 1 << run_bits) if even else (count >> run_bits) + queries
    variant = _variant(dtype, row_bytes, aligned == WIDEST_ACCESS, out is None)
    _maxsim(
        variant, blocks, WARP, *pairs, out, found, match_offsets, queries, documents, features,
        run_bits, even,
    )  # fmt: skip


@functools.cache
def _variant(dtype: np.dtype[Any], row_bytes: int, aligned: bool, matching: bool) -> Defines:
    sliced = row_bytes > _WIDEST_SLICE
    size = _WIDEST_SLICE // 2 if sliced else max(next_power_of_two(row_bytes), _NARROWEST_SLICE)
    return defines(
        T=c_type(dtype), SLICE_BYTES=size, SLICED=sliced, ALIGNED=aligned, MATCHING=matching
    )
