"""Batches, and a training step: the gradient, shared among the cores, and AdamW."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import ragged
from examples import batches, language_model
from examples.language_model import Config, Weights
from ragged import RaggedArray

BATCH_SIZE = 16
BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.99), 1e-8, 0.1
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


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | list):
        nodes = tree.values() if isinstance(tree, dict) else tree
        return [leaf for node in nodes for leaf in leaves(node)]
    return [tree]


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
        self._weights, self._steps = weights, 0
        self._of_batch = partial(ragged.value_and_grad(language_model.total_loss), weights, config)
        self._moments = [[ragged.zeros_like(w) for _ in BETAS] for w in leaves(weights)]

    def step(self, texts: RaggedArray, rate: float) -> Any:
        """The mean loss of a token, before the update."""
        shares = list(batches.map_batches(self._of_batch, _one_part_per_core(texts)))
        share_of_token = 1 / predictions(texts)
        self._steps += 1
        terms = zip(*(leaves(gradients) for _, gradients in shares), strict=True)
        for weight, moments, parts in zip(leaves(self._weights), self._moments, terms, strict=True):
            self._update(weight, moments, sum(parts[1:], parts[0]) * share_of_token, rate)
        return sum(loss for loss, _ in shares) * share_of_token

    def _update(self, weight: Any, moments: list[Any], grad: Any, rate: float) -> None:
        for moment, beta, term in zip(moments, BETAS, (grad, grad * grad), strict=True):
            moment *= beta
            moment += (1 - beta) * term
        (mean, square), (mean_bias, square_bias) = moments, (1 - b**self._steps for b in BETAS)
        weight *= 1 - rate * WEIGHT_DECAY
        weight -= rate / mean_bias * mean / (np.sqrt(square) / math.sqrt(square_bias) + EPSILON)


def _one_part_per_core(texts: RaggedArray) -> list[RaggedArray]:
    """Parts of about as many tokens: each text, longest first, joins the smallest part."""
    count = min(ragged.get_num_threads(), len(texts)) if texts.device == "cpu" else 1
    if count == 1:
        return [texts]
    lengths = texts.shape[1].lengths
    parts: list[list[int]] = [[] for _ in range(count)]
    for item in np.argsort(-lengths, kind="stable"):
        min(parts, key=lambda part: lengths[part].sum()).append(item)
    return [texts[part] for part in parts]
