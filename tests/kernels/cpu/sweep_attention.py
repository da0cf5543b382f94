"""The checks of `sweep` for attention's gradients, tangents and scoring."""

from unittest import mock

import numpy as np

from ragged.kernels.cpu.attention import backward, split_kv
from tests.kernels.contract.test_attention_gradient_kernels import Problem
from tests.kernels.cpu.guarded import guarded, scratch_of_nan
from tests.kernels.cpu.scored import ScoredProblem


def check_attention_derivatives(rng, dtype):
    def place(array, device):
        return guarded(rng, array, writable=True)

    def problems():
        for trial in range(24):
            q_lengths, k_lengths = rng.lognormal(2.5, 1, (2, rng.integers(1, 5))).astype(np.int64)
            q_lengths[-1] = rng.choice([0, 1, 70, 193, 400])
            k_lengths[-1] = rng.choice([0, 1, 97, 300])
            kv_heads, group = rng.integers(1, 3, 2)
            yield Problem(
                rng, q_lengths, q_lengths if trial % 2 else k_lengths, dtype,
                (kv_heads * group, kv_heads), rng.choice([1, 3, 8, 16, 24, 47, 64, 129, 256], 2),
                causal=[False, True, "top_left"][trial % 3],
                window=tuple(rng.choice([None, None, 0, 1, 5, 40, 150], 2)),
            )  # fmt: skip
        long = 2 * backward.SPAN  # From here on an item has several strands.
        yield Problem(rng, [3, long + 5], [2, 2 * long + 9], dtype, (1, 1), (3, 9))
        yield Problem(rng, [2 * long], [long], dtype, (2, 1), (8, 8), causal=True, window=(50, 0))

    with scratch_of_nan(rng):
        for problem in problems():
            problem.check("backward", "cpu", place)
            problem.check("tangent", "cpu", place)


def check_scoring(rng, dtype):
    def place(array):
        return guarded(rng, array, writable=True)

    def partials_of_nan(shape, dtype):
        return place(np.full(shape, np.nan, dtype))

    forms = [None, "q", "hq", "k", "hk", "qk", "hqk"]
    with (
        scratch_of_nan(rng),
        mock.patch.object(split_kv, "allocate", partials_of_nan),
    ):
        for trial in range(28):
            queries, keys = rng.lognormal(2.5, 1, (2, rng.integers(1, 4))).astype(np.int64)
            queries[-1], keys[-1] = rng.choice([0, 1, 70, 193, 270]), rng.choice([0, 1, 97, 300])
            window = tuple(rng.choice([None, None, 0, 1, 5, 40, 150], 2))
            if trial % 4 == 3:  # These keys are cut into splits.
                queries[-1], keys[-1] = rng.choice([1, 5, 67]), 2 * split_kv.SHORTEST_SPLIT + 77
                window = rng.choice([None, keys[-1] - 20]), None
            kv_heads, group = rng.integers(1, 3, 2)
            sizes = rng.choice([(1, 3), (8, 1), (24, 47), (47, 64), (256, 256)])
            mask = rng.choice(forms)
            ScoredProblem(
                rng, queries, keys, dtype, (kv_heads * group, kv_heads), sizes, mask=mask,
                bias=forms[trial % 7], softcap=rng.choice([0, 2.0]), alibi=rng.random() < 0.5,
                dropout=rng.choice([0, 0.25]), causal=[False, True, "top_left"][trial % 3],
                window=window, place=place,
            ).check()  # fmt: skip
