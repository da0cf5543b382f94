"""Choose entries of another library's buffer, with no copy while they lie back to back."""

from __future__ import annotations

import numpy as np

from ragged._buffers.memory import require_room
from ragged.kernels.interface import Array


class Bits:
    """`count` bools packed into bytes, from bit `first` on."""

    dtype = np.dtype(bool)

    def __init__(self, packed: Array, first: int, count: int, *, lsb_first: bool = True) -> None:
        self._packed, self._first, self._lsb_first = packed, first, lsb_first
        self.shape = (count,)

    def between(self, start: int, stop: int) -> Array:
        byte, bit = divmod(self._first + start, 8)
        packed = self._packed[byte : (self._first + stop + 7) // 8]
        bits = np.unpackbits(packed, bitorder="little" if self._lsb_first else "big")
        return bits[bit : bit + stop - start].view(bool)


class Entries:
    """A slice of a node's entries, or `block` of them from `block * i` on for each index i."""

    def __init__(self, chosen: slice | Array, block: int = 1) -> None:
        self._chosen, self._block = chosen, block
        self.is_slice = isinstance(chosen, slice)
        self.count: int = (
            chosen.stop - chosen.start if isinstance(chosen, slice) else len(chosen) * block
        )

    @staticmethod
    def at(index: Array) -> Entries:
        first = int(index[0]) if index.size else 0
        return Entries(slice(first, first + index.size) if (np.diff(index) == 1).all() else index)

    def times(self, size: int) -> Entries:
        """The entries under these, if each is a list of `size`."""
        chosen = self._chosen
        if isinstance(chosen, slice):
            return Entries(slice(chosen.start * size, chosen.stop * size))
        return Entries(chosen, self._block * size)

    def numbers(self) -> Array:
        chosen = self._chosen
        if isinstance(chosen, slice):
            return np.arange(chosen.start, chosen.stop)
        return (chosen[:, None] * self._block + np.arange(self._block)).ravel()

    def of(self, data: Array | Bits) -> Array:
        """These rows of `data`: a view only if they are a slice of an array."""
        chosen, (rows, *features) = self._chosen, data.shape
        if not (rows and self.count):  # Only nulls can point into a node with no entries.
            return np.zeros((self.count, *features), data.dtype)
        if isinstance(chosen, slice):
            start, stop = chosen.start, chosen.stop
            return data.between(start, stop) if isinstance(data, Bits) else data[start:stop]
        require_room("the values", (self.count, *features), data.dtype, "cpu")
        whole = data.between(0, rows) if isinstance(data, Bits) else data
        blocks = whole.reshape(rows // self._block, self._block, *features)
        return blocks[chosen].reshape(self.count, *features)
