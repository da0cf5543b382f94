"""Every counter against a value worked out by hand."""

import cupy
import numpy as np
import pytest

from tests.gpusim import measure

from .support import integers, needs_architecture, run

pytestmark = pytest.mark.simulator


def counted(body, **launch):
    data = integers(4096)
    with measure() as counts:
        run(body, data, **launch)
    return counts


@pytest.mark.parametrize(
    ("body", "sectors", "accesses"),
    [
        ("data[t] = 1;", 4, {4: 32}),
        ("data[t + 1] = 1;", 5, {4: 32}),
        ("data[31 - t] = 1;", 4, {4: 32}),
        ("data[t % 3 * 8] = 1;", 3, {4: 32}),
        ("data[t * 8] = 1;", 32, {4: 32}),
        ("data[0] = 1;", 1, {4: 32}),
        ("if (t < 9) data[t] = 1;", 2, {4: 9}),
        ("((char*)data)[t] = 1;", 1, {1: 32}),
        ("((int4*)data)[t + 32] = ((int4*)data)[t];", 32, {16: 64}),
        ("atomicAdd(data + t, 1);", 4, {4: 32}),
    ],
)
def test_global_traffic(body, sectors, accesses):
    counts = counted(body)
    assert (counts.global_bytes, counts.global_accesses) == (32 * sectors, accesses)


@pytest.mark.parametrize(
    ("store", "byte_offset", "wavefronts", "ideal"),
    [
        ("u32 [%0], %0", "4 * t", 1, 1),
        ("u32 [%0], 1", "0", 1, 1),
        ("u32 [%0], %0", "8 * t", 2, 1),
        ("u32 [%0], %0", "128 * t", 32, 1),
        ("u32 [%0], %0", "132 * t", 1, 1),
        ("u8 [%0], %0", "t", 1, 1),
        ("v2.u32 [%0], {%0, %0}", "8 * t", 2, 2),
        ("v2.u32 [%0], {%0, %0}", "16 * t", 4, 2),
        ("v4.u32 [%0], {%0, %0, %0, %0}", "16 * t", 4, 4),
        ("v4.u32 [%0], {%0, %0, %0, %0}", "128 * t", 32, 4),
        # Spread evenly over the banks as a whole, but not within any quarter of the warp.
        ("v4.u32 [%0], {%0, %0, %0, %0}", "t % 8 / 2 * 128 + t / 8 * 32 + t % 2 * 16", 16, 4),
    ],
)
def test_bank_conflicts(store, byte_offset, wavefronts, ideal):
    body = f"""extern __shared__ int4 s[];
        asm volatile("st.shared.{store};" :: "r"(shared_address(s) + {byte_offset}));"""
    counts = counted(body, shared=8192)
    assert (counts.shared_wavefronts, counts.ideal_wavefronts) == (wavefronts, ideal)


@needs_architecture(80)
@pytest.mark.parametrize(("slot", "each"), [("t * 8", 32), ("t * 8 + t % 8", 4)])
def test_cp_async_and_ldmatrix_go_by_quarter_warps(slot, each):
    body = f"""__shared__ int4 s[256];
        unsigned row = shared_address(s + {slot}), a, b, c, d;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
                     :: "r"(row), "l"(data + 4 * t), "r"(t < 10 ? 16 : 0));
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%0, %1, %2, %3}}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row));"""
    counts = counted(body)
    assert (counts.shared_wavefronts, counts.ideal_wavefronts) == (2 * each, 8)
    assert (counts.global_bytes, counts.global_accesses) == (160, {16: 10})


def test_mma_is_counted_per_warp():
    body = """float d[4] = {};
        for (int i = 0; i < data[5]; ++i)
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                         " {%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
                         : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(t));"""
    assert counted(body, blocks=3, threads=64).mma == 5 * 3 * 2


def run_ptx(body, blocks, threads, data):
    module = cupy.cuda.Module()
    declarations = ".reg .pred p; .reg .b32 r; .reg .b64 at;"
    module.load(f".entry probe(.param .u64 data) {{ {declarations} {body} }}".encode())
    with measure() as counts:
        module.get_function("probe")((blocks,), (threads,), (data,))
    return counts


def test_instructions_are_counted_per_warp_and_block():
    body = """mov.u32 r, %ctaid.x;
        again: sub.s32 r, r, 1; setp.ge.s32 p, r, 0; @p bra again;
        ret;"""
    counts = run_ptx(body, 3, 64, integers(1))
    (launch,) = counts.kernels
    assert (launch.name, launch.grid, launch.block) == ("probe", (3, 1, 1), (64, 1, 1))
    assert launch.block_instructions.tolist() == [2 * (2 + 3 * turns) for turns in (1, 2, 3)]
    assert counts.instructions == launch.instructions == 48


def test_lanes_meet_again_after_a_path_that_is_placed_out_of_line():
    body = """ld.param.u64 at, [data]; mov.u32 r, %tid.x; mad.wide.u32 at, r, 4, at;
        setp.eq.u32 p, r, 3; @p bra rare;
        join: st.global.u32 [at], r; ret;
        rare: mov.u32 r, 0; bra join;"""
    counts = run_ptx(body, 1, 32, integers(32))
    assert (counts.instructions, counts.global_bytes) == (9, 128)


@pytest.mark.parametrize(
    ("action", "launches", "waits", "uploads"),
    [
        (lambda x: x + 1, 1, 0, 0),
        (lambda x: x[1:].T, 0, 0, 0),
        (lambda x: x @ x, 1, 0, 0),
        (lambda x: cupy.asarray(np.ones(3)), 0, 0, 1),
        (lambda x: cupy.cuda.Device().synchronize(), 0, 1, 0),
        (lambda x: cupy.cuda.Stream.null.synchronize(), 0, 1, 0),
        (lambda x: cupy.cuda.Stream.null.record().synchronize(), 0, 1, 0),
        # A copy and the synchronisation that completes it are one wait.
        (lambda x: x.get(), 0, 1, 0),
        (lambda x: (x.get(), x.get()), 0, 2, 0),
        (lambda x: (x.get(), cupy.cuda.Stream.null.synchronize()), 0, 2, 0),
        (lambda x: (x.get(blocking=False), x + 1, cupy.cuda.Stream.null.synchronize()), 1, 2, 0),
    ],
)
def test_launches_waits_and_uploads(action, launches, waits, uploads):
    x = cupy.ones((4, 4), "float32")
    with measure() as counts:
        action(x)
    assert (counts.launches, counts.waits, counts.uploads) == (launches, waits, uploads)


def test_memsets_and_device_copies_are_traffic_but_not_launches():
    source = integers(100)
    with measure() as counts:
        cupy.zeros(100, "int32").data.copy_from_device(source.data, 400)
    assert (counts.launches, counts.global_bytes) == (0, 400 + 800)


def test_measurements_nest_and_end():
    data = integers(32)
    with measure() as outer:
        run("data[t] = 1;", data)
        with measure() as inner:
            run("data[t] = 1;", data)
    run("data[t] = 1;", data)
    assert (outer.launches, outer.global_bytes, outer.global_accesses) == (2, 256, {4: 64})
    assert (inner.launches, inner.global_bytes, inner.global_accesses) == (1, 128, {4: 32})
