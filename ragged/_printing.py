"""The repr: a few entries of a few items, so that it is short and cheap at any size."""

import sys

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import entered, move, namespace
from ragged.kernels.interface import Array

_PREFIX = "RaggedArray(["
_EDGE_ITEMS = 3


def describe(x: RaggedArray) -> str:
    if len(x) <= 2 * _EDGE_ITEMS:
        lines = [_one_line(item) for item in x]
    else:
        lines = [_one_line(x[i]) for i in (*range(_EDGE_ITEMS), *range(-_EDGE_ITEMS, 0))]
        lines.insert(_EDGE_ITEMS, "...")
    items = (",\n" + " " * len(_PREFIX)).join(lines)
    device = "" if x.device == "cpu" else f", device={x.device!r}"
    return f"{_PREFIX}{items}], shape={x.shape}, dtype={x.dtype}{device})"


def _one_line(item: Array) -> str:
    if item.size == 0:
        return "[]"
    edge = 3 if item.ndim == 1 or item.size <= 12 else 1
    with entered(item):
        for axis, size in enumerate(item.shape):
            if size > 2 * edge + 1:  # Keep one entry too many, which NumPy then prints as "...".
                before = (slice(None),) * axis
                ends = item[(*before, slice(edge + 1))], item[(*before, slice(-edge, None))]
                item = namespace(item).concatenate(ends, axis=axis)
    shown = move(item, "cpu")
    text = np.array2string(
        shown.astype(np.float32) if shown.dtype.name == "bfloat16" else shown,
        max_line_width=sys.maxsize,
        precision=4,
        separator=", ",
        threshold=0,
        edgeitems=edge,
    )
    text = " ".join(text.split()).replace("[ ", "[").replace(" ,", ",").replace(" ]", "]")
    return text if len(text) <= 100 else text[:96] + " ..."
