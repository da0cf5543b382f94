"""The arguments that a call may name, and what several calls make of them."""

import ragged
from ragged import Dim
from tests.support import put

LENGTHS, OTHERS = Dim([3, 0, 1, 4]), Dim([2, 3, 0, 5])
SHAPES = {
    "x": (4, LENGTHS, 2, 4),
    "y": (4, LENGTHS, 2, 4),
    "k": (4, OTHERS, 1, 4),
    "v": (4, OTHERS, 1, 3),
    "row": (4, LENGTHS),
    "item": (4, 1, 2, 4),
    "features": (4,),
    "more": (4,),
    "table": (5, 4),
    "cube": (4, 5, 4),
    "five": (5,),
    "number": (),
}


def argument(rng, name, device):
    shape = SHAPES[name]
    sizes = (sum(shape[1].lengths), *shape[2:]) if Dim in map(type, shape) else shape
    values = put(rng.standard_normal(sizes), device)
    return ragged.RaggedArray(values, shape) if Dim in map(type, shape) else values


def ids(x, count=5):
    """Integers below `count`, with repeats, in the batch and lengths of `x`."""
    return (x.positions() * 3 + x.segment_ids() * 2) % count


def ids_of_rows(table):
    return ids(ragged.zeros(SHAPES["row"]))


def positive(a):
    return a * a + 0.5


def heads_first(x):
    return x.swapaxes(1, 2)


def scores(x, k):
    return heads_first(x) @ k.transpose(0, 2, 3, 1)
