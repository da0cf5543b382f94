"""The places of the elements that are not zero. Counting them costs one wait on a GPU."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import aligned, call_ufunc
from ragged._buffers.devices import device_guard, host_kernels, namespace
from ragged._buffers.dtypes import INT64, is_float
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import concrete, layout_of, rewrap, unwrap, values_of
from ragged._core.public import public
from ragged._numpy.manipulation.axes import in_logical_order
from ragged._numpy.manipulation.reshape import ravel
from ragged._primitives import dense as _dense
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array


@public(np.nonzero)
def nonzero(x: Any) -> tuple[Any, ...]:
    """The indices of the elements that are not zero, in NumPy's order.

    Parameters
    ----------
    x
        A ragged or a dense array. For ragged places along axis 1, use `mask.positions()[mask]`.

    Returns
    -------
    tuple
        A dense int64 vector for each axis. The first holds the items.

    Examples
    --------
    >>> ragged.nonzero(ragged.array([[0, 5, 7], [], [2]]))
    (array([0, 0, 2]), array([1, 2, 0]))
    """
    mask = _mask(x)
    if mask.ndim == 0:
        raise ValueError("nonzero needs an array with at least one axis")
    mask = in_logical_order(mask) if isinstance(mask, RaggedArray) else mask
    with device_guard(values := values_of(mask)):
        levels, count = layout_of(mask).levels, _count_on_host(values)
        by_list = levels.count > 0 and count > levels.upto(levels.count - 1).rows
        if by_list:  # One pass over the mask finds both the places and the lists that hold them.
            offsets = levels.runs(levels.count - 1).offsets * math.prod(values.shape[1:])
            rows, runs = _places_on_host(values, offsets, count)
        else:
            rows = _true_places(mask)
        places = []
        for size in values.shape[:0:-1]:
            rows, place = call_ufunc(np.divmod, rows, max(size, 1))
            places.append(place)
        if by_list:
            places.append(rows)
            (rows,) = _primitives.segment_ids(runs, rows=count, positions=False)
            levels = levels.upto(levels.count - 1)
        everything = _primitives.even_offsets(rows, 1, len(rows))
        search = _primitives.segment_search
        for level in range(levels.count, 0, -1):
            offsets = concrete(levels.upto(level).runs(level - 1)._beside(rows).offsets)
            lists = _primitives.even_offsets(rows, 1, len(offsets))
            # The fewer are looked up among the others. The rows ascend, so a list's are a run.
            if len(offsets) < len(rows):
                (runs,) = search(rows, everything, offsets, lists, side="left")
                (above,) = _primitives.segment_ids(runs, rows=len(rows), positions=False)
            else:
                above = search(offsets, lists, rows, everything, side="right")[0] - 1
            places.append(rows - _rows.gather(offsets, above))
            rows = above
    return tuple(map(aligned, (rows, *places[::-1])))


@public(np.argwhere)
def argwhere(x: Any) -> Any:
    """A dense row of indices for each element that is not zero, as in `numpy.argwhere`."""
    mask = _mask(x)
    with device_guard(values_of(mask)):
        if mask.ndim == 0:
            return _true_places(mask)[:, None][:, :0]
        return _dense.concatenate(*(a[:, None] for a in nonzero(mask)), axis=1)[0]


@public(np.flatnonzero)
def flatnonzero(x: Any) -> Any:
    """The indices in `x.ravel()` of the elements that are not zero, as in `numpy.flatnonzero`."""
    return _true_places(_mask(x))


def bits_and_zeros(floats: Array) -> tuple[Array, Array]:
    """The bits of floats as integers, and which of them are either zero."""
    bits = _primitives.packed(floats).view(f"i{floats.itemsize}")
    return bits, (bits == 0) | (bits == np.iinfo(bits.dtype).min)


def _mask(x: Any) -> Any:
    x, values = unwrap(concrete(x))
    if values.dtype == bool:
        return x
    with device_guard(values):
        if is_float(values.dtype):  # A GPU would take subnormals for zero.
            return rewrap(x, (~bits_and_zeros(values.reshape(-1))[1]).reshape(values.shape))
        return rewrap(x, namespace(values).asarray(values != 0))


def _true_places(mask: Any) -> Array:
    with device_guard(flat := concrete(ravel(mask))):
        if type(flat) is np.ndarray:
            return _places_on_host(flat, np.array([0, flat.size]), _count_on_host(flat))[0]
        return flat.nonzero()[0].astype(INT64, copy=False)


def _count_on_host(mask: Array) -> int:
    """0 for a mask on a GPU, whose count would cost a wait."""
    return int(np.count_nonzero(mask)) if type(mask) is np.ndarray else 0


def _places_on_host(mask: Array, offsets: Array, count: int) -> tuple[Array, Array]:
    """Places among the elements of the lists that `offsets` cuts, and offsets for those places."""
    places, runs = allocate((count,), INT64), allocate(offsets.shape, INT64)
    host_kernels().true_places(_primitives.packed(mask), offsets, places, runs)
    return places, runs
