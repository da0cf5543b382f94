"""AdamW on nested dicts and lists of arrays."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import ragged

BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.99), 1e-8, 0.1


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | list):
        nodes = tree.values() if isinstance(tree, dict) else tree
        return [leaf for node in nodes for leaf in leaves(node)]
    return [tree]


class AdamW:
    """It changes `weights` in place."""

    def __init__(self, weights: Any) -> None:
        self._weights, self._steps = leaves(weights), 0
        self._moments = [[ragged.zeros_like(w) for _ in BETAS] for w in self._weights]

    def step(self, gradients: Iterable[Any], rate: float) -> None:
        """There is a gradient for each of the weights' `leaves`."""
        self._steps += 1
        for weight, moments, grad in zip(self._weights, self._moments, gradients, strict=True):
            self._update(weight, moments, grad, rate)

    def _update(self, weight: Any, moments: list[Any], grad: Any, rate: float) -> None:
        for moment, beta, term in zip(moments, BETAS, (grad, grad * grad), strict=True):
            moment *= beta
            moment += (1 - beta) * term
        (mean, square), (mean_bias, square_bias) = moments, (1 - b**self._steps for b in BETAS)
        weight *= 1 - rate * WEIGHT_DECAY
        weight -= rate / mean_bias * mean / (np.sqrt(square) / math.sqrt(square_bias) + EPSILON)
