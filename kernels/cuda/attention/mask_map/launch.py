"""Which calls get a map of their mask, and the launcher of `build.cu`."""

import numpy as np

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.attention.tiling import uses_tensor_cores
from ragged.kernels.cuda.common.launch import WARP, Kernel, defines, empty
from ragged.kernels.interface import PerPair

_SQUARE, _STRIP, _CELL_BITS = 64, 7 * 64, 8  # As in mask_map.cuh, build.cu and params.cuh.
_WARPS, _WORD = 4, np.dtype(np.uint32)
# The map takes a launch. Items of this mean length can repay it, and so many keys in all hide it.
_LEAST_MEAN_KEYS, _KEYS_THAT_HIDE_A_LAUNCH = 256, 2**14
_DEFINES = defines(T="float", THREADS=_WARPS * WARP)  # No dtype is read, so there is one variant.

_build = Kernel("attention/mask_map/build.cu", "attention_mask_map")


def _gets_a_map(problem: Problem, mask: PerPair) -> bool:
    """This follows from the totals, so that eager and compiled calls do the same."""
    s, keys = problem.struct, problem.key_total
    if not mask.by_key or mask.values.size == 0 or (mask.by_query and problem.traits.paged):
        return False
    row_stride, head_stride = mask.values.strides
    width = s.heads if head_stride else 1
    is_contiguous: bool = row_stride == width and (head_stride == 1 or width == 1)
    return is_contiguous and keys >= min(_LEAST_MEAN_KEYS * s.items, _KEYS_THAT_HIDE_A_LAUNCH)


def _parts(problem: Problem, mask: PerPair, width: int) -> int:
    """How many numbers `first_map_word` gives out."""
    s, entries = problem.struct, len(mask.values)
    spare: int = 1 if mask.starts is None else s.items
    if not mask.by_query:
        return spare + entries // width
    sharers: int = s.items if mask.starts is None else 1  # They have equal lengths, and one map.
    edges: int = s.query_total // sharers // _SQUARE + problem.key_total // sharers // width
    return spare + entries // (_SQUARE * width) + edges


def map_mask(problem: Problem, mask: PerPair) -> None:
    """Gives the problem a map, if that may pay."""
    if not _gets_a_map(problem, mask):
        return
    scoring, words = problem.struct.scoring, _parts(problem, mask, _SQUARE)
    problem.maps = maps = empty((2, words), _WORD, mask.values)
    scoring.mask_maps = maps.data.ptr, maps.data.ptr + words * _WORD.itemsize
    if scoring.mask.row_stride == 1 and uses_tensor_cores(problem.traits):
        problem.mask_bits = empty((words, 16 if mask.by_query else 4, _CELL_BITS), _WORD, maps)
        scoring.mask_bits = problem.mask_bits.data.ptr
    blocks, threads = _parts(problem, mask, _STRIP), WARP * (_WARPS if mask.by_query else 1)
    _build(_DEFINES, blocks, threads, maps, len(mask.values), problem.record)
