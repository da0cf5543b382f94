"""Train a small classifier under `jax.jit` with Optax, to name a paragraph's chapter."""

import argparse
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax

import ragged
from examples import topics
from examples.command_line import positive
from ragged import RaggedArray, interop, nn

BATCH_SIZE, VOCABULARY, HEADS, WIDTH = 32, 4096, 2, 32
Weights = dict[str, Any]


def tokenize(texts: Sequence[str]) -> RaggedArray:
    """Words and signs, hashed to ids. They stay in NumPy until a batch is complete."""
    words = (re.findall(r"\w+|\S", text.lower()) for text in texts)
    ids = [[zlib.crc32(word.encode()) % VOCABULARY for word in text] for text in words]
    return ragged.array(ids, np.int32, device="cpu")


def initial_weights(seed: int) -> Weights:
    shapes = {
        "table": (VOCABULARY, WIDTH),
        "qkv": (3 * WIDTH, WIDTH),
        "head": (len(topics.NAMES), WIDTH),
    }
    rng = np.random.default_rng(seed)
    return {name: jax.numpy.asarray(rng.normal(0, 0.05, size)) for name, size in shapes.items()}


def logits(weights: Weights, ids: RaggedArray) -> Any:
    """Token ids (B, L*), through one layer of attention and a mean, to (B, classes)."""
    x = ragged.take(weights["table"], ids)
    batch, length, _ = x.shape
    qkv = nn.linear(x, weights["qkv"]).reshape(batch, length, 3, HEADS, -1)
    x = x + ragged.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]).reshape(x.shape)
    return nn.layer_norm(x.mean(axis=1)) @ weights["head"].T


def loss_of(weights: Weights, ids: RaggedArray, labels: Any) -> Any:
    real = logits(weights, ids)[: len(labels)]  # The items after those are fillers.
    return optax.softmax_cross_entropy_with_integer_labels(real, labels).mean()


def for_jax(ids: RaggedArray) -> RaggedArray:
    """`jit` compiles for each row total, so round that up. Short fillers keep attention cheap."""
    padded = interop.pad_to_bucket(ids, items=2 * len(ids))
    return interop.to_jax(padded.to_device("cuda" if jax.default_backend() == "gpu" else "cpu"))


class Trainer:
    def __init__(self, seed: int = 0) -> None:
        self.weights, self._optimizer = initial_weights(seed), optax.adamw(1e-2)
        self._state, self._rng = self._optimizer.init(self.weights), np.random.default_rng(seed)
        self._step = jax.jit(self._update)
        self.compilations = 0

    def _update(self, weights: Weights, state: Any, ids: RaggedArray, labels: Any) -> Any:
        self.compilations += 1  # Python runs this only while JAX traces it.
        loss, gradients = jax.value_and_grad(loss_of)(weights, ids, labels)
        updates, state = self._optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    def train(self, data: topics.Labelled, steps: int) -> Iterator[float]:
        """Each step's loss."""
        ids = tokenize(data.texts)
        for _ in range(steps):
            chosen = self._rng.choice(len(ids), BATCH_SIZE, replace=False)
            batch = for_jax(ids[chosen]), data.labels[chosen]
            self.weights, self._state, loss = self._step(self.weights, self._state, *batch)
            yield float(loss)

    def accuracy(self, data: topics.Labelled) -> float:
        found = jax.jit(logits)(self.weights, for_jax(tokenize(data.texts)))
        return float(np.mean(np.asarray(found)[: len(data.texts)].argmax(1) == data.labels))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.classifier", description=__doc__)
    parser.add_argument("--steps", type=positive, default=100, help="default: %(default)s")
    steps, trainer, (seen, unseen) = parser.parse_args(arguments).steps, Trainer(), topics.load()
    for step, loss in enumerate(trainer.train(seen, steps), 1):
        if step == 1 or step % 20 == 0:
            print(f"step {step}: loss {loss:.2f}", flush=True)
    print(f"Compilations of the step: {trainer.compilations}.")
    share = trainer.accuracy(unseen)
    print(f"Named the chapter of {share:.0%} of {len(unseen.texts)} held-out paragraphs.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
