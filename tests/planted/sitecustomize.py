"""Plants faults in the GPU benchmark's peers, in a process that has this folder on its path."""

import os

from benchmarks.gpu.protocol import Unavailable
from benchmarks.harness import Contender
from benchmarks.peers import torch_peers

right_mask = torch_peers.mask_from_padded


def wrong_result(x, padded):
    return Contender(right_mask(x, padded).call, lambda result: 1.5 * result)


def out_of_memory(x):
    raise MemoryError("a planted lack of memory")


def unavailable(x, per_item):
    raise Unavailable("needs a planted GPU")


def crash(x):
    os.abort()


torch_peers.mask_from_padded = wrong_result
torch_peers.pad_sequence = out_of_memory
torch_peers.sort_twice = crash
torch_peers.subtract_per_item = unavailable
