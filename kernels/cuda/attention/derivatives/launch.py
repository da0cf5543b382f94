"""The launchers for the kernels built on `sweep.cuh`: backward, tangent and weights."""

from ragged.kernels.cuda.attention.derivatives.tiling import Result, key_passes, sweep_variant
from ragged.kernels.cuda.attention.params import Problem, per_pair
from ragged.kernels.cuda.attention.tiling import Variant, length_class_of
from ragged.kernels.cuda.common.hopper import load_together
from ragged.kernels.cuda.common.launch import Kernel, empty
from ragged.kernels.interface import Array, PerPair

_d_queries = Kernel("attention/derivatives/d_queries.cu", "attention_d_queries")
_d_keys = Kernel("attention/derivatives/d_keys.cu", "attention_d_keys")
_tangent = Kernel("attention/derivatives/tangent.cu", "attention_tangent")
_weights = Kernel("attention/derivatives/weights.cu", "attention_weights")


def backward(
    problem: Problem, out: Array, lse: Array, d_lse: Array | None, d_q: Array, d_k: Array,
    d_v: Array, d_bias: PerPair | None = None,
) -> None:  # fmt: skip
    queries, heads = lse.shape
    terms = empty((heads, queries, 2), lse.dtype, lse)
    fine = empty(terms.shape, terms.dtype, terms)
    by_pair, by_key = (d_bias, None) if d_bias and d_bias.by_query else (None, d_bias)
    if problem.struct.redo:  # The kernels for sm_90a ran first, so a first call is long already.
        _load_backward(problem, d_q, d_k)
    _launch(_d_queries, "d_q", problem, by_pair, d_q, terms, fine, out, lse, d_lse)
    for result in key_passes(problem.traits):
        _launch(_d_keys, result, problem, by_key, d_k, d_v, terms, fine)


def tangent(
    problem: Problem, out: Array, lse: Array, t_out: Array, t_lse: Array, t_bias: PerPair | None
) -> None:
    _launch(_tangent, "tangent", problem, t_bias, t_out, t_lse, out, lse)


def weights(problem: Problem, lse: Array, out: PerPair) -> None:
    _launch(_weights, "weights", problem, out, lse)


def _load_backward(problem: Problem, d_q: Array, d_k: Array) -> None:
    passes = [(_d_queries, _variant("d_q", problem, len(d_q)))]
    passes += [(_d_keys, _variant(made, problem, len(d_k))) for made in key_passes(problem.traits)]
    load_together(d_q.data.device_id, [(kernel, v.defines, v.shared) for kernel, v in passes])


def _variant(result: Result, problem: Problem, rows: int) -> Variant:
    return sweep_variant(result, problem.traits, length_class_of(rows, problem))


def _launch(
    kernel: Kernel, result: Result, problem: Problem, extra: PerPair | None, *arrays: Array
) -> None:
    """The blocks share out the rows and heads of the first array."""
    rows, heads = arrays[0].shape[:2]
    if rows == 0:
        return
    if problem.traits.scored:
        problem.struct.scoring.extra = per_pair(extra)
    variant = sweep_variant(result, problem.traits, length_class_of(rows, problem))
    blocks = problem.blocks(rows, variant.block_rows) * heads
    kernel(variant.defines, blocks, variant.threads, *arrays, problem.record, shared=variant.shared)
