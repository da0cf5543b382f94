"""Padding, both ways, and looking up rows."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ragged import _primitives
from ragged._autodiff.checks import accept, shaped_like
from ragged._buffers.devices import device_guard, device_of, move, namespace
from ragged._buffers.inputs import as_dense
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import rewrap, values_of
from ragged._core.typing import Kind, Operand
from ragged._numpy.creation import padding
from ragged._numpy.creation.filling import zeros_like
from ragged._numpy.indexing import take as _take
from ragged._numpy.indexing.embedding_bag import bags_of
from ragged._numpy.manipulation.axes import make_ragged
from ragged._primitives.operation import Call, as_array
from ragged.backward._common import floats, gradients, has_gradient, pull, unbroadcast
from ragged.kernels.interface import Array


def to_padded(
    grad: Any,
    x: RaggedArray,
    fill: Any = 0,
    *,
    shape: Sequence[int | None] | None = None,
    multiple_of: int | Sequence[int] | None = None,
    side: str = "right",
    truncate: bool = False,
) -> RaggedArray:
    """The backward pass of `RaggedArray.to_padded`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    x, fill, shape, multiple_of, side, truncate
        As in the forward call.

    Returns
    -------
    d_x
        In the shape and dtype of `x`. What was cut off gets 0.

    Examples
    --------
    >>> x = ragged.array([[1.0, 3.0], [2.0]])
    >>> ragged.backward.to_padded(np.array([[5.0, 6.0], [7.0, 8.0]]), x).tolist()
    [[5.0, 6.0], [7.0]]
    """
    if not isinstance(x, RaggedArray):
        raise TypeError(f"x must be a RaggedArray, not {type(x).__name__}")
    x, values = floats(x)
    sizes = padding.padded_sizes(x, shape, multiple_of, truncate)
    grad, axes = accept(grad, "grad", sizes, values), x._layout.axes
    head = tuple(map(slice, sizes))
    kept = x[head] if truncate else x
    inner = (slice(None if axis in axes else size) for axis, size in enumerate(kept.shape))
    found = padding.from_padded(grad[tuple(inner)], kept.shape[1:], side=side)
    if kept.size < x.size:
        whole = zeros_like(x)
        whole[head], found = found, whole
    return shaped_like(x, found._values)  # type: ignore[no-any-return]


def from_padded(
    grad: Any,
    padded: Any,
    lengths: Any = None,
    *,
    mask: Any = None,
    side: str = "right",
    total: int | None = None,
) -> Array:
    """The backward pass of `ragged.from_padded`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    padded, lengths, mask, side, total
        As in the forward call.

    Returns
    -------
    d_padded
        In the shape and dtype of `padded`. It is 0 on the padding.

    Examples
    --------
    >>> ragged.backward.from_padded(ragged.array([[5.0, 6.0], [7.0]]), np.ones((2, 2)), [2, 1])
    array([[5., 6.],
           [7., 0.]])
    """
    padded, _ = floats(as_dense(padded, "padded"), "padded")
    # With no features, the forward pass only checks its arguments and finds the shape.
    outline = padding.from_padded(
        padded[..., None][..., :0], lengths, mask=mask, side=side, total=total
    )
    grad = accept(grad, "grad", outline.shape[:-1], padded)
    if mask is None:
        return shaped_like(padded, grad.to_padded(shape=padded.shape, side=side))
    real = padding.real_entries(mask, padded)
    places = _primitives.inverse(np.flatnonzero(real), real.size)
    return shaped_like(padded, _rows.gather(grad._values, places))


def take(
    grad: Any, table: Operand[Kind], index: Any, *, axis: int | None = 0, check: bool = True
) -> Kind:
    """The backward pass of `ragged.take`.

    A row that was taken many times sums its terms in a fixed order.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    table, index, axis, check
        As in the forward call.

    Returns
    -------
    d_table
        In the shape and dtype of `table`.

    Examples
    --------
    >>> grad, ids = ragged.array([[1.0, 2.0], [4.0]]), ragged.array([[2, 0], [2]])
    >>> ragged.backward.take(grad, np.zeros(3), ids)
    array([2., 0., 5.])
    """
    table, index = _take.table_and_index(table, index)
    table, values = floats(table, "table")
    if axis == 0 and not isinstance(table, RaggedArray):
        sources, shape = (
            _take.row_numbers(table.shape[0], index, check),
            (*index.shape, *table.shape[1:]),
        )
        count, features = len(table), math.prod(table.shape[1:])
    else:  # Taking from the numbers of the elements shows where each came from; 0 is for none.
        with device_guard(values):
            numbers = namespace(values).arange(1, values.size + 1).reshape(values.shape)
            picked = _take.take(rewrap(table, numbers), index, axis=axis, check=check)
            sources = as_array(values_of(picked)).reshape(-1)
            sources = namespace(values).where(sources == 0, values.size, sources - 1)
        shape, count, features = picked.shape, values.size, 1
    grad = values_of(accept(grad, "grad", shape, values))
    with device_guard(values):
        rows = grad.reshape(len(sources), features)
    return shaped_like(  # type: ignore[no-any-return]
        table, _primitives.scatter_add(rows, move(sources, device_of(values)), count)
    )


def embedding_bag(
    grad: Any,
    table: Any,
    index: Any,
    mode: Literal["sum", "mean", "max"] = "sum",
    weights: Any = None,
    *,
    ignore_index: int | None = None,
    check: bool = True,
    sparse: bool = False,
    result: Any = None,
) -> tuple[Any, Any]:
    """The backward pass of `ragged.embedding_bag`.

    Parameters
    ----------
    grad
        The gradient of the result, in its shape.
    table, index, mode, weights, ignore_index, check
        As in the forward call.
    sparse
        Must be False: only torch's autograd gives sparse gradients.
    result
        The forward call's result. In "max" it saves finding the maxima again.

    Returns
    -------
    d_table, d_weights
        Each is in the shape and dtype of its argument, or None if that was left out or is not of
        floats.

    Examples
    --------
    >>> ids = ragged.array([[0, 2, 2], [0]])
    >>> ragged.backward.embedding_bag(np.array([1.0, 10.0]), np.zeros(3), ids)
    (array([11.,  0.,  2.]), None)
    """
    if sparse:
        raise TypeError("only torch's autograd gives sparse gradients; leave out sparse=True")
    bags = bags_of(table, index, mode, weights, ignore_index, check)
    wanted = (has_gradient(bags.table), False, has_gradient(bags.weights), False)
    matrix, _, _, offsets = bags.inputs
    shape = (*bags.index.shape[:-1], *bags.table.shape[1:])

    def per_bag(a: Any, name: str) -> Array:
        a = make_ragged(accept(a, name, shape, matrix), range(1, bags.index.ndim - 1))
        with device_guard(matrix):
            return values_of(a).reshape(len(offsets) - 1, matrix.shape[1])

    rows, out = per_bag(grad, "grad"), None if result is None else per_bag(result, "result")
    d_table, *others = pull(
        _primitives.embedding_bag, Call(bags.inputs, [out], bags.options, wanted), rows
    )
    d_weights = None
    if wanted[2]:
        d_weights = unbroadcast(bags.laid_out(others[1], bags.index.ndim - 1), bags.weights)
    return gradients((bags.table, bags.weights), (d_table, d_weights), rows)
