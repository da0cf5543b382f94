"""A user's program, which test_typing.py checks under `mypy --strict` and also runs.

Each `type: ignore` marks a mistake. Strict mypy complains of one that silences nothing.
"""

from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import ragged
from ragged import Dim, RaggedArray, nn


def creation(values: npt.NDArray[np.float32]) -> RaggedArray:
    x = ragged.from_lengths(values, [2, 1])
    assert_type(x, RaggedArray)
    assert_type(ragged.array([[1, 2], [3]]), RaggedArray)
    assert_type(ragged.from_padded(x.to_padded(), x.lengths), RaggedArray)
    assert_type(ragged.from_segment_ids(values, [0, 0, 1], np.int64(2)), RaggedArray)
    assert_type(ragged.zeros_like(x), RaggedArray)
    assert_type(ragged.Builder().array, RaggedArray)
    assert_type(Dim([2, 1]).max, int)
    return x


def ragged_results(x: RaggedArray, weight: npt.NDArray[np.float32]) -> None:
    """`x` is (B, L*, H, D)."""
    assert_type(ragged.attention(x, x, x), RaggedArray)
    assert_type(ragged.attention(x, x, x, causal=True, return_lse=False), RaggedArray)
    assert_type(ragged.attention(x, x, x, return_lse=True), tuple[RaggedArray, RaggedArray])
    assert_type(ragged.softmax(x, axis=1), RaggedArray)
    assert_type(nn.gelu(nn.linear(nn.layer_norm(x), weight)), RaggedArray)
    assert_type(nn.dropout(nn.rotary(x), 0.1, seed=0), RaggedArray)
    assert_type(x + 1, RaggedArray)
    assert_type(-(2 * x) > x, RaggedArray)
    assert_type(np.float32(2) * x, RaggedArray)
    assert_type(x.astype("float64").clip(0, 1).round().mT, RaggedArray)
    assert_type(x[1:], RaggedArray)
    assert_type(x[:, :1], RaggedArray)
    assert_type(x[x > 0], RaggedArray)
    assert_type(x.cumsum(axis=1), RaggedArray)
    assert_type(x.argsort(), RaggedArray)
    assert_type(ragged.concatenate([x, x]), RaggedArray)
    assert_type(ragged.stack([x, x], axis=-1), RaggedArray)
    assert_type(ragged.split(x, np.array([1])), list[RaggedArray])
    assert_type(ragged.where(x > 0, x, 0), RaggedArray)
    assert_type(ragged.where(np.ones(4, bool), 1.0, x), RaggedArray)
    assert_type(ragged.take(weight, x.positions()), RaggedArray)
    assert_type(ragged.sort(x), RaggedArray)
    assert_type(ragged.cumsum(x, axis=1), RaggedArray)
    assert_type(ragged.topk(x, np.int64(1), axis=1), tuple[RaggedArray, RaggedArray])
    assert_type(ragged.allclose(x, x), bool)


def results_that_may_be_dense(x: RaggedArray, weight: npt.NDArray[np.float32]) -> None:
    """The shapes decide, or the library of the values, so any one type would be wrong."""
    assert_type(x.values, Any)
    assert_type(x.dtype, Any)
    assert_type(x[0], Any)
    assert_type(x[:, 0], Any)
    assert_type(x.sum(axis=1), Any)
    assert_type(x.swapaxes(1, 2).mT @ x.swapaxes(1, 2), Any)
    assert_type(x.cumsum(), Any)
    assert_type(ragged.sort(x, axis=None), Any)
    assert_type(ragged.concatenate([x, x], axis=None), Any)
    assert_type(ragged.concatenate(x), Any)
    assert_type(ragged.zeros((2, Dim([2, 1]))), Any)
    print((weight[0] + x).lengths)


def dense_arguments(counts: npt.NDArray[np.int64], scores: npt.NDArray[np.float32]) -> None:
    """A result does not take the type of a dense argument, whose dtype it may not have."""
    probabilities: npt.NDArray[np.float64] = ragged.softmax(counts)
    print(probabilities, scores[ragged.argsort(scores)])
    assert_type(nn.gelu(scores), Any)
    assert_type(nn.gelu([1.0, 2.0]), Any)
    assert_type(nn.gelu(0.5), Any)
    assert_type(nn.gelu(np.float32(0.5)), Any)
    assert_type(ragged.concatenate([scores, [1.0]]), Any)


def mistakes(x: RaggedArray) -> None:
    nn.gelu(x).lenghts  # type: ignore[attr-defined]  # noqa: B018
    (x + 1).to_padded(fil=0)  # type: ignore[call-arg]
    x.sum(axes=1)  # type: ignore[call-arg]
    ragged.attention(x, x, x, casual=True)  # type: ignore[call-overload]
    ragged.attention(x, x, x, return_lse=True).values  # type: ignore[attr-defined]  # noqa: B018
    ragged.embedding_bag(x.values, x, mode="min")  # type: ignore[arg-type]
    ragged.softmax(x, axis="rows")  # type: ignore[arg-type]


def main() -> None:
    weight = np.eye(4, dtype=np.float32)
    x = creation(np.ones((3, 2, 4), np.float32))
    ragged_results(x, weight)
    results_that_may_be_dense(x, weight)
    dense_arguments(np.arange(3), weight[0])
