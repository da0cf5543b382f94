"""The names that expressions may use beside their operands, for what takes more than a line."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch.nn import functional

import ragged
import ragged.interop


def backward(function: Callable[..., Any], grad: Any, *inputs: Any) -> Any:
    inputs = tuple(a.detach().requires_grad_() for a in inputs)
    result = function(*inputs)
    grads = torch.autograd.grad(result, inputs, torch.as_tensor(grad, dtype=result.dtype))
    return grads if len(grads) > 1 else grads[0]


def attention(q: Any, k: Any, v: Any, **options: Any) -> Any:
    heads_first = (a.transpose(0, 1)[None] for a in (q, k, v))
    return functional.scaled_dot_product_attention(*heads_first, **options)[0].transpose(0, 1)


@functools.cache
def neighbors(length: int, size: int) -> Any:
    places = torch.arange(length)
    start = (places - size // 2).clamp(0, max(length - size, 0))[:, None]
    return (start <= places) & (places < start + size)


def merged(out: Any, other: Any, lse: Any, other_lse: Any) -> Any:
    share = torch.sigmoid(other_lse - lse)[..., None]
    return torch.lerp(out, other, share), torch.logaddexp(lse, other_lse)


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def padded_by_mask(values: Any, lengths: Any) -> Any:
    mask = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(mask.shape + values.shape[1:], values.dtype)
    padded[mask] = values
    return padded


def gathered(values: Any, starts: Any, lengths: Any) -> Any:
    ends = np.cumsum(lengths)
    return values.take(np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1]), 0)


def built(builder: Any, items: list[Any]) -> Any:
    for item in items:
        builder.append(item)
    return builder.array


def recurrence(a: Any, b: Any, offsets: Any) -> Any:
    if a.itemsize == 2:
        raise TypeError("Numba has no halves")
    if a.ndim == 1:
        return _scalar_recurrence(a, b, offsets)
    return _row_recurrence(a, b, offsets)


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _scalar_recurrence(a: Any, b: Any, offsets: Any) -> Any:
    out = np.empty_like(b)
    for item in range(len(offsets) - 1):
        state = out[offsets[item]] = b[offsets[item]]
        for row in range(offsets[item] + 1, offsets[item + 1]):
            state = out[row] = a[row] * state + b[row]
    return out


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _row_recurrence(a: Any, b: Any, offsets: Any) -> Any:
    out = b.copy()
    for item in range(len(offsets) - 1):
        for row in range(offsets[item] + 1, offsets[item + 1]):
            for column in range(b.shape[1]):
                out[row, column] += a[row, column] * out[row - 1, column]
    return out


_FUNCTIONS = (
    backward, attention, neighbors, merged, rotated, padded_by_mask, gathered, built, recurrence,
)  # fmt: skip
NAMES = {
    "rg": ragged, "np": np, "torch": torch, "F": functional, "chain": itertools.chain,
    "pairwise": itertools.pairwise, "pad_sequence": torch.nn.utils.rnn.pad_sequence,
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    **{f.__name__: f for f in _FUNCTIONS},
}  # fmt: skip
