"""Batches, and a training step whose gradient is shared among the cores."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

import ragged
from examples import batches, language_model
from examples.adamw import AdamW, leaves
from examples.language_model import Config, Weights
from ragged import RaggedArray

BATCH_SIZE = 16
_PEAK_RATE, _WARM_UP = 5e-3, 30
_LONGEST = 1024  # Tokens. A longer paragraph becomes several items, which bounds a step's memory.


def tokenize(texts: Sequence[str]) -> RaggedArray:
    """Pieces of a long paragraph overlap by one token, so that each is predicted once."""
    pieces = [
        tokens[start : start + _LONGEST]
        for tokens in map(language_model.encode, texts)
        for start in range(0, len(tokens) - 1, _LONGEST - 1)
    ]
    return ragged.array(pieces, np.int32)


def learning_rate(step: int, steps: int) -> float:
    """It rises at first, then falls to 0 along a line."""
    return _PEAK_RATE * min((step + 1) / _WARM_UP, 1, 2 * (1 - step / steps))


def shuffled_batches(texts: RaggedArray, size: int, seed: int) -> Iterator[RaggedArray]:
    """Without end. Lengths play no part: a ragged batch needs no sorting or bucketing."""
    rng, size = np.random.default_rng(seed), min(size, len(texts))
    while True:
        order = rng.permutation(len(texts))
        for start in range(0, len(order) - size + 1, size):
            yield texts[order[start : start + size]]


def predictions(texts: RaggedArray) -> int:
    return texts.size - len(texts)


def mean_loss(weights: Weights, config: Config, texts: RaggedArray) -> float:
    of_batch = partial(language_model.total_loss, weights, config)
    return float(sum(batches.map_batches(of_batch, batches.split(texts, 32)))) / predictions(texts)


class Trainer:
    """It changes `weights` in place."""

    def __init__(self, weights: Weights, config: Config) -> None:
        self._weights, self._config, self._optimizer = weights, config, AdamW(weights)

    def step(self, texts: RaggedArray, rate: Any) -> Any:
        """The mean loss of a token, before the update. `rate` is as in `AdamW.step`."""

        def share_of_loss(weights: Weights, part: RaggedArray) -> Any:
            return language_model.total_loss(weights, self._config, part) / predictions(texts)

        of_part = partial(ragged.value_and_grad(share_of_loss), self._weights)
        shares = batches.map_batches(of_part, _one_part_per_core(texts))
        terms = zip(*([loss, *leaves(gradients)] for loss, gradients in shares), strict=True)
        loss, *gradients = (reduce(operator.iadd, each) for each in terms)
        self._optimizer.step(gradients, rate)
        return loss


def _one_part_per_core(texts: RaggedArray) -> list[RaggedArray]:
    count = min(ragged.get_num_threads(), len(texts)) if texts.device == "cpu" else 1
    return [texts] if count == 1 else [texts[part] for part in ragged.balanced_split(texts, count)]
