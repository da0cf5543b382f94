"""The partial sums of split-K, and the launcher for `split_k.cu`."""

import numpy as np

from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines, empty
from ragged.kernels.interface import Array
from ragged.kernels.matrices import Product, partial_slots

_THREADS = 256

_split_k_reduce = Kernel("matmul/split_k.cu", "split_k_reduce")


def partial_sums(product: Product, bits: int) -> Array | None:
    """Room for them, or None if no group can be longer than a split."""
    out, slots = product.out.values, partial_slots(product.k, bits)
    if not slots:
        return None
    dtype = np.dtype(np.float32) if out.itemsize == 2 else out.dtype
    return empty((slots, out.shape[1], product.m.size, product.n.size), dtype, out)


def add_up(product: Product, partials: Array | None, groups: int, tiles: int, bits: int) -> None:
    """Writes the results of the groups that were split, with `tiles` blocks for each split."""
    _, _, out, m, k, n = product
    variant = defines(T=c_type(out.values.dtype), K_RAGGED=k.is_ragged, THREADS=_THREADS)
    _split_k_reduce(
        variant, ceil_div(k.total, 1 << bits) * tiles, _THREADS,
        out.values, partials, out.starts, *out.strides,
        m.size, k.offsets, k.size, n.size, groups, out.values.shape[1], tiles, bits,
    )  # fmt: skip
