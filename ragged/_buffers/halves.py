"""Large ufuncs and casts of float16 and bfloat16 on the CPU, by kernels that give NumPy's bits.

The kernels skip the steps that hold a NaN, an overflow or a division by zero. One call of NumPy
with `where=` then does those, so it warns or raises just as it would have for the whole array.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.devices import host_kernels
from ragged._buffers.dtypes import FLOAT32, DType, is_half
from ragged.kernels.host_memory import address_of, allocate
from ragged.kernels.interface import HALF_STEP, UNUSUAL_HALF, Array

LEAST_SIZE = 1 << 15  # For fewer values, NumPy takes too little time to be worth loading Numba.
_HALVES = 1 << 16  # How many there are.
_NUMPYS_OWN = frozenset(a for a in vars(np).values() if isinstance(a, np.ufunc))
_COMPUTED = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin,
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
    np.positive, np.negative, np.absolute, np.square, np.sqrt, np.reciprocal, np.copysign,
    np.floor, np.ceil, np.trunc, np.deg2rad, np.radians, np.rad2deg, np.degrees,
    np.isnan, np.isinf, np.isfinite, np.signbit,
})  # fmt: skip


def try_cast(a: Array, out: Array) -> bool:
    """`out[...] = a` for a new `out`, if that is between halves and float32. Returns whether so."""
    if FLOAT32 not in (a.dtype, out.dtype) or not (_is_half(a.dtype) or _is_half(out.dtype)):
        return False
    if not (a.flags.c_contiguous and _can_write(out)):
        return False
    skipped = _no_steps(out)
    if host_kernels().half_ufunc(a, a, out, skipped, op="positive"):
        np.copyto(out, a, "unsafe", _values_in(skipped, out))
    return True


def try_ufunc(ufunc: Any, operands: Sequence[Any], out: Any, *, is_new: bool) -> bool:
    """`ufunc(*operands, out=out)`, if the kernels can do that. Returns whether so."""
    if not any(type(a) is np.ndarray and a.itemsize == 2 and _is_half(a.dtype) for a in operands):
        return False
    if ufunc not in _NUMPYS_OWN or ufunc.nout != 1 or ufunc.signature:
        return False
    if not _can_write(out) or (arrays := _as_arrays(ufunc, operands, out)) is None:
        return False
    shared = [] if is_new else [a for a in arrays if np.may_share_memory(a, out)]
    if not all(_is_same(a, out) for a in shared):
        return False
    op, skipped = ufunc, _no_steps(out)
    if ufunc is np.power and not arrays[1].ndim and float(arrays[1]) == 2:
        op, arrays = np.square, arrays[:1]
    if op in _COMPUTED:
        if (runs := _as_runs(arrays, out, is_spare=not shared, is_new=is_new)) is None:
            return False
        has_skipped = host_kernels().half_ufunc(runs[0], runs[-1], out, skipped, op=op.__name__)
    else:
        varying = [a for a in arrays if a.ndim]
        if len(varying) != 1 or (table := _table_for(ufunc, arrays, out)) is None:
            return False
        if (runs := _as_runs(varying, out, is_spare=not shared, is_new=is_new)) is None:
            return False
        has_skipped = host_kernels().half_lookup(table, runs[0], out, skipped)
    if has_skipped:
        ufunc(*operands, out=out, where=_values_in(skipped, out))
    return True


def _is_half(dtype: DType) -> bool:
    return is_half(dtype) and dtype.isnative


def _can_write(out: Array) -> bool:
    """The kernels do not notice underflow, which NumPy ignores unless told otherwise."""
    return bool(out.flags.c_contiguous and out.flags.writeable and np.geterr()["under"] == "ignore")


def _is_same(a: Array, out: Array) -> bool:
    return (address_of(a), a.shape, a.strides) == (address_of(out), out.shape, out.strides)


def _no_steps(out: Array) -> Array:
    return np.zeros(-(-out.size // HALF_STEP), bool)


def _values_in(steps: Array, out: Array) -> Array:
    return True if steps.all() else steps.repeat(HALF_STEP)[: out.size].reshape(out.shape)


@functools.lru_cache(maxsize=256)
def _loop_dtype(ufunc: np.ufunc, result: DType, *kinds: Any) -> DType | None:
    """The dtype in which NumPy computes, if the kernels get the same from arrays of `kinds`."""
    try:
        *inputs, output = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        return None
    loop: DType = inputs[0]
    if output != result or len(set(inputs)) > 1 or not (_is_half(loop) or loop == FLOAT32):
        return None
    dtypes = [kind for kind in kinds if isinstance(kind, np.dtype)]
    return loop if all(a == loop or (loop == FLOAT32 and _is_half(a)) for a in dtypes) else None


def _as_arrays(ufunc: np.ufunc, operands: Sequence[Any], out: Array) -> list[Array] | None:
    """The operands, with Python's numbers rounded as NumPy would. None if the kernels cannot."""
    kinds: list[Any] = []
    for a in operands:
        if type(a) in (int, float):
            kinds.append(type(a))
        elif (type(a) is np.ndarray or isinstance(a, np.generic)) and _broadcasts(a, out):
            kinds.append(a.dtype)
        else:
            return None
    if (loop := _loop_dtype(ufunc, out.dtype, *kinds)) is None:
        return None
    if not all(_rounds_one_way(a, loop) for a in operands if type(a) in (int, float)):
        return None
    return [np.asarray(a, loop if type(a) in (int, float) else None) for a in operands]


