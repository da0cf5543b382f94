"""Compile kernels with Numba, one variant at a time, and keep them on disk."""

import functools
import hashlib
import inspect
import logging
import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeAlias, get_args, get_origin

import llvmlite
import numba
import numpy as np
from numba.extending import intrinsic

from .codegen import HALVES, Memory, Pointer, coerce, emitting_to
from .numba_hooks import MISSING, compiler_lock, jit_kernel
from .numba_types import OptionType, PointerType, from_numba
from .staging import helper as helper
from .staging import optional as optional
from .target import MACHINE, SHAPE_NAME
from .translate import inline
from .values import Arithmetic

Indices: TypeAlias = Annotated[Pointer, Memory("int64", "int64")]
Bytes: TypeAlias = Annotated[Pointer, Memory("uint8", "uint8")]
Int32s: TypeAlias = Annotated[Pointer, Memory("int32", "int32")]
Flag: TypeAlias = Annotated[bool, "compiled in"]
Compiled: TypeAlias = Callable[..., int]

# Numba's dispatcher for each variant in use. An entry point lives only as long as that does.
LOADED: list[Any] = []

_FIXED_TYPES = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_FIXED_TYPES |= {alias: PointerType(get_args(alias)[1]) for alias in (Indices, Bytes, Int32s)}


@functools.cache
def memory_of(dtype: np.dtype[Any], computed: str | None = None) -> Memory:
    """How a kernel sees arrays of `dtype`. Unless told, it computes in at least 32 bits."""
    stored = "uint8" if dtype.kind == "b" else dtype.name
    if computed is None:
        computed = "float32" if stored in HALVES else "int32" if dtype.itemsize < 4 else stored
    return Memory(stored, computed)


@functools.cache
def memories_of(dtype: np.dtype[Any]) -> tuple[Memory, Memory]:
    """`memory_of` arrays of `dtype`, and of the *plain* ones that hold what is computed from it."""
    memory = memory_of(dtype)
    return memory, Memory(memory.computed, memory.computed)


def _type_of(annotation: Any, choices: Iterator[Hashable]) -> Any:
    """The Numba type of a parameter. What its annotation leaves open takes the next choices."""
    if annotation in _FIXED_TYPES:
        return _FIXED_TYPES[annotation]
    if get_origin(annotation) is tuple:
        return numba.types.BaseTuple.from_types(
            [_type_of(a, choices) for a in get_args(annotation)]
        )
    if _is_record(annotation):
        fields = [_type_of(a, choices) for a in _fields_of(annotation)]
        return numba.types.BaseTuple.from_types(fields, annotation)
    choice = next(choices)
    if isinstance(choice, Memory):
        return PointerType(choice)
    if isinstance(annotation, UnionType) and isinstance(choice, bool):
        return _type_of(get_args(annotation)[0], choices) if choice else numba.none
    return OptionType(choice)


def _fields_of(record: Any) -> list[Any]:
    return list(record.__annotations__.values())


def _is_record(annotation: Any) -> bool:
    """Whether it is a named tuple of things that are passed at run time."""
    return hasattr(annotation, "_fields") and all(map(_is_passed, _fields_of(annotation)))


def _is_passed(field: Any) -> bool:
    if isinstance(field, UnionType):
        return _is_record(get_args(field)[0])
    return field in (*_FIXED_TYPES, Pointer) or get_origin(field) is tuple or _is_record(field)


class Kernel:
    """Decorates a function that Python calls, without the GIL, and that returns an int.

    Annotations give the types of numbers, and of pointers such as `Indices`. `variant` takes one
    choice for each other parameter, in order, and looks inside tuples:

    | annotation              | choice                            |
    | `Pointer`               | its `Memory`                      |
    | a named tuple `| None`  | whether it is given               |
    | anything else           | the value to compile it for       |

    Pointers are passed as NumPy arrays, and named tuples as any tuples. Nothing checks either.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        if function.__closure__:  # All that a factory makes would have one name in the cache.
            raise TypeError(f"the kernel {function.__name__} cannot be a closure: use an option")
        self._function = helper(function)
        self._entry_points: dict[tuple[Hashable, ...], Compiled] = {}

    def variant(self, *choices: Hashable) -> Compiled:
        if entry_point := self._entry_points.get(choices):
            return entry_point
        with compiler_lock:
            if choices not in self._entry_points:
                dispatcher = self._dispatcher(choices)
                self._entry_points[choices] = dispatcher.compile(self._signature(choices))
                LOADED.append(dispatcher)
        return self._entry_points[choices]

    def _signature(self, choices: tuple[Hashable, ...]) -> Any:
        remaining = iter(choices)
        notes = [p.annotation for p in inspect.signature(self._function).parameters.values()]
        parameters = [_type_of(note, remaining) for note in notes]
        if unused := list(remaining):
            raise TypeError(f"{self._function.__name__} has no parameter for {unused}")
        return numba.int64(*parameters)

    def _dispatcher(self, choices: tuple[Hashable, ...]) -> Any:
        """Numba compiles a function that only calls the body, named after its machine code.

        Numba names cache files and symbols after the function. With this name, each file only ever
        holds one thing: processes cannot mix up entries, and an edit or a new target finds none.
        """
        original = self._function
        digest = hashlib.sha256(repr((_FINGERPRINT, choices)).encode()).hexdigest()
        names = ", ".join(inspect.signature(original).parameters)
        # The original's file decides where the cache is.
        code = compile(f"lambda {names}: _body(({names},))", inspect.getfile(original), "eval")
        function = eval(code, {"__name__": original.__module__, "_body": _body_of(original)})
        function.__name__ = original.__name__
        function.__qualname__ = f"{original.__name__}_{digest[:20]}"
        return jit_kernel(function)


@functools.cache
def _body_of(function: Callable[..., int]) -> Any:
    """A Numba intrinsic that emits `function`, given a tuple of its arguments."""

    def emit(context: Any, builder: Any, signature: Any, registers: Any) -> Any:
        name = f"{function.__module__}.{function.__name__.lstrip('_')}"
        logging.getLogger("ragged").info("Compiling the CPU kernel %s", name.split(".cpu.")[-1])
        # Kernels unroll by hand. This stops LLVM from unrolling their loops further, which takes
        # long to compile and slows the short loops of short items.
        builder.function.attributes.add("optsize")
        with emitting_to(builder):
            arguments = from_numba(signature.args[0], registers[0])
            return coerce(inline(function, arguments, Arithmetic(context)), "int64").ir

    return intrinsic(lambda typing, arguments: (numba.int64(arguments), emit))


def _fingerprint() -> str:
    """Hash all that decides a kernel's machine code. Numba alone watches only the kernel's file."""
    versions = (sys.version, numba.__version__, llvmlite.__version__)
    settings = (MACHINE, SHAPE_NAME, int(numba.config.OPT), sorted(MISSING))
    digest = hashlib.sha256(repr((versions, settings)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


_FINGERPRINT = _fingerprint()
