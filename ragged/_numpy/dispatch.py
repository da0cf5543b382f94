"""How a call of NumPy's function reaches the function of ours that `implements` it."""

import functools
import inspect
from typing import Any

import numpy as np

from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.public import NUMPY_FUNCTIONS
from ragged._numpy import unsupported


def dispatch(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if (ours := NUMPY_FUNCTIONS.get(function)) is not None:
        code = ours.__code__
        if len(args) > code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
            args, options = _later_as_keywords(function, args, options)
        if options and (renamed := _renamed(function)):
            options = {renamed.get(key, key): a for key, a in options.items()}
        return ours(*args, **_without_no_dtype(options))
    given = [*args, *options.values()]
    given += [a for each in given if isinstance(each, list | tuple) for a in each]
    if Tracer in map(type, given) and RaggedArray not in map(type, given):
        raise NotImplementedError(
            f"{function.__name__} has no gradient rule; compose it of functions that have one, or "
            "make its arguments constants with ragged.detach"
        )
    name = unsupported.name_of(function)
    raise TypeError(f"{name} is not supported on ragged arrays: {unsupported.explanation(name)}")


def dispatch_ufunc_method(
    ufunc: np.ufunc, method: str, operands: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if (ours := NUMPY_FUNCTIONS.get(getattr(ufunc, method))) is None:
        name = f"{ufunc.__name__}.{method}"
        reason = unsupported.explanation(name, listed_as=f"ufunc.{method}")
        raise TypeError(f"{name} is not supported on ragged arrays or traced ones: {reason}")
    if "out" in options:
        (options["out"],) = options["out"]
    defaults = {} if method == "outer" else {"axis": 0}
    return ours(*operands, **defaults | _without_no_dtype(options))


def _without_no_dtype(options: dict[str, Any]) -> dict[str, Any]:
    """NumPy takes `dtype=None` in more places than we take a dtype."""
    if options.get("dtype", ...) is None:
        return {key: a for key, a in options.items() if key != "dtype"}
    return options


def _later_as_keywords(function: Any, args: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments past those that our function takes by position."""
    count, names = NUMPY_FUNCTIONS[function].__code__.co_argcount, _parameters(function)
    if len(args) > len(names):
        return args, options  # Our function will refuse them.
    return args[:count], options | dict(zip(names[count:], args[count:], strict=False))


@functools.cache
def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Before NumPy 2.4, those written in C have no signature.
        return []


@functools.cache
def _renamed(function: Any) -> dict[str, str]:
    """Our names for NumPy's positional parameters, where they differ."""
    code = NUMPY_FUNCTIONS[function].__code__
    pairs = zip(_parameters(function), code.co_varnames[: code.co_argcount], strict=False)
    return {theirs: ours for theirs, ours in pairs if theirs != ours}
