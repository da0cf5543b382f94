"""Mistakes with Hopper's instructions, planted in kernels that are right without them."""

import cupy
import pytest

from tests.gpusim import DeviceFault

from .hopper_support import ON_HOPPER, PIPELINE, run, run_pipeline, tensor_map
from .support import integers
from .test_planted_faults import MISTAKE

pytestmark = [*ON_HOPPER, pytest.mark.simulator]

AWAIT = "await_products<0>(), pin(d);"
RELEASE = "if (t % 32 == 0) arrive(empty + stage);"
EXPECT = "sizeof(Operands))"

# The text of hopper_pipeline.cu to replace, its replacement, and the fault.
IN_THE_PIPELINE = {
    "no wait for the load": ("wait(full + stage, step / 2 % 2);", "", "no wait for a bulk load"),
    "no wait for a free stage": (
        "wait(empty + stage, (step / 2 + 1) % 2);", "", "could count for phase 0",
    ),
    "wrong first parity": ("step / 2 + 1", "step / 2", "deadlock.* 8 arrivals and 0 bytes"),
    "too few bytes expected": (EXPECT, "sizeof operands->a)", "read with no wait for a bulk load"),
    "too many bytes expected": (EXPECT, "16 + " + EXPECT, "deadlock.* 0 arrivals and 16 bytes"),
    "stage freed by 4 warps of 8": ("empty + t, 8", "empty + t, 4", "could count for phase 0"),
    "stage freed before the wait": (
        f"{AWAIT}\n    {RELEASE}", RELEASE + AWAIT, "write with no wait for a wgmma",
    ),
    "no barrier after init": ("__syncthreads();", "", "no barrier since mbarrier.init"),
    "no wgmma.fence": (", fence_products()", "", "no wgmma.fence"),
    "no wgmma.commit_group": ("commit_products();", "", "early use of a wgmma's accumulator"),
    "no wgmma.wait_group": (AWAIT, "pin(d);", "early use of a wgmma's accumulator"),
    "wait_group one too lax": ("products<0>", "products<1>", "early use of a wgmma's accumulator"),
    "no proxy fence": ("fence_proxy();", "", "no fence.proxy.async since a store"),
    "no barrier before the store": ("sync_at(3 + group, 128);", "", "read.* race|race.* read"),
    "no wait for the store": (", await_stores()", "", "write with no wait for a bulk store"),
    "another lane waits for the store": (
        "(t == 0) commit_stores", "(t == 1) commit_stores", "write with no wait for a bulk store",
    ),
    "no first turn": ("if (group == 1) arrive_at(1, 256);", "", "128 threads at barrier 1"),
    "barrier with two counts": ("arrive_at(1, 256)", "arrive_at(1, 384)", "a count of"),
    "more registers than were freed": ("registers<24>", "registers<32>", "deadlock.* registers"),
    "raised to fewer registers": ("lower_registers", "raise_registers", "cannot raise 168"),
    "no launch bounds": ("(384, 1)", "(384)", "ptxas ignores it"),
    "warps with different descriptors": ("a[group]", "a[t / 64]", "divergent warpgroup"),
    "lanes with different descriptors": ("a[group]", "a[t % 2]", "the same in all lanes"),
    "misaligned bulk copy": ("sizeof operands->b", "248", "misaligned"),
    "bulk load past the end": ("operands[step].b", "operands[step + 1].b", "out-of-bounds global"),
}  # fmt: skip


@pytest.mark.parametrize("case", IN_THE_PIPELINE)
def test_a_mistake_in_the_pipeline_faults(case):
    right, wrong, cause = IN_THE_PIPELINE[case]
    assert PIPELINE.count(right) == 1
    with pytest.raises(DeviceFault, match=cause):
        run_pipeline(PIPELINE.replace(right, wrong))


SET_UP = """
    __shared__ __align__(128) uint4 tile[128];
    __shared__ u64 barrier;
    float d[4] = {};
    if (t == 0) init(&barrier, 1);
    __syncthreads();"""
FILL = "tile[t] = {}; fence_proxy(), __syncthreads();"
START = "pin(d), fence_products(), multiply(d, descriptor(tile), descriptor(tile));"
FINISH = "commit_products(), await_products<0>(), pin(d); data[t] = d[0];"
LOAD_BOX = """
    if (t == 0) {
        arrive_expecting(&barrier, 256);
        PTX("cp.async.bulk.tensor.%s" LOADED "[%%0], [%%1, {%s}], [%%2];"
            :: "r"(at(%s)), "l"(&map), "r"(at(&barrier)));
    }
    wait(&barrier, 0);"""

