import numpy as np
import pytest

import ragged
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
)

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
