"""The decorators by which a function says how NumPy, torch and JAX reach it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ragged._buffers.boundary import Function, bridged

NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # For each of NumPy's, ours.


def public(
    *numpy: Any, module: str = "ragged", iterates: bool = False, **for_bridges: Any
) -> Callable[[Function], Function]:
    """Declare a public function, which then also takes torch tensors and JAX arrays.

    Parameters
    ----------
    *numpy
        NumPy's functions that reach this one when given a ragged array, as in `implements`.
    module
        The module that exports it.
    iterates
        Its first argument may be an iterator of arrays.
    by_first
        The first argument alone decides which library the result is of.
    autocast
        Under `torch.autocast`, floats are first cast to autocast's "half" dtype, or to "float32".
        Follow what torch does for its own twin.
    uncast
        The keywords that autocast leaves as they are.
    takes_dim
        A Dim among its arguments has the row total of the first array, so that `torch.compile`
        needs no symbol for it.
    ufunc
        It is just this ufunc, so a bridge may hand arrays that line up straight to the framework.
    """

    def declare(function: Function) -> Function:
        call = bridged(implements(*numpy)(function), **for_bridges)
        call = _with_iterator_read(call) if iterates else call
        call.__module__ = module
        return call

    return declare


def implements(*numpy: Any) -> Callable[[Function], Function]:
    """Answer these functions of NumPy, or methods of its ufuncs such as `np.add.reduce`.

    Our positional parameters must be in NumPy's order, under any names. NumPy's later ones arrive
    as keywords. Use this alone for a function that has no public name of ours.
    """

    def declare(function: Function) -> Function:
        NUMPY_FUNCTIONS.update(dict.fromkeys(numpy, function))
        return function

    return declare


def _with_iterator_read(function: Any) -> Any:
    """An iterator of arrays shows whose they are only once it is read."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if args and isinstance(args[0], Iterator):
            args = (list(args[0]), *args[1:])
        return function(*args, **options)

    return call
