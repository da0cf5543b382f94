"""The fused attention kernels of torch, cuDNN and flash-attention, as GPU peers.

A window is flash-attention's: -1 leaves a side open, so (-1, 0) is causal. What depends on the
lengths alone is made beforehand and not timed.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from benchmarks.gpu.protocol import Unavailable
from benchmarks.harness import Contender, Entries
from benchmarks.peers import torch_peers
from ragged import RaggedArray
from tests import gpusim

Window: TypeAlias = tuple[int, int]
# Takes q, k and v as packed tensors, then the offsets of q and k, and then their longest lengths.
Varlen: TypeAlias = Callable[..., Any]

FULL, CAUSAL = (-1, -1), (-1, 0)
FLASH_MODULES = {"FlashAttention-2": "flash_attn", "FlashAttention-3": "flash_attn_interface"}
# Torch's words if it cannot build a plan, and if SDPA may use no other back end.
_REFUSALS = ("cuDNN Frontend error", "No available kernel")


def capability() -> int:
    """The GPU's major version, as torch sees it."""
    import torch

    if gpusim.installed():  # The rehearsal has a stand-in for every kernel.
        return 9
    if not torch.cuda.is_available():
        raise Unavailable("needs torch with CUDA")
    return int(torch.cuda.get_device_capability()[0])


def cuts(q: RaggedArray, k: RaggedArray) -> tuple[Any, ...]:
    """The arguments of a `Varlen` that follow v."""
    offsets = (torch_peers.tensor(x.offsets.astype(np.int32)) for x in (q, k))
    return *offsets, q.max_length, k.max_length


def varlen_attn(window: Window, **options: Any) -> Varlen:
    """FlashAttention-2, as torch ships it."""
    from torch.nn.attention import varlen

    return partial(varlen.varlen_attn, window_size=window, **options)


def flash_attention(module: str, window: Window, **options: Any) -> Varlen:
    function = importlib.import_module(module).flash_attn_varlen_func
    if module == "flash_attn_interface" and capability() != 9:
        raise Unavailable("needs a Hopper")
    causal = window[1] == 0
    options = {n: torch_peers.tensor(a) if hasattr(a, "shape") else a for n, a in options.items()}

    def attend(*arguments: Any) -> Any:
        found = function(*arguments, causal=causal, window_size=window, **options)
        return found[0] if isinstance(found, tuple) else found  # Some versions of 3 add the lse.

    return attend


def cudnn_ragged(causal: bool) -> Varlen:
    """What SDPA runs on nested tensors if cuDNN is its back end, without their Python."""
    import torch

    if capability() not in (9, 10):
        raise Unavailable("torch offers it only on sm_90 and sm_100")

    def attend(q: Any, k: Any, v: Any, *lengths: Any) -> Any:
        forward, wants_lse = torch.ops.aten._cudnn_attention_forward, q.requires_grad
        return forward(q, k, v, None, *lengths, wants_lse, is_causal=causal)[0]

    return attend


def cudnn_padded(qkv: Sequence[RaggedArray], causal: bool) -> Contender:
    from torch.nn import attention

    if capability() < 8:
        raise Unavailable("needs sm_80 or later")
    padded = torch_peers.sdpa_padded(qkv[0], qkv[1], qkv[2], causal)

    def call() -> Any:
        with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
            return padded.call()

    return Contender(call, padded.comparable)


def if_cudnn_can(prepare: Callable[[], Contender]) -> Contender:
    """Which heads and masks cuDNN has kernels for depends on its version, and shows at a call."""
    try:
        contender = prepare()
        contender.call()
    except RuntimeError as error:
        if not str(error).startswith(_REFUSALS):
            raise
        raise Unavailable(str(error).partition("\n")[0]) from None
    return contender


def packed(
    kernel: Callable[[], Varlen], qkv: Sequence[RaggedArray], grad: Any, backward_only: bool = False
) -> Contender:
    attend, lengths = kernel(), cuts(*qkv[:2])
    return torch_peers.applied(lambda *three: attend(*three, *lengths), qkv, grad, backward_only)


def flash_entries(
    window: Window, qkv: Sequence[RaggedArray], grad: Any, backward_only: bool = False
) -> Entries:
    """Torch's build of flash-attention, and the two packages."""
    kernels = {"varlen_attn": partial(varlen_attn, window)}
    kernels |= {name: partial(flash_attention, at, window) for name, at in FLASH_MODULES.items()}
    return {name: partial(packed, each, qkv, grad, backward_only) for name, each in kernels.items()}