# The fault, and a body in which `<<wrong|right>>` marks the mistake and its repair.
ALONE = {
    "A changed under its wgmma": (
        "early use of a wgmma's A register",
        FILL + """PTX("{ .reg .b32 a; mov.b32 a, 0; wgmma.fence.sync.aligned;"
            PRODUCT "{a, a, a, a}, %4, 0, 1, 1, 0; wgmma.commit_group.sync.aligned;"
            "<<|wgmma.wait_group.sync.aligned 0;>> add.u32 a, a, 1; }"
            : SUMS : "l"(descriptor(tile)));""" + FINISH,
    ),
    "running sums used as A": (
        "another shape or role",
        FILL + START + """commit_products(); <<|await_products<0>(), fence_products();>>
        PTX("{ .reg .f32 e<4>; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
            "{e0, e1, e2, e3}, {%0, %1, %2, %3}, %4, 0, 1, 1, 0; }"
            : SUMS : "l"(descriptor(tile)));""" + FINISH,
    ),
    "sums changed after the fence": (
        "no wgmma.fence",
        FILL + """pin(d), fence_products(), pin(d); d[1] += data[t]; pin(d); <<|fence_products();>>
        multiply(d, descriptor(tile), descriptor(tile));""" + FINISH,
    ),
    "__syncthreads in place of wait_group": (
        "write with no wait for a wgmma",
        FILL + START + "commit_products(); <<|await_products<0>();>> __syncthreads();"
        + FILL + FINISH,
    ),
    "operand that is partly unwritten": (
        "uninitialised shared read",
        "if (t < <<127|128>>)" + FILL + START + FINISH,
    ),
    "proxy fence before the cp.async has landed": (
        "no fence.proxy.async since a cp.async",
        """copy_async(tile + t, data); fence_proxy(); PTX("cp.async.wait_all;" ::);
        <<|fence_proxy();>> __syncthreads();""" + START + FINISH,
    ),
    "wgmma with no wait for a cp.async": (
        "read with no wait for a cp.async",
        """copy_async(tile + t, data); <<|PTX("cp.async.wait_all;" ::);>>
        fence_proxy(), __syncthreads();""" + START + FINISH,
    ),
    "block that ends under a bulk load": (
        "ends with no wait for a bulk load",
        """if (t == 0) arrive_expecting(&barrier, 16), bulk_load(tile, data, 16, &barrier);
        <<|wait(&barrier, 0);>>""",
    ),
    "block that ends under a bulk store": (
        "ends with no wait for a bulk store",
        FILL + "if (t == 0) { bulk_store(data, tile, 16), commit_stores(); <<|await_stores();>> }",
    ),
    "store over a live mbarrier": (
        "write of a live mbarrier",
        """if (t != 0) return;
        <<|PTX("mbarrier.inval.shared::cta.b64 [%0];" :: "r"(at(&barrier)));>> barrier = 1;""",
    ),
    "mbarrier that was never made": (
        "no mbarrier at", "if (t == 0) arrive(<<(u64*)tile|&barrier>>);",
    ),
    "too many arrivals": (
        "more arrivals than it expects",
        """if (t != 0) return;
        PTX("mbarrier.arrive.shared::cta.b64 _, [%0], <<2|1>>;" :: "r"(at(&barrier)));""",
    ),
    "arrival that may fall in either phase": (
        "could count for phase 0",
        """if (t == 0) arrive(&barrier);
        if (t == 32) { <<|wait(&barrier, 0);>> arrive(&barrier); }""",
    ),
    "wait that may miss its phase": (
        "warp 1 could miss a phase",
        """if (t == 0) arrive(&barrier);
        if (t >= 32) wait(&barrier, 0);
        <<|__syncthreads();>>
        if (t == 127) arrive(&barrier);""",
    ),
    "reader that only arrives": (
        "read with no wait for an access by warp 0",
        """tile[t].x = t;
        if (t < 32) sync_at(1, 128);
        else <<arrive_at|sync_at>>(1, 128), data[t] = tile[t % 32].x;""",
    ),
    "map of another rank": ("not one of rank 1", LOAD_BOX % ("<<1d|2d>>", "<<0|0, 0>>", "tile")),
    "box at a misaligned address": ("misaligned", LOAD_BOX % ("2d", "0, 0", "tile + <<4|8>>")),
    "box from a misaligned column": ("misaligned", LOAD_BOX % ("2d", "<<2|4>>, 0", "tile")),
    "box past the end of its variable": (
        "out-of-bounds shared", LOAD_BOX % ("2d", "0, 0", "tile + <<120|112>>"),
    ),
    "store from a negative index": (
        "negative index",
        FILL + """if (t != 0) return;
        PTX("cp.async.bulk.tensor.2d" STORED "[%0, {0, <<-1|0>>}], [%1];"
            :: "l"(&map), "r"(at(tile)));
        commit_stores(), await_stores();""",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", ALONE)
def test_the_mistake_faults_and_its_repair_runs(case):
    cause, body = ALONE[case]
    array = cupy.zeros((8, 16), "i4")

    def run_with(choice):
        parameters = "int* data, const __grid_constant__ Map map"
        arguments = integers(128), tensor_map(array, (4, 16))
        run(SET_UP + MISTAKE.sub(choice, body), *arguments, parameters=parameters)

    with pytest.raises(DeviceFault, match=cause):
        run_with(r"\1")
    run_with(r"\2")
