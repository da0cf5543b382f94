"""CUDA's decoding kernels: GQA packing, and split-KV by the lengths that the device holds."""

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts.count_decoding import Step, working_blocks
from benchmarks.counts.counting import imbalance, launches_of, simulated
from ragged.kernels.cuda.attention import long_items
from ragged.kernels.cuda.common import hopper
from tests import gpusim
from tests.kernels.contract.test_attention_pages import Cache
from tests.kernels.contract.test_attention_scoring_paths import case_of, check_forward
from tests.kernels.cuda.test_graphs import Captured
from tests.nn.test_attention_options import EVERYTHING, assert_near
from tests.support import BOTH_PATHS, FLOAT16, FLOAT32, assert_same_bits, host
from tests.support.reference_attention import Scored

pytestmark = pytest.mark.cuda

SKEWED = [*[64] * 100, 200 * 64, *[64] * 100]


def check(step, results):
    out, lse = map(host, results)
    q, k, v = (host(a) for a in step.packed())
    for item in range(len(q)):
        expected = Scored(q[item], k[item], v[item], q[item].shape[2] ** -0.5, **step.options)
        assert_near(out[item], expected.out, 1)
        assert_near(lse[item], expected.lse, 1)


def kernels_of(step, on_wgmma):
    names = [each.kernel.name for each in launches_of(step.attend, "90a" if on_wgmma else 90)]
    return [name.removeprefix("attention_") for name in names if "attention" in name]


@BOTH_PATHS
@pytest.mark.parametrize("seed", range(8))
def test_random_steps(dtype, seed):
    """Groups that do not divide a tile, several row tiles, and items with no query or key."""
    rng = np.random.default_rng(seed)
    queries = np.append(rng.choice([0, 1, 1, 2, 5, 23] if seed % 2 else [1], 6), 1)
    keys = np.append(rng.choice([0, 1, 31, 32, 33, 300, 700], 6), 2600)
    group = int(rng.choice([1, 3, 7, 70] if seed < 2 else [1, 3, 7]))
    band = [{}, {"causal": True}, {"window": (900, 1)}, {"causal": "top_left"}][seed // 2]
    page_size = int(rng.choice([1, 5, 16])) if seed % 4 > 1 else 0
    step = Step(queries, keys, (2 * group, 2), 32, dtype, page_size, **band)
    check(step, step.attend())


def test_a_prompt_that_would_leave_the_machine_idle_is_split_with_the_steps():
    step = Step([1, 150, *[1] * 3], [40, 3000, *[600] * 3], (4, 2), 32, FLOAT16, window=(2500, 0))
    check(step, step.attend())
    assert kernels_of(step, False) == ["decode", "combine"]


def test_a_worker_takes_many_items_when_the_machine_is_full(few_multiprocessors):
    keys = np.random.default_rng(0).integers(0, 200, 300)
    keys[[7, 290]] = 9000
    step = Step([1] * 300, keys, (4, 2), 32, FLOAT16)
    check(step, step.attend())


@pytest.mark.parametrize("items", [32, 33])
def test_only_many_items_need_a_launch_for_their_plan(items):
    keys = [*np.random.default_rng(0).integers(0, 300, items - 1), 16_000]
    step = Step([1] * items, keys, (4, 2), 32, FLOAT16)
    check(step, step.attend())
    assert kernels_of(step, False) == [*["plan"] * (items > 32), "decode", "combine"]


@BOTH_PATHS
def test_every_option_goes_by_a_packed_rows_own_query_and_head(dtype):
    check_forward(case_of([3, 1, 9], [1500, 40, 700], dtype, **EVERYTHING | {"window": (800, 2)}))


@BOTH_PATHS
def test_a_hidden_nan_in_a_split_has_no_effect(dtype):
    cache = Cache([4, 4], [1500, 600], 16, dtype)
    clean = cache.check("cuda", right=0)
    cache.pool[cache.rows[1498]] = np.nan
    found = cache.check("cuda", right=0)
    assert np.isnan(found[2:4]).all()
    assert_near(found[:2], clean[:2].astype(float), 1)
    assert_same_bits(found[4:], clean[4:])


@pytest.mark.simulator
@pytest.mark.parametrize("page_size", [0, 16])
@pytest.mark.parametrize("on_wgmma", [False, True])
def test_steps_among_prompts(request, monkeypatch, page_size, on_wgmma):
    if on_wgmma:
        request.getfixturevalue("on_hopper")
    monkeypatch.setattr(hopper, "is_switched_on", lambda: on_wgmma)
    monkeypatch.setattr(long_items, "least_for_wgmma", lambda _: 128)
    queries, keys = [1, 210, 4, 16, 15, 1, 40], [6000, 230, 900, 16, 70, 1, 3]
    step = Step(queries, keys, (2, 1), 64, FLOAT16, page_size, causal=True)
    with gpusim.measure() as counts:
        results = step.attend()
    check(step, results)
    assert kernels_of(step, on_wgmma) == [
        "decode", "combine", *["schedule", "sm90"] * on_wgmma, "attention",
    ]  # fmt: skip
    (decoding,) = (each for each in counts.kernels if each.name == "attention_decode")
    steps_keys = 6000 + 900 + 70 + 1 + 3
    assert 1 <= decoding.global_bytes / (steps_keys * 2 * 64 * FLOAT16.itemsize) <= 1.1


def test_a_replayed_graph_splits_by_the_new_lengths():
    step = Step([1] * 3, [3000] * 3, (4, 2), 32, FLOAT16, 16, causal=True)
    step.attend()
    graph = Captured(lambda: [a.values for a in step.attend()])
    for lengths in ([0, 0, 0], [1, 3000, 17], [2999, 5, 1200]):
        step.lengths[:] = cupy.asarray(lengths)
        expected = step.attend()
        check(step, expected)
        for found, wanted in zip(graph.replay(), expected, strict=True):
            assert_same_bits(found, host(wanted.values))


@pytest.mark.simulator
@pytest.mark.parametrize("page_size", [0, 16])
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "dtype", "options"),
    [
        (1, [2048] * 8, (12, 3), FLOAT16, {}),
        (1, [300, 700] * 6, (8, 1), FLOAT16, {}),
        (4, [3000, 5000], (8, 1), FLOAT16, {}),
        (1, [20_000, 900], (4, 1), FLOAT16, {"window": (2047, 0)}),
        (1, [2048] * 2, (4, 1), FLOAT32, {}),
    ],
    ids=["even", "short", "speculative", "window", "float32"],
)
def test_decoding_reads_its_keys_once(request, queries, keys, heads, dtype, options, page_size):
    """A group of many rows must fill the GPU for this. A smaller call trades bytes for blocks."""
    if queries * heads[0] // heads[1] > 4:
        request.getfixturevalue("few_multiprocessors")
    step = Step([queries] * len(keys), keys, heads, 128, dtype, page_size, causal=True, **options)
    counts = simulated(step.attend)
    assert step.key_bytes() <= counts.global_bytes <= 1.1 * step.key_bytes()
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    assert (counts.waits, counts.uploads) == (0, 0)


