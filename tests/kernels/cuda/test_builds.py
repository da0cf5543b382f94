"""The kernels that the library really launches, compiled for every architecture it supports."""

import functools
import importlib
import itertools
import pkgutil
import unittest
import uuid

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts.counting import launches_of
from ragged.kernels import cuda as package
from ragged.kernels.cuda import api as cuda
from ragged.kernels.cuda.attention.mask_map.launch import map_mask
from ragged.kernels.cuda.attention.params import RECORD, Problem
from ragged.kernels.cuda.attention.tiling import STATIC_SHARED
from ragged.kernels.cuda.common import launch
from ragged.kernels.cuda.layers import activation, elementwise
from ragged.kernels.interface import (
    AttentionParams,
    Matches,
    NeighborhoodParams,
    PageNumbering,
    Pairs,
    PerPair,
    Scoring,
    Window,
)
from tests import gpusim
from tests.gpusim import machine_code
from tests.support import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, REDUCTIONS

# The shared memory that one block may ask for.
SHARED_KIB = {75: 64, 80: 163, 86: 99, 90: 227, 100: 227, 120: 99}
MANY_WAVES = 2**17  # Rows of 512 bytes, too many for one launch of a reduction.
PTX_TYPES = {
    launch.pointer: ("ub", 8),
    launch.i32: ("usb", 4),
    launch.i64: ("usb", 8),
    launch.u64: ("usb", 8),
    launch.f64: ("f", 8),
}
KERNELS = [
    value
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    for value in vars(importlib.import_module(module.name)).values()
    if isinstance(value, launch.Kernel)
]


def blank(length, features, dtype):
    return ragged.from_lengths(cupy.empty((length, *features), dtype), [length])


def short_scalars(dtype):
    return ragged.from_lengths(cupy.empty(9, dtype), [4, 5])


def conversions():
    for features, dtype in [((), np.uint8), ((), FLOAT32), ((64,), FLOAT32)]:
        x = blank(9, features, dtype)
        ragged.from_padded(x.to_padded())
        ragged.take(x.values, x.positions(), check=False)
        ragged.shift(x)


def reductions():
    for i, op in enumerate(REDUCTIONS):
        features, dtype = [((), FLOAT32), ((128,), BFLOAT16), ((67,), FLOAT64)][i % 3]
        getattr(ragged, op)(blank(9_000, features, dtype), axis=1)
    for op, dtype in [("var", np.int8), ("argmax", FLOAT64), ("sum", FLOAT32), ("prod", FLOAT32)]:
        getattr(ragged, op)(blank(9_000, (128,), dtype), axis=1)
    for op, dtype in [("sum", FLOAT32), ("mean", BFLOAT16), ("max", FLOAT64)]:
        getattr(ragged, op)(short_scalars(dtype), axis=1)
    blank(MANY_WAVES, (128,), FLOAT32).sum(axis=1)


def softmaxes():
    ragged.softmax(short_scalars(FLOAT32), 1)
    ragged.log_softmax(short_scalars(FLOAT16), 1)
    ragged.softmax(blank(MANY_WAVES, (128,), FLOAT32), 1)
    ragged.softmax(blank(9_000, (), FLOAT32), 1)
    ragged.softmax(blank(9_000, (128,), FLOAT16), 1)
    ragged.log_softmax(blank(9_000, (128,), FLOAT64), 1)


def layers():
    for features, dtype, kind in [(8_192, BFLOAT16, "layer"), (40_000, FLOAT32, "l2")]:
        x = cupy.empty((2, features), dtype)
        cuda.norm(x, x[0], x[0], x, kind=kind, eps=1e-5)
        cuda.norm_backward(x, x[0], x, x, x[0], x[0], kind=kind, eps=1e-5)
    x, index = cupy.empty((2, 50_257), BFLOAT16), cupy.empty(2, np.int64)
    cuda.cross_entropy(x, index, x, x, ignore_index=-100)
    cuda.cross_entropy_backward(x, index, x, x, x, ignore_index=-100)
    cuda.activation(x[0], x[0], kind="gelu")
    cuda.activation_backward(x[0], x[0], x[0], kind="gelu")
    cuda.dropout(x[0], x[0], threshold=1, scale=1.0, seed=0)
    for dtype in (BFLOAT16, FLOAT64):
        x = cupy.empty((2, 4, 128), dtype)
        cuda.rotary(x, index, x, base=1e4, interleaved=dtype == FLOAT64, inverse=False)


