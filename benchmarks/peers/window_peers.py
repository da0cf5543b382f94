"""PyTorch's ways to do 2-D neighborhood attention, on whichever device holds the images.

Masks and changes of layout are made outside the timed region. No side is shorter than the kernel.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender
from benchmarks.peers.torch_peers import differentiated, tensor
from ragged import RaggedArray

# 128 pixels, the block that flex_attention's GPU kernels are made for.
_GPU_TILE = (16, 8)


def _pixels(size: Any, kernel: int) -> Any:
    """Four numbers for each pixel of an image: its y and x, and those of its window's corner."""
    places = np.indices(size).reshape(2, -1)
    return np.concatenate([places, np.clip(places - kernel // 2, 0, size[:, None] - kernel)])


def _sees(pixels: Sequence[Any], kernel: int, query: Any, key: Any) -> Any:
    y, x, top, left = pixels
    down, across = y[key] - top[query], x[key] - left[query]
    return (down >= 0) & (down < kernel) & (across >= 0) & (across < kernel)


def _heads_first(rows: Any) -> Any:
    return rows.transpose(0, 1)[None].contiguous()


def masked_sdpa(qkv: Sequence[RaggedArray], sizes: Any, kernel: int) -> Contender:
    """The masks are additive, with aligned rows, which spares torch a conversion at every call."""
    import torch

    sdpa, calls = torch.nn.functional.scaled_dot_product_attention, []
    images = (tensor(x.values).split(sizes.prod(axis=1).tolist()) for x in qkv)
    for size, q, k, v in zip(sizes, *images, strict=True):
        pixels = torch.as_tensor(_pixels(size, kernel), device=q.device).unbind()
        rows = torch.arange(len(q), device=q.device)
        mask = q.new_full((len(q), -(-len(q) // 16) * 16), -math.inf)[:, : len(q)]
        mask.masked_fill_(_sees(pixels, kernel, rows[:, None], rows), 0)
        calls.append(partial(sdpa, *map(_heads_first, (q, k, v)), attn_mask=mask))
    return Contender(
        lambda: [call() for call in calls], lambda results: torch.cat(results, 2)[0].transpose(0, 1)
    )


def flex(
    qkv: Sequence[RaggedArray],
    sizes: Any,
    kernel: int,
    tile: tuple[int, int] = _GPU_TILE,
    grad: RaggedArray | None = None,
) -> Contender:
    """One compiled call on all images, laid one below the other. Their pixels go in the order of
    narrow columns, so that a block of rows is a compact tile and few blocks meet."""
    import torch
    from torch.nn.attention.flex_attention import BlockMask

    pixels = np.concatenate([_pixels(size, kernel) for size in sizes], axis=1)
    image = np.repeat(np.arange(len(sizes)), sizes.prod(axis=1))
    pixels[::2] += np.cumsum([0, *sizes[:-1, 0]])[image]
    order = np.lexsort([pixels[1] // tile[1], image])
    y, x, top, left = pixels[:, order]

    rows, block = np.arange(len(order)), math.prod(tile)
    row_at = np.zeros((y.max() + 1, x.max() + 1), np.int64)
    row_at[y, x] = rows
    meet = np.zeros((rows[-1] // block + 1,) * 2, bool)
    for down, across in itertools.product(range(kernel), repeat=2):
        meet[rows // block, row_at[top + down, left + across] // block] = True

    put = partial(torch.as_tensor, dtype=torch.int32, device=tensor(qkv[0].values).device)
    placed = [put(a) for a in (y, x, top, left)]
    mask = BlockMask.from_kv_blocks(
        *map(put, listed_blocks(meet)),
        BLOCK_SIZE=block,
        mask_mod=lambda batch, head, query, key: _sees(placed, kernel, query, key),
        seq_lengths=(len(rows), len(rows)),
    )
    return compiled_flex(qkv, grad, order, block_mask=mask)


def listed_blocks(meet: Any) -> tuple[Any, Any]:
    """For each block of queries, how many blocks of keys it meets, and which."""
    return meet.sum(axis=1)[None, None], np.argsort(~meet, axis=1, kind="stable")[None, None]


def compiled_flex(
    qkv: Sequence[RaggedArray],
    grad: RaggedArray | None,
    order: Any,
    backward_only: bool = False,
    **options: Any,
) -> Contender:
    """On the rows as one sequence, in that order. With `grad`, the gradients. A row that the order
    names again is only filler."""
    import torch
    from torch.nn.attention.flex_attention import flex_attention

    def laid_out(a: RaggedArray) -> Any:
        return _heads_first(tensor(a.values)[order])

    def as_ours(a: Any) -> Any:
        return a[0].transpose(0, 1)[np.unique(order, return_index=True)[1]].flatten()

    attend = partial(torch.compile(flex_attention, dynamic=False, fullgraph=True), **options)
    torch._dynamo.config.recompile_limit = 256  # Each shape and each mask is a variant.
    three = [laid_out(a) for a in qkv]
    if grad is None:
        return Contender(partial(attend, *three), as_ours)
    # A backward pass that runs again must not write over what the forward pass saved.
    with torch._functorch.config.patch(donated_buffer=False):
        call = differentiated(attend, three, laid_out(grad), backward_only)
    return Contender(call, lambda found: torch.cat([as_ours(a) for a in found]))
