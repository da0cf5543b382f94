"""Derivatives of padding, and of whatever else only moves rows."""

import ragged
from tests.autodiff.checker import check_all, check_derivatives, choose, random_like
from tests.support import FLOAT64
from tests.support.shapes import sample, seeded


@seeded(60)
def test_padding_both_ways(rng, device):
    x, side = sample(rng, device, FLOAT64).x, choose(rng, ["left", "right"])
    shape = [None if rng.random() < 0.5 else int(rng.integers(6)) for _ in x.shape]
    to_padded = ragged.RaggedArray.to_padded
    check_all(rng, "to_padded", x, 3, function=to_padded, shape=shape, side=side, truncate=True)
    check_all(rng, "to_padded", x, function=to_padded, multiple_of=3, side=side)
    padded = random_like(rng, x.to_padded(multiple_of=2))
    check_all(rng, "from_padded", padded, x.shape[1:], side=side)
    mask = rng.random(padded.shape[: rng.integers(2, padded.ndim + 1)]) < 0.6
    check_all(rng, "from_padded", padded, mask=mask, side=side)


@seeded(80)
def test_moving_rows(rng, device):
    s = sample(rng, device, FLOAT64)
    axis, other = s.free_axis(rng), s.free_axis(rng)
    bounds = [choose(rng, [None, 1, -2]) for _ in range(2)]
    key = (*[slice(None)] * rng.integers(s.x.ndim), slice(*bounds, choose(rng, [None, 2, -1])))
    items = rng.integers(max(len(s.x), 1), size=3 * bool(len(s.x)))
    calls = [
        lambda x: (x[key], x[items], x[x > 0], x.swapaxes(axis, other), x.ravel()),
        lambda x: (ragged.concatenate([x, x[key[:1]]]), ragged.concatenate([x, -x], axis)),
        lambda x: ragged.take_along_axis(x, x.argsort(axis) // 2, axis),
    ]
    check_derivatives(rng, choose(rng, calls), s.x)
    check_all(rng, "take", s.x, items)
