"""A random BERT checkpoint, small enough for the simulator."""

import json

import numpy as np

TINY = {
    "model_type": "bert",
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "layer_norm_eps": 1e-3,
}
WORDS = ["[UNK]", "[CLS]", "[SEP]", *"tea is hot snow cold cats purr and the a".split()]  # noqa: SIM905
TINY_POSITIONS = 40


def tiny_weights(words=WORDS):
    rng = np.random.default_rng(0)
    width, hidden = TINY["hidden_size"], TINY["intermediate_size"]
    rows = {"word": len(words), "position": TINY_POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, width) for name, n in rows.items()}
    parts = {"embeddings.LayerNorm": (width,)}
    for n in range(TINY["num_hidden_layers"]):
        for name, shape in {
            **{f"attention.self.{of}": (width, width) for of in ("query", "key", "value")},
            "attention.output.dense": (width, width),
            "attention.output.LayerNorm": (width,),
            "intermediate.dense": (hidden, width),
            "output.dense": (width, hidden),
            "output.LayerNorm": (width,),
        }.items():
            parts[f"encoder.layer.{n}.{name}"] = shape
    for name, shape in parts.items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
    return {
        name: rng.normal(name.endswith("Norm.weight"), 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def save_tiny(folder, words=WORDS, more_weights=()):
    import tokenizers
    from safetensors.numpy import save_file

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(TINY))
    save_file(tiny_weights(words) | dict(more_weights), folder / "model.safetensors")
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)
    tokenizer.enable_padding(length=30)  # As the real one is published.
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
