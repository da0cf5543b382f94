"""`segment_sort` on both devices, bit for bit against a stable NumPy sort of each item."""

import itertools

import numpy as np
import pytest

import ragged
from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.sort import digits, few_keys, ranks, tags
from ragged.kernels.cpu.sort import sort as cpu_sorting
from ragged.kernels.cuda import api as cuda
from ragged.kernels.cuda.sort import sort as cuda_sorting
from ragged.kernels.cuda.sort.sort import OVERHANG, SPAN, TILE
from tests import gpusim
from tests.kernels.cpu import child
from tests.support import (
    FLOAT32,
    FLOATS,
    REALS,
    assert_same_bits,
    lognormal_lengths,
    offsets_of,
    put,
)

EITHER_RESULT = pytest.mark.parametrize("indices", [False, True], ids=["keys", "indices"])
INT64 = np.dtype(np.int64)


def expected(keys, offsets, indices, descending):
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
        exact = keys.astype(np.float64) if keys.dtype in FLOATS else keys
    result = np.empty(keys.size, INT64 if indices else keys.dtype)
    for start, stop in itertools.pairwise(offsets):
        item = exact[start:stop]
        if descending:
            places = item.size - 1 - np.argsort(item[::-1], kind="stable")[::-1]
        else:
            places = np.argsort(item, kind="stable")
        result[start:stop] = places if indices else keys[start:stop][places]
    return result


def hard_keys(rng, size, dtype):
    """Any bits at all, mixed with many ties, both zeros, subnormals, extremes and several NaNs."""
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    unsigned = np.dtype(f"u{dtype.itemsize}")
    sign = 1 << (8 * dtype.itemsize - 1)
    sizes = [0, 1, 2, sign - 1]
    if dtype in FLOATS:
        infinity = int(np.array(np.inf, dtype).view(unsigned))
        sizes += [infinity - 1, infinity, infinity + 1]
    special = np.array(sizes + [sign + size for size in sizes], unsigned)
    bits = rng.integers(0, 2 * sign, size, unsigned)
    return np.where(rng.random(size) < 0.3, rng.choice(special, size), bits).view(dtype)


def shifted(array, device, shift):
    return put(np.concatenate([np.zeros(shift, array.dtype), array]), device)[shift:]


def check(device, keys, lengths, indices, descending=False, shifts=(0, 0)):
    kernels, offsets = cpu if device == "cpu" else cuda, offsets_of(lengths)
    source = shifted(keys, device, shifts[0])
    out = kernels.empty((shifts[1] + keys.size,), INT64 if indices else keys.dtype, source)
    out = out[shifts[1] :]
    kernels.segment_sort(source, put(offsets, device), out, indices=indices, descending=descending)
    assert_same_bits(out, expected(keys, offsets, indices, descending))
    assert_same_bits(source, keys)


@EITHER_RESULT
@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_every_dtype_in_both_directions(device, dtype, indices):
    rng = np.random.default_rng(1)
    lengths = [0, *rng.integers(0, 20, 60), 100, 900, 0, 3 * SPAN, 1, 0]
    for descending in (False, True):
        shifts = rng.integers(0, 17, 2)
        check(device, hard_keys(rng, sum(lengths), dtype), lengths, indices, descending, shifts)


@EITHER_RESULT
@pytest.mark.parametrize("lengths", [[], [0], [0] * 9_000, [1], [0] * 5_000 + [3] + [0] * 5_000])
def test_few_rows_or_none(device, lengths, indices):
    check(device, hard_keys(np.random.default_rng(2), sum(lengths), FLOAT32), lengths, indices)


@EITHER_RESULT
def test_every_short_length_and_those_around_each_method(device, indices):
    rng = np.random.default_rng(3)
    borders = [ranks.SHORT_ROWS, ranks.BATCH_ROWS, digits.WIDE_DIGIT_ROWS]
    borders.append(32 * cuda_sorting.GRAIN)  # The rows of a warp.
    lengths = rng.permutation([*range(140), *(n + step for n in borders for step in (-1, 0, 1))])
    check(device, hard_keys(rng, lengths.sum(), FLOAT32), lengths, indices)


