"""Compiled `flex_attention` on packed items, with a block mask that keeps the items apart."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender
from benchmarks.peers.torch_peers import tensor
from benchmarks.peers.window_peers import compiled_flex, listed_blocks
from ragged import RaggedArray

_BLOCK = 128


def block_mask(lengths: Any, causal: bool, device: Any) -> Any:
    """What `create_block_mask` finds, without its table of every pair of rows."""
    import torch
    from torch.nn.attention.flex_attention import BlockMask

    items = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.arange(0, len(items), _BLOCK)
    first, last = items[starts], items[np.minimum(starts + _BLOCK, len(items)) - 1]
    meet = (first[:, None] <= last) & (first <= last[:, None])
    is_one_item = (first == last) & (starts + _BLOCK <= len(items))
    full = meet & is_one_item & is_one_item[:, None]
    if causal:
        meet, full = np.tril(meet), np.tril(full, -1)
    put = partial(torch.as_tensor, dtype=torch.int32, device=device)
    item = put(items)

    def sees(batch: Any, head: Any, query: Any, key: Any) -> Any:
        together = item[query] == item[key]
        return together & (key <= query) if causal else together

    return BlockMask.from_kv_blocks(
        *map(put, [*listed_blocks(meet & ~full), *listed_blocks(full)]),
        BLOCK_SIZE=_BLOCK,
        mask_mod=sees,
        seq_lengths=(len(items), len(items)),
    )


def attention(
    qkv: Sequence[RaggedArray],
    grad: RaggedArray | None,
    backward_only: bool = False,
    *,
    causal: bool,
    softcap: float = 0,
    **arrays: Any,
) -> Contender:
    """The keywords are ours. A bias or a mask has one value for each key."""
    import torch

    q, k, _ = qkv
    # One more item fills the last block, which spares flex's kernels their checks of bounds.
    lengths = np.append(q.shape[1].lengths, -len(q.values) % _BLOCK)
    order = np.arange(lengths.sum()) % len(q.values)
    flat = {
        name: tensor(a.values).flatten()[order] if isinstance(a, RaggedArray) else tensor(a)
        for name, a in arrays.items()
    }

    def score_mod(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        if "bias" in flat:
            score = score + flat["bias"][key]
        if "alibi_slopes" in flat:
            score = score - flat["alibi_slopes"][head] * (query - key)
        return torch.where(flat["mask"][key], score, -math.inf) if "mask" in flat else score

    return compiled_flex(
        qkv,
        grad,
        order,
        backward_only,
        score_mod=score_mod,
        block_mask=block_mask(lengths, causal, tensor(q.values).device),
        enable_gqa=q.shape[2] != k.shape[2],
    )
