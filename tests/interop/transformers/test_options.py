"""What a model or its caller asks for is honoured or refused."""

import subprocess
import sys

import pytest

import ragged
from tests.interop.transformers.support import (
    IDS,
    MASK,
    assert_close,
    assert_same,
    packed,
    tiny,
    torch,
    transformers,
    twins,
)

REAL = MASK.bool()
BLOCKS = torch.tensor([[-1, 0, 0, 0, -1, -1, 1, 1, 1, -1]]).expand(4, 10)


def test_nothing_imports_transformers_until_it_is_registered():
    program = "import sys, ragged; ragged.interop.transformers.register; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "ragged" in loaded and not {"torch", "transformers"} & set(loaded)


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_a_mask_of_four_axes(family):
    ours, eager = twins(family)
    shown = torch.rand(4, 1, 10, 10, generator=torch.Generator().manual_seed(0)) < 0.5
    shown |= torch.eye(10, dtype=bool)
    added = torch.where(shown, 0, torch.finfo(torch.float32).min)
    expected = eager(IDS, attention_mask=added).logits
    for mask in (shown, added):
        assert_close(ours(IDS, attention_mask=mask).logits, expected)

    def step(model):
        cache = transformers.DynamicCache()
        model(IDS[:, :9], attention_mask=added[:, :, :9, :9], cache=cache)
        return model(IDS[:, 9:], attention_mask=added[:, :, 9:], cache=cache).logits

    assert_close(step(ours), step(eager))


@pytest.mark.parametrize(
    "overlay",
    [
        {"block_sequence_ids": BLOCKS},  # Image tokens.
        {"or_mask_function": lambda batch, head, query, key: key < 5},  # A prefix.
        {"and_mask_function": lambda batch, head, query, key: (query - key) % 3 == 0},
    ],
)
@pytest.mark.parametrize("mask", [MASK, None])
def test_a_mask_function_that_is_no_window(overlay, mask):
    def run(model):
        embeds = model.get_input_embeddings()(IDS)
        made = transformers.masking_utils.create_causal_mask(
            model.config, embeds, mask, None, **overlay
        )
        return model(IDS, attention_mask=made).logits[REAL]

    assert_same(*twins("llama"), run)


def test_a_mask_that_was_written_to_is_the_mask():
    def run(model):
        embeds = model.get_input_embeddings()(IDS)
        made = transformers.masking_utils.create_causal_mask(model.config, embeds, MASK, None)
        made[:, :, :, -1] = 0
        return model(IDS, attention_mask=made).logits[REAL]

    assert_close(*map(run, twins("llama")))


def test_a_decoder_can_be_told_not_to_be_causal():
    ours, eager = twins("mistral")
    found, expected = (m(IDS, MASK, is_causal=False).logits[REAL] for m in (ours, eager))
    assert_close(found, expected)
    assert not torch.allclose(found, ours(IDS, MASK).logits[REAL], atol=0.01)


@pytest.mark.parametrize("is_causal", [True, False])
def test_with_no_mask_the_keywords_say_who_sees_whom(is_causal):
    q, k, v = torch.randn(3, 2, 4, 10, 16, generator=torch.Generator().manual_seed(0))
    ahead = torch.arange(10) - torch.arange(10)[:, None]
    shown = (ahead.abs() < 3) & ((ahead <= 0) | (not is_causal))
    attend = transformers.AttentionInterface()["ragged"]
    found, _ = attend(torch.nn.Module(), q, k, v, None, is_causal=is_causal, sliding_window=3)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, shown)
    assert_close(found, expected.transpose(1, 2))


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "llama4_text", "modernbert"])
def test_output_attentions(family):
    found, expected = (
        torch.stack(model(IDS, MASK, output_attentions=True).attentions).permute(1, 3, 0, 2, 4)
        for model in twins(family)
    )
    assert_close(found[REAL], expected[REAL])


@pytest.mark.parametrize("family", ["bert", "modernbert", "mistral"])
def test_padded_queries_give_the_hidden_states_in_the_padding(family):
    ragged.interop.transformers.register("ragged_everywhere", padded_queries=True)
    ours, eager = tiny(family, "ragged_everywhere"), tiny(family, "eager")
    mask = (torch.arange(10) < torch.tensor([[8], [9], [10], [10]])).long()
    assert_close(ours(IDS, mask).logits, eager(IDS, mask).logits)


def test_an_unknown_option_is_refused():
    with pytest.raises(ValueError, match="LlamaAttention passes score_mod="):
        tiny("llama")(IDS, score_mod=abs)


def test_sinks_that_vary_by_query_are_refused():
    with pytest.raises(ValueError, match="one sink for each head"):
        tiny("llama")(IDS, sinks=torch.zeros(4, 4, 10, 1))


@pytest.mark.parametrize(
    ("of_queries", "of_keys", "message"),
    [
        ([0, 5, 10, 20], None, "pass both"),
        ([0, 5, 10, 20], [0, 4, 10, 20], "must be equal"),
        ([0, 5, 10, 19], [0, 5, 10, 19], "from 0 to the number of tokens"),
        ([0, 10, 5, 20], [0, 10, 5, 20], "must rise"),
        ([0, 5, 15, 20], [0, 5, 15, 20], "span two rows"),
    ],
)
def test_wrong_offsets_are_refused(of_queries, of_keys, message):
    of_queries, of_keys = (a and torch.tensor(a) for a in (of_queries, of_keys))
    with pytest.raises(ValueError, match=message):
        tiny("llama")(IDS[:2], cu_seq_lens_q=of_queries, cu_seq_lens_k=of_keys)


def test_offsets_beside_a_mask_of_four_axes_are_refused():
    batch = packed(return_flash_attn_kwargs=True)
    with pytest.raises(ValueError, match="put the documents into the mask"):
        tiny("llama")(**batch, attention_mask=torch.zeros(1, 1, 20, 20))


def test_generate_batch_refuses():
    with pytest.raises(ValueError, match="ragged"):
        tiny("llama").generate_batch([[5, 6]], transformers.GenerationConfig(max_new_tokens=1))
