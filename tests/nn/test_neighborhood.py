import numpy as np
import pytest

import ragged
from ragged import neighborhood_attention
from tests.support import (
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    FLOATS,
    assert_close,
    assert_same_bits,
    assert_same_items,
    host,
    put,
    random_values,
    refused,
)
from tests.support import reference_attention as reference
from tests.support.covering import covering, has_turn


def grids(rng, sizes, dtype, device, heads=2, features=32):
    values = random_values(rng, (np.prod(sizes, axis=1).sum(), heads, features), dtype)
    return ragged.from_lengths(put(values, device), np.array(sizes))


def rows_by_item(x):
    return [item.reshape(-1, *item.shape[-2:]) for item in host(x)]


def check(rng, sizes, dtype, device, heads=(2, 1), features=(32, 32), scale=None, **window):
    """The result, its tangent and the gradients. The last two are sums that may cancel, of weights
    that a GPU rounds to halves, so they get the tolerance of attention's own."""
    shapes = [(heads[0], features[0]), (heads[1], features[0]), (heads[1], features[1])]
    qkv, moves = ([grids(rng, sizes, dtype, device, *each) for each in shapes] for _ in range(2))
    grad = grids(rng, sizes, dtype, device, heads[0], features[1])

    def attend(*qkv):
        return neighborhood_attention(*qkv, scale=scale, **window)

    out, pullback = ragged.vjp(attend, *qkv)
    assert (out.shape, out.dtype) == (grad.shape, dtype)
    found = [out, ragged.jvp(attend, qkv, moves)[1], *pullback(grad)]
    found, given = (list(map(rows_by_item, each)) for each in (found, [*qkv, *moves, grad]))
    factor = features[0] ** -0.5 if scale is None else scale
    for item, size in enumerate(sizes):
        if 0 in size:
            continue
        q, k, v, *moved, d_out = (a[item] for a in given)
        exact = reference.Scored(q, k, v, factor, mask=reference.neighbors(size, **window))
        assert_close(found[0][item], exact.out)
        derivatives = [exact.tangents(*moved)[0], *exact.gradients(d_out, 0 * exact.lse)[:3]]
        for got, wanted in zip(found[1:], derivatives, strict=True):
            assert_close(got[item], wanted, 2 * abs(wanted).max(initial=1))


def random_window(rng, axes, widest):
    size = rng.integers(1, widest + 1, axes)
    return {
        "kernel_size": size.tolist(),
        "stride": np.where(rng.random(axes) < 0.5, 1, rng.integers(1, size + 1)).tolist(),
        "dilation": rng.choice([1, 1, 2, 3], axes).tolist(),
        "causal": (rng.random(axes) < 0.3).tolist(),
    }


@pytest.mark.parametrize(
    ("window", "seen"),
    [
        ({"kernel_size": 3}, "012 012 123 234 345 345"),
        ({"kernel_size": 4}, "0123 0123 0123 1234 2345 2345"),
        ({"kernel_size": 2, "stride": 2}, "01 01 23 23 45 45"),
        ({"kernel_size": 2, "dilation": 2}, "02 13 02 13 24 35"),
        ({"kernel_size": 3, "causal": True}, "0 01 012 123 234 345"),
        ({"kernel_size": 3, "stride": 2, "causal": True}, "0 01 12 123 34 345"),
        ({"kernel_size": 5, "dilation": 2}, "024 135 024 135 024 135"),
    ],
    ids=str,
)
def test_the_reference_has_these_windows(window, seen):
    mask = reference.neighbors([6], **window)
    assert ["".join(map(str, np.flatnonzero(row))) for row in mask] == seen.split()


@BOTH_PATHS
@pytest.mark.parametrize(("axes", "longest", "widest"), [(1, 200, 70), (2, 20, 9), (3, 7, 5)])
@pytest.mark.parametrize("seed", range(6))
def test_random_windows(device, dtype, axes, longest, widest, seed):
    rng = np.random.default_rng([seed, axes, dtype.num])
    sizes = rng.integers(1, longest + 1, (4, axes))
    sizes[rng.integers(4)] = rng.integers(0, 3, axes)
    check(rng, sizes.tolist(), dtype, device, **random_window(rng, axes, widest))


@covering(lambda dtype: has_turn(dtype, 1), dtype=FLOATS)  # The other tests have float16.
def test_every_dtype_with_odd_heads(device, dtype):
    sizes = [[9, 11], [0, 4], [1, 30], [3, 2]]
    check(np.random.default_rng(0), sizes, dtype, device, (6, 2), (20, 7), -0.3, kernel_size=(4, 7))


