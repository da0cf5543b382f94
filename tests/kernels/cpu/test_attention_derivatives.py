"""How the CPU's gradient and tangent kernels of attention use threads and memory."""

import tracemalloc

import numpy as np
import pytest

from ragged.kernels import threads
from ragged.kernels.cpu.attention import backward
from ragged.kernels.cpu.common import launch
from tests.kernels.contract.test_attention_gradient_kernels import BOTH_KERNELS, Problem
from tests.kernels.cpu.test_threads import assert_same_on_any_threads
from tests.support import BOTH_PATHS, FLOAT32, assert_close

SPAN = backward.SPAN

pytestmark = pytest.mark.usefixtures("restore_thread_count")


def problem_of(lengths, heads, dtype=FLOAT32, **mask):
    return Problem(np.random.default_rng(0), lengths, lengths, dtype, heads, (8, 8), **mask)


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize(
    ("lengths", "heads"),
    [
        ([0, 5, 70, 0, 0, 1, 300, 17, 0], (6, 3)),
        ([3, 3 * SPAN + 7, 9, 2 * SPAN], (2, 1)),
        ([1], (7, 7)),
    ],
)
def test_same_bits_on_any_number_of_threads(monkeypatch, kernel, dtype, lengths, heads):
    problem = problem_of(lengths, heads, dtype, causal=True)
    assert_same_on_any_threads(
        monkeypatch, lambda: [result.tobytes() for result in problem.run(kernel, "cpu").values()]
    )


@pytest.mark.parametrize(
    ("queries", "keys", "mask"),
    [
        (3 * SPAN + 1, 3 * SPAN + 1, {"causal": True}),
        (2 * SPAN, 5 * SPAN + 3, {}),
        (5 * SPAN + 3, 2 * SPAN + 1, {"causal": "top_left", "window": (SPAN + 9, None)}),
        (2 * SPAN + 1, 5 * SPAN + 3, {"window": (30, 7)}),
    ],
)
def test_every_span_of_a_long_item_meets_every_other_once(queries, keys, mask):
    rng = np.random.default_rng(0)
    Problem(rng, [5, queries], [4, keys], FLOAT32, (1, 1), (8, 8), **mask).check("backward", "cpu")


def test_gradients_stay_accurate_where_the_long_sums_of_the_largest_heads_cancel():
    """A query that sees one key has no gradient: it is the difference of two equal sums."""
    lengths = [1] * 2000
    problem = Problem(np.random.default_rng(0), lengths, lengths, FLOAT32, (1, 1), (256, 256))
    problem.arrays["d_lse"][...] = 0
    d_q = problem.run("backward", "cpu")["d_q"]
    assert_close(d_q, np.zeros_like(d_q))


@BOTH_KERNELS
def test_one_head_of_one_long_item_is_shared_among_the_parts(monkeypatch, kernel):
    """Run only the first part of each launch, and see how many queries it has dealt with."""
    monkeypatch.setattr(launch, "run_parts", lambda run_part, parts: [run_part(0)])
    threads.set_num_threads(2)
    of_queries, *_ = problem_of([8 * SPAN], (1, 1)).run(kernel, "cpu").values()
    untouched = np.isnan(of_queries).mean()
    assert 0.75 < untouched < 1


@BOTH_KERNELS
@BOTH_PATHS
def test_memory_is_linear_in_the_length(kernel, dtype):
    threads.set_num_threads(2)
    problem_of([1], (1, 1), dtype).run(kernel, "cpu")  # Compiling takes memory too.
    rng, lengths = np.random.default_rng(0), [16_384]
    problem = Problem(rng, lengths, lengths, dtype, (1, 1), (64, 64), window=(700, 0))
    tracemalloc.start()
    try:
        problem.run(kernel, "cpu")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The results and the forward results make up to four such arrays, and sums of halves six.
    assert peak < (6 if dtype == FLOAT32 else 12) * problem.arrays["q"].nbytes
