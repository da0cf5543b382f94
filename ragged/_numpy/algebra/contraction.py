"""One step of `einsum`: two labelled arrays become one, by a matrix product where it is one."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._buffers.dtypes import wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import assemble, values_of
from ragged._numpy.manipulation.axes import expand_dims
from ragged._numpy.math import reductions
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.matmul import matmul
from ragged._numpy.math.reducing import sum_of

Labels = list[Any]  # One for each axis.
_ROWS = ("rows",)  # The label of axis 0 of `values`.


class Factor(NamedTuple):
    array: Any
    labels: Labels

    @property
    def sizes(self) -> dict[Any, Any]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    @property
    def in_rows(self) -> Labels:
        """The labels of the batch and the ragged axes, or none if the array is dense."""
        if not isinstance(self.array, RaggedArray):
            return []
        return [self.labels[axis] for axis in (0, *self.array._layout.axes)]

    def pinned(self, needed: set[Any]) -> set[Any]:
        """The labels on which the lengths of `needed` axes depend."""
        depths = [s.depth for x, s in self.sizes.items() if x in needed and isinstance(s, Dim)]
        return set(self.labels[: max(depths, default=-1) + 1])

    def summed(self, needed: set[Any]) -> "Factor":
        """Without the other labels. Halves become float32, and are rounded at the very end."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        total = reductions.sum(self.array, axes, dtype=wide_dtype(self.array.dtype))
        return Factor(total, [label for label in self.labels if label in needed])

    def in_order(self, order: Labels) -> Any:
        """The array with these axes, and a size of 1 for each label that it lacks."""
        axes = [self.labels.index(label) for label in order if label in self.labels]
        a = self.array if axes == sorted(axes) else self.array.transpose(axes)
        missing = [axis for axis, label in enumerate(order) if label not in self.labels]
        return expand_dims(a, missing) if missing else a

    def of_values(self) -> "Factor":
        if not (in_rows := self.in_rows):
            return self
        return Factor(self.array._values, [_ROWS, *(x for x in self.labels if x not in in_rows)])


def contract_pair(a: Factor, b: Factor, later: set[Any], is_last: bool) -> Factor:
    """The product, summed over most labels that are not needed `later`."""
    a, b = _alone(a, later | {*b.labels}), _alone(b, later | {*a.labels})
    model = a if a.in_rows else b
    rows = model.in_rows
    if rows and all(x.in_rows == rows or not {*rows} & {*x.labels} for x in (a, b)):
        # The rows line up, so this is a dense product of the values.
        if {*rows} <= later:
            return _with_rows_of(model, _product(a.of_values(), b.of_values(), later | {_ROWS}))
        if is_last and not {*rows} & later:
            return _product(a.of_values(), b.of_values(), later)
    return _product(a, b, later | {*rows[:1]} | a.pinned(later) | b.pinned(later))


def _alone(a: Factor, needed: set[Any]) -> Factor:
    return a.summed(needed | a.pinned(needed))


def _with_rows_of(model: Factor, dense: Factor) -> Factor:
    others = [label for label in dense.labels if label != _ROWS]
    values, levels = dense.in_order([_ROWS, *others]), model.array._layout.levels
    return Factor(assemble(values, levels, range(1, levels.count + 1)), model.in_rows + others)


def _product(a: Factor, b: Factor, later: set[Any]) -> Factor:
    sizes, pinned = b.sizes | a.sizes, a.pinned({*a.labels}) | b.pinned({*b.labels})
    ragged = [label for label, size in sizes.items() if isinstance(size, Dim)]
    # Axes on which lengths depend must come first, and regular ones had best come last.
    labels = list(dict.fromkeys([*a.in_rows, *b.in_rows, *a.labels, *b.labels]))
    labels.sort(key=lambda label: label not in pinned)
    inner = [x for x in labels if x in a.labels and x in b.labels and x not in later]
    batch = labels[:1] if ragged else []
    rows, columns = (
        [x for x in labels if x not in other.labels and x not in batch] for other in (b, a)
    )
    if not inner or (not rows and not columns and a.array.dtype.kind != "c"):
        pair = a.in_order(labels), b.in_order(labels)
        if not inner:
            return _alone(Factor(run(np.multiply, pair), labels), later)
        # `contract_pair` counts among `later` whatever their lengths depend on.
        axes = [axis for axis, label in enumerate(labels) if label not in later]
        total = sum_of(np.multiply, *pair, axis=axes)
        return Factor(total, [label for label in labels if label in later])

    # A ragged side of a matrix is one axis. The others wait in the stack, where they broadcast.
    rows, columns = ([x for x in side if x in ragged][-1:] or side for side in (rows, columns))
    dims = [sizes[label] for label in inner if label in ragged]
    if any(dim.depth or dim._is_unknown() for dim in dims):
        inner = [label for label in inner if label in ragged][-1:]
    stack = [label for label in labels if label not in rows + inner + columns]
    k = functools.reduce(operator.mul, [sizes[label] for label in inner])
    m, n = (sizes[x[0]] if len(x) == 1 else math.prod(sizes[y] for y in x) for x in (rows, columns))
    left = _merged(a.in_order(stack + rows + inner), len(stack), m, k)
    right = _merged(b.in_order(stack + columns + inner), len(stack), n, k)
    product = matmul(left, right.mT)
    sides = [sizes[label] for label in rows + columns]
    return _alone(Factor(_merged(product, len(stack), *sides), stack + rows + columns), later)


def _merged(a: Any, kept: int, *sizes: Any) -> Any:
    """`a` with its first `kept` axes, and the rest reshaped to `sizes`."""
    with device_guard(values_of(a)):
        return a.reshape((*a.shape[:kept], *sizes))