def attention(*problems):
    for length, size, dtype in problems:
        x = blank(length, (1, size), dtype)
        ragged.attention(x, x, x)


def attention_derivatives(*problems):
    for length, size, dtype in problems:
        x, cuts = cupy.empty((length, 1, size), dtype), cupy.empty(2, np.int64)
        lse = cupy.empty((length, 1), FLOAT64 if dtype == FLOAT64 else FLOAT32)
        params = AttentionParams(x, x, x, cuts, cuts, cuts[:1], 1)
        cuda.attention_backward(params, x, lse, x, None, x, x, x)
        cuda.attention_tangent(params, x, lse, x, x, x, x, lse)


def scored_attention(*problems):
    for length, size, dtype in problems:
        x, cuts = cupy.empty((length, 1, size), dtype), cupy.empty(2, np.int64)
        lse = cupy.empty((length, 1), FLOAT64 if dtype == FLOAT64 else FLOAT32)
        params = AttentionParams(x, x, x, cuts, cuts, cuts[:1], 1, scoring=Scoring())
        cuda.attention(params, x, lse)
        cuda.attention_backward(params, x, lse, x, None, x, x, x)
        cuda.attention_tangent(params, x, lse, x, x, x, x, lse)
        cuda.attention_weights(params, lse, cuts, x[:, :, 0])


def mask_maps():
    """Only the kernel that builds the map is new: the others are those of `scored_attention`."""
    x, cuts = cupy.empty((999, 1, 32), FLOAT16), cupy.empty(2, np.int64)
    mask = PerPair(cupy.empty((999, 1), bool), None, by_query=False, by_key=True)
    map_mask(Problem(AttentionParams(x, x, x, cuts, cuts, cuts[:1], 1), x), mask)


def decoding(*problems):
    for size, dtype, softcap in problems:
        for heads in (1, 32):
            q = ragged.from_lengths(cupy.empty((33, heads, size), dtype), [1] * 33)
            k = ragged.from_lengths(cupy.empty((33 * 512, 1, size), dtype), [512] * 33)
            mask = ragged.from_lengths(cupy.empty(33 * 512, bool), k.shape[1])[:, None, None]
            ragged.attention(q, k, k, softcap=softcap, mask=mask if softcap else None)


def wide_heads(*problems):
    """The values are a view of the keys, or lie apart."""
    for length, heads, size, dtype, is_view in problems:
        q, k = blank(length, (heads, size), dtype), blank(999, (1, size), dtype)
        v = (k if is_view else blank(999, (1, size), dtype))[..., :512]
        ragged.attention(q, k, v)


def paged_attention(*problems):
    for length, size, dtype in problems:
        x, cuts = cupy.empty((length, 1, size), dtype), cupy.empty(2, np.int64)
        lse, table = cupy.empty((length, 1), FLOAT32), cupy.empty((1, 64), np.int32)
        params = AttentionParams(x, x, x, cuts, None, cuts[:1], 1, page_table=table, page_size=16)
        cuda.attention(params, x, lse)


def neighborhood_kernels(*problems):
    for length, size, dtype in problems:
        x, cuts = cupy.empty((length, 1, size), dtype), cupy.empty(2, np.int64)
        lse = cupy.empty((length, 1), FLOAT64 if dtype == FLOAT64 else FLOAT32)
        forward = NeighborhoodParams(x, x, x, cuts, [cuts[:1]], 1, [Window(7, 1, 1, False)]), x, lse
        cuda.neighborhood(*forward)
        cuda.neighborhood_backward(*forward, x, x, x, x)
        cuda.neighborhood_tangent(*forward, x, x, x, x, lse)


def long_attention(size, dtype):
    """With every option that has variants of its own for sm_90a."""
    x, cuts = cupy.empty((4_096, 1, size), dtype), cupy.empty(2, np.int64)
    lse, table = cupy.empty((4_096, 1), FLOAT32), cupy.empty((1, 256), np.int32)
    for scoring in (None, Scoring(softcap=30.0)):
        params = AttentionParams(x, x, x, cuts, cuts, cuts[:1], 1, scoring=scoring)
        cuda.attention(params, x, lse)
        cuda.attention(params._replace(k_offsets=None, page_table=table, page_size=16), x, lse)
        cuda.attention_backward(params, x, lse, x, None, x, x, x)


