"""NumPy's and Awkward's ways of doing each job. What depends on the lengths alone is not timed."""

from typing import Any

import numpy as np

from benchmarks.harness import Contender
from ragged import RaggedArray


def reduceat_sum(x: RaggedArray) -> Contender:
    values, starts = x.values, x.offsets[:-1]  # Right only because no item is empty.
    return Contender(lambda: np.add.reduceat(values, starts))


def reduceat_softmax(x: RaggedArray) -> Contender:
    values, starts, lengths = x.values, x.offsets[:-1], x.lengths

    def call() -> Any:
        weights = np.maximum.reduceat(values, starts).repeat(lengths, axis=0)
        np.exp(np.subtract(values, weights, out=weights), out=weights)
        weights /= np.add.reduceat(weights, starts).repeat(lengths, axis=0)
        return weights

    return Contender(call)


def loop_attention(q: RaggedArray, k: RaggedArray, v: RaggedArray, causal: bool) -> Contender:
    """On some processors NumPy's BLAS is twice as quick as torch's."""
    items = [[a.swapaxes(0, 1) for a in item] for item in zip(q, k, v, strict=True)]
    scale = q.values.shape[-1] ** -0.5
    later = {n: np.tril(np.full((n, n), -np.inf, q.dtype), -1) for n in set(q.lengths) if causal}

    def attend(queries: Any, keys: Any, values: Any) -> Any:
        weights = keys @ (queries * scale).mT  # A row for each key, which NumPy reduces quicker.
        if causal:
            weights += later[weights.shape[1]]
        weights -= weights.max(1, keepdims=True)
        out = np.exp(weights, out=weights).mT @ values
        out /= weights.sum(1)[..., None]
        return out

    return Contender(
        lambda: [attend(*item) for item in items], lambda out: np.concatenate(out, 1).swapaxes(0, 1)
    )


def reduceat_maxsim(query: Any, documents: RaggedArray, by_rows: bool) -> Contender:
    """The products of all rows at once, with a row or else a column for each document row."""
    values, starts = documents.values, documents.offsets[:-1]
    if by_rows:
        return Contender(lambda: np.maximum.reduceat(values @ query.T, starts).sum(1))
    return Contender(lambda: np.maximum.reduceat(query @ values.T, starts, axis=1).sum(0))


def maxsim_cpu(query: Any, documents: RaggedArray) -> Contender:
    from maxsim_cpu import maxsim_scores_variable

    items = list(documents.unbind())
    return Contender(lambda: maxsim_scores_variable(query, items))


def loop_to_padded(x: RaggedArray) -> Contender:
    items, shape = x.unbind(), (len(x), x.max_length, *x.shape[2:])

    def call() -> Any:
        padded = np.zeros(shape, x.dtype)
        for row, item in zip(padded, items, strict=True):
            row[: len(item)] = item
        return padded

    return Contender(call)


def loop_from_padded(x: RaggedArray, padded: Any) -> Contender:
    pairs = list(zip(padded, x.lengths.tolist(), strict=True))
    return Contender(lambda: np.concatenate([row[:length] for row, length in pairs]))


def as_awkward(x: RaggedArray) -> Any:
    import awkward as ak

    lists = ak.contents.ListOffsetArray(ak.index.Index64(x.offsets), ak.from_numpy(x.values).layout)
    return ak.Array(lists)


def awkward_sum(x: RaggedArray) -> Contender:
    import awkward as ak

    lists = as_awkward(x)
    return Contender(lambda: ak.sum(lists, axis=1), ak.to_numpy)


def awkward_softmax(x: RaggedArray) -> Contender:
    import awkward as ak

    lists = as_awkward(x)

    def call() -> Any:
        if x.ndim == 2:
            return ak.softmax(lists, axis=1)
        # `ak.softmax` takes only the last axis. This does as it does, and subtracts no maximum.
        weights = np.exp(lists)
        return weights / ak.sum(weights, axis=1, keepdims=True)

    return Contender(call, lambda result: ak.to_numpy(ak.flatten(result)))
