"""Flash attention, over a band or a neighborhood. Its rules recompute the weights from the lse."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import kernels_for, namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._primitives.base import (
    Outputs,
    Primitive,
    new_output,
    packed,
    seed_of,
    with_packed_heads,
)
from ragged._primitives.operation import Call
from ragged.kernels.interface import (
    ANY_LENGTH,
    MAX_NARROW_HEAD,
    Array,
    AttentionParams,
    BoundedAttentionParams,
    HostKernels,
    Kernels,
    NeighborhoodParams,
    PerPair,
    Scoring,
)


class Inputs(NamedTuple):
    """The arrays that `attention` takes. A call with no scoring option passes only the first six.

    The options are `scale`, `left`, `right` and `top_left`, then `page_size` if there is a page
    table, `longest` if that is known, and the keywords of `_scoring` if there is a scoring option.
    """

    q: Array
    k: Array
    v: Array
    q_offsets: Array
    k_offsets: Array
    k_lengths: Array
    bias: Array = None
    mask: Array = None
    pair_offsets: Array = None  # The running total of queries times keys, where that is needed.
    slopes: Array = None
    seed: Array = None
    page_table: Array = None


BIAS = Inputs._fields.index("bias")


class Form(NamedTuple):
    """What a mask or a bias varies by. Its rows are in this order, and its columns are heads."""

    by_item: bool
    by_query: bool
    by_key: bool


def attention_params(
    a: Inputs, *, scale: float, left: int, right: int, top_left: bool, page_size: int = 0,
    longest: int = ANY_LENGTH, **options: Any,
) -> AttentionParams:  # fmt: skip
    scoring = _scoring(a, **options) if options else None
    fields = *a[:6], scale, left, right, top_left, scoring, a.page_table, page_size
    params = tuple.__new__(BoundedAttentionParams, fields)  # Its own constructor is far slower.
    if longest != ANY_LENGTH:
        params.longest = longest
    return params


def _unpaged(*inputs: Array) -> Inputs:
    """Only the forward kernel reads through a page table. Any other would read the wrong rows."""
    if (a := Inputs(*_laid_out(*inputs))).page_table is not None:
        raise NotImplementedError("attention over paged keys has no derivatives and no weights")
    return a


def require_narrow_heads(q: Array, v: Array) -> None:
    """A GPU's derivative kernels have no room for wider ones, and both devices refuse alike."""
    if (size := max(q.shape[-1], v.shape[-1])) > MAX_NARROW_HEAD:
        raise NotImplementedError(
            f"attention with heads of {size} has no derivatives, only that with up to "
            f"{MAX_NARROW_HEAD}; to train, write it as `ragged.softmax(scale * q @ k.mT, -1) @ v`, "
            "with the heads moved before the lengths by swapaxes(1, 2)"
        )


def _scoring(
    a: Inputs, *, bias: Form, mask: Form, softcap: float, dropout: dict[str, Any], pairs: int
) -> Scoring:
    """`pairs` is the last of `pair_offsets`, which only the shapes of results need."""
    return Scoring(
        _per_pair(a.mask, mask, a), _per_pair(a.bias, bias, a), a.slopes, softcap,
        dropout["threshold"], dropout["scale"], seed_of(a.seed, dropout["seed"]),
    )  # fmt: skip


def _per_pair(values: Array | None, form: Any, a: Inputs) -> PerPair | None:
    if values is None:
        return None
    offsets = (a.pair_offsets if form.by_key else a.q_offsets) if form.by_query else a.k_offsets
    if values.shape[1] != (heads := a.q.shape[1]):
        values = namespace(values).broadcast_to(values, (len(values), heads))
    return PerPair(values, offsets[:-1] if form.by_item else None, form.by_query, form.by_key)


class _Flash(Primitive):
    """Takes q, k and v first, and gives the output and the lse."""

    differentiable: Sequence[int] = (0, 1, 2)
    lay_out = staticmethod(with_packed_heads)

    def outputs(self, q: Array, k: Array, v: Array, *_: Array, **options: Any) -> Outputs:
        rows, heads, _size = q.shape
        return [((rows, heads, v.shape[2]), q.dtype), ((rows, heads), wide_dtype(q.dtype))]

    def residuals(self, call: Call) -> Iterable[Any]:
        return *call.inputs, *call.outputs


