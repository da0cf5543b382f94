"""NumPy's other products. Most only label their operands for `einsum`.

Where NumPy would pair everything with everything, two ragged operands pair item by item, and a
dense one is shared by all items.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import wide_dtype
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import (
    cast,
    in_dtype,
    into,
    is_host_scalar,
    on_one_device,
    rewrap,
    values_of,
)
from ragged._core.public import implements, public
from ragged._core.shape import normalize_axes, normalize_axis
from ragged._numpy.algebra.contraction import Factor, Labels
from ragged._numpy.algebra.einsum import contract
from ragged._numpy.manipulation.axes import moveaxis
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import run

_BATCH = "batch"


def _numpys(name: str) -> list[Any]:
    """NumPy's function, if this release of it has one."""
    return [getattr(np, name)] if hasattr(np, name) else []


@public(np.vecdot, np.linalg.vecdot, autocast="half")
def vecdot(a: Any, b: Any, out: Any = None, *, axis: int = -1, keepdims: bool = False) -> Any:
    """Dot products along a regular or a ragged axis, as in `numpy.vecdot`."""
    a, b = on_one_device((a, b), ("a", "b"))
    axes = [normalize_axis(axis, x.ndim) for x in (a, b)]
    _check_pair(a, axes[0], b, axes[1])
    terms = [_stacked(x.ndim, "i", at) for x, at in zip((a, b), axes, strict=True)]
    wanted = _stacked(max(a.ndim, b.ndim) - 1, "")
    result = contract([_conjugate(a), b], terms, wanted)
    if keepdims:
        result = Factor(result, wanted).in_order(terms[b.ndim > a.ndim])
    return into(out, result)


@public(*_numpys("matvec"), autocast="half")
def matvec(a: Any, b: Any, out: Any = None) -> Any:
    """Matrices in the last two axes times vectors in the last, as in `numpy.matvec`."""
    a, b = on_one_device((a, b), ("a", "b"))
    _check_pair(a, normalize_axes((-2, -1), a.ndim)[1], b, normalize_axis(-1, b.ndim))
    terms = [_stacked(a.ndim, "ij"), _stacked(b.ndim, "j")]
    return into(out, contract([a, b], terms, _stacked(max(a.ndim - 1, b.ndim), "i")))


@public(*_numpys("vecmat"), autocast="half")
def vecmat(a: Any, b: Any, out: Any = None) -> Any:
    """Vectors in the last axis times matrices in the last two, as in `numpy.vecmat`."""
    a, b = on_one_device((a, b), ("a", "b"))
    _check_pair(a, normalize_axis(-1, a.ndim), b, normalize_axis(-2, b.ndim))
    terms = [_stacked(a.ndim, "i"), _stacked(b.ndim, "ij")]
    return into(out, contract([_conjugate(a), b], terms, _stacked(max(a.ndim, b.ndim - 1), "j")))


def _stacked(ndim: int, core: str, at: int | None = None) -> Labels:
    """The labels `core`, last or from `at` on, among labels that line up from the right."""
    stack = list(range(len(core) - ndim, 0))
    return [*stack, *core] if at is None else [*stack[:at], *core, *stack[at:]]


def _check_pair(a: Any, i: int, b: Any, j: int) -> None:
    """Axes that are summed together do not broadcast. `contract` compares two Dims."""
    first, second = a.shape[i], b.shape[j]
    if not (isinstance(first, Dim) and isinstance(second, Dim)) and first != second:
        raise ValueError(f"cannot pair axis {i} of {a.shape} with axis {j} of {b.shape}")


def _conjugate(a: Any) -> Any:
    return run(np.conjugate, (a,)) if a.dtype.kind == "c" else a


@public(np.tensordot, np.linalg.tensordot, autocast="half")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """The sum of products over pairs of axes.

    Parameters
    ----------
    a, b
        Two ragged arrays go item by item, unless `axes` pairs their batches. A dense one is shared.
    axes
        The axes of `a` and those of `b`, counted with the batch. An int N stands for the last N
        axes of `a`, and the first N of `b` or of its items.

    Returns
    -------
    array or scalar
        The batch, the other axes of `a`, and then those of `b`.

    Examples
    --------
    >>> x = ragged.from_lengths(np.ones((5, 4)), [2, 3])
    >>> ragged.tensordot(x, x, (1, 1)).shape, ragged.tensordot(x, x).tolist()
    ((2, 4, 4), [8.0, 12.0])
    """
    a, b = on_one_device((a, b), ("a", "b"))
    if not isinstance(axes, Sequence) and np.ndim(axes) == 0:
        count, first = as_int(axes, "axes", 0), b.ndim - _item_ndim(b)
        if count > min(_item_ndim(a), _item_ndim(b)):
            raise ValueError(f"cannot pair {count} axes of {a.shape} and {b.shape}, batches aside")
        axes = range(a.ndim - count, a.ndim), range(first, first + count)
    of_a, of_b = (normalize_axes(each, x.ndim) for each, x in zip(axes, (a, b), strict=True))
    if len(of_a) != len(of_b):
        raise ValueError(f"axes must name as many of a as of b, unlike {axes}")
    left, right = _own_labels(a, "a"), _own_labels(b, "b")
    for i, j in zip(of_a, of_b, strict=True):
        _check_pair(a, i, b, j)
        left[i] = right[j] = i
    return contract([a, b], [left, right], _kept([left, right]))


