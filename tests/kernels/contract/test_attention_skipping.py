"""CUDA attention skips what a mask hides: its results, the map that it goes by, and its counts."""

import functools

import cupy
import numpy as np
import pytest

import ragged
from benchmarks.counts import count_masks
from benchmarks.counts.count_decoding import working_blocks
from benchmarks.counts.count_masks import kernel_bytes
from benchmarks.counts.counting import launches_of, simulated
from ragged.kernels.cuda.attention.mask_map import launch
from ragged.kernels.cuda.attention.params import Problem, per_pair
from ragged.kernels.interface import AttentionParams, PerPair
from tests.kernels.contract.test_attention_scoring_paths import check_forward
from tests.kernels.cuda.test_graphs import Captured
from tests.nn.test_attention_options import EVERYTHING, Case
from tests.support import (
    BOTH_PATHS,
    FLOAT16,
    FLOAT32,
    assert_close,
    assert_same_bits,
    host,
    offsets_of,
    peak_bytes,
    put,
)
from tests.support.reference_attention import Scored

pytestmark = pytest.mark.cuda

CELL, SQUARE = 16, 64


@pytest.fixture(autouse=True)
def maps_of_small_masks(monkeypatch, request):
    if "simulator" not in request.keywords:  # Counts are of what users get.
        monkeypatch.setattr(launch, "_LEAST_MEAN_KEYS", 0)


def patches(rng, queries, keys, heads):
    """A few rectangles, with edges anywhere. Some are wholly shown, and some by chance."""
    mask = np.zeros((queries, keys, heads), bool)
    for share in (1, 1, 0.5, 0.02):
        top, left = rng.integers(-10, queries), rng.integers(-10, keys)
        rows = slice(max(top, 0), top + rng.integers(11, 70)) if queries > 1 else slice(None)
        patch = mask[rows, max(left, 0) : left + rng.integers(11, 70)]
        patch |= rng.random(patch.shape) < share
    return mask


def sparse_case(queries, keys, dtype, axes, number=0, **options):
    case = Case(np.random.default_rng(number), queries, keys, dtype, "cuda", **options)
    shape = case.shape_of(axes)
    lengths = np.broadcast_arrays(queries if "q" in axes else 1, keys, np.zeros(shape[0]))
    items = [patches(case.rng, q, k, shape[1]) for q, k, _ in zip(*lengths, strict=True)]
    if isinstance(keys, int):
        case.options["mask"] = put(np.stack(items).transpose(0, 3, 1, 2), "cuda")
    else:
        rows = np.concatenate([item.reshape(-1, shape[1]) for item in items])
        rows = rows if "q" in axes else rows[..., None]
        case.options["mask"] = ragged.RaggedArray(put(rows, "cuda"), shape)
    return case


SCORING = {name: EVERYTHING[name] for name in ("softcap", "dropout", "seed")}
OPTIONS = {
    "pairs": ("bqk", {"bias": "bqk"}),
    "pairs alone": ("bqk", {}),
    "pairs by head, in a window": ("bhqk", {"window": (101, 37), **SCORING}),
    "keys": ("bk", {"causal": True}),
    "keys by head": ("bhk", {"bias": "bhk", "causal": "top_left"}),
}


@BOTH_PATHS
@pytest.mark.parametrize("name", OPTIONS)
def test_sparse_masks_in_every_pass(dtype, name):
    axes, options = OPTIONS[name]
    case = sparse_case([150, 0, 70, 9], [331, 80, 60, 129], dtype, axes, len(name), **options)
    case.check(weights=name == "pairs")


def test_sparse_masks_in_the_small_tiles_of_short_items():
    """These blocks hold only a part of a square, and a window starts their tiles within a cell."""
    queries, keys = [70, 3, 20, 0, 1, 0, 0, 9], [131, 2, 70, 1, 3, 0, 9, 65]
    sparse_case(queries, keys, FLOAT16, "bqk", bias="bqk", window=(77, 3)).check()


@pytest.mark.parametrize("window", [None, (128, 64), (77, 3)], ids=str)
def test_a_dense_mask_whose_rows_take_several_blocks_to_map(window):
    rng = np.random.default_rng(0)
    Case(rng, [81, 17], [529, 449], FLOAT16, "cuda", mask="bqk", window=window).check()


@pytest.mark.parametrize("axes", ["qk", "k"])
def test_items_may_share_a_sparse_mask(axes):
    sparse_case(70, 200, FLOAT32, axes).check()


@BOTH_PATHS
@pytest.mark.parametrize(("axes", "window"), [("bk", None), ("bhqk", (2500, 0))], ids=str)
def test_sparse_masks_in_decoding(dtype, axes, window):
    check_forward(sparse_case([1, 3, 2, 90], [6000, 70, 0, 900], dtype, axes, window=window))


