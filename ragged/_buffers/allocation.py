"""NumPy's ways to make a new array, with the result in memory of `host_memory.allocate`.

That is aligned as JAX needs it, and recycled. Any array but NumPy's goes to its own library.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ragged._buffers.devices import host_kernels
from ragged._buffers.halves import LEAST_SIZE, try_cast, try_ufunc
from ragged.kernels.host_memory import ALIGNMENT, address_of, allocate, zero_lazily
from ragged.kernels.interface import Array

_PYTHON_NUMBERS = (int, float, bool, complex)
_CHUNK = 1 << 16  # The elements of a temporary that stays in the second-level cache.
_TILE = 1 << 15  # The bytes that a transpose reads at a time: the first-level cache.
_SQUARE = 8  # The copy kernel transposes squares of this side in registers.


def astype(a: Array, dtype: np.dtype[Any], order: str = "K", *, copy: bool = True) -> Array:
    if type(a) is not np.ndarray or order not in ("C", "K"):
        return a.astype(dtype, order=order, copy=copy)
    if not copy and a.dtype == dtype and (order == "K" or a.flags.c_contiguous):
        return a
    is_packed = order == "C" or a.flags.c_contiguous
    out = allocate(a.shape, dtype) if is_packed else _laid_out_as([a], a.shape, dtype)
    if a.size < LEAST_SIZE or not try_cast(a, out):
        out[...] = a
    return out


def copy(a: Array) -> Array:
    """A contiguous copy."""
    if type(a) is not np.ndarray:
        return a.copy(order="C")
    out = allocate(a.shape, a.dtype)
    is_transposed = a.ndim == 2 and a.size > 2 * _CHUNK and a.flags.f_contiguous
    if is_transposed and a.itemsize in (2, 4) and min(a.shape) >= _SQUARE and a.flags.aligned:
        _transpose_by_kernel(out, a)
    elif is_transposed and 128 <= a.strides[1] <= 512:  # Narrower or wider, tiles gain nothing.
        _transpose_into(out, a)
    else:
        out[...] = a
    return out


def _transpose_by_kernel(out: Array, a: Array) -> None:
    """Row i is a run that starts at element i. The kernel moves such runs a square at a time."""
    (rows, width), bits = a.shape, f"u{a.itemsize}"
    source, target = (x.view(bits).reshape(-1, 1) for x in (a.T, out))
    offsets = np.arange(0, a.size + 1, width, dtype=np.int64)
    host_kernels().copy_runs(source, offsets, None, rows, target)


def _transpose_into(out: Array, a: Array) -> None:
    """NumPy fills one row after another, and so would read each line of the cache many times."""
    width = _TILE // a.strides[1]
    for start in range(0, a.shape[1], width):
        out[:, start : start + width] = a[:, start : start + width]


def empty_like(a: Array) -> Array:
    return _laid_out_as([a], a.shape, a.dtype)


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    clear(out := allocate(shape, dtype))
    return out


def clear(new: Array) -> None:
    """Zero a whole result of `allocate`."""
    if not zero_lazily(new, sparse=False):
        new.reshape(-1).view(np.uint8).fill(0)


def aligned(new: Array) -> Array:
    """A new array that NumPy had to allocate, or else a copy of it."""
    is_off = type(new) is np.ndarray and new.ndim and address_of(new) % ALIGNMENT
    return astype(new, new.dtype) if is_off else new


def reshape(a: Array, *shape: int) -> Array:
    if type(a) is not np.ndarray or a.flags.c_contiguous:
        return a.reshape(shape)
    try:
        return a.reshape(shape, copy=False)
    except ValueError:
        return copy(a).reshape(shape)


def matmul(a: Array, b: Array) -> Array:
    if type(a) is not np.ndarray or type(b) is not np.ndarray or min(a.ndim, b.ndim) < 2:
        return aligned(a @ b)
    stack = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (dtype,) = result_dtypes(np.matmul, a.dtype, b.dtype)
    return np.matmul(a, b, out=allocate((*stack, a.shape[-2], b.shape[-1]), dtype))


def take(a: Array, index: Array, axis: int) -> Array:
    """Of indices that are in range. NumPy's own check would make it write to a buffer first."""
    if type(a) is not np.ndarray:
        return a.take(index, axis=axis)
    out = allocate((*a.shape[:axis], *index.shape, *a.shape[axis + 1 :]), a.dtype)
    return a.take(index, axis, out, mode="wrap")


