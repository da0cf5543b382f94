"""Lets `torch.load`, which by default builds only classes that it knows, read a ragged array."""

import sys
from typing import Any

from ragged._core.array import RaggedArray
from ragged._core.dim import Dim


def _array(values: Any, shape: Any) -> RaggedArray:
    return RaggedArray(values, shape)


def _dim(lengths: Any, depth: int) -> Dim:
    return Dim(lengths, depth)


def allow_in_torch_load() -> None:
    """If torch has been imported, put our two names on its list.

    They stand for functions there. Given the classes, a file could fill an instance's slots and
    so skip the checks of lengths, on which kernels rely.
    """
    if allow := getattr(sys.modules.get("torch.serialization"), "add_safe_globals", None):
        allow([(_array, "ragged.RaggedArray"), (_dim, "ragged.Dim")])
