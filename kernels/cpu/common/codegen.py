"""`Vector` and `Pointer`: values whose operators emit LLVM instructions.

Only generic instructions are used, which every LLVM version accepts and every target can lower.
Elements are named as NumPy names them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from .target import CONVERTS_FLOAT16

# Whatever may stand beside a vector: another, a scalar of the kernel, or a Python number.
Operand: TypeAlias = Any
Operator: TypeAlias = Callable[["Vector", Operand], "Vector"]

SCALAR = 0  # The lane count of a plain number.
HALVES = ("float16", "bfloat16")

# Numba compiles under one global lock, so a single stack serves all threads.
_builders: list[Any] = []
# llvmlite is slow to make and to print types and constants, but prints each object only once.
_constants: dict[tuple[str, str], Any] = {}


@contextmanager
def emitting_to(target: Any) -> Iterator[None]:
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def builder() -> Any:
    return _builders[-1]


def bit_width(element: str) -> int:
    return 1 if element == "bool" else int(element.lstrip("bfloatuin"))


def is_float(element: str) -> bool:
    return "float" in element


@functools.cache
def llvm_type(element: str, lanes: int = SCALAR) -> Any:
    """Halves are held as their 16 bits, and take part in no arithmetic."""
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    scalar = floats.get(element) or ir.IntType(bit_width(element))
    return ir.VectorType(scalar, lanes) if lanes else scalar


def call(name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return builder().call(function, arguments)


def constant(element: str, values: Iterable[float]) -> Vector:
    numbers = list(values)
    key = element, repr(numbers)  # As numbers, -0.0 would equal 0.0.
    if key not in _constants:
        _constants[key] = llvm_type(element, len(numbers))(numbers)
    return Vector(element, len(numbers), _constants[key])


def coerce(value: Operand, element: str, lanes: int = SCALAR) -> Vector:
    """Convert `value` to `element`, and copy a scalar to every lane."""
    if not isinstance(value, Vector):
        number = float(value) if is_float(element) else int(value)
        if lanes:
            return constant(element, [number] * lanes)
        return Vector(element, SCALAR, llvm_type(element)(number))
    converted = value.to(element)
    if converted.lanes == lanes:
        return converted
    if converted.lanes != SCALAR:
        raise TypeError(f"expected {lanes} lanes, not {converted.lanes}")
    single = builder().insert_element(llvm_type(element, 1)(None), converted.ir, ir.IntType(32)(0))
    return Vector(element, 1, single).shuffle([0] * lanes)


def as_index(value: Operand) -> Vector:
    """An integer as an int64. A float is refused, as in Python."""
    if is_float(value.element) if isinstance(value, Vector) else isinstance(value, float):
        raise TypeError("an index or a bound must be an integer, not a float")
    return coerce(value, "int64")


def unify(*operands: Operand) -> list[Vector]:
    """Give all operands the element and lane count of the first of the widest."""
    lead = max((x for x in operands if isinstance(x, Vector)), key=lambda x: x.lanes)
    return [coerce(operand, lead.element, lead.lanes) for operand in operands]


def _arithmetic(for_floats: str, for_integers: str, *, reflected: bool = False) -> Operator:
    def apply(self: Vector, other: Operand) -> Vector:
        left, right = unify(other, self) if reflected else unify(self, other)
        emit = getattr(builder(), for_floats if is_float(left.element) else for_integers)
        return Vector(left.element, left.lanes, emit(left.ir, right.ir))

    return apply


def _comparison(symbol: str) -> Operator:
    def apply(self: Vector, other: Operand) -> Vector:
        left, right = unify(self, other)
        if is_float(left.element):  # As in Python, only != holds for a NaN.
            emit = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            emit = builder().icmp_signed if left.is_signed else builder().icmp_unsigned
        return Vector("bool", left.lanes, emit(symbol, left.ir, right.ir))

    return apply


class Vector:
    """`lanes` numbers in registers. A scalar operand adopts the vector's element."""

    def __init__(self, element: str, lanes: int, value: Any) -> None:
        self.element = element
        self.lanes = lanes
        self.ir = value

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", reflected=True)
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")  # Shifts in zeros, whatever the sign.
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a staged function cannot branch on a value of the kernel: use `where`")

    @property
    def is_signed(self) -> bool:
        return self.element.startswith("int")

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        """Apply one of LLVM's elementwise floating-point intrinsics."""
        operands = unify(self, *others)
        lead = operands[0]
        suffix = (f"v{lead.lanes}" if lead.lanes else "") + f"f{bit_width(lead.element)}"
        result = call(f"llvm.{name}.{suffix}", lead.ir.type, *(x.ir for x in operands))
        return Vector(lead.element, lead.lanes, result)

    def select(self, if_true: Operand, if_false: Operand) -> Vector:
        first, second = unify(if_true, if_false)
        lanes = max(self.lanes, first.lanes)
        first, second = coerce(first, first.element, lanes), coerce(second, first.element, lanes)
        return Vector(first.element, lanes, builder().select(self.ir, first.ir, second.ir))

    def shuffle(self, picks: Iterable[int], other: Vector | None = None) -> Vector:
        """Pick lanes by index; those of `other` are numbered after this vector's."""
        mask = constant("int32", picks)
        second = self if other is None else other
        picked = builder().shuffle_vector(self.ir, second.ir, mask.ir)
        return Vector(self.element, mask.lanes, picked)

    def opaque(self) -> Vector:
        """The same scalar integer, with its origin hidden from LLVM."""
        return Vector(self.element, self.lanes, _hidden(self.ir))

    def view(self, element: str) -> Vector:
        """The same bits as another element of the same size."""
        return self._cast("bitcast", element)

    def to(self, element: str) -> Vector:
        """The same numbers as another element: floats round to nearest, integers wrap."""
        if element == self.element:
            return self
        if self.element in HALVES:
            return _widen_half(self).to(element)
        if element in HALVES:
            return _round_to_half(self.to("float32"), element)
        grows = bit_width(element) > bit_width(self.element)
        if is_float(self.element) and is_float(element):
            return self._cast("fpext" if grows else "fptrunc", element)
        if is_float(self.element):
            return self._cast("fptosi", element)
        if is_float(element):
            return self._cast("sitofp" if self.is_signed else "uitofp", element)
        return self._cast(("sext" if self.is_signed else "zext") if grows else "trunc", element)

    def _cast(self, instruction: str, element: str) -> Vector:
        emit = getattr(builder(), instruction)
        return Vector(element, self.lanes, emit(self.ir, llvm_type(element, self.lanes)))


