"""The reductions over an item's rows, each as one or two folds and a last step."""

import functools
import math
from typing import Any

import numpy as np

from ...host_memory import allocate
from ...interface import Array, Reduction
from ..common.codegen import HALVES, Memory, Operand, Pointer, Vector, coerce, is_float
from ..common.compiler import Indices, Kernel, memory_of
from ..common.elementary import log
from ..common.launch import launch, share
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import load_upto, maximum, splat, sqrt, store_upto, where
from .folds import Combiner, Fold, chunk_rows
from .nanmean import nanmean_series
from .scaled_products import multiply_items
from .split import cut, fold_each_chunk, fold_items, launch_fold, running_total

_FLOAT64 = np.dtype(np.float64)
_POSITION = Fold("position", "min", "int64")
_LEAST_CHUNKS = 4  # To a mean item, for it to pay that only one of them is searched.
_NONZERO_FOLDS = {
    "any": Fold("nonzero", "max", "int32"),
    "all": Fold("nonzero", "min", "int32"),
    "count_nonzero": Fold("nonzero", "sum", "int64"),
}


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    if single := _single_fold(op, values.dtype):
        fold, reading = single
        wraps = op in ("sum", "prod") and out.dtype.kind == "u"
        fold_items(fold, values, reading, offsets, None, empty, out.view("i8") if wraps else out)
    elif op == "nanmean":
        _nanmean(values, offsets, out, empty)
    elif op == "prod":
        multiply_items(values, offsets, offsets, empty, out)
    elif op in ("argmin", "argmax"):
        _positions(values, offsets, "min" if op == "argmin" else "max", empty, out)
    else:
        _reduce_to_floats(values, offsets, out, op, empty, ddof)


@functools.cache
def _single_fold(op: Reduction, dtype: np.dtype[Any]) -> tuple[Fold, Memory] | None:
    """The fold that is the whole of a reduction, if one is, and how it reads the values."""
    natural = memory_of(dtype)
    match op:
        case "sum" | "prod" if not is_float(natural.stored):
            # Wrapping sums and products are the same bits, signed or not.
            reading = Memory(natural.stored.replace("uint64", "int64"), "int64")
            return Fold("value", op, "int64"), reading
        case "sum" if natural.stored in HALVES:
            return None
        case "sum" | "min" | "max":
            return Fold("value", op, natural.computed), natural
        case "nansum":
            return Fold("number", "sum", natural.computed), natural
        case "count_nan":
            return Fold("nan", "sum", "int64"), natural
        case "any" | "all" | "count_nonzero":
            return _NONZERO_FOLDS[op], _unsigned(natural)
    return None


def _unsigned(memory: Memory) -> Memory:
    """Signed and unsigned integers have the same zero, so they can share compiled code."""
    if memory.stored.startswith("int"):
        return memory_of(np.dtype("u" + memory.stored))
    return memory


def _extremes(values: Array, offsets: Array, combiner: Combiner) -> Array:
    memory = memory_of(values.dtype)
    extremes = allocate((len(offsets) - 1, values.shape[1]), values.dtype)
    fold = Fold("value", combiner, memory.computed)
    fold_items(fold, values, memory, offsets, None, None, extremes)
    return extremes


def _positions(values: Array, offsets: Array, combiner: Combiner, empty: Array, out: Array) -> None:
    """Where each extreme first is. Of long series, only the chunk that holds it is read twice."""
    memory, rows = memory_of(values.dtype), chunk_rows(1)
    if values.shape[1] > 1 or len(values) < _LEAST_CHUNKS * rows * len(out):
        extremes = _extremes(values, offsets, combiner)
        fold_items(_POSITION, values, memory, offsets, extremes, empty, out)
        return
    chunks = cut(offsets, 0, rows)
    extremes = allocate((len(chunks.starts), 1), values.dtype)
    fold_each_chunk(
        Fold("value", combiner, memory.computed), values, memory, chunks, None, extremes
    )
    found = allocate((len(chunks.items), 1), out.dtype)
    _positions(extremes, chunks.item_offsets, combiner, empty, found)
    best = chunks.item_offsets[:-1] + found[:, 0]
    totals = running_total(np.diff(chunks.offsets)[best])
    launch_fold(_POSITION, values, memory, chunks.starts[best], totals, extremes[best], None, found)
    out[...] = empty
    out[chunks.items] = found + chunks.positions[best, None]


