"""The check of `sweep` for MaxSim and its rules."""

from unittest import mock

from ragged.kernels.cpu import api as cpu
from tests.kernels.cpu.guarded import FEATURES, guarded, output, scratch_of_nan
from tests.nn.test_maxsim import check_random_problem


def check_maxsim(rng, dtype):
    def place(x):
        return x.with_values(guarded(rng, x.values))

    with (
        scratch_of_nan(rng),
        mock.patch.object(cpu, "empty", lambda shape, dtype, like: output(rng, shape, dtype)),
    ):
        for trial, features in enumerate(FEATURES * 4):
            check_random_problem(rng, trial, dtype, features, "cpu", place)
