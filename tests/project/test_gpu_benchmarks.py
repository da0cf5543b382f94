"""The code that counts the CUDA kernels' costs and judges their times, against known answers."""

from collections import Counter

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts import count_tables, counting
from benchmarks.gpu import attention_peers, flex_peers, goals, hopper_rows, rehearsal, timing
from benchmarks.gpu.protocol import Unavailable
from benchmarks.gpu.rows import Setup
from benchmarks.harness import OURS, Contender
from ragged.kernels.cuda.common import hopper, launch
from tests import gpusim
from tests.gpusim.counts import KernelCounts
from tests.simulator.support import python
from tests.support import FLOAT16


def test_the_share_of_wide_accesses_is_of_bytes():
    counts = gpusim.Counts(global_accesses=Counter({16: 3, 4: 2, 1: 8}))
    assert counting.share_of_wide_accesses(counts) == 0.75


def test_imbalance_sets_any_kernels_busiest_block_against_the_main_kernels_mean():
    kernels = [
        KernelCounts(name="", grid=(), block=(), block_instructions=np.array(blocks))
        for blocks in ([1, 1], [10, 20, 30], [50])
    ]
    assert counting.imbalance(gpusim.Counts(kernels=kernels[:2])) == 1.5
    assert counting.imbalance(gpusim.Counts(kernels=kernels)) == 2.5


def test_python_calls_are_counted_by_layer():
    x = ragged.from_lengths(np.ones(3), [3])
    assert counting.python_calls(lambda: [launch.ceil_div(5, 2), launch.seed_arguments(8)]) == (
        2,
        0,
    )
    assert counting.python_calls(lambda: len(x)) == (0, 1)


@pytest.mark.simulator
def test_noted_launches_are_those_that_would_run():
    x = ragged.from_lengths(cupy.ones((70, 1, 64), FLOAT16), [70])

    def work():
        return x.sum(axis=1), ragged.attention(x, x, x)

    ran = [(kernel.name, kernel.block[0]) for kernel in counting.simulated(work).kernels]
    with gpusim.measure() as counts:
        noted = {arch: counting.launches_of(work, arch) for arch in (75, 90)}
    assert counts.launches == 0
    assert [(each.kernel.name, each.threads) for each in noted[90]] == ran
    assert [noted[arch][-1].define("TENSOR_CORES") for arch in (75, 90)] == [0, 1]


@pytest.mark.simulator
@pytest.mark.usefixtures("on_the_cpu")  # The table sets the default device, and this restores it.
def test_launches_are_few_and_their_python_is_short():
    _, *lines = count_tables.launches()
    table = {title: cells for title, *cells in (line[2:-2].split(" | ") for line in lines)}
    limits = {
        "sum": (1, 9),
        "softmax": (1, 9),
        "to padded": (1, 8),
        "layer_norm": (1, 8),
        "a matrix for each item": (1, 28),
        "attention": (1, 12),
        "its backward": (2, 36),
        "a training step": (230, 550),
    }
    assert table.keys() == limits.keys()
    for title, (most_launches, most_calls) in limits.items():
        launches, waits, uploads, calls, _ = map(int, table[title])
        assert 0 < launches <= most_launches, title
        assert 0 < calls <= most_calls, title
        assert waits == uploads == 0, title


@pytest.mark.simulator
def test_an_unknown_table_is_refused():
    result = python("-m", "benchmarks.counts", "timings")
    assert result.returncode == 2
    assert "there is no table 'timings'; choose from traffic" in result.stderr


@pytest.mark.parametrize(
    ("goal", "verdict"),
    [
        (goals.STREAMING, "85% of copy: **missed** at 80%"),
        (goals.for_attention(16), "2.00x of varlen_attn: **missed** at 1.50x"),
        (goals.for_attention(2048), "1.00x of varlen_attn: met at 1.50x"),
        (goals.for_long_attention(5 * 10**15, False, False), "520 TFLOP/s: **missed**"),
        (goals.for_long_attention(5 * 10**15, True, False), "450 TFLOP/s: met"),
        (goals.for_long_attention(4 * 10**15, False, True), "350 TFLOP/s: met"),
        (goals.Bandwidth(27 * 10**12), "80% of 3.35 TB/s (FlashInfer publishes 83%): met at 81%"),
        (goals.Goal("absent", 1), "1.00x of absent: not measured"),
    ],
)
def test_a_goal_is_judged_against_its_own_rival(goal, verdict):
    assert goal.verdict({OURS: 10, "copy": 8, "varlen_attn": 15, "nested": 9}) == verdict


