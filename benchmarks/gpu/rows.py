"""What a row of the GPU benchmark is, and the inputs that the rows share."""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

import ragged
from benchmarks.gpu.goals import Bandwidth, Goal, Rate
from benchmarks.harness import Contender, Entries, lognormal_lengths
from tests import gpusim


class Pass(enum.Enum):
    """What is timed, with the words that end the row's title."""

    FORWARD = ""
    BACKWARD = ", backward alone"
    BOTH = ", forward and backward"


class Setup(NamedTuple):
    """A row's contenders, and either the bytes that it must move or its useful operations."""

    entries: Entries
    tolerance: float
    traffic: int = 0
    flops: int = 0
    goal: Goal | Rate | Bandwidth | None = None


# Each row's title, and what makes its input. So rows can be named without touching the GPU.
Rows: TypeAlias = Iterator[tuple[str, Callable[[], Setup]]]


def size(on_a_gpu: int, on_the_simulator: int) -> int:
    return min(on_a_gpu, on_the_simulator) if gpusim.installed() else on_a_gpu


@cache
def lengths_of(items: int, mean: int) -> Any:
    return lognormal_lengths(size(items, 4), size(mean, 6))


def random_values(shape: Sequence[int], dtype: Any, seed: int = 0) -> Any:
    return cupy.random.default_rng(seed).standard_normal(shape, dtype=np.float32).astype(dtype)


def random_array(lengths: Any, features: Sequence[int], dtype: Any, seed: int = 0) -> Any:
    rows = int(lengths.reshape(len(lengths), -1).prod(axis=1).sum())
    return ragged.from_lengths(random_values((rows, *features), dtype, seed), lengths)


def random_indices(lengths: Any, limit: int) -> Any:
    values = cupy.random.default_rng(0).integers(0, limit, size=int(lengths.sum()))
    return ragged.from_lengths(values, lengths)


def values_of(a: Any) -> Any:
    return a.values if isinstance(a, ragged.RaggedArray) else a


def joined(arrays: Iterable[Any]) -> Any:
    return cupy.concatenate([values_of(a).ravel() for a in arrays])


def ours(
    function: Callable[..., Any], *arrays: Any, grad: Any = None, **options: Any
) -> Callable[[], Contender]:
    """With `grad`, the gradients by all the arrays, through the tape as users would."""
    function = partial(function, **options)
    if grad is None:
        return lambda: Contender(partial(function, *arrays), values_of)
    return lambda: Contender(lambda: ragged.vjp(function, *arrays)[1](grad), joined)


def passes(title: str, setup: Callable[[bool], Setup]) -> Rows:
    """A row for the forward pass, and one for both."""
    yield title, partial(setup, False)
    yield title + Pass.BOTH.value, partial(setup, True)