def _item_ndim(x: Any) -> int:
    return int(x.ndim) - isinstance(x, RaggedArray)


def _own_labels(x: Any, name: Any) -> Labels:
    return [_BATCH] * isinstance(x, RaggedArray) + [(name, n) for n in range(_item_ndim(x))]


def _kept(terms: Sequence[Labels]) -> Labels:
    """The batch first, then all labels but the ints, which are summed."""
    labels = dict.fromkeys(label for term in terms for label in term if type(label) is not int)
    return sorted(labels, key=lambda label: label != _BATCH)


def _along_last(a: Any, b: Any, axis_of_b: int) -> Any:
    a, b = on_one_device((a, b), ("a", "b"))
    if a.ndim == 0 or b.ndim == 0:
        return run(np.multiply, (a, b))
    return tensordot(a, b, (-1, max(axis_of_b, -_item_ndim(b))))


@public(np.dot, autocast="half")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    """The dot product, item by item with a dense operand shared, as in `numpy.dot`."""
    return into(out, _along_last(a, b, -2))


@public(np.inner, autocast="half")
def inner(a: Any, b: Any) -> Any:
    """The inner product, item by item with a dense operand shared, as in `numpy.inner`."""
    return _along_last(a, b, -1)


@public(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    """The one dot product of all the elements of two arrays, as in `numpy.vdot`."""
    a, b = on_one_device((a, b), ("a", "b"))
    return vecdot(ravel(a), ravel(b))


@public(np.linalg.multi_dot, module="ragged.linalg", autocast="half")
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    """A chain of `ragged.dot`, the smallest product first, as in `numpy.linalg.multi_dot`."""
    arrays = on_one_device(arrays, [f"array {n}" for n in range(len(arrays))])
    terms, last = [_own_labels(x, n) for n, x in enumerate(arrays)], len(arrays) - 1
    ndims = list(map(_item_ndim, arrays))
    if last < 1 or not {*ndims} <= {1, 2} or 1 in ndims[1:-1]:
        raise ValueError("multi_dot takes two matrices or more; the first and last may be vectors")
    for n in range(last):
        _check_pair(arrays[n], arrays[n].ndim - 1, arrays[n + 1], -ndims[n + 1])
        terms[n][-1] = terms[n + 1][-ndims[n + 1]] = n
    return into(out, contract(arrays, terms, _kept(terms)))


@public(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    """The outer product, item by item with a dense operand shared, as in `numpy.outer`."""
    a, b = on_one_device((a, b), ("a", "b"))
    a, b = (x if _item_ndim(x) == 1 else _as_vectors(x) for x in (a, b))
    return _outer(np.multiply, a, b, out=out)


def _as_vectors(x: Any) -> Any:
    return x.reshape(len(x), -1) if isinstance(x, RaggedArray) else ravel(x)


def _outer(ufunc: np.ufunc, a: Any, b: Any, *, out: Any = None, **options: Any) -> Any:
    a, b = on_one_device((a, b), ("a", "b"))
    terms = [_own_labels(a, "a"), _own_labels(b, "b")]
    operands = [
        Factor(x, term).in_order(_kept(terms)) for x, term in zip((a, b), terms, strict=True)
    ]
    return into(out, run(ufunc, operands, **options))


def _declare_outer(ufunc: np.ufunc) -> None:
    @implements(ufunc.outer)
    def outer(a: Any, b: Any, **options: Any) -> Any:
        return _outer(ufunc, a, b, **options)


for _ufunc in {a for a in vars(np).values() if isinstance(a, np.ufunc)}:
    if (_ufunc.nin, _ufunc.nout, _ufunc.signature) == (2, 1, None):
        _declare_outer(_ufunc)


@public(np.kron)
def kron(a: Any, b: Any) -> Any:
    """The Kronecker product, item by item with a dense operand shared, as in `numpy.kron`."""
    if is_host_scalar(a) or is_host_scalar(b):
        return run(np.multiply, (a, b))
    a, b = on_one_device((a, b), ("a", "b"))
    batch = [_BATCH] * (RaggedArray in (type(a), type(b)))
    places = range(-max(_item_ndim(a), _item_ndim(b)), 0)
    order = batch + [(name, place) for place in places for name in "ab"]
    operands = []
    for x, name in zip((a, b), "ab", strict=True):
        own = [_BATCH] * isinstance(x, RaggedArray) + [(name, n) for n in range(-_item_ndim(x), 0)]
        operands.append(Factor(x, own).in_order(order))
    product = run(np.multiply, operands)
    leading, sizes = product.shape[: len(batch)], product.shape[len(batch) :]
    with device_guard(values_of(product)):
        return product.reshape(
            (*leading, *(m * n for m, n in zip(sizes[::2], sizes[1::2], strict=True)))
        )


@public(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """The cross product of vectors of 3 along a regular axis, as in `numpy.cross`."""
    a, b = on_one_device((a, b), ("a", "b"))
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross takes vectors of 3, not of {a.shape[-1]} and {b.shape[-1]}")
    dtype = np.result_type(a.dtype, b.dtype)
    u, v = (
        [rewrap(x, cast(values_of(x)[..., n : n + 1], wide_dtype(dtype))) for n in range(3)]
        for x in (a, b)
    )
    with device_guard(values_of(a)):
        result = concatenate([u[n - 2] * v[n - 1] - u[n - 1] * v[n - 2] for n in range(3)], -1)
    return moveaxis(in_dtype(result, dtype), -1, axisc)
