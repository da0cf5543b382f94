import numpy as np
import pytest

import ragged
from tests.support import (
    BFLOAT16,
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    assert_close,
    assert_items_close,
    assert_same_bits,
    host,
    pack,
    put,
    random_array,
    random_lengths,
    random_values,
    reference,
)
from tests.support.covering import covering

EVERY_FLOAT = pytest.mark.parametrize("dtype", FLOATS, ids=str)
MASKS = [
    {},
    {"causal": True},
    {"causal": "top_left"},
    {"window": (0, 0)},
    {"window": (5, 19)},
    {"window": (70, None), "causal": True},
    {"window": (None, 3)},
    {"window": (33, None)},
    {"window": (10**12, 10**12)},
]


def operands(
    rng, q_lengths, k_lengths, dtype, device, heads=(2, 1), sizes=(32, 32), misalign=False
):
    q = random_array(rng, q_lengths, (heads[0], sizes[0]), dtype, device, misalign)
    return q, *(random_array(rng, k_lengths, (heads[1], n), dtype, device, misalign) for n in sizes)


def check(q, k, v, **options):
    out, lse = ragged.attention(q[0], k[0], v[0], return_lse=True, **options)
    assert out.dtype == q[0].dtype
    assert lse.dtype == (FLOAT64 if out.dtype == FLOAT64 else FLOAT32)
    assert out.shape[1] is lse.shape[1] is q[0].shape[1]
    expected = [
        reference.attention(*item, **options) for item in zip(q[1], k[1], v[1], strict=True)
    ]
    assert_items_close(out, [item[0] for item in expected])
    assert_items_close(lse, [item[1] for item in expected])


@EVERY_FLOAT
@pytest.mark.parametrize("options", MASKS, ids=str)
@pytest.mark.parametrize("longest", [24, 200], ids=["short", "middling"])
def test_every_mask(device, dtype, options, longest):
    rng = np.random.default_rng([MASKS.index(options), longest, dtype.num])
    lengths = [longest, longest // 2 + 1, 0, longest // 3]
    check(*operands(rng, lengths, lengths, dtype, device), **options)
    cross = [*rng.integers(0, longest, 2), 5, 0]
    check(*operands(rng, lengths, cross, dtype, device), **options)
    check(*operands(rng, cross, lengths, dtype, device), **options)


@BOTH_PATHS
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("options", [MASKS[0], MASKS[1], MASKS[5]], ids=str)
def test_long_items(device, dtype, size, options):
    rng = np.random.default_rng(size)
    check(*operands(rng, [531], [650], dtype, device, (1, 1), (size, size)), **options)


# Each size, and the dtypes that CUDA leaves out. The two halves have the same tiles, so one stands
# for the other. Float64 is the path of float32 with rows twice as wide.
HEAD_SIZES = {
    (1, 1): [BFLOAT16, FLOAT64], (7, 3): [FLOAT16], (8, 24): [FLOAT16, FLOAT64], (16, 16): [],
    (48, 48): [FLOAT16], (64, 64): [BFLOAT16, FLOAT64], (80, 96): [BFLOAT16, FLOAT64],
    (100, 36): [FLOAT16], (128, 128): [FLOAT64], (192, 128): [FLOAT16], (255, 250): [FLOAT16],
    (256, 256): [FLOAT16], (16, 256): [],
}  # fmt: skip


@covering(lambda dtype, sizes: dtype not in HEAD_SIZES[sizes], dtype=FLOATS, sizes=HEAD_SIZES)
def test_every_head_size(device, dtype, sizes):
    rng = np.random.default_rng([*sizes, dtype.num])
    lengths = [[97, 0, 35], [17, 1, 0, 34]][rng.integers(2)]
    check(*operands(rng, lengths, lengths, dtype, device, (1, 1), sizes), causal=rng.random() < 0.5)


@BOTH_PATHS
@pytest.mark.parametrize("seed", range(12))
def test_random_problems(device, dtype, seed):
    rng = np.random.default_rng(seed)
    q_lengths = random_lengths(rng, 7, rng.choice([20, 260]))
    k_lengths = rng.permutation(q_lengths) + rng.integers(0, 3, q_lengths.size)
    key_heads = rng.integers(1, 3)
    heads = (key_heads * rng.integers(1, 4), key_heads)
    window = tuple(rng.choice([None, 0, 1, 15, 16, 40, 64]) for _ in range(2))
    qkv = operands(rng, q_lengths, k_lengths, dtype, device, heads, misalign=seed % 4 == 0)
    check(*qkv, causal=bool(rng.integers(2)), window=window, scale=rng.choice([None, 0.3, -0.2, 0]))


@BOTH_PATHS
def test_slices_of_a_fused_projection_and_other_views(device, dtype):
    x, items = random_array(np.random.default_rng(0), [19, 0, 40], (3, 2, 32), dtype, device)
    check(*((x[:, :, i], [item[:, i] for item in items]) for i in range(3)), causal=True)
    q = x[:, :, 0, ::-1], [item[:, 0, ::-1] for item in items]
    k = x[:, :, 1, :, ::-1], [item[:, 1, :, ::-1] for item in items]
    v = x.swapaxes(2, 3)[:, :, 0, :2], [item[:, :2, 0] for item in items]
    check(q, k, v)


def test_dense_queries_pool_ragged_keys(device):
    rng = np.random.default_rng(0)
    q, k, v = operands(rng, [2, 2, 2], [5, 0, 9], FLOAT32, device)
    out, lse = ragged.attention(put(np.stack(q[1]), device), k[0], v[0], return_lse=True)
    expected = [reference.attention(*item) for item in zip(q[1], k[1], v[1], strict=True)]
    assert_close(out, np.stack([item[0] for item in expected]))
    assert_close(lse, np.stack([item[1] for item in expected]))


@BOTH_PATHS
def test_nan_stays_in_its_item_and_behind_the_mask(device, dtype):
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (33, 1, 32), dtype) for _ in range(3))
    q[5:12] = k[5:12] = v[5:12] = np.nan
    k[30] = np.nan
    check(*(pack(a, [5, 7, 21], device) for a in (q, k, v)), causal=True)


