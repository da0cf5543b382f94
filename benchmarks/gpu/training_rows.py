"""The GPU benchmark's rows for a whole training step of a small causal transformer, in torch.

Every contender runs the same modules eagerly, under autocast, with a fused AdamW. They differ only
in how the batch is laid out, and so in their attention.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.gpu import attention_peers as peers
from benchmarks.gpu.attention_rows import keys_seen
from benchmarks.gpu.rows import Rows, Setup, lengths_of, random_indices, size, values_of
from benchmarks.harness import OURS, Contender, Entries
from benchmarks.peers.torch_peers import tensor

_LAYERS, _HEADS, _HEAD, _TOKENS = size(2, 1), size(8, 2), size(128, 8), size(4096, 16)
_WIDTH = _HEADS * _HEAD
_IGNORED = -100


def _model(device: Any) -> Any:
    import torch
    from torch import nn

    def layer() -> Any:
        linear = partial(nn.Linear, bias=False)
        mlp = linear(_WIDTH, 4 * _WIDTH), nn.GELU(), linear(4 * _WIDTH, _WIDTH)
        parts = {name: linear(_WIDTH, _WIDTH) for name in ("q", "k", "v", "mix")}
        parts |= {"norm": nn.RMSNorm(_WIDTH), "mlp": nn.Sequential(nn.RMSNorm(_WIDTH), *mlp)}
        return nn.ModuleDict(parts)

    torch.manual_seed(0)
    with torch.device(device):
        head = nn.Sequential(nn.RMSNorm(_WIDTH), nn.Linear(_WIDTH, _TOKENS, bias=False))
        layers = [layer() for _ in range(_LAYERS)]
        return nn.ModuleList([nn.Embedding(_TOKENS, _WIDTH), *layers, head])


def _step(tokens: Any, targets: Any, attend: Callable[..., Any]) -> Contender:
    """Its result is the gradients, which at the first step are the same for every contender."""
    import torch

    model = _model(targets.device)
    embedding, *layers, head = model
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def loss() -> Any:
        x = embedding(tokens)
        for layer in layers:
            normed = layer.norm(x)
            qkv = (layer[name](normed).reshape(*tokens.shape, _HEADS, _HEAD) for name in "qkv")
            x = x + layer.mix(attend(*qkv).reshape(x.shape))
            x = x + layer.mlp(x)
        scores = values_of(head(x)).reshape(-1, _TOKENS)
        return torch.nn.functional.cross_entropy(scores, targets.flatten(), ignore_index=_IGNORED)

    def step() -> list[Any]:
        optimiser.zero_grad()
        with torch.autocast(targets.device.type, torch.bfloat16):
            found = loss()
        found.backward()
        optimiser.step()
        return [weight.grad for weight in model.parameters()]

    return Contender(step, lambda grads: torch.cat([grad.flatten() for grad in grads]))


def _ours(tokens: Any, targets: Any) -> Contender:
    peers.capability()  # The bridge needs torch's GPU build.
    on_torch = ragged.from_lengths(tensor(tokens.values), tokens.shape[1].lengths)
    return _step(on_torch, tensor(targets.values), partial(ragged.attention, causal=True))


def _packed(kernel: Callable[[], peers.Varlen], tokens: Any, targets: Any) -> Contender:
    attend, cuts = kernel(), peers.cuts(tokens, tokens)
    return _step(tensor(tokens.values), tensor(targets.values), lambda *qkv: attend(*qkv, *cuts))


def _padded(tokens: Any, targets: Any) -> Contender:
    """A causal mask hides the padding from every real token by itself."""
    from torch.nn import functional

    def attend(*qkv: Any) -> Any:
        q, k, v = (a.transpose(1, 2) for a in qkv)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    return _step(tensor(tokens.to_padded()), tensor(targets.to_padded(_IGNORED)), attend)


def _setup(items: int, mean: int) -> Setup:
    tokens = random_indices(lengths_of(items, mean), _TOKENS)
    batch = tokens, tokens.with_values(np.roll(tokens.values, -1))
    kernels = {
        "varlen_attn": partial(peers.varlen_attn, peers.CAUSAL),
        "cuDNN ragged": partial(peers.cudnn_ragged, True),
    }
    for name, module in peers.FLASH_MODULES.items():
        kernels[name] = partial(peers.flash_attention, module, peers.CAUSAL)
    entries: Entries = {OURS: partial(_ours, *batch), "padded SDPA": partial(_padded, *batch)}
    entries |= {f"packed {name}": partial(_packed, each, *batch) for name, each in kernels.items()}
    weights = _WIDTH * (12 * _LAYERS * _WIDTH + _TOKENS)
    attention = 14 * _LAYERS * _WIDTH * int(keys_seen(tokens, True).sum())
    return Setup(entries, 2e-2, flops=6 * weights * tokens.size + attention)


def training() -> Rows:
    for items, mean in [(128, 128), (16, 2048)]:
        title = f"a training step, {items} items of mean {mean:,}, 2 layers of 8 heads of 128"
        yield title, partial(_setup, items, mean)
