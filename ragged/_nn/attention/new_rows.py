"""The checks of what `KVCache.append` is given. They run for each layer, so they stay quick."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_of
from ragged._buffers.dtypes import is_float
from ragged._buffers.inputs import as_dense
from ragged._buffers.tracer import Tracer
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, describe_difference, uniform
from ragged._nn.attention.page_pools import Form, on_device_of
from ragged.kernels.interface import Array

_NO_GRADIENT = (
    "a gradient follows {}, but paged keys have none; use torch.no_grad(), or detach k and v"
)


class NewRows(NamedTuple):
    k: Any  # (rows, Hkv, D), in the caller's library.
    v: Any
    forms: tuple[Form, Form]
    counts: Any  # The Dim of a ragged k, or the first two sizes of a dense one.

    @property
    def lengths(self) -> Array:
        return _as_dim(self.counts).lengths


def as_names(requests: Any) -> tuple[Hashable, ...]:
    if type(requests) is not list:
        if hasattr(requests, "tolist"):  # The elements of a tensor would hash by identity.
            requests = requests.tolist()
        if isinstance(requests, str | bytes | set | frozenset) or not hasattr(requests, "__iter__"):
            raise TypeError(f"requests must be a list with a name for each item, not {requests!r}")
    return tuple(requests)


def new_rows(k: Any, v: Any, items: int) -> NewRows:
    (k, k_form, counts), (v, v_form, v_counts) = _rows(k, "k", items), _rows(v, "v", items)
    if counts is not v_counts and counts != v_counts:
        dims = _as_dim(counts), _as_dim(v_counts)
        if dims[0] != dims[1]:
            raise ValueError(f"k and v must have equal lengths, but {describe_difference(*dims)}")
    if k_form[:3] != v_form[:3]:
        raise ValueError(
            f"k and v may differ only in their last axis, unlike {k_form} and {v_form}"
        )
    return NewRows(k, v, (k_form, v_form), counts)


def _rows(a: Any, name: str, items: int) -> tuple[Any, Form, Any]:
    if isinstance(a, RaggedArray):
        values = a.values
    else:
        a = values = a if bridge_of(a) else as_dense(a, name)
    shape = a.shape
    if len(shape) != 4 or (a is not values and (values.ndim != 3 or type(shape[1]) is not Dim)):
        raise ValueError(f"{name} must be (batch, length, heads, features), not shape {shape}")
    if shape[0] != items:
        raise ValueError(f"there are {items} requests but {name} has {shape[0]} items")
    if (bridge := bridge_of(values)) is not None and not bridge.is_writable:
        raise TypeError(
            f"a KVCache writes in place, which {bridge.name} arrays do not allow; keep pages of "
            "your own, and pass them to ragged.paged"
        )
    if bridge.is_followed(values) if bridge else type(values) is Tracer:
        raise TypeError(_NO_GRADIENT.format(name))
    if not is_float(bridge.describe(values)[0] if bridge else values.dtype):
        raise TypeError(f"{name} must be floats, not {values.dtype}")
    form = Form(bridge.place_of(values) if bridge else device_of(values), values.dtype, *shape[2:])
    if a is not values:
        return values, form, shape[1]
    with on_device_of(a):
        return a.reshape(items * shape[1], *shape[2:]), form, (items, shape[1])


def _as_dim(counts: Any) -> Dim:
    return counts if isinstance(counts, Dim) else uniform(*counts)
