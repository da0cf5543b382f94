"""All that the shape logic of an eager call on tensors can depend on, as a key."""

import struct
from typing import Any

import numpy as np
import torch

from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.levels import Levels
from ragged.interop._torch import internals, memory
from ragged.interop._torch.memory import PLAIN_TENSORS

_MOST_ENTRIES = 8  # A longer list is data, such as lengths, and is unlikely to come again.
_BY_VALUE = frozenset({type(None), type(...), str, torch.dtype})
_SLICE_BOUNDS = frozenset({type(None), int})
_bits_of = struct.Struct("d").pack


class Signature:
    """Calls with equal keys run the same operations. A key is None if that cannot be promised.

    The key holds no array and no Dim. It leaves out strides, addresses, the stream and the thread
    count: shape logic never sees those, and each operation reads them as it runs.
    """

    __slots__ = ("device", "key", "levels", "tensors")

    def __init__(self, number: int, args: Any, options: dict[str, Any]) -> None:
        # Each is in the order of the arguments.
        self.tensors: list[Any] = []  # Dense ones, and the values of ragged arrays.
        self.levels: list[Levels] = []  # Of ragged arrays, and of bare Dims.
        self.device = ""
        key = [
            number,
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.get_default_dtype(),
            internals.is_any_autocast_enabled() and _autocast_state(),
            tuple(options),
        ]
        is_whole = self._add((*args, *options.values()) if options else args, key)
        key.append(self.device)
        self.key = tuple(key) if is_whole and self.device else None

    def _add(self, arguments: Any, key: list[Any]) -> bool:
        """Whether the key could take them all. One plain loop, as every call pays for it."""
        for a in arguments:
            kind = type(a)
            if kind is RaggedArray:
                if a._layout is None or getattr(a, "_is_cut_off", False):
                    return False
                levels, axes = a._layout
                self.levels.append(levels)
                key += kind, axes
                for dim in levels.dims:
                    if dim._source is not None:
                        return False
                    key.append(dim._serial)
                if (kind := type(a := a._values)) not in PLAIN_TENSORS:
                    return False
            if kind in PLAIN_TENSORS:
                if a.is_nested or not internals.has_storage(a):
                    return False
                if (device := memory.device_of(a)) != self.device and self.device:
                    return False
                self.device = device
                self.tensors.append(a)
                key += a.shape, a.dtype, a.requires_grad
            elif kind in _BY_VALUE:
                key.append(a)
            elif kind is int or kind is bool:  # 1 == True, and yet only one of them is an axis.
                key += kind, a
            elif kind is float:  # And 0.0 == -0.0, and NaN has a sign too.
                key += kind, _bits_of(a)
            elif kind is tuple or kind is list:
                key += kind, len(a)
                if len(a) > _MOST_ENTRIES or not self._add(a, key):
                    return False
            elif kind is dict and all(type(name) is str for name in a):
                key += kind, tuple(a)
                if len(a) > _MOST_ENTRIES or not self._add(a.values(), key):
                    return False
            elif kind is Dim and a._source is None and a._depth == 0:
                self.levels.append(Levels(a._count).below(a))
                key += kind, a._serial
            elif kind is slice and {type(a.start), type(a.stop), type(a.step)} <= _SLICE_BOUNDS:
                key += kind, a.start, a.stop, a.step
            elif isinstance(a, np.dtype) and a.isbuiltin:
                key += np.dtype, a.num
            elif kind is type and issubclass(a, np.generic):
                key += kind, a
            else:
                return False
        return True


def _autocast_state() -> tuple[Any, ...]:
    return tuple(
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        for kind in ("cpu", "cuda")
    )
