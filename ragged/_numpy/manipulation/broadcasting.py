"""NumPy's broadcasting rule on logical shapes, carried over to `values`."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.tracer import refuse_abstract
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import assemble, layout_of, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import Layout, Shape, parse_shape, regular_advice, regular_sizes
from ragged._core.typing import Kind, Operand
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

_depth = operator.attrgetter("_depth")


@public(np.broadcast_to, takes_dim=True)
def broadcast_to(x: Operand[Kind], shape: Sequence[SupportsIndex | Dim]) -> Kind:
    """Repeat an array to a shape, which may be ragged.

    Parameters
    ----------
    x
        A ragged or a dense array.
    shape
        Ints and Dims. A Dim matches an equal Dim, 1 or a Dim of ones. A ragged `x` gains no axes.

    Returns
    -------
    array
        Of `shape`. It is a view, unless rows must be repeated.

    Examples
    --------
    >>> ragged.broadcast_to(np.array([[7], [8]]), (2, ragged.Dim([3, 1]))).tolist()
    [[7, 7, 7], [8]]
    """
    a, values = unwrap(x)
    shape, layout = parse_shape(shape)
    check_broadcasts_to(a.shape, shape, layout)
    if not layout.axes:
        values = own_rows(a, layout, len(shape)) if isinstance(a, RaggedArray) else values
        return _dense.broadcast_to(values, shape)  # type: ignore[no-any-return]
    sizes = (layout.levels.rows, *regular_sizes(shape))
    return assemble(_dense.broadcast_to(on_rows(a, layout, len(shape)), sizes), *layout)  # type: ignore[no-any-return]


def fitted(x: Any, shape: Shape) -> Any:
    """`broadcast_to` for an operand. One that fits stays writable, and so the tape copies it."""
    return x if x.shape == shape else broadcast_to(x, shape)


def plainly_fits(given: Shape, shape: Shape) -> bool:
    """A quick test that `given` broadcasts to `shape`, which passes for the usual operands."""
    if len(given) != len(shape):
        return (
            len(given) < len(shape)
            and given == shape[len(shape) - len(given) :]
            and Dim not in map(type, given)
        )
    if given[0] != shape[0] and Dim in map(type, given):
        return False
    for size, other in zip(given, shape, strict=True):
        if size is not other and not (type(size) is int and size in (1, other)):
            return False
    return True


def check_broadcasts_to(given: Shape, shape: Shape, layout: Layout) -> None:
    if not given or plainly_fits(given, shape):
        return
    if len(given) <= len(shape):
        common, found = common_shape([shape, _ones_as_ints(given, shape)], layout)
        same_ints = (common[0], *regular_sizes(common)) == (shape[0], *regular_sizes(shape))
        if found.axes == layout.axes and same_ints and not is_repeated(shape, common, found):
            return
    raise ValueError(f"cannot broadcast {given} to {shape}")


def _ones_as_ints(given: Shape, shape: Shape) -> Shape:
    """`given` with 1 for each Dim of ones that meets an int, and on which no other depends."""
    pinned = max((size.depth for size in given if isinstance(size, Dim)), default=-1)
    if pinned < 0 or len(given) != len(shape) or given[0] != shape[0]:
        return given
    return tuple(
        1 if axis > pinned and _is_ones(size) and not isinstance(other, Dim) else size
        for axis, (size, other) in enumerate(zip(given, shape, strict=True))
    )


def _is_ones(size: Any) -> bool:
    return isinstance(size, Dim) and size._is_ones()


def is_repeated(given: Shape, common: Shape, layout: Layout) -> bool:
    """Whether a Dim in `given` is repeated to reach `common`, to which `given` broadcasts."""
    return any(
        isinstance(size, Dim)
        and size is not other
        and size._is_short()
        and (not isinstance(other, Dim) or layout.levels.difference(size, other))
        for size, other in zip(given, common, strict=False)
    )


def broadcast_shape(arrays: Sequence[Any]) -> Shape:
    """What ragged and dense arrays broadcast to."""
    shapes = [a.shape for a in arrays]
    model = next((a for a in arrays if isinstance(a, RaggedArray)), None)
    return np.broadcast_shapes(*shapes) if model is None else common_shape(shapes, model._layout)[0]


def common_shape(shapes: Sequence[Shape], known: Layout) -> tuple[Shape, Layout]:
    """What `shapes` broadcast to. `known` is the layout of one of them, to share its caches."""
    ndim = max(map(len, shapes))

    def failure(cause: str) -> ValueError:
        return ValueError(f"cannot broadcast {' with '.join(map(str, shapes))}: {cause}")

    ragged = [shape for shape in shapes if any(isinstance(size, Dim) for size in shape)]
    if any(len(shape) < ndim for shape in ragged):
        raise failure(
            "a ragged array cannot gain leading axes; add trailing ones with x[..., None]"
        )
    if any(shape[0] != ragged[0][0] for shape in ragged):
        counts = sorted({shape[0] for shape in ragged})
        raise failure(f"one has {counts[0]} items and the other {counts[1]}")

    common: list[Any] = []
    axes: list[int] = []
    levels = known.levels.upto(0)
    stretched: list[tuple[int, int]] = []  # Which of `ragged` is repeated, and along which axis.
    for axis in range(ndim):
        sizes = [shape[axis - ndim] for shape in shapes if len(shape) >= ndim - axis]
        ints = [size for size in sizes if not isinstance(size, Dim) and size != 1]
        own = {n: shape[axis] for n, shape in enumerate(ragged) if type(shape[axis]) is Dim}
        for n in own if stretched else ():
            repeated = [along for which, along in stretched if which == n]
            if (dim := _restated(ragged[n], axis, repeated, Layout(levels, tuple(axes)))) is None:
                raise failure(f"the lengths of axis {axis} depend on an axis that meets an int")
            own[n] = dim
        # Of Dims with equal lengths the shallowest leaves the most operations legal.
        dims = sorted(own.values(), key=_depth) if own else []
        if dims and ints:
            if not all(map(_is_ones, dims)):
                _refuse_if_unread(dims)
                raise failure(
                    f"ragged axis {axis} matches only an equal Dim or 1, not {ints[0]}. Give one "
                    "entry per item a length axis of 1 (keepdims=True), and one per row "
                    f"x.with_values(){regular_advice(*shapes)}"
                )
            stretched, dims = stretched + [(n, axis) for n in own], []
        elif len(dims) > 1 and any(levels.difference(dims[0], dim) for dim in dims[1:]):
            _refuse_if_unread(dims)
            dims = [min(dims, key=lambda dim: (dim._is_ones(), dim._is_short()))]
            for n, dim in own.items():
                if cause := levels.difference(dims[0], dim):
                    if not dim._is_short() or (cause := _gap(dim, dims[0], levels)):
                        raise failure(cause)
                    stretched.append((n, axis))
        if axis == 0 and ragged:
            ints.insert(0, ragged[0][0])
        if unequal := [size for size in ints if size != ints[0]]:
            raise failure(f"axis {axis} has sizes {ints[0]} and {unequal[0]}")
        common.append((dims or ints or [1])[0])
        if axis == 0 and common[0] != levels.items:
            levels = Levels(common[0])
        if dims:
            axes.append(axis)
            cached = known.levels.upto(len(axes))
            same = cached.upto(levels.count) is levels and cached.dims[levels.count :] == (dims[0],)
            levels = cached if same else levels.below(dims[0])
    return tuple(common), Layout(levels, tuple(axes))


def _gap(short: Dim, target: Dim, levels: Levels) -> str | None:
    """Where a short Dim has nothing to repeat. It may be 0 with the target, as in `x[:, :1]`."""
    if short._is_ones():
        return None
    rows = levels.upto(max(short.depth, target.depth))
    lengths = rows.per_row(target).lengths * (rows.per_row(short).lengths == 0)
    if not lengths.any():
        return None
    row = int((lengths > 0).argmax())
    return f"{rows.name_of(row)} has length {lengths[row]} in one and 0 in the other"


def _refuse_if_unread(dims: Sequence[Dim]) -> None:
    """Only its lengths show whether an abstract Dim is of ones. An eager bridge then reads them."""
    if any(dim._is_abstract and dim._total <= dim._count for dim in dims):
        refuse_abstract("lengths")


def _restated(shape: Shape, axis: int, repeated: list[int], common: Layout) -> Dim | None:
    """The Dim at `axis` once the axes in `repeated` are, or None if no Dim can say it."""
    dim: Dim = shape[axis]
    while dim.depth in repeated and shape[dim.depth]._is_ones():
        dim = dim._at_depth(dim.depth - 1)
    depth = dim.depth
    if all(along > depth for along in repeated):
        return dim
    if common.axes[depth - 1 : depth] != (depth,):
        return None
    places = common.levels.upto(depth).places()
    own = Levels(shape[0]).extended(shape[1 : depth + 1])
    rows = own.rows_at([0 if along in repeated else place for along, place in enumerate(places)])
    return Dim._owning(dim.lengths[rows], depth)


def _short_axes(own: Layout, layout: Layout) -> dict[int, Dim]:
    """The Dims of an operand that may be repeated. Any entry along them is at place 0."""
    dims = own.levels.dims
    if not any(map(Dim._is_short, dims)) or dims == layout.levels.dims[: own.levels.count]:
        return {}
    common = dict(zip(layout.axes, layout.levels.dims, strict=True))
    return {
        axis: dim
        for axis, dim in zip(own.axes, own.levels.dims, strict=True)
        if dim is not common.get(axis) and dim._is_short() and dim != common.get(axis)
    }


def own_rows(operand: Any, layout: Layout, ndim: int) -> Array:
    """The operand's own rows, then one axis for each regular axis of the common shape."""
    values = values_of(operand)
    if isinstance(operand, RaggedArray) and operand._layout.axes == layout.axes:
        return values
    shape = (1,) * (ndim - operand.ndim) + operand.shape
    sizes = [1 if type(s) is Dim else s for a, s in enumerate(shape) if a and a not in layout.axes]
    with device_guard(values):
        return values.reshape(values.shape[0] if operand.ndim == ndim else 1, *sizes)


