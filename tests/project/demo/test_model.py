"""The example model, against `transformers` and a float64 reference."""

import json
import math

import numpy as np
import pytest

import ragged
from examples import minilm, paragraphs
from tests.project.demo.support import random_ids, real_model
from tests.support.tiny_bert import TINY, TINY_POSITIONS, tiny_weights


def reference_tokens(weights, ids):
    """The tiny encoder on one text, in float64."""
    w = {name: array.astype(np.float64) for name, array in weights.items()}

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        x = x - x.mean(1, keepdims=True)
        x /= np.sqrt(x.var(1, keepdims=True) + TINY["layer_norm_eps"])
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    x = sum(w[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    x = norm("embeddings", x)
    for layer in (f"encoder.layer.{n}" for n in range(TINY["num_hidden_layers"])):
        q, k, v = (
            linear(f"{layer}.attention.self.{of}", x).reshape(
                len(x), TINY["num_attention_heads"], -1
            )
            for of in ("query", "key", "value")
        )
        scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[2]))
        mixed = np.einsum("hqk,khd->qhd", scores / scores.sum(2, keepdims=True), v)
        x = x + linear(f"{layer}.attention.output.dense", mixed.reshape(x.shape))
        x = norm(f"{layer}.attention.output", x)
        hidden = linear(f"{layer}.intermediate.dense", x)
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
    return x


def test_a_random_encoder_matches_the_float64_reference(device):
    weights, texts = tiny_weights(), random_ids([5, 1, TINY_POSITIONS, 17, 2])
    bert, ids = minilm.Bert(TINY, weights), ragged.array(texts)
    tokens = bert(ids)
    assert tokens.device == device
    for text, found, vector in zip(
        texts, tokens.to_device("cpu"), minilm.embed(bert, ids), strict=True
    ):
        expected = reference_tokens(weights, text)
        np.testing.assert_allclose(found, expected, atol=2e-5)
        pooled = expected.mean(0)
        np.testing.assert_allclose(vector, pooled / np.linalg.norm(pooled), atol=2e-6)


def test_minilm_is_within_1e4_of_transformers(device):
    (config, weights, tokenizer), folder = real_model()
    import torch
    import transformers

    texts = ["Hi.", "", "Où est le café? 你好"]
    if device == "cpu":  # The simulator is too slow for these.
        texts += [*paragraphs.python_manual().paragraphs[::150], "Far too long a text. " * 99]
    ids = ragged.array([text.ids for text in tokenizer.encode_batch(texts)])
    found = minilm.embed(minilm.Bert(config, weights), ids)

    padded = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(folder)(**padded).last_hidden_state
    expected = torch.nn.functional.normalize((tokens * padded.attention_mask[..., None]).sum(1))
    np.testing.assert_allclose(found, expected.numpy(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_batches_keep_their_order_and_the_thread_count(monkeypatch, threads):
    from examples import batches

    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    ids = ragged.array(random_ids([3, 9, 1, 4, 7, 2, 5]), device="cpu")
    results = batches.map_batches(lambda batch: batch.tolist(), batches.split(ids, 2))
    assert [item for batch in results for item in batch] == ids.tolist()
    assert ragged.get_num_threads() == threads


@pytest.mark.parametrize("mode", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_a_model_is_pooled_as_it_was_trained(on_the_cpu, model, mode):
    from examples import checkpoint

    (model / "1_Pooling").mkdir()
    (model / "1_Pooling/config.json").write_text(json.dumps(mode))
    (config, weights, _), texts = checkpoint.load(str(model)), random_ids([5, 2])
    found = minilm.embed(minilm.Bert(config, weights), ragged.array(texts))
    for text, vector in zip(texts, found, strict=True):
        first = reference_tokens(weights, text)[0]
        np.testing.assert_allclose(vector, first / np.linalg.norm(first), atol=2e-6)
    (model / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(checkpoint.ModelError, match="pools by pooling_mode_max_tokens"):
        checkpoint.load(str(model))


def test_prefixed_old_names_and_bfloat16_load(model):
    from ml_dtypes import bfloat16
    from safetensors.numpy import save_file

    from examples import checkpoint

    halves = {name: array.astype(bfloat16) for name, array in tiny_weights().items()}
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in halves.items()
    }
    save_file(renamed | {"cls.predictions.bias": np.zeros(3)}, model / "model.safetensors")
    loaded = checkpoint.load(str(model)).weights
    assert loaded.keys() == halves.keys()
    for name, array in halves.items():
        np.testing.assert_array_equal(loaded[name], array.astype(np.float32), strict=True)
