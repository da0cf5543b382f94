"""Lets `torch.load`, which by default builds only classes that it knows, read a ragged array."""

import sys
from typing import Any

from ragged._core.array import RaggedArray
from ragged._core.dim import Dim


def _array(values: Any, shape: Any) -> RaggedArray:
    return RaggedArray(values, shape)


def _dim(lengths: Any, depth: int) -> Dim:
    return Dim(lengths, depth)


# These functions stand for the classes on torch's list. Given the classes, a file could fill an
# instance's slots and so skip the checks of lengths, on which kernels rely. They bear the names
# themselves, since before torch 2.6 a (function, name) pair on the list breaks every load.
for _builder, _name in ((_array, "RaggedArray"), (_dim, "Dim")):
    _builder.__module__, _builder.__name__, _builder.__qualname__ = "ragged", _name, _name


def _allow() -> bool:
    """Put our two names on torch's list, if it has been imported."""
    if allow := getattr(sys.modules.get("torch.serialization"), "add_safe_globals", None):
        allow([_array, _dim])
    return allow is not None


class _TorchWatcher:
    """A finder that finds nothing, and only sees torch's modules go by.

    A program may load before it calls anything of ours, and torch has no hook for that. It stays
    in `sys.meta_path`, since to leave during an import would make Python skip the next finder.
    """

    is_done = False

    def find_spec(self, name: str, *_: Any) -> None:
        if not self.is_done and name.startswith("torch."):
            self.is_done = _allow()


def allow_in_torch_load() -> None:
    if not _allow():
        sys.meta_path.insert(0, _TorchWatcher())
