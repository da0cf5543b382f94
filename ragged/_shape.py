"""How a logical shape maps onto `values`.

`values` has the batch and the ragged axes flattened into its axis 0, its *rows*. The regular axes
follow in their logical order, whether they stand before a ragged axis or after it.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged._dim import Dim
from ragged._inputs import as_int

Shape: TypeAlias = tuple[Any, ...]
"""The batch size, then an int or a Dim for each axis."""


def several_ragged_axes(cause: str) -> NotImplementedError:
    return NotImplementedError(f"{cause}, but only one ragged axis is supported")


def check_shape(shape: Sequence[Any], values_shape: tuple[int, ...]) -> Shape:
    """`shape` as a tuple, if it is legal and describes values of `values_shape`."""
    shape = tuple(
        size if isinstance(size, Dim) else as_int(size, f"shape[{axis}]", 0)
        for axis, size in enumerate(shape)
    )
    dims = [size for size in shape if isinstance(size, Dim)]
    if not dims or isinstance(shape[0], Dim):
        raise ValueError(f"a shape must start with the batch size and hold a Dim, unlike {shape}")
    if len(dims) > 1:
        raise several_ragged_axes(f"the shape {shape} holds {len(dims)} Dims")
    (dim,) = dims
    check_items(dim, shape[0])
    if not values_shape:
        raise ValueError("values must have at least one axis")
    check_rows(dim, values_shape[0])
    if regular_sizes(shape) != values_shape[1:]:
        expected = (dim._total, *regular_sizes(shape))
        raise ValueError(f"the shape {shape} needs values of shape {expected}, not {values_shape}")
    return shape


def check_items(dim: Dim, items: int) -> None:
    if dim.depth:
        raise ValueError(f"the first ragged axis must have depth 0, not {dim.depth}")
    if dim.lengths.size != items:
        raise ValueError(f"the batch has {items} items but there are {dim.lengths.size} lengths")


def check_rows(dim: Dim, rows: int) -> None:
    if dim._total != rows:
        item = np.searchsorted(dim.offsets, rows, side="right") - 1
        place = (
            f"item {item} runs past their end" if dim._total > rows else "some belong to no item"
        )
        raise ValueError(f"the lengths add up to {dim._total} but values has {rows} rows: {place}")


def ragged_axis(shape: Shape) -> int:
    for axis, size in enumerate(shape):
        if isinstance(size, Dim):
            return axis
    raise AssertionError("a checked shape holds a Dim")


def regular_sizes(shape: Shape) -> tuple[int, ...]:
    return tuple(size for size in shape[1:] if not isinstance(size, Dim))


def values_axis(axis: int, ragged: int) -> int:
    """The axis of `values` that holds a logical axis, where axis `ragged` is the ragged one."""
    return 0 if axis == ragged else axis - (axis > ragged)


def shape_around(values_shape: tuple[int, ...], dim: Dim, ragged: int) -> Shape:
    """The logical shape of such values, with `dim` at axis `ragged`."""
    return (dim.lengths.size, *values_shape[1:ragged], dim, *values_shape[ragged:])


def normalize_axis(axis: Any, ndim: int) -> int:
    number = as_int(axis, "axis")
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(number, ndim)
    return number % ndim


def normalize_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis or several, each counted from the front, in the order given."""
    if type(axes) is int:
        return (normalize_axis(axes, ndim),)
    several = isinstance(axes, tuple | list | range) or np.ndim(axes) == 1
    found = tuple(normalize_axis(axis, ndim) for axis in (axes if several else (axes,)))
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is repeated in {axes}")
    return found