@pytest.mark.parametrize("items", [32, 33])
def test_a_full_machine_decodes_many_items_under_sparse_masks(few_multiprocessors, items):
    keys = [*np.random.default_rng(items).integers(0, 300, items - 1), 17_000]
    check_forward(sparse_case([1] * items, keys, FLOAT16, "bk", window=(16_500, 0)))


@pytest.mark.parametrize(("queries", "axes"), [(2, "k"), (2, "qk"), (70, "qk")])
def test_decoded_items_may_share_a_sparse_mask(queries, axes):
    check_forward(sparse_case(queries, 2300, FLOAT32, axes))


@pytest.mark.parametrize("mask_shape", [(1, 1024), (2, 1024), (512, 1, 2, 1024)], ids=str)
def test_a_masks_scratch_memory_does_not_grow_with_the_square_of_the_items(mask_shape):
    q, k = (cupy.empty((512, n, 1, 32), FLOAT16) for n in (2, 1024))

    def peak(**options):
        return peak_bytes("cuda", lambda: launches_of(lambda: attend(**options), 90))

    attend, mask = functools.partial(ragged.attention, q, k, k), cupy.ones(mask_shape, bool)
    lists = 8 * 512 * 1024 // SQUARE
    assert peak(mask=mask) - peak(softcap=1) <= 2 * lists + 5 * mask.size


@BOTH_PATHS
@pytest.mark.parametrize("items", [1, 3])
def test_a_sparse_mask_over_pages(dtype, items):
    rng, lengths = np.random.default_rng(items), [700, 1500, 90]
    case = Case(rng, 1, 1600, dtype, "cuda")
    q, k, v = case.inputs
    table = rng.permutation(300).reshape(3, 100)
    pools = (a.reshape(300, 16, 2, 32)[np.argsort(table.ravel())] for a in (k, v))
    mask = np.stack([patches(rng, 1, 1600, 1)[None, ..., 0] for _ in range(items)])
    out = ragged.attention(q, *(ragged.paged(pool, table, lengths) for pool in pools), mask=mask)
    for item, n in enumerate(lengths):
        rows = (host(a[item])[:n] for a in (q, k, v))
        assert_close(out[item], Scored(*rows, 32**-0.5, mask=mask[item % items, ..., :n]).out)


@BOTH_PATHS
def test_skipping_changes_no_bit_and_hides_nan(dtype, monkeypatch):
    case = sparse_case([150, 70], [331, 129], dtype, "bqk")
    q, k, v = case.inputs
    mask = case.options["mask"]
    sees, is_seen = (mask.any(axis)[:, 0, :, None, None] for axis in (3, 2))

    def results(q, k, v):
        (out, lse), pullback = ragged.vjp(case.attend, q, k, v)
        tangents = ragged.jvp(case.attend, (q, k, v), (q, v, k))[1]
        return [host(a.values) for a in (out, lse, *pullback((q, None)), *tangents)]

    skipped = results(q, k, v)
    pairs = (sees, q), (is_seen, k), (is_seen, v)
    spoilt = results(*(ragged.where(keep, a, np.nan).astype(dtype) for keep, a in pairs))
    monkeypatch.setattr(launch, "_LEAST_MEAN_KEYS", 2**30)
    for found, repaired, wanted in zip(skipped, spoilt, results(q, k, v), strict=True):
        assert_same_bits(found, wanted)
        assert_close(repaired.astype(dtype), wanted.astype(float), 8)


