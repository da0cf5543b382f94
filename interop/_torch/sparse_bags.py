"""A short cut for the usual `embedding_bag(..., sparse=True)` on the CPU.

Such a step touches so few rows that the bridge's general way would take longer than its kernels.
Any other call, and any that must fail, goes the general way, to `lookups.sparse_bag`.
"""

from typing import Any

import numpy as np
import torch

from ragged._buffers.devices import kernels_for_type
from ragged._core.array import RaggedArray
from ragged._primitives.base import packed
from ragged.interop._torch import internals
from ragged.interop._torch.autograd import run_backward_step
from ragged.interop._torch.memory import PLAIN_TENSORS, adopt_result, brief_view
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array


def try_short_cut(
    table: Any = None, index: Any = None, mode: Any = "sum", weights: Any = None, *others: Any,
    sparse: Any, **options: Any,
) -> Any:  # fmt: skip
    """The result, or None."""
    if sparse is not True or weights is not None or others or options:
        return None
    if type(index) is not RaggedArray or index._layout is None or mode not in ("sum", "mean"):
        return None
    if not (
        _is_plain(table, 2, torch.float32) and _is_plain(index._values, 1, torch.int64, torch.int32)
    ):
        return None
    if index.ndim != 2 or index._dim._source is not None:
        return None
    ids, offsets = brief_view(index._values).astype(np.int64), index._dim.offsets
    if not 0 < len(ids) == offsets[-1] or ids.view(np.uint64).max() >= table.shape[0]:
        return None
    return _apply(table, (ids, offsets, mode))


def _is_plain(a: Any, ndim: int, *dtypes: Any) -> bool:
    if type(a) not in PLAIN_TENSORS or a.is_nested or not internals.has_storage(a):
        return False
    return bool(a.is_cpu and a.ndim == ndim and a.dtype in dtypes)


class _SparseBags(torch.autograd.Function):  # type: ignore[misc]
    """The ids are a private copy, so nothing need watch for writes to them."""

    @staticmethod
    def forward(ctx: Any, table: Any, bags: tuple[Array, Array, Any]) -> Any:
        ctx.bags, ctx.shape = bags, table.shape
        (ids, offsets, mode), rows = bags, packed(brief_view(table))
        out = allocate((len(offsets) - 1, rows.shape[1]), rows.dtype)
        kernels_for_type(np.ndarray).embedding_bag(rows, ids, None, offsets, out, mode=mode)
        return adopt_result(out)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, None]:
        ids, offsets, mode = ctx.bags

        def step(grad: Array) -> tuple[Array, Array]:
            if mode == "mean":
                with np.errstate(all="ignore"):
                    grad = grad / np.diff(offsets).astype(grad.dtype)[:, None]
            terms = allocate((len(ids), grad.shape[1]), grad.dtype)
            kernels_for_type(np.ndarray).copy_runs(packed(grad), offsets, None, 0, terms)
            return ids[None].copy(), terms

        made = run_backward_step(step, grad)
        return torch.sparse_coo_tensor(*made, ctx.shape, device="cpu", check_invariants=False), None


_apply = internals.bare_apply(_SparseBags)
