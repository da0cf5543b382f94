"""Control flow, collectives, atomics and tensor cores against NumPy, on a real GPU too."""

import re
from pathlib import Path

import cupy
import numpy as np
import pytest
from ml_dtypes import bfloat16

from .support import needs_architecture, run

LANE = np.arange(32)
X = np.random.default_rng(0).integers(-5, 20, 32).astype("int32")
SM80 = needs_architecture(80)


def ballot(flags):
    return int((flags.astype("int64") << LANE).sum())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__shfl_sync(~0u, x, 5)", X[5]),
        ("__shfl_sync(~0u, x, t + 3, 8)", X[LANE // 8 * 8 + (LANE + 3) % 8]),
        ("__shfl_up_sync(~0u, x, 3, 16)", X[np.where(LANE % 16 < 3, LANE, LANE - 3)]),
        ("__shfl_down_sync(~0u, x, 3, 8)", X[np.where(LANE % 8 > 4, LANE, LANE + 3)]),
        ("__shfl_xor_sync(~0u, x, 9)", X[LANE ^ 9]),
        ("__shfl_xor_sync(0xFFu << (t & 24), x, 1)", X[LANE ^ 1]),
        ("t % 2 ? __shfl_xor_sync(0xAAAAAAAA, x, 2) : 0", X[LANE ^ 2] * (LANE % 2)),
        ("__ballot_sync(~0u, x > 7)", ballot(X > 7)),
        ("__all_sync(0xFu << (t & 28), x > 0)", (X > 0).reshape(8, 4).all(1).repeat(4)),
        ("__any_sync(0xFu << (t & 28), x < 0)", (X < 0).reshape(8, 4).any(1).repeat(4)),
        ("__match_any_sync(~0u, x)", [ballot(value == X) for value in X]),
        ("__activemask()", -1),
        ("__syncthreads_count(x > 7)", (X > 7).sum()),
        ("__syncthreads_and(x > 7) + 2 * __syncthreads_or(x > 7)", 2),
        pytest.param("__reduce_add_sync(~0u, x)", X.sum(), marks=SM80),
        pytest.param(
            "__reduce_min_sync(0xFFFFu << (t & 16), x)",
            X.reshape(2, 16).min(1).repeat(16),
            marks=SM80,
        ),
    ],
)
def test_collectives(expression, expected):
    data = cupy.asarray(X)
    run(f"int x = data[t]; data[t] = {expression};", data)
    np.testing.assert_array_equal(data.get(), np.asarray(expected).astype("int32"))


