"""The operations of `ragged._primitives.dense`, by torch's own."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ragged._buffers.dtypes import DType, check_dtype
from ragged.interop._torch import memory
from ragged.interop._torch.memory import torch_dtype

# Unlike torch's functions, these take a number on either side.
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "left_shift": operator.lshift, "right_shift": operator.rshift,
    "negative": operator.neg, "positive": operator.pos, "absolute": torch.abs,
    "invert": operator.invert, "conjugate": torch.conj_physical,
}  # fmt: skip
IN_PLACE: dict[str, Callable[..., Any]] = {
    "add": operator.iadd, "subtract": operator.isub, "multiply": operator.imul,
    "divide": operator.itruediv, "floor_divide": operator.ifloordiv, "remainder": operator.imod,
    "power": operator.ipow, "bitwise_and": operator.iand, "bitwise_or": operator.ior,
    "bitwise_xor": operator.ixor, "left_shift": operator.ilshift, "right_shift": operator.irshift,
}  # fmt: skip
# The ufuncs that torch lacks, or has under another name.
_OTHER_UFUNCS: dict[str, Callable[..., Any]] = {
    "cbrt": lambda a: a.sign() * a.abs() ** (1 / 3),
    "degrees": torch.rad2deg,
    "divmod": lambda a, b: (a // b, a % b),
    "fabs": torch.abs,
    "frexp": lambda a: tuple(torch.frexp(a)),
    "modf": lambda a: (torch.where(a.isinf(), 0, a.frac()), a.trunc()),
    "radians": torch.deg2rad,
    "rint": torch.round,
}


def elementwise(
    *operands: Any, ufunc: Any, function: Any = None, dtype: Any = None, casting: Any = None
) -> Any:
    name = ufunc.__name__
    twin = OPERATORS.get(name) or _OTHER_UFUNCS.get(name) or getattr(torch, name, None)
    if twin is None or getattr(np, name, None) is not ufunc:
        raise TypeError(f"torch has no twin of {name}")
    if dtype is not None:
        wanted = torch_dtype(check_dtype(dtype))
        operands = tuple(a.to(wanted) if isinstance(a, torch.Tensor) else a for a in operands)
    if name in OPERATORS:
        return twin(*operands)
    model = next(a for a in operands if isinstance(a, torch.Tensor))
    return twin(*(a if isinstance(a, torch.Tensor) else _beside(model, a) for a in operands))


def _beside(model: Any, number: Any) -> Any:
    return model.new_full((), number, dtype=torch.result_type(model, number))


def view(a: Any, *, key: tuple[Any, ...]) -> Any:
    """Torch has no negative steps, so those slices are copies."""
    if not any(isinstance(entry, slice) and (entry.step or 1) < 0 for entry in key):
        return a[tuple(int(entry) if isinstance(entry, np.integer) else entry for entry in key)]
    axis, forward = 0, []
    for entry in key:
        if isinstance(entry, slice) and (entry.step or 1) < 0:
            size = a.shape[axis]
            start, stop, step = entry.indices(size)
            a, entry = a.flip(axis), slice(size - 1 - start, size - 1 - stop, -step)
        taken = sum(e is not None and e is not ... for e in key)
        axis += a.ndim - taken if entry is ... else entry is not None
        forward.append(entry)
    return view(a, key=tuple(forward))


def convert(a: Any, *, dtype: DType, order: str) -> Any:
    layout = torch.contiguous_format if order == "C" else torch.preserve_format
    return a.to(torch_dtype(dtype), copy=True, memory_format=layout)


def product(a: Any, b: Any, bias: Any, **_: Any) -> Any:
    return a @ b if bias is None else torch.addmm(bias.to(a.dtype), a, b)


KINDS: dict[str, Callable[..., Any]] = {
    "broadcast": lambda a, shape: a.expand(shape),
    "concatenate": lambda *parts, axis: torch.cat(parts, axis),
    "convert": convert,
    "elementwise": elementwise,
    "product": product,
    "reshape": lambda a, shape: a.reshape(shape),
    "transfer": lambda a, source, device, **options: a.to(memory.torch_device(device), **options),
    "transpose": lambda a, order: a.permute(order),
    "view": view,
    "where": lambda condition, a, b: torch.where(condition.bool(), a, b),
}