def _rounds_one_way(number: float, loop: DType) -> bool:
    """With no overflow, and to the same value by way of float32, as a ufunc of bfloat16 goes."""
    most = 65504 if loop == np.float16 else 2**24 if type(number) is int else 3e38
    if most < abs(number) < math.inf:
        return False
    return float(loop.type(number)) == float(loop.type(np.float32(number)))


def _broadcasts(a: Any, out: Array) -> bool:
    if a.shape == out.shape:
        return True
    pairs = zip(a.shape[::-1], out.shape[::-1], strict=False)
    return a.ndim <= out.ndim and all(size in (1, full) for size, full in pairs)


def _as_runs(
    arrays: Sequence[Array], out: Array, *, is_spare: bool, is_new: bool
) -> list[Array] | None:
    """Operands as `half_ufunc` takes them. Those with gaps, or one value to a row, are copied.

    One copy may lie in `out`, if it `is_spare`. A call that was given its `out` makes no others.
    """
    runs = []
    for a in arrays:
        if a.shape == out.shape and a.flags.c_contiguous:
            runs.append(a)
        elif a.size <= min(_HALVES, out.size // 4) and _is_periodic(a, out):
            period = a.size * -(-HALF_STEP // a.size)
            copies = a.reshape(1, -1).repeat(2 * period // a.size, 0)
            runs.append(copies.reshape(-1)[: period + HALF_STEP])
        else:
            if is_spare and a.dtype == out.dtype:
                copy, is_spare = out, False
            elif is_new:
                copy = allocate(out.shape, a.dtype)
            else:
                return None
            copy.view(f"u{a.itemsize}")[...] = a.view(f"u{a.itemsize}")
            runs.append(copy)
    return runs


def _is_periodic(a: Array, out: Array) -> bool:
    """Whether it is broadcast only along leading axes, as a scalar or a bias is."""
    first = next((axis for axis, size in enumerate(a.shape) if size > 1), a.ndim)
    return bool(a.shape[first:] == out.shape[out.ndim - a.ndim + first :])


def _table_for(ufunc: np.ufunc, arrays: Sequence[Array], out: Array) -> Array | None:
    """A scalar may differ in every call, so its table must pay for itself in one."""
    if any(a.dtype != out.dtype or (a.ndim and a.shape != out.shape) for a in arrays):
        return None
    if len(arrays) > 1 and out.size < 4 * _HALVES:
        return None
    return _table(ufunc, out.dtype, *(None if a.ndim else a.tobytes() for a in arrays))


@functools.lru_cache(maxsize=32)
def _table(ufunc: np.ufunc, dtype: DType, *scalars: bytes | None) -> Array | None:
    """The bits of NumPy's result for every half, which takes the place of the None.

    There is no table if NumPy warns of anything with a finite result.
    """

    def results(x: Array) -> Array:
        return ufunc(*(x if a is None else np.frombuffer(a, dtype)[0] for a in scalars))

    halves = np.arange(_HALVES, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        table = results(halves)
        is_usual = np.isfinite(table) & ~np.isnan(halves)
    try:
        with np.errstate(all="raise", under="ignore"):
            results(halves[is_usual])
    except FloatingPointError:
        return None
    return np.where(is_usual, table.view(np.uint16), np.uint16(UNUSUAL_HALF))
