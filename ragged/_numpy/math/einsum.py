"""`einsum` of dense arrays as transposes, sums and products, from left to right."""

import math
from typing import Any

import numpy as np

from ragged._core.operands import cast, on_one_device
from ragged._numpy.math import reductions
from ragged._numpy.math.matmul import matmul
from ragged._primitives import dense as _dense
from ragged.kernels.interface import Array

Labels = list[Any]  # A letter for each axis, or for those of an ellipsis a count from its end.


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Array:
    if not isinstance(subscripts, str):
        raise NotImplementedError("einsum has a gradient rule only with a string of subscripts")
    arrays = on_one_device(operands, (f"operand {n}" for n in range(len(operands))))
    dtype = np.result_type(*(a.dtype for a in arrays))
    arrays = [cast(a, dtype) for a in arrays]
    terms, wanted = _parse(subscripts, [a.ndim for a in arrays])
    sizes: dict[Any, int] = {}
    for a, term in zip(arrays, terms, strict=True):
        for label, size in zip(term, a.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise ValueError(f"in {subscripts!r}, {label} has sizes {sizes[label]} and {size}")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    factors = [
        _diagonal(_dense.broadcast_to(a, tuple(map(sizes.__getitem__, term))), term)
        for a, term in zip(arrays, terms, strict=True)
    ]
    result, labels = factors[0]
    for done, (factor, term) in enumerate(factors[1:], 2):
        later = {*wanted, *(label for _, other in factors[done:] for label in other)}
        result, labels = _contract(result, labels, factor, term, later)
    return _in_order(*_summed(result, labels, set(wanted)), wanted)[()]


def _parse(subscripts: str, ndims: list[int]) -> tuple[list[Labels], Labels]:
    def spelled_out(term: str, ndim: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = list(map(spelled_out, inputs.split(","), ndims))
    if inputs.count(",") + 1 != len(ndims) or list(map(len, terms)) != ndims:
        raise ValueError(f"{subscripts!r} does not fit operands of {ndims} axes")
    labels = [label for term in terms for label in term]
    dotted = len({label for label in labels if isinstance(label, int)})
    if not arrow:
        once = (label for label in labels if isinstance(label, str) and labels.count(label) == 1)
        output = "..." + "".join(sorted(once))
    wanted = spelled_out(output, len(output.replace("...", "")) + dotted)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(labels):
        raise ValueError(f"the result in {subscripts!r} must name axes of the operands, once each")
    return terms, wanted


def _diagonal(a: Array, term: Labels) -> tuple[Array, Labels]:
    """One axis for each label that stands twice."""
    for label in term:
        if term.count(label) > 1:
            first = term.index(label)
            second = term.index(label, first + 1)
            rest = [other for axis, other in enumerate(term) if axis not in (first, second)]
            return _diagonal(a.diagonal(0, first, second), [*rest, label])
    return a, term


def _summed(a: Array, term: Labels, needed: set[Any]) -> tuple[Array, Labels]:
    axes = [axis for axis, label in enumerate(term) if label not in needed]
    kept = [label for label in term if label in needed]
    return (reductions.sum(a, axes, dtype=a.dtype) if axes else a), kept


def _in_order(a: Array, term: Labels, order: Labels) -> Array:
    return a.transpose(tuple(map(term.index, order)))


def _contract(
    a: Array, left: Labels, b: Array, right: Labels, later: set[Any]
) -> tuple[Array, Labels]:
    """One batched product, which keeps the labels that are needed `later`."""
    (a, left), (b, right) = _summed(a, left, later | {*right}), _summed(b, right, later | {*left})
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in left if label in right and label in later]
    inner = [label for label in left if label in right and label not in later]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]

    def grouped(x: Array, term: Labels, *groups: Labels) -> Array:
        ordered = _in_order(x, term, [label for group in groups for label in group])
        return ordered.reshape([math.prod(map(sizes.__getitem__, group)) for group in groups])

    product = matmul(grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns))
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels
