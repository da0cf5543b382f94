"""What attention's options and its split of long keys cost on CUDA, in the simulator's counts."""

import functools

import cupy
import numpy as np
import pytest

from ragged.kernels.cuda import api as cuda
from ragged.kernels.interface import AttentionParams, PerPair, Scoring
from tests import gpusim
from tests.support import BFLOAT16, FLOAT16, FLOAT32, offsets_of

pytestmark = [pytest.mark.cuda, pytest.mark.simulator]

KERNELS = ["forward", "backward", "tangent", "weights"]
OPTIONS = ["mask", "bias", "slopes", "softcap", "dropout"]


@functools.cache
def measured(
    kernel, queries, keys, options=None, dtype=FLOAT16, size=32, heads=(2, 1), by_query=True,
    left=-1, right=-1,
):  # fmt: skip
    """Counts do not depend on the numbers, so all are 0. `options` is None for no scoring."""
    lengths = queries, keys, np.multiply(queries, keys)
    q_offsets, k_offsets, pair_offsets = (cupy.asarray(offsets_of(n)) for n in lengths)
    q, k = (cupy.zeros((sum(n), h, size), dtype) for n, h in zip(lengths, heads, strict=False))
    lse, k_lengths = cupy.zeros(q.shape[:2], FLOAT32), cupy.asarray(keys)
    scoring, keywords = None, {}

    def table(dtype):
        values = cupy.ones((sum(lengths[2 if by_query else 1]), heads[0]), dtype)
        return PerPair(values, (pair_offsets if by_query else k_offsets)[:-1], by_query, True)

    if options is not None:
        fields = {
            "mask": {"mask": table(bool)},
            "bias": {"bias": table(FLOAT32)},
            "slopes": {"slopes": cupy.ones((len(keys), heads[0]), FLOAT32)},
            "softcap": {"softcap": 30.0},
            "dropout": {"threshold": 2**30, "kept_scale": 4 / 3, "seed": cupy.ones(1, np.uint64)},
        }
        scoring = Scoring(**{f: v for o in options for f, v in fields[o].items()})
        if "bias" in options and kernel in ("backward", "tangent"):
            keywords["d_bias" if kernel == "backward" else "t_bias"] = table(FLOAT32)
    out, new_lse, d_k, d_v = map(cupy.empty_like, (q, lse, k, k))
    params = AttentionParams(
        q, k, k, q_offsets, k_offsets, k_lengths, 1, left, right, scoring=scoring
    )
    arguments = {
        "forward": (out, new_lse),
        "backward": (q, lse, q, lse, out, d_k, d_v),
        "tangent": (q, lse, q, k, k, out, new_lse),
        "weights": (lse, pair_offsets, table(dtype).values),
    }[kernel]
    run = getattr(cuda, "attention" if kernel == "forward" else "attention_" + kernel)
    with gpusim.measure() as counts:
        run(params, *arguments, **keywords)
    return counts


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("size", "dtype"), [(32, FLOAT16), (128, BFLOAT16), (32, FLOAT32)], ids=str
)
def test_options_bring_no_bank_conflict_wait_or_upload(kernel, size, dtype):
    counts = measured(kernel, (100, 30), (100, 30), tuple(OPTIONS), dtype, size)
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    assert (counts.mma > 0) == (dtype.itemsize == 2)
    assert (counts.waits, counts.uploads, counts.launches) == (0, 0, 1 + (kernel == "backward"))


@pytest.mark.parametrize("kernel", KERNELS[:3])
def test_options_add_no_tensor_core_product(kernel):
    plain, scored = (
        measured(kernel, (200,), (200,), options) for options in (None, tuple(OPTIONS))
    )
    assert scored.mma == plain.mma


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_option_is_paid_for_only_when_it_is_on(kernel):
    def cost(*options):
        return measured(kernel, (200,), (200,), options).instructions

    assert all(1.02 * cost() < cost(option) for option in OPTIONS)
    assert cost() < 0.7 * cost(*OPTIONS)


@pytest.mark.parametrize("kernel", KERNELS[:3])
def test_a_window_with_options_of_keys_costs_as_much_as_it_is_long(kernel):
    short, long = (
        measured(kernel, (n,), (n,), tuple(OPTIONS), by_query=False, left=63, right=0)
        for n in (512, 1024)
    )
    assert long.global_bytes <= 2.2 * short.global_bytes and long.mma <= 2.2 * short.mma


@pytest.mark.parametrize(
    ("queries", "keys", "options", "left", "dtype", "share"),
    [
        (1, 100_000, None, -1, FLOAT16, 1 / 2000),
        (4, 100_000, None, 8191, FLOAT16, 1 / 200),
        (4, 20_000, tuple(OPTIONS), -1, FLOAT16, 1 / 400),
        (2, 20_000, None, -1, FLOAT32, 1 / 400),
    ],
    ids=["plain", "window", "options", "float32"],
)
def test_no_block_does_much_of_a_decoding_step(queries, keys, options, left, dtype, share):
    """`share` is for each head that a block serves. It serves all 8 from one read of its keys."""
    counts = measured(
        "forward", (queries,), (keys,), options, dtype, heads=(8, 1), left=left, right=0
    )
    busiest = max(kernel.block_instructions.max() for kernel in counts.kernels)
    assert busiest / 8 <= share * counts.instructions
    assert counts.shared_wavefronts <= 1.1 * counts.ideal_wavefronts
    launches = 4 if options else 2  # A mask is mapped, and the keys that it shows are listed.
    assert (counts.waits, counts.uploads, counts.launches) == (0, 0, launches)


@pytest.mark.parametrize("left", [-1, 4095])
def test_the_splits_read_each_visible_key_once(left):
    counts = measured("forward", (1,), (20_000,), left=left, right=0)
    must_read = (20_000 if left < 0 else left + 1) * 2 * 32 * FLOAT16.itemsize
    assert must_read <= counts.global_bytes <= 1.1 * must_read


def test_keys_are_not_split_if_a_window_leaves_few_or_the_items_are_short():
    assert measured("forward", (1,), (20_000,), left=127, right=0).launches == 1
    assert measured("forward", (1,) * 20, (300,) * 20).launches == 1
