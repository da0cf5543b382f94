"""The checks of `sweep` for runs, compression, per-item arithmetic, scans and bags."""

import itertools
from unittest import mock

import numpy as np

from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.scan import recurrence
from tests.kernels.cpu.guarded import (
    FEATURES,
    assert_close,
    batches,
    column_sums,
    guarded,
    is_float,
    output,
    random_offsets,
    random_values,
    scratch_of_nan,
)
from tests.support.reference import shifted

NO_ITEMS, NO_ROWS = np.zeros(1, np.int64), np.zeros(4, np.int64)


def random_bits(rng, shape, dtype):
    bits = rng.integers(0, 256, (shape[0], shape[1] * dtype.itemsize), np.uint8)
    return guarded(rng, bits.view(dtype))


def check_search(rng, dtype):
    for key_lengths, lengths in [([0, 1, 0], [2, 8, 9]), ([7, 64, 33], [17, 0, 23])]:
        key_offsets, offsets = (guarded(rng, np.cumsum([0, *n])) for n in (key_lengths, lengths))
        keys = guarded(rng, np.sort(random_values(rng, key_offsets[-1], dtype)))
        queries, out = random_values(rng, offsets[-1], dtype), output(rng, (offsets[-1],), np.int64)
        cpu.segment_search(keys, key_offsets, queries, offsets, out, side="left")
        items = zip(
            np.split(keys, key_offsets[1:-1]), np.split(queries, offsets[1:-1]), strict=True
        )
        np.testing.assert_array_equal(out, np.concatenate([np.searchsorted(*a) for a in items]))
        cpu.segment_search(keys, key_offsets, queries, offsets, out, side="equal")
        assert (out < np.repeat(key_lengths, lengths)).all()


