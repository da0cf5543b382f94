"""Arrays of random shapes, and the same data as *trees*: nested lists that end in dense arrays.

A tree's lists stand for the batch and the axes on which other lengths depend. NumPy works on each
leaf alone, and so is the reference. Packing and unpacking follow the documented layout and use
none of the library's own logic.
"""

import dataclasses
import math

import numpy as np

import ragged
from ragged import Dim
from tests.support import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    REALS,
    assert_close,
    assert_equal,
    host,
    put,
    random_values,
)

SOME_DTYPES = [np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64), BFLOAT16, FLOAT32, FLOAT64]


@dataclasses.dataclass
class Sample:
    x: ragged.RaggedArray
    tree: list

    @property
    def first_free(self):
        """The first axis that lies within the leaves."""
        return depth_of(self.x.shape) + 1

    def free_axis(self, rng):
        return int(rng.integers(self.first_free, self.x.ndim))

    def map(self, function, *others):
        return map_leaves(function, self.tree, *(other.tree for other in others))


def depth_of(shape):
    return max((size.depth for size in shape if isinstance(size, Dim)), default=0)


def map_leaves(function, tree, *others):
    if isinstance(tree, list):
        return [map_leaves(function, *nodes) for nodes in zip(tree, *others, strict=True)]
    return function(tree, *others)


def leaves(tree):
    return [leaf for node in tree for leaf in leaves(node)] if isinstance(tree, list) else [tree]


def random_dim(rng, count, depth, shortest=0, longest=4):
    lengths = rng.integers(max(shortest, 1), longest + 1, count)
    if not shortest:
        lengths[rng.random(count) < 0.2] = 0
    return Dim(lengths, depth)


def rows_of_level(shape, level):
    """For each row of a level, its ancestors: the row that it lies under on each level."""
    rows = [(item,) for item in range(shape[0])]
    for dim in shape[1 : level + 1]:
        above = [row for row in rows for _ in range(dim.lengths[row[dim.depth]])]
        rows = [(*row, number) for number, row in enumerate(above)]
    return rows


def random_shape(rng, shortest=0, free=None):
    """Any legal shape: nested up to three deep, then `free` ragged or regular axes."""
    shape = [int(rng.integers(0 if rng.random() < 0.2 else 1, 5))]
    pinned = int(rng.choice(3, p=[0.55, 0.3, 0.15]))
    kinds = list(rng.random(free or rng.integers(1, 4)) < 0.5)
    deepest = pinned + int(rng.integers(len(kinds)))
    for place, is_ragged in enumerate([True] * pinned + kinds):
        if is_ragged or place == deepest:
            depth = pinned if place == deepest else int(rng.integers(min(place, pinned) + 1))
            shape.append(random_dim(rng, len(rows_of_level(shape, depth)), depth, shortest))
        else:
            shape.append(int(rng.integers(1, 4)))
    return tuple(shape)


def _leaf_shapes(shape):
    pinned = depth_of(shape)
    return [
        tuple(s.lengths[row[s.depth]] if isinstance(s, Dim) else s for s in shape[pinned + 1 :])
        for row in rows_of_level(shape, pinned)
    ]


def unpack(values, shape):
    """The tree of host values."""
    pinned = depth_of(shape)
    free = shape[pinned + 1 :]
    order = sorted(range(len(free)), key=lambda axis: not isinstance(free[axis], Dim))
    nodes, start = [], 0
    for sizes in _leaf_shapes(shape):
        rows = math.prod(n for n, size in zip(sizes, free, strict=True) if isinstance(size, Dim))
        stored = values[start : start + rows].reshape([sizes[axis] for axis in order])
        nodes.append(stored.transpose(np.argsort(order)))
        start += rows
    assert start == len(values)
    for level in reversed(range(pinned)):
        dim, rest = shape[level + 1], iter(nodes)
        lengths = [dim.lengths[row[dim.depth]] for row in rows_of_level(shape, level)]
        nodes = [[next(rest) for _ in range(length)] for length in lengths]
    return nodes


def sample(rng, device, dtype=FLOAT32, shape=None, fill=None, **options):
    """Random values, at times strided, in a shape that is random unless given."""
    shape = random_shape(rng, **options) if shape is None else shape
    free = shape[depth_of(shape) + 1 :]
    features = [size for size in free if not isinstance(size, Dim)]
    rows = sum(
        math.prod(n for n, size in zip(sizes, free, strict=True) if isinstance(size, Dim))
        for sizes in _leaf_shapes(shape)
    )
    buffer = (fill or (lambda size: random_values(rng, size, dtype)))((2 * rows, *features))
    buffer = np.asfortranarray(buffer) if rng.random() < 0.2 else buffer
    part = [slice(rows), slice(rows), slice(None, None, 2), slice(None, None, -2)][rng.integers(4)]
    x = ragged.RaggedArray(put(buffer.copy(order="K"), device)[part], shape)
    return Sample(x, unpack(buffer[part], shape))


def tree_of(a):
    return unpack(host(a.values), a.shape) if isinstance(a, ragged.RaggedArray) else host(a)


def assert_tree(actual, expected, scale=None):
    """Exactly equal, or with a `scale` within the tolerance of the dtype."""

    def compare(got, wanted):
        if isinstance(got, list) or isinstance(wanted, list):
            for pair in zip(got, wanted, strict=True):
                compare(*pair)
        elif scale is None:
            assert got.shape == np.shape(wanted)
            assert_equal(*(np.asarray(a).astype(complex) for a in (got, wanted)))
        else:
            assert_close(got, wanted, scale)

    compare(tree_of(actual), expected)


def ragged_axes(shape):
    return [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]


def thinned(rng, shape):
    """A shape that broadcasts to `shape`."""
    keep = int(rng.integers(len(shape)))  # Any Dim may depend on the axes up to this one.
    thin = [shape[0]]
    for axis, size in enumerate(shape[1:], 1):
        possible = not isinstance(size, Dim) or size.depth <= keep
        thin.append(size if axis <= keep or (possible and rng.random() < 0.5) else 1)
    return tuple(thin)


def broadcast_trees(function, *trees):
    if not any(isinstance(tree, list) for tree in trees):
        return function(*trees)
    count = next(len(tree) for tree in sorted(trees, key=lambda tree: len(tree) == 1))
    nodes = [list(tree) * count if len(tree) == 1 else tree for tree in trees]
    return [broadcast_trees(function, *each) for each in zip(*nodes, strict=True)]


def operand(rng, device, shape, dtype):
    if ragged_axes(shape):
        s = sample(rng, device, dtype, shape)
        return s.x, s.tree
    a = random_values(rng, shape if rng.random() < 0.7 else (1, *shape[1:]), dtype)
    return put(a, device), a


def as_lists(tree):
    return map_leaves(np.ndarray.tolist, tree)


def seeded(count):
    """Run a test `count` times on the CPU and a quarter as often on the slower simulator."""

    def decorate(test):
        def run(device):
            for seed in range(count if device == "cpu" else count // 4):
                try:
                    test(np.random.default_rng([seed, device == "cpu"]), device)
                except Exception as error:
                    error.add_note(f"with seed {seed}")
                    raise

        run.__name__ = test.__name__
        return run

    return decorate


def flat(tree):
    return np.concatenate([np.empty(0), *(leaf.ravel() for leaf in leaves(tree))])


def any_dtype(rng, device):
    choices = REALS if device == "cpu" else SOME_DTYPES
    return choices[rng.integers(len(choices))]
