"""Numba's types for a kernel's pointers and options, and how arguments reach the kernel's body."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from .codegen import SCALAR, Memory, Pointer, Vector, builder, llvm_type


@dataclass(frozen=True)
class Option:
    """A Python value that a kernel is compiled for. Staged functions get the value itself."""

    value: Hashable


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        super().__init__(f"ragged.{memory.stored}_as_{memory.computed}")


class OptionType(types.Type):  # type: ignore[misc]
    def __init__(self, value: Hashable) -> None:
        self.value = value
        super().__init__(f"ragged.{value!r}")


def _representation(numba_type: PointerType | OptionType) -> Any:
    if isinstance(numba_type, PointerType):
        return llvm_type(numba_type.memory.stored).as_pointer()
    return ir.IntType(8)


def _model(manager: Any, numba_type: Any) -> Any:
    return models.PrimitiveModel(manager, numba_type, _representation(numba_type))


def _unbox_pointer(numba_type: PointerType, array: Any, context: Any) -> Any:
    """Take a NumPy array's address, whatever its dtype, shape and flags: `PyArray_DATA`."""
    emit = context.builder
    header = emit.bitcast(array, ir.IntType(8).as_pointer())
    field = emit.gep(header, [ir.IntType(64)(object.__basicsize__)])
    return NativeValue(emit.load(emit.bitcast(field, _representation(numba_type).as_pointer())))


register_model(PointerType)(_model)
register_model(OptionType)(_model)
unbox(PointerType)(_unbox_pointer)
unbox(OptionType)(lambda numba_type, value, context: NativeValue(ir.IntType(8)(0)))


def from_numba(numba_type: Any, register: Any) -> Any:
    """What Numba holds in `register`, as one of the values of `values.py`."""
    if isinstance(numba_type, types.BaseTuple):
        fields = [
            from_numba(t, builder().extract_value(register, i)) for i, t in enumerate(numba_type)
        ]
        is_named = isinstance(numba_type, types.BaseNamedTuple)
        return numba_type.instance_class(*fields) if is_named else tuple(fields)
    if isinstance(numba_type, PointerType):
        return Pointer(numba_type.memory, register)
    if isinstance(numba_type, OptionType):
        return Option(numba_type.value)
    return None if numba_type == types.none else Vector(str(numba_type), SCALAR, register)
