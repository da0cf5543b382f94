"""`arange`: a count within each item, or NumPy's dense range."""

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from ragged._buffers.devices import default_device, device_of, move, parse_device
from ragged._buffers.dtypes import INT64, check_dtype, scalar_of
from ragged._buffers.memory import require_room
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, cast, is_array, is_host_scalar, values_of
from ragged._numpy.creation.from_buffers import as_layout
from ragged.kernels.interface import Array


@overload
def arange(
    lengths: Dim | Sequence[Any], *, dtype: Any = None, device: Any = None
) -> RaggedArray: ...
@overload
def arange(
    lengths: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Any: ...
def arange(
    lengths: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Any:
    """Items that count from 0 up to these lengths. Of numbers, NumPy's dense range.

    Parameters
    ----------
    lengths : (B,)
        Or any other form that `from_lengths` takes; the count is along the last ragged axis. A
        number is where a dense range stops, or where it starts if there is a `stop`.
    stop, step
        Numbers, for a dense range only.
    dtype
        By default int64, or float64 if one of the numbers is a float.
    device
        By default that of `lengths` if it is an array, else `default_device()`.

    Returns
    -------
    RaggedArray : (B, L*)
        Item i holds `0, 1, ..., lengths[i] - 1`.

    Examples
    --------
    >>> ragged.arange([3, 0, 2]).tolist()
    [[0, 1, 2], [], [0, 1]]
    """
    if is_host_scalar(lengths) or getattr(lengths, "shape", None) == ():
        return _dense_range(lengths, stop, step, dtype, device)
    if stop is not None or step != 1:
        raise TypeError(
            "arange takes stop and step only after a number; for a range in each item, write "
            "start[:, None] + step * ragged.arange(lengths)"
        )
    dtype = INT64 if dtype is None else check_dtype(dtype)
    if device is None:
        device = device_of(values_of(lengths)) if is_array(lengths) else default_device()
    device = parse_device(device)
    levels, _ = as_layout(lengths)
    runs = levels.runs(levels.count - 1)
    if runs.max:
        scalar_of(runs.max - 1, dtype, "the greatest entry")
    require_room("an array", (levels.rows,), INT64, device)
    values = _rows.number_rows(runs, move(np.empty(0), device), positions=True)
    return assemble(cast(values, dtype), levels, range(1, levels.count + 1))


def _dense_range(start: Any, stop: Any, step: Any, dtype: Any, device: Any) -> Array:
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (a.item() if hasattr(a, "item") else a for a in given)
    dtype = np.result_type(start, stop, step) if dtype is None else check_dtype(dtype)
    device = default_device() if device is None else parse_device(device)
    if step == 0:
        raise ValueError("the step of arange cannot be 0")
    require_room("a range", (math.ceil((stop - start) / step),), dtype, device)
    return move(np.arange(start, stop, step, dtype=dtype), device)
