"""A Llama decoder, such as SmolLM2, over a KVCache. A call may mix prompts and single steps."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import ragged
from ragged import RaggedArray, nn

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What `Llama` computes. An absent setting has this value.
_SUPPORTED = {
    "hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "rope_scaling": None,
    "rope_type": "default",
}  # fmt: skip


class Llama:
    """In float32, on the default device. `config` and `weights` are named as in `transformers`."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.eps, self.base = config.get("rms_norm_eps", 1e-6), config.get("rope_theta", 1e4)

        def joined(prefix: str, *names: str) -> Any:
            parts = [weights[f"{prefix}{name}.weight"] for name in names]
            values = np.concatenate(parts).astype(np.float32, copy=False)
            return ragged.asarray(values, device=ragged.default_device())

        self.layers = [
            {
                "attention_norm": joined(prefix, "input_layernorm"),
                "qkv": joined(f"{prefix}self_attn.", "q_proj", "k_proj", "v_proj"),
                "mix": joined(prefix, "self_attn.o_proj"),
                "mlp_norm": joined(prefix, "post_attention_layernorm"),
                "gate": joined(prefix, "mlp.gate_proj"),
                "up": joined(prefix, "mlp.up_proj"),
                "down": joined(prefix, "mlp.down_proj"),
            }
            for prefix in (f"model.layers.{n}." for n in range(config["num_hidden_layers"]))
        ]
        self.norm, self.embedding = joined("model.", "norm"), joined("model.", "embed_tokens")
        self.head = self.embedding if config.get("tie_word_embeddings") else joined("", "lm_head")

    def __call__(
        self, cache: ragged.KVCache, requests: Sequence[Hashable], ids: RaggedArray
    ) -> Any:
        """Add (B, L*) tokens to the requests. Returns the (B, vocabulary) logits of the next."""
        starts = ragged.asarray(cache.lengths(requests), device=ids.device)
        positions = ids.positions() + starts[:, None]
        x = ragged.take(self.embedding, ids, check=False)  # A check would wait for the GPU.
        for number, layer in enumerate(self.layers):
            qkv = nn.linear(nn.rms_norm(x, layer["attention_norm"], self.eps), layer["qkv"])
            qkv = qkv.reshape(*ids.shape, self.heads + 2 * self.kv_heads, -1)
            qk = nn.rotary(qkv[:, :, : -self.kv_heads], positions, base=self.base)
            q, k, v = qk[:, :, : self.heads], qk[:, :, self.heads :], qkv[:, :, -self.kv_heads :]
            keys, values = cache.append(requests, k, v, layer=number)
            mixed = ragged.attention(q, keys, values, causal=True)
            x += nn.linear(mixed.reshape(*ids.shape, -1), layer["mix"])
            normed = nn.rms_norm(x, layer["mlp_norm"], self.eps)
            hidden = nn.silu(nn.linear(normed, layer["gate"]))
            hidden *= nn.linear(normed, layer["up"])
            x += nn.linear(hidden, layer["down"])
        return nn.linear(nn.rms_norm(x[:, -1], self.norm, self.eps), self.head)


def load_config(model: str) -> dict[str, Any]:
    """Of a model on the hub or in a folder. It raises ModelError unless `Llama` can run it."""
    from examples.checkpoint import ModelError, read

    config: dict[str, Any] = read(model, "config.json", lambda p: dict(json.loads(p.read_bytes())))
    config |= config.get("rope_parameters") or {}
    for setting, wanted in {"model_type": "llama", **_SUPPORTED}.items():
        if (found := config.get(setting, _SUPPORTED.get(setting))) != wanted:
            raise ModelError(
                f"{model} has {setting} {found!r}, but this example runs only {wanted!r}. "
                f"Choose a model such as {DEFAULT_MODEL}"
            )
    return config


def load(model: str, config: Mapping[str, Any]) -> Llama:
    import safetensors.numpy

    from examples.checkpoint import ModelError, read

    try:
        return Llama(config, read(model, "model.safetensors", safetensors.numpy.load_file))
    except KeyError as error:
        raise ModelError(f"{model} has no {error.args[0]} in its settings or weights") from None
