"""A short cut for the usual `embedding_bag(..., sparse=True)` on the CPU.

Such a step touches so few rows that the bridge's general way would take longer than its kernels.
These evict the interpreter from the caches, so each call of Python or torch costs microseconds.
Any other call, and any that must fail, goes the general way, to `lookups.sparse_bag`.
"""

from typing import Any

import numpy as np
import torch

from ragged._buffers.devices import host_kernels
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged.interop._torch import internals
from ragged.interop._torch.memory import HOST, PLAIN_TENSORS
from ragged.kernels.host_memory import ADVISED_SIZE, allocate

_FLOATS, _INTEGERS = (torch.float32,), (torch.int64, torch.int32)


def try_short_cut(
    table: Any = None, index: Any = None, mode: Any = "sum", weights: Any = None, *others: Any,
    sparse: Any, **options: Any,
) -> Any:  # fmt: skip
    """The result, or None."""
    if sparse is not True or weights is not None or others or options:
        return None
    if type(index) is not RaggedArray or index._layout is None or mode not in ("sum", "mean"):
        return None
    given, dim = index._values, index._dim
    if len(index._shape) != 2 or dim._source is not None:
        return None
    if not (_is_plain(table, _FLOATS) and _is_plain(given, _INTEGERS)):
        return None
    if len(shape := table.shape) != 2 or given.shape != (dim._total,):
        return None
    return _apply(table, (given, dim, mode == "mean", shape))


def _is_plain(a: Any, dtypes: tuple[Any, ...]) -> bool:
    """Whether it has elements, and they lie in the host's memory as they are."""
    if type(a) not in PLAIN_TENSORS or a.is_nested or not internals.has_storage(a):
        return False
    return bool(a.is_cpu and a.dtype in dtypes and a.data_ptr() and not a.is_neg())


def _new_rows(rows: int, features: int) -> Any:
    """Torch's allocator is the cheaper to call, but our pool spares a large tensor page faults."""
    if 4 * rows * features < ADVISED_SIZE:
        return torch.empty(rows, features, dtype=torch.float32, device=HOST)
    return torch.from_numpy(allocate((rows, features), np.dtype(np.float32)))


class _SparseBags(torch.autograd.Function):  # type: ignore[misc]
    """The ids are a private copy, so nothing need watch for writes to them."""

    @staticmethod
    def forward(ctx: Any, table: Any, call: tuple[Any, Dim, bool, Any]) -> Any:
        """None if an id is out of range, which autograd passes on as it is."""
        given, dim, is_mean, shape = call
        table, given = table.contiguous(), given.contiguous()
        ids = torch.empty(1, dim._total, dtype=torch.int64, device=HOST)
        out, ctx.kept = _new_rows(dim._count, shape[1]), (ids, dim, is_mean, shape)
        is_done = host_kernels().sparse_bags(
            table.data_ptr(), shape[0], shape[1], given.data_ptr(), given.dtype is torch.int32,
            dim._host.offsets, is_mean, ids.data_ptr(), out.data_ptr(),
        )  # fmt: skip
        return out if is_done else None

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None]:
        ids, dim, is_mean, shape = ctx.kept
        if is_mean:
            grad = grad / torch.from_numpy(np.maximum(dim.lengths, 1, dtype=np.float32)[:, None])
        if torch.is_grad_enabled() or internals.is_intercepted() or not _is_plain(grad, _FLOATS):
            terms = grad[torch.from_numpy(np.repeat(np.arange(dim._count), dim.lengths))]
        else:
            grad, terms = grad.contiguous(), _new_rows(dim._total, shape[1])
            host_kernels().sparse_bag_terms(
                grad.data_ptr(), shape[1], dim._host.offsets, terms.data_ptr()
            )
        return torch.sparse_coo_tensor(ids, terms, shape, device=HOST, check_invariants=False), None


# A backward pass may run inside a compiled function, and Dynamo must not trace our kernels.
internals.never_compile_frames_of(_SparseBags.backward)
_apply = internals.bare_apply(_SparseBags)
