"""Launch attention: `forward.py` for most items, and `decode/` for those that are decoding."""

from collections.abc import Callable
from typing import Any

from ...interface import Array, AttentionParams
from ..common.compiler import Compiled, memories_of
from ..common.launch import launch
from ..common.tiles import (
    PANEL,
)
from .batch import Batch, as_heads, batch_of
from .decode.kernel import decode
from .forward import QUERY_BLOCK, attend, workspace_size
from .mask_map import map_of
from .paged import page_table_of
from .plan import Plan, plan_of
from .scoring import NO_MODS, ScoreMods, mods_of
from .split_kv import (
    Partials,
    combine,
    reserve,
)
from .tables import NOTHING

_FEW_ITEMS = 1024  # A prepared launch keeps a cost for each.
_NO_PARTIALS = Partials(NOTHING, NOTHING)


def attention(params: AttentionParams, out: Array, lse: Array, refine: bool = False) -> None:
    """If `refine`, `lse` holds an earlier result, and is replaced by that result's remainder."""
    if lse.size == 0:
        return
    batch = batch_of(params)
    plan, partials = plan_of(params, batch, refine), _NO_PARTIALS
    if plan.partials:
        partials = reserve(plan.partials, plan.tables[batch.items + 1 :], out, lse)
    operands = (*as_heads(params.q, params.k, params.v, out), lse, params.scale, refine)
    mods = params.scoring and mods_of(params.scoring, lse, None, map_of(params, batch))
    if plan.decoding_cost:
        decode(params, operands, batch, plan, mods or NO_MODS, partials, lse)
    if plan.cost:
        kernel, cost, scratch, rest = _launch_of(params, plan, mods, partials, lse.itemsize)
        launch(kernel, cost, (operands, batch, *rest), scratch=scratch)
    if plan.partials:
        combine(batch, partials, out, lse, refine)


def prepared_attention(
    params: AttentionParams, out: Array, lse: Array
) -> Callable[..., None] | None:
    """Only for a small batch that takes one launch, where planning is much of the time."""
    if params.scoring or params.page_table is not None or params.k_lengths.size > _FEW_ITEMS:
        return None
    batch = batch_of(params)
    plan = plan_of(params, batch, refine=False)
    if not (lse.size and plan.cost) or plan.decoding_cost or plan.partials:
        return None
    kernel, cost, scratch, rest = _launch_of(params, plan, None, _NO_PARTIALS, lse.itemsize)
    of_q, of_k, of_v, of_out = (heads[1:] for heads in as_heads(*params[:3], out))
    scale, of_batch = params.scale, batch[Batch._fields.index("costs") :]

    def run(
        q: Array, k: Array, v: Array, q_offsets: Array, k_offsets: Array, k_lengths: Array,
        out: Array, lse: Array,
    ) -> None:  # fmt: skip
        operands = (q, *of_q), (k, *of_k), (v, *of_v), (out, *of_out), lse, scale, False
        batch = q_offsets, k_offsets, k_lengths, *of_batch
        launch(kernel, cost, (operands, batch, *rest), scratch=scratch)

    return run


def _launch_of(
    params: AttentionParams, plan: Plan, mods: ScoreMods | None, partials: Partials, itemsize: int
) -> tuple[Compiled, int, int, tuple[Any, ...]]:
    """The variant of `attend`, its cost and scratch bytes, and the `Params` after the batch."""
    (queries, heads, dim), value_dim = params.q.shape, params.v.shape[2]
    is_paged = params.page_table is not None
    page_table = page_table_of(params) if is_paged else None
    # The plain variant has no split-KV and no pages. So there are three variants, not eight.
    if mods is None and (plan.split_items or is_paged):
        mods = NO_MODS
    memory, plain = memories_of(params.q.dtype)
    # Small scratch memory is quicker to get.
    rows = min(queries + -queries % PANEL, QUERY_BLOCK)
    return (
        attend.variant(*[memory] * 4, plain, mods is not None, is_paged, plain, plain),
        plan.cost * heads * (dim + value_dim) * itemsize // 16,
        workspace_size(rows, dim, value_dim) * itemsize,
        (mods, page_table, partials, params.k.shape[0], rows),
    )
