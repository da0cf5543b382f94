"""The worker for benchmarks on the simulator, with a stand-in for whatever needs a real GPU.

The rows' own code is that which runs on hardware. Peers get CPU tensors.
"""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.gpu import protocol
from tests import gpusim


class _Generator:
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
        if a.dtype is torch.bfloat16:
            return as_cupy(a.view(torch.int16)).view(ml_dtypes.bfloat16)
        return cupy.asarray(np.from_dlpack(a))

    def as_torch(a: Any, **options: Any) -> Any:
        if not isinstance(a, cupy.ndarray):
            return to_torch(a, **options)
        if a.dtype == ml_dtypes.bfloat16:
            return to_torch(a.get().view(np.int16)).view(torch.bfloat16)
        return to_torch(a.get())

    cupy.from_dlpack, torch.from_dlpack = as_cupy, as_torch


def _attend_on_the_cpu() -> None:
    """There torch has no `varlen_attn`, no causal nested attention and no gradient of flex."""
    import torch
    from torch.nn.attention import flex_attention, varlen

    signature = inspect.signature(varlen.varlen_attn)
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def packed(qkv: Sequence[Any], cuts: Sequence[Any], window: tuple[int, int]) -> Any:
        q, k, _ = qkv
        left, right = (side if side >= 0 else len(k) for side in window)
        seen = torch.zeros(len(q), len(k), dtype=torch.bool)
        for rows, keys in zip(*(itertools.pairwise(a.tolist()) for a in cuts), strict=True):
            item = seen[slice(*rows), slice(*keys)].fill_(True)
            shift = item.shape[1] - item.shape[0]
            item.copy_(item.tril(shift + right).triu(shift - left))
        return sdpa(*(a.transpose(0, 1) for a in qkv), seen).transpose(0, 1)

    def varlen_attn(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).args
        return packed(given[:3], given[3:5], options["window_size"])

    def maybe_nested(*qkv: Any, **options: Any) -> Any:
        if not (qkv[0].is_nested and options.get("is_causal")):
            return sdpa(*qkv, **options)
        offsets = qkv[0].offsets()
        out = packed([a.transpose(1, 2).values() for a in qkv], [offsets] * 2, (-1, 0))
        return torch.nested.nested_tensor_from_jagged(out, offsets).transpose(1, 2)

    varlen.varlen_attn, torch.nn.functional.scaled_dot_product_attention = varlen_attn, maybe_nested
    flex_attention._validate_device = lambda *_: None
    # Inductor would spend minutes in the C++ compiler.
    torch.compiler.set_stance(force_backend="aot_eager")


def main() -> None:
    connection = protocol.connect()
    gpusim.install()
    import cupy

    from benchmarks.gpu import timing

    cupy.random.default_rng = _Generator
    _cross_through_the_host()
    _attend_on_the_cpu()
    timing.serve(connection)


if __name__ == "__main__":
    main()
