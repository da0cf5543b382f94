"""`grouped_matmul` on both devices, against a float64 or exact loop over groups and heads.

Run as a module with dtype names, this checks the CPU kernel between guard pages.
"""

import functools
import itertools
import sys

import numpy as np
import pytest

import ragged
from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.matmul import matmul as cpu_products
from ragged.kernels.interface import Matrices
from tests import gpusim
from tests.kernels.cpu import child, sweep
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_close,
    assert_same_bits,
    host,
    lognormal_lengths,
    put,
    random_values,
)

INT64 = np.dtype(np.int64)
# Which of m, k and n are ragged, and how a, b and the result lie in memory.
FORMS = {
    "x @ w": ("m", "rows", "rows", "rows"),
    "x.mT @ y": ("k", "columns", "rows", "rows"),
    "x @ y.mT": ("mn", "rows", "columns", "rows"),
    "scores @ values": ("mk", "rows", "rows", "rows"),
    "x.mT @ scores": ("kn", "columns", "rows", "columns"),
    "w @ x.mT": ("n", "columns", "columns", "rows"),
    "scores @ scores": ("mkn", "rows", "rows", "rows"),
    "w @ w": ("", "rows", "columns", "columns"),
}
MAIN_FORMS = list(FORMS)[:4]
BORDERS = np.array([0, 1, 15, 16, 17, 0, 0, 63, 64, 65, 5, 130, 0])


class Stack:
    """Random matrices, in a flat buffer that holds nothing else unless the layout has gaps."""

    def __init__(self, rng, rows, columns, groups, heads, dtype, layout, shuffle):
        self.ragged = np.ndim(rows) > 0, np.ndim(columns) > 0
        self.rows, self.columns = np.broadcast_to(rows, groups), np.broadcast_to(columns, groups)
        counts = np.ones(groups, np.int64)
        shape = [0, heads, rows, columns]
        for axis in (2, 3):
            if self.ragged[axis - 2]:
                counts, shape[axis] = counts * shape[axis], 1
        shape[0] = int(counts.sum())
        places = rng.permutation(groups) if shuffle else np.arange(groups)
        self.starts = np.empty(groups, np.int64)
        self.starts[places] = np.cumsum(counts[places]) - counts[places]
        self.has_starts = shuffle or any(self.ragged)

        self.order = (0, 1, 3, 2) if "columns" in layout else (0, 1, 2, 3)
        if all(self.ragged) and "interleaved" not in layout:
            self.order = (1, 0, 2, 3)
        self.step = -2 if "strided" in layout else 1
        self.skip = int("misaligned" in layout)
        self.shape = tuple(shape[axis] for axis in self.order)
        self.buffer = self.fill(rng, np.prod(shape) * abs(self.step) + self.skip, dtype)

    @staticmethod
    def fill(rng, size, dtype):
        if dtype == INT64:  # Large enough to wrap.
            return rng.integers(-(2**62), 2**62, size)
        return random_values(rng, size, dtype)

    def values(self, buffer):
        return buffer[self.skip :][:: self.step].reshape(self.shape).transpose(self.order)

    def matrices(self, buffer, place):
        return Matrices(self.values(buffer), place(self.starts) if self.has_starts else None)

    def group(self, group, buffer=None):
        """(heads, rows, columns): a view, unless both sides are ragged and strides forbid one."""
        values = self.values(self.buffer if buffer is None else buffer)[self.starts[group] :]
        rows, columns = self.rows[group], self.columns[group]
        if all(self.ragged):
            return values[: rows * columns, :, 0, 0].T.reshape(values.shape[1], rows, columns)
        if self.ragged[0]:
            return values[:rows, :, 0].transpose(1, 0, 2)
        return values[:columns, :, :, 0].transpose(1, 2, 0) if self.ragged[1] else values[0]


