"""Fingerprints show every change of a buffer, and none of the memory around it."""

import itertools

import numpy as np
import pytest

import ragged
from ragged._autodiff.snapshots import _fingerprint
from ragged.kernels.interface import FINGERPRINT_BYTES
from tests import gpusim
from tests.support import host, put


def fingerprint(a):
    return host(_fingerprint(a)).tobytes()


@pytest.mark.parametrize(("start", "size"), [(0, 1), (3, 9), (5, 290), (16, FINGERPRINT_BYTES + 7)])
def test_each_byte_counts_and_no_other(device, start, size):
    rng = np.random.default_rng(0)
    memory = put(rng.integers(0, 256, start + size + 2, np.uint8), device)
    data = memory[start : start + size]
    before = fingerprint(data)
    inner = rng.integers(0, len(memory), 20).tolist()
    for place in {*range(start + 18), *inner, *range(len(memory) - 20, len(memory))}:
        if 0 <= place < len(memory):
            memory[place] ^= np.uint8(bit := 1 << place % 8)
            assert (fingerprint(data) != before) == (start <= place < start + size)
            memory[place] ^= np.uint8(bit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_changes_that_would_cancel_in_a_sum_do_not(device, dtype):
    """Signs that flip in pairs, and pairs of one-hot entries that move apart or together."""
    places = range(0, 512, 8 if device == "cpu" else 64)
    found = []
    for pair, (rest, entry) in itertools.product(
        itertools.combinations(places, 2), [(0, 1), (1, -1), (1, 2)]
    ):
        a = np.full(512, rest, dtype)
        a[[pair[0] + 1, pair[1] + 1]] = entry
        found.append(fingerprint(put(a, device)))
    assert len(set(found)) == len(found)


def test_threads_change_no_fingerprint(restore_thread_count):
    a, found = np.random.default_rng(0).random(2**19 + 3), set()
    for threads in (1, 3):
        ragged.set_num_threads(threads)
        found.add(fingerprint(a))
    assert len(found) == 1


@pytest.mark.cuda
@pytest.mark.simulator
def test_a_gpu_reads_each_byte_once():
    a = put(np.ones(2**16, np.float32), "cuda")
    with gpusim.measure() as counts:
        _fingerprint(a)
    assert counts.launches == 1 and a.nbytes <= counts.global_bytes < 1.01 * a.nbytes
