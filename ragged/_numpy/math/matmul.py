"""`a @ b`, item by item: one dense product if all items share a matrix, else a grouped one."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import INT64, DType, is_float, require_real
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import (
    assemble,
    cast,
    into,
    is_traced,
    layout_of,
    on_one_device,
    values_of,
)
from ragged._core.public import public
from ragged._core.shape import Layout, Shape, regular_advice, regular_sizes
from ragged._numpy.manipulation.axes import moveaxis
from ragged._numpy.manipulation.broadcasting import (
    broadcast_to,
    common_shape,
    is_repeated,
    on_rows,
    plainly_fits,
)
from ragged._primitives import dense as _dense
from ragged._primitives.matmul import working_dtype
from ragged.kernels.interface import Array, Matrices


@public(np.linalg.matmul, autocast="half")
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """The product of the matrices in the last two axes, item by item.

    Parameters
    ----------
    a : (..., M, K)
        Any side of a matrix may be ragged. The axes before the matrices broadcast.
    b : (..., K, N)
        If K is ragged in one operand, it must have equal lengths in the other. Either operand may
        be a dense vector, as in NumPy.
    out
        An array of the result's shape to write it to.

    Returns
    -------
    array : (..., M, N)
        Dense if no ragged axis is left.

    Examples
    --------
    >>> x = ragged.from_lengths(np.ones((5, 4)), [2, 3])
    >>> (x @ x.mT).shape, (x.mT @ x).shape
    ((2, Dim([2, 3]), Dim([2, 3])), (2, 4, 4))
    """
    a, b = on_one_device((a, b), ("the left operand", "the right"))
    is_ragged = isinstance(a, RaggedArray) or isinstance(b, RaggedArray)
    _check_sides(a, b)
    return into(out, _ragged_product(a, b) if is_ragged else _dense_product(a, b))


def product_shape(a: Any, b: Any) -> Shape:
    """That of `matmul(a, b)`, for checked arrays."""
    _check_sides(a, b)
    if b.ndim <= 2:
        return (*a.shape[:-1], *b.shape[1:])
    if not isinstance(a, RaggedArray) and not isinstance(b, RaggedArray):
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    else:
        stack, _ = _common_stack(a, b)
    return (*stack, *a.shape[-2:-1], b.shape[-1])


def _mismatch(a: Any, b: Any, cause: object) -> ValueError:
    advice = regular_advice(a.shape, b.shape)
    return ValueError(f"cannot multiply {a.shape} by {b.shape}: {cause}{advice}")


def _dense_product(a: Array, b: Array) -> Array:
    dtype = np.result_type(a.dtype, b.dtype)
    working = working_dtype(a, dtype)
    with device_guard(a):
        a, b = cast(a, working), cast(b, working)
        multiply = _traced_product if is_traced(a) or is_traced(b) else _primitives.dense_product
        return cast(multiply(a, b), dtype)


def _traced_product(a: Array, b: Array) -> Array:
    if b.ndim <= 2:
        return project(a, b) if a.ndim + b.ndim > 2 else project(a, b)[()]
    if a.ndim == 1:
        return _traced_product(a[None], b)[..., 0, :]
    return _dense.product(a, b, None, by_columns=False)[0]


def _check_sides(a: Any, b: Any) -> None:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("@ does not take a scalar; use *")
    for x in (a, b):
        if isinstance(x, RaggedArray) and x.ndim == 2:
            cause = f"the items of {x.shape} are vectors and its batch is no side of a matrix"
            raise _mismatch(a, b, f"{cause}; add an axis with None, or use (a * b).sum(axis=1)")
    left, right = a.shape[-1], b.shape[-min(b.ndim, 2)]
    if isinstance(left, Dim) != isinstance(right, Dim):
        raise _mismatch(a, b, "one inner side is ragged, so no one matrix fits every item")
    if not isinstance(left, Dim) and left != right:
        raise _mismatch(a, b, f"{left} is not {right}")


def _ragged_product(a: Any, b: Any) -> Any:
    if b.ndim <= 2:
        return a._around(project(a._values, b))
    if a.ndim <= 2:
        product = _ragged_product(b.mT, a.T)
        return product.mT if a.ndim == 2 else product
    return _grouped(a, b)


def _grouped(a: Any, b: Any) -> Any:
    for x in (a, b):
        if isinstance(x.shape[-1], Dim) and x.shape[-1].depth == x.ndim - 2:
            cause = f"the rows of {x.shape} differ in length, so they form no matrix"
            raise _mismatch(a, b, f"{cause}; x.to_padded(0) takes the missing entries as zeros")
    stack, layout = _common_stack(a, b)
    levels, heads = layout.levels, regular_sizes(stack)
    (m, k), n = a.shape[-2:], b.shape[-1]
    dtype = np.promote_types(a.dtype, b.dtype)
    require_real(dtype, "matmul")
    working = dtype if is_float(dtype) else INT64

    free = [(axis, side) for axis, side in enumerate((m, n), len(stack)) if isinstance(side, Dim)]
    inner = levels.extended([side for _, side in free])
    sides = [levels.per_row(s) if isinstance(s, Dim) else s for s in (m, k, n)]
    in_order = is_traced(a) or is_traced(b)
    with device_guard(values_of(a)):
        left, right = (_operand(x, stack, layout, working, in_order) for x in (a, b))
        (product,) = _primitives.grouped_matmul(
            left.values,
            right.values,
            left.starts,
            right.starts,
            inner.runs(levels.count)._beside(left.values).starts if free else None,
            *(s._beside(left.values).offsets if isinstance(s, Dim) else None for s in sides),
            rows=inner.rows,
            sizes=[0 if isinstance(s, Dim) else s for s in sides],
            groups=levels.rows,
            totals=tuple(s._total if isinstance(s, Dim) else s * levels.rows for s in sides),
        )
        product = product.T if len(free) == 2 else product
        values = cast(product.reshape(inner.rows, *heads, *regular_sizes((0, m, n))), dtype)
    return assemble(values, inner, [*layout.axes, *(axis for axis, _ in free)])


def _common_stack(a: Any, b: Any) -> tuple[Shape, Layout]:
    """The axes before the matrices, broadcast. Their rows are the kernel's groups."""
    x, ndim = a if isinstance(a, RaggedArray) else b, max(a.ndim, b.ndim)
    for y in (a, b):
        if isinstance(y, RaggedArray) and y.ndim < ndim:
            raise _mismatch(
                a, b, "a ragged array cannot gain leading axes; add them after its batch"
            )
    if plainly_fits((b if x is a else a).shape[:-2], stack := x._shape[:-2]):
        levels, axes = x._layout
        axes = tuple([axis for axis in axes if axis < ndim - 2])
        layout = Layout(levels.upto(len(axes)), axes)
    else:
        try:
            stack, layout = common_shape([a.shape[:-2], b.shape[:-2]], x._layout)
        except ValueError as error:
            raise _mismatch(a, b, error) from None
        for y in (a, b):
            if is_repeated(y.shape[:-2], stack, layout):
                raise _mismatch(
                    a, b, "before the matrices, write 1 for a Dim of ones: x[:, 0, None]"
                )
    for y in (a, b):
        if isinstance(y, RaggedArray) and len(y) != stack[0]:
            raise _mismatch(a, b, f"one has {len(y)} items and the other {stack[0]}")
    inner = a.shape[-1]
    if isinstance(inner, Dim) and (cause := layout.levels.difference(inner, b.shape[-2])):
        raise _mismatch(a, b, cause)
    return stack, layout


