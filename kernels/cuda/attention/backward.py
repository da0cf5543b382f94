"""The launchers for attention's backward and tangent, in either geometry, and for its weights."""

from typing import Any, NamedTuple

from ragged.kernels.cuda.attention.gradient_tiling import Result, key_passes, variant
from ragged.kernels.cuda.attention.limits import limits_of
from ragged.kernels.cuda.attention.tiling import length_class_of
from ragged.kernels.cuda.common.launch import WIDEST_ACCESS, Kernel, alignment, architecture, empty
from ragged.kernels.interface import Array, AttentionParams, PerPair, Scoring

_d_queries = Kernel("attention/d_queries.cu", "attention_d_queries")
_d_keys = Kernel("attention/d_keys.cu", "attention_d_keys")
_tangent = Kernel("attention/tangent.cu", "attention_tangent")
_weights = Kernel("attention/weights.cu", "attention_weights")


class Geometry(NamedTuple):
    """Which of the two in geometry.cuh, with its `Limits`."""

    neighborhood: bool
    limits: Any
    pieces: int = 1  # Each item falls into so many, which do not see each other.
    scored: bool = False


def _band(
    left: int, right: int, top_left: bool, scoring: Scoring | None, lse: Array,
    extra: PerPair | None = None,
) -> Geometry:  # fmt: skip
    limits = limits_of(left, right, top_left, scoring, lse.shape[1], extra)
    return Geometry(False, limits, scored=scoring is not None)


def _clear(a: Array) -> None:
    """For results by pair or by key, of which the blocks write only what they walk."""
    if a.size:
        with a.device:
            a.fill(0)


class Sweeps:
    """The launches for one problem. `operands` are strided: q and k alone for the weights, or
    else q, k, v, and then either `d_out` or the three tangents."""

    def __init__(
        self, operands: tuple[Array, ...], out: Array, lse: Array, q_offsets: Array,
        k_offsets: Array, scale: float, geometry: Geometry,
    ) -> None:  # fmt: skip
        q, k, v = operands[0], operands[1], operands[:3][-1]
        self.out, self.lse, self.scale, self.geometry = out, lse, scale, geometry
        self.dtype, self.sizes = q.dtype, (q.shape[2], v.shape[2])
        self.arch, self.items = architecture(out.data.device_id), q_offsets.size - 1
        self.group = q.shape[1] // max(k.shape[1], 1)
        self.inputs: list[Any] = []
        itemsize = q.itemsize
        in_bytes = [out.data.ptr, *(size * itemsize for size in self.sizes)]
        for a in operands:
            row_stride, head_stride, _ = a.strides
            self.inputs += a, row_stride // itemsize, head_stride // itemsize
            in_bytes += a.data.ptr, row_stride, head_stride
        self.inputs += q_offsets, k_offsets, self.items
        self.aligned = alignment(*in_bytes) == WIDEST_ACCESS

    def backward(
        self, d_lse: Array | None, d_q: Array, d_k: Array, d_v: Array,
        of_keys: Geometry | None = None,
    ) -> None:  # fmt: skip
        """`of_keys` is the geometry of the keys' passes, if they have one of their own."""
        queries, heads = self.lse.shape
        terms = empty((heads, queries, 2), self.lse.dtype, self.lse)
        fine = empty(terms.shape, terms.dtype, terms)
        self._launch(_d_queries, "d_q", d_q, terms, fine, self.out, self.lse, d_lse, queries)
        self.geometry = of_keys or self.geometry
        for result in key_passes(self.dtype, *self.sizes, self.arch):
            self._launch(_d_keys, result, d_k, d_v, terms, fine, queries)

    def tangent(self, t_out: Array, t_lse: Array) -> None:
        self._launch(_tangent, "tangent", t_out, t_lse, self.out, self.lse)

    def weights(self) -> None:
        self._launch(_weights, "weights", self.lse)

    def _launch(self, kernel: Kernel, result: Result, *arguments: Any) -> None:
        """The blocks share out the rows and heads of the first argument."""
        rows, heads = arguments[0].shape[:2]
        if rows == 0:
            return
        neighborhood, limits, pieces, scored = self.geometry
        length_class = length_class_of(rows, self.items * pieces)
        chosen = variant(
            result, self.dtype, *self.sizes, self.aligned, length_class, self.arch, neighborhood,
            scored,
        )  # fmt: skip
        kernel(
            chosen.defines, (rows // chosen.block_rows + self.items) * heads, chosen.threads,
            *arguments, *self.inputs, heads, self.group, self.scale, limits, shared=chosen.shared,
        )  # fmt: skip


def attention_backward(
    params: AttentionParams, out: Array, lse: Array, d_out: Array, d_lse: Array | None, d_q: Array,
    d_k: Array, d_v: Array, d_bias: PerPair | None = None,
) -> None:  # fmt: skip
    q, k, v, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    by_pair = by_key = None
    if d_bias is not None:
        scoring = scoring or Scoring()
        by_pair, by_key = (d_bias, None) if d_bias.by_query else (None, d_bias)
        if by_key or left >= 0 or right >= 0:
            _clear(d_bias.values)
    of_queries, of_keys = (_band(left, right, top_left, scoring, lse, a) for a in (by_pair, by_key))
    sweeps = Sweeps((q, k, v, d_out), out, lse, q_offsets, k_offsets, scale, of_queries)
    sweeps.backward(d_lse, d_q, d_k, d_v, of_keys)


def attention_tangent(
    params: AttentionParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
    t_out: Array, t_lse: Array, t_bias: PerPair | None = None,
) -> None:  # fmt: skip
    q, k, v, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    if t_bias is not None:
        scoring = scoring or Scoring()
    operands, band = (q, k, v, t_q, t_k, t_v), _band(left, right, top_left, scoring, lse, t_bias)
    Sweeps(operands, out, lse, q_offsets, k_offsets, scale, band).tangent(t_out, t_lse)


def attention_weights(params: AttentionParams, lse: Array, pair_offsets: Array, out: Array) -> None:
    q, k, _, q_offsets, k_offsets, _, scale, left, right, top_left, scoring, *_ = params
    scoring = scoring or Scoring()
    if out.size == 0:
        return
    if left >= 0 or right >= 0:
        _clear(out)
    band = _band(left, right, top_left, scoring, lse, PerPair(out, pair_offsets, True, True))
    Sweeps((q, k), out, lse, q_offsets, k_offsets, scale, band).weights()
