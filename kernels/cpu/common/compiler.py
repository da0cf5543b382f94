"""Compile kernels with Numba, one variant at a time, and keep them on disk."""

import contextlib
import functools
import hashlib
import inspect
import io
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FunctionType, UnionType
from typing import Annotated, Any, TypeAlias, get_args, get_origin

import llvmlite
import numba
import numpy as np
from numba.core import caching
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from .codegen import HALVES, Memory, Pointer
from .staging import Function, OptionType, PointerType
from .target import MACHINE, SHAPE_NAME

Indices: TypeAlias = Annotated[Pointer, Memory("int64", "int64")]
Bytes: TypeAlias = Annotated[Pointer, Memory("uint8", "uint8")]
Flag: TypeAlias = Annotated[bool, "compiled in"]
Compiled: TypeAlias = Callable[..., int]

# Numba's dispatcher for each variant in use. An entry point lives only as long as that does.
LOADED: list[Any] = []

_FIXED_TYPES = {
    int: numba.int64,
    float: numba.float64,
    bool: numba.boolean,
    Indices: PointerType(Memory("int64", "int64")),
    Bytes: PointerType(Memory("uint8", "uint8")),
}
# Kernels allocate nothing and raise nothing, so they need neither Numba's runtime nor its checks.
_FLAGS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "no_rewrites": True}

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation would inherit a held lock.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def memory_of(dtype: np.dtype[Any], computed: str | None = None) -> Memory:
    """How a kernel sees arrays of `dtype`. Unless told, it computes in at least 32 bits."""
    stored = "uint8" if dtype.kind == "b" else dtype.name
    if computed is None:
        computed = "float32" if stored in HALVES else "int32" if dtype.itemsize < 4 else stored
    return Memory(stored, computed)


class _InlinedOnly(Compiler):  # type: ignore[misc]
    """Leaves a helper as LLVM's IR, since no one calls it until it is part of a kernel.

    Numba would optimise it and make machine code of it, and again within each helper that calls it.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        self.state.library, self.state.flags.no_compile = library, True
        result = super().compile_extra(function)
        key = list[None]().copy  # Numba knows a function by a builtin, which is never called.
        result.target_context.insert_user_function(key, result.fndesc, [library])
        return result._replace(entry_point=key)


_HELPER_FLAGS = {"forceinline": True, "pipeline_class": _InlinedOnly, **_FLAGS}


def helper(function: Function) -> Function:
    """A function that kernels call. It is compiled for each set of argument types, and inlined."""
    dispatcher = numba.njit(no_cpython_wrapper=True, **_HELPER_FLAGS)(function)
    resolve = dispatcher.get_call_template

    def resolve_without_literals(arguments: Any, keywords: Any) -> Any:
        # Numba would otherwise compile the helper again for every constant that it is given.
        return resolve(tuple(numba.types.unliteral(type_) for type_ in arguments), keywords)

    dispatcher.get_call_template = resolve_without_literals
    compiled: Function = dispatcher
    return compiled


def optional(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is not even compiled, and gives None, where its first argument is None."""

    def nothing(*arguments: Any) -> None:
        return None

    def choose(*arguments: Any) -> Callable[..., Any]:
        return nothing if arguments[0] == numba.none else function

    overload(function, jit_options={"forceinline": True, **_FLAGS}, strict=False)(choose)
    return function


def _type_of(annotation: Any, choices: Iterator[Hashable]) -> Any:
    """The Numba type of a parameter. What its annotation leaves open takes the next choices."""
    if annotation in _FIXED_TYPES:
        return _FIXED_TYPES[annotation]
    if get_origin(annotation) is tuple:
        return numba.types.BaseTuple.from_types(
            [_type_of(a, choices) for a in get_args(annotation)]
        )
    if _is_record(annotation):
        fields = [_type_of(a, choices) for a in annotation.__annotations__.values()]
        return numba.types.BaseTuple.from_types(fields, annotation)
    choice = next(choices)
    if isinstance(choice, Memory):
        return PointerType(choice)
    if isinstance(annotation, UnionType) and isinstance(choice, bool):
        return _type_of(get_args(annotation)[0], choices) if choice else numba.none
    return OptionType(choice)


def _is_record(annotation: Any) -> bool:
    """Whether it is a named tuple of things that are passed at run time."""
    return hasattr(annotation, "_fields") and all(
        field in _FIXED_TYPES or field is Pointer or get_origin(field) is tuple or _is_record(field)
        for field in annotation.__annotations__.values()
    )


class Kernel:
    """Decorates a function that Python calls, without the GIL, and that returns an int.

    Its annotations give the types of `int`, `float`, `bool`, `Indices` and `Bytes` parameters.
    `variant` takes the others in order: a `Memory` for each `Pointer`, in tuples too; whether it is
    given for a named tuple that may be None; and for any other parameter the value to compile it
    for. Pointers are passed as NumPy arrays, which nothing checks.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._entry_points: dict[tuple[Hashable, ...], Compiled] = {}

    def variant(self, *choices: Hashable) -> Compiled:
        if entry_point := self._entry_points.get(choices):
            return entry_point
        with global_compiler_lock:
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
        """Wrap a copy of the function, under a name that identifies its machine code.

        Numba names cache files and symbols after the function. With this name, each file only ever
        holds one thing: processes cannot mix up entries, and an edit or a new target finds none.
        """
        original = self._function
        digest = hashlib.sha256(repr((_FINGERPRINT, choices)).encode()).hexdigest()
        function = FunctionType(original.__code__, original.__globals__)
        function.__qualname__ = f"{original.__name__}_{digest[:20]}"
        dispatcher = numba.njit(nogil=True, **_FLAGS)(function)
        with contextlib.suppress(RuntimeError):  # Raised if no folder is writable.
            dispatcher._cache = _VariantCache(function)
        return dispatcher


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Each file ends in a hash of its name and bytes. One that does not match counts as missing."""

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + _checksum(path, content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


def _checksum(path: str, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(Path(path).name) + content).digest()


def _is_intact(path: str) -> bool:
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return False
    return stored[-32:] == _checksum(path, stored[:-32])


class _VariantCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, for which a full disk or a damaged file costs only a compilation."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def _fingerprint() -> str:
    """Hash all that decides a kernel's machine code. Numba alone watches only the kernel's file."""
    versions = (sys.version, numba.__version__, llvmlite.__version__)
    settings = (MACHINE, SHAPE_NAME, int(numba.config.OPT))
    digest = hashlib.sha256(repr((versions, settings)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


_FINGERPRINT = _fingerprint()
