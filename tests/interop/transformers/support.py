"""Tiny random models, each beside a twin that has eager attention."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = 99
# Weights are large enough that a wrong mask shows.
_COMMON = {
    "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
    "vocab_size": WORDS, "initializer_range": 0.15, "pad_token_id": 1, "bos_token_id": 0,
    "eos_token_id": 2,
}  # fmt: skip
_GQA = _COMMON | {"num_key_value_heads": 2, "head_dim": 16}
_MIXED = _GQA | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1, "experts_implementation": "eager"}
_PAIRED = {
    "d_model": 64, "vocab_size": WORDS, "init_std": 0.15, "pad_token_id": 1, "bos_token_id": 0,
    "eos_token_id": 2, "decoder_start_token_id": 0,
    **{f"{side}_{name}": n for side in ("encoder", "decoder")
       for name, n in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 32))},
}  # fmt: skip
_LATENT = _COMMON | {
    "num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8, "v_head_dim": 8,
}  # fmt: skip
DECODERS = {
    "llama": _GQA,
    "gpt2": _COMMON,
    "mistral": _GQA | {"sliding_window": 4},
    "gemma2": _MIXED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gemma3_text": _MIXED,
    "gpt_oss": _MIXED | _EXPERTS,  # Sinks.
    "llama4_text": _GQA | _EXPERTS | {"attention_chunk_size": 4, "intermediate_size_mlp": 32},
    "deepseek_v3": _LATENT,  # MLA, whose values are narrower than its keys.
    "doge": _GQA,  # It computes a bias from its mask.
    "gpt_neox_japanese": _COMMON,  # It attends by itself.
}  # fmt: skip
ENCODERS = {
    "bert": _COMMON,
    "roberta": _COMMON,
    "modernbert": _COMMON | {"local_attention": 4, "cls_token_id": 3, "sep_token_id": 4},
}
ENCODER_DECODERS = {
    "t5": {
        "d_model": 64, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 4,
        "vocab_size": WORDS, "decoder_start_token_id": 0,
    },
    "bart": _PAIRED,
}  # fmt: skip
OTHERS = {
    "whisper": _PAIRED | {"num_mel_bins": 4, "max_source_positions": 10},
    "vit": _COMMON | {"image_size": 8, "patch_size": 4},
    "qwen2_vl_text": _GQA | {"rope_parameters": {"mrope_section": [2, 3, 3], "rope_theta": 1e4}},
}
_MORE_DECODERS = {
    "lfm2": _GQA | {"layer_types": ["conv", "full_attention"]},
    "deepseek_v32": _LATENT | {"index_topk": 4, "index_head_dim": 16, "index_n_heads": 4},
    "gpt_bigcode": _COMMON,
}
_MORE_ENCODERS = {"layoutlm": _COMMON, "convbert": _COMMON | {"embedding_size": 64}}
_KINDS = [
    (DECODERS | _MORE_DECODERS, transformers.AutoModelForCausalLM),
    (ENCODERS | _MORE_ENCODERS, transformers.AutoModelForMaskedLM),
    (ENCODER_DECODERS | {"mvp": _PAIRED}, transformers.AutoModelForSeq2SeqLM),
    (OTHERS, transformers.AutoModel),
]

IDS = torch.randint(5, WORDS, (4, 10), generator=torch.Generator().manual_seed(0))
# Padding on the right, on the left, in the middle, and none.
MASK = torch.tensor([[1] * 6 + [0] * 4, [0] * 3 + [1] * 7, [1] * 4 + [0, 0] + [1] * 4, [1] * 10])
DOCUMENTS = [IDS[0, :3], IDS[1, :1], IDS[2], IDS[3, :6]]


def tiny(family, attention="ragged", **changes):
    settings, kind = next((table[family], kind) for table, kind in _KINDS if family in table)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings) | changes)
    torch.manual_seed(0)
    return kind.from_config(config, attn_implementation=attention).eval()


def twins(family, **changes):
    return tiny(family, **changes), tiny(family, "eager", **changes)


def packed(documents=DOCUMENTS, **options):
    collate = transformers.DataCollatorWithFlattening(**options)
    return collate([{"input_ids": document} for document in documents])


def one_by_one(model, documents=DOCUMENTS):
    return torch.cat([model(input_ids=document[None])[0] for document in documents], 1)


def generated(model, ids, mask, steps=4, **options):
    """The logits of each step."""
    result = model.generate(
        ids, attention_mask=mask, max_new_tokens=steps, min_new_tokens=steps, do_sample=False,
        output_logits=True, return_dict_in_generate=True, **options,
    )  # fmt: skip
    return torch.stack(result.logits)


def assert_close(found, expected, tolerance=1e-4):
    """Relative to the largest entry."""
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


def gradient(model, result):
    """Of a fixed random projection of `result`, for all weights in one vector."""
    direction = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    model.zero_grad()
    (result * direction).sum().backward()
    weights = list(model.parameters())
    return torch.cat([(w * 0 if w.grad is None else w.grad).flatten() for w in weights]).cpu()


def assert_same(ours, eager, run, run_eager=None):
    """Both the results and their gradients."""
    found, expected = run(ours), (run_eager or run)(eager)
    assert_close(found, expected)
    assert_close(gradient(ours, found), gradient(eager, expected))
