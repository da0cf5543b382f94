"""The tiles and the launcher of `forward.cu`."""

import functools
from typing import NamedTuple

from ragged.kernels.cuda.attention.params import Problem, Traits
from ragged.kernels.cuda.attention.sm90.schedule import redo_flags, schedule
from ragged.kernels.cuda.attention.sm90.traits import map_of, persistent_variant
from ragged.kernels.cuda.attention.tiling import Variant
from ragged.kernels.cuda.common.hopper import WARPGROUP_ROWS
from ragged.kernels.cuda.common.launch import Kernel
from ragged.kernels.interface import Array

_attention = Kernel("attention/sm90/forward.cu", "attention_sm90", hopper=True)


class Tiles(NamedTuple):
    consumers: int
    keys: int
    stages: int
    query_stages: int
    gather: bool = False  # Keys and values come by cp.async.


@functools.cache
def tiles_for(traits: Traits) -> Tiles:
    if traits.head == 64:
        return Tiles(2 if traits.paged else 3, 128, 4, 2, traits.paged)
    if traits.head == 128:
        return Tiles(2, 128, 2, 2, traits.paged)
    return Tiles(2, 64 if traits.scored else 80, 2, 1, traits.paged)


@functools.cache
def _variant(traits: Traits, tiles: Tiles) -> Variant:
    rows = tiles.query_stages * tiles.consumers * WARPGROUP_ROWS + 2 * tiles.stages * tiles.keys
    return persistent_variant(
        traits, tiles.consumers, rows * traits.head * traits.dtype.itemsize, TILE=tiles.keys,
        STAGES=tiles.stages, QUERY_STAGES=tiles.query_stages, GATHER=tiles.gather,
        LOADER_REGISTERS=32 if tiles.consumers == 3 else 40 if tiles.gather else 24,
    )  # fmt: skip


def forward(problem: Problem, out: Array, lse: Array) -> Array:
    """Returns the flags of the items that must be computed again."""
    tiles, device = tiles_for(problem.traits), out.data.device_id
    variant = _variant(problem.traits, tiles)
    flags = redo_flags(problem, out)
    tasks = schedule(problem, variant.block_rows, out)
    q = k = v = map_of(problem, "q", variant.block_rows, device)
    if not tiles.gather:
        k, v = (map_of(problem, name, tiles.keys, device) for name in "kv")
    _attention(
        variant.defines, tasks.blocks, variant.threads, out, lse, tasks.memory, problem.record,
        q, k, v, shared=variant.shared,
    )  # fmt: skip
    return flags