def level_of(operand: Any, layout: Layout, ndim: int) -> int | None:
    """The level of `layout` with a row for each of the operand's, if there is one.

    An operand of one row, which NumPy repeats by itself, counts as having them all.
    """
    if not isinstance(operand, RaggedArray):
        return 0 if operand.ndim == ndim and operand.shape[0] != 1 else layout.levels.count
    axes = operand._layout.axes
    is_own = operand._layout.levels is layout.levels
    if not is_own and (short := _short_axes(operand._layout, layout)):
        if not all(dim._is_ones() for dim in short.values()):
            return None
        axes = tuple(axis for axis in axes if axis not in short)
    return len(axes) if axes == layout.axes[: len(axes)] else None


def on_rows(operand: Any, layout: Layout, ndim: int) -> Array:
    """A dense array that broadcasts against the values of the common shape as `operand` does."""
    values, levels = own_rows(operand, layout, ndim), layout.levels
    if (level := level_of(operand, layout, ndim)) is not None:
        return _rows.spread(values, levels, level)
    own = layout_of(operand)
    places = [*levels.upto(levels.count - 1).places(), 0]
    pairs = zip(own.axes, own.levels.dims, strict=True)
    long = [axis for axis, dim in pairs if not dim._is_short()]
    inner = (places[1 + layout.axes.index(axis)] if axis in long else 0 for axis in own.axes)
    starts, step = own.levels.rows_at([places[0], *inner]), int(layout.axes[-1] in long)
    return _rows.copy_runs(values, _rows.Runs(levels.runs(levels.count - 1), starts, step))
