"""Teach Numba about vectors and pointers, and about the functions that work on them.

A `@staged` function runs while a kernel is being compiled, on `Vector` and `Pointer` objects. Its
loops unroll and its branches vanish, which leaves straight-line code inside the kernel. Integers
that the kernel gives as a literal or a global (not an expression), and a kernel's compiled-in
parameters, reach it as plain Python values.
"""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing import signature, templates
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from .codegen import SCALAR, Memory, Pointer, Vector, coerce, emitting_to, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: str, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"ragged.{element}x{lanes}")


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        super().__init__(f"ragged.{memory.stored}_as_{memory.computed}")


class OptionType(types.Type):  # type: ignore[misc]
    """A Python value that is part of the type, so that a kernel is compiled for each."""

    def __init__(self, value: Hashable) -> None:
        self.value = value
        super().__init__(f"ragged.{value!r}")


def _element_of(scalar_type: Any) -> str:
    return str(types.unliteral(scalar_type))


def _representation(numba_type: Any) -> Any:
    if isinstance(numba_type, VectorType):
        return llvm_type(numba_type.element, numba_type.lanes)
    if isinstance(numba_type, PointerType):
        return llvm_type(numba_type.memory.stored).as_pointer()
    if isinstance(numba_type, (OptionType, types.NoneType)):
        return ir.IntType(8)
    return llvm_type(_element_of(numba_type))


def _model(manager: Any, numba_type: Any) -> Any:
    return models.PrimitiveModel(manager, numba_type, _representation(numba_type))


def _unbox_pointer(numba_type: PointerType, array: Any, context: Any) -> Any:
    """Take a NumPy array's address, whatever its dtype, shape and flags: `PyArray_DATA`."""
    emit = context.builder
    header = emit.bitcast(array, ir.IntType(8).as_pointer())
    field = emit.gep(header, [ir.IntType(64)(object.__basicsize__)])
    return NativeValue(emit.load(emit.bitcast(field, _representation(numba_type).as_pointer())))


for _type in (VectorType, PointerType, OptionType):
    register_model(_type)(_model)
unbox(PointerType)(_unbox_pointer)
unbox(OptionType)(lambda numba_type, value, context: NativeValue(ir.IntType(8)(0)))


def _wrap(numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, VectorType):
        return Vector(numba_type.element, numba_type.lanes, value)
    if isinstance(numba_type, PointerType):
        return Pointer(numba_type.memory, value)
    if isinstance(numba_type, OptionType):
        return numba_type.value
    if isinstance(numba_type, types.NoneType):
        return None
    if isinstance(numba_type, types.IntegerLiteral):
        return numba_type.literal_value
    return Vector(_element_of(numba_type), SCALAR, value)


@functools.cache
def _signature(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Find the type of a staged function's result by running it into a module that is dropped."""
    prototype = ir.FunctionType(ir.VoidType(), [_representation(t) for t in argument_types])
    scrap = ir.Function(ir.Module(), prototype, "scrap")
    with emitting_to(ir.IRBuilder(scrap.append_basic_block())):
        result = function(*map(_wrap, argument_types, scrap.args))
    if result is None:
        result_type = types.none
    elif isinstance(result, Pointer):
        result_type = PointerType(result.memory)
    elif result.lanes == SCALAR:
        result_type = getattr(types, result.element.replace("bool", "boolean"))
    else:
        result_type = VectorType(result.element, result.lanes)
    return signature(result_type, *argument_types)


def _register(
    key: Callable[..., Any], function: Callable[..., Any], *patterns: tuple[Any, ...]
) -> None:
    """Compile calls of `key` by running `function`, if their arguments fit one of `patterns`."""

    def fits(arguments: tuple[Any, ...], pattern: tuple[Any, ...]) -> bool:
        return len(arguments) == len(pattern) and all(map(isinstance, arguments, pattern))

    def generic(template: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if keywords or (patterns and not any(fits(arguments, pattern) for pattern in patterns)):
            return None
        return _signature(function, tuple(arguments))

    def lower(context: Any, builder: Any, call_signature: Any, arguments: Any) -> Any:
        # Kernels unroll by hand. This stops LLVM from unrolling their loops further, which takes
        # long to compile and slows the short loops of short items.
        builder.function.attributes.add("optsize")
        with emitting_to(builder):
            result = function(*map(_wrap, call_signature.args, arguments))
        return context.get_dummy_value() if result is None else result.ir

    members = {"key": key, "generic": generic, "prefer_literal": not patterns}
    template = type("Staged", (templates.AbstractTemplate,), members)
    templates.infer_global(key, types.Function(template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(key, *pattern)(lower)


def staged(function: Function) -> Function:
    """Let kernels call `function`, with positional arguments. Other staged code just calls it."""
    _register(function, function)
    return function


_MIXED = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
for _name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"):
    _register(getattr(operator, _name), getattr(operator, _name), *_MIXED)
for _name in ("add", "sub", "mul"):
    _register(getattr(operator, "i" + _name), getattr(operator, _name), *_MIXED)
for _operator in (operator.add, operator.iadd, operator.sub, operator.getitem):
    _register(_operator, _operator, (PointerType, types.Integer))
_register(bool, lambda option: coerce(option, "bool"), (OptionType,))
_register(operator.setitem, operator.setitem, (PointerType, types.Integer, types.Number))
