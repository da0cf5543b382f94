"""Checks of values that the host cannot see, as in a compiler's graph.

They raise on the CPU. On a GPU they fail a device-side assertion, and so make no wait. Each gives
its integers back: a compiler would drop a step whose result nothing reads, and what does read that
result runs after the check.
"""

from typing import Any

from ragged._primitives.base import ShapedLikeInput
from ragged.kernels.interface import Array, Kernels


class _InRange(ShapedLikeInput):
    """`Kernels.check_range`. To require that flags are all False, ask for them in [0, 1)."""

    differentiable = ()

    def forward(
        self, kernels: Kernels, *arrays: Array, error: type[Exception] = IndexError, **options: Any
    ) -> None:
        kernels.check_range(*arrays, error=error, **options)


class _ValidOffsets(ShapedLikeInput):
    """`Kernels.check_offsets`."""

    differentiable = ()

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        kernels.check_offsets(*arrays, **options)


in_range = _InRange()
valid_offsets = _ValidOffsets()
