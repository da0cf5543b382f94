"""Differentiate a function: trace its arguments, call it, and read the trace."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ragged._autodiff.checks import Allocations, accept, as_result, refuse_traced, shaped_like
from ragged._autodiff.snapshots import compact_copy
from ragged._autodiff.tape import Entry, Gradients, Tape, residuals_of
from ragged._autodiff.traces import Forward, Trace
from ragged._autodiff.trees import map_leaves
from ragged._buffers.boundary import bridge_of
from ragged._buffers.dtypes import is_float
from ragged._buffers.inputs import as_int
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import is_array, is_traced, primal, rewrap, unwrap, values_of
from ragged._primitives.operation import or_zeros


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Make a function that gives the gradient of `f` with respect to an argument.

    That argument is a float, a ragged or dense array of floats, or nested dicts, lists, tuples and
    dataclasses of them. Its gradient has the same nesting, shapes, dtypes and devices.

    Parameters
    ----------
    f
        A function that returns one number.
    argnums
        The position of the argument to differentiate by. Several give a tuple of gradients.
    has_aux
        `f` returns `(number, anything)`, and only the number is differentiated.

    Returns
    -------
    callable
        Takes the arguments of `f`, and returns the gradient. With `has_aux` it returns
        `(gradient, anything)`, which is no longer traced.

    Examples
    --------
    >>> ragged.grad(lambda x: x.max(axis=1).sum())(ragged.array([[5.0, 5.0, 1.0], [2.0]])).tolist()
    [[0.5, 0.5, 0.0], [1.0]]
    """
    both = value_and_grad(f, argnums, has_aux=has_aux)

    @functools.wraps(f)
    def gradient(*args: Any, **options: Any) -> Any:
        value, found = both(*args, **options)
        return (found, value[1]) if has_aux else found

    return gradient


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Make a function that gives the result of `f` and, as in `grad`, its gradient.

    Parameters
    ----------
    f
        A function that returns one number.
    argnums
        The position of the argument to differentiate by. Several give a tuple of gradients.
    has_aux
        `f` returns `(number, anything)`, and only the number is differentiated.

    Returns
    -------
    callable
        Takes the arguments of `f`, and returns `(what f returns, gradient)`.

    Examples
    --------
    >>> loss, found = ragged.value_and_grad(lambda x: (x * x).sum())(ragged.array([[1.0], [3.0]]))
    >>> float(loss), found.tolist()
    (10.0, [[2.0], [6.0]])
    """
    several = isinstance(argnums, Sequence)
    named = argnums if isinstance(argnums, Sequence) else [argnums]
    chosen = [as_int(n, "argnums") for n in named]

    @functools.wraps(f)
    def both(*args: Any, **options: Any) -> Any:
        if any(not -len(args) <= n < len(args) for n in chosen):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        primals = {n % len(args): args[n] for n in chosen}
        map_leaves(_require_floats, "args", primals)
        value, pullback = _reverse(
            lambda traced: f(*(traced.get(n, a) for n, a in enumerate(args)), **options), primals
        )
        if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
            raise TypeError("with has_aux=True, the function must return (number, anything)")
        _require_one_number(value[0] if has_aux else value)
        found = pullback((1, None) if has_aux else 1)
        gradients = tuple(found[n % len(args)] for n in chosen)
        return value, gradients if several else gradients[0]

    return both


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """Call a function, and keep what its backward pass needs (reverse mode).

    Parameters
    ----------
    f
        Its arguments and results may nest in dicts, lists, tuples and dataclasses.
    *args
        The arguments of `f`. What is not of floats has the gradient None.

    Returns
    -------
    result
        `f(*args)`.
    pullback : callable
        From the gradient of `result`, in which None counts as 0, to a tuple with a gradient for
        each argument. It frees the residuals as it goes, so it works once, unless it is called
        with `keep=True`. It fails if a large array that it needs has been written to.

    Examples
    --------
    >>> means, pullback = ragged.vjp(lambda x: x.mean(axis=1), ragged.array([[1.0, 3.0], [4.0]]))
    >>> pullback(np.array([1.0, 7.0]))[0].tolist()
    [[0.5, 0.5], [7.0]]
    """
    return _reverse(lambda traced: f(*traced), args)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Call a function, and take its derivative in one direction (forward mode).

    Parameters
    ----------
    f
        Its arguments and results may nest in dicts, lists, tuples and dataclasses.
    primals
        A tuple with the arguments of `f`.
    tangents
        The direction, which nests as `primals` does. None holds its argument constant.

    Returns
    -------
    result
        `f(*primals)`.
    tangent
        The derivative of `result`, with the same nesting and shapes.

    Examples
    --------
    >>> x = ragged.array([[1.0, 2.0], [3.0]])
    >>> ragged.jvp(lambda x: (x * x).sum(axis=1), (x,), (ragged.ones_like(x),))
    (array([5., 9.]), array([6., 6.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("primals and tangents must be tuples, with an entry for each argument")
    trace, given = Forward(), Allocations()

    def start(path: str, a: Any, tangent: Any) -> Any:
        if (x := _floats(path, a)) is None and tangent is not None:
            raise TypeError(f"{path} must be None, as its primal is not of floats")
        if tangent is None:
            return a
        # A copy, as `f` may write to the caller's.
        tangent = compact_copy(values_of(accept(tangent, path, x.shape, values_of(x))))
        given.add(values_of(x))
        return _traced(a, x, trace, tangent)

    def finish(path: str, out: Any) -> Any:
        if (x := _result_of_floats(path, out)) is None:
            return None
        given.add(values := values_of(x))
        return shaped_like(x, given.apart(or_zeros(trace.link_of(values_of(out)), values, values)))

    def leave(_: str, out: Any) -> Any:
        return as_result(out, values_of(out)._value) if is_traced(out) else out

    try:
        result = f(*map_leaves(start, "tangents", primals, tangents))
        found = map_leaves(finish, "the result", result)
        return map_leaves(leave, "the result", result), found
    finally:
        trace.is_open = False


def detach(x: Any) -> Any:
    """`x` as a constant, through which no gradient flows.

    Parameters
    ----------
    x
        An array, or nested dicts, lists, tuples and dataclasses of arrays.

    Returns
    -------
    array or container
        With the nesting of `x`. A traced array is copied, and what is not traced stays as it is.

    Examples
    --------
    >>> ragged.grad(lambda x: (x * ragged.detach(x)).sum())(ragged.array([[2.0, 3.0]])).tolist()
    [[2.0, 3.0]]
    """

    def leaf(path: str, a: Any) -> Any:
        if (bridge := bridge_of(values_of(a))) is not None:
            return a.detach() if isinstance(a, RaggedArray) else bridge.stop_gradient(a)
        if _is_opaque(a):
            _refuse_opaque(path, type(a))
        return as_result(a, values_of(a).detach()) if is_traced(a) else a

    return map_leaves(leaf, "x", x)


class _Leaf:
    """An argument or a result of floats, and its link on the tape."""

    def __init__(self, x: Any, link: Any) -> None:
        self.x, self.link = x, link


def _reverse(f: Callable[[Any], Any], primals: Any) -> tuple[Any, Callable[..., Any]]:
    tape, residuals = Tape(), Allocations()

    def start(path: str, a: Any) -> _Leaf | None:
        if (x := _floats(path, a)) is None:
            return None
        tape.arguments.add(values_of(x))
        return _Leaf(x, object())

    def enter(_: str, a: Any, leaf: _Leaf | None) -> Any:
        return a if leaf is None else _traced(a, leaf.x, tape, leaf.link)

    def finish(path: str, out: Any) -> Any:
        if (x := _result_of_floats(path, out)) is not None:
            return _Leaf(x, tape.link_of(values_of(out)))
        return type(out) if _is_opaque(out) else None

    def leave(_: str, out: Any) -> Any:
        return as_result(out, residuals.apart(values_of(out)._value)) if is_traced(out) else out

    inputs = map_leaves(start, "args", primals)
    try:
        result = f(map_leaves(enter, "args", primals, inputs))
        outputs = map_leaves(finish, "the result", result)
    finally:
        entries = tape.close()
    for a in residuals_of(entries):
        residuals.add(a)
    return map_leaves(leave, "the result", result), _Pullback(entries, inputs, outputs)


class _Pullback:
    def __init__(self, entries: list[Entry], inputs: Any, outputs: Any) -> None:
        self._entries, self._inputs, self._outputs = entries, inputs, outputs
        self._is_spent = False

    def __call__(self, grad: Any, *, keep: bool = False) -> Any:
        if self._is_spent:
            raise RuntimeError(
                "this pullback has freed its residuals; pass keep=True in all calls but the last"
            )
        gradients, given = Gradients(), Allocations()

        def seed(path: str, leaf: Any, a: Any) -> None:
            if isinstance(leaf, type) and a is not None:
                _refuse_opaque(path, leaf)
            if leaf is not None and a is not None:
                given.add(values := values_of(accept(a, path, leaf.x.shape, values_of(leaf.x))))
                if leaf.link is not None:
                    gradients.add(leaf.link, values, values)

        def collect(_: str, leaf: _Leaf | None) -> Any:
            if leaf is None:
                return None
            found, values = gradients.pop(leaf.link), values_of(leaf.x)
            return shaped_like(leaf.x, given.apart(or_zeros(found, values, values)))

        map_leaves(seed, "grad", self._outputs, grad)
        if not keep:
            self._is_spent, self._outputs = True, None
        gradients.run(list(self._entries) if keep else self._entries)
        return map_leaves(collect, "args", self._inputs)


def _floats(path: str, a: Any) -> Any:
    """A leaf as a ragged or dense array, if it is of floats; else None."""
    refuse_traced(a)
    is_numeric = isinstance(a, float | complex | np.generic) or hasattr(a, "__dlpack__")
    if not is_numeric or (isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "MmOSTU"):
        return None
    x, _ = unwrap(a, path, "cpu" if not is_array(a) else None)
    if x.dtype.kind == "c":
        raise NotImplementedError(f"{path} is {x.dtype}, and there are no complex gradient rules")
    return x if is_float(x.dtype) else None


def _traced(given: Any, x: Any, trace: Trace, link: Any) -> Any:
    tracer = Tracer(values_of(x), trace, link, not is_array(given))
    tracer._is_weak = type(given) is float
    return rewrap(x, tracer)


def _result_of_floats(path: str, out: Any) -> Any:
    is_real = isinstance(out, float) or (
        (is_array(out) or isinstance(out, np.generic)) and is_float(out.dtype)
    )
    return _floats(path, primal(out)) if is_real else None


def _is_opaque(leaf: Any) -> bool:
    """Whether it may hold traced arrays that no walk would find."""
    plain = numbers.Number | np.generic | np.dtype | str | bytes | Dim
    return not (leaf is None or is_array(leaf) or isinstance(leaf, plain))


def _refuse_opaque(path: str, kind: type) -> NoReturn:
    raise TypeError(
        f"at {path} there is a {kind.__name__}, which may hide traced arrays; keep those in dicts, "
        "lists, tuples and dataclasses"
    )


def _require_floats(path: str, a: Any) -> None:
    if a is not None and _floats(path, a) is None:
        kind = a.dtype if is_array(a) else type(a).__name__
        raise TypeError(f"{path} is of {kind}, but only floats and arrays of floats have gradients")


def _require_one_number(value: Any) -> None:
    if (x := _result_of_floats("the result", value)) is None or x.shape != ():
        found = f"{value.dtype} of shape {value.shape}" if hasattr(value, "dtype") else repr(value)
        raise TypeError(
            f"the function must return one float, not {found:.80}; reduce it, or use ragged.vjp"
        )
