"""Hand-off between ragged arrays and other libraries. Each is imported when first needed."""

from ragged.interop._libraries import cu_seqlens, to_cupy, to_jax, to_numpy, to_torch

__all__ = ["cu_seqlens", "to_cupy", "to_jax", "to_numpy", "to_torch"]
