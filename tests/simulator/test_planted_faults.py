"""Each kernel is run twice: with a planted mistake, and with that mistake repaired."""

import re

import cupy
import pytest

from tests.gpusim import DeviceFault

from .support import integers, needs_architecture, run

pytestmark = pytest.mark.simulator

SHARED = "__shared__ __align__(16) int s[64];"
COPY = """asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                       :: "r"(shared_address(s + t)), "l"(data + t) : "memory");"""
COMMIT = 'asm volatile("cp.async.commit_group;");'
WAIT = 'asm volatile("cp.async.wait_group 0;" ::: "memory");'
LOAD_MATRIX = """asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                              : "=r"(data[t]) : "r"(shared_address(row)) : "memory");"""
SM80 = needs_architecture(80)


def planted(name, cause, body, *, marks=(), **launch):
    """In `body`, `<<wrong|right>>` marks the mistake and its repair. `data` is 0, 1, ..., 127."""
    return pytest.param(cause, body, launch, id=name, marks=marks)


CASES = [
    planted("global overrun", "out-of-bounds global", "data[t + <<97|96>>] = t;"),
    planted("global underrun", "at offset -4 ", "data[t + 32] = data[t - <<1|0>>];"),
    planted("null pointer", "in no allocation", "(<<(int*)(size_t)data[0]|data>>)[t] = t;"),
    planted(
        "pointer cut to 32 bits",
        "in no allocation",
        "*(int*)(<<unsigned|size_t>>)(size_t)(data + t) = t;",
    ),
    planted(
        "shared overrun",
        "out-of-bounds shared",
        SHARED + "s[t + <<33|32>>] = t; __syncwarp(); data[t] = s[data[t] / 2 + 40];",
    ),
    planted(
        "overrun towards the next shared variable",
        "outside every variable",
        SHARED
        + """__shared__ int next[64];
        s[t + <<1|0>>] = t; next[t] = t; __syncthreads(); data[t] = s[63 - t] + next[63 - t];""",
        threads=64,
    ),
    planted(
        "dynamic shared overrun",
        "out-of-bounds shared",
        "extern __shared__ int d[]; d[t + <<1|0>>] = t; __syncwarp(); data[t] = d[1];",
        shared=128,
    ),
    planted(
        "local overrun",
        "out-of-bounds local",
        """int mine[16];
        for (int i = 0; i < 16; ++i) mine[i] = data[i + 32];
        data[t] = mine[data[t] % <<17|16>>];""",
    ),
    planted("misaligned global", "misaligned", "((int4*)(data + <<2|4>>))[t] = {};", threads=8),
    planted(
        "misaligned shared",
        "misaligned",
        SHARED + "((int2*)(s + data[<<1|2>>]))[t] = {}; __syncwarp(); data[t + 32] = s[2];",
        threads=8,
    ),
    planted(
        "misaligned matrix row",
        "misaligned",
        SHARED + "s[t] = s[t + 32] = t; __syncwarp(); int* row = s + t * <<2|4>>;" + LOAD_MATRIX,
    ),
    planted(
        "one unwritten shared byte",
        "uninitialised shared",
        SHARED + "if (t < <<31|32>>) ((char*)s)[t] = t; __syncwarp(); data[t] = s[t % 8];",
    ),
    planted(
        "shared memory left by an earlier block",
        "uninitialised shared",
        SHARED + "if (blockIdx.x < <<1|2>>) s[t] = t; __syncwarp(); data[t] = s[t ^ 1];",
        blocks=2,
    ),
    planted(
        "shared read after write",
        "read after a write by thread 0, with no __syncthreads",
        SHARED + "s[t] = t; <<__syncwarp|__syncthreads>>(); data[t] = s[t % 32 ^ (t < 32)];",
        threads=64,
    ),
    planted(
        "shared write after read",
        "write after another thread's read, with no __syncthreads",
        SHARED
        + """s[t] = t; __syncthreads(); data[t] = s[t | 32];
        <<__syncwarp|__syncthreads>>(); s[t] = -t;""",
        threads=64,
    ),
    planted(
        "shared write after many reads, the last of them its own",
        "write after another thread's read",
        SHARED
        + """s[t] = t; __syncthreads(); data[t] = s[0];
        <<__syncwarp|__syncthreads>>(); if (t == 63) s[0] = 9;""",
        threads=64,
    ),
    planted(
        "shared write after write",
        "write after a write",
        SHARED + "s[t / 2] = <<t|7>>; __syncwarp(); data[t] = s[t / 2];",
    ),
    planted(
        "neighbouring halves of a word",
        "write after a write",
        SHARED + "((short*)s)[t <<% 31|>>] = t; __syncwarp(); data[t] = s[t / 4];",
    ),
    planted(
        "one word of a chunk, read too soon after the whole was written",
        "read after a write",
        SHARED + "if (t < 16) ((int4*)s)[t] = {t, 1, 2, 3}; <<|__syncwarp();>> data[t] = s[t + 7];",
    ),
    planted(
        "a whole chunk, written too soon after one word was read",
        "write after another thread's read",
        SHARED
        + """s[t] = s[t + 32] = t; __syncthreads(); data[t] = s[7]; <<|__syncthreads();>>
        if (t == 0) ((int4*)s)[1] = ((int4*)data)[9]; __syncthreads(); data[t] += s[t];""",
    ),
    planted(
        "one word of a chunk, written too soon after the whole was read",
        "write after another thread's read",
        SHARED
        + """if (t < 16) ((int4*)s)[t] = {t, 1, 2, 3}; __syncthreads();
        ((int4*)data)[t] = ((int4*)s)[t % 16]; <<|__syncthreads();>>
        if (t == 0) s[7] = 9; __syncthreads(); data[4 * t] = s[t];""",
    ),
    planted(
        "one unwritten word of a chunk",
        "uninitialised shared",
        SHARED
        + """if (t < <<31|32>>) s[t] = t; __syncthreads();
        ((int4*)data)[t] = ((int4*)s)[t % 8];""",
    ),
    planted(
        "missing __syncwarp",
        "no __syncwarp",
        SHARED + "s[t] = t; <<|__syncwarp();>> data[t] = s[t ^ 1];",
    ),
    planted(
        "__syncwarp of the wrong lanes",
        "no __syncwarp",
        SHARED + "s[t] = t; __syncwarp(0xFFFFu << (t & 16)); data[t] = s[t ^ <<16|8>>];",
    ),
    planted(
        "plain read of a shared counter",
        "shared race",
        SHARED
        + """if (t == 0) s[0] = 0; __syncthreads();
        atomicAdd(s, 1); <<|__syncthreads();>> data[t] = s[0];""",
        threads=64,
    ),
    planted(
        "cp.async without a wait",
        "has not waited",
        SHARED + COPY + COMMIT + f"<<|{WAIT}>> __syncthreads(); data[t + 32] = s[t];",
        marks=SM80,
    ),
    planted(
        "cp.async without a commit",
        "has not waited",
        SHARED + COPY + f"<<|{COMMIT}>> {WAIT} data[t + 32] = s[t];",
        marks=SM80,
    ),
    planted(
        "cp.async waited for too loosely",
        "has not waited",
        SHARED + COPY + 2 * COMMIT + WAIT.replace("0", "<<2|1>>") + "data[t + 32] = s[t];",
        marks=SM80,
    ),
    planted(
        "cp.async with the barrier before the wait",
        "read after a write",
        SHARED
        + COPY
        + COMMIT
        + f"__syncwarp(); {WAIT} <<|__syncwarp();>> data[t + 32] = s[t ^ 1];",
        marks=SM80,
    ),
    planted(
        "barrier skipped by half a warp",
        "divergent barrier",
        "if (data[t] < <<16|32>>) __syncthreads(); data[t] = 0;",
    ),
    planted(
        "warps at different barriers",
        "divergent barrier",
        """if (data[t] < <<32|64>>) data[t] = __syncthreads_count(1);
        else __syncthreads();""",
        threads=64,
    ),
    planted(
        "shuffle that names lanes which wait elsewhere",
        "divergent warp",
        "if (t < 16) data[t] = __shfl_xor_sync(<<~0u|0xFFFF>>, t, 1); __syncthreads();",
    ),
    planted(
        "shuffle that does not name its own lane",
        "not in its own mask",
        "data[t] = __shfl_xor_sync(<<0xFFFF|~0u>>, t, 1);",
    ),
    planted(
        "ldmatrix after an early return",
        "divergent warp",
        SHARED
        + "s[t] = t; __syncwarp(); if (data[t] >= <<20|32>>) return; int* row = s + t % 8 * 4;"
        + LOAD_MATRIX,
    ),
    planted(
        "blocks that write the same word",
        "global race: write",
        "data[t + <<31|32>> * blockIdx.x] = blockIdx.x;",
        blocks=2,
    ),
    planted(
        "block that reads another's result",
        "global race: read",
        """if (t != 0) return;
        if (blockIdx.x == 0) { data[1] = 5; <<|__threadfence();>> atomicAdd(data, 1); }
        else if (atomicAdd(data, 0)) data[2] = ((volatile int*)data)[1];""",
        blocks=2,
    ),
    planted(
        "non-coherent read of a fresh value",
        "non-coherent read",
        "data[t] = 1; __syncthreads(); data[t + 32] = __ldg(data + <<0|64>> + (t ^ 1));",
    ),
    planted("trap", "trapped", "if (data[t] == <<5|500>>) __trap();"),
    planted("failed assert", r"assertion: data\[t\] != 5", "assert(data[t] != <<5|500>>);"),
    planted(
        "unknown instruction, even if never reached",
        "unknown instruction",
        'if (data[t] < 0) asm volatile("<<pmevent 1|nanosleep.u32 1>>;");',
    ),
    planted(
        "unknown modifier",
        r"modifier \.sat",
        'asm("add<<.sat|>>.s32 %0, %0, 1;" : "+r"(data[t]));',
    ),
]

