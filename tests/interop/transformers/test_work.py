"""Counts of what reaches the kernels, and of what is done once for a forward pass."""

import numpy as np
import pytest

from tests.interop.transformers.support import (
    DOCUMENTS,
    IDS,
    MASK,
    assert_close,
    assert_same,
    generated,
    packed,
    tiny,
    torch,
    transformers,
    twins,
)

LENGTHS = MASK.sum(1).tolist()


def lengths(calls):
    return [(q.lengths.tolist(), k.lengths.tolist()) for q, k, _ in calls]


@pytest.fixture
def reads(monkeypatch):
    """Each call that would wait for a GPU."""
    seen = []
    for name in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__index__"):

        def counted(self, *args, name=name, method=getattr(torch.Tensor, name)):  # noqa: B008
            seen.append(name)
            return method(self, *args)

        monkeypatch.setattr(torch.Tensor, name, counted)
    return seen


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "roberta"])
def test_no_padding_reaches_the_kernel(family, calls):
    tiny(family)(IDS, attention_mask=MASK)
    assert lengths(calls) == [(LENGTHS, LENGTHS)] * 2
    assert all(options.get("mask") is options.get("bias") is None for _, _, options in calls)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_no_padded_source_reaches_the_kernel(family, calls):
    tiny(family)(IDS, attention_mask=MASK, decoder_input_ids=IDS)
    encoder, cross = calls[:2], calls[3::2]
    assert lengths(encoder) == [(LENGTHS, LENGTHS)] * 2
    assert lengths(cross) == [([10] * 4, LENGTHS)] * 2


@pytest.mark.parametrize("use_cache", [False, True])
def test_each_document_is_an_item_and_a_window_is_no_mask(use_cache, calls):
    tiny("mistral")(**packed(), use_cache=use_cache)
    sizes = [len(document) for document in DOCUMENTS]
    assert lengths(calls) == [(sizes, sizes)] * 2
    assert all(options["window"] == (3, 0) and "mask" not in options for _, _, options in calls)


def test_each_chunk_is_an_item(calls):
    tiny("llama4_text")(IDS[:2], attention_mask=MASK[:2])
    assert lengths(calls)[0] == ([4, 2, 4, 3], [4, 2, 4, 3])


@pytest.mark.parametrize("is_static", [False, True])
def test_a_step_reads_the_real_keys_of_the_cache_in_place(is_static, calls):
    model, rows = tiny("llama"), [1, 3]
    static = transformers.StaticCache(model.config, max_cache_len=50)
    cache = static if is_static else transformers.DynamicCache(config=model.config)
    generated(model, IDS[rows], MASK[rows], 2, cache=cache)
    assert lengths(calls[:2]) == [([7, 10], [7, 10])] * 2
    for (q, k, options), layer in zip(calls[2:], cache.layers, strict=True):
        assert k.values.data_ptr() == layer.keys.data_ptr() and options["mask"] is None
        assert k.lengths[q.lengths > 0].tolist() == np.repeat([8, 11], 2).tolist()


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_the_lengths_are_read_once_however_many_layers(family, reads, calls):
    counts = []
    for layers in (1, 3):
        model = tiny(family, num_hidden_layers=layers)
        reads.clear()
        model(IDS, attention_mask=MASK)
        assert reads == ["cpu"]
        model(**packed())
        model(**packed(return_flash_attn_kwargs=True))
        if family == "llama":
            generated(model, IDS, MASK, 2)
        counts.append(len(reads))
    assert counts[0] == counts[1]
    assert calls[-1][0].shape[1] is calls[-2][0].shape[1]  # So its offsets are uploaded once.


@pytest.mark.usefixtures("with_torch")
def test_on_each_device(device):
    """On the simulator, torch's CPU build pretends, and attention runs in the CUDA kernels."""
    where = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
    ours, eager = twins("llama", num_hidden_layers=1)
    ours.to(where)
    ids, mask = IDS.to(where), MASK.to(where)
    assert_same(
        ours, eager, lambda model: model(ids, mask).logits.cpu()[MASK.bool()],
        lambda model: model(IDS, MASK).logits[MASK.bool()],
    )  # fmt: skip
    found = generated(ours, ids[1::2], mask[1::2], 2).cpu()
    assert_close(found, generated(eager, IDS[1::2], MASK[1::2], 2))
