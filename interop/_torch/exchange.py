"""An all-to-all of a tensor's rows, whose reverse sends the gradients back."""

import math
from typing import Any

import torch


class Exchange(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, values: Any, sent: list[int], received: list[int], group: Any) -> Any:
        ctx.back = received, sent, group
        out = values.new_empty((sum(received), *values.shape[1:]))
        row = math.prod(values.shape[1:]) * values.element_size()
        # As bytes, since no backend takes every dtype.
        target, source = (_bytes(a) for a in (out, values.resolve_conj().contiguous()))
        counts = ([rows * row for rows in each] for each in (received, sent))
        torch.distributed.all_to_all_single(target, source, *counts, group=group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return Exchange.apply(grad, *ctx.back), None, None, None


def _bytes(a: Any) -> Any:
    return a.as_strided((a.numel(),), (1,)).view(torch.uint8)
