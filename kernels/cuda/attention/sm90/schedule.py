"""The launcher for `schedule.cu`."""

from typing import NamedTuple

import numpy as np

from ragged.kernels.cuda.attention.params import Problem
from ragged.kernels.cuda.common import hopper
from ragged.kernels.cuda.common.launch import BYTE, Kernel, defines, empty
from ragged.kernels.interface import Array

_THREADS = 1024
_ENTRY_BYTES = 32  # Of both structs in schedule.cuh.
_INT32 = np.dtype(np.int32)
_DEFINES = defines(T="f16", THREADS=_THREADS)  # Any T will do, since it reads no features.

_schedule = Kernel("attention/sm90/schedule.cu", "attention_schedule")


class Schedule(NamedTuple):
    memory: Array
    blocks: int  # Of the kernel that follows it.


def redo_flags(problem: Problem, like: Array) -> Array:
    """Gives the problem its flags, which every schedule clears. The caller keeps the array."""
    flags = empty((problem.struct.items,), _INT32, like)
    problem.struct.redo = flags.data.ptr
    return flags


def schedule(problem: Problem, block_rows: int, like: Array, transposed: bool = False) -> Schedule:
    """Of tiles of queries, or of keys if `transposed`. It serves one launch."""
    s = problem.struct
    rows, heads = (problem.key_total, s.key_heads) if transposed else (s.query_total, s.heads)
    most_tiles = rows // block_rows + min(s.items, rows // s.least_length)
    memory = empty(((1 + most_tiles) * _ENTRY_BYTES,), BYTE, like)
    _schedule(_DEFINES, 1, _THREADS, memory, problem.record, block_rows, int(transposed))
    return Schedule(memory, min(most_tiles * heads, hopper.multiprocessors(like.data.device_id)))
