"""Elementwise expressions that take one pass over large NumPy arrays, and a pass a step elsewhere.

A *formula* is a function of arrays, written with operators and `choose`. It is traced once, on
symbols, so whatever varies must be an operand. The CPU compiles the steps to a kernel. For small,
strided, traced or GPU arrays it is simply called. Either way halves are worked in float32, and each
step rounds as NumPy's does.

Operands broadcast. Those that fuse have the whole shape, a 1 for its last axis, or one element.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.devices import host_kernels, is_dense
from ragged._buffers.dtypes import FLOAT32, DType, is_float, is_half, wide_dtype
from ragged._buffers.tracer import Tracer
from ragged._primitives.base import is_packed
from ragged._primitives.formula_tracing import Symbol, trace
from ragged._primitives.operation import widened
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array, Extent, Formula

LEAST_FUSED = 1 << 15  # Temporaries of fewer values stay in the cache, and are not worth a compile.
# A kernel's start on each item or row costs about as much as one plain pass over so many values.
_START = 10
_PASSES = {"where": 3, "exp_of_negative": 5}  # What these steps cost unfused. Others cost 1.
# A launch outlasts a few of NumPy's passes in the cache. So a formula of so many passes, with no
# halves to convert, fuses only from this multiple of LEAST_FUSED on.
_LATER = {1: 32, 2: 4, 3: 4, 4: 2, 5: 2}
_MOST_OPERANDS = 24
_TAKE_HALVES: set[Callable[..., Array]] = set()


class PerItem:
    """An operand (B, F) with a row for each item, beside others (N, F) with the items' rows.

    It may stand on the right of `-`, `*` and `==`, in the dtype that the formula works in.
    """

    __array_ufunc__ = None  # So that arrays leave those operators to this class.

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values, self.offsets = values, offsets

    def _apply(self, op: str, rows: Array) -> Array:
        arrays = rows, self.values, self.offsets
        return _primitives.segment_arithmetic(*arrays, op=op, reflected=False)[0]

    __rsub__ = functools.partialmethod(_apply, "subtract")
    __rmul__ = functools.partialmethod(_apply, "multiply")

    def __eq__(self, rows: Array) -> Array:
        return rows == _primitives.repeat(self.values, self.offsets, rows.shape[0])


def evaluate(formula: Callable[..., Array], *operands: Any, dtype: DType) -> Array:
    """`formula(*operands)`, rounded to `dtype`, which is bool for a mask."""
    if (out := try_fused(formula, operands, dtype)) is not None:
        return out
    out = _called(formula, operands)
    return allocation.aligned(out) if out.dtype == dtype else allocation.astype(out, dtype)


def try_fused(formula: Callable[..., Array], operands: Sequence[Any], dtype: DType) -> Array | None:
    """`evaluate` by a kernel, or None. The first operand must have the whole shape."""
    first = operands[0]
    if not fuses(first):
        return None
    sizes = 1, first.size
    is_flat = all(type(a) is not PerItem and getattr(a, "size", 1) in sizes for a in operands)
    is_early = first.size < LEAST_FUSED * _delay(formula, len(operands))
    if is_early and is_flat and not is_half(first.dtype):
        return None
    features = 1 if is_flat else first.shape[-1]
    offsets = next((a.offsets for a in operands if type(a) is PerItem), None)
    offsets = np.array([0, first.size // features]) if offsets is None else offsets
    if (found := _compiled(formula, operands, offsets, features)) is None:
        return None
    out = allocate(first.shape, dtype)
    host_kernels().evaluate_formula(*found, offsets, out.reshape(-1, features))
    return out


def reduce_each(
    op: Literal["sum", "min", "max"], formula: Callable[..., Array], *operands: Any, offsets: Array
) -> Array:
    """The reduction of each item of `formula(*operands)`, which is floats (N, F). Not rounded."""
    first, identity = operands[0], {"sum": 0, "min": np.inf, "max": -np.inf}[op]
    if fuses(first) and (found := _compiled(formula, operands, offsets, first.shape[1])):
        out = allocate((len(offsets) - 1, first.shape[1]), np.dtype(found[0].dtype))
        host_kernels().reduce_formula(*found, offsets, out, op=op)
        return out
    terms = _called(formula, operands)
    return _primitives.segment_reduce.directly(terms, offsets, op, np.array(identity, terms.dtype))


def fuses(a: Any) -> bool:
    """Whether it is an array of the kind and size for which a kernel is tried."""
    return type(a) is np.ndarray and a.size >= LEAST_FUSED


def takes_halves(formula: Callable[..., Array]) -> Callable[..., Array]:
    """Mark a formula that rounds nothing to a half, so that no pass is spent on widening them."""
    _TAKE_HALVES.add(formula)
    return formula


def for_reuse(a: Array) -> Array:
    """An operand of several formulas: halves are widened once, unless a kernel will read them."""
    return a if fuses(a) else widened(a)


@functools.cache
def of_ufunc(ufunc: np.ufunc) -> Callable[..., Array]:
    """A ufunc as a formula or a step, whose result is in recycled memory if it does not fuse."""
    return functools.partial(allocation.call_ufunc, ufunc)


def choose(condition: Any, a: Any, b: Any) -> Array:
    """`np.where`, for a condition that a processor cannot predict."""
    is_plain = type(condition) is np.ndarray and Tracer not in (type(a), type(b))
    return (allocation.where if is_plain else np.where)(condition, a, b)


def exp_of_negative(x: Any) -> Array:
    """`np.exp` of numbers up to 0. A kernel's may differ in the last bits."""
    return x.step("exp_of_negative", x) if type(x) is Symbol else of_ufunc(np.exp)(x)


