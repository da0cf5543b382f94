"""The lower and the upper triangle of each item's matrix."""

from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.operands import assemble, layout_of, primal, unwrap, values_of
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.math.logic import where


@public(np.tril)
def tril(x: Operand[Kind], k: int = 0) -> Kind:
    """Zeros above diagonal `k` of the last two axes, as in `numpy.tril`."""
    a = _as_matrices(x)
    with device_guard(values_of(a)):
        return where(diagonal_numbers(a) <= as_int(k, "k"), a, a.dtype.type(0))  # type: ignore[no-any-return]


@public(np.triu)
def triu(x: Operand[Kind], k: int = 0) -> Kind:
    """Zeros below diagonal `k` of the last two axes, as in `numpy.triu`."""
    a = _as_matrices(x)
    with device_guard(values_of(a)):
        return where(diagonal_numbers(a) >= as_int(k, "k"), a, a.dtype.type(0))  # type: ignore[no-any-return]


def diagonal_numbers(x: Any) -> Any:
    """Each element's column less its row, in a shape that broadcasts to `x`."""
    return places_along(x, x.ndim - 1) - places_along(x, x.ndim - 2)


def places_along(x: Any, axis: int) -> Any:
    """Each element's index along `axis`, in a shape that broadcasts to `x`."""
    (levels, ragged), values = layout_of(x), primal(values_of(x))
    if axis in ragged:
        places = x.positions(axis)._values
        return assemble(places.reshape(places.shape[0], *[1] * (values.ndim - 1)), levels, ragged)
    places = _primitives.even_offsets(values, x.shape[axis], 1)[:-1]
    return places.reshape([size if other == axis else 1 for other, size in enumerate(x.shape)])


def _as_matrices(x: Any) -> Any:
    a, _ = unwrap(x)
    if a.ndim == 0:
        raise ValueError("a triangle needs at least one axis")
    return a if isinstance(a, RaggedArray) or a.ndim > 1 else broadcast_to(a, a.shape * 2)
