"""`a @ b`, item by item: one dense product if all items share a matrix, else a grouped one."""

import math
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._array import RaggedArray
from ragged._broadcasting import common_shape, on_rows, plainly_fits
from ragged._devices import entered, namespace
from ragged._dim import Dim
from ragged._dtypes import FLOAT32, INT64, DType, is_float, is_half, require_real
from ragged._operands import assemble, cast, into, layout_of, on_one_device, values_of
from ragged._shape import Layout, Shape, regular_sizes
from ragged.kernels.interface import Array, Matrices


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """The product of the matrices in the last two axes; the axes before them broadcast.

    Any side of a matrix may be ragged. The result is dense if no ragged axis is left.

    >>> x = ragged.from_lengths(np.ones((5, 4)), [2, 3])
    >>> (x @ x.mT).shape, (x.mT @ x).shape
    ((2, Dim([2, 3]), Dim([2, 3])), (2, 4, 4))
    """
    a, b = on_one_device((a, b), ("the left operand", "the right"))
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("@ does not take a scalar; use *")
    if not isinstance(a, RaggedArray) and not isinstance(b, RaggedArray):
        return into(out, _dense_product(a, b))
    try:
        return into(out, _ragged_product(a, b))
    except _Mismatch as cause:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: {cause}") from None


class _Mismatch(Exception):
    """Why two shapes have no product."""


def _dense_product(a: Array, b: Array) -> Array:
    dtype = np.result_type(a.dtype, b.dtype)
    working = _working_dtype(a, dtype)
    with entered(a):
        return (cast(a, working) @ cast(b, working)).astype(dtype, copy=False)


def _ragged_product(a: Any, b: Any) -> Any:
    for x in (a, b):
        if isinstance(x, RaggedArray) and x.ndim == 2:
            raise _Mismatch(
                f"the items of {x.shape} are vectors and its batch is no side of a matrix; add an "
                "axis with None, or use (a * b).sum(axis=1)"
            )
    left, right = a.shape[-1], b.shape[-min(b.ndim, 2)]
    if isinstance(left, Dim) != isinstance(right, Dim):
        raise _Mismatch("one inner side is ragged, so no one matrix fits every item")
    if not isinstance(left, Dim) and left != right:
        raise _Mismatch(f"{left} is not {right}")
    if b.ndim <= 2:
        return a._around(project(a._values, b))
    if a.ndim <= 2:
        product = _ragged_product(b.mT, a.T)
        return product.mT if a.ndim == 2 else product
    return _grouped(a, b)


def _grouped(a: Any, b: Any) -> Any:
    for x in (a, b):
        if isinstance(x.shape[-1], Dim) and x.shape[-1].depth == x.ndim - 2:
            raise _Mismatch(
                f"the rows of {x.shape} differ in length, so they form no matrix; use to_padded()"
            )
    stack, layout = _common_stack(a, b)
    levels, heads = layout.levels, regular_sizes(stack)
    (m, k), (other_k, n) = a.shape[-2:], b.shape[-2:]
    if isinstance(k, Dim) and (cause := levels.difference(k, other_k)):
        raise _Mismatch(cause)
    dtype = np.promote_types(a.dtype, b.dtype)
    require_real(dtype, "matmul")
    working = dtype if is_float(dtype) else INT64

    free = [(axis, side) for axis, side in enumerate((m, n), len(stack)) if isinstance(side, Dim)]
    inner = levels.extended([side for _, side in free])
    sides = [levels.per_row(s) if isinstance(s, Dim) else s for s in (m, k, n)]
    with entered(values_of(a)):
        left, right = (_operand(x, stack, layout, working) for x in (a, b))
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
            raise _Mismatch("a ragged array cannot gain leading axes; add them after its batch")
    if plainly_fits((b if x is a else a).shape[:-2], stack := x._shape[:-2]):
        levels, axes = x._layout
        axes = tuple([axis for axis in axes if axis < ndim - 2])
        layout = Layout(levels.upto(len(axes)), axes)
    else:
        try:
            stack, layout = common_shape([a.shape[:-2], b.shape[:-2]], x._layout)
        except ValueError as error:
            raise _Mismatch(error) from None
    for y in (a, b):
        if isinstance(y, RaggedArray) and len(y) != stack[0]:
            raise _Mismatch(f"one has {len(y)} items and the other {stack[0]}")
    return stack, layout


def _operand(x: Any, stack: Shape, layout: Layout, dtype: DType) -> Matrices:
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
        starts = xp.arange(outer.rows, dtype=np.int64) if starts is None else starts
        column = starts.reshape(outer.rows, *(1,) * (ndim - 1 - outer.count))
        starts = on_rows(assemble(column, outer, outer_axes), layout, ndim)
        starts = xp.broadcast_to(starts.reshape(len(starts)), (layout.levels.rows,))

    sides = [1 if isinstance(size, Dim) else size for size in shape[-2:]]
    own_heads = [shape[axis] for axis in range(1, ndim) if axis not in layout.axes]
    heads = regular_sizes(stack)
    values = values.reshape(len(values), *own_heads, *sides)
    if own.count == outer.count + 2 and values.strides[0] != values.itemsize:
        values = xp.moveaxis(xp.moveaxis(values, 0, -1).copy(order="C"), -1, 0)
    if tuple(own_heads) != heads:
        values = xp.broadcast_to(values, (len(values), *heads, *sides))
    return Matrices(values.reshape(len(values), math.prod(heads), *sides), starts)


def _working_dtype(a: Array, dtype: DType) -> DType:
    # NumPy has no BLAS for halves.
    return FLOAT32 if is_half(dtype) and isinstance(a, np.ndarray) else dtype


def project(a: Array, weight: Array, bias: Array | None = None) -> Array:
    """`a @ weight + bias` on checked dense arrays, through one 2-D product."""
    dtype = np.result_type(a.dtype, weight.dtype, *([] if bias is None else [bias.dtype]))
    working = _working_dtype(a, dtype)
    with entered(a):
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]).astype(working, copy=False)
        product = rows @ weight.astype(working, copy=False)
        if bias is not None:
            product += bias
        return product.astype(dtype, copy=False).reshape(a.shape[:-1] + weight.shape[1:])
