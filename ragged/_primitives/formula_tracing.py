"""List the steps of a formula, by calling it on symbols.

Whatever a kernel would not do as NumPy does ends the trace, and the formula is left to NumPy.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._buffers.dtypes import DType
from ragged.kernels.interface import FORMULA_STEPS, Extent, Formula

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_OF_MASKS = {"bitwise_and", "bitwise_or"}


class _NoSuchStepError(Exception):
    """The formula does something that the kernels cannot."""


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """An operand or the result of a step. `places` numbers them all, and takes note of new ones.

    It is a mask, floats, or a Python number, which takes the dtype of the floats that it meets.
    """

    def __init__(self, places: dict[tuple[Any, ...], int], kind: str, *step: Any) -> None:
        self._places, self._kind = places, kind
        self.place = places.setdefault(step, len(places))

    def step(self, name: str, *arguments: Any) -> "Symbol":
        symbols = [self._symbol_of(a) for a in arguments]
        kind = _kind_of_step(name, [a._kind for a in symbols])
        return Symbol(self._places, kind, name, *(a.place for a in symbols))

    def _symbol_of(self, a: Any) -> "Symbol":
        if type(a) in (int, float):
            return Symbol(self._places, "number", "constant", repr(float(a)))
        if type(a) is not Symbol:  # Such as a NumPy scalar, whose dtype would count.
            raise _NoSuchStepError
        return a

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any
    ) -> "Symbol":
        target, *_ = options.pop("out", [None])
        if method != "__call__" or options:
            raise _NoSuchStepError
        result = self.step(ufunc.__name__, *inputs)
        if target is None:
            return result
        if type(target) is not Symbol or target._kind != result._kind:
            raise _NoSuchStepError
        target.place = result.place  # Every name for the array sees the write.
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Symbol":
        return self.step(function.__name__, *args)

    def __bool__(self) -> bool:
        raise _NoSuchStepError

    def astype(self, dtype: DType) -> "Symbol":
        raise _NoSuchStepError


def _kind_of_step(name: str, kinds: list[str]) -> str:
    if name in _OF_MASKS:
        is_known = kinds == ["mask", "mask"]
    elif name == "where":
        is_known = kinds[0] == "mask" and "floats" in kinds
    else:  # With no floats among its operands, NumPy would work in bool, int64 or float64.
        is_known = name in FORMULA_STEPS and "floats" in kinds
    if not is_known:
        raise _NoSuchStepError
    return "mask" if name in _OF_MASKS or name in _COMPARISONS else "floats"


@functools.lru_cache(maxsize=512)
def trace(
    formula: Callable[..., Any], operands: tuple[tuple[Extent, DType], ...], dtype: DType
) -> Formula | None:
    """What a kernel that works in `dtype` needs, given the extent and the dtype of each operand."""
    places: dict[tuple[Any, ...], int] = {}
    symbols = [
        Symbol(places, "mask" if stored.kind == "b" else "floats", place)
        for place, (_, stored) in enumerate(operands)
    ]
    try:
        result = formula(*symbols)
    except _NoSuchStepError:
        return None
    if result.place != len(places) - 1:  # A kernel stores its last value.
        return None
    named = tuple((extent, stored.name) for extent, stored in operands)
    return Formula(named, tuple(places)[len(operands) :], dtype.name)
