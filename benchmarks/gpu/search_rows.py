"""The GPU benchmark's rows for segmented search."""

from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, random_array, size
from benchmarks.harness import OURS, Contender, Entries, with_one_huge_item
from benchmarks.peers.torch_peers import tensor
from ragged import RaggedArray


def _padded_search(keys: RaggedArray, queries: RaggedArray) -> Contender:
    """Both are padded beforehand, and the result is left so."""
    import torch

    pair, mask = (tensor(a.to_padded(np.inf)) for a in (keys, queries)), queries.padding_mask()
    return Contender(partial(torch.searchsorted, *pair), lambda found: found[tensor(mask)])


def _search(items: int, mean: int, is_lopsided: bool) -> Setup:
    lengths: Any = lengths_of(items, mean) if items > 1 else np.array([size(mean, 50)])
    lengths = with_one_huge_item(lengths) if is_lopsided else lengths
    keys, queries = (random_array(lengths, (), np.float32, seed) for seed in range(2))
    keys = ragged.sort(keys)
    entries: Entries = {OURS: ours(ragged.searchsorted, keys, queries)}
    if not is_lopsided:  # Padding those would take terabytes.
        entries["padded torch"] = partial(_padded_search, keys, queries)
    return Setup(entries, 0, keys.nbytes + queries.nbytes + 8 * queries.size + 16 * len(keys))


def searches() -> Rows:
    title = "searchsorted, 100,000 items of mean 50"
    yield title, partial(_search, 10**5, 50, False)
    yield f"{title}, half in one item", partial(_search, 10**5, 50, True)
    yield "searchsorted, one item of 2**24", partial(_search, 1, 2**24, False)
