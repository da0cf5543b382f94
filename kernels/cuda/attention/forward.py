"""The launcher for `forward.cu`."""

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import forward_variant, length_class_of
from ragged.kernels.cuda.common.launch import Kernel
from ragged.kernels.interface import Array

_attention = Kernel("attention/forward.cu", "attention")


def forward(problem: Problem, out: Array, lse: Array) -> None:
    rows, heads = lse.shape
    variant = forward_variant(problem.traits, length_class_of(rows, problem))
    blocks = problem.blocks(rows, variant.block_rows) * heads
    _attention(
        variant.defines, blocks, variant.threads, out, lse, problem.record, shared=variant.shared
    )
