"""The fused kernels of `ragged.nn`, which take rows as they come and know nothing of items."""

import math

from ..interface import Array
from .codegen import SCALAR, Pointer, Vector
from .compiler import Flag, Kernel, memory_of
from .elementary import logistic_tail, normal_tail
from .folds import STRIP, Fold, fold_run
from .launch import launch, share
from .staging import staged
from .target import LANES
from .vectors import fma, load_upto, splat, sqrt, store_upto, where

# GELU's polynomials are long chains of dependent steps, so several vectors go through together.
GELU_LANES = 2 * LANES


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, *, eps: float
) -> None:
    if out.size == 0:
        return
    memory = memory_of(x.dtype)
    folds = (
        Fold("deviation", "sum", memory.computed),
        Fold("squared_deviation", "sum", memory.computed),
    )
    launch(
        _layer_norm.variant(*folds, memory, memory, memory, memory),
        2 * out.nbytes,
        *(*folds, x, *x.shape, eps),
        *(x if weight is None else weight, weight is not None),
        *(x if bias is None else bias, bias is not None, out),
    )


@Kernel
def _layer_norm(
    deviations: Fold, squares: Fold, x: Pointer, rows: int, features: int, eps: float,
    weight: Pointer, weighted: bool, bias: Pointer, biased: bool, out: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share(rows, part, parts)
    per_feature = 1 / features
    for row in range(first, stop):
        source, target = x + row * features, out + row * features
        available = (stop - row) * features
        center = splat(fold_run(deviations, source, features, available, 0) / features, x, SCALAR)
        spread = fold_run(squares, source, features, available, center) * per_feature
        # The mean is `center + shift`: where it is large, one float cannot hold enough of it.
        shift = 0.0
        if center * center > spread:
            shift = fold_run(deviations, source, features, available, center) * per_feature
        scale = 1 / sqrt(splat(max(spread - shift * shift, 0.0) + eps, x, SCALAR))
        offset = scale * -shift
        for column in range(0, features, STRIP):
            left = features - column
            y = fma(load_upto(source + column, available - column, STRIP) - center, scale, offset)
            if weighted:
                y *= load_upto(weight + column, left, STRIP)
            if biased:
                y += load_upto(bias + column, left, STRIP)
            # Lanes past the last feature spill into the next row, which is written afterwards.
            store_upto(target + column, y, available - column)
    return 0


def gelu(x: Array, out: Array, *, approximate: bool) -> None:
    memory = memory_of(x.dtype)
    launch(_gelu.variant(approximate, memory, memory), 8 * x.size, approximate, x, x.size, out)


@staged
def _gelu_of(approximate: bool, x: Vector) -> Vector:
    """x times a distribution function. Working from its tail avoids the cancellation in 1 + erf."""
    size = x.intrinsic("fabs")
    if approximate:  # (1 + tanh(u)) / 2 is the logistic function of 2u.
        slope = 2 * math.sqrt(2 / math.pi)
        tail = logistic_tail(size * fma(size * size, 0.044715 * slope, slope))
    else:
        tail = normal_tail(size)
    return x * where(x < 0, tail, 1 - tail)


@Kernel
def _gelu(approximate: Flag, x: Pointer, size: int, out: Pointer, part: int, parts: int) -> int:
    first, stop = share((size + GELU_LANES - 1) // GELU_LANES, part, parts)
    for at in range(first * GELU_LANES, stop * GELU_LANES, GELU_LANES):
        result = _gelu_of(approximate, load_upto(x + at, size - at, GELU_LANES))
        store_upto(out + at, result, size - at)
    return 0
