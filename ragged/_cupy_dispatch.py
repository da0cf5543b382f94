"""Let `cupy.f(x)` do what `numpy.f(x)` does.

CuPy has a hook for its ufuncs, but nothing like `__array_function__` for its other functions, so
those are wrapped when the first ragged or traced array reaches a GPU. Other calls pass through.
"""

import copy
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._methods import ArrayMethods
from ragged._operands import values_of
from ragged._protocols import dispatch
from ragged._tracer import Tracer, untraced

_OURS = frozenset({RaggedArray, Tracer})
_installing = threading.Lock()


def install() -> None:
    with _installing:  # A cache alone would let two threads in, and they would wrap twice.
        _wrap_once()


@functools.cache
def _wrap_once() -> None:
    cupy: Any = sys.modules["cupy"]
    for module, numpy in ((cupy, np), (cupy.linalg, np.linalg), (cupy.fft, np.fft)):
        for name, theirs in list(vars(module).items()):
            twin = vars(numpy).get(name)
            dispatches = type(twin) is type(np.sum)
            if dispatches and inspect.isroutine(theirs):
                wrapper = _wrapped(theirs, functools.partial(_call, twin))
                # Pickle finds it by these, and a process without the wrappers finds CuPy's own.
                wrapper.__module__, wrapper.__qualname__ = module.__name__, name
                setattr(module, name, wrapper)

    library_of = cupy.get_array_module
    cupy.get_array_module = _wrapped(
        library_of, lambda *arrays: library_of(*(untraced(values_of(a)) for a in arrays))
    )
    cupy.get_array_module.__module__ = "cupy"

    # CuPy recognises this one by its class.
    kind = type(cupy.matmul)
    call = _wrapped(kind.__call__, lambda _, *args, **options: np.matmul(*args, **options))
    cupy.matmul = copy.copy(cupy.matmul)
    members = {"__call__": call, "__module__": "cupy", "__reduce__": lambda _: "matmul"}
    cupy.matmul.__class__ = type(kind.__name__, (kind,), members)
    cupy.matmul.__module__ = "cupy"


def _call(twin: Any, *args: Any, **options: Any) -> Any:
    return dispatch(twin, args, options)


def _wrapped(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def function(*args: Any, **options: Any) -> Any:
        for a in (*args, *options.values()):
            if isinstance(a, ArrayMethods) or (
                type(a) in (list, tuple) and not _OURS.isdisjoint(map(type, a))
            ):
                return ours(*args, **options)
        return theirs(*args, **options)

    return function
