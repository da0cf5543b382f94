"""Train a small language model on the paragraphs of a text, with no framework and no padding."""

import argparse
import math
import sys
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import ragged
from examples import adamw, command_line, language_model, pictures, training
from examples.command_line import positive, say, valid_text
from examples.language_model import Config, Weights
from ragged import RaggedArray

_HELD_OUT_SHARE, _MOST_HELD_OUT, _EVALUATIONS = 0.05, 128, 10
_SAMPLE_BYTES = 200


def _parser() -> argparse.ArgumentParser:
    parser = command_line.parser_for_a_text("examples.train", __doc__)
    add = parser.add_argument
    add("--steps", type=positive, default=700, help="updates (default: %(default)s)")
    add(
        "--batch-size",
        type=positive,
        default=training.BATCH_SIZE,
        help="paragraphs (default: %(default)s)",
    )
    add("--plot", type=Path, default="loss.png", help="the loss curve (default: %(default)s)")
    add("-p", "--prompt", action="append", type=valid_text, help="text to go on; may be repeated")
    return parser


def _save_curve(path: Path, losses: Sequence[float], held_out: dict[int, float]) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.7, label="training batch")
    if held_out:
        axes.plot(list(held_out), list(held_out.values()), "o-", label="held-out paragraphs")
    axes.set(xlabel="step", ylabel="loss (nats per byte)", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    pictures.save(figure, path)
    say(f"Saved the loss curve to {path}.")


def _fit(
    weights: Weights, config: Config, texts: RaggedArray, options: argparse.Namespace
) -> tuple[list[float], dict[int, float]]:
    """Each step's loss, and by step some of the held-out paragraphs."""
    texts = texts[np.random.default_rng(0).permutation(len(texts))]
    unseen = min(int(len(texts) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    stream = training.shuffled_batches(texts[unseen:], options.batch_size, seed=0)
    say("Loading the kernels (the first run compiles them) ...")
    ragged.grad(language_model.total_loss)(weights, config, texts[:1])
    trainer, losses, held_out = training.Trainer(weights, config), [], {}
    start, tokens, padded = time.perf_counter(), 0, 0
    with tqdm(range(1, options.steps + 1), f"Training on {texts.device}", unit=" steps") as bar:
        for step, batch in zip(bar, stream, strict=False):
            losses.append(
                float(trainer.step(batch, training.learning_rate(step - 1, options.steps)))
            )
            tokens, padded = tokens + batch.size, padded + len(batch) * batch.max_length
            bar.set_postfix_str(f"loss {np.mean(losses[-20:]):.2f}", refresh=False)
            if unseen and (options.steps - step) % math.ceil(options.steps / _EVALUATIONS) == 0:
                held_out[step] = training.mean_loss(weights, config, texts[:unseen])
    say(
        f"Trained on {tokens:,} tokens in {time.perf_counter() - start:.0f} s. Padded batches "
        f"would hold {padded / tokens:.1f} times as many."
    )
    last = f"; {held_out[options.steps]:.2f} on {unseen} held-out paragraphs" if unseen else ""
    say(f"Loss per byte: {losses[0]:.2f} at first, {np.mean(losses[-20:]):.2f} now{last}.")
    return losses, held_out


def _train(options: argparse.Namespace) -> None:
    pictures.check_can_save(options.plot)
    texts, config = command_line.read_paragraphs(options), Config()
    weights = language_model.initial_weights(config, seed=0)
    count = sum(weight.size for weight in adamw.leaves(weights))
    say(f"The model has {count:,} weights, {config.layers} layers and a window of {config.window}.")
    _save_curve(options.plot, *_fit(weights, config, training.tokenize(texts), options))
    prompts = options.prompt or (["The ", "A class ", "If "] if options.file is None else [""] * 3)
    say()
    say("Samples:")
    for sample in language_model.complete(weights, config, prompts, _SAMPLE_BYTES, seed=0):
        for line in textwrap.wrap(sample, 100, initial_indent="- ", subsequent_indent="  "):
            say(line)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    return command_line.run(_train, parser, parser.parse_args(arguments), pictures.PictureError)


if __name__ == "__main__":
    sys.exit(main())
