"""Occupancy and inner loops in the cubins for sm_80, sm_90 and sm_90a, from the pinned NVRTC."""

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts import count_hopper_tables
from benchmarks.counts.counting import launches_of, simulated
from tests.kernels.cuda.test_builds import attention, attention_derivatives, blank, short_scalars
from tests.support import BFLOAT16, FLOAT16, FLOAT32

pytestmark = pytest.mark.simulator


def launch_of(kernel, work, arch):
    (found,) = {each for each in launches_of(work, arch) if each.kernel.name == kernel}
    return found


def attention_launch(kernel, length, size, dtype, arch):
    work = attention if kernel == "attention" else attention_derivatives
    return launch_of(kernel, lambda: work((length, size, dtype)), arch)


@pytest.mark.parametrize(
    ("kernel", "length", "size", "dtype", "warps", "others_per_mma"),
    [
        ("attention", 99, 64, FLOAT16, {80: 12, 90: 16}, {80: 4.2, 90: 4.4}),
        ("attention", 999, 64, FLOAT16, {80: 8, 90: 8}, {80: 3.05, 90: 3.1}),
        ("attention", 99, 128, FLOAT16, {80: 6, 90: 8}, {80: 2.55, 90: 2.65}),
        ("attention", 999, 128, FLOAT16, {80: 8, 90: 8}, {80: 2.3, 90: 2.4}),
        ("attention_d_queries", 99, 64, FLOAT16, {80: 12, 90: 12}, {80: 4.1, 90: 4.35}),
        ("attention_d_queries", 999, 64, FLOAT16, {80: 8, 90: 8}, {80: 2.8, 90: 2.95}),
        ("attention_d_queries", 999, 128, BFLOAT16, {80: 8, 90: 8}, {80: 2.9, 90: 2.6}),
        ("attention_d_keys", 99, 64, FLOAT16, {80: 12, 90: 12}, {80: 3.8, 90: 4.05}),
        ("attention_d_keys", 999, 64, FLOAT16, {80: 8, 90: 8}, {80: 2.6, 90: 2.75}),
        ("attention_d_keys", 999, 128, BFLOAT16, {80: 8, 90: 8}, {80: 2.3, 90: 2.4}),
    ],
)
@pytest.mark.parametrize("arch", [80, 90])
def test_attention_keeps_its_occupancy_and_short_inner_loops(
    kernel, length, size, dtype, warps, others_per_mma, arch
):
    found = attention_launch(kernel, length, size, dtype, arch)
    assert found.resident_warps() >= warps[arch]
    assert 1 < found.others_per_mma() <= others_per_mma[arch]


def test_a_lap_has_the_products_that_one_more_tile_costs_a_warp():
    found = attention_launch("attention", 128, 64, FLOAT16, 90)
    q = ragged.from_lengths(cupy.zeros((128, 1, 64), FLOAT16), [128])
    mma = []
    for tiles in (2, 3):
        rows = tiles * found.define("TILE")
        k = ragged.from_lengths(cupy.zeros((rows, 1, 64), FLOAT16), [rows])
        mma.append(simulated(lambda k=k: ragged.attention(q, k, k)).mma)
    warps = 128 // found.define("WARP_ROWS")
    assert mma[1] - mma[0] == warps * [each.opcode for each in found.inner_loop()].count("HMMA")


def cells(table):
    _, *lines = table
    return {title: rest for title, *rest in (line[2:-2].split(" | ") for line in lines)}


def test_the_kernels_for_sm_90a_keep_their_short_inner_loops():
    limits = {
        "forward, heads of 64": 37,
        "forward, heads of 128": 29,
        "forward, heads of 256": 18,
        "backward, heads of 128: dQ": 19,
        "backward, heads of 128: dK and dV": 16,
        "`x @ w`": 14,
        "`x.mT @ y`": 14,
    }
    table = cells(count_hopper_tables.loops())
    for title, most in limits.items():
        assert 1 < float(table[title][2]) <= most, title


def test_whole_tiles_waste_no_wgmma_and_the_launches_are_fixed():
    # Tiles have 80, 96 or 128 rows.
    batches = {"whole": np.array([1_920]), "ragged": np.array([9, 130])}
    table = cells(count_hopper_tables.work(batches))
    for title, most_launches in [
        ("attention, forward", 3),
        ("attention, backward", 6),
        ("`x @ w`", 1),
    ]:
        launches, whole, partial = table[title]
        assert 0 < int(launches) <= most_launches, title
        assert int(partial.removesuffix("%")) < 60, title
        assert whole == "100%", title


def round_trip(x, axis):
    return ragged.from_padded(x.to_padded(), x.shape[axis])


@pytest.mark.parametrize(
    ("kernel", "operation", "features", "warps"),
    [
        ("reduce_tiles", np.sum, (), 48),
        ("reduce_tiles", np.sum, (128,), 24),
        ("softmax_tiles", ragged.softmax, (), 48),
        ("softmax_tiles", ragged.softmax, (128,), 20),
        ("scan_tiles", np.cumsum, (), 32),
        ("pad", round_trip, (), 40),
        ("pad", round_trip, (128,), 48),
        ("unpad", round_trip, (), 24),
        ("unpad", round_trip, (128,), 40),
    ],
)
def test_streaming_kernels_keep_their_occupancy_on_sm_90(kernel, operation, features, warps):
    x = blank(9_000, features, FLOAT32)
    assert launch_of(kernel, lambda: operation(x, axis=1), 90).resident_warps() >= warps


@pytest.mark.parametrize(
    ("kernel", "operation", "warps"),
    [("reduce_tiles", np.sum, 48), ("softmax_tiles", ragged.softmax, 32)],
)
def test_stretches_keep_their_occupancy_on_sm_90(kernel, operation, warps):
    x = short_scalars(FLOAT32)
    assert launch_of(kernel, lambda: operation(x, axis=1), 90).resident_warps() >= warps


@pytest.mark.parametrize(("size", "warps"), [(64, 20), (128, 10)])
def test_short_attention_keeps_its_occupancy_on_sm_90(size, warps):
    assert attention_launch("attention", 9, size, FLOAT16, 90).resident_warps() >= warps
