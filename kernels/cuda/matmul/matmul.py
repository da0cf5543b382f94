"""The launcher for `matmul.cu`. It hands the products that suit wgmma to `sm90/`."""

from ragged.kernels.cuda.common.launch import Kernel, architecture, ceil_div
from ragged.kernels.cuda.matmul import split_k
from ragged.kernels.cuda.matmul.sm90 import matmul as sm90
from ragged.kernels.cuda.matmul.tiling import SHORTEST_SPLIT, choose
from ragged.kernels.interface import Array, Matrices
from ragged.kernels.matrices import Product, describe, split_bits

# Enough blocks that the last ones to start, or the longest, leave the device idle only briefly.
_MOST_SPLITS = 2048

_grouped_gemm = Kernel("matmul/matmul.cu", "grouped_gemm")


def grouped_matmul(
    a: Matrices, b: Matrices, out: Matrices, m: Array | int, k: Array | int, n: Array | int, *,
    groups: int, totals: tuple[int, int, int],
) -> None:  # fmt: skip
    if not (groups and out.values.size):
        return
    product = describe(a, b, out, (m, k, n), totals)
    if (tiles := sm90.tiles_for(product, groups)) and sm90.supports(product, groups):
        sm90.multiply(product, groups, tiles)
    else:
        _multiply(product, groups)


def _multiply(product: Product, groups: int) -> None:
    a, b, out, m, k, n = product
    heads = out.values.shape[1]
    variant = choose(product, groups, architecture(out.values.data.device_id))
    tiles = heads
    for side, tile in ((m, variant.rows), (n, variant.columns)):
        tiles *= 1 if side.is_ragged else ceil_div(side.size, tile)

    bits, partials, mostly_empty = 0, None, False
    if product.is_dense:
        bits = split_bits(k, tiles, shortest=SHORTEST_SPLIT, units=_MOST_SPLITS)
        splits = max(ceil_div(k.size, 1 << bits), 1)
        numbers = (k.total >> bits) + groups if k.is_ragged else groups * splits
        partials = split_k.partial_sums(product, bits)
    else:
        elements, numbers = _ragged_numbers(product, groups, variant.rows, variant.columns)
        numbers, mostly_empty = min(elements, numbers), elements < numbers

    _grouped_gemm(
        variant.defines, numbers * tiles, variant.threads,
        out.values, partials, a.values, b.values, out.starts, a.starts, b.starts,
        *out.strides, *a.strides, *b.strides,
        m.offsets, m.size, k.offsets, k.size, n.offsets, n.size,
        groups, heads, bits, int(mostly_empty), shared=variant.shared,
    )  # fmt: skip
    # For a ragged k, even if none is split: the launches must not depend on the batch.
    if partials is not None or (product.is_dense and k.is_ragged):
        split_k.add_up(product, partials, groups, tiles, bits)


def _ragged_numbers(product: Product, groups: int, rows: int, columns: int) -> tuple[int, int]:
    """How many numbers task.cuh gives out: by element, and by tile."""
    m, n = product.m, product.n
    if m.is_ragged and n.is_ragged:
        area = len(product.out.values)
        margins = m.total * (columns - 1) + n.total * (rows - 1)
        return area, (area + margins + groups * (rows - 1) * (columns - 1)) // (rows * columns)
    total, tile = (m.total, rows) if m.is_ragged else (n.total, columns)
    return total, total // tile + groups
