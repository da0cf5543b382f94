"""Choosing elements by a condition or by bounds, and comparing whole arrays."""

from typing import Any, overload

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, device_of, is_dense
from ragged._buffers.dtypes import floating, is_half, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.operands import (
    concrete,
    has_shape,
    into,
    is_abstract,
    is_array,
    is_host_scalar,
    is_traced,
    on_device,
    on_one_device,
    rewrap,
    unwrap,
    values_of,
)
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation.from_items import array
from ragged._numpy.creation.nesting import is_sequence
from ragged._numpy.manipulation.axes import make_ragged
from ragged._numpy.manipulation.broadcasting import broadcast_shape
from ragged._numpy.math.elementwise import apply_to_values, run
from ragged._numpy.math.nonzero import nonzero
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array


@overload
def where(condition: Any) -> tuple[Any, ...]: ...
@overload
def where(condition: Operand[Kind], x: Operand[Kind], y: Operand[Kind]) -> Kind: ...
@public(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` holds, and `y` elsewhere.

    Parameters
    ----------
    condition
        It may be on the host, wherever the choices are.
    x, y
        The choices: ragged arrays, dense arrays or scalars. With neither, this is `nonzero`.

    Returns
    -------
    array
        In the shape that all three broadcast to.

    Examples
    --------
    >>> x = ragged.array([[1, -2], [-3]])
    >>> ragged.where(x > 0, x, 0).tolist()
    [[1, 0], [0]]
    """
    if x is None or y is None:
        if x is not y:
            raise TypeError("where needs both choices, or neither")
        return nonzero(condition)
    mask = condition
    if is_traced(mask) and mask.dtype != bool:
        mask = mask != 0
    choices = [values_of(a) for a in (x, y) if is_array(a) and not is_host_scalar(a)]
    if choices and is_array(mask) and device_of(values_of(mask)) == "cpu":
        mask = on_device(mask, device_of(choices[0]))

    def choose(xp: Any, c: Any, a: Any, b: Any) -> Array:
        return _dense.where(c if is_dense(c) else xp.asarray(c), a, b)[0]

    return apply_to_values(choose, mask, x, y)


@public(np.clip)
def clip(
    x: Operand[Kind],
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Kind:
    """The elements held between two bounds.

    Parameters
    ----------
    x
        A ragged or a dense array.
    a_min, a_max
        The lower and the upper bound, scalars or arrays. None is no bound.
    out
        An array of the result's shape to write it to.
    min, max
        Other names for the two bounds.

    Returns
    -------
    array
        In the shape that `x` and the bounds broadcast to.

    Examples
    --------
    >>> ragged.clip(ragged.array([[1, 5], [9]]), 2, 6).tolist()
    [[2, 5], [6]]
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip takes each bound once: as a_min or min, and as a_max or max")
    low, high = a_min if min is None else min, a_max if max is None else max
    a, values = unwrap(x)
    if a.dtype.kind in "iu":  # A bound beyond the dtype holds nothing back.
        low = None if type(low) is int and low < np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(a.dtype).max else high
    is_plain = type(values) is np.ndarray and a.ndim and a.dtype.char in "fd"
    if is_plain and {type(low), type(high)} <= {int, float}:
        return into(out, rewrap(a, allocation.clip(values, low, high)))  # type: ignore[no-any-return]
    result = a
    for limit, bound in ((np.maximum, low), (np.minimum, high)):
        if bound is not None:
            held = run(limit, (result, bound))
            # On a bound, all of the gradient goes to `x`, where `maximum` would halve it.
            result = where(held == result, result, held) if is_traced(held) else held
    return into(out, apply_to_values(lambda _, v: allocation.copy(v), a) if result is a else result)  # type: ignore[no-any-return]


@public(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """Where `abs(a - b) <= atol + rtol * abs(b)`, as in `numpy.isclose`."""

    def close(xp: Any, *operands: Any) -> Array:
        arrays = map(xp.asarray, operands)
        first, second = (a.astype(np.float32) if is_half(a.dtype) else a for a in arrays)
        return allocation.aligned(xp.isclose(first, second, float(rtol), float(atol), equal_nan))

    if not (is_abstract(a) or is_abstract(b)):
        return apply_to_values(close, concrete(a), concrete(b))
    # Under a compiler, of ufuncs. Integers must not wrap, and halves must hold the tolerance.
    a, b = map(_as_wide_floats, (a, b))
    is_near = abs(run(np.subtract, (a, b))) <= float(atol) + float(rtol) * abs(b)
    found = is_near & run(np.isfinite, (b,)) | run(np.equal, (a, b))
    return found | run(np.isnan, (a,)) & run(np.isnan, (b,)) if equal_nan else found


def _as_wide_floats(x: Any) -> Any:
    if isinstance(x, int | float | complex):
        return x
    x, _ = unwrap(x)
    dtype = x.dtype if x.dtype.kind == "c" else wide_dtype(floating(x.dtype))
    return x.astype(dtype, copy=False)


@public(np.allclose)
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` everywhere.

    Parameters
    ----------
    a, b
        Ragged arrays, dense arrays or scalars, which must broadcast.
    rtol, atol
        The relative and the absolute tolerance.
    equal_nan
        Whether two NaNs count as equal.

    Returns
    -------
    bool
        A Python bool, so on a GPU this waits.

    Examples
    --------
    >>> x = ragged.array([[1.0, 2.0], [3.0]])
    >>> ragged.allclose(x, x + 1e-9)
    True
    """
    return _all(isclose(a, b, rtol, atol, equal_nan))


@public(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether two arrays have equal shapes and entries.

    Parameters
    ----------
    a1, a2
        Ragged or dense arrays on one device. Lists beside a ragged array are read as ragged.
    equal_nan
        Whether two NaNs count as equal.

    Returns
    -------
    bool
        A Python bool, so on a GPU this waits.

    Examples
    --------
    >>> ragged.array_equal(ragged.array([[1], [2, 3]]), ragged.array([[1, 2], [3]]))
    False
    """
    first, second = on_one_device(_parsed(a1, a2), ("one array", "the other"))
    if not has_shape(first, second.shape):
        return False

    def equal(xp: Any, a: Array, b: Array) -> Array:
        return (a == b) | ((a != a) & (b != b)) if equal_nan else a == b

    return _all(apply_to_values(equal, first, second))


@public(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    """Whether two arrays broadcast and are then equal, as in `numpy.array_equiv`."""
    first, second = on_one_device(_parsed(a1, a2), ("one array", "the other"))
    try:
        broadcast_shape([first, second])
    except ValueError:
        return False
    return _all(run(np.equal, (first, second)))


def _parsed(a: Any, b: Any) -> list[Any]:
    """Lists beside a ragged array are read as it would be."""
    model = a if isinstance(a, RaggedArray) else b
    if not isinstance(model, RaggedArray):
        return [a, b]
    axes = model._layout.axes
    return [_like(x, axes, model.device) if isinstance(x, list | tuple) else x for x in (a, b)]


def _like(lists: Any, axes: tuple[int, ...], device: str) -> Any:
    if not all(map(is_sequence, lists)):
        return lists
    x = array(lists, device=device)
    return make_ragged(x, [axis for axis in axes if axis < x.ndim])


def _all(flags: Any) -> bool:
    values = values_of(flags)
    with device_guard(np.asarray(values) if np.isscalar(values) else values):
        return bool(values.all())
