"""Evenly spaced numbers, identity matrices and grids, whose sizes may be Dims."""

from typing import Any

import numpy as np

from ragged._buffers.devices import default_device, device_guard, device_of, parse_device
from ragged._buffers.dtypes import FLOAT64, check_dtype, floating
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, is_array, is_host_scalar, on_one_device, values_of
from ragged._core.public import public
from ragged._core.shape import parse_shape
from ragged._numpy.creation.converting import asarray
from ragged._numpy.creation.ranges import arange
from ragged._numpy.manipulation.axes import expand_dims, moveaxis
from ragged._numpy.manipulation.broadcasting import broadcast_shape
from ragged._numpy.manipulation.rearranging import broadcast_arrays
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import where
from ragged._numpy.math.triangles import as_diagonal, by_diagonal


@public(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False,
    dtype: Any = None, axis: int = 0, *, device: Any = None,
) -> Any:  # fmt: skip
    """Evenly spaced numbers.

    Parameters
    ----------
    start, stop
        Numbers or arrays, which broadcast.
    num
        How many. With a `Dim`, each item has its own count, and `start` and `stop` are numbers or
        have one entry for each item.
    endpoint
        Whether the last number is `stop`, or one step short of it.
    retstep
        Also return the step.
    dtype
        By default that of the floats given, or float64.
    axis
        Where the new axis stands, for an int `num`. It cannot come before a ragged array's batch.
    device
        By default that of the arrays given, or `default_device()`.

    Returns
    -------
    array
        Ragged if `start`, `stop` or `num` is: `(B, L*)` for a Dim.

    Examples
    --------
    >>> ragged.linspace(0, np.array([1, 6]), ragged.Dim([3, 4])).tolist()
    [[0.0, 0.5, 1.0], [0.0, 2.0, 4.0, 6.0]]
    """
    placed = [values_of(a) for a in (start, stop) if is_array(a) and not is_host_scalar(a)]
    device = parse_device(device or (device_of(placed[0]) if placed else default_device()))
    ends = [asarray(a, device=device) for a in (start, stop)]
    kinds = [
        a if type(a) in (int, float) else b.dtype for a, b in zip((start, stop), ends, strict=True)
    ]
    common = np.result_type(*kinds)
    common = common if common.kind == "c" else floating(common)
    wide = np.result_type(common, FLOAT64)
    first, last = (expand_dims(asarray(a, wide), -1) for a in ends)
    if isinstance(num, Dim):
        if max(first.ndim, last.ndim) > 2 or isinstance(first + last, RaggedArray):
            raise ValueError("if num is a Dim, start and stop must be numbers or of shape (B,)")
        steps, axis = asarray(num.lengths[:, None] - bool(endpoint), device=device), 1
    else:
        num = as_int(num, "num", 0)
        steps = asarray([num - bool(endpoint)], device=device)
    places = arange(num, device=device)
    divisor = run(np.maximum, (steps, 1))
    step = run(np.divide, (run(np.subtract, (last, first)), divisor))
    result = run(np.add, (run(np.multiply, (places, step)), first))
    result = where(places == divisor, last, result) if endpoint else result
    dtype = common if dtype is None else check_dtype(dtype)
    result = run(np.floor, (result,)) if dtype.kind in "iu" else result
    result = moveaxis(asarray(result, dtype), -1, axis)
    return (result, asarray(where(steps > 0, step, np.nan)[..., 0], common)) if retstep else result


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Any:
    """Ones on a diagonal, in a matrix for each item if a size is a `Dim`, as in `numpy.eye`."""
    sizes = N, N if M is None else M
    rows, columns = (
        arange(n if isinstance(n, Dim) else as_int(n, "a size", 0), device=device) for n in sizes
    )
    rows, columns = expand_dims(rows, -1), expand_dims(columns, -2)
    k, dtype = as_diagonal(k), FLOAT64 if dtype is None else dtype
    if not all(isinstance(n, Dim) and not n._is_abstract for n in sizes):
        return asarray(run(np.equal, (rows + k, columns)), dtype)
    _, (levels, axes) = parse_shape(broadcast_shape([rows, columns]))
    with device_guard(beside := values_of(rows)):
        return assemble(by_diagonal(levels, beside, lambda d: asarray(d == k, dtype)), levels, axes)


@public(np.meshgrid)
def meshgrid(
    *vectors: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    """Grids of coordinates, item by item if a vector is `(B, L*)`, as in `numpy.meshgrid`."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    arrays = on_one_device(vectors, ["a vector"] * len(vectors))
    has_batch = any(isinstance(a, RaggedArray) for a in arrays)
    if has_batch and any(a.ndim != 1 + isinstance(a, RaggedArray) for a in arrays):
        raise ValueError("meshgrid takes (B, L*) arrays, and dense vectors that all items share")
    places = list(range(-len(arrays), 0))
    if indexing == "xy":
        places[:2] = places[1::-1]
    grids = [
        expand_dims(a if has_batch else a.reshape(-1), [p for p in places if p != place])
        for a, place in zip(arrays, places, strict=True)
    ]
    return tuple(
        asarray(a, copy=True if copy else None)
        for a in (grids if sparse else broadcast_arrays(*grids))
    )
