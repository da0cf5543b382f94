"""The thread count changes nothing but speed, and the pool survives forks and other callers."""

import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ragged
from ragged.kernels import cgroups, threads
from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.common import launch
from ragged.kernels.cpu.copy import compress
from ragged.kernels.cpu.maxsim import forward as max_similarity
from ragged.kernels.cpu.scan import cumulative
from ragged.kernels.cpu.segment import embedding_bag
from ragged.kernels.interface import AttentionParams, Pairs
from tests.kernels.cpu import child

pytestmark = pytest.mark.usefixtures("restore_thread_count")


def batch(features, *, huge_item):
    """Float32 values and offsets. A huge item has half of the rows."""
    rng = np.random.default_rng(features)
    lengths = rng.lognormal(2, 1, 30_000 // features + 50).astype(np.int64)
    if huge_item:
        lengths[len(lengths) // 3] = lengths.sum()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    values = rng.standard_normal((offsets[-1], features), np.float32)
    if not huge_item:  # Even the sign of a NaN must not change.
        spots = rng.integers(values.size, size=values.size // 50)
        values.flat[spots] = rng.choice([np.nan, -np.nan, np.inf, -np.inf], len(spots))
    return values, offsets


def written(kernel, *inputs, shape, dtype=np.float32, **options):
    out = np.full(shape, -7, dtype)
    kernel(*inputs, out, **options)
    return out.tobytes()


def all_results(values, offsets):
    items, (rows, features) = len(offsets) - 1, values.shape
    results = {
        op: written(
            cpu.segment_reduce, values, offsets, shape=(items, features), dtype=dtype,
            op=op, empty=np.zeros((), dtype), ddof=0,
        )
        for op, dtype in (("sum", "f"), ("var", "f"), ("logsumexp", "f"), ("argmax", np.int64))
    }  # fmt: skip
    padded = (items, 9, features)
    fill = np.ones((), np.float32)
    return results | {
        "softmax": written(cpu.segment_softmax, values, offsets, shape=values.shape, log=False),
        "gather": written(cpu.gather, values, offsets, shape=(items + 1, features)),
        "pad": written(cpu.pad, values, offsets, shape=padded, fill=fill, left=True),
        "unpad": written(cpu.unpad, values[None], offsets[[0, -1]], shape=values.shape, left=True),
        "ids": written(cpu.segment_ids, offsets, shape=rows, dtype=np.int64, positions=True),
    }


def row_results(values, offsets):
    items, (rows, features) = len(offsets) - 1, values.shape
    like_values, per_item = {"shape": values.shape}, {"shape": (items, features)}
    keep, index = values[:, 0] > 0, np.arange(rows) * 7 % (rows + 2)
    weights, columns = values[:, 0].copy(), np.arange(41) * (rows // 40)
    near_one, halves = 1 + values / 1000, np.diff(offsets) // 2
    spaced = offsets + 9 * np.arange(len(offsets))
    return {
        "slice": written(cpu.copy_runs, values, offsets, 0 * offsets, 1, **like_values),
        "repeat": written(cpu.copy_runs, values, offsets, offsets[:-1], 0, **like_values),
        "reverse": written(cpu.copy_runs, values, offsets, offsets[1:] - 1, -1, **like_values),
        "transpose": written(cpu.copy_runs, values, columns, None, 40, **like_values),
        "shift": written(
            cpu.segment_shift, values, offsets, 3, **like_values, fill=None, reverse=False
        ),
        "tails": written(
            cpu.pick_tails, weights, offsets, np.arange(-rows, 0), offsets, shape=(rows,)
        ),
        "convolve": written(
            cpu.segment_correlate, weights, weights[:10], offsets, None, spaced, 0 * halves,
            shape=(spaced[-1],), step=-1,
        ),
        "compress": written(cpu.compress, values, keep, shape=(keep.sum(), features)),
        "locate": written(
            cpu.locate, -(values > 0).astype(np.int64), offsets, offsets, **like_values,
            dtype=np.int64,
        ),
        "place": written(
            cpu.place_runs, values, offsets[:-1], halves, offsets[1:] - halves, offsets,
            **like_values,
        ),
        "divide": written(
            cpu.segment_arithmetic, values, values[:items], offsets, **like_values,
            op="divide", reflected=True,
        ),
        "cumsum": written(cpu.segment_scan, values, offsets, **like_values, op="sum"),
        "cumprod": written(cpu.segment_scan, near_one, offsets, **like_values, op="prod"),
        "bag": written(cpu.embedding_bag, values, index, weights, offsets, **per_item, mode="mean"),
        "peak": written(cpu.embedding_bag, values, index, None, offsets, **per_item, mode="max"),
    }  # fmt: skip


def layer_results(values):
    (rows, features), flat = values.shape, values.ravel()
    grad, weight = values[::-1].copy(), np.linspace(1, 2, features, dtype=np.float32)
    targets, heads = np.arange(rows) % (features + 2) - 1, np.tile(values[:, None], (1, 2, 2))
    shape, ignore = values.shape, {"ignore_index": -1}
    d_x, sums = np.full_like(values, -7), np.full((2, features), -7, np.float32)
    cpu.norm_backward(values, weight, grad, d_x, *sums, kind="layer", eps=1e-5)
    loss, moments = np.full(rows, -7, np.float32), np.full((rows, 2), -7, np.float32)
    cpu.cross_entropy(values, targets, loss, moments, **ignore)
    return [
        *(result.tobytes() for result in (d_x, sums, loss, moments)),
        written(cpu.cross_entropy_backward, values, targets, moments, loss, **ignore, shape=shape),
        written(cpu.norm, values, weight, weight, shape=shape, kind="layer", eps=1e-5),
        written(cpu.activation, flat, shape=flat.shape, kind="gelu"),
        written(cpu.activation_backward, flat, grad.ravel(), shape=flat.shape, kind="gelu"),
        written(cpu.dropout, flat, shape=flat.shape, threshold=2**30, scale=2.0, seed=1),
        written(
            cpu.rotary, heads, targets, shape=heads.shape, base=1e4, interleaved=False,
            inverse=False,
        ),
    ]  # fmt: skip


def attend(lengths, *, heads, right):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    q, k, v = np.random.default_rng(0).standard_normal((3, offsets[-1], heads, 24), np.float32)
    out, lse = np.full_like(q, -7), np.full(q.shape[:2], -7, np.float32)
    params = AttentionParams(q, k, v, offsets, offsets, np.diff(offsets), 0.2, right=right)
    cpu.attention(params, out, lse)
    return out.tobytes(), lse.tobytes()


def assert_same_on_any_threads(monkeypatch, compute):
    monkeypatch.setattr(launch, "PART_COST", 1024)  # So that these small inputs are split too.
    threads.set_num_threads(1)
    expected = compute()
    for count in (2, 5):
        threads.set_num_threads(count)
        same = compute() == expected  # Apart, or a failure would spend minutes on a diff.
        assert same, f"{count} threads"


@pytest.mark.parametrize("huge_item", [False, True])
@pytest.mark.parametrize("features", [1, 3, 70])
def test_same_bits_on_any_number_of_threads(monkeypatch, features, huge_item):
    values, offsets = batch(features, huge_item=huge_item)
    assert_same_on_any_threads(monkeypatch, lambda: all_results(values, offsets))


@pytest.mark.parametrize("huge_item", [False, True])
@pytest.mark.parametrize("features", [1, 3, 70])
def test_runs_scans_and_bags_are_the_same_on_any_threads(monkeypatch, features, huge_item):
    monkeypatch.setattr(compress, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(cumulative, "LONGEST_VALUES", 1000)
    values, offsets = batch(features, huge_item=huge_item)
    assert_same_on_any_threads(monkeypatch, lambda: row_results(values, offsets))


@pytest.mark.parametrize("finite", [False, True])
@pytest.mark.parametrize("features", [1, 3, 70, 1500])
def test_layers_are_the_same_on_any_threads(monkeypatch, features, finite):
    values, _ = batch(features, huge_item=finite)
    assert_same_on_any_threads(monkeypatch, lambda: layer_results(values))


@pytest.mark.parametrize(
    ("lengths", "heads", "right"),
    [([0, 5, 70, 0, 0, 1, 300, 17, 0], 3, -1), ([3, 1500, 9], 1, 0), ([1], 7, -1)],
)
def test_attention_has_the_same_bits_on_any_number_of_threads(monkeypatch, lengths, heads, right):
    assert_same_on_any_threads(monkeypatch, lambda: attend(lengths, heads=heads, right=right))


def run_the_first_eighth(run_part, parts):
    """If an item is shared evenly, that deals with little of it."""
    return [run_part(part) for part in range(-(-parts // 8))]


def test_one_huge_item_is_shared_among_the_parts(monkeypatch):
    monkeypatch.setattr(launch, "run_parts", run_the_first_eighth)
    threads.set_num_threads(2)
    values = np.ones((100_000, 16), np.float32)
    offsets = np.array([0, len(values)])
    softmax = written(cpu.segment_softmax, values, offsets, shape=values.shape, log=False)
    for result in (softmax, attend([4096], heads=1, right=-1)[0]):
        assert 0 < (np.frombuffer(result, np.float32) != -7).mean() < 0.25


def test_one_huge_item_is_shared_in_runs_scans_and_bags(monkeypatch):
    threads.set_num_threads(2)
    values = np.ones((200_000, 16), np.float32)
    offsets, index = np.array([0, len(values)]), np.arange(len(values))
    monkeypatch.setattr(embedding_bag, "allocate", np.zeros)
    monkeypatch.setattr(launch, "run_parts", run_the_first_eighth)
    results = [
        written(cpu.copy_runs, values, offsets, None, 0, shape=values.shape),
        written(cpu.compress, values, index >= 0, shape=values.shape),
        written(cpu.segment_scan, values, offsets, shape=values.shape, op="sum"),
        written(
            cpu.segment_arithmetic, values, values[:1], offsets, shape=values.shape,
            op="add", reflected=False,
        ),
    ]  # fmt: skip
    for result in results:
        assert 0 < (np.frombuffer(result, np.float32) != -7).mean() < 0.25
    bag = written(cpu.embedding_bag, values, index, None, offsets, shape=(1, 16), mode="sum")
    assert 0 < np.frombuffer(bag, np.float32)[0] < 0.25 * len(values)


def test_a_huge_document_starts_first_and_takes_no_others_into_its_part(monkeypatch):
    threads.set_num_threads(2)
    lengths = np.where(np.arange(1001) == 600, 100_000, 100)
    documents = ragged.from_lengths(np.ones((lengths.sum(), 16), np.float32), lengths)
    query, ends = np.ones((4, 16), np.float32), np.array([[0, 4], [0, len(lengths)]])
    pairs = Pairs(query, documents.values, ends[0], documents.offsets, ends[1], None)
    assert set(np.frombuffer(written(cpu.maxsim, pairs, shape=1001), np.float32)) == {64}
    monkeypatch.setattr(launch, "run_parts", run_the_first_eighth)
    (scored,) = np.nonzero(np.frombuffer(written(cpu.maxsim, pairs, shape=1001), np.float32) != -7)
    assert scored[-1] == 600
    assert lengths[scored[:-1]].sum() < max_similarity.RUN_BYTES / documents.values[0].nbytes


def test_small_inputs_stay_on_the_calling_thread(monkeypatch):
    launches = []
    monkeypatch.setattr(launch, "run_parts", lambda run_part, parts: launches.append(parts))
    threads.set_num_threads(8)
    all_results(np.ones((100, 3), np.float32), np.array([0, 40, 100]))
    row_results(np.ones((100, 3), np.float32), np.array([0, 40, 100]))
    layer_results(np.ones((100, 3), np.float32))
    attend([20, 30], heads=2, right=-1)
    assert launches == []


def test_parts_run_at_the_same_time():
    threads.set_num_threads(3)
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(threads.run_parts(lambda part: meeting.wait(), 3)) == [0, 1, 2]


def test_an_error_in_a_part_reaches_the_caller():
    threads.set_num_threads(3)
    with pytest.raises(ZeroDivisionError):
        threads.run_parts(lambda part: 1 // (part - 5), 8)
    assert sorted(threads.run_parts(lambda part: part, 8)) == list(range(8))


def test_the_pool_does_not_keep_a_calls_arrays_alive():
    threads.set_num_threads(4)
    for _ in range(200):
        array = np.zeros(8)
        alive = weakref.ref(array)
        threads.run_parts(array.item, 8)
        del array
        assert alive() is None


def test_several_callers_at_once(monkeypatch):
    monkeypatch.setattr(launch, "PART_COST", 1024)
    threads.set_num_threads(3)

    def compute(features):
        results = all_results(*batch(features, huge_item=True))
        return results, attend([features, 300], heads=2, right=0)

    cases = [1, 3, 70, 1, 3, 70] * 2
    with ThreadPoolExecutor(6) as callers:
        together = list(callers.map(compute, cases))
    same = together == [compute(features) for features in cases]
    assert same


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_its_own_pool_and_can_compile(tmp_path):
    code = """
        import os, signal, threading
        import numpy as np
        from ragged.kernels.cpu import api as cpu

        x = np.linspace(-3, 3, 1 << 21, dtype=np.float32)

        def gelu(approximate):
            out = np.empty_like(x)
            cpu.activation(x, out, kind="gelu_tanh" if approximate else "gelu")
            return out

        expected = gelu(False)
        compiling = threading.Thread(target=gelu, args=(True,))
        compiling.start()
        if os.fork() == 0:
            signal.alarm(120)
            same = np.array_equal(gelu(False), expected)
            close = np.allclose(gelu(True), expected, atol=1e-2)
            print(same, close, threading.active_count(), flush=True)
            os._exit(0)
        print(os.wait()[1], np.array_equal(gelu(False), expected))
    """
    printed = child.run(code, RAGGED_NUM_THREADS=3, NUMBA_CACHE_DIR=tmp_path)
    assert printed.splitlines() == ["True True 3", "0 True"]


def test_the_default_is_the_variable_or_else_the_usable_cpus(monkeypatch, tmp_path):
    monkeypatch.setenv("RAGGED_NUM_THREADS", "7")
    assert threads.get_num_threads() == 7
    monkeypatch.setattr(threads, "_requested", None)
    monkeypatch.delenv("RAGGED_NUM_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {4, 6, 9}, raising=False)
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "missing")
    assert threads.get_num_threads() == 3


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("memberships", "files", "count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/a:b", {"pod/cpu.max": "125000 50000", "pod/a:b/cpu.max": "800000 100000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/unseen\n0::/", version_1(".", 200_000), 2),
        ("2:cpu:/job", version_1(".", -1) | version_1("job", 400_000), 4),
        ("3:cpuset:/job\n2:cpu:/", version_1(".", -1) | version_1("job", 400_000), 64),
    ],
)
def test_a_containers_quota_bounds_the_default(monkeypatch, tmp_path, memberships, files, count):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.delenv("RAGGED_NUM_THREADS", raising=False)
    assert threads.get_num_threads() == count


@pytest.mark.parametrize("text", ["0", "-2", "1.5", "many"])
def test_a_bad_variable_is_named(monkeypatch, text):
    monkeypatch.setenv("RAGGED_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"RAGGED_NUM_THREADS .* not '{text}'"):
        threads.get_num_threads()


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_count_is_refused_and_changes_nothing(count, error):
    threads.set_num_threads(np.int64(3))
    with pytest.raises(error, match="number of threads"):
        threads.set_num_threads(count)
    assert threads.get_num_threads() == 3


def test_the_thread_count_needs_no_numba():
    code = "import sys, ragged.kernels.threads; print('numba' in sys.modules)"
    assert child.run(code) == "False"
