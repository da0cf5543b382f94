"""Attention's options as PyTorch offers them: compiled `flex_attention` on packed items."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender
from benchmarks.torch_peers import tensor
from benchmarks.window_peers import compiled_flex, listed_blocks
from ragged import RaggedArray

_BLOCK = 128


def causal_block_mask(lengths: Any, device: Any) -> Any:
    """What `create_block_mask` finds, without its table of every pair of rows."""
    import torch
    from torch.nn.attention.flex_attention import BlockMask

    items = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.arange(0, len(items), _BLOCK)
    first, last = items[starts], items[np.minimum(starts + _BLOCK, len(items)) - 1]
    full = np.tril(last[:, None] == first, -1)
    full[-1] &= len(items) % _BLOCK == 0
    in_part = np.tril(first[:, None] <= last) & ~full
    put = partial(torch.as_tensor, dtype=torch.int32, device=device)
    item = put(items)
    return BlockMask.from_kv_blocks(
        *map(put, [*listed_blocks(in_part), *listed_blocks(full)]),
        BLOCK_SIZE=_BLOCK,
        mask_mod=lambda batch, head, query, key: (item[query] == item[key]) & (key <= query),
        seq_lengths=(len(items), len(items)),
    )


def causal_attention(
    qkv: Sequence[RaggedArray], grad: RaggedArray | None, softcap: float = 0, **arrays: Any
) -> Contender:
    """The keywords are ours. A bias or a mask has one value for each key."""
    import torch

    q, k, _ = qkv
    flat = {name: tensor(getattr(a, "values", a)).flatten() for name, a in arrays.items()}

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
        np.arange(len(q.values)),
        score_mod=score_mod,
        block_mask=causal_block_mask(q.shape[1].lengths, tensor(q.values).device),
        enable_gqa=q.shape[2] != k.shape[2],
    )
