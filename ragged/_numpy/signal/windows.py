"""Sliding windows, convolution and correlation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move
from ragged._buffers.dtypes import INT64, is_float, require_real
from ragged._buffers.inputs import as_int
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import assemble, cast, on_one_device, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.shape import check_axis_count, check_independent, normalize_axis, values_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.indexing.keys import ALL
from ragged._numpy.indexing.selection import Selection
from ragged._numpy.manipulation.axes import make_ragged
from ragged._numpy.math.scans import flip
from ragged._numpy.signal.common import listed
from ragged.kernels.interface import Array


@public(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Operand[Kind], window_shape: int | Sequence[int], axis: int | Sequence[int] | None = None,
    *, subok: bool = False, writeable: bool = False,
) -> Kind:  # fmt: skip
    """Every window that fits within an item. Unlike NumPy's, the result is a copy.

    Parameters
    ----------
    x
        A ragged or a dense array.
    window_shape
        The size of a window along each of `axis`.
    axis
        One axis or several, but not the batch of a ragged `x`. None takes all.
    subok, writeable
        NumPy's. A window cannot be written through, so `writeable=True` is refused.

    Returns
    -------
    array
        Each of `axis` counts the windows, and an item that is too short has none. The windows' own
        axes come last.

    Examples
    --------
    >>> ragged.sliding_window_view(ragged.array([[1, 2, 3], [4], [5, 6]]), 2, axis=1).tolist()
    [[[1, 2], [2, 3]], [], [[5, 6]]]
    """
    result, _ = unwrap(x)
    if writeable:
        raise ValueError("the windows are a copy, so writing to them would not change x")
    sizes = listed(window_shape)
    axes = [
        normalize_axis(a, result.ndim) for a in listed(range(result.ndim) if axis is None else axis)
    ]
    if len(sizes) != len(axes):
        raise ValueError(
            f"window_shape has {len(sizes)} size(s) for {len(axes)} axes; pass axis=, such as 1"
        )
    check_axis_count(result.ndim + len(axes))
    for size, place in zip(sizes, axes, strict=True):
        with device_guard(values_of(result)):
            result = _windows(result, as_int(size, "window_shape", 1), place)
    return result  # type: ignore[no-any-return]


def _windows(x: Any, size: int, axis: int) -> Any:
    values, ragged = values_of(x), x._layout.axes if isinstance(x, RaggedArray) else ()
    if ragged and axis == 0:
        raise ValueError("the items differ in length, so no window can go along the batch")
    check_independent(x.shape, (axis,), "slide a window along")
    if axis in ragged:
        return _ragged_windows(x, size, ragged.index(axis))
    if size > x.shape[axis]:
        raise ValueError(f"a window of {size} does not fit axis {axis}, of size {x.shape[axis]}")
    place = values_axis(axis, ragged) if ragged else axis
    count = x.shape[axis] - size + 1
    sizes = (*values.shape[:place], count, *values.shape[place + 1 :], size)
    require_room("the windows", sizes, values.dtype, device_of(values))
    numbers = _primitives.even_offsets(values, x.shape[axis], 1)
    others = [other for other in range(values.ndim) if other != place]
    index = (numbers[:count, None] + numbers[:size]).reshape(count * size)
    rows = _rows.gather(values.transpose(place, *others), index)
    windows = rows.reshape(count, size, *rows.shape[1:])
    order = *range(2, 2 + place), 0, *range(2 + place, windows.ndim), 1
    return rewrap(x, windows.transpose(*order))


def _ragged_windows(x: RaggedArray, size: int, level: int) -> Any:
    """Each window is a run of rows. Their starts are numbered on the device."""
    values, (levels, axes) = x._values, x._layout

    def element(place: int) -> Selection:
        """That element of every window."""
        selection = Selection(levels, None)
        for each in range(levels.count):
            selection.slice(slice(place, place + 1 - size or None) if each == level else ALL)
        return selection

    if size == 1:
        return x[..., None].copy()
    first, rows = element(0), _rows.as_matrix(values)
    count = first.levels.rows
    require_room("the windows", (count, *values.shape[1:], size), values.dtype, device_of(values))
    starts, steps = _rows.numbers_beside(first.runs(), values), None
    if level < levels.count - 1:
        steps = _rows.numbers_beside(element(1).runs(), values) - starts
    offsets = _primitives.even_offsets(values, count, size)
    (rows,) = _primitives.copy_runs(
        rows, offsets, starts, steps, rows=count * size, step=1, distinct=False
    )
    windows = rows.reshape(count, size, *values.shape[1:])
    return assemble(windows.transpose(0, *range(2, windows.ndim), 1), first.levels, axes)


@public(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The convolution of each item with a vector, or with the same item of another array.

    Parameters
    ----------
    a, v
        Ragged arrays of shape (B, L*), or dense vectors, which all items share. Beside a ragged
        array, a dense (B, K) has a vector for each item.
    mode
        For lengths m >= n, "full" gives m + n - 1 results, "same" the middle m, and "valid" the
        m - n + 1 in which the shorter lies within the longer. Either may be the longer.

    Returns
    -------
    array
        (B, M*), or a vector if both are. An empty item stays empty. Sums are taken in 64 bits.

    Examples
    --------
    >>> ragged.convolve(ragged.array([[1, 2, 3], [], [4]]), [1, 10]).tolist()
    [[1, 12, 23, 30], [], [4, 40]]
    """
    return _slide(a, v, mode, "convolve")


