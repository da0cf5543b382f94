"""Buffers that double when full. They are written only past their end, so views never change."""

from typing import Any

import numpy as np

from ragged._array import RaggedArray
from ragged._devices import device_of, entered, move, namespace
from ragged._dim import Dim, Segments
from ragged._levels import Levels
from ragged._memory import read_only
from ragged._operands import assemble
from ragged.kernels.interface import Array


class _Buffer:
    def __init__(self, like: Array) -> None:
        with entered(like):
            self.room, self.size = like[:0].copy(), 0

    def extend(self, rows: Array) -> None:
        stop = self.size + len(rows)
        with entered(self.room):
            if stop > len(self.room):
                shape = (max(stop, 2 * len(self.room)), *self.room.shape[1:])
                larger = namespace(self.room).empty(shape, dtype=self.room.dtype)
                larger[: self.size] = self.room[: self.size]
                self.room = larger
            self.room[self.size : stop] = rows
        self.size = stop

    def view(self) -> Array:
        return read_only(self.room[: self.size])


class _GrowingDim:
    def __init__(self, depth: int, device: str) -> None:
        self._depth, self._total = depth, 0
        self._least, self._most = 2**63, 0
        # The lengths and the offsets, on the host and on the device of the values.
        self._buffers = {
            name: [_Buffer(move(np.empty(0, np.int64), name)) for _ in range(2)]
            for name in ("cpu", device)
        }
        self._buffers["cpu"][1].extend([0])

    def append(self, length: int) -> None:
        self._push([length], [self._total + length], length, length)

    def extend(self, dim: Dim) -> None:
        if dim.lengths.size:
            self._push(dim.lengths, dim.offsets[1:] + self._total, dim.min, dim.max)

    def _push(self, lengths: Any, offsets: Any, least: int, most: int) -> None:
        for buffer, entries in zip(self._buffers["cpu"], (lengths, offsets), strict=True):
            buffer.extend(entries)
        self._total = int(offsets[-1])
        self._least, self._most = min(self._least, least), max(self._most, most)

    def snapshot(self) -> Dim:
        by_device = {}
        for name, buffers in self._buffers.items():
            for buffer, host in zip(buffers, self._buffers["cpu"], strict=True):
                if buffer.size < host.size:
                    buffer.extend(move(host.view()[buffer.size :], name))
            lengths, offsets = (buffer.view() for buffer in buffers)
            by_device[name] = Segments(offsets, offsets[:-1], lengths)
        return Dim._known(by_device, self._depth, min(self._least, self._most), self._most)


class GrowingArray:
    """Ragged arrays of one dtype and the same kinds of axes, joined along the batch."""

    def __init__(self, first: RaggedArray) -> None:
        levels, self._axes = first._layout
        self.device = first.device
        self._values = _Buffer(first._values)
        self._dims = [_GrowingDim(dim.depth, self.device) for dim in levels.dims]
        self._rows = [0] * (levels.count + 1)  # Of each level.
        self.push(first)

    def __len__(self) -> int:
        return self._rows[0]

    def push(self, x: RaggedArray) -> None:
        levels = x._layout.levels
        self._values.extend(x._values)
        for growing, dim in zip(self._dims, levels.dims, strict=True):
            growing.extend(dim)
        self._rows = [rows + levels.upto(level).rows for level, rows in enumerate(self._rows)]

    def push_if_plain(self, item: Any) -> bool:
        """The quick way, for an array whose rows are just like those held."""
        room = self._values.room
        if self._axes != (1,) or type(item) is not type(room) or item.ndim != room.ndim:
            return False
        if (item.shape[1:], item.dtype, device_of(item)) != (
            room.shape[1:],
            room.dtype,
            self.device,
        ):
            return False
        self._values.extend(item)
        self._dims[0].append(len(item))
        self._rows = [self._rows[0] + 1, self._rows[1] + len(item)]
        return True

    def snapshot(self) -> RaggedArray:
        levels = Levels(len(self))
        for dim, rows in zip(self._dims, self._rows[1:], strict=True):
            levels = levels.below(dim.snapshot(), rows)
        x: RaggedArray = assemble(self._values.view(), levels, self._axes)
        return x