class Problem:
    def __init__(self, m, k, n, dtype, layouts, *, groups, heads=1, shuffle=False):
        rng = np.random.default_rng(0)
        self.sizes, self.groups, self.dtype = (m, k, n), groups, dtype
        self.a = Stack(rng, m, k, groups, heads, dtype, layouts[0], shuffle)
        self.b = Stack(rng, k, n, groups, heads, dtype, layouts[1], shuffle)
        self.out = Stack(rng, m, n, groups, heads, dtype, layouts[2], False)

    def prepare(self, device, place=None, result=None):
        """A call of the kernel, and the buffer that it fills."""
        kernels, place = cpu, place or functools.partial(put, device=device)
        if device != "cpu":
            from ragged.kernels.cuda import api as kernels
        result = place(self.out.buffer.copy()) if result is None else result
        a, b = (stack.matrices(place(stack.buffer), place) for stack in (self.a, self.b))
        sides = [place(np.cumsum([0, *s])) if np.ndim(s) else s for s in self.sizes]
        totals = tuple(int(np.broadcast_to(s, self.groups).sum()) for s in self.sizes)
        arguments = (a, b, self.out.matrices(result, place), *sides)
        options = {"groups": self.groups, "totals": totals}
        return functools.partial(kernels.grouped_matmul, *arguments, **options), result

    def run(self, *where):
        call, result = self.prepare(*where)
        call()
        return host(result)

    def check(self, *where):
        self.verify(self.run(*where))

    def verify(self, result):
        wide = INT64 if self.dtype == INT64 else FLOAT64
        for group in range(self.groups):
            a, b = (stack.group(group).astype(wide) for stack in (self.a, self.b))
            # Sums err in proportion to their terms; those of halves as float32 does.
            scale = abs(a) @ abs(b) * (2.0**-10 if self.dtype.itemsize == 2 else 0.25)
            assert_close(self.out.group(group, result), a @ b, np.maximum(scale, 2.0**-14))
        untouched = np.ones(result.size, bool)
        self.out.values(untouched)[...] = False
        assert_same_bits(result[untouched], self.out.buffer[untouched])


def problem(form, lengths, dense, dtype, *, layout="", **options):
    """Ragged sides get `lengths`, each in another order, and the others their entry of `dense`."""
    sides, *layouts = FORMS[form]
    lengths, dense = np.asarray(lengths, np.int64), np.broadcast_to(dense, 3).tolist()
    shifts = options.pop("shifts", (0, 1, 3))
    sizes = [np.roll(lengths, shifts[i]) if s in sides else dense[i] for i, s in enumerate("mkn")]
    layouts = [f"{order} {layout}" for order in layouts]
    return Problem(*sizes, dtype, layouts, groups=len(lengths), **options)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_around_the_tile_borders(device, form, dtype):
    problem(form, BORDERS, (72, 40, 64), dtype, heads=2).check(device)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT64, INT64], ids=str)
@pytest.mark.parametrize("form", MAIN_FORMS)
def test_the_other_dtypes_with_groups_in_any_order(device, form, dtype):
    problem(form, BORDERS, (32, 136, 48), dtype, shuffle=True).check(device)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("layout", ["misaligned", "strided interleaved"])
@pytest.mark.parametrize("form", MAIN_FORMS)
def test_odd_sizes_and_strides(device, form, layout, dtype):
    problem(form, BORDERS, (19, 33, 67), dtype, layout=layout, heads=3).check(device)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize(
    ("form", "dense"),
    [
        ("x @ w", (0, 64, 1)),
        ("x @ w", (0, 1, 3)),
        ("x.mT @ y", (1, 0, 64)),
        ("x.mT @ y", (40, 0, 1)),
        ("x.mT @ y", (1, 0, 1)),
        ("scores @ values", (0, 0, 1)),
        ("w @ w", (3, 3, 3)),
    ],
    ids=str,
)
def test_vectors_and_thin_matrices(device, form, dense, dtype):
    for heads in (1, 2):
        problem(form, BORDERS, dense, dtype, heads=heads).check(device)


@pytest.mark.parametrize("form", MAIN_FORMS)
def test_tiny_groups_and_mostly_empty_ones(device, form):
    rng = np.random.default_rng(1)
    tiny = rng.integers(0, 7, 150)
    sparse = np.where(np.arange(1100) % 400 == 7, 18, 0)
    for lengths in (tiny, sparse):
        problem(form, lengths, 8, FLOAT16, shifts=(0, 0, 0)).check(device)


