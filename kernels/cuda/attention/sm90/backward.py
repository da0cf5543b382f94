"""The tiles and the launcher of `backward.cu`."""

import functools
from typing import Literal, NamedTuple, TypeAlias

from ragged.kernels.cuda.attention.params import Problem, Traits
from ragged.kernels.cuda.attention.sm90.schedule import redo_flags, schedule
from ragged.kernels.cuda.attention.sm90.traits import map_of, persistent_variant
from ragged.kernels.cuda.attention.tiling import Variant
from ragged.kernels.cuda.common.hopper import WARPGROUP_ROWS, load_together
from ragged.kernels.cuda.common.launch import Kernel, empty
from ragged.kernels.interface import Array

Pass: TypeAlias = Literal["q", "kv", "k", "v"]  # The operands whose gradients one launch makes.

_TERM_BYTES = 8  # A query's shift and delta.
_OF_QUERIES, _OF_KEYS = ("q", "d_out"), ("k", "v")

_backward = Kernel("attention/sm90/backward.cu", "attention_backward_sm90", hopper=True)


class Tiles(NamedTuple):
    """backward_loader.cuh explains the stages."""

    consumers: int
    columns: int
    held_stages: int
    first_stages: int
    second_stages: int


@functools.cache
def tiles_for(traits: Traits) -> dict[Pass, Tiles]:
    """In the order of the launches. Heads of 256 leave registers for only one gradient."""
    if traits.head == 64:
        return {"q": Tiles(2, 128, 4, 4, 4), "kv": Tiles(2, 128, 4, 4, 4)}
    if traits.head == 128:
        return {"q": Tiles(2, 96, 3, 3, 2), "kv": Tiles(2, 80, 3, 3, 3)}
    return {"q": Tiles(2, 64, 2, 2, 1), "k": Tiles(2, 64, 2, 2, 1), "v": Tiles(2, 80, 2, 2, 2)}


@functools.cache
def _variant(traits: Traits, made: Pass, tiles: Tiles) -> Variant:
    held = tiles.held_stages * WARPGROUP_ROWS * (1 if made == "v" else 2)
    walked = (tiles.first_stages + tiles.second_stages) * tiles.columns
    terms = 0 if made == "q" else tiles.first_stages * tiles.columns * _TERM_BYTES
    return persistent_variant(
        traits, tiles.consumers, (held + walked) * traits.head * traits.dtype.itemsize + terms,
        D_Q="q" in made, D_K="k" in made, D_V="v" in made, TILE=tiles.columns,
        HELD_STAGES=tiles.held_stages, FIRST_STAGES=tiles.first_stages,
        SECOND_STAGES=tiles.second_stages, LOADER_REGISTERS=32 if tiles.consumers == 3 else 24,
    )  # fmt: skip


def backward(
    problem: Problem, out: Array, lse: Array, d_lse: Array | None, d_q: Array, d_k: Array,
    d_v: Array,
) -> Array:  # fmt: skip
    """Returns the flags of the items that must be computed again."""
    passes, device = tiles_for(problem.traits), out.data.device_id
    queries, heads = lse.shape
    terms = empty((heads, 2, queries), lse.dtype, lse)
    flags = redo_flags(problem, out)
    # A schedule clears the flags, so all come first.
    schedules = [
        schedule(problem, tiles.consumers * WARPGROUP_ROWS, out, transposed=made != "q")
        for made, tiles in passes.items()
    ]
    variants = [_variant(problem.traits, made, tiles) for made, tiles in passes.items()]
    load_together(device, [(_backward, each.defines, each.shared) for each in variants])
    for (made, tiles), variant, tasks in zip(passes.items(), variants, schedules, strict=True):
        held, walked = (_OF_QUERIES, _OF_KEYS) if made == "q" else (_OF_KEYS, _OF_QUERIES)
        _backward(
            variant.defines, tasks.blocks, variant.threads, d_q if made == "q" else d_k, d_v, terms,
            out, lse, d_lse, tasks.memory, problem.record,
            *(map_of(problem, name, WARPGROUP_ROWS, device) for name in held),
            *(map_of(problem, name, tiles.columns, device) for name in walked),
            shared=variant.shared,
        )  # fmt: skip
    return flags
