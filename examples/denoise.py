"""Train a tiny neighborhood-attention denoiser on photographs of different sizes, in one batch."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage import data, transform
from tqdm import trange

import ragged
from examples import adamw, command_line, pictures
from examples.command_line import positive, say
from ragged import RaggedArray, nn

PHOTOGRAPHS = ("astronaut", "coffee", "rocket", "chelsea")  # The last is held out.
NOISE = 0.1
_WIDTH, _HEADS, _WINDOWS, _RATE = 16, 2, (3, 7, 3), 0.02


def load(shrink: int) -> RaggedArray:
    """(B, H*, W*, 3), from 0 to 1."""
    photographs = (getattr(data, name)() / 255 for name in PHOTOGRAPHS)
    small = [transform.rescale(a, 1 / shrink, channel_axis=2) for a in photographs]
    return ragged.array(small, np.float32, device=ragged.default_device())


def with_noise(images: RaggedArray, rng: Any) -> RaggedArray:
    noise = rng.standard_normal(images.values.shape, np.float32) * NOISE
    noisy: RaggedArray = images + images.with_values(ragged.asarray(noise, device=images.device))
    return noisy


def initial_weights(rng: Any) -> dict[str, Any]:
    def matrix(rows: int, columns: int, gain: float = 1.0) -> Any:
        values = rng.normal(0, gain / columns**0.5, (rows, columns))
        return ragged.asarray(values, np.float32, device=ragged.default_device())

    layers = [{"qkv": matrix(3 * _WIDTH, _WIDTH), "mix": matrix(_WIDTH, _WIDTH)} for _ in _WINDOWS]
    first = {"in": matrix(_WIDTH, 3, 4), "in_bias": matrix(1, _WIDTH)[0]}
    return first | {"layers": layers, "out": matrix(3, _WIDTH, 0.01)}


def denoise(weights: dict[str, Any], noisy: RaggedArray) -> Any:
    x = nn.gelu(nn.linear(noisy - 0.5, weights["in"], weights["in_bias"]))
    for layer, window in zip(weights["layers"], _WINDOWS, strict=True):
        qkv = nn.linear(x, layer["qkv"]).reshape(*x.shape[:3], 3, _HEADS, -1)
        q, k, v = (qkv[:, :, :, n] for n in range(3))
        mixed = ragged.neighborhood_attention(q, k, v, window)
        x = x + nn.linear(mixed.reshape(x.shape), layer["mix"])
    return noisy + nn.linear(x, weights["out"])


def psnr(images: RaggedArray, clean: RaggedArray) -> list[float]:
    errors = ((images - clean) ** 2).mean(axis=(1, 2, 3))
    return list((-10 * ragged.log10(errors)).tolist())


def train(clean: RaggedArray, steps: int, rng: Any) -> dict[str, Any]:
    weights = initial_weights(rng)
    optimizer = adamw.AdamW(weights)
    gradient = ragged.grad(lambda w, noisy: ((denoise(w, noisy) - clean) ** 2).mean())
    for step in trange(steps, desc=f"Training on {clean.device}", unit=" steps"):
        rate = _RATE * min((step + 1) / 10, 1, 2 * (1 - step / steps))
        optimizer.step(adamw.leaves(gradient(weights, with_noise(clean, rng))), rate)
    return weights


def _run(options: argparse.Namespace) -> None:
    pictures.check_can_save(options.picture)
    clean, rng = load(options.shrink), np.random.default_rng(0)
    weights = train(clean[:-1], options.steps, rng)
    noisy = with_noise(clean, rng)
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    rows = {"before": noisy, "after": denoise(weights, noisy)}
    for axes, (stage, images) in zip(figure.subplots(2, len(clean)), rows.items(), strict=True):
        scores = psnr(images, clean)
        for cell, image, score in zip(axes, images.to_device("cpu"), scores, strict=True):
            cell.imshow(image.clip(0, 1))
            cell.set(title=f"{stage}: {score:.1f} dB", xticks=[], yticks=[])
        say(
            f"PSNR {stage}: {np.mean(scores[:-1]):.1f} dB trained on, {scores[-1]:.1f} dB held out."
        )
    pictures.save(figure, options.picture)
    say(f"Saved the picture to {options.picture}.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.denoise", description=__doc__)
    add = parser.add_argument
    add("--steps", type=positive, default=150, help="updates (default: %(default)s)")
    add("--shrink", type=positive, default=4, help="divides each side (default: %(default)s)")
    add("--picture", type=Path, default="denoised.png", help="the result (default: %(default)s)")
    command_line.add_device(parser)
    return command_line.run(_run, parser, parser.parse_args(arguments), pictures.PictureError)


if __name__ == "__main__":
    sys.exit(main())
