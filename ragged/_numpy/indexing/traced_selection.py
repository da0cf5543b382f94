"""Select rows in a compiler's graph, where the host does not know the lengths."""

from typing import Any

from ragged import _primitives
from ragged._buffers.tracer import refuse_abstract
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.dim import ANY_LENGTH
from ragged._core.operands import is_abstract
from ragged._numpy.indexing.keys import ALL
from ragged._numpy.indexing.selection import Selection
from ragged.kernels.interface import Array

_REVERSED = slice(None, None, -1)


def selection_of(x: RaggedArray, items: Array | None) -> Selection:
    """The Selection for these items of `x`, or with None for all."""
    levels = x._layout.levels
    # Outside a graph, an error that names the item is worth a wait: see `Crossing`.
    is_in_graph = x._dim._is_abstract and is_abstract(x._segments.offsets)
    is_simple = items is None and levels.count == 1
    return (_TracedSelection if is_in_graph and is_simple else Selection)(levels, items)


class _TracedSelection(Selection):
    """Adds the keys whose results need no new lengths: `x[:, i]` and `x[:, ::-1]`."""

    _index: int | None = None
    _is_reversed = False

    def slice(self, entry: slice) -> None:
        if entry == _REVERSED:
            self._is_reversed, self.levels = True, self._source
        elif entry is ALL:
            super().slice(entry)
        else:
            advice = "do it outside the compiled function, or keep the lengths with ragged.shift"
            refuse_abstract("lengths", advice)

    def index(self, entry: Any, axis: int) -> None:
        self._index = max(-ANY_LENGTH, min(entry, ANY_LENGTH))

    def read(self, values: Array) -> Array:
        dim = self._source.dims[0]
        segments, index = dim._beside(values), self._index
        if self._is_reversed:
            runs = _rows.Runs(dim, segments.offsets[1:] - 1, -1)
            return _rows.copy_runs(values, runs, distinct=True)
        if index is None:
            return super().read(values)
        (lengths,) = _primitives.in_range(
            segments.lengths,
            least=-index if index < 0 else index + 1,
            stop=ANY_LENGTH,
            ignored=None,
            message="an index is out of range for the ragged axis of an item, of size {}",
        )
        # Both ends are found from the checked lengths, so that the compiler keeps the check.
        ends = segments.starts + lengths if index < 0 else segments.offsets[1:] - lengths
        return _rows.gather(values, ends + index, distinct=True)
