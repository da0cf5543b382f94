import numpy as np
import pytest

import ragged
from tests.support import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    assert_close,
    assert_items_close,
    pack,
    put,
    random_array,
    random_lengths,
    random_values,
    reference,
)
from tests.support.covering import covering, has_turn
from tests.support.shapes import assert_tree, sample, seeded

FEATURES = [(), (3,), (32,), (72,), (131,)]
BOTH = pytest.mark.parametrize("log", [False, True], ids=["softmax", "log_softmax"])


def check(x, items, axis, log):
    result = (ragged.log_softmax if log else ragged.softmax)(x, axis)
    assert result.shape == x.shape
    assert result.dtype == (x.dtype if x.dtype in FLOATS else np.float64)
    # Probabilities are held to their own size, down to where float16 stops being normal.
    scale = 1 if log else 2.0**-14 if x.dtype == FLOAT16 else 1e-30
    assert_items_close(result, [reference.softmax(item, axis - 1, log) for item in items], scale)


def covers_softmax(features, dtype, log):
    """Each width meets both halves. Integers become float64 before any kernel sees them."""
    step = FEATURES.index(features) + log
    return has_turn(dtype, step) if dtype in FLOATS else step == 1


@covering(covers_softmax, features=FEATURES, dtype=[*FLOATS, np.dtype(np.int16)], log=[False, True])
def test_over_the_ragged_axis(device, features, dtype, log):
    rng = np.random.default_rng([*features, dtype.itemsize, log])
    longest = 40_000 // int(np.prod(features)) + 400
    lengths = np.concatenate([random_lengths(rng, 5, longest), random_lengths(rng, 60, 20)])
    check(*random_array(rng, lengths, features, dtype, device, rng.random() < 0.3), 1, log)


@pytest.mark.parametrize("seed", range(6))
def test_lengths_around_the_tile_height(device, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 95, 96, 97, 255, 256, 257, 351, 352, 353, 512, 700], 10)
    check(*random_array(rng, lengths, (32,), FLOAT32, device), 1, False)


@pytest.mark.parametrize(("features", "rows"), [((), 200_000), ((40,), 6_000)])
def test_huge_items(device, features, rows):
    rng = np.random.default_rng(0)
    check(*random_array(rng, [2, rows, 0, rows + 9, 1], features, FLOAT32, device), 1, False)


@BOTH
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_every_axis_with_heads_first(device, axis, log):
    x, items = random_array(np.random.default_rng(0), [4, 0, 7], (3, 5), FLOAT32, device)
    check(x.swapaxes(1, 2), [item.swapaxes(0, 1) for item in items], axis, log)


def test_dense_input_and_the_default_axis(device):
    a = random_values(np.random.default_rng(0), (4, 6), FLOAT32)
    assert_close(ragged.softmax(put(a, device)), reference.softmax(a, -1))
    assert_close(ragged.softmax(put(a, device), 0), reference.softmax(a, 0))


@BOTH
def test_nan_and_infinity_stay_in_their_item(device, log):
    nan, inf = np.nan, np.inf
    short = [[1, nan], [0, 1], [-inf, -inf], [-inf, 3], [inf, 1], [3e38, 3e38], [2]]
    long = [np.full(20_000, fill) for fill in (0.0, -inf, -inf, 0.0)]
    long[0][19_000], long[1][17_000], long[3][4] = nan, 1, inf
    items = [np.array(item, np.float32) for item in [*short, *long, [5]]]
    check(ragged.array(items, device=device), items, 1, log)


def test_log_softmax_where_softmax_underflows(device):
    check(*pack(np.array([0, -200, -1000], np.float32), [3], device), 1, True)


@pytest.mark.parametrize("logit", [-1e9, 1e9, np.finfo(FLOAT32).min])
def test_no_gradient_is_remade_from_a_rounded_logsumexp(device, logit):
    x, first = (pack(a, [8], device)[0] for a in (np.full(8, logit, FLOAT32), np.arange(8) == 0))
    shares, one_hot = np.full(8, 1 / 8), np.eye(8)[0]
    for loss, expected in [
        (lambda x: ragged.logsumexp(x, 1), shares),
        (lambda x: ragged.softmax(x, 1) * first, (one_hot - shares) / 8),
        (lambda x: ragged.log_softmax(x, 1) * first, one_hot - shares),
        (lambda x: ragged.nn.cross_entropy(x.to_padded(), [0]), shares - one_hot),
    ]:
        assert_close(ragged.grad(lambda x, loss=loss: loss(x).sum())(x).values, expected)


@seeded(120)
def test_softmax(rng, device):
    s = sample(rng, device)
    axis = s.free_axis(rng)

    def softmax(leaf):
        weights = np.exp(leaf.astype(np.float64))
        return weights / weights.sum(axis - s.first_free, keepdims=True)

    assert ragged.softmax(s.x, axis).shape == s.x.shape
    assert_tree(ragged.softmax(s.x, axis), s.map(softmax), 1)
    assert_tree(ragged.log_softmax(s.x, axis), s.map(lambda leaf: np.log(softmax(leaf))), 1)


def test_softmax_of_huge_magnitudes(device):
    x = ragged.array([[1000, 1000], [-1000, -1000]], FLOAT32)
    assert ragged.softmax(x, 1).tolist() == [[0.5, 0.5]] * 2