def _nanmean(values: Array, offsets: Array, out: Array, empty: Array) -> None:
    if values.shape[1] == 1:
        memory = memory_of(values.dtype)
        arguments = (values, offsets, len(out), float(empty), out)
        if not launch(nanmean_series.variant(memory, memory), values.nbytes, *arguments):
            return
    nans, lengths = allocate(out.shape, offsets.dtype), np.diff(offsets)[:, None]
    segment_reduce(values, offsets, nans, op="count_nan", empty=np.zeros((), np.int64), ddof=0)
    segment_reduce(values, offsets, out, op="nansum", empty=empty, ddof=0)
    with np.errstate(invalid="ignore"):
        np.divide(out, lengths - nans, out=out, where=lengths > 0)


def _reduce_to_floats(
    values: Array, offsets: Array, out: Array, op: Reduction, empty: Array, ddof: float
) -> None:
    """The reductions that need a last step, if only to round a float32 total to a half."""
    # A mean rounded to float32 would be too coarse to measure small deviations from.
    element = "float64" if op in ("var", "std") else memory_of(out.dtype).computed
    reading = memory_of(values.dtype, element)
    in_place = memory_of(out.dtype).stored == element
    totals = out if in_place else allocate(out.shape, np.dtype(element))
    fold = Fold("value", "sum", element)
    pivots = None
    if op in ("var", "std"):
        pivots = allocate(out.shape, _FLOAT64)
        fold_items(fold, values, reading, offsets, None, None, pivots)
        _finish("mean", pivots, pivots, offsets, np.zeros(()), 0.0, pivots)
        fold = fold._replace(term="squared_deviation")
    elif op == "logsumexp":
        pivots = _extremes(values, offsets, "max")
        fold = fold._replace(term="exp")
    fold_items(fold, values, reading, offsets, pivots, None, totals)
    maxima = pivots if op == "logsumexp" else totals
    _finish(op, totals, maxima, offsets, empty, ddof, out)


def _finish(
    op: Reduction,
    totals: Array,
    maxima: Array,
    offsets: Array,
    empty: Array,
    ddof: float,
    out: Array,
) -> None:
    reading = memory_of(totals.dtype)
    writing = memory_of(out.dtype, reading.computed)
    kernel = _finish_items.variant(
        op, reading, memory_of(maxima.dtype, reading.computed), writing, writing
    )
    cost = 4 * totals.nbytes
    launch(kernel, cost, op, totals, maxima, offsets, *out.shape, ddof, np.asarray(empty), out)


@staged
def _last_step(
    op: Reduction, total: Vector, largest: Vector, rows: Operand, ddof: Operand, empty: Operand
) -> Vector:
    count = coerce(rows, total.element, total.lanes)
    result = total
    if op == "mean":
        result = total / count
    elif op in ("var", "std"):
        variance = total / maximum(count - ddof, 0)
        result = variance if op == "var" else sqrt(variance)
    elif op == "logsumexp":
        result = where(largest.intrinsic("fabs") < math.inf, largest + log(total), largest)
    return where(count == 0, empty, result)


@Kernel
def _finish_items(
    op: Reduction, totals: Pointer, maxima: Pointer, offsets: Indices, items: int, features: int,
    ddof: float, empty: Pointer, out: Pointer, part: int, parts: int,
) -> int:  # fmt: skip
    """Turn totals into results. `out` may be `totals` itself."""
    first, stop = share(items, part, parts)
    if features == 1:
        for item in range(first, stop, LANES):
            left = stop - item
            lengths = load_upto(offsets + item + 1, left) - load_upto(offsets + item, left)
            total, largest = load_upto(totals + item, left), load_upto(maxima + item, left)
            store_upto(out + item, _last_step(op, total, largest, lengths, ddof, empty[0]), left)
        return 0
    for item in range(first, stop):
        rows = splat(offsets[item + 1] - offsets[item], totals)
        item_stop = (item + 1) * features
        for at in range(item * features, item_stop, LANES):
            available = stop * features - at
            total, largest = load_upto(totals + at, available), load_upto(maxima + at, available)
            store_upto(
                out + at, _last_step(op, total, largest, rows, ddof, empty[0]), item_stop - at
            )
    return 0