@EITHER_RESULT
def test_random_batches(device, indices):
    rng = np.random.default_rng(4)
    for mean, dtype in itertools.product((2, 8, 60, 500, 4_000), (FLOAT32, INT64)):
        lengths = lognormal_lengths(rng, 16_000 // mean, mean)
        lengths[rng.random(lengths.size) < 0.2] = 0
        check(device, hard_keys(rng, lengths.sum(), dtype), lengths, indices, rng.random() < 0.5)


PATTERNS = {
    "equal": lambda rng, n: np.full(n, -7),
    "rising": lambda rng, n: np.arange(n),
    "falling": lambda rng, n: -np.arange(n) // 3,
    "ids": lambda rng, n: rng.integers(0, 1_000, n),
    "both signs": lambda rng, n: rng.integers(-9, 10, n),
    "across a power of two": lambda rng, n: rng.integers(-99, 99, n) * 8 + 2**30 + 5,
    "two fields": lambda rng, n: rng.integers(0, 9, n) << 27 | rng.integers(0, 9, n),
    "extremes": lambda rng, n: rng.choice([-(2**63), -(2**31), 2**31 - 1, 2**63 - 1], n),
    "sign alone": lambda rng, n: rng.choice([-(2**63), 0], n),
    "last differs": lambda rng, n: np.arange(n) // (n - 1) * -(2**20),
}


@EITHER_RESULT
@pytest.mark.parametrize("pattern", PATTERNS)
def test_keys_that_differ_in_few_bits(device, pattern, indices):
    rng = np.random.default_rng(5)
    lengths = [900, 5_000] + [cpu_sorting.MEDIUM_ROWS + 1] * (device == "cpu")
    keys = np.concatenate([PATTERNS[pattern](rng, n) for n in lengths])
    check(device, keys, lengths, indices)
    check(device, keys.astype(np.int32), lengths, indices, descending=True)


@EITHER_RESULT
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_long_items_on_any_number_of_threads(dtype, threads, indices, monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    rng = np.random.default_rng(6)
    medium = cpu_sorting.MEDIUM_ROWS
    lengths = [*lognormal_lengths(rng, 500, 90), medium + 1, 0, medium, 5, medium + 70_001]
    check("cpu", hard_keys(rng, sum(lengths), dtype), lengths, indices, descending=threads == 3)


@pytest.mark.parametrize("levels", [cpu_sorting.MOST_LEVELS, 3], ids=["finishes", "gives up"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_quicksort_gives_the_bits_of_a_stable_sort(threads, levels, monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    monkeypatch.setattr(cpu_sorting, "MEDIUM_ROWS", ranks.SHORT_ROWS)
    monkeypatch.setattr(cpu_sorting, "MOST_LEVELS", levels)
    monkeypatch.setattr(cpu_sorting, "LARGE_ROWS", 1)
    monkeypatch.setattr(cpu_sorting, "seem_few", lambda keys: False)
    monkeypatch.setattr("ragged.kernels.cpu.sort.chunks._LEAST_CHUNK_ROWS", ranks.SHORT_ROWS)
    rng = np.random.default_rng(15)
    lengths = [9_000, 0, *range(1, 200, 3), *rng.integers(ranks.SHORT_ROWS, 5_000, 20)]
    rows = sum(lengths)
    normal = rng.standard_normal(rows, np.float32)
    batches = [hard_keys(rng, rows, np.dtype(kind)) for kind in ("f4", "i4", "u4")]
    batches += [normal, normal * (rng.random(rows) < 0.5), np.where(normal > 1, np.nan, normal)]
    batches += [pattern(rng, rows).astype(np.int32) for pattern in PATTERNS.values()]
    for keys, descending in itertools.product(batches, (False, True)):
        check("cpu", keys, lengths, False, descending)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [FLOAT32, np.dtype(np.float64), INT64], ids=str)
def test_items_with_few_values_among_others(dtype, threads, monkeypatch):
    """One value too many, or two that tie, may come at the very end. Other methods then do it."""
    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    monkeypatch.setattr(cpu_sorting, "seem_few", lambda keys: True)
    rng, items = np.random.default_rng(16), []
    for count in [*range(1, few_keys.MOST_VALUES + 3)] * 3:
        values = hard_keys(rng, count, dtype)
        items.append(rng.choice(values[: max(count - 1, 1)], rng.integers(1, 5_000)))
        items[-1][-1] = values[-1]
    items.append(rng.choice(np.array([0.0, -0.0, 1.0]).astype(dtype), 2_000))
    keys = np.concatenate(items)
    assert keys.size >= cpu_sorting.LARGE_ROWS
    for descending in (False, True):
        check("cpu", keys, [len(item) for item in items], False, descending)


@EITHER_RESULT
def test_many_middling_items_of_64_bits(indices):
    """Those are sorted by tags. Close keys share their leading bits, and the last too often."""
    rng = np.random.default_rng(14)
    longer = range(tags.TAGGED_ROWS + 2, ranks.SHORT_ROWS, -1)
    lengths = [*range(ranks.SHORT_ROWS + 3), *longer[:4], *longer[::50]]
    lengths = rng.permutation([*lengths, *[0, 40] * cpu_sorting.TAG_ITEMS])
    rows = lengths.sum()
    close = rng.integers(-9, 9, rows) << 59 | rng.integers(0, 2**42, rows)
    for keys in (
        hard_keys(rng, rows, np.dtype(np.float64)),
        rng.standard_normal(rows),
        close,
        *(pattern(rng, rows) for pattern in PATTERNS.values()),
        np.where(rng.random(rows) < 0.1, 2**62, rng.integers(0, 99, rows)),
    ):
        check("cpu", keys, lengths, indices, descending=indices)


def sweep_between_guard_pages():
    from tests.kernels.cpu.sweep import guarded, output

    rng, short = np.random.default_rng(7), ranks.SHORT_ROWS
    cpu_sorting.TAG_ITEMS = 1
    ragged.set_num_threads(1)  # Or one long item would get no quicksort.
    for dtype, indices in [(FLOAT32, False), (np.dtype(np.uint64), True)]:
        for last in [
            *range(40),
            64,
            100,
            129,
            short,
            short + 1,
            1_000,
            4_099,
            cpu_sorting.MEDIUM_ROWS + 3,
        ]:
            offsets = guarded(rng, offsets_of([*rng.integers(0, 30, rng.integers(3)), last]))
            keys = guarded(rng, hard_keys(rng, offsets[-1], dtype))
            out = output(rng, keys.shape, INT64 if indices else dtype)
            cpu.segment_sort(keys, offsets, out, indices=indices, descending=indices)
            assert_same_bits(out, expected(keys, offsets, indices, indices))
    cpu_sorting.LARGE_ROWS = 1
    for last in (short + 1, 1_024, 4_099):
        offsets = guarded(rng, offsets_of([short + 9, last]))
        keys = guarded(rng, rng.integers(-8, 8, offsets[-1]).astype(FLOAT32))
        out = output(rng, keys.shape, FLOAT32)
        cpu.segment_sort(keys, offsets, out, indices=False, descending=False)
        assert_same_bits(out, expected(keys, offsets, False, False))


@pytest.mark.parametrize("shape", ["avx512", "avx2", "neon", "baseline"])
def test_each_vector_width_stays_inside_its_buffers(shape):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "_RAGGED_CPU_SHAPE": shape}
    code = f"import runpy; runpy.run_path({__file__!r})['sweep_between_guard_pages']()"
    child.run(code, **(generic if shape == "baseline" else child.at_width(shape)))


@pytest.mark.cuda
@EITHER_RESULT
def test_items_that_end_around_the_borders_of_spans(indices):
    rng = np.random.default_rng(8)
    for before, after in itertools.product(
        (1, 70, SPAN - 1, SPAN), (0, 1, OVERHANG, OVERHANG + 1, SPAN, TILE, TILE + 1)
    ):
        lengths = [SPAN - before - 1] * (before < SPAN) + [before + after, 3, 0]
        check("cuda", hard_keys(rng, sum(lengths), FLOAT32), lengths, indices)


@pytest.mark.cuda
@EITHER_RESULT
def test_neighbours_that_need_different_numbers_of_passes(indices):
    rng = np.random.default_rng(9)
    lengths = [pieces * SPAN - 900 for pieces in (2, 9, 3, 1, 5, 17, 4)]
    check("cuda", hard_keys(rng, sum(lengths), FLOAT32), lengths, indices)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.dtype(np.uint8), INT64], ids=str)
def test_the_wide_places_of_enormous_batches(dtype, monkeypatch):
    monkeypatch.setattr(cuda_sorting, "NARROW_PLACE_ROWS", 0)
    lengths = [5, 4 * SPAN, 300]
    check("cuda", hard_keys(np.random.default_rng(10), sum(lengths), dtype), lengths, True)


def measure(lengths, indices):
    """The counts of a sort of float32, and the bytes of its arguments."""
    keys = put(np.random.default_rng(11).random(np.sum(lengths), np.float32), "cuda")
    offsets = put(offsets_of(lengths), "cuda")
    out = cuda.empty(keys.shape, INT64 if indices else FLOAT32, keys)
    with gpusim.measure() as counts:
        cuda.segment_sort(keys, offsets, out, indices=indices, descending=False)
    assert (counts.launches, counts.waits, counts.uploads) == (3, 0, 0)
    return counts, keys.nbytes + offsets.nbytes + out.nbytes


@pytest.mark.cuda
@pytest.mark.simulator
@EITHER_RESULT
class TestCounts:
    @pytest.mark.parametrize("mean", [8, 64])
    def test_short_items_are_read_once_and_written_once(self, mean, indices):
        lengths = lognormal_lengths(np.random.default_rng(12), 60_000 // mean, mean)
        counts, least = measure(lengths.clip(max=OVERHANG), indices)
        assert least <= counts.global_bytes <= 1.1 * least
        _, tiles, merges = counts.kernels
        assert 16 * tiles.global_accesses[16] >= 0.98 * lengths.sum() * (12 if indices else 8)
        assert merges.instructions <= 0.02 * tiles.instructions

    def test_a_long_item_is_moved_once_for_each_pass(self, indices):
        counts, least = measure([16 * SPAN], indices)
        assert counts.global_bytes <= 1.5 * (least + 4 * 16 * SPAN * (16 if indices else 8))

    def test_one_split_item_does_not_make_others_pay(self, indices):
        alone, _ = measure([4 * SPAN], indices)
        among_others, _ = measure([4 * SPAN] + [8] * 8_000, indices)
        assert among_others.kernels[2].instructions <= 1.5 * alone.kernels[2].instructions

    def test_no_tile_has_much_more_work_than_the_rest(self, indices):
        lengths = lognormal_lengths(np.random.default_rng(13), 4_000, 8)
        counts, _ = measure(np.insert(lengths, 999, [lengths.sum()] + [0] * 5_000), indices)
        blocks = counts.kernels[1].block_instructions
        assert blocks.max() <= 2 * blocks.mean()

    def test_one_row_takes_as_many_launches(self, indices):
        measure([1], indices)