def check_runs(rng, dtype):
    def check(values, offsets, starts, steps):
        lengths = np.diff(offsets)
        out = output(rng, (offsets[-1], values.shape[1]), dtype)
        cpu.copy_runs(values, offsets, starts, steps, out)
        starts = np.arange(len(lengths)) if starts is None else starts
        runs = zip(starts, np.broadcast_to(steps, len(lengths)), lengths, strict=True)
        rows = [start + step * np.arange(length) for start, step, length in runs]
        assert out.tobytes() == values[np.concatenate(rows)].tobytes()

    for features, step in itertools.product([1, 4, *FEATURES, 1100], [1, 0, -1, 3, -2, None]):
        offsets = random_offsets(rng, scale=rng.choice([3, 30]), long_item=1100 // features)
        lengths = np.diff(offsets)
        steps = rng.integers(-3, 4, len(lengths)) if step is None else np.full(len(lengths), step)
        spans = np.maximum(lengths - 1, 0) * steps
        values = random_bits(rng, (abs(spans).max() + len(lengths), features), dtype)
        lowest, highest = np.maximum(-spans, 0), len(values) - 1 - np.maximum(spans, 0)
        # A third of the runs touch each end of the values.
        choices = [lowest, highest, rng.integers(lowest, highest + 1)]
        starts = np.choose(rng.integers(3, size=len(lengths)), choices)
        starts[lengths == 0], steps[lengths == 0] = -(1 << 61), 1 << 61
        check(values, offsets, guarded(rng, starts), guarded(rng, steps) if step is None else step)
        if step is not None and step >= 0:
            check(values, offsets, None, step)

    # Transposes of matrices that lie back to back: each column is a run.
    for features in (1, 1, 1, 3):
        heights, widths = rng.choice([0, 1, 7, 8, 16, 17, 40, 150], (2, 8))
        sizes = heights * widths
        corners = np.repeat(np.cumsum(sizes) - sizes, widths)
        starts = corners + np.concatenate([np.arange(width) for width in widths])
        offsets = np.concatenate([[0], np.cumsum(np.repeat(heights, widths))])
        layout = (guarded(rng, x) for x in (offsets, starts, np.repeat(widths, widths)))
        check(random_bits(rng, (sizes.sum(), features), dtype), *layout)
    check(random_bits(rng, (19 * 24, 1), dtype), guarded(rng, 19 * np.arange(25)), None, 24)
    # Seven times this step wraps round to 5.
    check(random_bits(rng, (20, 1), dtype), np.arange(21), None, (1 << 64) // 7 + 1)


def check_shift(rng, dtype):
    for features, reverse in itertools.product([1, *FEATURES, 1100], [False, True]):
        offsets = random_offsets(rng, scale=rng.choice([3, 30]), long_item=1100 // features)
        values = random_bits(rng, (offsets[-1], features), dtype)
        shifts = guarded(rng, rng.integers(-40, 40, len(offsets) - 1))
        for fill in (None, np.ones((), dtype)):
            out, options = output(rng, values.shape, dtype), {"fill": fill, "reverse": reverse}
            cpu.segment_shift(values, offsets, shifts, out, **options)
            assert out.tobytes() == shifted(values, offsets, shifts, **options).tobytes()


def check_compress(rng, dtype):
    shapes = [(rng.integers(300), features) for features in (4, *FEATURES, 1100)]
    for shape in [*shapes, (0, 1), (9, 0), (64, 1), (600_001, 1), (9_000, 77)]:
        values = random_bits(rng, shape, dtype)
        for share in (0, 0.03, 0.5, 1):
            flags = (rng.random(len(values)) < share) * rng.integers(1, 256, len(values), np.uint8)
            keep, expected = guarded(rng, flags.view(bool)), values[flags != 0]
            # Even a wrong count must leave the buffers alone, and the rows that fit are right.
            for rows in (len(expected), len(expected) // 2, len(expected) + 70):
                out = output(rng, (rows, shape[1]), dtype)
                cpu.compress(values, keep, out)
                assert out[: len(expected)].tobytes() == expected[:rows].tobytes()


def check_places(rng, dtype):
    for offsets, features in [*batches(rng), (NO_ITEMS, 1), (NO_ROWS, 20), (NO_ROWS, 0)]:
        check_locate(rng, offsets, features)
        check_true_places(rng, offsets)
        check_bins(rng, offsets[-1], features + 1)
        lengths, values = np.diff(offsets), random_bits(rng, (offsets[-1], features), dtype)
        values = values[:: rng.choice([1, -1]), rng.integers(2) :]
        counts = rng.integers(0, lengths + 1)
        starts, targets = offsets[:-1] + rng.integers(0, lengths - counts + 1, (2, len(counts)))
        expected = (out := output(rng, values.shape, dtype)).copy()
        for start, count, target in zip(starts, counts, targets, strict=True):
            expected[target : target + count] = values[start : start + count]
        cpu.place_runs(values, *(guarded(rng, a) for a in (starts, counts, targets)), offsets, out)
        assert out.tobytes() == expected.tobytes()


def check_locate(rng, offsets, features):
    lengths = np.diff(offsets)
    sizes = rng.integers(lengths > 0, 40)
    table_offsets = guarded(rng, np.cumsum([0, *sizes], dtype=np.int64))
    size, first = (np.repeat(a, lengths)[:, None] for a in (sizes, table_offsets[:-1]))
    index = rng.integers(-size, size, (offsets[-1], features))
    out = output(rng, index.shape, np.int64)
    assert cpu.locate(guarded(rng, index), offsets, table_offsets, out)
    np.testing.assert_array_equal(out, (first + index % size) * features + np.arange(features))
    if index.size:
        row, column = rng.integers(index.shape)
        for stray in (size[row, 0], -size[row, 0] - 1, 2**63 - 1, -(2**63)):
            index[row, column] = stray
            assert not cpu.locate(guarded(rng, index), offsets, table_offsets, out)


def check_true_places(rng, offsets):
    for share in (0, 0.03, 0.5, 1):
        flags = (rng.random(offsets[-1]) < share) * rng.integers(1, 256, offsets[-1], np.uint8)
        expected = [
            np.flatnonzero(flags[start:stop]) for start, stop in itertools.pairwise(offsets)
        ]
        out, runs = (output(rng, (n,), np.int64) for n in (np.count_nonzero(flags), len(offsets)))
        cpu.true_places(guarded(rng, flags.view(bool)), offsets, out, runs)
        np.testing.assert_array_equal(out, np.concatenate([[], *expected]))
        np.testing.assert_array_equal(runs, np.cumsum([0, *map(len, expected)]))


def check_bins(rng, count, bins):
    index, terms = rng.integers(bins, size=count), rng.integers(-99, 99, count) / 4
    out = output(rng, (bins,), np.float64)
    cpu.sum_by_bin(guarded(rng, index), guarded(rng, terms), out)
    np.testing.assert_array_equal(out, np.bincount(index, terms, bins))


def check_arithmetic(rng, dtype):
    operations = [("add", True), ("multiply", False), ("subtract", True), ("divide", False)]
    for offsets, features in [*batches(rng), (NO_ITEMS, 1), (NO_ROWS, 20), (NO_ROWS, 0)]:
        values = random_values(rng, (offsets[-1], features), dtype, special=True)
        per_item = random_values(rng, (len(offsets) - 1, features), dtype, special=True)
        operands = (values, np.repeat(per_item, np.diff(offsets), axis=0))
        for op, reflected in operations:
            expected = getattr(np, op)(*operands[:: -1 if reflected else 1])
            both = guarded(rng, values, writable=True)
            for source, out in ((values, output(rng, values.shape, dtype)), (both, both)):
                cpu.segment_arithmetic(source, per_item, offsets, out, op=op, reflected=reflected)
                known = ~np.isnan(expected)
                assert np.isnan(out[~known]).all()
                assert out[known].tobytes() == expected[known].tobytes()


def check_scans(rng, dtype):
    result_type = dtype if is_float(dtype) else np.ones(1, dtype).cumsum().dtype
    cut = [(np.array([0, 3, 1_100_000, 1_100_005]), 1), (np.array([0, 15_001, 15_003, 31_000]), 70)]
    for offsets, features in [*batches(rng), *cut, (NO_ITEMS, 1), (NO_ROWS, 3)]:
        for op, scan in (("sum", np.cumsum), ("prod", np.cumprod)):
            values = random_values(rng, (offsets[-1], features), dtype, special=rng.random() < 0.5)
            if op == "prod":  # Factors that keep a long product from vanishing.
                factors = np.exp(values.astype(np.float64) / 1000) if is_float(dtype) else None
                values = guarded(rng, (values | True if factors is None else factors).astype(dtype))
            out = output(rng, values.shape, result_type)
            cpu.segment_scan(values, offsets, out, op=op)
            for start, stop in itertools.pairwise(offsets):
                if not is_float(dtype):
                    np.testing.assert_array_equal(out[start:stop], scan(values[start:stop], axis=0))
                    continue
                item = values[start:stop].astype(np.float64)
                expected = scan(item, axis=0)
                # Totals are float64, so only in that dtype does their own error show.
                size = np.abs(item).cumsum(axis=0) if op == "sum" else len(item) * np.abs(expected)
                scale = size * (1 if dtype.itemsize == 8 else 2.0**-29)
                assert_close(out[start:stop], expected, ulps=2, scale=scale)


def check_recurrences(rng, dtype):
    for offsets, features in [*itertools.islice(batches(rng), len(FEATURES)), (NO_ROWS, 3)]:
        shape, reverse = (offsets[-1], features), bool(rng.integers(2))
        a = guarded(rng, rng.uniform(-1, 1, shape).astype(dtype))
        b, out = random_values(rng, shape, dtype, special=True), output(rng, shape, dtype)
        initial = random_values(rng, (len(offsets) - 1, features), dtype)
        with mock.patch.multiple(recurrence, CHUNK_VALUES=1, CHUNK_ROWS=40), scratch_of_nan(rng):
            cpu.segment_recurrence(b, a, initial, offsets, out, op="affine", reverse=reverse)
        expected = b.astype(np.float64)
        for h, start, stop in zip(initial.astype(np.float64), offsets, offsets[1:], strict=False):
            for t in range(start, stop)[:: -1 if reverse else 1]:
                expected[t] = h = a[t].astype(np.float64) * h + expected[t]
        assert_close(out, expected, ulps=2, scale=10)


def check_correlations(rng, dtype):
    for count, step in itertools.product([1, 3, 40], [1, -1]):
        offsets = random_offsets(rng)
        x, taps = (random_values(rng, n, dtype) for n in (offsets[-1], count))
        out, lags = output(rng, x.shape, dtype), guarded(rng, np.zeros_like(offsets[1:]))
        cpu.segment_correlate(x, taps, offsets, None, offsets, lags, out, step=step)
        for start, stop in filter(lambda ends: ends[0] < ends[1], itertools.pairwise(offsets)):
            expected = np.convolve(
                x[start:stop][::-step].astype(np.float64), taps.astype(np.float64)
            )
            assert_close(
                out[start:stop], expected[: stop - start][::-step], ulps=2, scale=count * 9
            )
    for count, step in itertools.product([1, 10, 16, 31], [1, -1]):  # The "full" results.
        lengths = rng.permutation([0, 0, 1, 2, 15, 33, 511, 1100, *rng.integers(70, size=30)])
        offsets, ends = (
            np.cumsum([0, *n]) for n in (lengths, (lengths + count - 1) * (lengths > 0))
        )
        x, taps = (random_values(rng, n, dtype) for n in (offsets[-1], count))
        lags = guarded(rng, np.full(len(lengths), 1 - count if step > 0 else 0))
        out, layout = (
            output(rng, (ends[-1],), dtype),
            (guarded(rng, offsets), None, guarded(rng, ends)),
        )
        cpu.segment_correlate(x, taps, *layout, lags, out, step=step)
        items = filter(len, np.split(x.astype(np.float64), offsets[1:-1]))
        expected = np.concatenate([np.convolve(a, taps[::-step].astype(np.float64)) for a in items])
        assert_close(out, expected, ulps=2, scale=count * 9)


def check_tails(rng, dtype):
    for offsets in (random_offsets(rng) for _ in range(20)):
        values, lengths = random_values(rng, offsets[-1], dtype), np.diff(offsets)
        places = np.repeat(np.arange(-lengths.max(initial=0), 0), 2)
        ends, out = guarded(rng, 2 * offsets), output(rng, (2 * len(values),), dtype)
        cpu.pick_tails(values, offsets, places, ends, out)
        np.testing.assert_array_equal(out, np.repeat(values, 2))


def check_products(rng, dtype):
    """Neighbouring factors are huge and tiny, so a lane that kept no exponent would overflow."""
    for offsets, features in batches(rng):
        powers = rng.integers(80, 83, (offsets[-1], features))
        powers[1::2] *= -1
        values = guarded(rng, np.ldexp(1.0, powers).astype(dtype))
        out = output(rng, (len(offsets) - 1, features), dtype)
        cpu.segment_reduce(values, offsets, out, op="prod", empty=np.ones((), dtype), ddof=0)
        totals = [item.sum(axis=0) for item in np.split(powers, offsets[1:-1])]
        np.testing.assert_array_equal(out, np.ldexp(1.0, totals).astype(dtype))


def check_selection(rng, dtype):
    for lengths in ([3], [0, 16, 17, 40, 127], [130, 2, 0], [700, 1_024], [5, 2_500]):
        offsets, items = np.cumsum([0, *lengths]), np.flatnonzero(lengths)
        keys = random_values(rng, offsets[-1], dtype, special=True)
        ranks = np.outer([2, 3], lengths) // 6
        rows = output(rng, ranks.shape, np.int64)
        cpu.segment_select(keys, offsets, ranks, rows, nan_wins=False)
        places = output(rng, keys.shape, np.int64)
        cpu.segment_partition(keys, offsets, offsets, places, rank=-2, descending=False)
        for item, start in zip(items, offsets[items], strict=True):
            order = np.argsort(keys[start : offsets[item + 1]], stable=True)
            np.testing.assert_array_equal(rows[:, item] - start, order[ranks[:, item]])
            expected = [*np.sort(order[:-2]), *order[-2:]]
            np.testing.assert_array_equal(places[start : offsets[item + 1]], expected)


def reduce_bag(rows, mode):
    """The result for the rows of one bag, and the size that its error is relative to."""
    if not len(rows) or mode == "max":
        return rows.max(axis=0) if len(rows) else rows.sum(axis=0), 0
    divisor = len(rows) if mode == "mean" else 1
    return column_sums(rows) / divisor, np.abs(rows).sum(axis=0) / divisor


def check_sparse_bags(rng, table, offsets, index_type):
    if not (table.size and offsets[-1]):
        return
    index = guarded(rng, rng.integers(len(table), size=offsets[-1]).astype(index_type))
    features, is_int32 = table.shape[1], index_type == np.int32
    out, expected = (output(rng, (len(offsets) - 1, features), table.dtype) for _ in range(2))
    ids, terms = output(rng, index.shape, np.int64), output(rng, (len(index), features), out.dtype)
    given = table.ctypes.data, *table.shape, index.ctypes.data, is_int32, offsets, True
    assert cpu.sparse_bags(*given, ids.ctypes.data, out.ctypes.data)
    cpu.embedding_bag(table, index, None, offsets, expected, mode="mean")
    cpu.sparse_bag_terms(out.ctypes.data, features, offsets, terms.ctypes.data)
    np.testing.assert_array_equal(ids, index)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(terms, np.repeat(out, np.diff(offsets), axis=0))


def check_bags(rng, dtype):
    index_type = np.int32 if dtype.itemsize == 4 else np.int64
    strips = [(random_offsets(rng), features) for features in (12, 21, 28, 45, 53, 100, 300)]
    for offsets, features in [*batches(rng), *strips, (NO_ITEMS, 1), (NO_ROWS, 3)]:
        table_rows = rng.choice([0, 1, 5, 200, 200])
        table = random_values(rng, (table_rows, features), dtype, special=rng.random() < 0.5)
        index = rng.integers(-2, table_rows + 2, offsets[-1]).astype(index_type)
        index[rng.random(len(index)) < 0.01] = np.iinfo(index_type).min
        index, scales = guarded(rng, index), random_values(rng, len(index), dtype)
        exists = (index >= 0) & (index < table_rows)
        rows = np.zeros((len(index), features))
        rows[exists] = table[index[exists]]
        for mode, weights in (("sum", None), ("mean", None), ("max", None), ("mean", scales)):
            out = output(rng, (len(offsets) - 1, features), dtype)
            cpu.embedding_bag(table, index, weights, offsets, out, mode=mode)
            terms = rows if weights is None else rows * weights.astype(np.float64)[:, None]
            for result, (start, stop) in zip(out, itertools.pairwise(offsets), strict=True):
                expected, scale = reduce_bag(terms[start:stop], mode)
                assert_close(result, expected, ulps=8, scale=scale)
        if dtype == np.float32:
            check_sparse_bags(rng, table, offsets, index_type)
