"""The worker for benchmarks on the simulator, with a stand-in for whatever needs a real GPU.

The rows' own code is that which runs on hardware. Peers get CPU tensors.
"""

import contextlib
import inspect
import math
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.gpu import protocol
from benchmarks.gpu.attention_peers import FLASH_MODULES
from tests import gpusim


class Generator:
    """CuPy's is precompiled, so the simulator cannot run it."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Any:
        import cupy

        return lambda *args, **options: cupy.asarray(getattr(self._rng, name)(*args, **options))


def _cross_through_the_host() -> None:
    """By bits, since NumPy's DLPack has no bfloat16."""
    import cupy
    import ml_dtypes
    import torch

    to_cupy, to_torch = cupy.from_dlpack, torch.from_dlpack

    def as_cupy(a: Any, **options: Any) -> Any:
        if isinstance(a, cupy.ndarray):
            return to_cupy(a, **options)
        if isinstance(a, torch.Tensor) and a.dtype is torch.bfloat16:
            return as_cupy(a.view(torch.int16)).view(ml_dtypes.bfloat16)
        return cupy.asarray(np.from_dlpack(a))

    def as_torch(a: Any, **options: Any) -> Any:
        if not isinstance(a, cupy.ndarray):
            return to_torch(a, **options)
        if a.dtype == ml_dtypes.bfloat16:
            return to_torch(a.get().view(np.int16)).view(torch.bfloat16)
        return to_torch(a.get())

    cupy.from_dlpack, torch.from_dlpack = as_cupy, as_torch


def _packed(
    qkv: Sequence[Any],
    cuts: Sequence[Any],
    window: tuple[int, int],
    softcap: float = 0,
    alibi_slopes: Any = None,
) -> Any:
    """Attention with flash-attention's arguments, as one masked product in float32."""
    import torch

    q, k, v = (a.float().transpose(0, 1) for a in qkv)
    k, v = (a.repeat_interleave(len(q) // len(a), 0) for a in (k, v))
    scores = q @ k.mT * q.shape[2] ** -0.5
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    # For each row, its item, and its distance from that item's end.
    (q_item, q_left), (k_item, k_left) = (
        (item := torch.repeat_interleave(at.diff()), at[item + 1] - torch.arange(at[-1]))
        for at in cuts
    )
    back = k_left - q_left[:, None]
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * back.abs()
    left, right = (side if side >= 0 else math.inf for side in window)
    seen = (q_item[:, None] == k_item) & (back <= left) & (-back <= right)
    return (scores.where(seen, -math.inf).softmax(2) @ v).transpose(0, 1).to(qkv[0].dtype)


def _flash_attention(
    *args: Any, causal: bool, window_size: tuple[int, int], num_splits: int = 1, **options: Any
) -> Any:
    return _packed(args[:3], args[3:5], (window_size[0], 0) if causal else window_size, **options)


def _paged(q: Any, pools: Sequence[Any], pages: Sequence[Any], lengths: Any) -> Any:
    """q is (B, Lq, H, D), and `pages` has each item's page numbers."""
    import torch

    k, v = (
        torch.cat([pool[own].flatten(0, 1)[:n] for own, n in zip(pages, lengths, strict=True)])
        for pool in pools
    )
    cuts = torch.arange(len(q) + 1) * q.shape[1], torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    return _packed([q.flatten(0, 1), k, v], cuts, (-1, 0))


def _flash_with_cache(
    q: Any, *pools: Any, cache_seqlens: Any, page_table: Any, causal: bool, num_splits: int
) -> Any:
    return _paged(q, pools, page_table, cache_seqlens)


class _FlashInferWrapper:
    def __init__(self, workspace: Any, kv_layout: str, use_tensor_cores: bool) -> None:
        pass

    def plan(
        self, indptr: Any, indices: Any, last_page_len: Any, num_qo_heads: int, num_kv_heads: int,
        head_dim: int, page_size: int, q_data_type: Any,
    ) -> None:  # fmt: skip
        self._pages = indices.split(indptr.diff().tolist())
        self._lengths = (indptr.diff() - 1) * page_size + last_page_len

    def run(self, q: Any, pools: Sequence[Any]) -> Any:
        return _paged(q[:, None], pools, self._pages, self._lengths)


def _cudnn(*args: Any, is_causal: bool) -> Any:
    return [_packed(args[:3], args[4:6], (-1, 0 if is_causal else -1))]


def _attend_on_the_cpu() -> None:
    """There we have no flash-attention, FlashInfer or cuDNN, and torch has no causal nested
    attention and no gradient of flex."""
    import torch
    from torch.nn import attention
    from torch.nn.attention import flex_attention, varlen

    signature = inspect.signature(varlen.varlen_attn)
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def varlen_attn(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).args
        return _packed(given[:3], given[3:5], options["window_size"])

    def maybe_nested(*qkv: Any, **options: Any) -> Any:
        if not (qkv[0].is_nested and options.get("is_causal")):
            return sdpa(*qkv, **options)
        offsets = qkv[0].offsets()
        out = _packed([a.transpose(1, 2).values() for a in qkv], [offsets] * 2, (-1, 0))
        return torch.nested.nested_tensor_from_jagged(out, offsets).transpose(1, 2)

    for name in FLASH_MODULES.values():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(flash_attn_varlen_func=_flash_attention)
    vars(sys.modules["flash_attn_interface"]).update(flash_attn_with_kvcache=_flash_with_cache)
    sys.modules["flashinfer"] = types.ModuleType("flashinfer")
    vars(sys.modules["flashinfer"]).update(BatchDecodeWithPagedKVCacheWrapper=_FlashInferWrapper)
    torch.ops.aten._cudnn_attention_forward = _cudnn
    attention.sdpa_kernel = contextlib.nullcontext
    varlen.varlen_attn, torch.nn.functional.scaled_dot_product_attention = varlen_attn, maybe_nested
    flex_attention._validate_device = lambda *_: None
    # Inductor would spend minutes in the C++ compiler.
    torch.compiler.set_stance(force_backend="aot_eager")


def main() -> None:
    connection = protocol.connect()
    gpusim.install()
    import cupy

    from benchmarks.gpu import timing

    cupy.random.default_rng = Generator
    _cross_through_the_host()
    _attend_on_the_cpu()
    timing.serve(connection)


if __name__ == "__main__":
    main()