def runs_and_masks():
    for features, dtype in [((), np.uint8), ((3,), FLOAT32), ((128,), FLOAT32)]:
        x = blank(9, features, dtype)
        x[:, ::2]
        ragged.from_lengths(x.values, [(3, 3)]).swapaxes(1, 2)
        ragged._primitives.compress(x.values.reshape(9, -1), cupy.empty(9, bool), rows=4)


def arithmetic():
    for features, dtype in [(1, FLOAT16), (3, FLOAT32), (128, BFLOAT16), (128, FLOAT64)]:
        x = ragged.from_lengths(cupy.empty((9, features), dtype), [4, 5])
        x / cupy.empty((2, 1, features), dtype)


def scans():
    for features, dtype in [((), FLOAT32), ((75,), FLOAT32), ((128,), BFLOAT16), ((), bool)]:
        blank(9_000, features, dtype).cumsum(1)
    for dtype in (np.int8, FLOAT64):
        blank(9_000, (128,), dtype).cumprod(1)


def recurrences():
    wide, narrow = blank(9_999, (128,), BFLOAT16), blank(9_999, (), FLOAT64)
    ragged.linear_scan(wide, wide)
    ragged.linear_scan(0.5, narrow)
    ragged.cummax(blank(9_999, (), FLOAT32), 1)
    ragged.convolve(narrow, narrow.values[:3])


def sorts():
    for dtype in (np.uint8, FLOAT32, FLOAT64):
        ragged.sort(blank(9, (), dtype))
    for dtype in (FLOAT16, FLOAT32, np.int64):
        ragged.argsort(blank(9, (), dtype))


def selections():
    offsets, ranks = cupy.array([0, 9_000]), cupy.zeros((1, 1), np.int64)
    keys = cupy.empty(9_000, FLOAT16)
    cuda.segment_partition(keys, offsets, offsets, cupy.empty(9_000, int), rank=5, descending=True)
    cuda.segment_select(cupy.empty(9_000), offsets, ranks, ranks.copy(), nan_wins=True)
    ragged.nanmean(blank(9_000, (4,), FLOAT32), 1)


def searches():
    for dtypes in [(FLOAT32, FLOAT32), (np.int64, FLOAT64)]:
        ragged.searchsorted(*(blank(9, (), dtype) for dtype in dtypes))


def bags():
    for features, dtype, mode, index in [
        (1, FLOAT32, "sum", np.int32),
        (128, FLOAT32, "sum", np.int64),
        (64, BFLOAT16, "sum", np.int32),
        (384, FLOAT16, "max", np.int64),
        (67, FLOAT64, "mean", np.int64),
    ]:
        weights = blank(9_000, (), dtype) if dtype == BFLOAT16 else None
        table = cupy.empty((5, features), dtype)
        ragged.embedding_bag(table, blank(9_000, (), index), mode, weights, check=False)


def grouped_products(*problems):
    for length, size, dtype in problems:
        x = blank(length, (size,), dtype)
        x @ cupy.empty((1, size, size), dtype)
        x.mT @ x
        x @ x.mT @ x


def large_products(dtype):
    """The two sizes get the wide and the narrow tiles for sm_90a."""
    for size in (2_048, 384):
        x, w = blank(32_768, (size,), dtype), cupy.empty((1, size, size), dtype)
        x @ w
        x @ w.mT
        x.mT @ x


def maxsims():
    for features, dtype in [
        (128, FLOAT16), (256, BFLOAT16), (768, FLOAT16), (21, BFLOAT16), (128, FLOAT32),
        (99, FLOAT64),
    ]:  # fmt: skip
        x, cuts = cupy.empty((9, features), dtype), cupy.empty(2, np.int64)
        wide = cupy.empty((9, features), FLOAT64 if dtype == FLOAT64 else FLOAT32)
        pairs, matches = Pairs(x, x, cuts, cuts, cuts, cuts), Matches(cuts, cuts, cuts)
        cuda.maxsim(pairs, wide)
        cuda.maxsim_matches(pairs, matches)
        cuda.maxsim_query_gradient(pairs, matches, wide, wide)
        cuda.maxsim_document_gradient(pairs, matches, wide, cuts, cuts, x)
        cuda.maxsim_tangent(pairs, matches, wide, x, wide)


