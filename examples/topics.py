"""Text to classify: the paragraphs of Python's manual, each labelled with its chapter."""

from collections import Counter
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

from examples import paragraphs

NAMES = ("compound", "debugger", "formatstrings", "specialnames", "string-methods", "types")
_FEWEST_WORDS = 8  # Headings and scraps of code say little about their chapter.


class Labelled(NamedTuple):
    texts: list[str]
    labels: np.ndarray
    """The place in NAMES of each text's chapter."""


def load(seed: int = 0) -> tuple[Labelled, Labelled]:
    """Shuffled paragraphs to train on, and the fifth of them that is held out."""
    chapters = [paragraphs.parse(topics[name].encode(), "utf-8", "blank-lines") for name in NAMES]
    pairs = [(text, label) for label, chapter in enumerate(chapters) for text in chapter.paragraphs]
    copies = Counter(text for text, _ in pairs)
    pairs = [(t, label) for t, label in pairs if copies[t] == 1 and len(t.split()) >= _FEWEST_WORDS]
    order = np.random.default_rng(seed).permutation(len(pairs))
    texts, labels = [pairs[n][0] for n in order], np.array([pairs[n][1] for n in order])
    cut = len(texts) // 5
    return Labelled(texts[cut:], labels[cut:]), Labelled(texts[:cut], labels[:cut])
