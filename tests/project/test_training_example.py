"""The language model against padded PyTorch, and its command line.

The GPU check collects this file where only NumPy may be at hand, so tests import the rest.
"""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ragged
from examples import adamw, language_model, paragraphs
from examples.language_model import BOUNDARY, Config
from tests import gpusim
from tests.support import device_name, host

SMALL = Config(width=32, layers=2, heads=2, window=5)
TEXTS = ["tea is hot", "é", "snow is cold, and cats purr"]


@pytest.fixture
def training(monkeypatch):
    from examples import training

    monkeypatch.setattr(ragged._buffers.devices, "_default", "cpu")
    return training


@pytest.mark.parametrize("threads", [1, 2])
def test_the_first_ten_losses_are_those_of_padded_pytorch(training, threads, monkeypatch):
    from benchmarks.peers import padded_language_model as padded

    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    config, texts = Config(), training.tokenize(paragraphs.python_manual().paragraphs)
    weights = language_model.initial_weights(config, seed=0)
    theirs, ours = padded.Trainer(weights, config), training.Trainer(weights, config)
    losses = [
        (
            ours.step(batch, rate),
            theirs.step([padded.pad(a, config) for a in (batch[:1], batch[1:])], rate),
        )
        for step, batch in enumerate(itertools.islice(training.shuffled_batches(texts, 4, 0), 10))
        for rate in [training.learning_rate(step, 700)]
    ]
    found, expected = np.array(losses).T
    np.testing.assert_allclose(found, expected, rtol=2e-5)
    assert found[-1] < found[0] - 0.3


@pytest.mark.cuda
def test_steps_on_cuda_match_those_on_the_cpu_and_do_not_wait(training):
    found = {}
    for device in ("cpu", "cuda"):
        ragged.set_default_device(device)
        weights, texts = language_model.initial_weights(SMALL, 0), training.tokenize(TEXTS)
        trainer = training.Trainer(weights, SMALL)
        with gpusim.measure() as counts:
            losses = [trainer.step(texts, 0.01) for _ in range(3)]
        assert counts.waits == 0
        assert {device_name(a) for a in (*losses, *adamw.leaves(weights))} == {texts.device}
        found[device] = [host(loss) for loss in losses]
    np.testing.assert_allclose(found["cuda"], found["cpu"], rtol=2e-5)
    assert found["cuda"][2] < found["cuda"][0] - 0.1


def test_a_token_sees_only_its_window_of_its_own_text(training):
    weights, tokens = language_model.initial_weights(SMALL, 0), training.tokenize(TEXTS)
    before = language_model.logits(weights, SMALL, tokens)
    tokens[2, 3] += 1
    changed = (language_model.logits(weights, SMALL, tokens) != before).any(axis=2)
    assert changed.positions()[changed].tolist() == [[], [], list(range(3, 3 + 2 * 4 + 1))]


def test_every_byte_of_a_long_paragraph_is_predicted_once(training):
    for size in (1022, 1023, 3000):
        pieces = training.tokenize(["x" * size])
        assert pieces.max_length <= 1024
        assert pieces[:, 1:].values.tolist() == [ord("x")] * size + [BOUNDARY]


@pytest.fixture
def train(capsys, monkeypatch, tmp_path):
    """Runs the command on a text, and returns its status, output and error output."""
    from examples.train import main

    monkeypatch.setattr(ragged._buffers.devices, "_default", "cpu")
    monkeypatch.chdir(tmp_path)

    def run(data, *arguments):
        Path("text.txt").write_bytes(data)
        return main(["text.txt", *arguments]), *capsys.readouterr()

    return run


def test_the_command_learns_a_text_and_shows_it(train):
    text = "Le thé est chaud."
    status, out, err = train(text.encode("utf-16"), "--steps", "60", "-p", "Le t")
    assert status == 0
    assert "Training on cpu" in err and "60/60" in err
    assert f"\n- {text}\n" in out
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_longer_text_has_held_out_paragraphs(train):
    text = "\n\n".join(f"number {n}" for n in range(40))
    status, out, _ = train(text.encode(), "--steps", "2", "--plot", "curve.svg")
    assert status == 0 and "on 2 held-out paragraphs" in out
    assert "held-out" in Path("curve.svg").read_text()


@pytest.mark.parametrize("plot", ["absent/loss.png", "text.txt", "text.txt/loss.png", "loss"])
def test_a_picture_that_cannot_be_saved_is_refused_before_training(train, plot):
    status, _, err = train(b"tea", "--plot", plot)
    assert status == 1 and f"cannot save {plot}" in err and "Training" not in err
    assert Path("text.txt").read_bytes() == b"tea"


def test_an_empty_text_is_refused(train):
    status, _, err = train(b" \n")
    assert status == 1 and "it has no text" in err


def test_the_example_imports_no_framework():
    code = "import sys, examples.train; print(*sys.modules)"
    root = Path(__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert "ragged" in loaded and not {"torch", "jax"} & set(loaded)