def checks():
    numbers, cuts = cupy.empty(9, np.int32), cupy.empty(2, np.int64)
    cuda.check_range(numbers, numbers, least=0, stop=9, ignored=None, error=IndexError, message="")
    cuda.check_offsets(cuts, None, cuts, rows=9, longest=9)
    table, numbering = numbers[None], PageNumbering(9, 1, 9)
    cuda.check_pages(table, numbers[:1], numbering, table, cuts[:1], compare=False)
    cuda.fingerprint(numbers, cuts[:1])
    cuda.check_fingerprint(numbers, cuts[:1])


FAMILIES = {
    "checks": checks,
    "maxsim": maxsims,
    "runs and masks": runs_and_masks,
    "arithmetic": arithmetic,
    "scans": scans,
    "recurrences": recurrences,
    "sorts": sorts,
    "selections": selections,
    "searches": searches,
    "bags": bags,
    "products of halves": lambda: grouped_products((9, 24, BFLOAT16), (3_000, 256, FLOAT16)),
    "exact products": lambda: grouped_products((3_000, 128, FLOAT32), (99, 33, FLOAT64)),
    "conversions": conversions,
    "reductions": reductions,
    "softmax": softmaxes,
    "layers": layers,
    "attention on halves": lambda: attention(
        *[(length, size, FLOAT16) for length in (9, 99, 999) for size in (64, 128)],
        (999, 96, BFLOAT16),
        (999, 120, FLOAT16),
        (99, 256, BFLOAT16),
        (9, 255, FLOAT16),
    ),
    "attention's derivatives": lambda: attention_derivatives(
        (99, 64, FLOAT16),
        (999, 64, FLOAT16),
        (999, 128, BFLOAT16),
        (99, 256, BFLOAT16),
        (99, 128, FLOAT32),
    ),
    # On sm_75 these take the path of float32.
    "scored attention": lambda: scored_attention((99, 128, BFLOAT16)),
    "maps of masks": mask_maps,
    "decoding": lambda: decoding((128, FLOAT16, None), (256, BFLOAT16, 30)),
    "wide heads": lambda: wide_heads((1, 16, 576, BFLOAT16, True), (999, 1, 512, FLOAT16, False)),
    "paged keys": lambda: paged_attention((1, 128, FLOAT16), (999, 128, BFLOAT16)),
    "neighborhoods": lambda: neighborhood_kernels((999, 64, FLOAT16)),
    "exact attention": lambda: attention(
        *[(99, size, dtype) for size in (64, 128, 256) for dtype in (FLOAT32, FLOAT64)],
        (9, 33, FLOAT32),
    ),
}
# Together these launch every variant for sm_90a. test_hopper_builds.py reads their machine code.
HOPPER_FAMILIES = {
    f"attention, heads of {size} {dtype}": functools.partial(long_attention, size, dtype)
    for size, dtype in itertools.product((64, 128, 256), (FLOAT16, BFLOAT16))
} | {
    f"products, {dtype}": functools.partial(large_products, dtype) for dtype in (FLOAT16, BFLOAT16)
}


def launches_on_hopper():
    """Of every family, and so of every kernel."""
    for arch, families in [(90, FAMILIES), ("90a", HOPPER_FAMILIES)]:
        for work in families.values():
            yield from launches_of(work, arch)


@pytest.mark.parametrize("arch", SHARED_KIB)
@pytest.mark.parametrize("family", FAMILIES)
def test_cubins_have_no_spills_and_fit_in_shared_memory(family, arch):
    launches = launches_of(FAMILIES[family], arch)
    assert launches
    for each in set(launches):
        used = each.resources()
        assert used.local_bytes == 0, f"{each.kernel.name}\n{each.defines}"
        assert each.shared + used.static_shared <= SHARED_KIB[arch] * 1024, each.defines


@pytest.mark.parametrize("arch", SHARED_KIB)
def test_attention_fits_in_shared_memory_at_every_head_size(arch):
    sizes = [(n, size, dtype) for n in (9, 99, 999) for size in range(8, 257, 8)
             for dtype in (FLOAT16, FLOAT32, FLOAT64)]  # fmt: skip
    # Static memory: the Task and the gap that aligns what follows it, then the Scorer or the boxes.
    for work, static in [
        (attention, 256),
        (attention_derivatives, 256),
        (paged_attention, 256),
        (scored_attention, 512),
        (neighborhood_kernels, 1024),
    ]:
        launches = launches_of(functools.partial(work, *sizes), arch)
        assert max(each.shared for each in launches) + static <= SHARED_KIB[arch] * 1024
    assert min(each.define("WARPS") for each in launches) == 1


