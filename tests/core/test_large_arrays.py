"""More than 2**31 elements on the CPU, against exact values: make test-slow.

Rows repeat with a prime period, so a place that wrapped at a power of two would show.
"""

import numpy as np
import pytest

import ragged

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_the_cpu")]

PERIOD, FILL, CHUNK = 251, 255, 2**24
# The least length, how many lengths follow it in turn, the items, and the features.
CASES = {
    "short items": (60, 9, 2**25 + 2**18, ()),
    "long items": (70_000, 1000, 31_000, ()),
    "one item": (2**31 + 1000, 1, 1, ()),
    "rows by features": (3000, 100, 11_000, (67,)),
}


class Batch:
    def __init__(self, least, spread, items, features):
        self.lengths = least + np.arange(items) * 7 % spread
        if items == 1:  # So that it starts at no round number, and another starts beyond it.
            self.lengths = np.array([5, least, 3])
        self.offsets = np.append(0, self.lengths.cumsum())
        self.period = np.random.default_rng(0).integers(0, FILL, (PERIOD, *features), np.uint8)
        rows = self.offsets[-1]
        self.values = np.tile(self.period, (rows // PERIOD + 1, *[1] * len(features)))[:rows]
        assert self.values.size > 2**31
        self.x = ragged.from_lengths(self.values, self.lengths)

    def sums_up_to(self, rows):
        partial = self.period.cumsum(0, np.uint64) - self.period
        whole = np.multiply.outer((rows // PERIOD).astype(np.uint64), self.period.sum(0, np.uint64))
        return whole + partial[rows % PERIOD]


@pytest.fixture(params=CASES)
def batch(request):
    batch = Batch(*CASES[request.param])
    yield batch
    vars(batch).clear()  # A failure's traceback would keep the gigabytes.


def assert_runs(whole, starts, stops, packed, others=None):
    """The rows of `whole` in these runs are `packed`, and the rest are `others`, if given."""
    done = 0
    for first in range(0, len(whole), step := CHUNK // whole[0].size):
        rows = whole[first : first + step]
        runs = slice(stops.searchsorted(first), starts.searchsorted(first + len(rows)))
        edges = (np.stack([starts[runs], stops[runs]], 1).ravel() - first).clip(0, len(rows))
        counts = np.diff(edges, prepend=0, append=len(rows))
        inside = (np.arange(counts.size) % 2 == 1).repeat(counts)
        taken = rows[inside]
        assert np.array_equal(taken, packed[done : done + len(taken)]), f"from row {first}"
        assert others is None or (rows[~inside] == others).all(), f"from row {first}"
        done += len(taken)
    assert done == len(packed)


def assert_holds(x, batch):
    assert np.array_equal(x.offsets, batch.offsets)
    assert x.values.shape == batch.values.shape
    for first in range(0, len(x.values), step := CHUNK // batch.period[0].size):
        assert np.array_equal(x.values[first : first + step], batch.values[first : first + step])


def test_construction(batch):
    x, values, offsets = batch.x, batch.values, batch.offsets
    assert (x.size, x.max_length) == (values.size, batch.lengths.max())
    assert_holds(ragged.from_offsets(values, offsets), batch)
    last = ragged.from_offsets(values, offsets[-2:])
    assert np.array_equal(last[0], batch.period[np.arange(*offsets[-2:]) % PERIOD])
    assert_holds(ragged.array(np.split(values, offsets[1:-1]) if len(x) < 10**5 else x), batch)


def test_sums(batch):
    before = batch.sums_up_to(batch.offsets)
    assert np.array_equal(batch.x.sum(axis=1), np.diff(before, axis=0))
    assert batch.x.sum() == before[-1].sum()


def test_slicing(batch):
    x, starts, stops = batch.x, batch.offsets[:-1], batch.offsets[1:]
    assert np.array_equal(x[:, -1], batch.period[(stops - 1) % PERIOD])
    assert np.array_equal(x[-2:][-1], batch.period[np.arange(starts[-1], stops[-1]) % PERIOD])
    inner = x[:, 1:-1]
    assert np.array_equal(inner.lengths, batch.lengths - 2)
    assert_runs(batch.values, starts + 1, stops - 1, inner.values)
    del inner
    turned = x[::-1, ::-1]
    assert np.array_equal(turned.lengths, batch.lengths[::-1])
    assert_holds(x.with_values(turned.values[::-1]), batch)


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding(batch, side):
    if len(batch.x) == 3:  # Each of these items pads to 2 GB, so one must go.
        batch.x, batch.lengths, batch.offsets = batch.x[:2], batch.lengths[:2], batch.offsets[:3]
        batch.values = batch.values[: batch.offsets[-1]]
    items, width = len(batch.x), batch.lengths.max()
    padded = batch.x.to_padded(FILL, side=side)
    assert padded.shape == (items, width, *batch.period.shape[1:])
    starts = np.arange(items) * width + (width - batch.lengths) * (side == "left")
    rows = padded.reshape(items * width, *padded.shape[2:])
    assert_runs(rows, starts, starts + batch.lengths, batch.values, FILL)
    assert_holds(ragged.from_padded(padded, batch.x.shape[1], side=side), batch)
