"""Derivatives of softmax, scans and sorts."""

import numpy as np

import ragged
from tests.autodiff.checker import check_all, check_derivatives, choose
from tests.support import FLOAT64, random_array
from tests.support.shapes import ragged_axes, sample, seeded


@seeded(60)
def test_softmax_scans_and_sorts(rng, device):
    s = sample(rng, device, FLOAT64)
    lines_up = len(ragged_axes(s.x.shape)) == 1 and rng.random() < 0.3
    axis = 0 if lines_up else s.free_axis(rng)
    check_all(rng, choose(rng, ["softmax", "log_softmax"]), s.x, axis)
    function = choose(rng, [ragged.cumsum, ragged.cumprod, ragged.sort, ragged.flip])
    check_derivatives(rng, lambda x: function(x, axis), s.x)


def test_softmax_over_the_ragged_axis_passes_finite_differences(device):
    rng = np.random.default_rng(0)
    x, _ = random_array(rng, [3, 0, 1, 70], (2,), float, device)
    check_derivatives(rng, lambda x: ragged.softmax(x, 1), x)
