"""What a kernel's variables hold while it is translated, and the arithmetic of its numbers.

A value is a `Vector`, a `Pointer`, an `Option`, None, or a tuple of values. Only the first two take
registers. A number is a `Vector` of SCALAR lanes. Its operations are Numba's, so integers widen to
64 bits, a float32 that meets a Python number becomes a float64, and nothing raises.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from .codegen import SCALAR, Pointer, Vector, as_index, builder, coerce
from .numba_types import Option, from_numba

Value: TypeAlias = Any


class MismatchError(TypeError):
    """Two values have no type in common."""


def is_number(value: Value) -> bool:
    return isinstance(value, Vector) and value.lanes == SCALAR


def constant_of(number: Vector) -> Any:
    """The Python number, if it is known already. Otherwise None."""
    return number.ir.constant if isinstance(number.ir, ir.Constant) else None


def unwrapped(value: Value) -> Any:
    return value.value if isinstance(value, Option) else value


def truth_of(value: Value) -> Vector:
    if isinstance(value, Option):
        return coerce(bool(value.value), "bool")
    if not is_number(value):
        raise TypeError("only a number or an option is true or false")
    holds: Vector = value if value.element == "bool" else value != 0
    return holds


def tuple_like(like: tuple[Any, ...], fields: Iterable[Value]) -> tuple[Any, ...]:
    return getattr(like, "_make", tuple)(fields)


def lifted(x: Any) -> Value:
    """Make constants of the numbers in `x`, be they Python's or NumPy's."""
    if isinstance(x, np.number | np.bool_):
        return coerce(x, x.dtype.name)
    if isinstance(x, tuple):
        return tuple_like(x, map(lifted, x))
    if isinstance(x, bool):
        return coerce(x, "bool")
    if isinstance(x, int):
        return coerce(x, "int64" if x < 2**63 else "uint64")
    return coerce(x, "float64") if isinstance(x, float) else x


def leaves(value: Value) -> list[Any]:
    """The vectors and pointers in a value."""
    if isinstance(value, tuple):
        return [leaf for field in value for leaf in leaves(field)]
    return [value] if isinstance(value, Vector | Pointer) else []


def rebuilt(like: Value, registers: Iterator[Any]) -> Value:
    """A value of the type of `like`, whose leaves are the next `registers`."""
    if isinstance(like, tuple):
        return tuple_like(like, [rebuilt(field, registers) for field in like])
    if isinstance(like, Vector):
        return Vector(like.element, like.lanes, next(registers))
    return Pointer(like.memory, next(registers)) if isinstance(like, Pointer) else like


def kind(value: Value) -> Any:
    """Equal for values of the same type."""
    if isinstance(value, tuple):
        return type(value), *map(kind, value)
    if isinstance(value, Vector):
        return value.element, value.lanes
    return value.memory if isinstance(value, Pointer) else value


def _numba_type(number: Vector) -> Any:
    return getattr(types, number.element.replace("bool", "boolean"))


class Arithmetic:
    """Emits operations on values. `context` is Numba's, for the kernel that is being lowered."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._lowering = functools.cache(self._find_lowering)

    def apply(self, function: Callable[..., Any], *operands: Value) -> Value:
        """An operator, or a function of numbers that Numba knows, such as `abs` or `math.sqrt`."""
        if not all(map(is_number, operands)):
            return self._apply_to_others(function, *operands)
        if function in (min, max):
            return functools.reduce(functools.partial(self._extreme, function), operands)
        signature, emit = self._lowering(function, *map(_numba_type, operands))
        result = emit(builder(), list(map(self._cast, operands, signature.args)))
        return from_numba(signature.return_type, result)

    def common(self, a: Value, b: Value) -> Value:
        """Some value of the type that holds both of these."""
        if a is b or kind(a) == kind(b):
            return a
        if is_number(a) and is_number(b):
            both = self._context.typing_context.unify_types(_numba_type(a), _numba_type(b))
            return coerce(0, str(both))
        if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
            return tuple_like(a, map(self.common, a, b))
        raise MismatchError(f"no type holds both {kind(a)} and {kind(b)}")

    def registers(self, value: Value, like: Value) -> list[Any]:
        """The leaves of `value`, converted to the types of those of `like`."""
        return [
            leaf.ir if kind(leaf) == kind(goal) else self._cast(leaf, _numba_type(goal))
            for leaf, goal in zip(leaves(value), leaves(like), strict=True)
        ]

    def select(self, condition: Vector, if_true: Value, if_false: Value) -> Value:
        like = self.common(if_true, if_false)
        pairs = zip(self.registers(if_true, like), self.registers(if_false, like), strict=True)
        return rebuilt(
            like, (a if a is b else builder().select(condition.ir, a, b) for a, b in pairs)
        )

    def pick(self, fields: Sequence[Value], index: Vector) -> Value:
        """`fields[index]`. Unless the index is a constant, it must be from 0 to the last."""
        if (known := constant_of(index := as_index(index))) is not None:
            return fields[known]
        picked = fields[-1]
        for place, field in enumerate(fields[:-1]):
            picked = self.select(index == place, field, picked)
        return picked

    def _apply_to_others(self, function: Callable[..., Any], *operands: Value) -> Value:
        """Vectors and pointers have operators of their own, and tuples may be equal."""
        if function.__module__ != operator.add.__module__:
            raise TypeError(f"{function.__name__} is neither staged nor a helper")
        if function in (operator.eq, operator.ne) and isinstance(operands[0], tuple):
            fields = (self.apply(function, *pair) for pair in zip(*operands, strict=True))
            return functools.reduce(
                operator.and_ if function is operator.eq else operator.or_, fields
            )
        if isinstance(result := function(*operands), Vector | Pointer):
            return result
        raise TypeError(f"a kernel has no `{function.__name__}` of {kind(operands)[1:]}")

    def _extreme(self, function: Callable[..., Any], a: Vector, b: Vector) -> Value:
        """As in Python, `a` wins if either is NaN."""
        like = self.common(a, b)
        a, b = (rebuilt(like, iter(self.registers(x, like))) for x in (a, b))
        return (b < a if function is min else b > a).select(b, a)

    def _cast(self, number: Vector, to: Any) -> Any:
        return self._context.cast(builder(), number.ir, _numba_type(number), to)

    def _find_lowering(self, function: Callable[..., Any], *operands: Any) -> tuple[Any, Any]:
        typing = self._context.typing_context
        callee = typing.resolve_value_type(function)
        signature = _signature(typing, callee, operands)
        return signature, self._context.get_function(callee, signature)


@functools.cache
def _signature(typing: Any, callee: Any, operands: tuple[Any, ...]) -> Any:
    return typing.resolve_function_type(callee, operands, {})
