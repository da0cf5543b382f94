"""Reshaping, item by item and in NumPy's order of elements."""

import math
from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import assemble, assemble_ragged, values_of
from ragged._core.shape import Shape, check_axis_count, check_legal, checked_levels
from ragged._numpy.manipulation.axes import in_logical_order, make_ragged, make_regular
from ragged.kernels.interface import Array


def ravel(x: Any) -> Array:
    """All elements of a ragged or dense array, as one dense vector."""
    values = values_of(in_logical_order(x) if isinstance(x, RaggedArray) else x)
    with device_guard(values):
        return allocation.reshape(values, -1)


def reshape(x: RaggedArray, shape: tuple[Any, ...]) -> Any:
    wanted = tuple(size if isinstance(size, Dim) else as_int(size, "a size", -1) for size in shape)
    try:
        return _reshape(x, wanted)
    except ValueError as error:
        raise ValueError(f"cannot reshape {x.shape} to {wanted}: {error}") from None


def _reshape(x: RaggedArray, wanted: Shape) -> Any:
    check_axis_count(len(wanted))
    if wanted.count(-1) > 1:
        raise ValueError("only one size can be -1")
    axes = [axis for axis, size in enumerate(wanted) if isinstance(size, Dim)]
    if not axes and wanted[:1] == (-1,):
        return ravel(x).reshape(wanted)
    if not wanted or wanted[0] not in (len(x), -1):
        raise ValueError("the batch must stay first; ragged.concatenate(x) joins the items")
    wanted = (len(x), *wanted[1:])
    if len(axes) < x._layout.levels.count and -1 in wanted:
        axes = sorted([*axes, wanted.index(-1)])
    if not axes:
        raise ValueError(f"give the ragged axis as x.shape[{x._layout.axes[0]}] or as -1")
    if (regular := _regroup_regular_axes(x, wanted, axes)) is not None:
        return regular
    if -1 in wanted and wanted.index(-1) not in axes:
        wanted = _with_regular_size(x, wanted)
    return _redivide(x, wanted, axes)


def _regroup_regular_axes(x: RaggedArray, wanted: Shape, axes: list[int]) -> RaggedArray | None:
    """The reshaped array, if the ragged axes stay as they are and no element crosses one."""
    levels, ragged = x._layout
    if len(axes) != levels.count:
        return None
    sizes: list[int] = []
    for old, new in zip(_between(x.shape, ragged), _between(wanted, axes), strict=True):
        if (fitted := _fit(new, math.prod(old))) is None:
            return None
        sizes += fitted
    for axis, dim in zip(axes, levels.dims, strict=True):
        if wanted[axis] != -1 and not dim._matches(wanted[axis]):
            return None
    with device_guard(x._values):
        return assemble_ragged(allocation.reshape(x._values, levels.rows, *sizes), levels, axes)


def _between(shape: Shape, axes: Any) -> list[Shape]:
    return [shape[a + 1 : b] for a, b in zip([0, *axes], [*axes, len(shape)], strict=True)]


def _fit(sizes: Shape, elements: int) -> list[int] | None:
    """`sizes` with any -1 filled in, if they then hold exactly this many elements."""
    known = math.prod(size for size in sizes if size != -1)
    if -1 in sizes and known == 0:
        return None
    filled = [elements // known if size == -1 else size for size in sizes]
    return filled if math.prod(filled) == elements else None


def _with_regular_size(x: RaggedArray, wanted: Shape) -> Shape:
    """`wanted` with the size that its -1 needs for the elements to add up."""
    known = checked_levels(Levels(len(x)), [size for size in wanted if isinstance(size, Dim)]).rows
    known *= math.prod(size for size in wanted[1:] if size != -1 and not isinstance(size, Dim))
    if known == 0:
        raise ValueError("with no elements, the size of -1 is unknown")
    return tuple(x.size // known if size == -1 else size for size in wanted)


def _redivide(x: RaggedArray, wanted: Shape, axes: list[int]) -> Any:
    """Lay out what follows the axes that both shapes start with in order, and cut it up anew."""
    old_axes = x._layout.axes
    kept = 1
    while kept < min(old_axes[-1], axes[-1]) and x.shape[kept] == wanted[kept]:
        kept += 1
    leading = [size for size in wanted[1:kept] if not isinstance(size, Dim)]
    ordered = make_ragged(x, range(kept, old_axes[-1]))
    old, values = ordered._layout.levels, ordered._values
    shared = old.upto(sum(axis < kept for axis in old_axes))
    trailing = wanted[axes[-1] + 1 :]

    sizes = wanted[kept : axes[-1] + 1]
    dims = [size if isinstance(size, Dim) else uniform(len(x), abs(size)) for size in sizes]
    # Elements are counted under each row of the deepest shared level that lengths depend on.
    depth = min(shared.count, max(dim.depth for dim in (*old.dims[shared.count :], *dims)))

    def elements(dims: Any, row_size: int) -> Array:
        return checked_levels(shared.upto(depth), dims).runs(depth).lengths * row_size

    held = elements(old.dims[shared.count :], math.prod(x.shape[old_axes[-1] + 1 :]))
    needed = elements(dims, math.prod(trailing))
    if -1 in sizes:
        if any(dim.depth > shared.count + sizes.index(-1) for dim in dims):
            raise ValueError("-1 cannot stand for an axis on which another depends")
        if 0 in (*sizes, *trailing):
            raise ValueError("with no elements, the size of -1 is unknown")
        lengths = held // np.maximum(needed, 1)
        dims[sizes.index(-1)], needed = Dim._owning(lengths, depth), needed * lengths
    if (unequal := held != needed).any():
        row = int(unequal.argmax())
        cause = "does not divide evenly" if -1 in sizes else f"has {held[row]} elements"
        raise ValueError(
            f"{shared.upto(depth).name_of(row)} {cause}"
            + ("" if -1 in sizes else f", where the new shape has {needed[row]}")
        )

    levels = shared.extended(dims)
    check_legal(wanted, levels, tuple(axes))
    with device_guard(values):
        if leading:  # They stay regular, so they must not take part in the new division.
            values = _behind_rows(values, len(leading), levels.rows, trailing)
        else:
            values = allocation.reshape(values, levels.rows, *trailing)
    result = assemble(values, levels, [*old_axes[: shared.count], *range(kept, axes[-1] + 1)])
    for axis in reversed(range(kept, axes[-1])):
        if axis not in axes:
            result = make_regular(result, axis, wanted[axis])
    return result


def _behind_rows(values: Array, count: int, rows: int, trailing: Shape) -> Array:
    """Reshape the rows and trailing axes of `values`, apart from the `count` axes between them."""
    first = values.transpose(*range(1, count + 1), 0, *range(count + 1, values.ndim))
    divided = allocation.reshape(first, *first.shape[:count], rows, *trailing)
    return divided.transpose(count, *range(count), *range(count + 1, divided.ndim))