@EVERY_FLOAT
def test_huge_scores_pick_one_key(device, dtype):
    rng = np.random.default_rng(0)
    keys = (np.eye(32)[:20, None] * 30_000).astype(dtype)
    (q, _), (v, items) = pack(keys, [20], device), random_array(rng, [20], (1, 32), dtype, device)
    assert_same_bits(ragged.attention(q, q, v).values, items[0])


@EVERY_FLOAT
@pytest.mark.parametrize("rise", [-0.25, 1 / 16, 0.25])
def test_scores_that_keep_rising_or_falling(device, dtype, rise):
    """Weights about an earlier maximum grow gently, past the range of a half, or vanish."""
    rng = np.random.default_rng(0)
    q = np.zeros((48, 1, 32), dtype)
    k = np.zeros((256, 1, 32), dtype)
    q[..., 0], k[:, 0, 0] = 1, np.arange(256) - 255 * (rise > 0)
    v = random_array(rng, [256], (1, 32), dtype, device)
    check(pack(q, [48], device), pack(k, [256], device), v, scale=rise)


@BOTH_PATHS
def test_the_same_input_gives_the_same_bits(device, dtype):
    qkv = [x for x, _ in operands(np.random.default_rng(0), [90, 7], [90, 7], dtype, device)]
    assert_same_bits(ragged.attention(*qkv).values, ragged.attention(*qkv).values)


def test_bad_operands(device):
    def ones(lengths=(2, 3), heads=4, size=8, dtype=np.float32):
        return pack(np.ones((sum(lengths), heads, size), dtype), lengths, device)[0]

    x = ones()
    for error, message, arguments, options in [
        (ValueError, "q has 2 items but k has 3", (x, *[ones([1, 2, 2])] * 2), {}),
        (ValueError, "item 0 has length 2 in one and 3", (x, x, ones([3, 2])), {}),
        (ValueError, "heads of 8 but k has heads of 4", (x, ones(size=4), x), {}),
        (ValueError, "4 heads of q cannot be shared among the 3", (x, *[ones(heads=3)] * 2), {}),
        (ValueError, "k has 4 heads but v has 2", (x, x, ones(heads=2)), {}),
        (ValueError, "1 to 512", (x, x, ones(size=513)), {}),
        (ValueError, r"swapaxes\(1, 2\)", (x.swapaxes(1, 2), x, x), {}),
        (ValueError, "batch, length, heads, features", (x[:, :, 0], x, x), {}),
        (TypeError, "float32, float64 and float32", (x, ones(dtype=np.float64), x), {}),
        (TypeError, "floating", [ones(dtype=np.int32)] * 3, {}),
        (ValueError, "if not None", (x, x, x), {"window": (-1, 0)}),
        (ValueError, r"\(left, right\)", (x, x, x), {"window": 5}),
        (ValueError, "top_left", (x, x, x), {"causal": "yes"}),
        (ValueError, "finite", (x, x, x), {"scale": np.nan}),
    ]:
        with pytest.raises(error, match=message):
            ragged.attention(*arguments, **options)
    assert host(ragged.attention(x, x, x).values).min() == pytest.approx(1)
