"""Walk an Awkward array from its outermost node to its numbers."""

from typing import Any

import numpy as np

from ragged.interop._lists.entries import Bits
from ragged.interop._lists.reader import Imported, ListReader, Request, joined


def read_awkward(ak: Any, array: Any, request: Request) -> Imported:
    if (backend := ak.backend(array)) != "cpu":
        raise ValueError(
            f"the Awkward array has the {backend} backend; use ak.to_backend(array, 'cpu') first"
        )
    node = ak.to_layout(array)
    reader = ListReader(len(node), request)
    while not (node.is_numpy or node.is_unknown):
        node = _step_down(ak.contents, node, reader)
    if node.is_unknown:
        reader.untyped()
    else:
        reader.numbers(np.asarray(node.data))
    return joined([reader])


def _step_down(contents: Any, node: Any, reader: ListReader) -> Any:
    """Tell the reader of a node that holds another, and return that one."""
    if node.is_record:
        raise TypeError(f"the array holds records, not numbers; choose one among {node.fields}")
    if node.is_union or node.parameter("__array__") in ("string", "bytestring"):
        raise TypeError(f"the array holds {node.form.type}, not numbers of one type and depth")

    def reached(index: Any) -> Any:
        return reader.entries.of(np.asarray(index.data)[: len(node)])

    if node.is_regular:
        reader.fixed_lists(node.size)
        return node.content[: len(node) * node.size]
    if node.is_list:
        reader.lists(reached(node.starts), reached(node.stops), len(node.content))
        return node.content
    if node.is_indexed:
        index = reached(node.index)
        if node.is_option:
            reader.nulls(index < 0)
        reader.indexed(index, len(node.content))
        return node.content
    if isinstance(node, contents.ByteMaskedArray):
        reader.nulls((reached(node.mask) != 0) != node.valid_when)
    elif isinstance(node, contents.BitMaskedArray):
        mask = Bits(np.asarray(node.mask.data), 0, len(node), lsb_first=node.lsb_order)
        reader.nulls(reader.entries.of(mask) != node.valid_when)
    return node.content[: len(node)]