@public(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """The sliding dot product of each item with a vector, or with the same item of another array.

    Parameters
    ----------
    a, v
        Ragged arrays of shape (B, L*), or dense vectors, which all items share. Beside a ragged
        array, a dense (B, K) has a vector for each item.
    mode
        "valid", "same" or "full", as in `convolve`.

    Returns
    -------
    array
        The convolution of `a` with `v` reversed.

    Examples
    --------
    >>> ragged.correlate(ragged.array([[1, 2, 3], [], [4, 5]]), [1, 10]).tolist()
    [[21, 32], [], [54]]
    """
    return _slide(a, v, mode, "correlate")


def _slide(a: Any, v: Any, mode: str, function: str) -> Any:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    a, v = on_one_device((a, v), "av")
    a, v = _vectors(a, v, function), _vectors(v, a, function)
    require_real(dtype := np.result_type(a.dtype, v.dtype), function)
    batches = {len(each) for each in (a, v) if isinstance(each, RaggedArray)}
    if len(batches) > 1:
        raise ValueError(f"a has {len(a)} items and v has {len(v)}")
    dim, lags = _results(_lengths(a), _lengths(v), mode, function == "correlate")

    step = -1
    if batches and not isinstance(a, RaggedArray):  # The kernel shares only its second operand.
        a, v = flip(v, 1) if function == "correlate" else v, a
    elif function == "correlate":
        step, lags = 1, lags - (_lengths(v) - 1)
    x, taps = (cast(values_of(each), dtype) for each in (a, v))
    require_room("the result", (dim._total,), dtype, device_of(x))
    with device_guard(x):
        if not is_float(dtype):
            x, taps = cast(x, INT64), cast(taps, INT64)
        offsets = (a._dim if batches else uniform(1, x.shape[0]))._beside(x).offsets
        tap_offsets = v._segments.offsets if isinstance(v, RaggedArray) else None
        layout = offsets, tap_offsets, dim._beside(x).offsets, move(lags, device_of(x))
        (out,) = _primitives.segment_correlate(x, taps, *layout, rows=dim._total, step=step)
    out = cast(out, dtype)
    return assemble(out, Levels(len(a)).below(dim), (1,)) if batches else out


def _vectors(x: Any, other: Any, function: str) -> Any:
    if x.ndim == 2 and isinstance(other, RaggedArray):
        x = make_ragged(x, [1])
    if x.ndim > (2 if isinstance(x, RaggedArray) else 1):
        raise ValueError(
            f"{function} takes ragged arrays of shape (B, L*) and dense vectors, not {x.shape}; "
            "for rows of features write `ragged.sliding_window_view(x, len(v), axis=1) @ v`, "
            "which correlates; `v[::-1]` convolves"
        )
    if not isinstance(x, RaggedArray) and x.shape == (0,):
        raise ValueError(f"{function} cannot take an empty vector")
    return x if x.ndim else x.reshape(1)


def _lengths(x: Any) -> Array:
    return x._dim.lengths if isinstance(x, RaggedArray) else np.array([int(x.shape[0])])


def _results(first: Array, second: Array, mode: str, correlates: bool) -> tuple[Dim, Array]:
    """How many results each item has, and where they start in its full convolution."""
    shorter = np.minimum(first, second)
    if mode == "full":
        counts, starts = first + (second - 1), np.zeros(len(shorter), np.int64)
    elif mode == "valid":
        counts, starts = abs(first - second) + 1, shorter - 1
    else:  # NumPy correlates with the operands exchanged if the second is longer, and reverses.
        counts = np.maximum(first, second)
        starts = (shorter - 1 + (correlates & (first < second))) // 2
    if not shorter.all():
        counts *= shorter > 0
    return Dim._owning(counts), starts