def _called(formula: Callable[..., Array], operands: Sequence[Any]) -> Array:
    if formula not in _TAKE_HALVES:
        operands = [widened(a) if is_dense(a) else a for a in operands]
    return formula(*operands)


def _compiled(
    formula: Callable[..., Array], operands: Sequence[Any], offsets: Array, features: int
) -> tuple[Formula, list[Array]] | None:
    """The formula and the operands as the kernels take them, if they can."""
    shape, dtype = operands[0].shape, wide_dtype(operands[0].dtype)
    if not is_float(dtype) or len(operands) > _MOST_OPERANDS or type(offsets) is not np.ndarray:
        return None
    arrays, kinds = [], []
    for given in operands:
        a = given.values if type(given) is PerItem else given
        a = np.asarray(a, dtype) if type(a) in (int, float) else a
        a = np.asarray(a) if isinstance(a, np.generic) else a
        if type(a) is not np.ndarray or not is_packed(a) or not a.dtype.isnative:
            return None
        if a.dtype != bool and wide_dtype(a.dtype) != dtype:
            return None
        extent: Extent
        if type(given) is PerItem:
            extent = "item" if features == 1 else "item_row"
        elif a.ndim > len(shape):
            return None
        elif a.shape == shape or a.size == 1:
            extent = "scalar" if a.size == 1 else "element"
        elif a.shape == (*shape[:-1], 1):
            extent = "row"
        else:
            return None
        arrays.append(a)
        kinds.append((extent, a.dtype))
    traced = trace(formula, tuple(kinds), dtype)
    if traced is None or not _pays(traced, operands[0].size / (len(offsets) - 1), features):
        return None
    return traced, arrays


def _pays(formula: Formula, item_size: float, features: int) -> bool:
    goes_by_rows = any(extent in ("row", "item_row") for extent, _ in formula.operands)
    return _passes(formula) * (features if goes_by_rows else item_size) >= _START


@functools.lru_cache(maxsize=512)
def _delay(formula: Callable[..., Array], operands: int) -> int:
    """The formula's entry in `_LATER`, known without a look at the operands."""
    traced = trace(formula, (("element", FLOAT32),) * operands, FLOAT32)
    return 1 if traced is None else _LATER.get(_passes(traced), 1)


def _passes(formula: Formula) -> int:
    return max(sum(_PASSES.get(step[0], 1) for step in formula.steps), 1)
