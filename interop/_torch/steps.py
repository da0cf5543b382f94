"""Run a step of a `Plan` on tensors, through NumPy's or CuPy's views of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ragged._buffers.devices import host_kernels
from ragged._primitives.base import Primitive
from ragged.interop._bridge.plan import Plan
from ragged.interop._torch import memory
from ragged.interop._torch.memory import HOST, adopt_result, brief_view, bytes_from
from ragged.kernels.host_memory import POOLED_SIZE

_BASE = 64  # Any small address but 0, which NumPy would take for no buffer at all.


def in_this_stream(step: Callable[..., Sequence[Any]], *arrays: Any) -> tuple[Any, ...]:
    """Arguments that are no tensors pass as they are."""
    views = [brief_view(a) if isinstance(a, torch.Tensor) else a for a in arrays]
    return tuple(map(adopt_result, step(*views)))


def in_torchs_stream(step: Callable[..., Sequence[Any]], *arrays: Any) -> tuple[Any, ...]:
    with memory.torch_stream(memory.device_of(next(filter(torch.is_tensor, arrays)))):
        return in_this_stream(step, *arrays)


def planned_forward(plan: Plan, inputs: Sequence[Any]) -> Callable[..., tuple[Any, ...]]:
    """The forward step for any inputs like these, in `torch_stream`. The plain ones are packed."""
    operation, options = plan.operation, plan.options
    general = functools.partial(in_this_stream, functools.partial(operation.compute, **options))
    tensors = [
        (place, spec.shape, spec.dtype, spec.itemsize)
        for place, (a, spec) in enumerate(zip(inputs, plan.arrays, strict=False))
        if isinstance(a, torch.Tensor)
    ]
    if (
        type(operation).compute is not Primitive.compute
        or any(memory.device_of(inputs[place]) != "cpu" for place, *_ in tensors)
        or any(spec.dtype.kind == "c" for spec in plan.arrays if spec is not None)
        or not all(out.ndim and 0 < out.size * out.itemsize < POOLED_SIZE for out in plan.outputs)
    ):
        return general
    known = [
        spec if torch.is_tensor(a) else a for a, spec in zip(inputs, plan.arrays, strict=False)
    ]
    forward = operation.prepared(host_kernels(), *known, *plan.outputs, **options)
    outputs = [(spec.shape, spec.dtype, memory.torch_dtype(spec.dtype)) for spec in plan.outputs]

    def on_small_host_tensors(*given: Any) -> tuple[Any, ...]:
        """`Primitive.compute`, with all that the plan knows left out."""
        arrays, buffer = list(given), bytes_from(_BASE)
        made: list[Any] = []
        buffer.owner = given, made
        for place, shape, dtype, itemsize in tensors:
            address = (tensor := given[place]).data_ptr()
            if not address or address % itemsize or not tensor.is_contiguous() or tensor.is_neg():
                return general(*given)
            arrays[place] = np.ndarray(shape, dtype, buffer, address - _BASE)
        for shape, dtype, theirs in outputs:  # Torch aligns them as `host_memory` would.
            made.append(tensor := torch.empty(*shape, dtype=theirs, device=HOST))
            arrays.append(np.ndarray(shape, dtype, buffer, tensor.data_ptr() - _BASE))
        forward(*arrays)
        return tuple(made)

    return on_small_host_tensors
