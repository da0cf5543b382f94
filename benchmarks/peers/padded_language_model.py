"""The example's language model and its optimiser, as they are usually written: padded, in torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from examples import adamw
from examples.language_model import Config
from ragged import RaggedArray

_IGNORED = -100


def _tensors(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _tensors(node) for name, node in tree.items()}
    if isinstance(tree, list):
        return list(map(_tensors, tree))
    return torch.from_dlpack(tree).clone().requires_grad_()


def pad(texts: RaggedArray, config: Config) -> tuple[Any, ...]:
    """Tokens, targets, the mask and rotary's turns: all that depends on the batch alone."""
    tokens, targets = (
        torch.from_dlpack(part.to_padded(fill)).long()
        for part, fill in ((texts[:, :-1], 0), (texts[:, 1:], _IGNORED))
    )
    places, size = torch.arange(tokens.shape[1]), config.width // config.heads
    distance = places[:, None] - places
    # A causal band hides the padding from every real token by itself.
    mask = torch.where((distance >= 0) & (distance < config.window), 0.0, -torch.inf)
    angles = places[:, None] * 10000.0 ** (-torch.arange(0, size, 2, dtype=torch.float64) / size)
    return tokens, targets, mask, angles.cos().float(), angles.sin().float()


class Trainer:
    def __init__(self, weights: Any, config: Config) -> None:
        self._weights, self._config = _tensors(weights), config
        self._optimiser = torch.optim.AdamW(
            adamw.leaves(self._weights),
            betas=adamw.BETAS,
            eps=adamw.EPSILON,
            weight_decay=adamw.WEIGHT_DECAY,
            fused=True,
        )

    def step(self, groups: Sequence[tuple[Any, ...]], rate: float) -> float:
        """One step on a batch that comes in padded groups, whose gradients add up."""
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        count, mean = sum((targets != _IGNORED).sum() for _, targets, *_ in groups), 0.0
        for group in groups:
            loss = self._loss(*group) / count
            loss.backward()
            mean += float(loss.detach())
        self._optimiser.step()
        return mean

    def _loss(self, tokens: Any, targets: Any, mask: Any, cos: Any, sin: Any) -> Any:
        def project(x: Any, gain: Any, matrix: Any) -> Any:
            return functional.linear(functional.rms_norm(x, gain.shape, gain, 1e-6), matrix)

        def turn(x: Any) -> Any:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        x = functional.embedding(tokens, self._weights["embedding"])
        for layer in self._weights["layers"]:
            qkv = project(x, layer["attention_norm"], layer["qkv"])
            q, k, v = qkv.unflatten(-1, (3, self._config.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(turn(q), turn(k), v, mask)
            x = x + functional.linear(mixed.transpose(1, 2).flatten(2), layer["mix"])
            hidden = functional.gelu(project(x, layer["mlp_norm"], layer["up"]))
            x = x + functional.linear(hidden, layer["down"])
        scores = project(x, self._weights["norm"], self._weights["head"])
        return functional.cross_entropy(scores.flatten(0, 1), targets.flatten(), reduction="sum")
