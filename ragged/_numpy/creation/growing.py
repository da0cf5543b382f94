"""Buffers that double when full. They are written only past their end, so views never change."""

from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard, device_of, is_cupy, move, namespace
from ragged._buffers.memory import read_only
from ragged._buffers.streams import PerStream, event_now, lasting_memory, stream_key
from ragged._buffers.tracer import untraced
from ragged._core.array import RaggedArray
from ragged._core.dim import AnySegments, Dim, Segments
from ragged._core.gpu_segments import GpuSegments
from ragged._core.levels import Levels
from ragged._core.operands import assemble_ragged
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array


class _Buffer:
    def __init__(self, like: Array) -> None:
        self._gpu: int | None = untraced(like).data.device_id if is_cupy(like) else None
        # Earlier storage, with the event after which its memory may be reused.
        self._retired: list[tuple[Array, Any]] = []
        with device_guard(like):
            self.storage, self.size = self._allocate(like, 0), 0
        self._home = self._stream()  # The one that allocated the storage.

    def _stream(self) -> int | None:
        return None if self._gpu is None else stream_key(self._gpu)

    def _allocate(self, like: Array, rows: int) -> Array:
        shape = (rows, *like.shape[1:])
        if self._gpu is None:
            return allocate(shape, like.dtype)
        with lasting_memory():
            return namespace(like).empty(shape, dtype=like.dtype)

    def extend(self, rows: Array) -> None:
        stop = self.size + len(rows)
        if self._gpu is None and stop <= len(self.storage):  # Most appends, which Python bounds.
            self.storage[self.size : stop], self.size = rows, stop
            return
        if self._retired:
            self._retired = [(storage, read) for storage, read in self._retired if not read.done]
        with device_guard(self.storage):
            if stop > len(self.storage):
                larger = self._allocate(self.storage, max(stop, 2 * len(self.storage)))
                larger[: self.size] = self.storage[: self.size]
                self.retire(self)
                self.storage, self._home = larger, self._stream()
            self.storage[self.size : stop] = rows
        self.size = stop

    def retire(self, old: "_Buffer") -> None:
        """Keep storage alive that was just copied, if the stream that owns it could reuse it."""
        if old is not self:
            self._retired += old._retired
        if old._gpu is not None and old._home != old._stream():
            self._retired.append((old.storage, event_now(old._gpu)))

    def view(self) -> Array:
        return read_only(self.storage[: self.size])


class _GrowingDim:
    def __init__(self, depth: int, device: str) -> None:
        self._depth, self._device, self._total = depth, device, 0
        self._least, self._most = 2**63, 0
        # The offsets and the lengths. Each stream's copy catches up when it takes a snapshot.
        self._host = self._empty_buffers("cpu")
        self._host[0].extend([0])
        self._copies: PerStream[list[_Buffer]] | None = None
        if device != "cpu":
            self._copies = PerStream(int(device.removeprefix("cuda:")))

    @staticmethod
    def _empty_buffers(device: str) -> list[_Buffer]:
        return [_Buffer(move(np.empty(0, np.int64), device)) for _ in range(2)]

    def append(self, length: int) -> None:
        """A loop of appends is bound by this Python, so it makes no call while there is room."""
        offsets, lengths = self._host
        self._total += length
        count = lengths.size
        if count < len(lengths.storage) and count + 1 < len(offsets.storage):
            lengths.storage[count], offsets.storage[count + 1] = length, self._total
            lengths.size, offsets.size = count + 1, count + 2
        else:
            offsets.extend([self._total])
            lengths.extend([length])
        if not self._least <= length <= self._most:
            self._least, self._most = min(self._least, length), max(self._most, length)

    def extend(self, dim: Dim) -> None:
        if dim.lengths.size:
            self._host[0].extend(dim.offsets[1:] + self._total)
            self._host[1].extend(dim.lengths)
            self._total += dim._total
            self._least, self._most = min(self._least, dim.min), max(self._most, dim.max)

    def snapshot(self) -> Dim:
        offsets, lengths = (buffer.view() for buffer in self._host)
        by_device: dict[str, AnySegments] = {"cpu": Segments(offsets, offsets[:-1], lengths)}
        if self._copies is not None:
            buffers = self._copies.find() or self._empty_buffers(self._device)
            for buffer, host in zip(buffers, (offsets, lengths), strict=True):
                if buffer.size < host.size:
                    buffer.extend(move(host[buffer.size :], self._device))
            uploaded = [buffer.view() for buffer in self._copies.keep(buffers)]
            by_device[self._device] = GpuSegments(offsets, lengths, self._device, uploaded)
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

    def replace(self, old: "GrowingArray") -> None:
        """Take over from an array whose values have been copied here."""
        self._values.retire(old._values)

    def push_if_plain(self, item: Any) -> bool:
        """The quick way, for an array whose rows are just like those held."""
        storage = self._values.storage
        if self._axes != (1,) or type(item) is not type(storage) or item.ndim != storage.ndim:
            return False
        if item.dtype != storage.dtype or (item.ndim > 1 and item.shape[1:] != storage.shape[1:]):
            return False
        if type(item) is not np.ndarray and device_of(item) != self.device:
            return False
        self._values.extend(item)
        self._dims[0].append(length := len(item))
        self._rows[0] += 1
        self._rows[1] += length
        return True

    def snapshot(self) -> RaggedArray:
        levels = Levels(len(self))
        for dim, rows in zip(self._dims, self._rows[1:], strict=True):
            levels = levels.below(dim.snapshot(), rows)
        return assemble_ragged(self._values.view(), levels, self._axes)
