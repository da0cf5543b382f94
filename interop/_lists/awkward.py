"""Awkward arrays of nested lists of numbers."""

from typing import Any

from ragged._core.array import RaggedArray
from ragged._numpy.creation.from_items import RaggedAxes
from ragged.interop._bridge.arguments import as_copy_choice, optional_library
from ragged.interop._lists.columns import import_lists
from ragged.interop._lists.export import as_nested_lists


def from_awkward(
    array: Any, *, fill: Any = None, copy: bool | None = None, ragged_axes: RaggedAxes = None
) -> RaggedArray:
    """An Awkward array of lists as a ragged array, around the same values where possible.

    Parameters
    ----------
    array
        An `awkward.Array` of numbers on the CPU, or its layout.
    fill
        Without it a None raises. With it, missing numbers become `fill` and missing lists empty.
        `fill=[]` accepts only missing lists.
    copy : True, False or None
        The result is read-only unless this is True. False raises if the values must be copied.
    ragged_axes
        All the axes that are ragged; by default the type decides. With 1, lists of lists of D
        numbers give (B, L*, D).

    Returns
    -------
    RaggedArray
        (B, L*, ...) on the CPU, with an item for each row.

    Examples
    --------
    >>> import awkward as ak
    >>> ragged.interop.from_awkward(ak.Array([[1, 2], [], [3]])).shape
    (3, Dim([2, 0, 1]))
    """
    optional_library("awkward", "awkward")
    return import_lists(array, fill, copy, ragged_axes, "from_awkward needs an awkward.Array")


def to_awkward(x: Any, *, copy: bool | None = None) -> Any:
    """An array as an Awkward array, around the same values where possible.

    Ragged axes become `var` and regular axes keep their sizes. bfloat16 becomes float32.

    Parameters
    ----------
    x
        A ragged or dense array of any library.
    copy : True, False or None
        None shares the values where it can. False raises where it cannot, and True never shares.

    Returns
    -------
    awkward.Array
        On the CPU, with a row for each item.

    Examples
    --------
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
