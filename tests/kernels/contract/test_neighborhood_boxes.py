"""The CUDA boxes and tiles of neighborhood attention that the public tests' problems miss."""

import itertools

import cupy
import numpy as np
import pytest

import ragged
from ragged.kernels.cuda.attention import forward, params
from ragged.kernels.cuda.attention.derivatives import launch as derivatives
from tests.nn.test_neighborhood import check, grids
from tests.support import BFLOAT16, BOTH_PATHS, FLOAT16, FLOAT32, FLOAT64, assert_same_bits, host
from tests.support.reference_attention import neighbors

pytestmark = pytest.mark.cuda


def everything(q, k, v, other, **window):
    """The values of the result, of its tangent along `other`, and of the three gradients."""

    def attend(*qkv):
        return ragged.neighborhood_attention(*qkv, **window)

    out, pullback = ragged.vjp(attend, q, k, v)
    tangent = ragged.jvp(attend, (q, k, v), (other,) * 3)[1]
    return [host(x.values) for x in (out, tangent, *pullback(other))]


@pytest.mark.parametrize("causal", [False, True])
def test_keys_find_exactly_the_queries_that_see_them(causal):
    """With equal scores, one-hot values spell out each query's keys, and one-hot gradients each
    key's queries."""
    lengths = [1, 2, 3, 5, 6, 7, 8, 13, 17, 32]
    hot = ragged.array([np.eye(32, dtype=FLOAT16)[:n, None] for n in lengths], device="cuda")
    zeros = ragged.zeros_like(hot)
    for size, stride, dilation in itertools.product(range(1, 8), range(1, 8), (1, 3)):
        if stride > size:
            continue
        window = {"kernel_size": size, "stride": stride, "dilation": dilation, "causal": causal}
        out = ragged.neighborhood_attention(zeros, zeros, hot, **window)
        d_v = ragged.backward.neighborhood_attention(hot, zeros, zeros, hot, **window)[2]
        for n, keys, queries in zip(lengths, host(out), host(d_v), strict=True):
            mask = neighbors([n], **window)
            np.testing.assert_array_equal(keys[:, 0, :n] != 0, mask, str(window))
            np.testing.assert_array_equal(queries[:, 0, :n] != 0, mask.T, str(window))


@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ([[300]], {"kernel_size": 200}),
        ([[17, 16]], {"kernel_size": (14, 16)}),
        ([[24, 16]], {"kernel_size": (16, 8), "stride": 8}),
    ],
    ids=["one axis", "whole lines", "blocks"],
)
def test_tiles_that_need_no_mask(sizes, window):
    check(np.random.default_rng(0), sizes, FLOAT16, "cuda", **window)


@BOTH_PATHS
def test_an_item_with_many_more_boxes_than_blocks(dtype, monkeypatch):
    for module in (derivatives, forward):
        monkeypatch.setattr(module, "length_class_of", lambda *_: 1)
    check(np.random.default_rng(0), [[9, 7], [2, 3]], dtype, "cuda", kernel_size=2, dilation=4)


@pytest.mark.parametrize(("size", "dtype"), [(128, BFLOAT16), (256, FLOAT16)], ids=str)
def test_wide_heads(size, dtype):
    check(np.random.default_rng(0), [[9, 11]], dtype, "cuda", features=(size, size), kernel_size=5)


@pytest.mark.parametrize(("size", "dtype"), [(40, BFLOAT16), (256, FLOAT64)], ids=str)
def test_the_tiles_for_sm_75(size, dtype, monkeypatch):
    """It has no tensor cores for halves, and room for only four of the widest rows."""
    monkeypatch.setattr(params, "architecture", lambda device: 75)
    rng, window = np.random.default_rng(0), {"kernel_size": (3, 4), "stride": (1, 2)}
    check(rng, [[5, 7], [2, 1]], dtype, "cuda", features=(size, size), **window)


@BOTH_PATHS
def test_strided_operands_give_the_same_bits(dtype):
    rng = np.random.default_rng(0)
    packed = grids(rng, [[9, 11], [6, 5]], dtype, "cuda", heads=8)
    views = [packed[..., i::4, :] for i in range(4)]
    views[1] = views[1].with_values(views[1].values[::-1, ::-1])
    strided, copied = (
        everything(*operands, kernel_size=3) for operands in (views, [x.copy() for x in views])
    )
    for got, wanted in zip(strided, copied, strict=True):
        assert_same_bits(got, wanted)


@BOTH_PATHS
def test_a_hidden_key_reaches_no_tangent_and_no_other_item(dtype):
    rng, sizes = np.random.default_rng(0), [[12, 13], [5, 5]]
    q, k, v, other = (grids(rng, sizes, dtype, "cuda", heads=1) for _ in range(4))
    k.values[70] = np.nan
    results = everything(q, k, v, other, kernel_size=3)
    spoilt = np.isnan(results[1][:156]).any(axis=(1, 2))
    np.testing.assert_array_equal(spoilt, neighbors(sizes[0], 3)[:, 70])
    assert all(np.isfinite(result[156:]).all() for result in results)


def test_more_items_than_a_grid_has_rows():
    few = np.array([[2, 3], [5, 4], [7, 1]])
    many = np.tile([0, 9], (70_000, 1))
    many[[0, 65_536, -1]] = few
    values = cupy.asarray(np.random.default_rng(0).standard_normal((33, 1, 32), FLOAT32))
    expected, result = (
        ragged.neighborhood_attention(x, x, x, 3).values
        for x in (ragged.from_lengths(values, sizes) for sizes in (few, many))
    )
    assert_same_bits(result, expected)
