"""View an array as flat lists, one for each entry of its leading axes, and search among them."""

import math
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import FLOAT64, INT64, require_real
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import (
    cast,
    is_abstract,
    on_device,
    on_one_device,
    primal,
    require_countable,
    rewrap,
    values_of,
)
from ragged._core.shape import Shape
from ragged._numpy.indexing.ragged_keys import check_leading_axes
from ragged._numpy.manipulation.axes import make_ragged, regular_as
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.math import reductions
from ragged.kernels.interface import Array, Side


class Lists:
    """The elements of `x`, with a list for each entry of its first `count` axes."""

    values: Array  # (elements,)
    offsets: Array

    def __init__(self, x: Any, count: int) -> None:
        self._shape = x.shape
        is_ragged = isinstance(x, RaggedArray)
        self._x = x = make_ragged(x, range(1, count)) if is_ragged else x
        values = values_of(x)
        with device_guard(values):
            self.values = values.reshape(math.prod(values.shape))
            if is_ragged and 0 < count <= x._layout.levels.count:
                self.offsets = x._layout.levels.runs(count - 1)._beside(values).offsets
                if (features := math.prod(values.shape[1:])) != 1:
                    require_countable(self.offsets, self.values.shape[0])
                    self.offsets = self.offsets * features
            else:
                split = min(count, 1) if is_ragged else count
                sizes = math.prod(values.shape[:split]), math.prod(values.shape[split:])
                self.offsets = _primitives.even_offsets(values, *sizes)

    def sorted(self, *, indices: bool = False, descending: bool = False) -> Array:
        options = {"indices": indices, "descending": descending}
        return _primitives.segment_sort(self.values, self.offsets, **options)[0]

    def spread(self, entries: Array) -> Array:
        """An entry for each element, from one for each list."""
        return _rows.repeat(entries, self.offsets, self.values.shape[0])

    def places(self, keys: Array, key_offsets: Array, side: Side) -> Array:
        """Where each element belongs among the sorted keys of its list."""
        for a in (keys, self.values):
            require_real(a.dtype, "searching")
        inputs = primal(keys), key_offsets, primal(self.values), self.offsets
        return _primitives.segment_search(*inputs, side=side)[0]

    def restore(self, values: Array) -> Any:
        """An entry for each element, as an array of the shape of `x`."""
        result = rewrap(self._x, values.reshape(values_of(self._x).shape))
        return regular_as(result, self._shape) if isinstance(result, RaggedArray) else result


def queries_for(keys: Any, count: int, queries: Any, name: str) -> Lists:
    """A list of queries for each entry of the first `count` axes of `keys`.

    All share a scalar or a dense vector. Any other array must start with those axes.
    """
    leading: Shape = keys.shape[:count]
    if not count:
        return Lists(queries, 0)
    problem = f"{name} of shape {queries.shape} must start with the axes {leading}"
    if queries.ndim > 1 and queries.ndim < count:
        raise ValueError(problem)
    try:
        if isinstance(queries, RaggedArray):
            check_leading_axes(queries, keys, count)
            return Lists(queries, count)
        own = queries.shape[count if queries.ndim > 1 else 0 :]
        lists = next((s._total for s in leading[::-1] if isinstance(s, Dim)), leading[0])
        require_room("the result", (lists, *own), INT64, device_of(queries))
        return Lists(broadcast_to(queries, (*leading, *own)), count)
    except (IndexError, ValueError) as error:
        raise ValueError(f"{problem}, or be a dense vector that all share") from error


def exact_operands(operands: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """`on_one_device`, with no integer rounded."""
    return list(map(unrounded, operands, on_one_device(operands, names)))


def unrounded(data: Any, array: Any) -> Any:
    """The `array` made of `data`. NumPy would make floats of hashes such as [2**63 + 1, 5]."""
    if not isinstance(data, list | tuple) or array.dtype != FLOAT64 or not _are_integers(data):
        return array
    numbers = np.array(data, object)
    if numbers.max(initial=0) <= 2**53:
        return array
    if numbers.min() < 0:
        raise ValueError(f"uint64 cannot hold {numbers.min()}, which is beside {numbers.max()}")
    return on_device(numbers.astype(np.uint64), device_of(array))


def _are_integers(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(map(_are_integers, data))
    return isinstance(data, int | np.integer)


def members(collection: Any) -> Any:
    """A Python set as a list. Anything else stays as it is."""
    return list(collection) if isinstance(collection, Set) else collection


def checked(result: Any, is_right: Any, message: str) -> Any:
    """`result`, if `is_right` holds throughout. That costs a wait, or a check in the graph."""
    faults = reductions.count_nonzero(~primal(is_right))
    if not is_abstract(faults):
        if faults:
            raise ValueError(message)
        return result
    options = {"least": 0, "stop": 1, "ignored": None, "error": ValueError, "message": message}
    (zero,) = _primitives.in_range(faults.reshape(1), **options)
    return result + cast(zero, result.dtype)  # A compiler would drop a check that nothing reads.