@pytest.mark.parametrize("form", FORMS)
def test_nothing_to_multiply(device, form):
    for lengths, dense in [([], 64), ([0, 0], 0), ([40, 70], (0, 40, 0)), ([40, 70], (72, 0, 64))]:
        problem(form, lengths, dense, FLOAT32).check(device)
    problem(form, [40, 70], 64, FLOAT32, heads=0).check(device)


def test_a_k_of_zero_in_every_group_gives_zeros(device):
    case = problem("x.mT @ y", [0, 0, 0], 64, FLOAT32)
    assert not case.run(device).any()


@pytest.mark.parametrize(
    ("dtype", "dense"),
    [(BFLOAT16, (72, 0, 24)), (FLOAT32, (5, 0, 19)), (FLOAT64, (1, 0, 1)), (INT64, (2, 0, 16))],
    ids=str,
)
def test_a_long_k_is_cut_and_joined(device, dtype, dense):
    lengths = [511, 0, 512, 513, 3, 2048, 2049, 1025, 9000, 0]
    problem("x.mT @ y", lengths, dense, dtype, heads=2).check(device)


def test_a_long_dense_k_is_cut_and_joined(device):
    problem("w @ w", [0] * 3, (9, 4500, 20), FLOAT32).check(device)


def test_the_error_of_a_very_long_sum_stays_small(device):
    case = problem("x.mT @ y", [150_000], 2, FLOAT32)
    case.a.buffer, case.b.buffer = abs(case.a.buffer), abs(case.b.buffer)
    case.check(device)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("form", MAIN_FORMS)
def test_the_largest_tiles_and_blocks(device, form, dtype, monkeypatch):
    if device != "cpu":  # Or only a large batch would get them.
        monkeypatch.setattr("ragged.kernels.cuda.matmul.tiling._ENOUGH_TILES", 0)
    problem(form, [530, 129, 257], (248, 200, 376), dtype).check(device)


def test_one_matrix_may_serve_every_group_and_head(device):
    case = problem("x @ w", BORDERS, (0, 40, 64), FLOAT32, heads=2)
    weights = case.b.values(case.b.buffer)
    weights[...] = weights[:1, :1]
    call, result = case.prepare(device)
    a, b, *rest = call.args
    repeated = np.broadcast_to(b.values[:1, :1], b.values.shape)
    call.func(a, Matrices(repeated, None), *rest, **call.keywords)
    case.verify(host(result))


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_nan_and_infinity_stay_in_their_group_and_head(device, form, dtype):
    case = problem(form, BORDERS, (72, 40, 64), dtype, heads=2)
    clean = case.run(device)
    for group in range(case.groups):
        case.a.group(group)[group % 2] = np.nan
        case.b.group(group)[group % 2] = np.inf
    spoiled = case.run(device)
    for group in range(case.groups):
        before, after = case.out.group(group, clean), case.out.group(group, spoiled)
        assert_same_bits(after[1 - group % 2], before[1 - group % 2])
        assert case.a.columns[group] == 0 or np.isnan(after[group % 2].astype(FLOAT32)).all()


@pytest.mark.parametrize("form", MAIN_FORMS)
def test_the_thread_count_changes_no_bit(form, monkeypatch):
    monkeypatch.setattr(ragged.kernels.threads, "_requested", 1)
    longest = 20_000 if form in MAIN_FORMS[:2] else 900
    case = problem(form, [3, longest, 0, 300, 77], 70, FLOAT32, heads=2, shifts=(0, 0, 0))
    alone = case.run("cpu")
    case.verify(alone)
    for threads in (2, 7):
        ragged.set_num_threads(threads)
        assert_same_bits(case.run("cpu"), alone)


def thin_problems(dtype):
    """Every count of rows that is thin and some that are not, for matrices stored either way."""
    lengths = np.array([*range(19), 0, 40, 8])
    for order, (k, n) in itertools.product(("rows", "columns"), [(64, 64), (261, 77), (67, 1100)]):
        yield Problem(lengths, k, n, dtype, ("rows", order, "rows"), groups=len(lengths))
    for order, k in itertools.product(("rows", "columns"), (272, 656)):  # Single rows, in streams.
        yield Problem(np.array([1, 0, 1, 2]), k, 320, dtype, ("rows", order, "rows"), groups=4)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
