"""Attention with more done to its scores than a scale and a band, and the weights themselves.

The inputs are those of `attention`, then those of `Extras`. A `Derivative` takes more after them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import namespace
from ragged._primitives.attention import Attention, Derivative, or_zero_rows
from ragged._primitives.base import Outputs, seed_of
from ragged._primitives.operation import Call
from ragged.kernels.interface import Array, AttentionParams, Kernels, PerPair, Scoring


class Form(NamedTuple):
    """What a mask or a bias varies by. Its rows are in this order, and its columns are heads."""

    by_item: bool
    by_query: bool
    by_key: bool


class Extras(NamedTuple):
    bias: Array | None
    mask: Array | None
    pair_offsets: Array | None  # The running total of queries times keys, where that is needed.
    slopes: Array | None
    seed: Array | None


BIAS, _ARITY = 6, 11  # The place of the bias among the inputs, and their number.


def _pairs(values: Array | None, form: Form, inputs: Sequence[Any]) -> PerPair | None:
    if values is None:
        return None
    q, _, _, q_offsets, k_offsets, _, _, _, pair_offsets, *_ = inputs
    offsets = (pair_offsets if form.by_key else q_offsets) if form.by_query else k_offsets
    if values.shape[1] != q.shape[1]:
        values = namespace(values).broadcast_to(values, (len(values), q.shape[1]))
    return PerPair(values, offsets[:-1] if form.by_item else None, form.by_query, form.by_key)


def _params(
    inputs: Sequence[Any], *, bias: Form, mask: Form, softcap: float, dropout: Any, pairs: int,
    **band: Any,
) -> AttentionParams:  # fmt: skip
    """Those of a kernel, from a primitive's inputs and options."""
    extras = Extras(*inputs[BIAS:_ARITY])
    scoring = Scoring(
        _pairs(extras.mask, mask, inputs), _pairs(extras.bias, bias, inputs), extras.slopes,
        softcap, dropout["threshold"], dropout["scale"], seed_of(extras.seed, dropout["seed"]),
    )  # fmt: skip
    return AttentionParams(*inputs[:BIAS], scoring=scoring, **band)


class _Scored(Attention):
    differentiable = (0, 1, 2, BIAS)

    def name(self, **options: Any) -> str:
        return "attention"

    def operand_name(self, place: int) -> str:
        return "alibi_slopes"  # The only floats that have no rule.

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.attention(_params(arrays, **options), *arrays[_ARITY:])

    def vjp(self, call: Call, d_out: Array, d_lse: Array) -> Sequence[Any]:
        (out, lse), form, is_wanted = call.outputs, call.options["bias"], call.wanted[BIAS]
        d_q, d_k, d_v, *d_scores = _backward(
            *call.inputs, out, lse, or_zero_rows(d_out, out), d_lse,
            of_bias=is_wanted and form.by_key, **call.options,
        )  # fmt: skip
        if is_wanted and not form.by_key and d_lse is not None:
            # What is added to all of a query's scores moves nothing but its lse.
            d_scores = [namespace(lse).where(lse == -np.inf, 0, d_lse)]
        d_bias = _summed_to(d_scores[0], call.inputs[BIAS]) if d_scores else None
        return [d_q, d_k, d_v, None, None, None, d_bias]

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        given = map(or_zero_rows, tangents[:3], call.inputs)
        return _tangent(*call.inputs, *call.outputs, *given, tangents[BIAS], **call.options)


def _summed_to(d_scores: Array, bias: Array) -> Array | None:
    """Over the items and the heads that share the bias."""
    if d_scores.size == 0:
        return None
    stacked = d_scores.reshape(-1, len(bias), d_scores.shape[1])
    for axis, size in ((2, bias.shape[1]), (0, 1)):
        if stacked.shape[axis] != size:
            sums = _primitives.segment_sum(*_primitives.segment_dense(stacked, (axis,)))
            stacked = sums.reshape(*stacked.shape[:axis], 1, *stacked.shape[axis + 1 :])
    return stacked[0]


class _ScoredBackward(Derivative):
    def outputs(self, *inputs: Array, of_bias: bool, bias: Form, pairs: int, **_: Any) -> Outputs:
        q, k, lse = inputs[0], inputs[1], inputs[_ARITY + 1]
        found = [(a.shape, a.dtype) for a in inputs[:3]]
        if of_bias:
            found.append(((pairs if bias.by_query else k.shape[0], q.shape[1]), lse.dtype))
        return found

    def forward(self, kernels: Kernels, *arrays: Array, of_bias: bool, **options: Any) -> None:
        form = options["bias"]
        d_bias = _pairs(arrays[-1], form._replace(by_item=True), arrays) if of_bias else None
        params = _params(arrays, **options)
        kernels.attention_backward(params, *arrays[_ARITY : _ARITY + 7], d_bias)


class _ScoredTangent(Derivative):
    def outputs(self, *inputs: Array, **_: Any) -> Outputs:
        return [(a.shape, a.dtype) for a in inputs[_ARITY : _ARITY + 2]]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        *others, t_bias = arrays[_ARITY:-2]
        t_bias = _pairs(t_bias, options["bias"], arrays)
        kernels.attention_tangent(_params(arrays, **options), *others, *arrays[-2:], t_bias)


class _Weights(Derivative):
    """Takes the lse last. The public function gives the weights their derivatives."""

    def outputs(self, q: Array, *_: Array, pairs: int, **options: Any) -> Outputs:
        return [((pairs, q.shape[1]), q.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        (lse, out), offsets = arrays[_ARITY:], Extras(*arrays[BIAS:_ARITY]).pair_offsets
        kernels.attention_weights(_params(arrays, **options), lse, offsets, out)


scored_attention = _Scored()
attention_weights = _Weights()
_backward = _ScoredBackward()
_tangent = _ScoredTangent()
