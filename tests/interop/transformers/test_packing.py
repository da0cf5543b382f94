"""Packed input is honoured or refused, and nothing else is taken for it."""

import concurrent.futures

import pytest

from tests.interop.transformers.support import (
    IDS,
    MASK,
    assert_close,
    generated,
    one_by_one,
    packed,
    tiny,
    torch,
    transformers,
    twins,
)

ROW = IDS[:1, :6]
RESTARTING = torch.tensor([[0, 1, 2, 0, 1, 2]])
OFFSETS = {"return_flash_attn_kwargs": True, "return_seq_idx": True}
OFFSETS_ALONE = OFFSETS | {"return_position_ids": False}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("t5", {}, "which source belongs to which target"),
        ("lfm2", {}, "layers other than attention"),
        ("lfm2", OFFSETS, "layers other than attention"),
        ("bart", {}, "would count positions on"),
        ("bart", OFFSETS, "would count positions on"),
        ("mvp", {}, "head drops position_ids"),  # Two models above the one that makes the mask.
        ("deepseek_v32", {}, "a mask of its own"),
        ("layoutlm", {}, "a mask of its own"),
        ("layoutlm", OFFSETS_ALONE, "put the documents into the mask"),
        ("convbert", {}, "a mask of its own"),  # A 2-D one, of ones.
        ("gpt_neox_japanese", OFFSETS_ALONE, "where the documents start"),
        ("llama", {"return_seq_idx": True, "return_position_ids": False}, "where the documents"),
    ],
)
def test_packing_that_a_model_cannot_follow_is_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        tiny(family)(**packed(**options))


def test_positions_that_a_head_drops_are_refused_too():
    config = tiny("bart").config
    with pytest.raises(ValueError, match="would count positions on"):
        transformers.BartForCausalLM(config)(**packed())


@pytest.mark.parametrize("family", ["deepseek_v32", "layoutlm", "convbert", "lfm2", "llama"])
def test_positions_that_restart_beside_a_mask_are_no_packing(family):
    positions = (MASK.cumsum(1) - 1) * MASK
    positions[3, 5:] -= 5
    batch = {"attention_mask": MASK, "position_ids": positions}
    assert_close(*(model(IDS, **batch)[0][MASK.bool()] for model in twins(family)))


@pytest.mark.parametrize("mask", [torch.ones(1, 6), torch.zeros(1, 1, 6, 6)])
def test_the_callers_mask_may_let_documents_see_each_other(mask):
    assert_close(*(model(ROW, mask, RESTARTING).logits for model in twins("llama")))


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("positions", [[4, 4, 5, 5, 6, 6], [4, 5, 6, 4, 5, 6]])
def test_tokens_after_a_cache_go_on_with_it(positions, is_static):
    def run(model):
        static = transformers.StaticCache(model.config, max_cache_len=12)
        cache = static if is_static else transformers.DynamicCache()
        model(IDS[1:2, :4], cache=cache)
        return model(ROW, position_ids=torch.tensor([positions]), cache=cache).logits

    assert_close(*map(run, twins("llama")))


def test_positions_that_repeat_are_one_sequence_or_refused():
    ours, eager = twins("llama")
    tree, pairs = torch.tensor([[[0, 1, 1, 2, 2, 2]], [[0, 0, 1, 1, 2, 2]]])
    assert_close(*(model(ROW, position_ids=tree).logits for model in (ours, eager)))
    with pytest.raises(ValueError, match="also repeat or fall"):
        ours(ROW, position_ids=pairs)
    batch = {"position_ids": pairs, "use_cache": False}  # Now `transformers` cuts it up itself.
    assert_close(ours(ROW, **batch).logits, eager(ROW, **batch).logits)


def test_multimodal_rotary():
    ours, eager = twins("qwen2_vl_text")
    batch = packed()
    ids, positions = batch["input_ids"], batch["position_ids"]
    for given in (positions, positions.expand(4, 1, -1)):
        assert_close(ours(ids, position_ids=given)[0], one_by_one(eager))
    grid = torch.tensor([[[0, 0, 0, 0, 2, 3]], [[0, 0, 1, 1, 2, 3]], [[0, 1, 0, 1, 2, 3]]])
    assert_close(*(model(ROW, position_ids=grid)[0] for model in (ours, eager)))


class _Around(torch.nn.Module):
    """Takes positions of its own, by name or among its keywords."""

    def __init__(self, run):
        super().__init__()
        self.run = run

    def forward(self, position_ids=None, **kwargs):
        return self.run()


class _AroundWithKeywords(_Around):
    def forward(self, **kwargs):
        return self.run()


@pytest.mark.parametrize("kind", [_Around, _AroundWithKeywords])
def test_the_positions_of_a_module_around_the_model_are_not_the_models(kind):
    def results(t5, bert, llama):
        steps = generated(llama, ROW, torch.ones_like(ROW), 1, cache_implementation="static")
        return t5.encoder(ROW)[0], bert.bert(ROW)[0], steps

    ours, eager = zip(*map(twins, ("t5", "bert", "llama")), strict=True)
    found = kind(lambda: results(*ours))(position_ids=RESTARTING)
    for a, b in zip(found, results(*eager), strict=True):
        assert_close(a, b)


def test_a_model_inside_another_and_one_in_another_thread_have_their_own_positions():
    (ours, eager), (inner, inner_eager) = twins("llama"), twins("bert")
    found = []

    def meanwhile(*_):
        found.append(inner(ROW).logits)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            found.append(pool.submit(inner, ROW).result().logits)

    ours.model.embed_tokens.register_forward_hook(meanwhile)
    logits = ours.forward(ROW, None, RESTARTING).logits  # As PEFT calls it.
    assert_close(logits, one_by_one(eager, ROW.view(2, 3)))
    assert_close(torch.cat(found), inner_eager(ROW).logits.expand(2, -1, -1))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints_keep_the_documents_of_their_own_pass(use_reentrant):
    ours, eager = twins("gpt_bigcode", attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    ours.train().activation_checkpointing_enable({"use_reentrant": use_reentrant})
    with torch.enable_grad():
        first = ours(ROW, position_ids=RESTARTING).logits
        (first + ours(ROW).logits).square().sum().backward()
        (one_by_one(eager, ROW.view(2, 3)) + eager(ROW).logits).square().sum().backward()
    assert_close(*(model.lm_head.weight.grad for model in (ours, eager)))


def test_a_graph_refuses_too():
    torch._dynamo.reset()
    model = torch.compile(tiny("layoutlm", num_hidden_layers=1), fullgraph=True, backend="eager")
    model(ROW, position_ids=torch.arange(6)[None])
    with pytest.raises(RuntimeError, match="a mask of its own"):
        model(ROW, position_ids=RESTARTING)


def test_a_graph_break_loses_no_positions():
    ours, eager = twins("gpt_bigcode", num_hidden_layers=1)  # Its layers get none.
    ours.transformer.wte.forward = torch.compiler.disable(ours.transformer.wte.forward)
    torch._dynamo.reset()
    found = torch.compile(ours, backend="eager")(ROW, position_ids=RESTARTING).logits
    assert_close(found, one_by_one(eager, ROW.view(2, 3)))
