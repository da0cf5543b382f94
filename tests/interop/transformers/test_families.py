"""Tiny models of many families give what eager attention does."""

import pytest

from tests.interop.transformers.support import (
    DECODERS,
    DOCUMENTS,
    ENCODER_DECODERS,
    ENCODERS,
    IDS,
    MASK,
    assert_close,
    assert_same,
    generated,
    one_by_one,
    packed,
    tiny,
    torch,
    transformers,
    twins,
)

REAL = MASK.bool()


@pytest.mark.parametrize("family", [*DECODERS, *ENCODERS])
def test_padded_on_either_side_or_with_holes(family):
    ours, eager = twins(family)
    assert_same(ours, eager, lambda model: model(IDS, attention_mask=MASK).logits[REAL])
    assert_same(ours, eager, lambda model: model(IDS[:2], attention_mask=MASK[:2]).logits[REAL[:2]])
    assert_close(ours(IDS).logits, eager(IDS).logits)


@pytest.mark.parametrize("family", ENCODER_DECODERS)
@pytest.mark.parametrize("length", [10, 7])
def test_cross_attention_keeps_its_queries_even_if_as_many_as_its_keys(family, length):
    targets, real = IDS.flip(0)[:, :length], REAL.flip(0)[:, :length]
    batch = {"attention_mask": MASK, "decoder_input_ids": targets, "decoder_attention_mask": real}
    assert_same(*twins(family), lambda model: model(IDS, **batch).logits[real])


@pytest.mark.parametrize("family", [*DECODERS, *ENCODERS])
def test_packed_documents_do_not_see_each_other(family):
    """With a cache, the default, `transformers` itself lets them."""
    ours, eager = twins(family)
    batch = packed(position_ids_start=2 if family == "roberta" else 0)
    del batch["labels"]
    assert_same(ours, eager, lambda model: model(**batch).logits, one_by_one)
    assert_close(ours(**batch, use_cache=False).logits, one_by_one(eager))


@pytest.mark.parametrize("family", ["llama", "gemma2", "bert"])
def test_packed_with_the_keywords_of_flash_attention(family):
    ours, eager = twins(family)
    batch = packed(return_flash_attn_kwargs=True, return_seq_idx=True)
    assert_close(ours(**batch).logits, one_by_one(eager))


def test_offsets_alone_part_the_documents():
    ours, eager = twins("llama")  # Rotary positions are relative, so they need not start anew.
    batch = packed(return_flash_attn_kwargs=True, return_position_ids=False)
    assert_close(ours(**batch).logits, one_by_one(eager))


def test_several_packed_rows():
    ours, eager = twins("mistral")
    rows = [packed(DOCUMENTS), packed(DOCUMENTS[::-1])]
    batch = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    expected = torch.cat([one_by_one(eager), one_by_one(eager, DOCUMENTS[::-1])])
    assert_close(ours(**batch).logits, expected)


def test_t5_takes_the_offsets_of_its_targets_and_of_its_sources():
    ours, eager = twins("t5")
    targets = [IDS[3, :2], IDS[2, :5], IDS[1, :4], IDS[0, :1]]
    of_sources, of_targets = (
        packed(a, return_flash_attn_kwargs=True) for a in (DOCUMENTS, targets)
    )
    batch = {
        "input_ids": of_sources["input_ids"], "cu_seq_lens_k": of_sources["cu_seq_lens_k"],
        "decoder_input_ids": of_targets["input_ids"], "cu_seq_lens_q": of_targets["cu_seq_lens_q"],
    }  # fmt: skip

    def apart(model):
        pairs = zip(DOCUMENTS, targets, strict=True)
        return torch.cat([model(a[None], decoder_input_ids=b[None]).logits for a, b in pairs], 1)

    assert_same(ours, eager, lambda model: model(**batch).logits, apart)
    assert_close(ours.encoder(**packed())[0], one_by_one(eager.encoder))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", [*DECODERS, *ENCODER_DECODERS])
def test_generate(family, cache):
    ours, eager = twins(family)
    for rows in (slice(1, 4), slice(1, 2)):  # With a hole, and without.
        found, expected = (
            generated(model, IDS[rows], MASK[rows], cache_implementation=cache)
            for model in (ours, eager)
        )
        assert_close(found, expected)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["gemma2", "t5"])
def test_beam_search(family, cache):
    options = {"num_beams": 3, "cache_implementation": cache}
    assert_close(*(generated(model, IDS[1:], MASK[1:], **options) for model in twins(family)))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["llama", "gemma2", "llama4_text"])
def test_several_tokens_after_a_cache(family, cache):
    options = {"prefill_chunk_size": 4, "cache_implementation": cache}
    assert_close(*(generated(model, IDS[1:], MASK[1:], 2, **options) for model in twins(family)))


def test_whisper():
    sound = torch.randn(4, 4, 20, generator=torch.Generator().manual_seed(0))

    def two_steps(model):
        first = model(sound, decoder_input_ids=IDS)
        second = model(sound, decoder_input_ids=IDS[:, :1], cache=first.cache)
        return torch.cat([first[0], second[0]], 1)

    assert_same(*twins("whisper"), two_steps)


def test_vit():
    images = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    assert_same(*twins("vit"), lambda model: model(images)[0])


def test_a_model_that_pools_its_padding_gets_it():
    def pooled(attention):
        config = transformers.SiglipTextConfig(
            hidden_size=64, intermediate_size=32, num_hidden_layers=1, num_attention_heads=4,
            attn_implementation=attention,
        )  # fmt: skip
        torch.manual_seed(0)
        return transformers.SiglipTextModel(config)(IDS, MASK).pooler_output

    assert_close(pooled("ragged"), pooled("eager"))


def test_rows_of_padding_alone():
    model = tiny("llama")
    mask = MASK * torch.tensor([[0], [1], [0], [1]])
    assert_close(model(IDS, mask).logits[mask.bool()], model(IDS, MASK).logits[mask.bool()])
    assert model(IDS, MASK * 0).logits.isfinite().all()
