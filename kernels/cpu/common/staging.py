"""Mark the functions that kernels call.

A `@staged` function runs while a kernel is being compiled, on `Vector` and `Pointer` objects. Its
loops unroll and its branches vanish, which leaves straight-line code inside the kernel. Integers
that the kernel gives as a literal or a global (not an expression), and a kernel's compiled-in
parameters, reach it as plain Python values.

A `@helper` never runs. Like a kernel, it is translated from its source, by `translate.py`.
"""

import ast
import functools
import linecache
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

STAGED: set[Callable[..., Any]] = set()
# Each helper, and what stands in for it where its first argument is None, if anything does.
HELPERS: dict[Callable[..., Any], Callable[..., Any] | None] = {}
# Files are read as they are imported. An upgrade may replace them before a kernel's first use.
_SOURCES: dict[str, list[str]] = {}


def staged(function: Function) -> Function:
    """Let kernels call `function`, with positional arguments. Other staged code just calls it."""
    STAGED.add(function)
    return function


def helper(function: Function) -> Function:
    """A function that kernels call, with positional arguments. Each call is inlined."""
    if (file := function.__code__.co_filename) not in _SOURCES:
        linecache.checkcache(file)  # It may hold what an earlier import of the package read.
        _SOURCES[file] = linecache.getlines(file, function.__globals__)
    HELPERS[function] = None
    return function


def optional(
    function: Callable[..., Any], otherwise: Callable[..., Any] = lambda *arguments: None
) -> Callable[..., Any]:
    """A helper that is left out where its first argument is None: `otherwise` is staged instead."""
    HELPERS[helper(function)] = otherwise
    return function


def definition_of(code: CodeType) -> ast.FunctionDef:
    """The syntax tree of a helper."""
    definition = _definitions(code.co_filename).get(code.co_firstlineno)
    if definition and definition.name == code.co_name:
        return definition
    raise OSError(f"compiling {code.co_name} needs its `def`, in the file {code.co_filename}")


@functools.cache
def _definitions(file: str) -> dict[int, ast.FunctionDef]:
    """By their first lines, which are those of their decorators."""
    nodes = ast.walk(ast.parse("".join(_SOURCES[file])))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return {min([f.lineno, *(d.lineno for d in f.decorator_list)]): f for f in functions}
