"""Move whole rows of a buffer. The host says where each run starts, and a kernel copies it."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ragged import _primitives
from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, device_of, host_kernels, move, namespace
from ragged._buffers.inputs import as_int64
from ragged._buffers.tracer import Tracer
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._primitives import dense as _dense
from ragged.kernels.host_memory import allocate
from ragged.kernels.interface import Array

_MANY_ROWS = 2**14  # Below this, one kernel over short runs is quicker than several.
_WIDE_ROW = 32  # bytes
_LONG_RUN = 2**13  # Copying so many bytes takes as long as a call of NumPy does.


class Runs(NamedTuple):
    """Run i is `dim.lengths[i]` rows, from row `skip + starts[i]` on and `steps[i]` apart."""

    dim: Dim
    starts: Array
    steps: Array | int
    skip: int = 0  # Not negative. It spares a slice a pass over the starts.

    def numbers(self) -> Array:
        """Every row's number, on the host."""
        lengths = self.dim.lengths
        steps = self.steps if isinstance(self.steps, int) else np.repeat(self.steps, lengths)
        positions = np.arange(self.dim._total) - np.repeat(self.dim.offsets[:-1], lengths)
        return np.repeat(self.starts + self.skip, lengths) + positions * steps


class Piece(NamedTuple):
    """A run for each item: `lengths[i]` rows of one of some buffers, from row `starts[i]` on."""

    buffer: int
    starts: Array
    lengths: Array


def are_long(runs: int, *buffers: Array) -> bool:
    """Whether NumPy's buffers hold so few runs that a call of NumPy for each costs little."""
    if not all(type(a) is np.ndarray for a in buffers):
        return False
    return bool(0 < runs * _LONG_RUN <= sum(a.nbytes for a in buffers))


def slices(dim: Dim) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(dim.offsets.tolist())))


def number_rows(runs: Dim, beside: Array, *, positions: bool) -> Array:
    """Each row's run, or with `positions` its place within that, on the device of `beside`."""
    offsets = runs._beside(beside).offsets
    return _primitives.segment_ids(offsets, rows=runs._total, positions=positions)[0]


def numbers_beside(runs: Runs, values: Array) -> Array:
    """`Runs.numbers` on the device of `values`, for runs of step 1."""
    offsets, rows = runs.dim._beside(values).offsets, runs.dim._total
    numbers = number_rows(runs.dim, values, positions=True)
    with device_guard(numbers):
        numbers += repeat(move(runs.starts + runs.skip, device_of(values)), offsets, rows)
    return numbers


def as_matrix(values: Array) -> Array:
    """(rows, features), as kernels take it."""
    if values.ndim == 2:
        return values
    rows, *features = values.shape
    if values.flags.c_contiguous:  # No copy, so any device may be current.
        return values.reshape(rows, math.prod(features))
    with device_guard(values):
        return values.reshape(rows, math.prod(features))


def gather(values: Array, index: Array, *, distinct: bool = False) -> Array:
    """The rows at int32 or int64 `index` (M,), which may be on the host.

    `distinct` promises indices in range, none negative or repeated, for a cheaper gradient.
    """
    index = move(index, device_of(values))
    (out,) = _primitives.gather(as_matrix(values), index, distinct=distinct)
    return out.reshape(out.shape[0], *values.shape[1:])


def copy_runs(values: Array, runs: Runs, *, distinct: bool = False) -> Array:
    """`distinct` promises that no row is taken twice, which makes the gradient cheaper."""
    device = device_of(values)
    step, steps = (
        (runs.steps, None) if isinstance(runs.steps, int) else (0, move(runs.steps, device))
    )
    starts = runs.starts
    if runs.skip and type(values) is Tracer:  # A slice would add a pass to the gradient.
        starts = starts + runs.skip
    elif runs.skip:
        values = values[runs.skip :]
    offsets, starts = runs.dim._beside(values).offsets, move(starts, device)
    rows = runs.dim._total
    (out,) = _primitives.copy_runs(
        as_matrix(values), offsets, starts, steps, rows=rows, step=step, distinct=distinct
    )
    return out.reshape(rows, *values.shape[1:])


def spliced(buffers: list[Array], pieces: list[Piece], dim: Dim, *, distinct: bool) -> Array:
    """Items of the lengths `dim`, each made of its run of every piece in turn.

    The buffers have one dtype and one shape of row. `distinct` is as in `copy_runs`.
    """
    first = buffers[0]
    if len(buffers) > 1 and all(type(a) is np.ndarray for a in buffers):
        out = allocate((dim._total, *first.shape[1:]), first.dtype)
        sources = [_with_packed_rows(as_matrix(a)) for a in buffers]
        targets, place_runs = dim.offsets[:-1].copy(), host_kernels().place_runs
        for piece in pieces:
            starts, lengths = _primitives.packed(piece.starts), _primitives.packed(piece.lengths)
            place_runs(sources[piece.buffer], starts, lengths, targets, dim.offsets, as_matrix(out))
            targets += lengths
        return out
    # `copy_runs` has gradients and runs on a GPU, but it reads only one buffer.
    firsts = [0, *itertools.accumulate(int(a.shape[0]) for a in buffers[:-1])]
    starts = np.stack([piece.starts + firsts[piece.buffer] for piece in pieces], 1).ravel()
    lengths = np.stack([piece.lengths for piece in pieces], 1).ravel()
    with device_guard(first):
        joined = _dense.concatenate(*buffers, axis=0)[0] if len(buffers) > 1 else first
    return copy_runs(joined, Runs(Dim._owning(lengths), starts, 1), distinct=distinct)