@pytest.mark.simulator
@pytest.mark.parametrize("page_size", [0, 16])
def test_no_block_does_much_when_one_request_holds_half_the_keys(page_size):
    step = Step([1] * len(SKEWED), SKEWED, (4, 1), 128, FLOAT16, page_size, causal=True)
    counts = simulated(step.attend)
    blocks = working_blocks(counts)
    assert len(blocks) >= 50 and blocks.max() <= 3 * blocks.mean()
    # The grid for paged keys has spare blocks, for all the keys that the table has room for.
    assert page_size or imbalance(counts) <= 3
    assert counts.global_bytes <= 1.1 * step.key_bytes()


@pytest.mark.simulator
@pytest.mark.parametrize("page_size", [0, 16])
def test_a_skewed_batch_that_fills_the_machine_leaves_no_block_idle(few_multiprocessors, page_size):
    step = Step([1] * len(SKEWED), SKEWED, (4, 1), 128, FLOAT16, page_size, causal=True)
    counts = simulated(step.attend)
    (decoding,) = (each for each in counts.kernels if each.name == "attention_decode")
    assert len(working_blocks(counts)) == decoding.grid[0] >= 4 * few_multiprocessors
    assert imbalance(counts) <= 3


@pytest.mark.simulator
def test_a_lone_speculative_request_has_a_block_for_every_256_keys():
    step = Step([4], [4096], (8, 1), 128, FLOAT16, 16, causal=True)
    assert len(working_blocks(simulated(step.attend))) >= 4096 / 256


@pytest.mark.parametrize("arch", [80, 90])
def test_enough_bytes_are_on_their_way_to_each_multiprocessor(arch):
    """An H100's memory needs about 25 KiB, at 3.35 TB/s and a latency of 1 µs."""
    step = Step([1], [2048], (4, 1), 128, FLOAT16, 16)
    (found,) = (each for each in launches_of(step.attend, arch) if each.shared)
    stage = found.define("TILE") * 2 * 128 * FLOAT16.itemsize
    assert found.resident_warps() * (found.define("STAGES") - 1) * stage >= 64 * 1024


@pytest.mark.parametrize("changed", ["key", "query"])
def test_no_bit_of_a_row_depends_on_what_the_row_does_not_see(changed):
    """The rows of a warp rescale together, but that must not show."""
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, 384, 1, 64)).astype(FLOAT16) for _ in "qkv")

    def attend():
        results = ragged.attention(*map(cupy.asarray, (q, k, v)), window=(300, 0), return_lse=True)
        return [np.delete(host(a)[0], seeing, axis=0) for a in results]

    # Row 355 is the last to see key 55, and lies amid the rows of its warp.
    seeing = slice(55, 356) if changed == "key" else 355
    before = attend()
    q[0, 355] *= 1 if changed == "key" else 2000
    k[0, 55] = q[0, 355] * 2000 if changed == "key" else k[0, 55]
    for found, expected in zip(attend(), before, strict=True):
        assert_same_bits(found, expected)
