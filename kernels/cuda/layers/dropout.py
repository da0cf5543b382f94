"""The launcher for `dropout.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, seed_arguments
from ragged.kernels.cuda.layers.elementwise import plan_flat
from ragged.kernels.interface import Array, Seed

_dropout = Kernel("layers/dropout.cu", "dropout")


def dropout(x: Array, out: Array, *, threshold: int, scale: float, seed: Seed) -> None:
    _dropout(*plan_flat(out, x), out, x, x.size, threshold, scale, *seed_arguments(seed))
