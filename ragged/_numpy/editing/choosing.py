"""Choosing each element from one of several arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, device_of
from ragged._buffers.dtypes import INT64
from ragged._buffers.inputs import as_int64
from ragged._core.operands import (
    converted,
    into,
    is_array,
    on_device,
    on_one_device,
    rewrap,
    values_of,
)
from ragged._core.public import public
from ragged._numpy.indexing.take import as_index, row_numbers
from ragged._numpy.math.logic import clip, where


@public(np.select, iterates=True)
def select(condlist: Iterable[Any], choicelist: Iterable[Any], default: Any = 0) -> Any:
    """Each element from the choice of the first condition that holds, as in `numpy.select`."""
    conditions, choices = list(condlist), list(choicelist)
    if not conditions or len(conditions) != len(choices):
        raise ValueError(
            f"select needs a choice for each of one or more conditions, not {len(choices)} for "
            f"{len(conditions)}"
        )
    conditions = on_one_device(conditions, ["a condition"] * len(conditions))
    if kinds := [a.dtype for a in conditions if a.dtype != bool]:
        raise TypeError(f"the conditions must hold bools, not {kinds[0]}")
    *choices, result = _in_one_dtype([*choices, default], conditions[0])
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@public(np.choose)
def choose(index: Any, choices: Iterable[Any], out: Any = None, mode: str = "raise") -> Any:
    """Each element from the choice that `index` names there, as in `numpy.choose`."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if not (choices := list(choices)):
        raise ValueError("choose needs at least one choice")
    model = next(filter(is_array, [*choices, index]), np.empty(0))
    index = (
        converted(index, INT64, None, None) if is_array(index) and index.dtype == bool else index
    )
    index = as_index(index, "index", values_of(model), "a choice")
    count, shape = len(choices), values_of(index).shape
    numbers = row_numbers(count, index, mode == "raise", extent="{} choices", least=0)
    index = on_device(rewrap(index, numbers.reshape(shape)), device_of(values_of(model)))
    with device_guard(values_of(index)):
        index = rewrap(index, as_int64(values_of(index)))
        index = index % count if mode == "wrap" else clip(index, 0, count - 1)
        result = (choices := _in_one_dtype(choices, index))[0]
        for number in range(min(1, count - 1), count):
            result = where(index == number, choices[number], result)
    return into(out, result)


def _in_one_dtype(choices: list[Any], beside: Any) -> list[Any]:
    """In one dtype, which Python's numbers do not widen. A chain of `where` would let them."""
    is_number = [type(a) in (bool, int, float, complex) for a in choices]
    *arrays, _ = on_one_device([*choices, beside][::-1], ["a choice"] * (len(choices) + 1))[::-1]
    triples = list(zip(choices, arrays, is_number, strict=True))
    dtype = np.result_type(*(given if weak else a.dtype for given, a, weak in triples))
    return [
        dtype.type(given) if weak else converted(a, dtype, None, None) for given, a, weak in triples
    ]
