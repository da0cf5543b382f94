"""An attention problem as launchers see it: the struct of params.cuh, and what picks a variant."""

import math
from ctypes import Structure, c_double, c_int, c_int64, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, architecture, seed_arguments
from ragged.kernels.interface import (
    ANY_LENGTH,
    Array,
    AttentionParams,
    BoundedAttentionParams,
    NeighborhoodParams,
    PerPair,
    Window,
)

WIDEST_SLICE = 256  # The most features of which a warp on tensor cores can hold 16 rows of sums.
_AXES = 3
_NO_WINDOW = Window(size=1, stride=1, dilation=1, causal=False)


def _struct(*lines: tuple[Any, str]) -> Any:
    """A C struct, from a type and the names of its fields for each line of the declaration."""
    fields = [(name, kind) for kind, names in lines for name in names.split()]
    return type("Struct", (Structure,), {"_fields_": fields})


_Strided = _struct((c_void_p, "data"), (c_int64, "row_stride head_stride"))
_PerPair = _struct(
    (c_void_p, "values starts"), (c_int64, "row_stride head_stride"), (c_int, "by_query by_key")
)
_Scoring = _struct(
    (_PerPair, "mask bias extra"),
    (c_void_p * 2, "mask_maps"),
    (c_void_p, "mask_bits slopes held_seed"),
    (c_uint64, "seed threshold"),
    (c_double, "softcap kept_scale"),
)
Struct = _struct(
    (_Strided, "q k v d_out t_q t_k t_v"),
    (c_void_p, "q_offsets k_offsets k_lengths"),
    (c_int64, "items query_total"),
    (c_double, "scale"),
    (c_int, "heads key_heads group left right top_left page_size"),
    (c_int, "least_length most_length"),
    (c_void_p, "redo"),
    (c_void_p, "page_table"),
    (c_int64, "most_pages"),
    (_Scoring, "scoring"),
    (c_void_p * _AXES, "sizes"),
    (_struct((c_int, "size stride dilation causal")) * _AXES, "windows"),
)
RECORD = np.dtype([("bytes", f"V{np.dtype(Struct).itemsize}")])


class Traits(NamedTuple):
    """All that a kernel's machine code depends on, apart from the lengths of the items."""

    dtype: np.dtype[Any]
    head: int
    value_head: int
    aligned: bool  # Every row can be read 16 bytes at a time.
    arch: int
    neighborhood: bool
    scored: bool
    paged: bool
    values_in_keys: bool  # Wide values are a view of the keys' first features, as in MLA.


class Problem:
    """`struct` holds bare addresses, so the caller keeps the arrays until it has launched.

    `record` is the same memory, in the form that a `Kernel` takes. A launch copies it, so a
    launcher may change a field between two launches.
    """

    mask: PerPair | None = None
    maps: Array | None = None  # The memory of the struct's `mask_maps`.
    mask_bits: Array | None = None

    def __init__(
        self, params: AttentionParams | NeighborhoodParams, out: Array, **derivatives: Array
    ) -> None:
        """`derivatives` are strided operands besides q, k and v, under their fields' names."""
        q, k, v = params[:3]
        (rows, heads, head), (self.key_total, key_heads, value_head) = q.shape, v.shape
        self.struct = s = Struct(query_total=rows, scale=params.scale, heads=heads)
        self.record = np.frombuffer(s, RECORD)
        s.most_length = ANY_LENGTH
        s.key_heads, s.group = key_heads, heads // max(key_heads, 1)
        itemsize = q.itemsize
        in_bytes = [out.data.ptr, head * itemsize, value_head * itemsize]
        for name, a in (("q", q), ("k", k), ("v", v), *derivatives.items()):
            address, (row_stride, head_stride, _) = a.data.ptr, a.strides
            setattr(s, name, (address, row_stride // itemsize, head_stride // itemsize))
            in_bytes += address, row_stride, head_stride
        if isinstance(params, AttentionParams):
            self._set_band(params)
            kind = False, params.scoring is not None, params.page_table is not None
        else:
            self._set_neighborhood(params)
            kind = True, False, False
        aligned, arch = math.gcd(*in_bytes) % WIDEST_ACCESS == 0, architecture(out.data.device_id)
        in_keys = head >= value_head > WIDEST_SLICE and (
            (s.k.data, s.k.row_stride) == (s.v.data, s.v.row_stride)
            and (key_heads == 1 or s.k.head_stride == s.v.head_stride)
        )
        self.traits = Traits(q.dtype, head, value_head, aligned, arch, *kind, in_keys)

    def blocks(self, rows: int, block_rows: int) -> int:
        """How many numbers `BlockNumbers` in blocks.cuh gives out, for the blocks of one head."""
        items, least = self.struct.items, self.struct.least_length
        taken = min(items, rows >> least.bit_length() - 1) if least else items
        return int(rows // block_rows + taken)

    def _set_band(self, params: AttentionParams) -> None:
        s = self.struct
        s.q_offsets, s.k_lengths = params.q_offsets.data.ptr, params.k_lengths.data.ptr
        s.left, s.right, s.top_left = params.left, params.right, params.top_left
        s.items = self.sequences = params.k_lengths.size
        if (table := params.page_table) is None:
            s.k_offsets = params.k_offsets.data.ptr
        else:
            s.page_table, s.most_pages = table.data.ptr, table.shape[1]
            s.page_size = params.page_size
            self.key_total = table.size * params.page_size  # At most; only the device has lengths.
        longest = params.longest if isinstance(params, BoundedAttentionParams) else ANY_LENGTH
        self.longest = min(longest, len(params.q), self.key_total)
        if (scoring := params.scoring) is not None:
            self.mask = scoring.mask
            seed, held_seed = seed_arguments(scoring.seed)
            s.scoring = _Scoring(
                mask=per_pair(scoring.mask), bias=per_pair(scoring.bias),
                slopes=_address(scoring.slopes), held_seed=_address(held_seed), seed=seed,
                threshold=scoring.threshold, softcap=scoring.softcap, kept_scale=scoring.kept_scale,
            )  # fmt: skip

    def _set_neighborhood(self, params: NeighborhoodParams) -> None:
        s = self.struct
        s.q_offsets, s.items = params.offsets.data.ptr, params.offsets.size - 1
        s.sizes = tuple(map(_address, params.sizes))
        s.windows = (*params.windows, *[_NO_WINDOW] * _AXES)[:_AXES]
        self.longest = 0  # Boxes are not chosen by length.
        # Dilation cuts each item into groups that do not see each other. Tiles must suit those.
        self.sequences = s.items * math.prod(window.dilation for window in params.windows)


def per_pair(table: PerPair | None) -> tuple[int, ...]:
    """The fields of a `PerPair` in params.cuh."""
    if table is None:
        return ()
    values, starts, by_query, by_key = table
    return values.data.ptr, _address(starts), *values.strides, by_query, by_key


def _address(a: Array | None) -> int:
    return 0 if a is None else int(a.data.ptr)
