"""Choosing each element from one array or another."""

from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_of, is_dense
from ragged._core.operands import (
    into,
    is_array,
    is_host_scalar,
    is_traced,
    on_device,
    unwrap,
    values_of,
)
from ragged._core.public import implements, public
from ragged._numpy.math.elementwise import apply_to_values, run
from ragged._primitives import dense as _dense


@public()
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` holds and `y` elsewhere. All three broadcast.

    The condition may be on the host, wherever the choices are.

    >>> x = ragged.array([[1, -2], [-3]])
    >>> ragged.where(x > 0, x, 0).tolist()
    [[1, 0], [0]]
    """
    if is_traced(condition) and condition.dtype != bool:
        condition = condition != 0
    choices = [values_of(a) for a in (x, y) if is_array(a) and not is_host_scalar(a)]
    if choices and is_array(condition) and device_of(values_of(condition)) == "cpu":
        condition = on_device(condition, device_of(choices[0]))
    return apply_to_values(
        lambda xp, c, a, b: _dense.where(c if is_dense(c) else xp.asarray(c), a, b)[0],
        condition,
        x,
        y,
    )


@implements(np.where)
def _numpy_where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise TypeError(
            "where needs both choices; mask.positions()[mask] gives the places along axis 1"
        )
    return where(condition, x, y)


@public(np.clip)
def clip(
    x: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    """`x` held between two bounds, which broadcast and go by either name. None is no bound."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip takes each bound once: as a_min or min, and as a_max or max")
    low, high = a_min if min is None else min, a_max if max is None else max
    x, _ = unwrap(x)
    if x.dtype.kind in "iu":  # A bound beyond the dtype holds nothing back.
        low = None if type(low) is int and low < np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(x.dtype).max else high
    bounds = [(np.maximum, low), (np.minimum, high)]
    result = x
    for limit, bound in bounds:
        if bound is not None:
            held = run(limit, (result, bound))
            # On a bound, all of the gradient goes to `x`, where `maximum` would halve it.
            result = where(held == result, result, held) if is_traced(held) else held
    return into(out, apply_to_values(lambda _, a: allocation.copy(a), x) if result is x else result)