@BOTH_PATHS
@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ([[0], [1], [4], [9]], {"kernel_size": 5}),
        ([[0], [1], [4], [9]], {"kernel_size": 5, "dilation": 2}),
        ([[1, 150], [150, 1]], {"kernel_size": 7}),
        ([[13, 14]], {"kernel_size": 10**12, "stride": (10**11, 1), "causal": (True, False)}),
        ([[13, 14]], {"kernel_size": 3, "dilation": (10**12, 13)}),
    ],
    ids=["short", "short and dilated", "thin", "huge window", "huge dilation"],
)
def test_items_smaller_than_their_window(device, dtype, sizes, window):
    check(np.random.default_rng(0), sizes, dtype, device, **window)


@BOTH_PATHS
def test_a_nan_reaches_only_the_queries_that_see_its_key(device, dtype):
    rng, sizes = np.random.default_rng(0), [[12, 13], [5, 5]]
    q, k, v = (grids(rng, sizes, dtype, device, heads) for heads in (2, 1, 1))
    k.values[70] = np.nan
    first, second = rows_by_item(neighborhood_attention(q, k, v, 3))
    spoilt = np.isnan(first).any(axis=(1, 2))
    np.testing.assert_array_equal(spoilt, reference.neighbors(sizes[0], 3)[:, 70])
    assert np.isfinite(second).all()


def test_other_forms_give_the_same_bits(device):
    rng = np.random.default_rng(0)
    x = grids(rng, [[3, 5]] * 2, FLOAT32, device, 1)
    expected, dense = neighborhood_attention(x, x, x, (2, 3)), x.to_padded()
    assert_same_bits(
        neighborhood_attention(dense, x, dense, np.array([2, 3])), expected.to_padded()
    )
    assert_same_items(neighborhood_attention(x, dense, dense, [np.int8(2), 3]), expected)
    nested = ragged.from_lengths(ragged.from_lengths(x.values, [5] * 6), [3, 3])
    assert_same_bits(neighborhood_attention(nested, x, nested, (2, 3)).values, expected.values)
    for axis in (1, 2):
        y = ragged.array(list(dense), ragged_axes=axis)
        out = neighborhood_attention(y, y, y, (2, 3))
        assert out.shape == y.shape
        assert_same_items(out, expected)
        by_hand = ragged.backward.neighborhood_attention(y, y, dense, x, (2, 3))
        by_tape = ragged.vjp(lambda *qkv: neighborhood_attention(*qkv, (2, 3)), y, dense, x)[1](y)
        for got, wanted in zip(by_hand, by_tape, strict=True):
            assert got.shape == wanted.shape and ragged.array_equal(got, wanted)


def test_bad_input_is_refused(device):
    rng = np.random.default_rng(0)
    x, turned = (grids(rng, [size], FLOAT32, device) for size in ([2, 3], [3, 2]))
    uneven = ragged.from_lengths(ragged.from_lengths(x.values, [2, 4]), [2])
    for args, options, error, message in [
        ((x, turned, turned, 3), {}, ValueError, "q and k differ along axis 1: item 0"),
        ((x, x, x[:, 0], 3), {}, ValueError, "2 spatial axes but v has 1"),
        ((x[..., 0, :],) * 3 + (3,), {}, ValueError, "makes one head"),
        ((uneven,) * 3 + (3,), {}, ValueError, "item 0 is no grid"),
        ((x, x, x.astype(FLOAT16), 3), {}, TypeError, "one floating dtype"),
        ((x, x, x, 0), {}, ValueError, "kernel_size must be at least 1"),
        ((x, x, x, 2.5), {}, TypeError, "kernel_size must be an integer"),
        ((x, x, x, (3,) * 3), {}, ValueError, "3 entries for 2 spatial axes"),
        ((x, x, x, 3), {"stride": (1, 4)}, ValueError, "stride of 4 is more than"),
        ((x, x, x, 3), {"dilation": 0}, ValueError, "dilation must be at least 1"),
        ((x, x, x, 3), {"causal": "top_left"}, ValueError, "causal must be True or False"),
        ((x, x, x, 3), {"scale": np.inf}, ValueError, "scale must be finite"),
    ]:
        with refused(error, message):
            neighborhood_attention(*args, **options)
