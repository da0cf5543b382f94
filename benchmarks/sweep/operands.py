"""The shapes and dtypes of the sweep, and the operands that its expressions name."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import ragged
from benchmarks.harness import lognormal_lengths

FEATURES = 64
HUGE_ITEMS = 4
MEAN_LENGTHS = {"tiny": 3, "usual": 100}
SHAPES = [f"{size}-{width}" for width in ("narrow", "wide") for size in ("tiny", "usual", "huge")]
DTYPES = {
    "float32": np.float32, "float64": np.float64,
    "float16": np.float16, "bfloat16": ml_dtypes.bfloat16,
}  # fmt: skip


class Operands:
    """Each is made at its first use. `quadratic` limits an item's pairs of rows to `elements`."""

    def __init__(self, shape: str, dtype: str, quadratic: bool, elements: int) -> None:
        size, width = shape.split("-")
        self.row = (FEATURES,) if width == "wide" else ()
        rows = elements // math.prod(self.row)
        if size == "huge":
            mean = math.isqrt(elements // HUGE_ITEMS) if quadratic else rows // HUGE_ITEMS
            self.lengths = (mean * np.linspace(0.7, 1.3, HUGE_ITEMS)).astype(np.int64)
        else:
            mean = MEAN_LENGTHS[size]
            rows = min(rows, elements // mean) if quadratic else rows
            # Differences and variances need two rows.
            self.lengths = 1 + lognormal_lengths(max(rows // mean, 2), mean - 1)
        self.dtype = np.dtype(DTYPES[dtype])
        self.dim = ragged.Dim(self.lengths)
        self.items, self.rows = len(self.lengths), int(self.lengths.sum())
        self.rng = np.random.default_rng(0)
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            self._made[name] = RECIPES[name](self)
        return self._made[name]

    def normal(self, *shape: int) -> Any:
        return self.rng.standard_normal(shape, np.result_type(self.dtype, np.float32)).astype(
            self.dtype
        )

    def between(self, low: float, high: float) -> Any:
        return self.ragged(self.rng.uniform(low, high, (self.rows, *self.row)).astype(self.dtype))

    def ragged(self, values: Any) -> Any:
        return ragged.RaggedArray(values, (self.items, self.dim, *values.shape[1:]))

    def random(self, *row: int) -> Any:
        return self.ragged(self.normal(self.rows, *row))

    def below(self, limit: Any, *row: int) -> Any:
        return self.ragged(self.rng.integers(0, limit, (self.rows, *row)))


def _with_nans(d: Operands) -> Any:
    """A tenth are NaN, but no item's first row."""
    values = d["near_one"].values.copy()
    is_nan = d.rng.random(values.shape) < 0.1
    is_nan[d["starts"]] = False
    values[is_nan] = np.nan
    return d.ragged(values)


def _ascending(d: Operands) -> Any:
    return d.ragged(np.concatenate([np.sort(item) for item in d["y"]]))


def _angles(d: Operands) -> Any:
    """Rotary's, which a model that uses torch computes once for all its layers."""
    frequencies = 10_000.0 ** -(np.arange(0, FEATURES, 2) / FEATURES)
    return np.tile(np.outer(d["x"].positions().values, frequencies), 2)


_Recipes = dict[str, Callable[[Operands], Any]]
# A loop takes these item by item, as it does all ragged operands.
PER_ITEM: _Recipes = {
    "n": lambda d: d.lengths,
    "c": lambda d: d.normal(d.items, 1, *d.row),
    "reduced": lambda d: d.normal(d.items, *d.row),
    "matrices": lambda d: d.normal(d.items, FEATURES, FEATURES),
    "scores": lambda d: d.normal(d.items),
    "first": lambda d: d.normal(d.items, 1, 1, FEATURES),
    "padded": lambda d: d["x"].to_padded(),
}
RECIPES: _Recipes = {
    **PER_ITEM,
    **dict.fromkeys(["x", "y", "z"], lambda d: d.random(*d.row)),
    **dict.fromkeys(["q", "k", "v", "d_out"], lambda d: d.random(1, FEATURES)),
    **dict.fromkeys(["lse", "lse2"], lambda d: d.random(1)),
    **dict.fromkeys(["xyz", "xyz2"], lambda d: d.random(3)),
    **dict.fromkeys(["unit", "unit2"], lambda d: d.between(0.1, 0.9)),
    **dict.fromkeys(["i", "j"], lambda d: d.below(30, *d.row)),
    **dict.fromkeys(["m", "m2"], lambda d: d.below(2, *d.row).astype(bool)),
    "pairs": lambda d: ragged.outer(d["x"], d["y"]),
    "out": lambda d: d["x"],  # Each contender writes to a copy of its own.
    "out_pairs": lambda d: d["pairs"],
    "above_one": lambda d: d.between(1.5, 3),
    "near_one": lambda d: d.between(0.999, 1.001),
    "nans": _with_nans,
    "gaps": lambda d: d["nans"] * d["x"],  # Its sums stay within float16's range.
    "repeats": lambda d: d.below(1000, *d.row).astype(d.dtype),
    "repeats2": lambda d: d.below(1000, *d.row).astype(d.dtype) + 500,
    "ascending": _ascending,
    "squares": lambda d: d.random(8, 8),
    "keep": lambda d: d.below(2).astype(bool),
    "ids": lambda d: d.below(FEATURES),
    "words": lambda d: d.below(10_000),
    "counts": lambda d: d.below(3),
    "places": lambda d: d.below(np.repeat(d.lengths, d.lengths)),
    "order": lambda d: ragged.argsort(d["y"], 1),
    "items": lambda d: list(d["x"]),
    "lists": lambda d: d["x"].astype(float).tolist(),
    "flat": lambda d: d["x"].values,
    "shuffle": lambda d: d.rng.permutation(d.items),
    "owners": lambda d: d.rng.integers(0, d.items, d.rows),
    "anywhere": lambda d: d.rng.permutation(d["x"].size)[::2].copy(),
    "table": lambda d: d.normal(10_000, *d.row),
    "weight": lambda d: d.normal(FEATURES, FEATURES) / 8,
    **dict.fromkeys(["bias", "gain"], lambda d: d.normal(FEATURES)),
    "cos": lambda d: np.cos(_angles(d)).astype(d.dtype),
    "sin": lambda d: np.sin(_angles(d)).astype(d.dtype),
    "query": lambda d: d.normal(32, FEATURES),
    "taps": lambda d: d.normal(5),
    "edges": lambda d: np.linspace(-3, 3, 17).astype(d.dtype),
    "B": lambda d: d.items,
    "dim": lambda d: d.dim,
    "dtype": lambda d: d.dtype,
    "offsets": lambda d: d.dim.offsets.copy(),
    "starts": lambda d: d["offsets"][:-1],
    "sizes": lambda d: d.lengths.reshape(-1, *[1] * len(d.row)).astype(np.float32),
    "longest": lambda d: int(d.lengths.max()),
    "kth": lambda d: int(d.lengths.min()) // 2,
}
