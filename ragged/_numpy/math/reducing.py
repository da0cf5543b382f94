"""What all reductions share: the checks of a call, and its way to the kernel."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ragged import _primitives
from ragged._buffers.boundary import bridged_method
from ragged._buffers.dtypes import DType, check_dtype, floating, is_float, scalar_of, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.operands import as_scalar, cast, has_shape, in_dtype, into, unwrap, values_of
from ragged._core.rows import as_matrix
from ragged._core.segments import Segmented
from ragged._core.shape import normalize_axes
from ragged._numpy.manipulation.reshape import ravel
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.terms import Terms, identity_of
from ragged._primitives.formulas import fuses, of_ufunc, reduce_each
from ragged.kernels.interface import Reduction

Axes: TypeAlias = int | Sequence[int] | None


def plain_reduce(
    x: Any,
    op: Reduction,
    axis: Axes,
    target: Any,
    keepdims: bool,
    empty: Any,
    dtype: Any = None,
    ddof: float = 0,
    *,
    where: Any = True,
    initial: Any = None,
    mean: Any = None,
    skips_nan: bool = False,
) -> Any:
    is_masked = where is not True or initial is not None or mean is not None or skips_nan
    is_plain = target is None and empty is None and dtype is None
    is_plain = is_plain and not (keepdims or ddof or is_masked)
    if is_plain and type(axis) is int and type(x) is RaggedArray and x._layout.axes == (axis,):
        # The commonest call, which on small arrays would spend most of its time below.
        values, offsets = x._values, x._segments.offsets
        identity = identity_of(op, values.dtype)
        out = _primitives.segment_reduce.directly(as_matrix(values), offsets, op, identity)
        return out if values.ndim == 2 else out.reshape(out.shape[0], *values.shape[1:])
    x, _ = unwrap(x)
    is_index = op in ("argmin", "argmax")
    if is_index and (isinstance(axis, Sequence) or getattr(axis, "ndim", 0) > 0):
        raise TypeError(f"{op} takes one axis or None, not {axis}")
    if is_index and dtype is not None:
        raise TypeError(f"{op} always gives int64, and takes no dtype")
    dtype = dtype if dtype is None else check_dtype(dtype)
    is_flat = is_index and axis is None
    segmented, options = reduction_step(ravel(x) if is_flat else x, op, axis, empty, dtype, ddof)
    if is_masked:
        terms = Terms(segmented, x.shape, where, skips_nan)
        rows = terms.reduced(
            **options, is_empty_given=empty is not None, initial=initial, mean=mean
        )
    else:
        (rows,) = _primitives.segment_reduce(segmented.values, segmented.offsets, **options)
    out = segmented.reduced(
        rows if dtype is None else cast(rows, dtype), keepdims, indices=is_index
    )
    if is_flat and keepdims:
        out = out.reshape((1,) * x.ndim)
    return into(target, as_scalar(out))


reduce = bridged_method(plain_reduce)  # For the methods, whose keywords would be slow to search.


def sum_of(ufunc: np.ufunc, *arrays: Any, axis: Axes, keepdims: bool = False) -> Any:
    """The sum of a ufunc's values, which a large call does not store. That of halves is float32."""
    x = arrays[0]
    is_large = is_float(x.dtype) and all(fuses(values_of(a)) for a in arrays)
    if is_large and all(has_shape(a, x.shape) for a in arrays[1:]):
        segmented = Segmented(x, _sorted_axes(axis, x.ndim))
        rows = segmented.values, *map(segmented.rows_of, arrays[1:])
        sums = reduce_each("sum", of_ufunc(ufunc), *rows, offsets=segmented.offsets)
        return as_scalar(segmented.reduced(sums, keepdims))
    terms = run(ufunc, [in_dtype(a, wide_dtype(a.dtype)) for a in arrays])
    return plain_reduce(terms, "sum", axis, None, keepdims, None, terms.dtype)


def _sorted_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim) if axis is None else sorted(normalize_axes(axis, ndim)))


def ddof_of(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof != 0:
        raise ValueError("correction is another name for ddof, so give only one of them")
    return ddof if correction is None else correction


def reduction_step(
    x: Any, op: Reduction, axis: Axes, empty: Any, dtype: DType | None, ddof: float
) -> tuple[Segmented, dict[str, Any]]:
    """Check a call, for both passes, and give the inputs and options of its primitive."""
    axes = _sorted_axes(axis, x.ndim)
    if not math.isfinite(ddof):
        raise ValueError(f"ddof must be finite, not {ddof}")
    identity = identity_of(op, x.dtype)
    if dtype is not None:
        if op not in ("sum", "prod") and dtype != floating(dtype):
            raise TypeError(f"{op} needs a real floating dtype, not {dtype}")
        identity, x = identity_of(op, dtype), in_dtype(x, dtype)
    if empty is not None:
        result_dtype = identity.dtype if dtype is None else dtype
        identity = scalar_of(empty, result_dtype, "empty").astype(identity.dtype)
    return Segmented(x, axes), {"op": op, "empty": identity, "ddof": float(ddof)}
