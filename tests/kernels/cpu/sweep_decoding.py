"""The checks of `sweep` for the decoding kernel, and for masks whose hidden tiles are skipped."""

import numpy as np

from ragged.kernels.cpu.attention import plan
from tests.kernels.cpu.guarded import guarded, scratch_of_nan
from tests.kernels.cpu.scored import ScoredProblem
from tests.support import assert_close

FORMS = [None, "q", "hq", "k", "hk", "qk", "hqk"]


def assert_attends_right(problem, **options):
    problem.attend(**options)
    for item in range(len(problem.keys)):
        expected = problem.reference(item)
        for name, wanted in ("out", expected.out), ("lse", expected.lse):
            scale = abs(wanted[np.isfinite(wanted)]).max(initial=1)
            assert_close(problem.rows(name, item), wanted, scale)


def hide_in_blocks(problem):
    """Hide whole rectangles of the mask and show others whole, so that few cells are mixed."""
    rng, mask = problem.rng, problem.scoring.mask
    values = mask.values.base if mask.values.strides[1] == 0 else mask.values
    for start, queries, keys in zip(
        mask.starts, problem.queries**mask.by_query, problem.keys, strict=True
    ):
        own = values[start : start + queries * keys].reshape(queries, keys, values.shape[1])
        shown = np.zeros_like(own)
        for _ in range(rng.integers(0, 5)):
            rows, columns = (slice(*np.sort(rng.integers(0, n + 1, 2))) for n in (queries, keys))
            rows = rows if queries > 1 else slice(None)
            columns = slice(
                columns.start, min(columns.stop, columns.start + rng.choice([1, 70, 200]))
            )
            shown[rows, columns, rng.integers(values.shape[1]) :] = True
        own[...] = shown if rng.random() < 0.7 else shown & own


def check_decoding(rng, dtype):
    """Every item is decoding, so no other attention kernel is compiled."""
    split = 2 * plan.SHORTEST_DECODING_SPLIT
    with scratch_of_nan(rng):
        for trial in range(42):
            items = rng.integers(1, 5)
            queries = rng.choice([0, 1, 1, 1, 2, 3, plan.DECODING_QUERIES], items)
            keys = plan.DECODING_KEYS + rng.choice([0, 1, 15, 48, 50, 200], items)
            keys[-1] += split * (trial % 4 == 3)
            kv_heads, group = rng.choice([1, 2, 3]), rng.choice([1, 2, 3, 4, 5, 7])
            sizes = [(16, 16), (64, 48), (32, 80), (128, 16), (576, 512)][trial % 5]
            scoring = {
                "mask": FORMS[trial // 2 % 7], "bias": rng.choice(FORMS),
                "softcap": rng.choice([0, 2.0]), "alibi": rng.random() < 0.5,
            }  # fmt: skip
            problem = ScoredProblem(
                rng, queries, keys, dtype, (kv_heads * group, kv_heads), sizes,
                causal=[False, True, "top_left"][trial % 3],
                window=tuple(rng.choice([None, None, None, 0, 5, 70, split + 9], 2)),
                place=lambda array: guarded(rng, array, writable=True),
                **scoring if trial % 2 else {},
            )  # fmt: skip
            if problem.scoring.mask and problem.scoring.mask.by_key and rng.random() < 0.7:
                hide_in_blocks(problem)
            assert_attends_right(problem, **{} if trial % 2 else {"scoring": None})


def check_sparse_masks(rng, dtype):
    with scratch_of_nan(rng):
        for trial in range(24):
            queries, keys = rng.lognormal(3.5, 1, (2, rng.integers(1, 4))).astype(np.int64)
            queries[-1], keys[-1] = rng.choice([1, 70, 193, 420]), rng.choice([65, 300, 700])
            if trial % 8 == 7:  # These have splits, and strands.
                queries[-1], keys[-1] = [(20, 2100), (1160, 1190), (3, 2100)][trial // 8]
            problem = ScoredProblem(
                rng, queries, keys, dtype, (2, rng.integers(1, 3)), (16, 16),
                mask=["k", "qk", "hk", "hqk", "qk"][trial % 5], bias=rng.choice([None, "k", "hqk"]),
                causal=[False, True, "top_left"][trial % 3], dropout=rng.choice([0, 0, 0.25]),
                window=tuple(rng.choice([None, None, None, 40, 150], 2)),
                place=lambda array: guarded(rng, array, writable=True),
            )  # fmt: skip
            hide_in_blocks(problem)
            problem.check()