class _Attention(_Flash):
    """Takes `Inputs`."""

    differentiable = (0, 1, 2, BIAS)

    def name(self, **options: Any) -> str:
        return "attention"

    def operand_name(self, place: int) -> str:
        return "alibi_slopes"  # The only floats that have no rule.

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        *inputs, out, lse = arrays
        kernels.attention(attention_params(Inputs(*inputs), **options), out, lse)

    def prepared(self, kernels: HostKernels, *arrays: Any, **options: Any) -> Callable[..., None]:
        *inputs, out, lse = arrays
        planned = None
        if len(inputs) == 6 and all(type(cuts) is np.ndarray for cuts in inputs[3:]):
            params = attention_params(Inputs(*inputs), **options)
            planned = kernels.prepared_attention(params, out, lse)
        return planned or super().prepared(kernels, *arrays, **options)

    def vjp(self, call: Call, d_out: Array, d_lse: Array) -> Sequence[Any]:
        require_narrow_heads(call.inputs[0], call.inputs[2])
        a, (out, lse) = _unpaged(*call.inputs), map(packed, call.outputs)
        kernels, (d_q, d_k, d_v) = kernels_for(out), _empty_like(a.q, a.k, a.v)
        form = call.options["bias"] if a.bias is not None and call.wanted[BIAS] else None
        d_scores = table = None
        if form and form.by_key:
            rows = call.options["pairs"] if form.by_query else len(a.k)
            d_scores = new_output(kernels, (rows, lse.shape[1]), lse.dtype, lse)
            table = _per_pair(d_scores, form._replace(by_item=True), a)
        elif form and d_lse is not None:
            # What is added to all of a query's scores moves nothing but its lse.
            d_scores = namespace(lse).where(lse == -np.inf, 0, d_lse)
        d_out, d_lse = _laid_out(_or_zeros(d_out, out), d_lse)
        params = attention_params(a, **call.options)
        kernels.attention_backward(params, out, lse, d_out, d_lse, d_q, d_k, d_v, table)
        d_bias = _summed_to(d_scores, a.bias) if d_scores is not None and d_scores.size else None
        return [d_q, d_k, d_v, None, None, None, d_bias]

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        require_narrow_heads(call.inputs[0], call.inputs[2])
        a, t = _unpaged(*call.inputs), Inputs(*_laid_out(*tangents))
        (out, lse), (t_out, t_lse) = map(packed, call.outputs), _empty_like(*call.outputs)
        t_q, t_k, t_v = map(_or_zeros, (t.q, t.k, t.v), (a.q, a.k, a.v))
        t_bias = _per_pair(t.bias, call.options.get("bias"), a)
        params = attention_params(a, **call.options)
        kernels_for(out).attention_tangent(params, out, lse, t_q, t_k, t_v, t_out, t_lse, t_bias)
        return t_out, t_lse


class _Weights(Primitive):
    """Takes the lse and then `Inputs`. The public function gives the weights their derivatives."""

    differentiable = ()
    lay_out = staticmethod(with_packed_heads)

    def outputs(self, lse: Array, q: Array, *_: Array, pairs: int, **options: Any) -> Outputs:
        return [((pairs, q.shape[1]), q.dtype)]

    def forward(self, kernels: Kernels, lse: Array, *arrays: Array, **options: Any) -> None:
        *inputs, out = arrays
        a = _unpaged(*inputs)
        kernels.attention_weights(attention_params(a, **options), lse, a.pair_offsets, out)


class _Neighborhood(_Flash):
    """Takes q, k and v, their offsets, and each axis's sizes. Only its own rules read the lse."""

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        q, k, v, offsets, *sizes, out, lse = arrays
        kernels.neighborhood(NeighborhoodParams(q, k, v, offsets, sizes, **options), out, lse)

    def vjp(self, call: Call, d_out: Array, d_lse: Array) -> Sequence[Array]:
        q, k, v, offsets, *sizes, d_out = _laid_out(*call.inputs, d_out)
        params = NeighborhoodParams(q, k, v, offsets, sizes, **call.options)
        (out, lse), d_qkv = map(packed, call.outputs), _empty_like(q, k, v)
        kernels_for(q).neighborhood_backward(params, out, lse, d_out, *d_qkv)
        return d_qkv

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Array]:
        q, k, v, offsets, *sizes = _laid_out(*call.inputs)
        params = NeighborhoodParams(q, k, v, offsets, sizes, **call.options)
        (out, lse), results = map(packed, call.outputs), _empty_like(*call.outputs)
        t_qkv = _laid_out(*map(_or_zeros, tangents, (q, k, v)))
        kernels_for(q).neighborhood_tangent(params, out, lse, *t_qkv, *results)
        return results


def _laid_out(*arrays: Array | None) -> list[Array]:
    return [None if a is None else with_packed_heads(a) for a in arrays]


def _empty_like(*arrays: Array) -> list[Array]:
    kernels = kernels_for(arrays[0])
    return [new_output(kernels, a.shape, a.dtype, a) for a in arrays]


def _or_zeros(a: Array | None, like: Array) -> Array:
    """A derivative in full, where None stood for 0. All rows and heads share one row of zeros."""
    if a is not None:
        return a
    xp = namespace(like)
    return xp.broadcast_to(xp.zeros(like.shape[2], dtype=like.dtype), like.shape)


def _summed_to(d_scores: Array, bias: Array) -> Array:
    """Over the items and the heads that share the bias."""
    stacked = d_scores.reshape(-1, len(bias), d_scores.shape[1])
    for axis, size in ((2, bias.shape[1]), (0, 1)):
        if stacked.shape[axis] != size:
            sums = _primitives.segment_sum(*_primitives.segment_dense(stacked, (axis,)))
            stacked = sums.reshape(*stacked.shape[:axis], 1, *stacked.shape[axis + 1 :])
    return stacked[0]


flash_attention = _Attention()
attention_weights = _Weights()
neighborhood = _Neighborhood()
