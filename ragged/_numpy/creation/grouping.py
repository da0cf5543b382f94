"""Rows grouped by their ids, as a mixture of experts routes its tokens."""

from typing import Any, Literal, SupportsIndex, overload

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import (
    device_guard,
    device_of,
    move,
    namespace,
    require_host_or_same_device,
)
from ragged._buffers.dtypes import INT64
from ragged._buffers.inputs import as_dense, as_int, as_int64, extremes, imported
from ragged._buffers.memory import require_room
from ragged._buffers.tracer import Tracer, refuse_abstract
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged._core.operands import cast, is_abstract, values_of
from ragged._core.public import public
from ragged._numpy.creation.from_buffers import nest, with_rows
from ragged.kernels.interface import Array


@overload
def from_segment_ids(
    values: Any,
    ids: Any,
    count: SupportsIndex | None = None,
    *,
    return_inverse: Literal[False] = False,
) -> RaggedArray: ...
@overload
def from_segment_ids(
    values: Any, ids: Any, count: SupportsIndex | None = None, *, return_inverse: Literal[True]
) -> tuple[RaggedArray, Any]: ...
@public(by_first=True)
def from_segment_ids(
    values: Any, ids: Any, count: SupportsIndex | None = None, *, return_inverse: bool = False
) -> Any:
    """Copy each row of `values` into the item that its id names, keeping the rows' order.

    Parameters
    ----------
    values : (rows, ...)
        A dense array, or a ragged one whose items are the rows.
    ids : (rows,) or (rows, k)
        Integers from 0, in any order. With k ids, a row is copied k times.
    count
        The number of items, by default one more than the greatest id. `jax.jit` and
        `torch.compile` need it.
    return_inverse
        Also return where each row went.

    Returns
    -------
    grouped : RaggedArray (count, L*, ...)
        An item that no id names is empty.
    inverse : array
        Only with `return_inverse`: int64, in the shape of `ids`. For dense `values`,
        `ragged.take(grouped.values, inverse)` has the rows in their first order again.

    Examples
    --------
    >>> ragged.from_segment_ids(np.array([10, 20, 30]), [2, 0, 2]).tolist()
    [[20], [], [10, 30]]
    >>> x, inverse = ragged.from_segment_ids(np.array([10, 20]), [1, 0], return_inverse=True)
    >>> x.tolist(), ragged.take(x.values + 1, inverse).tolist()
    ([[20], [10]], [11, 21])
    """
    values = with_rows(values)
    ids = _as_ids(ids, values)
    with device_guard(ids):
        keys, count = _checked(ids, None if count is None else as_int(count, "count", 0))
        order = _primitives.stable_order(keys)
        dim = _counted(_rows.gather(keys, order), count)
        is_one_each = ids.ndim == 1
        sources = order if is_one_each else order // max(ids.shape[1], 1)
        if isinstance(values, RaggedArray):
            rows = values[sources]
        else:
            rows = _rows.gather(values, sources, distinct=is_one_each)
        grouped = nest(Levels(count).below(dim), rows)
        if not return_inverse:
            return grouped
        return grouped, _primitives.inverse_order(order)[0].reshape(ids.shape)


def _as_ids(ids: Any, values: Any) -> Array:
    """Integers on the device of `values`. They stay traced only under a compiler."""
    ids = ids if type(ids) is Tracer and is_abstract(ids) else imported(ids, "ids")
    buffer, rows = values_of(values), values.shape[0]
    require_host_or_same_device(buffer, "values", ids, "ids")
    if ids.dtype.kind not in "iu" and ids.size:
        raise TypeError(f"ids must be integers, not {ids.dtype}")
    if ids.ndim not in (1, 2) or ids.shape[0] != rows:
        raise ValueError(
            f"ids must have shape ({rows},), one for each row, or ({rows}, k), not {ids.shape}"
        )
    return move(as_dense(ids, "ids"), device_of(buffer))


def _checked(ids: Array, count: int | None) -> tuple[Array, int]:
    """The ids as a vector of keys to sort, which lie in `[0, count)`, and that count."""
    flat = ids.reshape(ids.size)
    if type(ids) is Tracer:
        if count is None:
            refuse_abstract("values", "give the number of items as count=")
        flat = flat if flat.dtype == np.int32 else as_int64(flat)
        message = "a row has id {}, but there are {} items"
        (flat,) = _primitives.in_range(flat, least=0, stop=count, ignored=None, message=message)
    else:
        least, most = extremes(flat) if flat.size else (0, -1)
        if least < 0 or (count is not None and most >= count):
            at = int(flat.argmin() if least < 0 else flat.argmax())
            limit = "ids cannot be negative" if least < 0 else f"there are {count} items"
            raise IndexError(f"row {at // (ids.size // len(ids))} has id {flat[at]}, but {limit}")
        count = most + 1 if count is None else count
    require_room("the lengths", (count,), INT64, "cpu")
    return cast(flat, np.dtype(np.int32) if count < 2**31 else INT64), count


def _counted(keys: Array, count: int) -> Dim:
    """How many of the sorted `keys` equal each number below `count`."""
    if type(keys) is not Tracer:
        numbers = namespace(keys).arange(count + 1, dtype=keys.dtype)
        return Dim(np.diff(move(namespace(keys).searchsorted(keys, numbers), "cpu")))
    rows, numbers = keys.shape[0], _primitives.even_offsets(keys, count, 1)
    all_keys, all_numbers = (_primitives.even_offsets(keys, 1, size) for size in (rows, count + 1))
    (offsets,) = _primitives.segment_search(keys, all_keys, numbers, all_numbers, side="left")
    dim: Dim = offsets._trace.checked_dim(offsets, rows)
    return dim