def _operand(x: Any, stack: Shape, layout: Layout, dtype: DType, in_order: bool) -> Matrices:
    """If `in_order`, a matrix that several groups share is repeated for each."""
    ndim = len(stack)
    if x.ndim < ndim + 2:
        x = x[(None,) * (ndim + 2 - x.ndim)]
    values = cast(values_of(x), dtype)
    xp, shape = namespace(values), x.shape
    own, ragged = layout_of(x)
    outer_axes = tuple(axis for axis in ragged if axis < ndim)
    outer = own.upto(len(outer_axes))

    starts = own.runs(outer.count)._beside(values).starts if own.count > outer.count else None
    if outer_axes != layout.axes or outer.rows != layout.levels.rows:
        if in_order:
            return _operand(broadcast_to(x, (*stack, *shape[-2:])), stack, layout, dtype, False)
        starts = xp.arange(outer.rows, dtype=np.int64) if starts is None else starts
        column = starts.reshape(outer.rows, *(1,) * (ndim - 1 - outer.count))
        starts = on_rows(assemble(column, outer, outer_axes), layout, ndim)
        starts = _dense.broadcast_to(starts.reshape(starts.shape[0]), (layout.levels.rows,))

    sides = [1 if isinstance(size, Dim) else size for size in shape[-2:]]
    own_heads = [shape[axis] for axis in range(1, ndim) if axis not in layout.axes]
    heads = regular_sizes(stack)
    values = values.reshape(values.shape[0], *own_heads, *sides)
    if own.count == outer.count + 2 and values.strides[0] != values.itemsize:
        values = moveaxis(moveaxis(values, 0, -1).copy(order="C"), -1, 0)
    if tuple(own_heads) != heads:
        values = _dense.broadcast_to(values, (values.shape[0], *heads, *sides))
    return Matrices(values.reshape(values.shape[0], math.prod(heads), *sides), starts)


def project(a: Array, weight: Array, bias: Array | None = None, *, in_layer: bool = False) -> Array:
    """`a @ weight + bias` on checked dense arrays, through one 2-D product."""
    dtype = np.result_type(a.dtype, weight.dtype, *([] if bias is None else [bias.dtype]))
    working = working_dtype(a, dtype)
    with device_guard(a):
        rows = cast(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), working)
        matrix = cast(weight if weight.ndim == 2 else weight[:, None], working)
        by_columns = not matrix.flags.c_contiguous
        (product,) = _dense.product(rows, matrix, bias, by_columns=by_columns, in_layer=in_layer)
        return cast(product, dtype).reshape(a.shape[:-1] + weight.shape[1:])
