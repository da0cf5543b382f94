"""Columns whose rows are Python objects, as pandas holds lists and arrays.

Arrow would call a NaN among them null, and cannot take an array of several axes.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._core.array import RaggedArray
from ragged._numpy.creation.from_items import collect
from ragged._numpy.creation.nesting import is_container
from ragged.interop._bridge.arguments import allow_copy
from ragged.interop._lists.reader import Imported, Request, place_name
from ragged.kernels.interface import Array

_NUMBERS = frozenset({bool, int, float})


def read_objects(rows: Array, request: Request) -> Imported:
    """The items that `ragged.array` finds in an object array, with its nulls filled."""
    allow_copy(request.copy, "they are Python objects")
    with contextlib.suppress(TypeError):  # A null raises this. Any other cause recurs below.
        return _exact(collect(rows, None, "cpu", None, None), rows)
    return _exact(_with_nulls_filled(rows, request), rows)


def _exact(x: RaggedArray, rows: Array) -> Imported:
    """Integers beside floats, or uint64 beside int64, have become floats. No id may be rounded."""
    if x.dtype.kind == "f" and (abs(x.values) >= np.float64(2**53)).any():
        _refuse_rounded(rows, ())
    return Imported(x, True)


def _refuse_rounded(node: Any, place: tuple[int, ...]) -> None:
    if isinstance(node, int | np.integer) and int(float(node)) != int(node):
        raise ValueError(
            f"{place_name(*place)} is {node}, which the column's float64 would round; give all "
            "rows one integer dtype"
        )
    if is_container(node) or (isinstance(node, np.ndarray) and node.dtype.kind in "iu"):
        for index, entry in enumerate(node):
            _refuse_rounded(entry, (*place, index))


def _with_nulls_filled(rows: Array, request: Request) -> RaggedArray:

    def drop(place: tuple[int, ...]) -> list[Any]:
        if request.fill is None:
            request.refuse_null(place_name(*place))
        return []

    # Only the depth and the dtype of the rest tell what a null stands for.
    x = collect(_replaced(rows, (), drop), None, "cpu", None, None)
    number = request.number(x.dtype)

    def fill(place: tuple[int, ...]) -> list[Any]:
        if len(place) < x.ndim:
            return [[]]
        return request.refuse_null(place_name(*place)) if number is None else [number[()]]

    return collect(_replaced(rows, (), fill), x.dtype, "cpu", None, None)


def _replaced(node: Any, place: tuple[int, ...], change: Callable[..., list[Any]]) -> Any:
    """Nested lists, in which each null has become the entries that `change` gives for its place."""
    if not is_container(node) or (place and set(map(type, node)) <= _NUMBERS):
        return node
    missing, entries = getattr(sys.modules.get("pandas"), "NA", None), []
    for index, entry in enumerate(node):
        is_absent_row = not place and isinstance(entry, float) and entry != entry
        if entry is None or entry is missing or is_absent_row:
            entries += change((*place, index))
        else:
            entries.append(_replaced(entry, (*place, index), change))
    return entries