def _with_packed_rows(a: Array) -> Array:
    """Wide rows may lie apart, as in a slice of the features. Narrow ones are sooner packed."""
    is_wide = a.strides[1] == a.itemsize and a.shape[1] * a.itemsize >= _WIDE_ROW
    return a if is_wide else _primitives.packed(a)


def located(index: Array, offsets: Array, table_offsets: Array) -> Array | None:
    """`HostKernels.locate` for any integers (M, ...), in their shape.

    None unless all three arrays are NumPy's, and all indices are in range.
    """
    if not type(index) is type(offsets) is type(table_offsets) is np.ndarray:
        return None
    places, *cuts = map(_primitives.packed, (as_int64(index), offsets, table_offsets))
    out = allocate(places.shape, places.dtype)
    return out if host_kernels().locate(as_matrix(places), cuts[0], cuts[1], out) else None


def repeat(values: Array, offsets: Array, rows: int) -> Array:
    """Row i of `values` in every row of item i."""
    return _primitives.repeat(as_matrix(values), offsets, rows).reshape(rows, *values.shape[1:])


def spread(values: Array, levels: Levels, level: int) -> Array:
    """`Levels.spread` on the device of `values`."""
    if level == levels.count:
        return values
    return repeat(values, levels.runs(level)._beside(values).offsets, levels.rows)


def into_rows(values: Array, levels: Levels, axis: int, place: int) -> tuple[Array, Levels]:
    """Make an axis of `values` a ragged one of equal lengths, with `place` others before it."""
    size, others = values.shape[axis], [other for other in range(1, values.ndim) if other != axis]
    with device_guard(values):
        moved = values.transpose(0, axis, *others)
        values = allocation.reshape(moved, levels.rows * size, *moved.shape[2:])
    order = list(range(levels.count))
    order.insert(place, levels.count)
    return permute(values, levels.below(uniform(levels.items, size)), order)


def _permuted_in_blocks(values: Array, levels: Levels, moved: Levels, source: list[int]) -> Array:
    """`permute`, where the last axis has one short length, as the side of a patch does.

    The host would need a run for every few rows. It gives runs of such blocks instead.
    """
    blocks = moved.upto(moved.count - 1)
    outer = blocks.upto(blocks.count - 1).places()
    first, next_block, next_row = (
        levels.rows_at([[*outer, *place][new] for new in source])
        for place in ((0, 0), (1, 0), (0, 1))
    )
    size, lengths = moved.dims[-1].max, blocks.runs(blocks.count - 1).lengths
    # The first row of every block, then the second row of every block, and so on.
    starts = (first + np.arange(size)[:, None] * (next_row - first)).ravel()
    runs = Runs(Dim._owning(np.tile(lengths, size)), starts, np.tile(next_block - first, size))
    with device_guard(values):
        numbers = copy_runs(namespace(values).arange(levels.rows, dtype=np.int64), runs)
        numbers = numbers.reshape(size, blocks.rows).T.reshape(-1)
        (out,) = _primitives.gather(as_matrix(values), numbers, distinct=True)
        return out.reshape(moved.rows, *values.shape[1:])


def permute(values: Array, levels: Levels, order: Sequence[int]) -> tuple[Array, Levels]:
    """Reorder ragged axes, numbered from 0. None may come to stand before one it depends on."""
    same = next((new for new, old in enumerate(order) if new != old), len(order))
    if same == len(order):
        return values, levels
    # Where each old axis is in a list of `places`, which starts with the item.
    source = [0, *(1 + order.index(old) for old in range(len(order)))]
    moved = levels.upto(same)
    for old in order[same:]:
        dim = levels.dims[old]
        if dim.depth > same:
            needed = source[: dim.depth + 1]
            places = moved.upto(max(needed)).places()
            rows = levels.upto(dim.depth).rows_at([places[new] for new in needed])
            dim = Dim._owning(dim.lengths[rows], max(needed))
        moved = moved.below(dim)

    longer = [old for old in order if not levels.dims[old].min == levels.dims[old].max == 1]
    if longer == sorted(longer):  # Only axes of length 1 move, so no row does.
        return values, moved
    last = moved.dims[-1]
    if moved.rows >= _MANY_ROWS and last.min == last.max <= 32 and not moved.max_depth:
        return _permuted_in_blocks(values, levels, moved, source), moved
    outer = moved.upto(moved.count - 1).places()
    first, second = (levels.rows_at([[*outer, last][new] for new in source]) for last in (0, 1))
    runs = Runs(moved.runs(moved.count - 1), first, second - first)
    return copy_runs(values, runs, distinct=True), moved
