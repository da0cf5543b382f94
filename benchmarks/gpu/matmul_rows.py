"""The GPU benchmark's rows for grouped products."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import ragged
from benchmarks.gpu import array_peers, goals
from benchmarks.gpu.rows import Rows, Setup, lengths_of, ours, random_array, random_values, size
from benchmarks.harness import OURS, Entries
from benchmarks.peers import torch_peers as peers

# A layer of a mixture of experts, and its gradients by the rows and by the weights.
EXPERT_FORMS = ("x @ w", "grad @ w.mT", "x.mT @ grad")


def _product(form: str, head: int, dtype: Any) -> Setup:
    lengths, heads = lengths_of(256, 128), size(8, 2)
    x, y = (random_array(lengths, (heads, head), dtype, seed).swapaxes(1, 2) for seed in (0, 1))
    match form:
        case "x @ w":
            a, b = x, random_values((len(x), heads, head, head), dtype)
        case "x.mT @ y":
            a, b = x.mT, y
        case "x @ y.mT":
            a, b = x, y.mT
        case _:
            a, b = x @ y.mT, y
    entries: Entries = {
        OURS: ours(ragged.matmul, a, b),
        "torch loop": partial(peers.loop_matmul, a, b),
        "padded": partial(peers.padded_matmul, a, b),
    }
    products = lengths * (head if form in ("x @ w", "x.mT @ y") else lengths)
    return Setup(entries, 2e-3, flops=2 * int(products.sum()) * heads * head)


def expert_operands(form: str, experts: int, mean: int) -> tuple[Any, Any, int]:
    """The two operands, and the operations of their product."""
    lengths, side = lengths_of(experts, mean), size(2048, 64)
    x = random_array(lengths, (side,), ml_dtypes.bfloat16)
    flops = 2 * len(x.values) * side**2
    if form == "x.mT @ grad":
        return x.mT, random_array(lengths, (side,), x.dtype, 1), flops
    w = random_values((len(x), side, side), x.dtype, 1)
    return x, w if form == "x @ w" else w.swapaxes(1, 2), flops


def _experts(form: str, experts: int, mean: int) -> Setup:
    a, b, flops = expert_operands(form, experts, mean)
    entries: Entries = {
        OURS: ours(ragged.matmul, a, b),
        goals.EXPERTS.rival: partial(array_peers.grouped_mm, a, b),
        "torch loop": partial(peers.loop_matmul, a, b),
    }
    return Setup(entries, 1e-2, flops=flops, goal=goals.EXPERTS)


def expert_title(form: str, experts: int, mean: int) -> str:
    return f"{form}, {experts} experts of 2,048 x 2,048 with mean {mean:,}, bfloat16"


def matmul() -> Rows:
    for experts, mean in [(8, 4096), (64, 1024)]:
        for form in EXPERT_FORMS:
            yield expert_title(form, experts, mean), partial(_experts, form, experts, mean)
    for head, dtype in [(64, np.float16), (256, np.float16), (64, np.float32)]:
        for form in ("x @ w", "x.mT @ y", "x @ y.mT", "scores @ y"):
            title = f"{form}, 256 items of mean 128, 8 heads of {head}, {np.dtype(dtype)}"
            yield title, partial(_product, form, head, dtype)
