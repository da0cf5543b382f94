"""The GPU benchmark's rows for selection by rank."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, random_array, size
from benchmarks.harness import OURS, Contender, Entries
from benchmarks.peers import torch_peers as peers


def _torch_topk(x: Any, k: int) -> Contender:
    scores = peers.tensor(x.values).reshape(len(x), -1)
    return Contender(partial(scores.topk, k), lambda top: top.values)


def _topk() -> Setup:
    x, k = random_array(np.full(size(64, 2), size(50_000, 128)), (), np.float32), 50
    entries: Entries = {
        OURS: ours(lambda scores: ragged.topk(scores, k)[0], x),
        "torch.topk": partial(_torch_topk, x, k),
    }
    return Setup(entries, 0, x.nbytes)


def _median(items: int, mean: int) -> Setup:
    x = random_array(lengths_of(items, mean), (), np.float32)
    return Setup({OURS: ours(ragged.median, x, axis=1)}, 0, x.nbytes + 12 * len(x))


def selections() -> Rows:
    yield "top 50 of 64 items of 50,000", _topk
    yield "median, 100,000 items of mean 50", partial(_median, 100_000, 50)
    yield "median, one item of about 2**24", partial(_median, 1, 2**24)
