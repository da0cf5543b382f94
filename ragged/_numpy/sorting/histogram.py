"""Counts in bins, with no atomics: each list is sorted, and its edges are looked up in it.

Only `bincount` on the host counts in place.
"""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import aligned, astype
from ragged._buffers.devices import device_guard, device_of, host_kernels, move
from ragged._buffers.dtypes import FLOAT64, INT64, accumulator, floating, require_real, wide_dtype
from ragged._buffers.inputs import as_int
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import (
    assemble,
    concrete,
    has_shape,
    in_dtype,
    is_traced,
    on_device,
    on_one_device,
    primal,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.shape import normalize_axis
from ragged._numpy.creation.ranges import arange
from ragged._numpy.manipulation.axes import make_ragged, moveaxis
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math import reductions
from ragged._numpy.math.logic import where
from ragged._numpy.sorting.lists import Lists, checked, queries_for
from ragged._numpy.sorting.search import in_order, require_lists, with_bins
from ragged._numpy.sorting.sort import sort
from ragged._numpy.sorting.unique import as_one_item
from ragged._primitives import dense as _dense
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array


@public(np.histogram)
def histogram(
    x: Any,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: Any = None,
    *,
    axis: int | None = None,
) -> tuple[Any, Any]:
    """Count the elements in each bin, over the whole array or along an axis.

    On a GPU, checking the edges costs one wait, unless they come of `range` or of a list.

    Parameters
    ----------
    x
        A ragged or a dense array.
    bins
        How many equal bins, or their rising edges. With `axis`, each item may have edges of its
        own. The last bin holds its upper edge too.
    range
        The outer edges of equal bins. By default the least and the greatest value of each item.
    density
        Divide by each bin's width and by the total, so that the integral is 1.
    weights
        What each element adds to its bin, in the shape of `x`.
    axis
        None flattens `x`. Any other axis goes, and one for the bins comes last.

    Returns
    -------
    counts, edges : array
        `(bins,)` and `(bins + 1,)`; along axis 1 of `(B, L*)`, `(B, bins)` and `(B, bins + 1)`.

    Examples
    --------
    >>> ragged.histogram(ragged.array([[0, 1, 4], [3]]), 2, (0, 4), axis=1)[0]
    array([[2, 1],
           [0, 1]])
    """
    x, weights = _with_weights(x, weights, "histogram")
    x, edges = _with_edges(_axis_last(x, axis), bins, range)
    with device_guard(values_of(x)), np.errstate(all="ignore"):
        if weights is None:
            counts = _totals(x, edges, None)
        else:
            sums = _totals(
                x, edges, _axis_last(in_dtype(weights, accumulator(weights.dtype)), axis)
            )
            counts = sums if density or weights.dtype == bool else in_dtype(sums, weights.dtype)
        if density:
            counts, widths = in_dtype(counts, FLOAT64), in_dtype(edges, FLOAT64)
            total = reductions.sum(counts, -1, keepdims=True)
            counts = counts / (widths[..., 1:] - widths[..., :-1]) / total
    return aligned(counts), aligned(edges)


@public(np.histogram_bin_edges)
def histogram_bin_edges(
    x: Any,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    weights: Any = None,
    *,
    axis: int | None = None,
) -> Any:
    """The edges that `histogram` would use.

    Parameters
    ----------
    x, bins, range, weights, axis
        As in `histogram`.

    Returns
    -------
    array
        `(bins + 1,)`, or `(B, bins + 1)` along axis 1 of `(B, L*)`.

    Examples
    --------
    >>> ragged.histogram_bin_edges(ragged.array([[0, 1, 4], [3]]), 2, axis=1)
    array([[0. , 2. , 4. ],
           [2.5, 3. , 3.5]])
    """
    x, _ = _with_weights(x, weights, "histogram_bin_edges")
    return aligned(_with_edges(_axis_last(x, axis), bins, range)[1])


@public(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each of 0, 1, 2 and so on occurs in each item.

    Finding the lengths of the result costs one wait on a GPU.

    Parameters
    ----------
    x : (B, L*) or (L,)
        Integers, none negative.
    weights
        What each element adds to its count, in the shape of `x`.
    minlength
        Each item gets at least this many counts.

    Returns
    -------
    array
        `(B, K*)`, or a vector if `x` is one. Each ends at its greatest value. The counts are int64,
        or float64 with `weights`.

    Examples
    --------
    >>> ragged.bincount(ragged.array([[0, 2, 2], [], [1]])).tolist()
    [[1, 0, 2], [], [0, 1]]
    """
    x, weights = _with_weights(x, weights, "bincount")
    minlength, device = as_int(minlength, "minlength", 0), device_of(concrete(values_of(x)))
    if x.dtype.kind not in "biu" and x.size:
        raise TypeError(f"bincount needs integers, not {x.dtype}")
    if x.ndim == 1:
        weights = None if weights is None else as_one_item(weights)
        return bincount(as_one_item(x), weights, minlength)._values
    if x.ndim != 2:
        raise ValueError(f"bincount takes (B, L*) or a vector, not {x.shape}; reshape it first")
    with device_guard(values_of(x)):
        x = in_dtype(concrete(x), INT64)  # A uint64 that wraps is refused with the negative ones.
        extremes = [reductions.min(x, 1, empty=0), reductions.max(x, 1, empty=-1)]
        least, most = move(concrete(concatenate(extremes)), "cpu").reshape(2, len(x))
        if (least < 0).any():
            item = int(np.argmax(least < 0))
            raise ValueError(f"bincount takes 0 to 2**63 - 1, but item {item} holds {least[item]}")
        bins = np.maximum(most + 1.0, minlength).sum()
        require_room("the counts", (int(bins),), INT64, device)
        dim = Dim._owning(np.maximum(most + 1, minlength))
        weights = None if weights is None else in_dtype(weights, FLOAT64)
        if device == "cpu" and not is_traced(weights):
            return _counted_in_place(make_ragged(x, [1]), dim, weights)
        return _totals(x, arange(dim + 1, device=device), weights)


def _counted_in_place(x: Any, bins: Dim, weights: Any) -> Any:
    """One thread of the host adds in a fixed order, so it needs no sort."""
    numbers: Array = _rows.located(x._values, x._dim.offsets, bins.offsets)
    if weights is None:
        counts = astype(np.bincount(numbers, None, bins._total), INT64)
    else:  # The error of NumPy's sums would grow with their length.
        terms = _primitives.packed(values_of(weights)).reshape(-1)
        host_kernels().sum_by_bin(numbers, terms, counts := allocate((bins._total,), FLOAT64))
    return assemble(counts, Levels(len(x)).below(bins), (1,))


def _with_weights(x: Any, weights: Any, function: str) -> tuple[Any, Any]:
    if weights is None:
        x, _ = unwrap(x)
    else:
        x, weights = on_one_device((x, weights), ("x", "weights"))
        require_real(weights.dtype, function)
        if not has_shape(weights, x.shape):
            raise ValueError(f"weights must have the shape of x, {x.shape}, not {weights.shape}")
    require_real(x.dtype, function)
    return x, weights


def _axis_last(x: Any, axis: int | None) -> Any:
    return ravel(x) if axis is None else moveaxis(x, normalize_axis(axis, x.ndim), -1)


def _with_edges(x: Any, bins: Any, limits: tuple[float, float] | None) -> tuple[Any, Any]:
    """`x` as it is compared with the edges, and the edges of each list along its last axis."""
    if isinstance(bins, str):
        raise ValueError(
            f"bins={bins!r} is not supported; give a number of bins, or their edges, as from "
            f"np.histogram_bin_edges(x.to_device('cpu').values, {bins!r})"
        )
    device, leading = device_of(values_of(x)), x.shape[:-1]
    if np.ndim(bins):
        x, edges = with_bins(x, bins)
        require_lists(edges, "bins")
        if edges.ndim not in (1, x.ndim):
            raise ValueError(f"bins must be a vector, or start with {leading}, not {edges.shape}")
        with device_guard(values_of(edges)):
            rises = in_order(Lists(primal(edges), edges.ndim - 1), descending=False)
            edges = checked(edges, rises, "the edges in bins must rise")
    else:
        count = as_int(bins, "bins", 1)
        x = in_dtype(x, wide_dtype(floating(x.dtype)))
        lists = next((s._total for s in leading[::-1] if isinstance(s, Dim)), (*leading, 1)[0])
        require_room("the edges", (lists, count + 1), x.dtype, device)
        if limits is None:
            return x, _between_extremes(x, count)
        low, high = map(float, limits)
        edges = np.histogram_bin_edges(np.empty(0, x.dtype), count, (low, high))
    edges = on_device(edges, device)
    is_shared = leading and not isinstance(edges, RaggedArray)
    return x, broadcast_to(edges, (*leading, edges.shape[-1])) if is_shared else edges


def _between_extremes(x: Any, count: int) -> Any:
    """The edges of equal bins, rounded as NumPy's are."""
    with device_guard(values := values_of(x)), np.errstate(all="ignore"):
        low = reductions.min(x, -1, keepdims=True, empty=0)
        high = reductions.max(x, -1, keepdims=True, empty=1)
        low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
        steps = move(np.arange(count, dtype=x.dtype), device_of(values))
        edges = concatenate([(high - low) / count * steps + low, high], -1)
        message = (
            "the range of the values is not finite, or is too narrow for so many bins; give range="
        )
        return checked(edges, edges[..., 1:] > edges[..., :-1], message)


def _totals(x: Any, edges: Any, weights: Any) -> Any:
    """The count, or the sum of the weights, between each two edges. The last bin is closed."""
    count = x.ndim - 1
    lists = Lists(primal(x), count)
    if weights is None:
        ordered = lists.sorted()
    else:
        order = lists.sorted(indices=True) + lists.spread(lists.offsets[:-1])
        ordered = _rows.gather(lists.values, order)
        edges = sort(primal(edges))  # Whatever they hold, offsets must never fall.
    bounds = queries_for(x, count, edges, "bins")
    ends = bounds.spread(bounds.offsets[1:] - bounds.offsets[:-1] - 1)
    (numbers,) = _primitives.segment_ids(bounds.offsets, rows=ends.shape[0], positions=True)
    left, right = (bounds.places(ordered, lists.offsets, side) for side in ("left", "right"))
    places = where(numbers == ends, right, left)
    if weights is None:
        found = bounds.restore(places)
        return found[..., 1:] - found[..., :-1]
    # What lies outside all bins is summed too, ahead of the first edge and after each last one.
    cuts = lists.offsets[:1], places + bounds.spread(lists.offsets[:-1]), lists.offsets[-1:]
    (terms,) = _primitives.gather(Lists(weights, count).values[:, None], order, distinct=True)
    sums = _primitives.segment_sum(terms, _dense.concatenate(*cuts, axis=0)[0])
    return bounds.restore(sums[1:, 0])[..., :-1]
