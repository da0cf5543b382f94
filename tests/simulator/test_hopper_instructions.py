"""wgmma, mbarrier and the roles of warps against NumPy, on a real Hopper too."""

import cupy
import numpy as np
import pytest

from tests import gpusim

from .hopper_support import ON_HOPPER, as_tile, by_thread, run, run_pipeline, small_integers

pytestmark = ON_HOPPER


@pytest.mark.parametrize("left", ["descriptor(tiles)", "mine"], ids=["shared", "registers"])
def test_products_take_signs_and_may_drop_the_old_sums(left):
    a, b, c = small_integers(64, 16), small_integers(8, 16, seed=1), small_integers(64, 8, seed=2)
    sums = cupy.asarray(np.stack([by_thread(c)] * 4, axis=1), "f4")
    body = f"""
        __shared__ uint4 tiles[144];
        for (int i = t; i < 144; i += 128) tiles[i] = operands[i];
        const uint4 mine = fragments[t];
        float d[4][4];
        for (int i = 0; i < 16; i++) d[i / 4][i % 4] = sums[16 * t + i];
        fence_proxy(), __syncthreads();
        for (auto& each : d) pin(each);
        fence_products();
        multiply<1, 1, 1>(d[0], {left}, descriptor(tiles + 128));
        multiply<1, -1, 1>(d[1], {left}, descriptor(tiles + 128));
        multiply<0, 1, -1>(d[2], {left}, descriptor(tiles + 128));
        multiply<0, -1, -1>(d[3], {left}, descriptor(tiles + 128));
        commit_products(), await_products<0>();
        for (auto& each : d) pin(each);
        for (int i = 0; i < 16; i++) sums[16 * t + i] = d[i / 4][i % 4];"""
    operands = cupy.asarray(as_tile(np.vstack([a, b]))), cupy.asarray(by_thread(a), "f2")
    run(body, *operands, sums, parameters="uint4* operands, uint4* fragments, float* sums")
    expected = [by_thread(x) for x in (c + a @ b.T, c - a @ b.T, -a @ b.T, a @ b.T)]
    np.testing.assert_array_equal(sums.get(), np.stack(expected, axis=1))


def test_a_warp_specialised_pipeline_is_exact():
    np.testing.assert_array_equal(*run_pipeline())


@pytest.mark.simulator
def test_products_and_bulk_copies_are_counted():
    with gpusim.measure() as counts:
        run_pipeline(steps=3)
    (kernel,) = counts.kernels
    assert kernel.wgmma == 3 * 8
    assert kernel.mma * 16 * 8 * 16 == 3 * 128 * 8 * 16
    assert kernel.bulk_bytes == kernel.global_bytes == 3 * (136 * 16 * 2 + 128 * 8 * 4)
    assert not kernel.global_accesses


def test_a_phase_ends_when_its_arrivals_and_its_bytes_have_come():
    """After each step, the parity of the phase that is open."""
    steps = [
        ("init(&barrier, 3)", 0),
        ("arrive(&barrier)", 0),
        ('PTX("mbarrier.arrive.shared::cta.b64 _, [%0], 2;" :: "r"(at(&barrier)))', 1),
        ("arrive(&barrier), arrive(&barrier), arrive_expecting(&barrier, 16)", 1),
        ("bulk_load(&tile, data, 16, &barrier), wait(&barrier, 1)", 0),
        ('PTX("mbarrier.expect_tx.shared::cta.b64 [%0], 16;" :: "r"(at(&barrier)))', 0),
        ("arrive(&barrier), arrive(&barrier), arrive(&barrier)", 0),
        ("bulk_load(&tile, data, 16, &barrier), wait(&barrier, 0)", 1),
        ('PTX("mbarrier.inval.shared::cta.b64 [%0];" :: "r"(at(&barrier))); init(&barrier, 1)', 0),
        ("arrive(&barrier)", 1),
    ]
    look = """PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
                  "selp.b32 %0, 1, 0, p; }" : "=r"(*open++) : "r"(at(&barrier)));"""
    body = "__shared__ u64 barrier; __shared__ uint4 tile; int* open = data + 4;"
    data = cupy.asarray(np.full(4 + len(steps), -1, "i4"))
    run(body + "".join(f"{step}; {look}" for step, _ in steps), data, threads=1)
    assert data.get()[4:].tolist() == [parity for _, parity in steps]


