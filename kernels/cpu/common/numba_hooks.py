"""Every use of Numba's private parts. Each only saves time, and is left out if Numba lacks it.

| hook           | without it                                                           |
| "lock"         | we lock our own compilations, and a fork does not wait for any other |
| "target"       | kernels have the vector shape of a generic processor                 |
| "pipeline"     | LLVM optimises each kernel twice, which takes a third longer         |
| "cache"        | each process compiles for itself                                     |
| each jit flag  | kernels have checks, wrappers or calls that they do not need         |

Other modules use only Numba's API for extensions, without which nothing could be compiled.
"""

import contextlib
import hashlib
import io
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

# Kernels allocate nothing and raise nothing, so they need neither Numba's runtime nor its checks.
_FLAGS = {"no_cfunc_wrapper": True, "_nrt": False, "no_rewrites": True}
# What each hook needs of `numba.core`, as "module:owner attribute attribute ...".
_RUNTIME = "runtime.nrt:rtsys initialize"
NEEDS = {
    "lock": ["compiler_lock:global_compiler_lock acquire release"],
    "target": ["registry:cpu_target target_context", "codegen:JITCPUCodegen magic_tuple"],
    "pipeline": [
        "compiler:Compiler compile_extra",
        "cpu:CPUContext codegen",
        "codegen:JITCPUCodegen create_library",
        "codegen:JITCodeLibrary enable_object_caching _optimize_functions",
    ],
    "cache": [
        _RUNTIME,
        "caching:FunctionCache _load_overload save_overload",
        "caching:IndexDataCacheFile _open_for_write _load_index _load_data _data_path",
    ],
} | {flag: [f"cpu:CPUTargetOptions {flag}"] for flag in _FLAGS}


def _find(need: str) -> Any:
    """The owner, if it exists and has all those attributes. Otherwise None."""
    path, *attributes = need.split()
    with contextlib.suppress(ImportError, AttributeError):
        owner = pkgutil.resolve_name(f"numba.core.{path}")
        return owner if all(hasattr(owner, name) for name in attributes) else None
    return None


MISSING = {hook for hook, needs in NEEDS.items() if not all(map(_find, needs))}

compiler_lock = threading.RLock() if "lock" in MISSING else _find(NEEDS["lock"][0])
if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation would inherit a held lock.
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


def target_machine() -> Any:
    """The triple, processor and features, after NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""
    if "target" in MISSING:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding.get_process_triple(), "generic", ""
    return _find(NEEDS["target"][0]).target_context.codegen().magic_tuple()


def jit_kernel(function: Callable[..., int]) -> Any:
    """A dispatcher that releases the GIL, and keeps its machine code on disk if it can."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("ragged's CPU kernels cannot run as Python: unset NUMBA_DISABLE_JIT")
    flags = {name: _FLAGS[name] for name in _FLAGS.keys() - MISSING}
    pipeline = None if "pipeline" in MISSING else _OptimisedOnce
    jit = numba.njit(nogil=True, error_model="numpy", debug=False, pipeline_class=pipeline, **flags)
    dispatcher = jit(function)
    if "cache" not in MISSING:
        # Numba raises RuntimeError if no folder is writable.
        with contextlib.suppress(RuntimeError, AttributeError, TypeError):
            dispatcher._cache = _CheckedCache(function)
    return dispatcher


class _OptimisedOnce(_find("compiler:Compiler") or object):  # type: ignore[misc]
    """Numba would optimise each function alone, and then again with the rest of its module."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Only an instance has these, so `NEEDS` cannot look for them.
        with contextlib.suppress(AttributeError):
            library = self.state.targetctx.codegen().create_library(function.__qualname__)
            library.enable_object_caching()
            library._optimize_functions = lambda module: None
            self.state.library = library
        return super().compile_extra(function)


class _CheckedCache(_find("caching:FunctionCache") or object):  # type: ignore[misc]
    """Numba's cache, for which a full disk or a damaged file costs only a compilation."""

    _cache_file: Any

    def __init__(self, function: Callable[..., int]) -> None:
        super().__init__(function)
        stamp = self._cache_file._source_stamp
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which takes up to a second."""
        _find(_RUNTIME).initialize(context)  # Unless it is optimised, a wrapper links to this.
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(_find("caching:IndexDataCacheFile") or object):  # type: ignore[misc]
    """Each file ends in a hash of its name and bytes. One that does not match counts as missing."""

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + _checksum(path, content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(getattr(self, "_index_path", "")) else {}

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
