"""The reduction of each item by any commutative ufunc of integers, with no kernel of ours."""

from typing import Any

from ragged._buffers.devices import device_guard, namespace
from ragged._primitives.base import Outputs, Primitive
from ragged.kernels.interface import Array, Kernels


class _PairwiseReduce(Primitive):
    """A segment tree: each level joins neighbouring rows of the one below, whatever their items.

    An item takes at most one row from each end of its range in a level. Those rows cover nothing
    but that item, so the work is linear in the rows, plus their logarithm for each item.
    """

    differentiable = ()

    def outputs(self, values: Array, offsets: Array, **_: Any) -> Outputs:
        return [((offsets.size - 1, values.shape[1]), values.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, ufunc: str, identity: Array) -> None:
        level, offsets, out = arrays
        xp = namespace(level)
        join, starts, stops = getattr(xp, ufunc), offsets[:-1], offsets[1:]
        with device_guard(out):
            out[...] = neutral = identity[()]
            while len(level):
                is_open = starts < stops
                for end, row in ((starts, starts), (stops, stops - 1)):
                    is_taken = is_open & (end & 1 == 1)
                    terms = xp.where(is_taken[:, None], level[row * is_taken], neutral)
                    join(out, terms, out=out)
                starts, stops = (starts + 1) >> 1, stops >> 1
                level = join(level[:-1:2], level[1::2])


pairwise_reduce = _PairwiseReduce()
