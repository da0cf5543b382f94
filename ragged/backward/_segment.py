"""Reductions and softmax, along any axes."""

from typing import Any

from ragged import _primitives
from ragged._autodiff.checks import accept, shaped_like
from ragged._autodiff.transforms import vjp
from ragged._buffers.dtypes import check_dtype, is_float
from ragged._core.operands import values_of
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.math.reducing import Axes, ddof_of, reduce, reduction_step
from ragged._primitives.operation import Call
from ragged.backward._common import floats, pull
from ragged.kernels.interface import Reduction

_ALL_TERMS = {"where": True, "initial": None, "mean": None}


def sum(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
    empty: Any = None, initial: Any = None, where: Any = True, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.sum`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, dtype, keepdims, empty, initial, where
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.sum(np.ones(2), x, axis=1).tolist()
    [[1.0, 1.0], [1.0]]
    """
    terms = {"initial": initial, "where": where}
    return _through_reduction("sum", grad, x, axis, keepdims, empty, result, dtype, terms=terms)


def prod(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
    empty: Any = None, initial: Any = None, where: Any = True, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.prod`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, dtype, keepdims, empty, initial, where
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.prod(np.ones(2), x, axis=1).tolist()
    [[3.0, 1.0], [1.0]]
    """
    terms = {"initial": initial, "where": where}
    return _through_reduction("prod", grad, x, axis, keepdims, empty, result, dtype, terms=terms)


def mean(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, dtype: Any = None, keepdims: bool = False,
    empty: Any = None, where: Any = True, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.mean`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, dtype, keepdims, empty, where
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.mean(np.ones(2), x, axis=1).tolist()
    [[0.5, 0.5], [1.0]]
    """
    terms = {"where": where}
    return _through_reduction("mean", grad, x, axis, keepdims, empty, result, dtype, terms=terms)


def var(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, dtype: Any = None, ddof: float = 0,
    keepdims: bool = False, empty: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.var`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, dtype, ddof, keepdims, empty, where, mean, correction
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.var(np.ones(2), x, axis=1).tolist()
    [[-1.0, 1.0], [0.0]]
    """
    terms = {"where": where, "mean": mean}
    ddof = ddof_of(ddof, correction)
    return _through_reduction(
        "var", grad, x, axis, keepdims, empty, result, dtype, ddof, terms=terms
    )


def std(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, dtype: Any = None, ddof: float = 0,
    keepdims: bool = False, empty: Any = None, where: Any = True, mean: Any = None,
    correction: float | None = None, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.std`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, dtype, ddof, keepdims, empty, where, mean, correction
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.std(np.ones(2), x, axis=1).tolist()
    [[-0.5, 0.5], [0.0]]
    """
    terms = {"where": where, "mean": mean}
    ddof = ddof_of(ddof, correction)
    return _through_reduction(
        "std", grad, x, axis, keepdims, empty, result, dtype, ddof, terms=terms
    )


def min(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, keepdims: bool = False, empty: Any = None,
    initial: Any = None, where: Any = True, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.min`.

    Elements that tie share the gradient evenly.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, keepdims, empty, initial, where
        As in the forward call.
    result
        The forward call's result, which saves finding it again.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.min(np.ones(2), x, axis=1).tolist()
    [[1.0, 0.0], [1.0]]
    """
    terms = {"initial": initial, "where": where}
    return _through_reduction("min", grad, x, axis, keepdims, empty, result, terms=terms)


def max(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, keepdims: bool = False, empty: Any = None,
    initial: Any = None, where: Any = True, result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.max`.

    Elements that tie share the gradient evenly.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, keepdims, empty, initial, where
        As in the forward call.
    result
        The forward call's result, which saves finding it again.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.max(np.ones(2), x, axis=1).tolist()
    [[0.0, 1.0], [1.0]]
    """
    terms = {"initial": initial, "where": where}
    return _through_reduction("max", grad, x, axis, keepdims, empty, result, terms=terms)


def logsumexp(
    grad: Any, x: Operand[Kind], axis: Axes = None, *, keepdims: bool = False, empty: Any = None,
    result: Any = None,
) -> Kind:  # fmt: skip
    """The backward pass of `ragged.logsumexp`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis, keepdims, empty
        As in the forward call.
    result
        The forward call's result. This rule does not need it.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.logsumexp(np.ones(2), x, axis=1).values.round(2)
    array([0.12, 0.88, 1.  ])
    """
    return _through_reduction("logsumexp", grad, x, axis, keepdims, empty, result)


def _through_reduction(
    op: Reduction, grad: Any, x: Operand[Kind], axis: Axes, keepdims: bool, empty: Any, result: Any,
    dtype: Any = None, ddof: float = 0, terms: dict[str, Any] | None = None,
) -> Kind:  # fmt: skip
    x, _ = floats(x)
    if dtype is not None and not is_float(dtype := check_dtype(dtype)):
        raise TypeError(f"a {op} of dtype {dtype} has no gradient")
    if terms and any(a is not _ALL_TERMS[name] for name, a in terms.items()):
        # Such a call is composed of several operations, so it has no single rule.
        pullback = vjp(
            lambda x: reduce(x, op, axis, None, keepdims, empty, dtype, ddof, **terms), x
        )[1]
        return pullback(grad)[0]  # type: ignore[no-any-return]
    segmented, options = reduction_step(x, op, axis, empty, dtype, ddof)
    shape, values = segmented.reduced_shape(keepdims), segmented.values
    grad = segmented.rows_of_reduced(accept(grad, "grad", shape, values))
    if result is not None:
        result = segmented.rows_of_reduced(accept(result, "result", shape, values))
    call = Call((values, segmented.offsets), [result], options, (True, False))
    (rows,) = pull(_primitives.segment_reduce, call, grad)
    return shaped_like(x, values_of(segmented.restore(rows)))  # type: ignore[no-any-return]


def softmax(grad: Any, x: Operand[Kind], axis: int = -1, *, result: Any = None) -> Kind:
    """The backward pass of `ragged.softmax`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis
        As in the forward call.
    result
        The forward call's result, which saves computing it again.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x, grad = ragged.array([[4.0, 4.0], [2.0]]), ragged.array([[1.0, 0.0], [1.0]])
    >>> ragged.backward.softmax(grad, x, axis=1).tolist()
    [[0.25, -0.25], [0.0]]
    """
    return _through_softmax(grad, x, axis, result, log=False)


def log_softmax(grad: Any, x: Operand[Kind], axis: int = -1, *, result: Any = None) -> Kind:
    """The backward pass of `ragged.log_softmax`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, axis
        As in the forward call.
    result
        The forward call's result, which saves computing it again.

    Returns
    -------
    d_x
        In the shape and dtype of `x`.

    Examples
    --------
    >>> x, grad = ragged.array([[4.0, 4.0], [2.0]]), ragged.array([[1.0, 0.0], [1.0]])
    >>> ragged.backward.log_softmax(grad, x, axis=1).tolist()
    [[0.5, -0.5], [0.0]]
    """
    return _through_softmax(grad, x, axis, result, log=True)


def _through_softmax(grad: Any, x: Operand[Kind], axis: int, result: Any, log: bool) -> Kind:
    given, values = floats(x)
    axis, grad = normalize_axis(axis, given.ndim), accept(grad, "grad", given.shape, values)
    segmented = Segmented(given, (axis,))
    inputs = segmented.values, segmented.offsets
    if result is None:
        outputs = _primitives.segment_softmax(*inputs, log=log)
    else:
        outputs = [segmented.rows_of(accept(result, "result", given.shape, values))]
    call = Call(inputs, outputs, {"log": log}, (True, False))
    (rows,) = pull(_primitives.segment_softmax, call, segmented.rows_of(grad))
    return shaped_like(given, values_of(segmented.restore(rows)))  # type: ignore[no-any-return]
