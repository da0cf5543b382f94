"""A Dim's arrays on a GPU. Each stream reads a copy that it uploaded itself."""

import numpy as np

from ragged._buffers.devices import move
from ragged._buffers.memory import mark_private
from ragged._buffers.streams import PerStream, lasting_memory
from ragged.kernels.interface import Array


class GpuSegments:
    """Like `Segments`, but the arrays are those of the stream that is current when they are read.

    So pass them straight to a kernel, and keep this object rather than them.
    """

    __slots__ = ("_copies", "_device", "_host")

    def __init__(
        self, offsets: Array, lengths: Array, device: str, uploaded: list[Array] | None = None
    ) -> None:
        """From the host's arrays. `uploaded` holds the same two, written by the current stream."""
        self._host, self._device = (offsets, lengths), device
        self._copies: PerStream[tuple[Array, Array, Array]]
        self._copies = PerStream(int(device.removeprefix("cuda:")))
        self._keep(*(uploaded or self._upload()))

    def _upload(self) -> tuple[Array, Array]:
        with lasting_memory():
            both = move(np.concatenate(self._host), self._device)
        border = self._host[0].size
        return both[:border], both[border:]

    def _keep(self, offsets: Array, lengths: Array) -> tuple[Array, Array, Array]:
        mark_private(offsets)
        mark_private(lengths)
        return self._copies.keep((offsets, offsets[:-1], lengths))

    def _for_a_new_stream(self) -> tuple[Array, Array, Array]:
        # A graph can hold no upload, and its caller must order it after all that it reads.
        found = self._copies.oldest() if self._copies.capturing() else None
        return found or self._keep(*self._upload())

    def current(self) -> tuple[Array, Array, Array]:
        """The offsets, the starts and the lengths, for one query of the stream."""
        return self._copies.find() or self._for_a_new_stream()

    @property
    def offsets(self) -> Array:
        return (self._copies.find() or self._for_a_new_stream())[0]

    @property
    def starts(self) -> Array:
        return (self._copies.find() or self._for_a_new_stream())[1]

    @property
    def lengths(self) -> Array:
        return (self._copies.find() or self._for_a_new_stream())[2]
