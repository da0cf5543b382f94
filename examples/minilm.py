"""Sentence embeddings from a BERT encoder, such as all-MiniLM-L6-v2, with no padding and no mask.

config, weights, tokenizer = checkpoint.load("sentence-transformers/all-MiniLM-L6-v2")
ids = ragged.array([text.ids for text in tokenizer.encode_batch(["Hi.", "How are you?"])])
vectors = embed(Bert(config, weights), ids)
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import ragged
from ragged import RaggedArray, nn


class Bert:
    """The encoder, on the default device. `config` and `weights` are named as in `transformers`."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self.layers = [f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])]
        self.heads = config["num_attention_heads"]
        self.eps = config.get("layer_norm_eps", 1e-12)
        self.pooling = config.get("pooling", "mean")
        weights = dict(weights)
        for layer in self.layers:  # One product gives the queries, keys and values.
            for kind in ("weight", "bias"):
                names = (f"{layer}.attention.self.{of}.{kind}" for of in ("query", "key", "value"))
                weights[f"{layer}.qkv.{kind}"] = np.concatenate([weights.pop(n) for n in names])
        device = ragged.default_device()  # They are copied, since fine-tuning writes to them.
        self.weights = {n: ragged.asarray(a, device=device, copy=True) for n, a in weights.items()}

    def __call__(self, ids: RaggedArray) -> Any:
        """Token ids (B, L*) to one vector per token, (B, L*, D)."""
        x = ragged.take(self.table("word"), ids)
        x += ragged.take(self.table("position"), ids.positions())
        x += self.table("token_type")[0]
        x = self.norm("embeddings", x)
        for layer in self.layers:
            x = self.residual(f"{layer}.attention.output", x, self.attend(layer, x))
            x = self.residual(f"{layer}.output", x, self.expand(layer, x))
        return x

    def attend(self, layer: str, x: RaggedArray) -> Any:
        batch, length, _ = x.shape  # `length` is a Dim: it holds every item's length.
        qkv = self.linear(f"{layer}.qkv", x).reshape(batch, length, 3, self.heads, -1)
        mixed = ragged.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])
        return mixed.reshape(x.shape)

    def expand(self, layer: str, x: RaggedArray) -> Any:
        return nn.gelu(self.linear(f"{layer}.intermediate.dense", x))

    def residual(self, name: str, x: RaggedArray, update: RaggedArray) -> Any:
        total = self.linear(f"{name}.dense", update)
        total += x
        return self.norm(name, total)

    def linear(self, name: str, x: RaggedArray) -> Any:
        return nn.linear(x, *self.weight_and_bias(name))

    def norm(self, name: str, x: RaggedArray) -> Any:
        return nn.layer_norm(x, *self.weight_and_bias(f"{name}.LayerNorm"), eps=self.eps)

    def weight_and_bias(self, name: str) -> tuple[Any, Any]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def table(self, name: str) -> Any:
        return self.weights[f"embeddings.{name}_embeddings.weight"]


def embed(bert: Bert, ids: RaggedArray) -> Any:
    """One unit vector per text, as a (B, D) NumPy array."""
    tokens = bert(ids)
    pooled = tokens[:, 0] if bert.pooling == "cls" else tokens.mean(axis=1)
    pooled = ragged.asarray(pooled, device="cpu")
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
