"""How the CPU's kernels of neighborhood attention use strips, threads and memory."""

import tracemalloc

import numpy as np
import pytest

from ragged.kernels import threads
from ragged.kernels.cpu.attention.neighborhood import plan
from ragged.kernels.cpu.common import launch
from ragged.kernels.interface import Window
from tests.kernels.cpu.sweep_neighborhood import Grids
from tests.kernels.cpu.test_threads import assert_same_on_any_threads
from tests.support import FLOAT32, offsets_of
from tests.support import reference_attention as reference

SEVEN = [Window(7, 1, 1, False)] * 2

pytestmark = pytest.mark.usefixtures("restore_thread_count")


def grids_of(sizes, windows, heads=(2, 1), depths=(8, 8)):
    return Grids(np.random.default_rng(0), sizes, windows, FLOAT32, heads, depths)


@pytest.mark.parametrize("causal", [False, True])
def test_every_small_window_on_every_short_axis(causal):
    for size in range(1, 7):
        for stride in range(1, size + 1):
            grids_of(np.arange(15)[:, None], [Window(size, stride, 1, causal)], (1, 1)).check()


@pytest.mark.parametrize(
    "window",
    [Window(40, 7, 1, False), Window(300, 300, 1, True), Window(5, 2, 2, True)],
    ids=str,
)
def test_windows_cross_from_one_strip_to_the_next(window):
    """With a dilation of 2, the second group ends just where a strip would begin."""
    grids_of([[2 * plan.STRIP + 1]], [window]).check()


@pytest.mark.parametrize(
    ("sizes", "windows", "heads"),
    [
        ([[0, 3], [5, 4], [70, 33], [0, 0], [1, 1], [9, 80], [4, 0]], SEVEN, (6, 3)),
        ([[6, 20, 9]], [Window(3, 2, 1, True), Window(4, 1, 3, False), SEVEN[0]], (2, 1)),
        ([[1]], SEVEN[:1], (7, 7)),
    ],
)
def test_same_bits_on_any_number_of_threads(monkeypatch, sizes, windows, heads):
    grids = grids_of(sizes, windows, heads)
    assert_same_on_any_threads(monkeypatch, lambda: [x.tobytes() for x in grids.run().values()])


def test_one_head_of_one_image_is_shared_among_the_parts(monkeypatch):
    """Run only the first part of each launch, and see how many rows it has written."""
    monkeypatch.setattr(launch, "run_parts", lambda run_part, parts: [run_part(0)])
    threads.set_num_threads(2)
    for name, result in grids_of([[128, 128]], SEVEN, (1, 1)).run().items():
        assert 0.75 < np.isnan(result).mean() < 1, name


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_key_spoils_no_query_that_does_not_see_it(poison):
    size = [5, 9, 11]
    windows = [Window(2, 1, 1, True), Window(4, 3, 1, False), Window(3, 1, 2, False)]
    grids = grids_of([size], windows)
    before = grids.run()
    grids.inputs["k"][250] = poison
    after, sees = grids.run(), reference.neighbors(size, *zip(*windows, strict=True))[:, 250]
    assert np.isnan(after["out"][sees]).any()
    for name in ("out", "lse"):
        np.testing.assert_array_equal(after[name][~sees], before[name][~sees])


def test_gradients_find_the_same_weights_from_huge_scores():
    """Each weight is then exactly 0 or 1, unless a kernel rounds a score in another way."""
    grids = grids_of([[9, 10]], SEVEN, (1, 1), (7, 8))
    grids.inputs["q"] *= 1e6
    grids.inputs["d_out"][...] = 1
    assert grids.run()["d_v"][..., 0].sum() == 90


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_halo_does_not_grow_with_the_grid(axes):
    def halo(side):
        sizes, windows = [np.array([side])] * axes, SEVEN[:1] * axes
        return plan.plan(offsets_of([side**axes]), sizes, windows).halo

    assert halo(384) == halo(768)


def test_memory_is_linear_in_the_rows():
    threads.set_num_threads(2)
    grids_of([[1, 1]], SEVEN).run()  # Compiling takes memory too.
    grids = grids_of([[160, 160]], SEVEN, (1, 1), (32, 32))
    tracemalloc.start()
    try:
        grids.run()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The results are five such arrays, and the last of them is made from a sixth.
    assert peak < 7 * grids.inputs["q"].nbytes
