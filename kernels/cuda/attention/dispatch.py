"""Attention's entry points. Each describes its call as a `Problem`, and hands that to a back end.

This is the only module that names a back end, which is a launcher such as `forward`. If a batch may
hold long items, one launch takes those and a second takes the rest. long_items.py says which.
Before both, the kernels of decode/ may take the items that have only a few queries. And first of
all, mask_map/ may note which tiles a mask hides.
"""

from collections.abc import Callable
from typing import Any

from ragged.kernels.cuda.attention import long_items
from ragged.kernels.cuda.attention.decode.launch import decode, longest_step
from ragged.kernels.cuda.attention.derivatives.launch import backward, tangent, weights
from ragged.kernels.cuda.attention.forward import forward
from ragged.kernels.cuda.attention.mask_map.launch import map_mask
from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.sm90.backward import backward as sm90_backward
from ragged.kernels.cuda.attention.sm90.forward import forward as sm90_forward
from ragged.kernels.cuda.attention.sm90.traits import supports
from ragged.kernels.interface import (
    ANY_LENGTH,
    Array,
    AttentionParams,
    NeighborhoodParams,
    PerPair,
    Scoring,
)


def attention(params: AttentionParams | NeighborhoodParams, out: Array, lse: Array) -> None:
    if lse.size == 0:
        return
    problem = Problem(params, out)
    if problem.mask:
        map_mask(problem, problem.mask)
    if step := longest_step(problem):
        problem.struct.most_length = step
        decode(problem, out, lse)
        if problem.longest <= step:
            return
        problem.struct.least_length, problem.struct.most_length = step + 1, ANY_LENGTH
    _by_length(forward, sm90_forward, problem, out, lse)


def attention_backward(
    params: AttentionParams, out: Array, lse: Array, d_out: Array, d_lse: Array | None, d_q: Array,
    d_k: Array, d_v: Array, d_bias: PerPair | None = None,
) -> None:  # fmt: skip
    arrays = out, lse, d_lse, d_q, d_k, d_v
    problem = Problem(params if d_bias is None else _scored(params), out, d_out=d_out)
    if problem.mask:
        map_mask(problem, problem.mask)
    if d_bias is None:
        _by_length(backward, sm90_backward, problem, *arrays)
        return
    if not d_bias.by_query or _skips_pairs(problem):
        _clear(d_bias.values)
    _by_length(backward, None, problem, *arrays, d_bias)


def attention_tangent(
    params: AttentionParams | NeighborhoodParams, out: Array, lse: Array, t_q: Array, t_k: Array,
    t_v: Array, t_out: Array, t_lse: Array, t_bias: PerPair | None = None,
) -> None:  # fmt: skip
    if t_bias is not None and isinstance(params, AttentionParams):
        params = _scored(params)
    problem = Problem(params, out, t_q=t_q, t_k=t_k, t_v=t_v)
    if problem.mask:
        map_mask(problem, problem.mask)
    _by_length(tangent, None, problem, out, lse, t_out, t_lse, t_bias)


def attention_weights(params: AttentionParams, lse: Array, pair_offsets: Array, out: Array) -> None:
    if out.size == 0:
        return
    problem = Problem(_scored(params)._replace(v=params.k), out)  # No variant depends on v.
    if problem.mask:
        map_mask(problem, problem.mask)
    if _skips_pairs(problem):
        _clear(out)
    weights(problem, lse, PerPair(out, pair_offsets, by_query=True, by_key=True))


neighborhood, neighborhood_tangent = attention, attention_tangent


def neighborhood_backward(
    params: NeighborhoodParams, out: Array, lse: Array, d_out: Array, d_q: Array, d_k: Array,
    d_v: Array,
) -> None:  # fmt: skip
    backward(Problem(params, out, d_out=d_out), out, lse, None, d_q, d_k, d_v)


def _by_length(
    general: Callable[..., None], sm90: Callable[..., Array] | None, problem: Problem, *arrays: Any
) -> None:
    """The last launch is never left out, since it also redoes what `sm90` has given up on."""
    if problem.longest >= long_items.NONE_SHORTER:
        if sm90 and supports(problem):
            first, least = sm90, long_items.least_for_wgmma(problem)
        else:
            first, least = general, long_items.least_for_large_tiles(problem)
        if problem.longest >= least:
            shortest = problem.struct.least_length  # Decoding has taken any shorter items.
            problem.struct.least_length = least = max(least, shortest)
            _redo = first(problem, *arrays)  # Kept until the last launch.
            problem.struct.least_length, problem.struct.most_length = shortest, least - 1
    general(problem, *arrays)


def _scored(params: AttentionParams) -> AttentionParams:
    """Only the scored variants read or write a number for each pair."""
    return params if params.scoring else params._replace(scoring=Scoring())


def _skips_pairs(problem: Problem) -> bool:
    return bool(problem.struct.left >= 0 or problem.struct.right >= 0 or problem.maps is not None)


def _clear(a: Array) -> None:
    """For results by pair or by key, of which the blocks write only what they walk."""
    if a.size:
        with a.device:
            a.fill(0)
