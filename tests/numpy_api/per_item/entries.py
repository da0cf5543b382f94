"""What an entry of the table says, and the operands that it can ask for."""

import dataclasses
from collections.abc import Callable

import numpy as np

import ragged
from tests.support import FLOAT32, put

BOOL, UINT8, INT64 = map(np.dtype, (bool, np.uint8, np.int64))
FLOAT_ONLY = (FLOAT32,)


class Call:
    """`function(*operands, *args, **options)`. On an item, `axis=` is one lower."""

    def __init__(self, function, *args, **options):
        self.function, self.args, self.options = function, args, options

    def __call__(self, *operands):
        return self.function(*operands, *self.args, **self.options)

    def on_item(self, *operands):
        options = dict(self.options)
        if isinstance(axis := options.get("axis"), tuple):
            options["axis"] = tuple(a - (a > 0) for a in axis)
        elif axis is not None:
            options["axis"] = axis - (axis > 0)
        return self.function(*operands, *self.args, **options)

    def by_our_name(self):
        """The same call of `ragged.f`, or None if the function is not a plain one of NumPy's."""
        name = self.function.__name__
        for theirs, ours in [(np, "ragged"), (np.linalg, "linalg")]:
            if getattr(theirs, name, None) is self.function:
                function = getattr(getattr(ragged, ours, ragged), name, None)
                return function and Call(function, *self.args, **self.options)
        return None


@dataclasses.dataclass
class Batch:
    """What the operands of one call have in common."""

    rng: np.random.Generator
    lengths: list[int]
    dtype: np.dtype
    device: str
    strided: bool
    specials: tuple[float, ...]

    def values(self, shape, dtype=None, specials=()):
        """Few distinct values, so that there are ties; halves, so that sums are exact."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        a = self.rng.integers(0 if dtype.kind == "u" else -5, 6, shape)
        if dtype.kind in "iu":
            return a.astype(dtype)
        a = a / 2 + (1j * self.rng.integers(-2, 3, shape) if dtype.kind == "c" else 0)
        a = np.array(a, dtype)
        for special in specials if a.size else ():
            a.flat[self.rng.integers(a.size, size=2)] = special
        return a

    def put(self, a):
        if self.strided and a.ndim:
            return put(np.repeat(a[::-1], 2, axis=0), self.device)[::-2]
        return put(a.copy(), self.device)


def rows(*features, dtype=None, own_lengths=False, finite=False, prepare=None):
    """An operand (B, L*, *features). `prepare` changes each item, as `np.sort` does."""

    def make(batch):
        lengths = np.roll(batch.lengths, 2) // 2 * 3 % 11 if own_lengths else batch.lengths
        shape = (int(np.sum(lengths)), *features)
        a = batch.values(shape, dtype, () if finite else batch.specials)
        items = np.split(a, np.cumsum(lengths)[:-1]) if len(lengths) else []
        items = [prepare(item) for item in items] if prepare else items
        a = np.concatenate(items) if items else a
        return ragged.from_lengths(batch.put(a), [len(item) for item in items]), items

    return make


def shared(*shape, dtype=None, prepare=None):
    """A finite dense operand that is the same for all items."""

    def make(batch):
        a = batch.values(shape, dtype)
        a = prepare(a) if prepare else a
        return batch.put(a), [a] * len(batch.lengths)

    return make


def per_item(*shape, dtype=None, prepare=None):
    """A finite dense operand (B, *shape), of which each item gets its own part."""

    def make(batch):
        a = batch.values((len(batch.lengths), *shape), dtype)
        a = prepare(a) if prepare else a
        return batch.put(a), list(a)

    return make


@dataclasses.dataclass
class Entry:
    """One call, and how NumPy computes it.

    Parameters
    ----------
    call
        Takes the operands. It returns a ragged or dense array whose first axis is the items, or a
        tuple of them.
    on_item
        Takes one item of each operand. By default `call` itself, or its `on_item` if it is a Call.
    operands
        Made by `rows`, `shared` and `per_item`.
    dtypes
        A GPU runs only the first, unless `all_dtypes_on_gpu`: each costs a compilation.
    empty
        The result for an item whose first operand has fewer than `shortest` rows, where NumPy
        raises or differs. A scalar is broadcast, and a function is called as `on_item` is.
    specials
        Values that some batches of floats hold, twice each.
    flat
        The call flattens, so `on_item` is called once, on the rows of all items together.
    same_dtype
        Whether the result has NumPy's dtype.
    scale
        Floats may be off by the dtype's tolerance times this, or times the right value if larger.
    """

    call: Callable
    on_item: Callable | None = None
    _: dataclasses.KW_ONLY
    operands: tuple[Callable, ...] = (rows(),)
    dtypes: tuple[np.dtype, ...] = (FLOAT32, INT64)
    all_dtypes_on_gpu: bool = False
    empty: object = None
    shortest: int = 1
    specials: tuple[float, ...] = (np.nan, np.inf)
    flat: bool = False
    same_dtype: bool = True
    scale: float = 4.0
