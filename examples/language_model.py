"""A small causal transformer over bytes, with a sliding window, as plain functions of a dict."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import ragged
from ragged import RaggedArray, nn

BOUNDARY = 256  # The token before and after each text. The others are its UTF-8 bytes.
TOKENS = 257
_IGNORED = -1

Weights: TypeAlias = dict[str, Any]


class Config(NamedTuple):
    width: int = 128
    layers: int = 3
    heads: int = 4
    window: int = 64  # How many tokens each one sees, itself included.


def initial_weights(config: Config, seed: int) -> Weights:
    rng, width = np.random.default_rng(seed), config.width

    def matrix(rows: int, columns: int, gain: float = 1.0) -> Any:
        values = rng.normal(0, gain / columns**0.5, (rows, columns)).astype(np.float32)
        return ragged.asarray(values, device=ragged.default_device())

    def layer() -> Weights:
        damping = (2 * config.layers) ** -0.5  # So that the layers' sum starts with variance 1.
        return {
            "attention_norm": ragged.ones(width, np.float32),
            "qkv": matrix(3 * width, width),
            "mix": matrix(width, width, damping),
            "mlp_norm": ragged.ones(width, np.float32),
            "up": matrix(4 * width, width),
            "down": matrix(width, 4 * width, damping),
        }

    return {
        "embedding": matrix(TOKENS, width, 0.5 * width**0.5),
        "layers": [layer() for _ in range(config.layers)],
        "norm": ragged.ones(width, np.float32),
        "head": matrix(TOKENS, width, 0.1),
    }


def logits(weights: Weights, config: Config, tokens: RaggedArray) -> Any:
    """(B, L*) tokens to (B, L*, TOKENS) scores for the token after each."""
    x = ragged.take(weights["embedding"], tokens, check=False)
    for layer in weights["layers"]:
        qkv = nn.linear(nn.rms_norm(x, layer["attention_norm"]), layer["qkv"])
        qkv = qkv.reshape(*tokens.shape, 3, config.heads, -1)
        q, k, v = nn.rotary(qkv[:, :, 0]), nn.rotary(qkv[:, :, 1]), qkv[:, :, 2]
        mixed = ragged.attention(q, k, v, causal=True, window=(config.window - 1, 0))
        x = x + nn.linear(mixed.reshape(x.shape), layer["mix"])
        hidden = nn.gelu(nn.linear(nn.rms_norm(x, layer["mlp_norm"]), layer["up"]))
        x = x + nn.linear(hidden, layer["down"])
    return nn.linear(nn.rms_norm(x, weights["norm"]), weights["head"])


def total_loss(weights: Weights, config: Config, texts: RaggedArray) -> Any:
    """The cross-entropy of every token but each text's first, summed."""
    # Slices would have new lengths to upload, which a CUDA graph cannot hold.
    targets = ragged.shift(texts, -1, fill=_IGNORED)
    scores = logits(weights, config, texts)
    return nn.cross_entropy(scores, targets, ignore_index=_IGNORED, reduction="sum", check=False)


def encode(text: str) -> list[int]:
    return [BOUNDARY, *text.encode(), BOUNDARY]


def complete(
    weights: Weights, config: Config, prompts: Sequence[str], length: int, seed: int
) -> list[str]:
    """Sample up to `length` more bytes of each prompt. Those that have ended leave the batch."""
    rng, texts = np.random.default_rng(seed), [encode(prompt)[:-1] for prompt in prompts]
    reach = config.layers * (config.window - 1) + 1  # No earlier token can affect the next.
    running = list(texts)
    for _ in range(length):
        scores = logits(weights, config, ragged.array([text[-reach:] for text in running]))
        last = scores[:, -1:].to_device("cpu").values
        for text, token in zip(
            running, (last / 0.7 + rng.gumbel(size=last.shape)).argmax(1), strict=True
        ):
            text.append(int(token))
        if not (running := [text for text in running if text[-1] != BOUNDARY]):
            break
    return [bytes(t for t in text if t != BOUNDARY).decode(errors="replace") for text in texts]