def concatenate(parts: Sequence[Array], axis: int, dtype: np.dtype[Any]) -> Array:
    """Of NumPy's arrays."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts) if axis else sum(map(len, parts))
    return np.concatenate(parts, axis, allocate(tuple(shape), dtype), casting="unsafe")


def where(condition: Array, a: Any, b: Any) -> Array:
    """Of NumPy's arrays. `np.where` takes no `out`, so the work goes chunk by chunk."""
    grid = np.broadcast(condition, a, b)
    if grid.size <= _CHUNK:
        return aligned(np.where(condition, a, b))
    # NumPy decides the dtype, and what a Python number becomes in it.
    samples = [x[(slice(1),) * x.ndim] if np.ndim(x) else x for x in (a, b)]
    first, second = np.where(True, *samples), np.where(False, *samples)
    out = _laid_out_as((a, b), grid.shape, first.dtype)
    operands = condition, a if np.ndim(a) else first.flat[0], b if np.ndim(b) else second.flat[0]
    has_rows = [x.ndim == grid.ndim and len(x) > 1 for x in operands]
    step = max(_CHUNK * len(out) // grid.size, 1)
    for rows in (slice(start, start + step) for start in range(0, len(out), step)):
        chunks = (x[rows] if cut else x for x, cut in zip(operands, has_rows, strict=True))
        _choose(out[rows], *chunks)
    return out


def _choose(out: Array, condition: Array, a: Array, b: Array) -> None:
    """`np.where` branches on each element, which costs five times as much if it cannot predict."""
    chosen = np.count_nonzero(condition) if condition.dtype == bool else -1
    if chosen in (0, condition.size):
        out[...] = a if chosen else b
        return
    # Three passes over words of 8 bytes cost more than a branch that seldom changes.
    is_steady = out.itemsize == 8 and _seldom_changes(condition)
    if chosen < 0 or is_steady or out.itemsize > 8 or out.dtype.hasobject:
        out[...] = np.where(condition, a, b)
        return
    bits = f"i{out.itemsize}"
    a, b = (np.asarray(x, out.dtype).view(bits) for x in (a, b))
    out = out.view(bits)
    if b.ndim == 0 and b == 0:
        np.multiply(a, condition, out)
    else:
        np.multiply(np.bitwise_xor(a, b, out), condition, out)
        np.bitwise_xor(out, b, out)


def _seldom_changes(condition: Array) -> bool:
    sample = condition.flat[:1024]
    return condition.shape[-1:] == (1,) or int(np.count_nonzero(sample[1:] != sample[:-1])) < 32


def clip(a: Array, low: float, high: float) -> Array:
    """Of NumPy's floats, in one pass."""
    return a.clip(low, high, empty_like(a))


def call_ufunc(ufunc: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    shape, is_packed = (), True
    kinds: list[Any] = []
    for a in operands:  # One plain loop, as small inputs are bound by it.
        if (kind := type(a)) is np.ndarray:
            kinds.append(a.dtype)
            is_packed = is_packed and a.flags.c_contiguous
            if not shape:
                shape = a.shape
            elif a.ndim and a.shape != shape[-a.ndim :]:
                shape = np.broadcast(*operands).shape
        elif kind in _PYTHON_NUMBERS:
            kinds.append(kind)
        elif isinstance(a, np.generic):
            kinds.append(a.dtype)
        else:
            return ufunc(*operands, **options)
    if "out" in options:
        out = options["out"]
        is_large = type(out) is np.ndarray and out.size >= LEAST_SIZE and len(options) == 1
        if is_large and try_ufunc(ufunc, operands, out, is_new=False):
            return out
        return ufunc(*operands, **options)
    if not shape or not (dtypes := result_dtypes(ufunc, *kinds, **options)):
        return ufunc(*operands, **options)
    if len(dtypes) == 1:
        out = allocate(shape, dtypes[0]) if is_packed else _laid_out_as(operands, shape, dtypes[0])
        if out.size >= LEAST_SIZE and not options and try_ufunc(ufunc, operands, out, is_new=True):
            return out
        return ufunc(*operands, out=out, **options)
    outs = tuple(_laid_out_as(operands, shape, dtype) for dtype in dtypes)
    return ufunc(*operands, out=outs, **options)


@functools.lru_cache(maxsize=1024, typed=True)
def result_dtypes(ufunc: Callable[..., Any], *kinds: Any, **options: Any) -> list[np.dtype[Any]]:
    """For operands of these dtypes, or types of Python numbers. NumPy says, on no elements."""
    results = ufunc(*(k(1) if type(k) is type else np.empty(0, k) for k in kinds), **options)
    dtypes = [a.dtype for a in results] if type(results) is tuple else [results.dtype]
    return [] if any(dtype.hasobject for dtype in dtypes) else dtypes  # Those are NumPy's to own.


def _laid_out_as(models: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Axes lie in the order that they have in the models of full size, as with `order="K"`."""
    strides = None
    for a in models:
        if type(a) is np.ndarray and a.shape == shape:
            if a.flags.c_contiguous:
                return allocate(shape, dtype)
            if strides is None and all(s or n == 1 for s, n in zip(a.strides, shape, strict=True)):
                strides = a.strides
    if strides is None:
        return allocate(shape, dtype)
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    out = allocate(tuple(shape[axis] for axis in order), dtype)
    return out.transpose([order.index(axis) for axis in range(len(shape))])
