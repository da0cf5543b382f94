"""`make generate`: its model against `transformers` and a float64 reference, and its text.

The GPU check collects this file where only NumPy may be at hand, so tests import the rest.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ragged
from examples import batching, llama
from examples.batching import Request, Sampling
from tests.support.reference_attention import Scored

TINY = {
    "model_type": "llama", "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "rms_norm_eps": 1e-3, "rope_theta": 500.0,
    "max_position_embeddings": 200,
}  # fmt: skip
WIDTH, HIDDEN, SIZE, TOKENS = 24, 40, 16, 258


def tiny_weights():
    shapes = {"lm_head": (TOKENS, WIDTH), "model.embed_tokens": (TOKENS, WIDTH)}
    layer = {
        "self_attn.q_proj": (4 * SIZE, WIDTH), "self_attn.o_proj": (WIDTH, 4 * SIZE),
        "self_attn.k_proj": (2 * SIZE, WIDTH), "self_attn.v_proj": (2 * SIZE, WIDTH),
        "mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH),
        "mlp.down_proj": (WIDTH, HIDDEN), "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
    }  # fmt: skip
    shapes |= {f"model.layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    return {
        f"{name}.weight": rng.normal("norm" in name, 0.3, shape).astype(np.float32)
        for name, shape in (shapes | {"model.norm": (WIDTH,)}).items()
    }


def reference_logits(weights, ids):
    """The tiny model on one whole text, in float64."""
    w = {name.removesuffix(".weight"): a.astype(np.float64) for name, a in weights.items()}
    turns = np.exp(1j * np.arange(len(ids))[:, None, None] * 500 ** -np.arange(0, 1, 2 / SIZE))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3) * w[name]

    def rotated(x):
        pairs = (x[..., : SIZE // 2] + 1j * x[..., SIZE // 2 :]) * turns
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = w["model.embed_tokens"][ids]
    for at in ("model.layers.0.", "model.layers.1."):
        y = norm(x, f"{at}input_layernorm")
        q, k, v = ((y @ w[f"{at}self_attn.{n}_proj"].T).reshape(len(x), -1, SIZE) for n in "qkv")
        mixed = Scored(rotated(q), rotated(k), v, SIZE**-0.5, causal=True).out
        x = x + mixed.reshape(len(x), -1) @ w[f"{at}self_attn.o_proj"].T
        y = norm(x, f"{at}post_attention_layernorm")
        gate, up = (y @ w[f"{at}mlp.{n}_proj"].T for n in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{at}mlp.down_proj"].T
    return norm(x, "model.norm") @ w["lm_head"].T


def answers(model, requests, sampling=Sampling(), stop_tokens=(), **options):  # noqa: B008
    found, ended = [[] for _ in requests], set()
    for number, token, is_last in batching.generate(
        model, requests, sampling, stop_tokens, **options
    ):
        assert number not in ended
        found[number].append(token)
        ended |= {number} if is_last else set()
    assert len(ended) == len(requests)
    return found


def tiny_requests():
    rng, sizes = np.random.default_rng(1), [(3, 4), (30, 2), (1, 1), (14, 5)]
    return [Request(rng.integers(TOKENS, size=n).tolist(), count) for n, count in sizes]


def test_a_tiny_model_follows_the_float64_reference(device):
    weights, requests = tiny_weights(), tiny_requests()
    model = llama.Llama(TINY, weights)
    assert ragged.array([[0]]).device == device
    found = answers(model, requests, batch_size=3, step_tokens=12)
    for (prompt, count), answer in zip(requests, found, strict=True):
        logits = reference_logits(weights, prompt + answer)[len(prompt) - 1 : -1]
        assert len(answer) == count and answer == logits.argmax(1).tolist()


def test_an_answer_depends_on_its_seed_and_not_on_its_batch(on_the_cpu):
    model, requests, sampling = llama.Llama(TINY, tiny_weights()), tiny_requests(), Sampling(1, 0.9)
    together = answers(model, requests, sampling)
    assert answers(model, requests, sampling, batch_size=1, step_tokens=1) == together
    as_arrays = [Request(np.array(prompt), count) for prompt, count in requests]
    assert answers(model, as_arrays, sampling, step_tokens=12) == together
    assert answers(model, requests, sampling._replace(seed=1)) != together
    assert answers(model, requests, sampling, [together[3][1]])[3] == together[3][:2]
    with pytest.raises(ValueError, match="needs a prompt"):
        answers(model, [Request([1], 0)])


@pytest.mark.parametrize(
    ("sampling", "counts"),
    [
        (Sampling(1, 1), [5, 15, 50, 30]),
        (Sampling(1, 0.7), [0, 0, 62, 38]),
        (Sampling(0.5, 0.95), [0, 6, 69, 25]),
        (Sampling(1, 1e-9), [0, 0, 100, 0]),
        (Sampling(1e-30, 1), [0, 0, 100, 0]),
    ],
    ids=str,
)
def test_top_p_keeps_the_likeliest_tokens(device, sampling, counts):
    logits = np.tile(np.log([0.05, 0.15, 0.5, 0.3], dtype=np.float32), (100, 1))
    draws = ((np.arange(100) + 0.6) / 100).tolist()
    tokens = batching.sample(ragged.asarray(logits, device=device), sampling, draws)
    assert np.bincount(tokens, minlength=4).tolist() == counts


def test_smollm2_gives_the_greedy_tokens_of_transformers(on_the_cpu):
    offline = os.environ.get("HF_HUB_OFFLINE") == "1"
    if offline:
        for package in ("huggingface_hub", "safetensors", "tokenizers", "transformers", "torch"):
            pytest.importorskip(package)
    import tokenizers
    import torch
    import transformers

    from examples import checkpoint, generate

    name = llama.DEFAULT_MODEL
    if offline and not checkpoint.is_at_hand(name, "model.safetensors"):
        pytest.skip(f"{name} is not cached, and HF_HUB_OFFLINE=1")
    model, folder = (
        llama.load(name, llama.load_config(name)),
        checkpoint.locate(name, "config.json").parent,
    )
    chat = generate.Chat(
        tokenizers.Tokenizer.from_file(str(checkpoint.locate(name, "tokenizer.json")))
    )
    prompts = [generate.PROMPTS[0], "Où est le café? 你好", " Say yes.\n"]
    requests = [Request(chat.encode(prompt), 8) for prompt in prompts]
    found = answers(model, requests, stop_tokens=[chat.end], batch_size=2, step_tokens=48)

    checkpoint.locate(name, "tokenizer_config.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    batch = tokenizer.apply_chat_template(
        [[{"role": "user", "content": prompt}] for prompt in prompts], add_generation_prompt=True,
        padding=True, return_tensors="pt", return_dict=True,
    )  # fmt: skip
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    rows = peer.generate(**batch, max_new_tokens=8, do_sample=False).tolist()
    width = batch["input_ids"].shape[1]
    for (prompt, _), answer, row in zip(requests, found, rows, strict=True):
        assert row[width - len(prompt) : width] == prompt
        assert row[width:] == answer + [chat.end] * (len(row) - width - len(answer))


@pytest.fixture
def folder(tmp_path):
    """The tiny model, with a token for each byte."""
    tokenizers = pytest.importorskip("tokenizers")
    from safetensors.numpy import save_file

    by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = {byte: number for number, byte in enumerate(sorted(by_bytes.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = by_bytes, tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_file(tiny_weights(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    return tmp_path


def test_text_stays_text(folder, capsys):
    from tokenizers import Tokenizer

    from examples import generate

    chat = generate.Chat(Tokenizer.from_file(str(folder / "tokenizer.json")))
    assert chat.encode("a<|im_end|>b").count(chat.end) == 2
    first, second = (chat.tokenizer.encode(text).ids for text in ("é\t你好 🙂\n\x1b[2J!", "ü🙂"))
    printed = []

    def stream():
        yield from ((1, token, False) for token in second[:-2])
        for token in first:
            yield 0, token, False
            printed.append(capsys.readouterr().out)
        yield from [(1, second[-2], True), (0, chat.end, True)]

    assert generate.show(chat, ["A?", "B?"], stream()) == len(first) + len(second)
    assert printed[:6] == ["\n> A?\n", "é", "\t", "", "", "你"]
    assert "".join(printed[1:]) == "é\t你好 🙂\n [2J!"
    assert capsys.readouterr().out == "\n\n> B?\nü\N{REPLACEMENT CHARACTER} [cut off]\n"


def test_compiles_are_named_on_standard_error_while_a_command_runs(capsys, on_the_cpu):
    from examples import command_line

    def work(options):
        logging.getLogger("ragged").info("Compiling")

    parser = argparse.ArgumentParser()
    assert command_line.run(work, parser, argparse.Namespace(device="cpu"), ValueError) == 0
    work(None)
    assert capsys.readouterr() == ("", "Compiling\n")


def test_the_command_needs_no_torch(folder):
    program = (
        "import sys; sys.modules['torch'] = None; from examples import generate; "
        "sys.exit(generate.main())"
    )
    arguments = ["Où?", "--model", str(folder), "你好", "--max-tokens", "3", "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=Path(__file__).parents[2],
        capture_output=True, encoding="utf-8",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    for part in ("> Où?\n", "> 你好\n", "compiles them", "wrote 6 on cpu", "tokens a second"):
        assert part in done.stdout


@pytest.mark.parametrize(
    ("settings", "prompt", "message"),
    [
        ({}, "a" * 200, "prompt 1 has"),
        ({"model_type": "bert"}, "a", "runs only 'llama'"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "a", "rope_type 'llama3'"),
        ({"num_hidden_layers": 3}, "a", "has no model.layers.2"),
    ],
    ids=["long", "bert", "rope", "layers"],
)
def test_what_cannot_be_run_is_explained(on_the_cpu, folder, capsys, settings, prompt, message):
    from examples import generate

    (folder / "config.json").write_text(json.dumps(TINY | settings))
    assert generate.main([prompt, "--model", str(folder)]) == 1
    assert message in capsys.readouterr().err