def test_divergent_loops_and_calls():
    steps = """__noinline__ __device__ int steps(long long n) {
        int count = 0;
        for (; n != 1; ++count) n = n % 2 ? 3 * n + 1 : n / 2;
        return count;
    }"""

    def reference(n):
        return 0 if n == 1 else 1 + reference(3 * n + 1 if n % 2 else n // 2)

    data = cupy.empty(70, "int32")
    run("data[t] = steps(t + 1) + (t % 3 ? steps(t) : 0);", data, threads=70, preamble=steps)
    assert data.tolist() == [reference(t + 1) + (reference(t) if t % 3 else 0) for t in range(70)]


def test_indexed_branch():
    body = """asm("{ table: .branchtargets a, b, c; brx.idx %1, table;"
                  " a: mov.u32 %0, 10; bra done; b: mov.u32 %0, 20; bra done;"
                  " c: mov.u32 %0, 30; done: }" : "=r"(data[t]) : "r"(t % 3));"""
    data = cupy.empty(32, "int32")
    run(body, data)
    np.testing.assert_array_equal(data.get(), 10 + LANE % 3 * 10)


def test_indices_in_three_dimensions():
    source = """extern "C" __global__ void probe(int* data) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, lane;
        asm("mov.u32 %0, %%laneid;" : "=r"(lane));
        data[block * 105 + thread] = block * 100 + lane;
    }"""
    data = cupy.empty((24, 105), "int32")
    cupy.RawKernel(source, "probe")((2, 3, 4), (7, 5, 3), (data,))
    np.testing.assert_array_equal(data.get(), np.arange(24)[:, None] * 100 + np.arange(105) % 32)


def test_struct_parameters_tables_and_generic_pointers():
    preamble = """struct Table { signed char tag; long long entries[3]; };
        __constant__ short constants[4] = {-1, 2, -3, 4};
        __device__ int globals[2] = {100, 200};
        __noinline__ __device__ int read(const int* anywhere) { return *anywhere; }"""
    body = """__shared__ int s[32];
        int mine = 7;
        s[t] = t;
        data[t] = table.tag + table.entries[t % 3] + constants[t % 4]
                  + read(t < 8 ? s + t : t < 16 ? &mine : globals + t % 2);"""
    layout = np.dtype([("tag", "i1"), ("entries", "i8", 3)], align=True)
    table, data = np.array([(-9, [1000, 2000, 3000])], layout), cupy.empty(32, "int32")
    run(body, data, table, parameters="int* data, Table table", preamble=preamble)
    pointed = np.select([LANE < 8, LANE < 16], [LANE, 7], 100 + LANE % 2 * 100)
    expected = -9 + 1000 * (1 + LANE % 3) + np.tile([-1, 2, -3, 4], 8) + pointed
    np.testing.assert_array_equal(data.get(), expected)


def test_atomics():
    body = """int id = blockIdx.x * 64 + t;
        data[8 + atomicAdd(data, 1)] = id;
        atomicMin(data + 1, -id);
        atomicOr(data + 2, 1 << id % 20);
        atomicInc((unsigned*)data + 3, 9);
        atomicAdd(data + 5, atomicCAS(data + 4, 0, 1) == 0);
        atomicAdd((float*)data + 6, 0.5f);"""
    data = cupy.zeros(8 + 192, "int32")
    run(body, data, blocks=3, threads=64)
    assert data[:6].tolist() == [192, -191, 2**20 - 1, 2, 1, 1]
    assert data.view("float32")[6] == 96
    assert sorted(data[8:].tolist()) == list(range(192))


def test_a_warp_may_spin_on_a_later_one():
    body = """if (t == 32) atomicExch(data, 5);
        if (t == 0) { while (!atomicAdd(data, 0)) {} data[1] = 6; }"""
    data = cupy.zeros(2, "int32")
    run(body, data, threads=64)
    assert data.tolist() == [5, 6]


@SM80
def test_cp_async_fills_the_rest_with_zeros():
    body = """__shared__ int4 s[32];
        s[t] = {-1, -1, -1, -1};
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; cp.async.wait_all;"
                     :: "r"(shared_address(s + t)), "l"(data + t), "r"(t % 17) : "memory");
        data[t] = s[t];"""
    data = cupy.full((32, 16), 9, "uint8")
    run(body, data, parameters="int4* data")
    np.testing.assert_array_equal(data.get(), 9 * (np.arange(16) < LANE[:, None] % 17))


@pytest.mark.parametrize("transpose", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(count, transpose):
    registers = ", ".join(f"%{index}" for index in range(count))
    outputs = ", ".join(f'"=r"(out[{index} * 32 + t])' for index in range(count))
    body = f"""__shared__ int4 s[32];
        s[31 - t] = rows[t];
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16"
                     " {{{registers}}}, [%{count}];"
                     : {outputs} : "r"(shared_address(s + 31 - t)) : "memory");"""
    matrices = np.arange(256, dtype="uint16").reshape(4, 8, 8)
    out = cupy.empty((count, 8, 8), "uint16")
    run(body, cupy.asarray(matrices), out, parameters="int4* rows, int* out")
    np.testing.assert_array_equal(out.get(), (matrices.mT if transpose else matrices)[:count])


@needs_architecture(90)
@pytest.mark.parametrize("transpose", ["", ".trans"])
def test_stmatrix(transpose):
    body = f"""__shared__ int4 s[32];
        asm volatile("stmatrix.sync.aligned.m8n8.x2{transpose}.shared.b16 [%0], {{%1, %2}};"
                     :: "r"(shared_address(s + t)), "r"(data[t]), "r"(data[32 + t]) : "memory");
        __syncwarp();
        if (t < 16) ((int4*)data)[t] = s[t];"""
    matrices = np.arange(128, dtype="uint16").reshape(2, 8, 8)
    data = cupy.asarray(matrices)
    run(body, data)
    np.testing.assert_array_equal(data.get(), matrices.mT if transpose else matrices)


@SM80
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", bfloat16)])
def test_mma(name, dtype):
    body = f"""int g = t / 4, pair = t % 4;
        float2 &top = c[g * 4 + pair], &bottom = c[(g + 8) * 4 + pair];
        asm("mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32"
            " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
            : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
            : "r"(a[g * 8 + pair]), "r"(a[(g + 8) * 8 + pair]), "r"(a[g * 8 + pair + 4]),
              "r"(a[(g + 8) * 8 + pair + 4]), "r"(b[g * 8 + pair]), "r"(b[g * 8 + pair + 4]));"""
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-9, 9, shape) / 4 for shape in [(16, 16), (8, 16), (16, 8)])
    out = cupy.asarray(c, "float32")
    operands = (cupy.asarray(matrix.astype(dtype)) for matrix in (a, b))
    run(body, *operands, out, parameters="int* a, int* b, float2* c")
    np.testing.assert_array_equal(out.get(), a @ b.T + c)


@SM80
@pytest.mark.parametrize(("name", "dtype"), [("fp16", "f2"), ("bf16", bfloat16), ("fp32", "f4")])
def test_matmuls_compiled_by_triton_are_exact(name, dtype):
    path = Path(__file__).parent / "triton_matmul" / f"{name}.ptx"
    ptx = path.read_text()
    assert all(instruction in ptx for instruction in ("mma.sync", "ldmatrix", "cp.async"))
    generator = np.random.default_rng(0)
    left, right = generator.integers(-8, 8, (64, 160)), generator.integers(-8, 8, (160, 64))
    out = cupy.empty((64, 64), "float32")
    operands = (cupy.asarray(matrix.astype(dtype)) for matrix in (left, right))
    unused_scratch = (np.uint64(0), np.uint64(0))
    cupy.RawModule(path=str(path)).get_function("matmul")(
        (1,),
        (128,),
        (*operands, out, np.int32(160), *unused_scratch),
        shared_mem=int(re.search(r"Dynamic shared memory: (\d+)", ptx)[1]),
    )
    np.testing.assert_array_equal(out.get(), left @ right)