def test_a_row_sets_ours_against_the_fastest_peer_and_a_copy_is_no_peer():
    setup = Setup({}, 0, traffic=3 * 10**8, goal=goals.STREAMING)
    times = {OURS: 125e-6, "slow": 2e-3, "fast": 250e-6, "copy": 100e-6}
    assert list(timing.kernel_cells(setup, times, {OURS: 200e-6, "fast": 300e-6}).values()) == [
        "125 µs", "80% of a copy at 3.00 TB/s", "85% of copy: **missed** at 80%", "2.00x", "1.50x",
        "fast 250 µs, slow 2.0 ms",
    ]  # fmt: skip
    apart = {OURS: 1.2e-3, goals.MIXED.rival: 1e-3, "peer": 2.4e-3}
    mixed = list(timing.kernel_cells(Setup({}, 0, goal=goals.MIXED), apart, apart).values())
    assert mixed[2:4] == ["0.91x of ours on the halves apart: **missed** at 0.83x", "2.00x"]
    alone = timing.kernel_cells(Setup({}, 0, flops=10**11), {OURS: 1e-3}, {OURS: 1e-3})
    assert list(alone.values()) == ["1.0 ms", "100 TFLOP/s", "", "", "", ""]


@pytest.mark.parametrize(
    ("message", "raised"),
    [("cuDNN Frontend error: no plan", Unavailable), ("CUDA error: illegal access", RuntimeError)],
)
def test_cudnn_is_skipped_only_if_it_has_no_kernel(message, raised):
    def call():
        raise RuntimeError(message)

    with pytest.raises(raised, match=message):
        attention_peers.if_cudnn_can(lambda: Contender(call))


def test_a_race_of_our_choices_names_only_a_clear_winner():
    setup, times = Setup({}, 0, flops=5 * 10**11), {OURS: 1e-3, "slow": 2e-3, "near": 0.99e-3}
    assert list(timing.race_cells(setup, times).values()) == [
        "1.0 ms", "500 TFLOP/s", "ours", "near 1.01x, slow 0.50x",
    ]  # fmt: skip
    assert timing.race_cells(setup, times | {"fast": 0.9e-3})["to choose"] == "**fast**"


@pytest.mark.simulator
def test_the_races_on_a_hopper_launch_what_they_name(on_hopper, monkeypatch):
    """So a race cannot go on timing the same kernel twice, once the library chooses elsewhere."""
    monkeypatch.setattr(cupy.random, "default_rng", rehearsal.Generator)

    def variants(prepare):
        made = []
        counting.launches_of(lambda: made.append(prepare()), 90)
        found = [each for each in counting.launches_of(made[0].call, 90) if each.kernel.hopper]
        assert all(each.shared <= hopper.SHARED_BYTES for each in found)
        return tuple(each.defines for each in found)

    for title, setup in hopper_rows.races():
        launched = {name: variants(prepare) for name, prepare in setup().entries.items()}
        if title.startswith("the path of"):
            assert launched["wgmma from 1"] and not launched["mma.sync"], title
        else:
            if "mma.sync" in launched:  # Ours is then one of the others.
                assert not launched.pop("mma.sync"), title
                del launched[OURS]
            assert all(launched.values()) and len({*launched.values()}) == len(launched) > 1, title


@pytest.mark.parametrize("lengths", [[400, 3, 130, 300], [256, 384]])
@pytest.mark.parametrize("causal", [False, True])
def test_flex_gets_the_blocks_that_torch_would_choose(lengths, causal):
    torch = pytest.importorskip("torch")
    ours, rows = flex_peers.block_mask(lengths, causal, "cpu"), sum(lengths)
    items = torch.repeat_interleave(torch.tensor(lengths))
    theirs = torch.nn.attention.flex_attention.create_block_mask(
        lambda b, h, q, k: (items[q] == items[k]) & ((k <= q) | (not causal)),
        1,
        1,
        rows,
        rows,
        "cpu",
    )
    assert theirs.full_kv_num_blocks.any()
    for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
        assert getattr(ours, name).tolist() == getattr(theirs, name).tolist()