MISTAKE = re.compile(r"<<(?! )(.*?)\|(.*?)>>")


@pytest.mark.parametrize(("cause", "body", "launch"), CASES)
def test_the_mistake_faults_and_its_repair_runs(cause, body, launch):
    with pytest.raises(DeviceFault, match=cause):
        run(MISTAKE.sub(r"\1", body), integers(128), **launch)
    run(MISTAKE.sub(r"\2", body), integers(128), **launch)


def test_a_fault_names_its_kernel_block_thread_and_instruction():
    with pytest.raises(DeviceFault) as fault:
        run("data[blockIdx.x * 64 + t] = t;", integers(100), blocks=2, threads=64)
    place, instruction = str(fault.value).splitlines()
    assert place == (
        "probe, block (1, 0, 0), thread (36, 0, 0): "
        "out-of-bounds global access of 4 bytes at offset 400 of a 400-byte allocation"
    )
    assert instruction.strip().startswith("st.global.")


def test_only_a_compare_and_swap_may_start_from_unwritten_memory():
    data = cupy.empty(64, "int32")
    with pytest.raises(DeviceFault, match="uninitialised global read"):
        run("atomicAdd(data + t, 1);", data)
    run("data[32 + t] = atomicCAS(data + t, 0, 1);", data)
    assert set(data.get().view("uint32")) == {0xA5A5A5A5}


def test_unwritten_global_memory_is_tracked_by_the_byte():
    data = cupy.empty(128, "uint8")
    data[:127] = 1
    with pytest.raises(DeviceFault, match="uninitialised global read of byte 127"):
        run("data[t] += 1;", data)
    data[127] = 1
    run("data[t] += 1;", data)
