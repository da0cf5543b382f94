"""Orders that are only partial: the greatest entries, and partitions."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import require_real
from ragged._buffers.inputs import as_int, host_integers
from ragged._core.array import RaggedArray
from ragged._core.dim import ANY_LENGTH, Dim
from ragged._core.operands import primal, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._core.rows import located
from ragged._core.segments import Segmented, along, as_columns, by_columns
from ragged._core.shape import check_independent, normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.indexing.take_along_axis import take_along_axis
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import run
from ragged._numpy.sorting.sort import stable_sort
from ragged.kernels.interface import Array

# Items that are shorter on average are sorted whole, which is quicker.
_LEAST_SELECTED_LENGTH = 64


@public()
def topk(x: Operand[Kind], k: SupportsIndex, axis: int = -1) -> tuple[Kind, Kind]:
    """The greatest entries along an axis, and their indices.

    They come in descending order, with NaN greatest and the first of ties first.

    Parameters
    ----------
    x
        A ragged or a dense array.
    k
        How many to keep. A shorter item gives as many as it has.
    axis
        Any but the batch of a ragged `x`.

    Returns
    -------
    values, indices : array
        In the shape of `x`, but with length `min(k, L)` along `axis`. The indices are int64.

    Examples
    --------
    >>> values, indices = ragged.topk(ragged.array([[3, 9, 4], [], [5]]), 2)
    >>> values.tolist(), indices.tolist()
    ([[9, 4], [], [5]], [[1, 2], [], [0]])
    """
    a, _ = unwrap(x)
    k, axis = as_int(k, "k", 0), normalize_axis(axis, a.ndim)
    if axis == 0 and isinstance(a, RaggedArray):
        raise ValueError(
            "topk works within items, not along axis 0; "
            "topk(x.to_padded(-np.inf), k, axis=0) gives -inf where too few items are long enough"
        )
    check_independent(a.shape, (axis,), "take the greatest along")
    require_real(a.dtype, "sorting")
    size, first = a.shape[axis], (*(slice(None),) * axis, slice(k))
    rows, items = (size._total, size._count) if isinstance(size, Dim) else (size, 1)
    if rows >= items * max(2 * k, _LEAST_SELECTED_LENGTH):
        return _greatest(a, a[first], axis, k)
    places = stable_sort(a, axis, indices=True, descending=True)[first]
    places = rewrap(places, _primitives.packed(values_of(places)))
    return take_along_axis(a, places, axis, check=False), places


def _greatest(x: Any, like: Any, axis: int, k: int) -> tuple[Any, Any]:
    """`topk` that sorts only what it keeps. The results have the shape of `like`."""
    source, target = (Segmented(a, (axis,)) for a in (x, like))
    with device_guard(source.values):
        column, offsets = as_columns(source.values, source.offsets)
        _, kept = as_columns(target.values, target.offsets)
        rows = target.values.shape[0] * target.values.shape[1]
        places = _partitioning(column, offsets, kept, rows, min(k, ANY_LENGTH) - 1, True)
        chosen = primal(_at(column, offsets, places, kept))
        (order,) = _primitives.segment_sort(chosen[:, 0], kept, indices=True, descending=True)
        places = _at(places, kept, order[:, None], kept)
        best, places = (
            target.restore(_primitives.packed(each.reshape(target.values.shape[::-1]).T))
            for each in (_at(column, offsets, places, kept), places)
        )
    return best, places


@public(np.partition, by_first=True)
def partition(x: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Any:
    """A copy with the entry at `kth` as a sort would have it, and the lesser ones before it.

    Parameters
    ----------
    x
        A ragged or a dense array. NaN is greatest.
    kth : int or sequence of ints
        Negative ones count from each item's end. In an item that is too short, the nearest place
        stands in.
    axis
        As in `sort`.
    kind
        Ignored.

    Returns
    -------
    array
        In the shape of `x`, or a dense vector if `axis` is None. The entries on each side of one
        `kth` keep their order. With several, all are sorted.

    Examples
    --------
    >>> ragged.partition(ragged.array([[9, 5, 7, 1, 3], [], [8, 2]]), 2).tolist()
    [[1, 3, 5, 9, 7], [], [2, 8]]
    """
    return _partition(x, kth, axis, indices=False)


@public(np.argpartition, by_first=True)
def argpartition(x: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Any:
    """The indices along an axis, within each item, that partition its entries.

    Parameters
    ----------
    x, kth, axis, kind
        As in `partition`. Of equal entries, the earlier counts as less.

    Returns
    -------
    array
        int64, in the shape of `x`, or a dense vector if `axis` is None.

    Examples
    --------
    >>> ragged.argpartition(ragged.array([[9, 5, 7, 1, 3], [], [8, 2]]), 2).tolist()
    [[3, 4, 1, 0, 2], [], [1, 0]]
    """
    return _partition(x, kth, axis, indices=True)


def _partition(x: Any, kth: Any, axis: int | None, indices: bool) -> Any:
    x, values = unwrap(x)
    require_real(values.dtype, "partition")
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    is_one = not isinstance(kth, Sequence) and getattr(kth, "ndim", 0) == 0
    ranks = [as_int(kth, "kth")] if is_one else host_integers(kth, "kth").tolist()
    size = x.shape[axis]
    for rank in ranks:
        if not isinstance(size, Dim) and size > 0 and not -size <= rank < size:
            raise ValueError(f"kth={rank} is out of range for axis {axis}, of size {size}")
    if len(set(ranks)) != 1:
        return stable_sort(x, axis, indices)
    rank = min(max(ranks[0], -ANY_LENGTH), ANY_LENGTH)

    @by_columns
    def columns(column: Array, offsets: Array) -> Array:
        places = _partitioning(column, offsets, offsets, column.shape[0], rank, False)
        return places if indices else _at(column, offsets, places, offsets)

    def kernel(rows: Array, offsets: Array) -> Array:
        return _primitives.packed(columns(rows, offsets))

    return along(x, axis, kernel, indices=indices)


def _partitioning(
    column: Array, offsets: Array, kept: Array, rows: int, rank: int, descending: bool
) -> Array:
    options = {"rows": rows, "rank": rank, "descending": descending}
    return _primitives.segment_partition(primal(column)[:, 0], offsets, kept, **options)[0][:, None]


def _at(column: Array, offsets: Array, places: Array, kept: Array) -> Array:
    """The entries of each item at its `places`, which have the offsets `kept` and do not repeat."""
    if (rows := located(places, kept, offsets)) is None:
        rows = run(np.add, (_primitives.repeat(offsets[:-1, None], kept, places.shape[0]), places))
    return _primitives.gather(column, rows[:, 0], distinct=True)[0]