def test_thin_items_have_the_bits_of_any_others(cache_bytes, monkeypatch):
    monkeypatch.setattr(cpu_products, "CACHE_BYTES", cache_bytes)
    for case in thin_problems(FLOAT32):
        with monkeypatch.context() as patch:
            patch.setattr(cpu_products, "THIN_DEPTH", 0)
            general = case.run("cpu")
        case.verify(general)
        for threads in (1, 7):
            monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
            assert_same_bits(case.run("cpu"), general)


def counted(case):
    call, _ = case.prepare("cuda")
    with gpusim.measure() as counts:
        call()
    return counts


@pytest.mark.cuda
@pytest.mark.simulator
@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("form", MAIN_FORMS)
def test_the_costs_of_a_usual_batch(form, dtype):
    lengths = lognormal_lengths(np.random.default_rng(0), 12, 128)
    case = problem(form, lengths, 64, dtype, heads=2, shifts=(0, 0, 0))
    counts = counted(case)
    assert (counts.launches, counts.waits, counts.uploads) == (1 + (form == "x.mT @ y"), 0, 0)
    assert (counts.mma > 0) == (dtype == BFLOAT16 and compute_capability() >= 80)
    assert counts.shared_wavefronts <= 1.02 * counts.ideal_wavefronts

    # Each tile of 64 x 64 reads its operands once. Rows of scores start inside sectors.
    m, k, n = (np.broadcast_to(size, case.groups) for size in case.sizes)
    elements = 2 * np.sum(m * k * -(-n // 64) + k * n * -(-m // 64) + m * n)
    has_scores = form in MAIN_FORMS[2:]
    assert counts.global_bytes <= (1.3 if has_scores else 1.1) * elements * dtype.itemsize
    if not has_scores:
        moved = {size: size * count for size, count in counts.global_accesses.items()}
        assert moved[16] >= 0.9 * sum(moved.values())


def compute_capability():
    import cupy

    return int(cupy.cuda.Device().compute_capability)


@pytest.mark.cuda
@pytest.mark.simulator
@pytest.mark.parametrize("form", MAIN_FORMS)
def test_one_huge_group_is_shared_among_blocks(form):
    lengths = np.full(20, 64)
    lengths[7] = 30_000 if form in MAIN_FORMS[:2] else 1500
    counts = counted(problem(form, lengths, 64, BFLOAT16, shifts=(0, 0, 0)))
    assert counts.launches == 1 + (form == "x.mT @ y")
    busiest = max(kernel.block_instructions.max() for kernel in counts.kernels)
    assert busiest <= counts.instructions / 20


@pytest.mark.cuda
@pytest.mark.simulator
@pytest.mark.parametrize("form", ["x @ y.mT", "scores @ values"])
def test_empty_groups_cost_no_blocks(form):
    lengths = np.zeros(100_000, np.int64)
    lengths[[5, 70_000]] = 6
    (kernel,) = counted(problem(form, lengths, 16, FLOAT32, shifts=(0, 0, 0))).kernels
    assert kernel.block_instructions.size <= 72


def check_between_guard_pages(dtype):
    rng = np.random.default_rng(2)
    sizes = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 50, 64, 65, 90, 253, 257, 300]
    layouts = ["", "", "misaligned", "strided"]
    cases = [
        problem(form, rng.choice([0, *sizes], 3), rng.choice(sizes, 3), dtype, layout=layout,
                heads=int(rng.integers(1, 3)))
        for form, layout, _ in itertools.product(FORMS, layouts, range(3))
    ]  # fmt: skip
    cpu_products.CACHE_BYTES = 0
    cases += thin_problems(dtype)
    for case in [*cases, problem("x.mT @ y", [5, 4200], (7, 0, 21), dtype)]:
        result = sweep.guarded(rng, case.out.buffer, writable=True)
        case.check("cpu", functools.partial(sweep.guarded, rng), result)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [("avx512", "float32"), ("avx2", "float32"), ("neon", "float64"), ("baseline", "bfloat16")],
)
def test_each_vector_width_stays_between_guard_pages(shape, dtype):
    module = "tests.kernels.contract.test_matmul_kernels"
    assert child.finish(child.start("-m", module, dtype, _RAGGED_CPU_SHAPE=shape)) == "passed"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        check_between_guard_pages(np.dtype(name))
    print("passed")
