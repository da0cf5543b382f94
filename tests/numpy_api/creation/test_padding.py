import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import (
    ALL_DTYPES,
    FLOAT32,
    assert_same_bits,
    assert_same_items,
    device_name,
    host,
    put,
    random_array,
    random_lengths,
    reference,
    refused,
)
from tests.support.shapes import as_lists, assert_tree, ragged_axes, sample, seeded

SIDES = pytest.mark.parametrize("side", ["right", "left"])


def check_round_trip(x, items, side, width):
    features = x.shape[2:]
    shape = (None, width, *features)
    padded = x.to_padded(1, shape=shape, side=side, truncate=True)
    assert device_name(padded) == x.device
    assert_same_bits(padded, reference.pad(items, width, features, x.dtype, 1, side))
    mask = x.padding_mask(shape=shape, side=side, truncate=True)
    trues = [np.ones(len(item), bool) for item in items]
    assert_same_bits(mask, reference.pad(trues, width, (), bool, False, side))
    kept = [item[:width] for item in items]
    assert_same_items(ragged.from_padded(padded, [len(item) for item in kept], side=side), kept)
    assert_same_items(ragged.from_padded(padded, mask=mask), kept)


@SIDES
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_round_trips(device, dtype, side):
    rng = np.random.default_rng(dtype.num)
    for features in [(), (3,), (2, 8), (0,), (70,)]:
        lengths = random_lengths(rng)
        x, items = random_array(rng, lengths, features, dtype, device, rng.random() < 0.4)
        for width in (x.max_length, x.max_length + 3, x.max_length // 2):
            check_round_trip(x, items, side, width)


@SIDES
@pytest.mark.parametrize(
    ("items", "longest", "features"),
    [(9_000, 3, ()), (3_000, 12, (4,)), (4, 30_000, ()), (9, 700, (32,)), (3, 3, (20_000,))],
    ids=str,
)
def test_inputs_that_fill_many_blocks(device, side, items, longest, features):
    rng = np.random.default_rng(items)
    lengths = rng.integers(0, longest + 1, items)
    check_round_trip(*random_array(rng, lengths, features, FLOAT32, device), side, longest)


def test_bits_survive(device):
    bits = np.array([0x7FA00001, 0xFFC12345, 0x00000001, 0x80000000], np.uint32)
    x = ragged.from_lengths(put(bits.view(np.float32), device), [3, 1])
    assert_same_bits(ragged.from_padded(x.to_padded(), x.shape[1]).values, bits.view(np.float32))


def test_complex_values_aligned_only_to_their_parts():
    values = np.arange(7, dtype=np.float32)[1:].view(np.complex64)
    padded = ragged.from_lengths(values, [1, 2]).to_padded(7 + 8j)
    assert padded.tolist() == [[1 + 2j, 7 + 8j], [3 + 4j, 5 + 6j]]


def test_shape_and_multiple_of(device):
    x = ragged.array([[[1, 2], [3, 4], [5, 6]], [[7, 8]]])
    assert x.to_padded().shape == (2, 3, 2)
    assert x.to_padded(multiple_of=4).shape == x.to_padded(multiple_of=[2]).shape == (2, 4, 2)
    assert x.padding_mask(multiple_of=8).shape == x.padding_mask(shape=(None, 8)).shape == (2, 8)
    grown = np.full((3, 4, 3), -1)
    grown[0, :3, :2], grown[1, :1, :2] = host(x)
    assert_same_bits(x.to_padded(-1, shape=(3, 4, 3)), grown)
    assert_same_bits(x.padding_mask(shape=(3, 4, 3)), grown[..., 0] > 0)
    assert host(x.to_padded(shape=(1, 2, 1), truncate=True)).tolist() == [[[1], [3]]]


def test_heads_first(device):
    x, items = random_array(np.random.default_rng(0), [2, 5], (3, 4), FLOAT32, device)
    expected = reference.pad(items, 6, (3, 4), FLOAT32, 0, "right").swapaxes(1, 2)
    assert_same_bits(x.swapaxes(1, 2).to_padded(shape=(2, 3, 6, 4)), expected)
    assert x.swapaxes(1, 2).padding_mask().shape == (2, 5)


def test_from_padded_forms(device):
    padded = put(np.arange(12).reshape(2, 6), device)[:, ::2]
    assert ragged.from_padded(padded).tolist() == [[0, 2, 4], [6, 8, 10]]
    assert ragged.from_padded(padded, put([1, 2], device)).tolist() == [[0], [6, 8]]
    assert ragged.from_padded(padded, mask=[[1, 0, 1], [0, 1, 0]]).tolist() == [[0, 4], [8]]


def test_bad_requests(device):
    x = ragged.array([[1], [2, 3, 4]])
    padded = x.to_padded()
    for message, call in [
        ("item 1 has length 3.*truncate=True", lambda: x.to_padded(shape=(2, 2))),
        ("item 1 has length 3.*truncate=True", lambda: x.padding_mask(shape=(2, 2))),
        ("axis 0 has size 2", lambda: x.to_padded(shape=(1, None))),
        ("the batch included", lambda: x.to_padded(shape=(3,))),
        ("the batch included", lambda: x.padding_mask(shape=3)),
        ("not a multiple of 4", lambda: x.to_padded(shape=(2, 6), multiple_of=4)),
        ("multiple_of must be at least 1", lambda: x.to_padded(multiple_of=0)),
        ("fill=nan does not fit in int64", lambda: x.to_padded(np.nan)),
        ("'left' or 'right'", lambda: x.to_padded(side="both")),
        ("item 1 has length 4", lambda: ragged.from_padded(padded, [1, 4])),
        ("item 0 has -1", lambda: ragged.from_padded(padded, [-1, 1])),
        ("2 items but there are 1 lengths", lambda: ragged.from_padded(padded, [1])),
        ("not both", lambda: ragged.from_padded(padded, [1, 3], mask=padded > 0)),
        (r"shape \(2, 3\)", lambda: ragged.from_padded(padded, mask=[[True]])),
        ("item 1 has -inf", lambda: ragged.from_padded(padded, mask=[[0] * 3, [0, 0, -np.inf]])),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(MemoryError, match="cannot fit in memory"):
        x.to_padded(multiple_of=2**62)


def pad(tree, sizes, fill, left):
    out = np.full(sizes, fill, np.float32)
    if isinstance(tree, list):
        kept = [pad(node, sizes[1:], fill, left[1:]) for node in tree[: sizes[0]]]
        tree = np.array(kept).reshape(len(kept), *sizes[1:])
    tree = tree[tuple(map(slice, sizes))]
    places = zip(sizes, tree.shape, left, strict=True)
    out[tuple(slice(size - n, size) if on_left else slice(n) for size, n, on_left in places)] = tree
    return out


@seeded(120)
def test_padding_both_ways(rng, device):
    s = sample(rng, device)
    x, side, axes = s.x, rng.choice(["left", "right"]), ragged_axes(s.x.shape)
    left = [side == "left" and axis in axes for axis in range(x.ndim)]
    multiples = rng.integers(1, 4, len(axes)).tolist()
    sizes = list(x.shape)
    for axis, multiple in zip(axes, multiples, strict=True):
        sizes[axis] = -(-sizes[axis].max // multiple) * multiple
    padded = x.to_padded(np.inf, side=side, multiple_of=multiples)
    assert_tree(padded, pad(s.tree, sizes, np.inf, left))
    back = ragged.from_padded(padded, x.shape[1:], side=side)
    assert back.shape == x.shape
    assert_tree(back, s.tree)

    mask = x.padding_mask(side=side, multiple_of=multiples)
    first = tuple(slice(None) if axis in (0, *axes) else 0 for axis in range(x.ndim))
    assert_tree(mask, np.isfinite(host(padded))[first])
    sizes = rng.integers(0, 6, x.ndim).tolist()
    assert_tree(x.to_padded(7, shape=sizes, side=side, truncate=True), pad(s.tree, sizes, 7, left))


@seeded(80)
def test_masks_of_several_axes_undo_padding(rng, device):
    s, side = sample(rng, device, shortest=1), rng.choice(["left", "right"])
    x = ragged.array(s.x, ragged_axes=range(1, s.x.ndim))
    back = ragged.from_padded(x.to_padded(side=side), mask=x.padding_mask(side=side), side=side)
    assert back.tolist() == as_lists(s.tree)


def test_sizes_that_cannot_fit(device):
    thin = ragged.from_lengths(put(np.zeros(2 * 10**6, bool), device), [(10**6, 1), (1, 10**6)])
    for call in (thin.to_padded, thin.padding_mask):
        with refused(MemoryError, r"shape \(2, 1000000, 1000000\) cannot fit.* 1,862.6 GiB"):
            call()
    for call in (ragged.arange, lambda n: ragged.zeros((1, Dim(n)))):
        with refused(MemoryError, r"shape \(1125899906842624,\) cannot fit"):
            call([2**50])


def test_a_gap_between_two_items_is_left_out(device):
    padded = [[1, 2, 3], [4, 5, 6]]
    assert ragged.from_padded(padded, [3, 1], side="left").tolist() == [[1, 2, 3], [6]]
    assert ragged.from_padded(padded, mask=[[1, 1, 1], [0, 0, 1]]).tolist() == [[1, 2, 3], [6]]


@pytest.mark.parametrize(
    ("dtype", "fill"), [("i8", 2**53 + 1), ("i8", -(2**63)), ("u8", 2**64 - 1)]
)
def test_a_fill_that_float64_cannot_hold(device, dtype, fill):
    x = ragged.array([[[1]], []], dtype)
    assert x.to_padded(fill).tolist() == [[[1]], [[fill]]]
    assert x.to_padded(fill, shape=(2, 1, 2)).tolist() == [[[1, fill]], [[fill, fill]]]
    assert x.max(1, empty=fill).tolist() == [[1], [fill]]
