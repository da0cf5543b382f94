"""AdamW on nested dicts and lists of arrays."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.99), 1e-8, 0.1


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | list):
        nodes = tree.values() if isinstance(tree, dict) else tree
        return [leaf for node in nodes for leaf in leaves(node)]
    return [tree]


class AdamW:
    """It changes `weights` in place. They have one dtype and one device.

    All its state is on that device, so a CUDA graph that holds a step can be replayed. The state of
    all weights lies end to end, which spares most of the launches.
    """

    def __init__(self, weights: Any) -> None:
        self._weights = leaves(weights)
        first, ends = self._weights[0], [0, *itertools.accumulate(w.size for w in self._weights)]
        self._flat, self._scratch, *self._sums = np.zeros_like(first, shape=(4, ends[-1]))
        self._parts = [
            self._flat[start:end].reshape(weight.shape)
            for weight, (start, end) in zip(self._weights, itertools.pairwise(ends), strict=True)
        ]
        # What the same decaying sums make of ones. Dividing by it gives Adam's unbiased moments.
        self._counts = list(np.zeros_like(first, shape=(2, 1)))

    def step(self, gradients: Iterable[Any], rate: Any) -> None:
        """There is a gradient for each of the weights' `leaves`.

        `rate` is a number or, if it must change between replays of a graph, an array of no axes.
        """
        for part, gradient in zip(self._parts, gradients, strict=True):
            part[...] = gradient
        # Temporaries of this size would cost more in page faults than in arithmetic.
        flat, scratch = self._flat, self._scratch
        terms = flat, np.square(flat, out=scratch)
        for total, count, beta, term in zip(self._sums, self._counts, BETAS, terms, strict=True):
            total *= beta
            total += term
            count[...] = beta * count + 1
        (total, squares), (count, square_count) = self._sums, self._counts
        np.sqrt(np.divide(squares, square_count, out=scratch), out=scratch)
        scratch += EPSILON
        np.divide(np.multiply(total, rate / count, out=flat), scratch, out=flat)
        kept = 1 - rate * WEIGHT_DECAY
        for weight, change in zip(self._weights, self._parts, strict=True):
            weight *= kept
            weight -= change
