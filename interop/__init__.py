"""Hand-off between ragged arrays and other libraries, none of which is imported until used."""

from ragged.interop import transformers as transformers
from ragged.interop._bridge.hand_off import cu_seqlens, to_cupy, to_jax, to_numpy, to_torch
from ragged.interop._jax.buckets import pad_to_bucket
from ragged.interop._lists.arrow import from_arrow, to_arrow
from ragged.interop._lists.awkward import from_awkward, to_awkward
from ragged.interop._torch.collate import collate
from ragged.interop._torch.collectives import all_gather, all_to_all
from ragged.interop._torch.nested import from_nested, to_nested
from ragged.interop._torch.sampler import BatchSampler

__all__ = [
    "BatchSampler", "all_gather", "all_to_all", "collate", "cu_seqlens", "from_arrow",
    "from_awkward", "from_nested", "pad_to_bucket", "to_arrow", "to_awkward", "to_cupy", "to_jax",
    "to_nested", "to_numpy", "to_torch",
]  # fmt: skip