@pytest.mark.parametrize("arch", SHARED_KIB)
def test_decoding_and_wide_heads_fit_in_shared_memory(arch):
    sizes = itertools.product(
        (1, 999), (1, 32), range(24, 577, 24), (FLOAT16, FLOAT32, FLOAT64), (False, True)
    )
    launches = launches_of(functools.partial(wide_heads, *sizes), arch)
    assert max(each.shared for each in launches) + STATIC_SHARED <= SHARED_KIB[arch] * 1024


def test_the_launcher_leaves_room_for_decodings_static_shared_memory():
    """Pages, options and many rows need the most."""
    q, pool = blank(1, (32, 32), FLOAT16), cupy.empty((64, 16, 1, 32), FLOAT16)
    k = ragged.paged(pool, cupy.arange(64)[None], cupy.asarray([999]))
    launches = launches_of(lambda: ragged.attention(q, k, k, softcap=30), 90)
    (found,) = (each for each in launches if each.shared)
    assert found.resources().static_shared <= STATIC_SHARED


def test_declared_parameters_match_the_ptx():
    variants = {}
    for each in launches_on_hopper():
        geometry = each.define("NEIGHBORHOOD"), each.define("SCORED")
        variants.setdefault((each.kernel, geometry), each)
    assert {kernel for kernel, _ in variants} == set(KERNELS)
    for (kernel, _), each in variants.items():
        found = gpusim.kernel_parameters(machine_code.ptx(each.source, each.target))[kernel.name]
        structs = iter(each.struct_bytes)
        for parameter, (name, kind) in zip(found, kernel.parameters.items(), strict=True):
            kinds, size = ("b", next(structs)) if kind is launch.record else PTX_TYPES[kind]
            assert (parameter.type[0] in kinds, parameter.size) == (True, size), (kernel.name, name)


def test_parameters_are_read_from_the_signature():
    """PTX cannot tell an address from an integer, nor one integer from the next."""
    assert list(launch.Kernel("layers/dropout.cu", "dropout").parameters.items()) == [
        ("out", launch.pointer), ("x", launch.pointer), ("size", launch.i64),
        ("threshold", launch.u64), ("scale", launch.f64), ("seed", launch.u64),
        ("held_seed", launch.pointer),
    ]  # fmt: skip


@pytest.mark.cuda
def test_a_file_is_logged_when_it_is_compiled_and_not_when_it_is_found(tmp_path):
    file, out = tmp_path / "two.cu", cupy.zeros(1, np.int32)
    text = 'extern "C" __global__ void\n{}(int* out) {{ ++*out; }}\n'
    file.write_text(f"// {uuid.uuid4()}\n" + text.format("first") + text.format("second"))
    with unittest.TestCase().assertLogs("ragged", "INFO") as logged:
        launch.Kernel(str(file), "first")("", 1, 1, out)
        cupy.clear_memo()  # As in a new process.
        launch.Kernel(str(file), "second")("", 1, 1, out)
    assert logged.output == [f"INFO:ragged:Compiled the CUDA kernels of {file}"]
    assert out.get() == 2


@pytest.mark.cuda
def test_the_launcher_refuses_what_cupy_would_misread():
    x, out = cupy.ones(4, np.float32), cupy.zeros(4, np.float32)
    variant = elementwise._variant(FLOAT32, 4, 4, Activation="gelu")
    for error, arguments in [
        (TypeError, (out, np.ones(1, np.float32), 4)),
        (TypeError, (out, x, x.sum())),
        (OverflowError, (out, x, 2**63)),
        (TypeError, (out, x)),
    ]:
        with pytest.raises(error):
            activation._activation(variant, 1, 128, *arguments)
    with_struct = launch.Kernel("attention/forward.cu", "probe")
    with_struct.parameters = {"size": launch.i64, "params": launch.record}
    for struct in (np.zeros(1), np.zeros(2, RECORD), (1, 2, 3)):
        with pytest.raises(TypeError, match="one record"):
            with_struct("", 0, 32, 1, struct)
    with pytest.raises(ValueError, match="too large"):
        activation._activation(variant, 2**31, 128, out, x, 4)
    activation._activation(variant, 0, 128, out, x, 4)
    assert not out.get().any()
