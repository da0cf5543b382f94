"""Published weights, with ragged attention and with eager."""

import os

import pytest

from tests.interop.transformers.support import (
    assert_close,
    generated,
    one_by_one,
    packed,
    torch,
    transformers,
)

TEXTS = ["translate English to German: The house is wonderful.", "Hi.", "The capital of France is"]


def load(kind, name, **options):
    """The model and a batch. Only a run that is told to stay offline may go without."""
    try:
        model = kind.from_pretrained(name, attn_implementation="ragged", dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    except OSError:
        if os.environ.get("HF_HUB_OFFLINE") == "1":
            pytest.skip(f"{name} is not cached, and HF_HUB_OFFLINE=1")
        raise
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    ids, real = batch.input_ids, batch.attention_mask.bool()
    return model, ids, real, [row[keep] for row, keep in zip(ids, real, strict=True)]


def set_attention(model, name):
    model.set_attn_implementation(name)
    assert {
        part.config._attn_implementation for part in model.modules() if hasattr(part, "config")
    } == {name}


@torch.no_grad()
def test_smollm2(calls):
    model, ids, real, documents = load(
        transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M", padding_side="left",
        pad_token="<|endoftext|>",
    )  # fmt: skip
    logits = [model(ids, real).logits[real], model(**packed(documents)).logits[0]]
    steps = [generated(model, ids, real, 2, cache_implementation=c) for c in ("dynamic", "static")]
    assert len(calls) == 6 * 30
    set_attention(model, "eager")
    expected = model(ids, real).logits[real], generated(model, ids, real, 2)
    for found in zip(logits, steps, strict=True):
        assert_close(found[0], expected[0])
        assert_close(found[1], expected[1])


@torch.no_grad()
def test_minilm(calls):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, ids, real, documents = load(transformers.AutoModel, name)
    padded, flat = model(ids, real)[0][real][None], model(**packed(documents))[0]
    assert len(calls) == 2 * 6
    set_attention(model, "eager")
    assert_close(padded, one_by_one(model, documents))
    assert_close(flat, one_by_one(model, documents))


@torch.no_grad()
def test_t5_small(calls):
    model, ids, real, _ = load(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small")

    def results():
        logits = model(ids, real, labels=ids.flip(0)).logits
        return logits, generated(model, ids, real, 3, num_beams=2)

    found = results()
    assert len(calls) == (6 + 12) + (6 + 3 * 12)
    set_attention(model, "eager")
    for a, b in zip(found, results(), strict=True):
        assert_close(a, b)
