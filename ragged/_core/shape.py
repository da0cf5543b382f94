"""How a logical shape maps onto `values`, and which shapes are legal.

`values` has the batch and the ragged axes flattened into its axis 0, its *rows*. The regular axes
follow in their logical order, whether they stand before a ragged axis or after it.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._core.dim import Dim
from ragged._core.levels import Levels

MAX_AXES = 32
# Any other fill would be counted, summed or compared.
PADDING_ADVICE = "A function that skips NaN, such as np.nanmean, can take x.to_padded(np.nan)"
NO_AXIS_BEFORE_THE_BATCH = (
    "the batch must stay the first axis; insert the new axis after it, or make x the one item of a "
    "batch with ragged.array([x])"
)

Shape: TypeAlias = tuple[Any, ...]
"""The batch size, then an int or a Dim for each axis."""


class Layout(NamedTuple):
    """All of a shape but its regular sizes. A dense array has one too, with no ragged axes."""

    levels: Levels
    axes: tuple[int, ...]  # Where each of `levels.dims` stands in the shape.


def parse_shape(shape: Any) -> tuple[Shape, Layout]:
    """A caller's shape as a tuple, and its layout, if it is legal."""
    if not isinstance(shape, Iterable):
        shape = (shape,)
    sizes: Shape = tuple(
        size if isinstance(size, Dim) else as_int(size, f"shape[{axis}]", 0)
        for axis, size in enumerate(shape)
    )
    if sizes and isinstance(sizes[0], Dim):
        raise ValueError(f"a shape must start with the batch size, unlike {sizes}")
    axes = tuple(axis for axis, size in enumerate(sizes) if isinstance(size, Dim))
    levels = checked_levels(Levels(sizes[0] if sizes else 1), [sizes[axis] for axis in axes])
    check_legal(sizes, levels, axes)
    return sizes, Layout(levels, axes)


def checked_levels(levels: Levels, dims: Iterable[Dim]) -> Levels:
    """`Levels.extended`, for Dims that may not fit."""
    for dim in dims:
        check_fits_below(levels, dim)
        levels = levels.below(dim)
    return levels


def check_fits_below(levels: Levels, dim: Dim) -> None:
    if dim.depth > levels.count:
        which = f"ragged axis {levels.count + 1}" if levels.count else "the first ragged axis"
        most = f"at most {levels.count}" if levels.count else "0"
        raise ValueError(f"{which} must have depth {most}, not {dim.depth}")
    rows = levels.upto(dim.depth).rows
    if dim._count != rows:
        what = f"axis {dim.depth} has {rows} rows" if dim.depth else f"the batch has {rows} items"
        raise ValueError(f"{what} but there are {dim._count} lengths")


def check_legal(shape: Shape, levels: Levels, axes: tuple[int, ...]) -> None:
    check_axis_count(len(shape))
    max_depth = levels.max_depth
    if max_depth and axes[max_depth - 1 : max_depth] != (max_depth,):
        raise ValueError(
            f"{shape} is not a legal shape: a regular axis stands before an axis on which the "
            "lengths of another depend. Put it after that axis, or use x.to_padded()"
        )


def check_axis_count(count: int) -> None:
    if count > MAX_AXES:
        raise ValueError(f"a ragged array can have at most {MAX_AXES} axes, not {count}")


def check_rows(levels: Levels, rows: int) -> None:
    if levels.rows == rows:
        return
    if levels.count and levels.dims[0]._is_abstract:
        place = ""
    elif levels.rows > rows:
        place = f": item {levels.item_of(rows)} runs past their end"
    else:
        place = ": some belong to no item"
    raise ValueError(f"the lengths add up to {levels.rows} but values has {rows} rows{place}")


def check_independent(shape: Shape, axes: Collection[int], action: str) -> None:
    """Refuse to work along `axes` if the lengths of another axis depend on one of them."""
    for other, size in enumerate(shape):
        if isinstance(size, Dim) and other not in axes:
            for axis in axes:
                if 1 <= axis <= size.depth:
                    raise ValueError(
                        f"cannot {action} axis {axis} of {shape}: the lengths of axis {other} "
                        f"depend on it, so its entries do not line up. {PADDING_ADVICE}"
                        + regular_advice(shape)
                    )


def regular_advice(*shapes: Shape) -> str:
    """The end of an error, if one of `shapes` has last axes that are ragged but do not vary.

    Features that were stored as lists of lists arrive so.
    """
    for shape in shapes:
        kept = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
        if any(shape[axis]._is_unknown() for axis in kept):
            continue
        if len(kept) > 1 and kept[-1] == len(shape) - 1 and shape[-1].min == shape[-1].max:
            while len(kept) > 1 and shape[kept[-1]].min == shape[kept[-1]].max:
                kept.pop()
            return (
                f". The last axis is ragged, but all its lengths are {shape[-1].max}: pass "
                f"ragged_axes={kept[0] if len(kept) == 1 else tuple(kept)} to ragged.array, "
                "from_arrow or from_awkward to make it regular"
            )
    return ""


def regular_sizes(shape: Shape) -> tuple[int, ...]:
    return tuple([size for size in shape[1:] if type(size) is not Dim])


def values_axis(axis: int, ragged_axes: tuple[int, ...]) -> int:
    """The axis of `values` that holds a regular axis of the shape."""
    return axis - sum(ragged < axis for ragged in ragged_axes)


def normalize_axis(axis: Any, ndim: int) -> int:
    number = axis if type(axis) is int else as_int(axis, "axis")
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


def swapped_order(ndim: int, a: Any, b: Any) -> list[int]:
    order = list(range(ndim))
    a, b = normalize_axis(a, ndim), normalize_axis(b, ndim)
    order[a], order[b] = b, a
    return order


def moved_order(ndim: int, source: Any, destination: Any) -> list[int]:
    sources, destinations = normalize_axes(source, ndim), normalize_axes(destination, ndim)
    if len(sources) != len(destinations):
        raise ValueError("source and destination must name as many axes")
    order = [axis for axis in range(ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return order


def unpack_varargs(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The numbers in `f(a, b)` or in `f((a, b))`."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list | range | np.ndarray):
        return tuple(arguments[0])
    return arguments
