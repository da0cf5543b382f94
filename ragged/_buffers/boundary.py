"""Notice a framework's arrays among the arguments of a public call, and hand it to their bridge.

`torch.compile` reads this code, so it stays plain.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ragged._buffers.tracer import Tracer

Function = TypeVar("Function", bound=Callable[..., Any])


class RaggedBase:
    """Lets the layers below RaggedArray recognise one."""

    __slots__ = ("__weakref__",)
    _values: Any


class Declaration(NamedTuple):
    """What a bridge knows of a function. `_core/public.py` explains the fields."""

    function: Callable[..., Any]
    autocast: Literal["half", "float32"] | None = None
    uncast: tuple[str, ...] = ()
    takes_dim: bool = False
    ufunc: np.ufunc | None = None


DECLARATIONS: list[Declaration] = []  # A compiled graph can hold only a function's number.
_ORDINARY = frozenset({np.ndarray, int, float, bool, str, slice, type(None), Tracer})


def bridge_of(a: Any) -> Any:
    """The bridge for a torch tensor or a JAX array; else None."""
    if type(a) in _ORDINARY:
        return None
    # Dynamo must not get to `sys.modules`: it reads the whole dict, and imports as it does.
    if hasattr(type(a), "untyped_storage"):
        import ragged.interop._torch.bridge as for_torch

        return for_torch.BRIDGE
    if hasattr(a, "aval") and "jax" in sys.modules and isinstance(a, sys.modules["jax"].Array):
        import ragged.interop._jax.bridge as for_jax

        return for_jax.BRIDGE
    return None


def bridge_of_symbolic_sizes() -> Any:
    """Only `torch.compile` has symbols for sizes."""
    import ragged.interop._torch.bridge as for_torch

    return for_torch.BRIDGE


def bridge_among(arguments: Any, depth: int = 4) -> Any:
    """The first bridge among the arguments. Lists may contain themselves, hence `depth`."""
    for a in arguments:
        if type(a) in _ORDINARY:
            continue
        if isinstance(a, RaggedBase) and type(a := a._values) in _ORDINARY:
            continue
        if type(a).__name__ == "ndarray":  # CuPy's, which may not be imported here.
            continue
        is_nested = depth > 0 and type(a) in (list, tuple)
        bridge = bridge_among(_samples(a), depth - 1) if is_nested else bridge_of(a)
        if bridge is not None:
            return bridge
    return None


def _samples(items: Any) -> Any:
    """The entries worth checking: only the ends of a long list of numbers or of lists."""
    if len(items) > 8 and type(items[0]) in (int, float, list, tuple):
        return [*items[:4], *items[-4:]]
    return items


def bridged(function: Function, *, by_first: bool = False, **declared: Any) -> Function:
    """If `by_first`, that argument alone decides: lengths and keys may be of any library."""
    number = len(DECLARATIONS)
    DECLARATIONS.append(Declaration(function, **declared))
    first = function.__code__.co_varnames[0] if by_first else ""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if by_first:
            bridge = bridge_among(args[:1] if args else [options.get(first)])
        else:
            bridge = bridge_among((*args, *options.values()) if options else args)
        if bridge is None:
            return function(*args, **options)
        return bridge.call(number, args, options)

    vars(call)["_number"] = number
    return call  # type: ignore[return-value]


def bridged_method(method: Function) -> Function:
    """`bridged` for a method: `self` alone chooses the bridge."""
    return bridged(method, by_first=True)