@pytest.mark.parametrize(
    ("queries", "keys", "axes"),
    [([150], [331], "bqk"), (70, 200, "bhqk"), ([70], 200, "bk"), ([1], [3000], "bk")],
    ids=str,
)
def test_a_replayed_graph_follows_a_new_mask(queries, keys, axes):
    def buffer(a):
        return getattr(a, "values", a)

    case, other = (sparse_case(queries, keys, FLOAT32, axes, seed, bias=axes) for seed in (0, 1))
    before = host(buffer(case.attend(*case.inputs)[0]))
    graph = Captured(lambda: case.attend(*case.inputs)[0])
    buffer(case.options["mask"])[...] = buffer(other.options["mask"])
    after = host(buffer(case.attend(*case.inputs)[0]))
    assert_same_bits(host(buffer(graph.replay())), after)
    assert not np.array_equal(before, after)


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("skew", [0, 1, 15])
def test_the_map_is_exact_wherever_the_mask_starts(heads, skew):
    """Any byte but 0 is True. The mask ends with its allocation, so a read past it would fault."""
    rng, queries, keys = np.random.default_rng(skew), 128, 523
    mask = patches(rng, queries, keys, heads)
    mask[0, 0] = mask[-1, -1] = True
    entries = (mask * rng.choice([1, 2, 128, 255], mask.shape)).astype(np.uint8)
    memory = cupy.asarray(np.concatenate([np.ones(skew, np.uint8), entries.ravel()]))
    q, k = (cupy.empty((n, heads, 32), FLOAT16) for n in (queries, keys))
    cuts = [cupy.asarray(offsets_of([n])) for n in (queries, keys)]
    problem = Problem(AttentionParams(q, k, k, *cuts, cuts[1][1:], 1), q)
    table = PerPair(memory[skew:].view(bool).reshape(-1, heads), None, True, True)
    problem.struct.scoring.mask = per_pair(table)
    launch.map_mask(problem, table)

    def words(shown, hidden):
        def bits(pairs):
            pairs = np.pad(pairs, [(0, -n % SQUARE) for n in pairs.shape])
            cells = pairs.reshape(len(pairs) // SQUARE, 4, CELL, -1, 4, CELL).any((2, 5))
            return cells.transpose(0, 2, 3, 1).reshape(-1, 16) @ 2 ** np.arange(16)

        return bits(shown) | bits(hidden) << 16

    shown, hidden = mask.any(2), ~mask.all(2)
    wanted = np.array([words(shown, hidden), words(shown.T, hidden.T)])
    np.testing.assert_array_equal(problem.maps[:, : wanted.shape[1]].get(), wanted)
    if heads == 1:
        found = problem.mask_bits.reshape(-1, 8)[: 16 * wanted.shape[1]].reshape(8, -1, 8)
        for row, column in np.ndindex(queries // CELL, -(-keys // CELL)):
            cell = shown[row * CELL :, column * CELL :][:CELL, :CELL]
            if cell.any() and not cell.all():
                upper, lower = (cell @ 2 ** np.arange(cell.shape[1])).reshape(2, 8)
                np.testing.assert_array_equal(found[row, column].get(), upper | lower << 16)


@pytest.mark.simulator
@pytest.mark.parametrize("which", count_masks.PASSES)
@BOTH_PATHS
def test_documents_in_one_item_cost_little_more_than_apart(dtype, which):
    """Without skipping, this has 4 times the products. The heads share one read of the mask."""
    call = count_masks.documents(512, 128, (2, 32), dtype)
    ragged.attention(call.q, call.k, call.k, mask=call.mask)  # Uploads the mask's offsets.
    masked, visible = call.counts(which)
    mask_reads = 512**2 * (1 + (which == "tangent"))
    assert masked.mma == visible.mma
    assert kernel_bytes(masked) <= 1.1 * (kernel_bytes(visible) + mask_reads)
    assert masked.instructions <= 1.8 * visible.instructions
    assert (masked.waits, masked.uploads) == (0, 0)


@pytest.mark.simulator
@pytest.mark.parametrize("which", count_masks.PASSES)
def test_documents_whose_rows_are_not_aligned_cost_little_more(which):
    masked, visible = count_masks.documents(500, 125, (2, 32), FLOAT16).counts(which)
    mask_reads = 500**2 * (1 + (which == "tangent"))
    assert kernel_bytes(masked) <= 1.45 * (kernel_bytes(visible) + mask_reads)
    assert masked.instructions <= 1.95 * visible.instructions


@pytest.mark.simulator
@pytest.mark.parametrize("which", count_masks.PASSES)
def test_a_run_of_keys_costs_little_more_than_those_keys(which):
    """The run meets 9 cells and 3 tiles, where the keys alone fill 8 and 2."""
    call = count_masks.run_of_keys(256, 4096, range(1000, 1128), (2, 32), FLOAT16)
    masked, visible = call.counts(which)
    zeroed = 2 * call.k.nbytes * (which == "backward")
    assert masked.mma == visible.mma * 9 / 8
    assert kernel_bytes(masked) <= 2 * kernel_bytes(visible) + zeroed
    # With so few queries, much of the backward pass goes to the zeros of the hidden keys.
    assert masked.instructions <= (3.45 if which == "backward" else 2) * visible.instructions


@pytest.mark.simulator
def test_decoding_reads_only_the_tiles_that_show_a_key():
    call = count_masks.run_of_keys(1, 32_768, range(1000, 2024), (8, 64), FLOAT16)
    masked, visible = call.counts("forward")
    assert masked.mma == visible.mma * 65 / 64
    assert masked.global_bytes <= 1.15 * visible.global_bytes
    assert masked.instructions <= 1.62 * visible.instructions
    assert (masked.waits, masked.uploads) == (0, 0)


@pytest.mark.simulator
@pytest.mark.parametrize("items", [1, 33])
def test_decoding_shares_out_the_keys_that_are_shown(few_multiprocessors, items):
    """Split by its length, the long item would leave all of its work to two blocks."""
    keys = [*[80] * (items - 1), 65_536]
    q, k = (
        ragged.from_lengths(cupy.zeros((sum(n), 1, 32), FLOAT16), n) for n in ([1] * items, keys)
    )
    mask = ((k.positions() < 1024) | (k.positions() >= 60_000))[:, None, None]
    counts = simulated(lambda: ragged.attention(q, k, k, mask=mask))
    blocks = working_blocks(counts)
    assert len(blocks) >= 3 * few_multiprocessors and blocks.max() <= 3 * blocks.mean()