def _hidden(value: Any) -> Any:
    return builder().asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _llvm_half(lanes: int) -> Any:
    return ir.VectorType(ir.HalfType(), lanes) if lanes else ir.HalfType()


# Where the processor cannot convert float16, LLVM calls a runtime library that Numba does not link.
# So that case, and bfloat16 everywhere, is done on the bits.
def _widen_half(half: Vector) -> Vector:
    if half.element == "float16" and CONVERTS_FLOAT16:
        native = builder().bitcast(half.ir, _llvm_half(half.lanes))
        widened = builder().fpext(native, llvm_type("float32", half.lanes))
        return Vector("float32", half.lanes, widened)
    bits = half.view("uint16").to("uint32")
    if half.element == "bfloat16":
        return (bits << 16).view("float32")
    size = bits & 0x7FFF
    subnormal = (size.view("int32").to("float32") * 2.0**-24).view("uint32")
    normal = (size << 13) + ((127 - 15) << 23)
    widened = (size < 0x400).select(subnormal, (size < 0x7C00).select(normal, normal | 0x7F800000))
    return (widened | (bits & 0x8000) << 16).view("float32")


def _round_to_half(x: Vector, element: str) -> Vector:
    if element == "float16" and CONVERTS_FLOAT16:
        native = builder().fptrunc(x.ir, _llvm_half(x.lanes))
        return Vector(element, x.lanes, builder().bitcast(native, llvm_type(element, x.lanes)))
    # Adding just under half a unit, and the last kept bit, rounds ties to even.
    bits = x.view("uint32")
    if element == "bfloat16":
        rounded = (x != x).select(0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    else:
        size = x.intrinsic("fabs")
        normal = (size.view("uint32") - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
        subnormal = (size + 0.5).view("uint32") - 0x3F000000  # At 0.5, a float32 steps by 2**-24.
        finite = (size < 2.0**-14).select(subnormal, normal)
        rounded = (x != x).select(0x7E00, (size < 2.0**16).select(finite, 0x7C00))
        rounded = rounded | (bits >> 16 & 0x8000)
    return rounded.to("uint16").view(element)


class Memory(NamedTuple):
    """What a pointer's elements are in memory, and what they become in registers."""

    stored: str
    computed: str


class Pointer:
    """An address. Adding to it counts in elements, and loads and stores convert them."""

    def __init__(self, memory: Memory, value: Any) -> None:
        self.memory = memory
        self.ir = value

    @staticmethod
    def at(address: Vector, memory: Memory) -> Pointer:
        """From an address that was passed as an integer."""
        pointer = builder().inttoptr(address.ir, llvm_type(memory.stored).as_pointer())
        return Pointer(memory, pointer)

    def __add__(self, elements: Operand) -> Pointer:
        return Pointer(self.memory, builder().gep(self.ir, [as_index(elements).ir]))

    def __sub__(self, elements: Operand) -> Pointer:
        return self.__add__(0 - as_index(elements))

    def __getitem__(self, index: Operand) -> Operand:
        return (self + index).load(SCALAR)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).store(coerce(value, self.memory.computed))

    @property
    def itemsize(self) -> int:
        return bit_width(self.memory.stored) // 8

    def load(self, lanes: int) -> Vector:
        bits = builder().load(self._as_pointer_to(lanes), align=1)
        return Vector(self.memory.stored, lanes, bits).to(self.memory.computed)

    def store(self, value: Vector) -> None:
        bits = value.to(self.memory.stored).ir
        builder().store(bits, self._as_pointer_to(value.lanes), align=1)

    def opaque(self) -> Pointer:
        """The same address, with its origin hidden from LLVM, which keeps it in a register."""
        return Pointer(self.memory, _hidden(self.ir))

    def _as_pointer_to(self, lanes: int) -> Any:
        return builder().bitcast(self.ir, llvm_type(self.memory.stored, lanes).as_pointer())


class Variable:
    """A vector that changes in a staged loop or branch. LLVM keeps it in registers."""

    def __init__(self, initial: Vector) -> None:
        self._like = initial
        self._slot = cgutils.alloca_once_value(builder(), initial.ir)

    def get(self) -> Vector:
        return Vector(self._like.element, self._like.lanes, builder().load(self._slot))

    def set(self, value: Vector) -> None:
        builder().store(value.ir, self._slot)


@contextmanager
def repeat(count: Operand, *, hot: bool = False) -> Iterator[Vector]:
    """Emit the block as a loop over `range(count)`.

    Unless told that a loop is `hot`, LLVM may spill its pointers to keep those of outer loops.
    """
    with cgutils.for_range(builder(), coerce(count, "int64").ir) as loop:
        if hot:
            loop.index.parent.terminator.set_weights([1000, 1])
        yield Vector("int64", SCALAR, loop.index)


@contextmanager
def when(condition: Vector) -> Iterator[None]:
    """Emit the block as a branch."""
    with builder().if_then(condition.ir):
        yield
