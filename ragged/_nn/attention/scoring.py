"""What `attention` may do to its scores: masks, biases, caps, slopes and dropout."""

import math
from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, device_of, is_cupy, move, require_same_device
from ragged._buffers.dtypes import DType, is_float, require_real, wide_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import cast, rewrap, unwrap, values_of
from ragged._nn.seeds import dropout_arguments
from ragged._numpy.manipulation.axes import make_ragged
from ragged._numpy.manipulation.broadcasting import fitted
from ragged._numpy.math.logic import clip, where
from ragged._numpy.math.ufuncs import isinf
from ragged._primitives.attention import Form
from ragged.kernels.interface import Array


def as_table(a: Any, name: str, q: Any) -> Any:
    """A mask or a bias, on the device of q or on the host. Its gradient goes where it is."""
    if a is None:
        return None
    a, values = unwrap(a, name, device_of(values_of(q)))
    if device_of(values) != "cpu":
        require_same_device(values_of(q), "q", values, name)
    return a


def beside(q: Any, a: Any) -> Any:
    return rewrap(a, move(values_of(a), device_of(values_of(q))))


def as_pairs(a: Any, name: str, q: Any, k: Any) -> tuple[Array | None, Form | None]:
    """A mask or a bias as rows of heads. It keeps no more axes than it has, but for the keys'."""
    if a is None:
        return None, None
    if name == "mask" and a.dtype != bool and a.size:
        raise TypeError(f"mask must be of bools, not {a.dtype}; what is added to scores is a bias")
    if name == "bias" and a.dtype == bool:
        raise TypeError("bias is added to the scores; bools that hide keys are a mask")
    require_real(a.dtype, "attention")
    full = q.shape[0], q.shape[2], q.shape[1], k.shape[1]
    sizes = ((1,) * 4 + a.shape)[-4:]
    by_item, by_head, by_query, by_key = (isinstance(n, Dim) or n != 1 for n in sizes)
    by_key = by_key or not by_query
    sides = [axis for axis, varies in ((2, by_query), (3, by_key)) if varies]
    if len(sides) == 2:
        require_lengths(*full[2:])
    by_item = by_item or any(isinstance(full[axis], Dim) for axis in sides)
    kept = zip(full, (by_item, by_head, by_query, by_key), strict=True)
    shape = [size if varies else 1 for size, varies in kept]
    try:
        a = fitted(beside(q, a), tuple(shape))
    except ValueError as error:
        raise ValueError(
            f"{name} must broadcast to (batch, heads, queries, keys), which is {full}: {error}"
        ) from None
    with device_guard(values_of(a)):
        if isinstance(a, RaggedArray):
            rows = make_ragged(a, sides)._values
            rows = rows.reshape(rows.shape[0], shape[1])
        else:  # A new Dim would be uploaded, which a CUDA graph cannot hold.
            items, heads, queries, keys = shape
            rows = allocation.reshape(a.transpose(0, 2, 3, 1), items * queries * keys, heads)
        rows = cast(rows, np.dtype(bool)) if name == "mask" else held_in(rows, wide_dtype(q.dtype))
    return rows, Form(bool(by_item), bool(by_query), bool(by_key))


def held_in(bias: Array, dtype: DType) -> Array:
    """A finite bias stays finite in `dtype`, since -inf would hide its key."""
    if not is_float(bias.dtype) or bias.dtype.itemsize <= dtype.itemsize:
        return cast(bias, dtype)
    with np.errstate(over="ignore"):
        narrow, largest = cast(bias, dtype), float(np.finfo(dtype).max)
    return where(isinf(bias), narrow, clip(narrow, -largest, largest))


def require_lengths(*sizes: Any) -> None:
    if any(isinstance(size, Dim) and size._is_abstract for size in sizes):
        raise TypeError(
            "under jax.jit or torch.compile only sizes are known, and so not the number of pairs; "
            "there ragged attention returns no weights, and a mask or bias is of keys or of queries"
        )


def as_slopes(slopes: Any, q: Any) -> Array | None:
    if slopes is None:
        return None
    slopes, values = unwrap(slopes, "alibi_slopes", "cpu")
    require_real(values.dtype, "alibi_slopes")
    items, _, heads, _ = q.shape
    if slopes is not values or values.shape not in ((heads,), (1, heads), (items, heads)):
        raise ValueError(
            f"alibi_slopes must have shape ({heads},) or ({items}, {heads}), not {slopes.shape}"
        )
    if is_cupy(values):
        require_same_device(values_of(q), "q", values, "alibi_slopes")
    values = move(cast(values, wide_dtype(q.dtype)), device_of(values_of(q)))
    return fitted(values, (items, heads))


def as_softcap(softcap: float | None) -> float:
    if softcap is not None and not 0 < float(softcap) < math.inf:
        raise ValueError(f"softcap must be finite and above 0, or None, not {softcap}")
    return 0.0 if softcap is None else float(softcap)


def as_dropout(dropout: float, seed: Any, q: Any) -> tuple[Array | None, dict[str, Any]]:
    if dropout and seed is None:
        raise ValueError("dropout needs a seed; give each layer, and each step, its own")
    return dropout_arguments(dropout, "dropout", seed if dropout else 0, values_of(q))
