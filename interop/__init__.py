"""Hand-off between ragged arrays and other libraries, none of which is imported until used."""

from ragged.interop._arrow import from_arrow, to_arrow
from ragged.interop._awkward import from_awkward, to_awkward
from ragged.interop._libraries import cu_seqlens, to_cupy, to_jax, to_numpy, to_torch

__all__ = [
    "cu_seqlens", "from_arrow", "from_awkward", "to_arrow", "to_awkward", "to_cupy", "to_jax",
    "to_numpy", "to_torch",
]  # fmt: skip
