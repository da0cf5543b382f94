"""A check that a compiler cannot make as it traces, and so leaves in its graph."""

from ragged._primitives.base import ShapedLikeInput
from ragged.kernels.interface import Array, Kernels


class _InRange(ShapedLikeInput):
    """Gives integers back, as a compiler would drop a step whose result nothing reads.

    It is for the host alone: on a GPU it would be a wait.
    """

    differentiable = ()

    def forward(
        self,
        kernels: Kernels,
        *arrays: Array,
        least: int,
        stop: int,
        ignored: int | None,
        message: str,
    ) -> None:
        numbers, out = arrays
        wrong = (numbers < least) | (numbers >= stop)
        if ignored is not None:
            wrong &= numbers != ignored
        if wrong.any():
            raise IndexError(message.format(numbers[wrong.argmax()], stop))
        out[...] = numbers


in_range = _InRange()