def test_an_arrival_gives_a_token_to_wait_with():
    body = """
        __shared__ u64 barrier;
        __shared__ int values[3][128];
        if (t == 0) init(&barrier, 128);
        __syncthreads();
        for (int lap = 0; lap < 3; lap++) {
            values[lap][t] = data[t];
            PTX("{ .reg .pred p; .reg .b64 token; mbarrier.arrive.shared::cta.b64 token, [%0];"
                "AGAIN: mbarrier.try_wait.shared::cta.b64 p, [%0], token, 1000; @!p bra AGAIN; }"
                :: "r"(at(&barrier)));
            data[t] = values[lap][(t + 7) % 128];
        }"""
    data = cupy.asarray(np.arange(128, dtype="i4"))
    run(body, data)
    np.testing.assert_array_equal(data.get(), np.roll(np.arange(128), -21))


@pytest.mark.parametrize(("suffix", "then"), [(".noinc", ""), ("", "arrive(&barrier);")])
def test_cp_async_reports_to_an_mbarrier(suffix, then):
    body = f"""
        __shared__ u64 barrier;
        __shared__ int4 tile[32];
        if (t == 0) init(&barrier, 32);
        __syncthreads();
        if (t >= 32) {{
            copy_async(tile + t - 32, data + 4 * (t - 32));
            PTX("cp.async.mbarrier.arrive{suffix}.shared::cta.b64 [%0];" :: "r"(at(&barrier)));
            {then}
            PTX("cp.async.wait_all;" ::);
        }} else {{
            wait(&barrier, 0);
            data[128 + t] = tile[31 - t].y;
        }}"""
    data = cupy.asarray(np.arange(160, dtype="i4"))
    run(body, data, threads=64)
    np.testing.assert_array_equal(data.get()[128:], np.arange(125, 0, -4))


def test_named_barriers_hand_a_value_back_and_forth():
    """The third warp takes no part, and the others wait at different instructions."""
    body = """
        __shared__ int value[32];
        for (int lap = 0; lap < 4; lap++) {
            if (t < 32) {
                value[t] = data[t], arrive_at(1, 64);
                sync_at(2, 64), data[t] = value[31 - t] + 1, __syncwarp();
            } else if (t < 64) {
                sync_at(1, 64), value[t - 32] *= 2, arrive_at(2, 64);
            }
        }"""
    data = cupy.asarray(np.arange(32, dtype="i4"))
    run(body, data, threads=96)
    np.testing.assert_array_equal(data.get(), 16 * np.arange(32) + 15)


def test_one_lane_of_each_warp_is_elected_and_all_learn_which():
    body = """PTX("{ .reg .pred p; elect.sync %0|p, -1; selp.b32 %1, 1, 0, p; }"
                  : "=r"(data[t]), "=r"(data[64 + t]) :);"""
    data = cupy.empty((2, 2, 32), "i4")
    run(body, data, threads=64)
    numbers, elected = data.get()
    assert elected.sum(axis=1).tolist() == [1, 1]
    assert (numbers == elected.argmax(axis=1)[:, None]).all()


def test_atomics_in_shared_memory_need_no_order():
    body = """
        __shared__ int total;
        if (t == 0) total = 0;
        sync_at(1, 128), atomicAdd(&total, t), sync_at(1, 128);
        data[t] = total;"""
    data = cupy.empty(128, "i4")
    run(body, data)
    assert set(data.get().tolist()) == {sum(range(128))}
