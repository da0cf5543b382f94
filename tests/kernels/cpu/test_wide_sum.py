"""The sum that Zen processors take has the bits of the general fold. Any processor can run it."""

import numpy as np
import pytest

import ragged
from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.segment import split, wide_sum
from tests.kernels.cpu.guarded import guarded, output
from tests.support import assert_same_bits


@pytest.mark.parametrize("features", [wide_sum.HALF_ROW, wide_sum.FULL_ROW])
def test_it_has_the_bits_of_the_general_fold(features, monkeypatch):
    monkeypatch.setattr(split, "_folder", split._folder.__wrapped__)
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *range(35), 255, 256, 257, 0, 1024, 1025, 9000, 3])
    values = guarded(rng, rng.standard_normal((offsets[-1], features), np.float32))

    def sums(is_zen, threads):
        monkeypatch.setattr(wide_sum, "IS_ZEN", is_zen)
        monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
        out = output(rng, (len(offsets) - 1, features), np.float32)
        cpu.segment_reduce(values, offsets, out, op="sum", empty=np.zeros((), "f"), ddof=0)
        return out

    general = sums(False, 1)
    exact = [item.sum(axis=0, dtype=np.float64) for item in np.split(values, offsets[1:-1])]
    np.testing.assert_allclose(general, exact, atol=2e-4)
    for threads in (1, 3):
        assert_same_bits(sums(True, threads), general)
