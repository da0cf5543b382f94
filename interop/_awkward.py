"""Awkward arrays of nested lists of numbers."""

from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged.interop._arguments import as_copy_choice, optional_library
from ragged.interop._entries import Bits
from ragged.interop._list_export import as_nested_lists
from ragged.interop._list_import import ListReader, joined


def from_awkward(array: Any, *, fill: Any = None, copy: bool | None = None) -> RaggedArray:
    """An Awkward array, or its layout, as an array on the CPU, around the same values if possible.

    None raises unless `fill` is given: then missing numbers become `fill`, and missing lists
    empty. `fill=[]` accepts only missing lists. The result is read-only unless `copy=True`;
    `copy=False` raises if the values must be copied.

    >>> import awkward as ak
    >>> ragged.interop.from_awkward(ak.Array([[1, 2], [], [3]])).shape
    (3, Dim([2, 0, 1]))
    """
    ak, copy = optional_library("awkward", "awkward"), as_copy_choice(copy)
    if not isinstance(array, ak.Array | ak.contents.Content):
        raise TypeError(
            f"from_awkward needs an awkward.Array, not {type(array).__name__}; use ragged.array "
            "for lists and from_arrow for Arrow columns"
        )
    if (backend := ak.backend(array)) != "cpu":
        raise ValueError(
            f"the Awkward array has the {backend} backend; use ak.to_backend(array, 'cpu') first"
        )
    node = ak.to_layout(array)
    reader = ListReader(len(node), fill, copy)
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


def to_awkward(x: Any, *, copy: bool | None = None) -> Any:
    """An `awkward.Array` on the CPU, around the same values where possible.

    Ragged axes become `var` and regular axes keep their sizes; bfloat16 becomes float32.
    `copy=True` never shares the values, and `copy=False` raises if they must be copied.

    >>> print(ragged.interop.to_awkward(ragged.from_lengths(np.ones((3, 2)), [1, 2])).type)
    2 * var * 2 * float64
    """
    ak, copy = optional_library("awkward", "awkward"), as_copy_choice(copy)
    axes, values, is_copy = as_nested_lists(x, copy, "Awkward")
    node = ak.contents.NumpyArray(values.copy() if copy and not is_copy else values)
    for rows, offsets, size in axes:
        if offsets is None:
            node = ak.contents.RegularArray(node, size, zeros_length=rows)
        else:
            node = ak.contents.ListOffsetArray(ak.index.Index64(offsets), node)
    return ak.Array(node)
