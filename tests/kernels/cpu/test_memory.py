"""Results are aligned. Large ones are recycled, and zeroed by the system where that is quicker."""

import copy
import gc
import platform
import sys
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ragged
from ragged.kernels import cgroups, host_memory, spare_pages
from ragged.kernels.cpu import api as cpu
from ragged.kernels.host_memory import MAPPED_SIZE, POOLED_SIZE
from ragged.kernels.spare_pages import Spares
from tests.kernels.cpu import child

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux results are mapped")

FLOAT32 = np.dtype(np.float32)


@pytest.mark.parametrize(
    "shape", [(), (0, 3), (1,), (5, 7), (POOLED_SIZE,), (2, MAPPED_SIZE // 8 + 1)]
)
def test_empty_is_aligned_and_writable(shape):
    for _ in range(8):
        array = cpu.empty(shape, FLOAT32, None)
        assert (array.shape, array.dtype) == (shape, FLOAT32)
        assert array.flags.c_contiguous and array.flags.writeable
        assert array.size == 0 or array.ctypes.data % 64 == 0


def test_too_much_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        cpu.empty((1 << 58,), FLOAT32, None)


@pytest.mark.parametrize("fill", [0.0, -0.0, 2.0])
@pytest.mark.parametrize("spare_items", [0, 1])
def test_large_padding_replaces_what_the_result_held_and_nothing_else(fill, spare_items):
    width = MAPPED_SIZE // 8
    whole = cpu.empty((2 + spare_items, width, 1), FLOAT32, None)
    whole[...] = 9
    values = np.array([[1], [2], [3]], FLOAT32)
    cpu.pad(values, np.array([0, 2, 3]), whole[:2], fill=np.array(fill, FLOAT32), left=False)
    expected = np.full_like(whole, fill)
    expected[0, :2], expected[1, :1], expected[2:] = values[:2], values[2:], 9
    assert np.array_equal(whole.view(np.uint32), expected.view(np.uint32))


LARGE = 32 << 20  # So large that the room for aligning a mapping hardly counts.


@pytest.fixture
def spares(monkeypatch):
    """An empty cache, with room for three large mappings."""
    gc.collect()
    monkeypatch.setattr(host_memory, "_spares", Spares())
    host_memory._spares.limit = 7 * LARGE // 2
    return host_memory._spares


def large(times=1.0):
    return cpu.empty((int(times * LARGE) // 4,), FLOAT32, None)


def through_torch(array):
    return pytest.importorskip("torch").from_dlpack(array)[3:]


@on_linux
@pytest.mark.parametrize(
    "hold",
    [
        lambda array: array,
        lambda array: array[5:][::2][:1],
        lambda array: array.view(np.int16).reshape(2, -1).T,
        lambda array: array.view(np.recarray)[1:],
        lambda array: array.base,
        lambda array: array.__dlpack__(),
        lambda array: array.flat,
        memoryview,
        np.frombuffer,
        np.from_dlpack,
        through_torch,
    ],
)
def test_pages_are_recycled_only_after_their_last_view(spares, hold):
    array = large()
    address, holder = array.ctypes.data, hold(array)
    del array
    gc.collect()
    other = large()
    assert abs(other.ctypes.data - address) >= LARGE and not spares.mappings
    del holder
    assert len(spares.mappings) == 1
    assert large().ctypes.data == address


@on_linux
def test_copying_a_base_cannot_give_up_its_pages_twice(spares):
    array = large()
    with pytest.raises(TypeError, match="copy the array"):
        copy.copy(array.base.base)
    assert not spares.mappings


@on_linux
def test_an_array_that_a_finalizer_revives_keeps_its_pages(spares):
    revived = []

    class Cycle:
        def __del__(self):
            revived.append(self.array)

    cycle = Cycle()
    cycle.array, cycle.itself = large(), cycle
    del cycle
    gc.collect()
    assert revived and not spares.mappings


@on_linux
def test_spares_are_bounded_and_the_oldest_go_first(spares):
    arrays = [large() for _ in range(5)]
    addresses = [array.ctypes.data for array in arrays]
    while arrays:
        del arrays[0]
    large(4)  # Too large to keep, so it displaces nothing.
    assert len(spares.mappings) == 3
    arrays = [large() for _ in range(3)]
    assert [array.ctypes.data for array in arrays] == addresses[:1:-1]


@on_linux
@pytest.mark.parametrize(("times", "recycled"), [(1, False), (2, True), (3, True), (3.1, False)])
def test_a_spare_serves_results_from_half_its_size(spares, times, recycled):
    large(3)
    array = large(times)
    array[-1] = 1
    assert array.base.base.recycled == recycled
    assert len(spares.mappings) == (times == 1)  # One that is just too small is released.


@on_linux
def test_growing_batches_leave_no_trail_of_spares(spares):
    for times in (0.2, 0.3, 0.5, 0.9):
        large(times)
        assert len(spares.mappings) == 1


@on_linux
@pytest.mark.parametrize("items", [2, 512], ids=["sparse", "dense"])
@pytest.mark.parametrize("left", [False, True])
def test_recycled_pages_leave_nothing_in_padding(spares, items, left):
    large(1.5).fill(9)
    out = cpu.empty((items, LARGE // 4 // items, 1), FLOAT32, None)
    assert not spares.mappings
    values = np.ones((items, 1), FLOAT32)
    cpu.pad(values, np.arange(items + 1), out, fill=np.zeros((), FLOAT32), left=left)
    assert np.count_nonzero(out) == items and (out[:, -1 if left else 0] == 1).all()


@on_linux
def test_threads_and_finalizers_inside_the_allocator_never_share_pages(spares):
    def churn(mark):
        doomed, files = [], (host_memory.__file__, spare_pages.__file__)

        def free_one_inside(frame, event, argument):
            if frame.f_code.co_filename in files and doomed and rng.random() < 0.1:
                doomed.pop()
            return free_one_inside

        rng = np.random.default_rng(mark)
        for _ in range(40):
            doomed[:] = large(), large()
            sys.settrace(free_one_inside)
            try:
                arrays = large(), large()
                for place, array in enumerate(arrays):
                    array[:2] = mark, place
                large()
            finally:
                sys.settrace(None)
            assert [list(array[:2]) for array in arrays] == [[mark, 0], [mark, 1]]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(churn, range(1, 5)))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(spares.mappings)) == len(spares.mappings) <= 3


PRELUDE = """
import os
import numpy as np
from ragged.kernels import host_memory

def large():
    return host_memory.allocate((32 << 20,), np.dtype(np.uint8))
"""


@on_linux
def test_a_fork_drops_the_spares_and_keeps_results_private():
    code = """
kept = large()
kept[:] = 1
large()
assert host_memory._spares.mappings
if os.fork() == 0:
    inherited = len(host_memory._spares.mappings)
    del kept
    large()[:] = 2
    os._exit(inherited)
print(os.wait()[1], kept.min(), kept.max())
"""
    assert child.run(PRELUDE + code, RAGGED_SPARE_MB=None) == "0 1 1"


@on_linux
def test_a_forked_child_gives_back_its_spares_and_no_thread_outlives_them():
    code = """
import time
from ragged.kernels import spare_pages
spare_pages.IDLE_SECONDS = 0.05
threads = lambda: len(os.listdir("/proc/self/task"))
inherited = large()
if os.fork() == 0:
    before = threads()
    del inherited
    assert host_memory._spares.mappings
    for _ in range(3000):
        time.sleep(0.01 * (threads() > before))
    os._exit(len(host_memory._spares.mappings) + threads() - before)
print(os.wait()[1])
"""
    assert child.run(PRELUDE + code, RAGGED_SPARE_MB=None) == "0"


@on_linux
@pytest.mark.parametrize(("setting", "count"), [(None, 3), ("", 3), ("0", 0), ("80", 2)])
def test_the_environment_sets_the_bound(setting, count):
    code = "large(), large(), large(); print(len(host_memory._spares.mappings))"
    assert child.run(PRELUDE + code, RAGGED_SPARE_MB=setting) == str(count)


@pytest.mark.parametrize("setting", ["-1", "1GB"])
def test_a_bad_bound_is_named(monkeypatch, setting):
    monkeypatch.setenv("RAGGED_SPARE_MB", setting)
    with pytest.raises(ValueError, match=f"RAGGED_SPARE_MB must be .* not '{setting}'"):
        Spares().take(POOLED_SIZE)


def test_a_result_that_outlives_the_module_exits_quietly():
    process = child.start("-c", PRELUDE + "os.result = large()", **child.PLAIN)
    assert process.communicate(timeout=60) == ("", "")


@pytest.mark.parametrize("features", [131_072, 131_073, 262_145])
def test_softmax_of_very_wide_rows_needs_little_scratch(features):
    values = np.random.default_rng(0).standard_normal((64, features), FLOAT32)
    offsets, out = np.arange(0, 65, 2), np.empty_like(values)
    cpu.segment_softmax(values[:2], offsets[:2], out[:2], log=False)  # Compiles the kernel.
    threads = ragged.get_num_threads()
    tracemalloc.start()
    try:
        cpu.segment_softmax(values, offsets, out, log=False)
        assert tracemalloc.get_traced_memory()[1] < (2 * threads + 1) * values[0].nbytes
    finally:
        tracemalloc.stop()
    exponentials = np.exp(values.astype(np.float64)).reshape(32, 2, features)
    expected = exponentials / exponentials.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(out.reshape(expected.shape), expected, rtol=2e-6)


@on_linux
@pytest.mark.parametrize(("spare_mb", "is_kept"), [(None, True), (0, False)])
def test_the_pages_of_smaller_results_are_kept_between_steps(spare_mb, is_kept):
    code = """
        import resource
        import numpy as np
        import ragged
        for rows in (2**18, 2**18, 2**18 - 9000, 2**18 - 5000):
            x = ragged.ones((1, ragged.Dim([rows])), np.float32, device="cpu")
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            results = [(x + 1, x.copy(), ragged.exp(x), x.astype("i4")) for _ in range(10)]
            del results
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert (int(child.run(code, RAGGED_SPARE_MB=spare_mb)) < 10) == is_kept


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="relies on glibc's malloc")
def test_malloc_still_gives_back_what_the_program_frees():
    code = """
        import numpy as np, ragged
        from ragged.kernels import host_memory
        ragged.ones((1, ragged.Dim([3_000_000])), device="cpu") + 1
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        large, small = zip(*[(np.ones(16 << 20, "u1"), np.ones(200_000, "u1")) for _ in range(4)])
        del large
        print((resident() - before) >> 20)
    """
    assert int(child.run(code)) < 8


@on_linux
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_under_a_limit_freed_results_leave_room_for_anybody(limit, field):
    code = f"""
import resource, time
results = [large() for _ in range(8)]
large()
# malloc reserves 64 MB of addresses for a new thread, so the reaper must have run by now.
host_memory._spares._wake_ups.put(None)
while not host_memory._spares._wake_ups.empty():
    time.sleep(0.001)
assert host_memory._spares.mappings
size = int(open("/proc/self/statm").read().split()[{field}]) * 4096
resource.setrlimit(resource.{limit}, (size, -1))
del results
np.empty(9 * 32 << 20, np.uint8)
for _ in range(2):
    [large() for _ in range(9)]
    np.empty(9 * 32 << 20, np.uint8)
"""
    child.run(PRELUDE + code, RAGGED_SPARE_MB=None)


@on_linux
def test_idle_spares_are_given_back(spares, monkeypatch):
    monkeypatch.setattr(spare_pages, "IDLE_SECONDS", 0.01)
    for _ in range(2):
        pages = weakref.ref(large().base.base.pages)
        for _ in range(3000):
            time.sleep(0.01 * (pages() is not None))
        assert pages() is None


@on_linux
@pytest.mark.parametrize(
    ("group", "file"), [("0::/", "memory.max"), ("4:memory:/", "memory/memory.limit_in_bytes")]
)
def test_in_a_small_container_the_system_may_take_spare_pages(
    spares, monkeypatch, tmp_path, group, file
):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(f"{256 << 20}\n")
    (tmp_path / "groups").write_text(group)
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "groups")
    advice = []
    monkeypatch.setattr(spare_pages.Mapping, "advise", lambda _, kind: advice.append(kind) or True)
    [cpu.empty((1 << 18,), FLOAT32, None) for _ in range(100)]
    assert (len(spares.mappings), advice) == (100, ["MADV_FREE"] * 92)


@on_linux
def test_a_small_spare_grows_with_the_batch_and_leaves_nothing_in_zeros(spares):
    for size in range(300_000, 3_000_000, 200_001):
        array = ragged._buffers.allocation.zeros((size,), np.dtype(np.uint8))
        assert not spares.mappings and not array.any()
        array.fill(1)
        del array
