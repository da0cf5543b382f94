"""The check of `sweep` for MaxSim and its rules."""

from unittest import mock

import numpy as np

from ragged.kernels import cpu
from ragged.kernels.cpu import launch
from tests.cpu.guarded import FEATURES, guarded, output
from tests.test_maxsim import check_random_problem


def check_maxsim(rng, dtype):
    def place(x):
        return x.with_values(guarded(rng, x.values))

    def scratch_of_nan(size):
        return guarded(rng, np.full(size, 0xFF, np.uint8), writable=True)

    with (
        mock.patch.object(launch, "scratch_bytes", scratch_of_nan),
        mock.patch.object(cpu, "empty", lambda shape, dtype, like: output(rng, shape, dtype)),
    ):
        for trial, features in enumerate(FEATURES * 4):
            check_random_problem(rng, trial, dtype, features, "cpu", place)
