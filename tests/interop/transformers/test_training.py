"""`Trainer`, autocast, checkpointing and `torch.compile`."""

import pytest

from tests.interop.transformers.support import (
    DOCUMENTS,
    IDS,
    MASK,
    assert_close,
    assert_same,
    gradient,
    one_by_one,
    packed,
    tiny,
    torch,
    transformers,
    twins,
)

REAL = MASK.bool()


def compiled(model, backend="eager"):
    torch._dynamo.reset()
    return torch.compile(model, fullgraph=True, backend=backend)


def test_trainer_on_packed_batches_takes_the_steps_of_padded_ones(tmp_path):
    pytest.importorskip("accelerate")

    def padded(samples):
        rows = [sample["input_ids"] for sample in samples]
        labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        return {"input_ids": labels.clamp(0), "attention_mask": labels >= 0, "labels": labels}

    def change(model, collate):
        before = torch.nn.utils.parameters_to_vector(model.parameters())
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=2, per_device_train_batch_size=4, optim="sgd", learning_rate=0.1,
            use_cpu=True, save_strategy="no", disable_tqdm=True,
        )  # fmt: skip
        data = [{"input_ids": document} for document in DOCUMENTS]
        transformers.Trainer(model, arguments, collate, data).train()
        return torch.nn.utils.parameters_to_vector(model.parameters()) - before

    found = change(tiny("llama"), transformers.DataCollatorWithFlattening())
    assert_close(found, change(tiny("llama", "eager"), padded))


def test_autocast():
    ours, eager = twins("llama")
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(IDS, MASK).logits[REAL]
    expected = eager(IDS, MASK).logits[REAL]
    assert found.dtype == torch.bfloat16
    assert_close(found, expected, 0.05)
    assert_close(gradient(ours, found), gradient(eager, expected), 0.05)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_checkpointing_replays_dropout(family, use_reentrant):
    is_t5 = family == "t5"
    model = tiny(family, **{"dropout_rate" if is_t5 else "attention_dropout": 0.3}).train()
    targets = {"decoder_input_ids": IDS} if is_t5 else {}

    def step(seed):
        torch.manual_seed(seed)
        return gradient(model, model(IDS, MASK, use_cache=False, **targets).logits)

    expected = step(0)
    assert not torch.allclose(step(1), expected, atol=0.01)
    model.activation_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_close(step(0), expected)


def test_one_graph_with_checkpoints_serves_any_packing():
    ours, eager = twins("gpt2", num_hidden_layers=1, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    ours.train().activation_checkpointing_enable()
    ours.disable_input_require_grads()  # Dynamo cannot trace that hook.
    ours = compiled(ours, "aot_eager")
    for documents in (DOCUMENTS, [IDS[0], IDS[1]]):
        batch = packed(documents)
        del batch["labels"]  # GPT-2's loss logs a warning, which breaks a graph.
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same(
                ours, eager, lambda model: model(**batch, use_cache=False).logits,  # noqa: B023
                lambda model: one_by_one(model, documents),  # noqa: B023
            )  # fmt: skip


@torch.no_grad()
def test_compiled_padding_with_a_window_and_holes():
    ours, eager = twins("mistral", num_hidden_layers=1)
    assert_close(compiled(ours)(IDS, MASK).logits[REAL], eager(IDS, MASK).logits[REAL])


@torch.no_grad()
def test_compiled_packing_where_the_layers_get_no_positions():
    ours, eager = twins("modernbert", num_hidden_layers=1)
    assert_close(compiled(ours)(**packed()).logits, one_by_one(eager))


@torch.no_grad()
def test_compiled_position_bias():
    ours, eager = (model.encoder for model in twins("t5", num_layers=1))
    assert_close(compiled(ours)(IDS, MASK)[0][REAL], eager(IDS, MASK)[0][REAL])


@torch.no_grad()
def test_one_graph_takes_every_step_over_a_static_cache():
    ours, eager = twins("llama", num_hidden_layers=1)
    ids, mask = IDS[1:], MASK[1:]
    cache, step = transformers.StaticCache(ours.config, max_cache_len=16), compiled(ours)
    ours(ids[:, :7], mask[:, :7], cache=cache)
    expected = eager(ids, mask).logits
    for at in (7, 8, 9):
        inputs = ours.prepare_inputs_for_generation(
            ids[:, : at + 1], next_sequence_length=1, cache=cache, attention_mask=mask[:, : at + 1]
        )
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(step(**inputs).logits[:, 0], expected[:, at])
