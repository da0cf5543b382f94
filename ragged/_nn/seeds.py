"""Dropout's probability and seed, as kernels take them."""

from typing import Any

from ragged._buffers.devices import device_guard, is_cupy, require_same_device
from ragged._buffers.inputs import as_int
from ragged._core.operands import is_traced, primal
from ragged.kernels.interface import Array


def dropout_arguments(
    p: float, name: str, seed: Any, beside: Array
) -> tuple[Array | None, dict[str, Any]]:
    """The seed as a kernel's input, or None, and the kernel's options.

    A seed that is traced or on a GPU becomes the input, since reading it would wait.
    """
    if not 0 <= (p := float(p)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {p}")
    options = {"threshold": round(p * 2**32), "scale": 1 / (1 - p) if p < 1 else 0.0, "seed": 0}
    if is_traced(seed := primal(seed)) or is_cupy(seed):
        if seed.dtype.kind not in "iu" or seed.ndim:
            raise TypeError(f"seed must be an integer, not {seed.dtype} of shape {seed.shape}")
        require_same_device(beside, "the values", seed, "seed")
        with device_guard(seed):
            return seed.reshape(1), options
    if (seed := as_int(seed, "seed", 0)) >= 2**64:
        raise ValueError(f"seed must be less than 2**64, not {seed}")
    return None, options | {"seed": seed}
