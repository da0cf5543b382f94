"""`ragged.maxsim` and its rules, against a float64 loop over pairs."""

import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_close,
    assert_same_bits,
    device_name,
    host,
    pack,
    peak_bytes,
    put,
    random_array,
    random_lengths,
    refused,
)
from tests.support import reference_maxsim as reference

# Each size of slice on a GPU costs a compilation, so the dtypes share them out.
FEATURES = {FLOAT16: (128, 96, 264), BFLOAT16: (256, 3), FLOAT32: (4, 8, 131), FLOAT64: (4, 64)}


def flat(a):
    return host(getattr(a, "values", a))


def like(a, values):
    values = put(values.reshape(flat(a).shape), device_name(a))
    return a.with_values(values) if isinstance(a, ragged.RaggedArray) else values


def wide_items(items):
    return [item.astype(np.float64) for item in items]


def draw(rng, lengths, features, dtype, device, coarse):
    """Coarse values make exact products, many of which tie. Others get some repeated rows."""
    shape = (int(np.sum(lengths)), features)
    values = rng.integers(-1, 2, shape) if coarse else rng.standard_normal(shape)
    repeats = np.flatnonzero(rng.random(len(values)) < 0.1)
    values[repeats] = values[np.maximum(repeats - rng.integers(1, 20, len(repeats)), 0)]
    return pack(values.astype(dtype), lengths, device, misalign=features % 2)


def draw_candidates(rng, kind, queries, documents, device):
    """In one of the four forms, and each query's as a list."""
    if kind == 0:
        return None, [range(documents)] * queries
    lengths = random_lengths(rng, 1, 9).repeat(queries)
    if kind == 3:
        lengths = rng.integers(0, 3, queries) * rng.integers(1, 12, queries)
    dtype = rng.choice([np.int8, np.int32, np.int64])
    given, lists = pack(rng.integers(-1, documents, lengths.sum(), dtype), lengths, device)
    if kind == 1:
        return lists[0].tolist(), [lists[0]] * queries
    return given if kind == 3 else given.values.reshape(queries, lengths[0]), lists


def check_random_problem(rng, trial, dtype, features, device, move=lambda x: x):
    (queries, q_items), (documents, d_items) = (
        draw(rng, random_lengths(rng, most, 70), features, dtype, device, trial % 3 == 0)
        for most in (3, 6)
    )
    queries, documents = move(queries), move(documents)
    nothing = np.zeros((0, features))  # What a candidate of -1 names.
    q_items, d_items = wide_items(q_items), [*wide_items(d_items), nothing]
    candidates, lists = draw_candidates(rng, trial % 4, len(queries), len(documents), device)
    pairs = [(q, int(d)) for q, chosen in enumerate(lists) for d in chosen]
    sizes = [max(len(q_items[q]), 1) * features**0.5 for q, _ in pairs]

    def call(queries, documents):
        return ragged.maxsim(queries, documents, candidates=candidates)

    scores = call(queries, documents)
    assert scores.dtype == (FLOAT64 if dtype == FLOAT64 else FLOAT32)
    assert scores.shape == (candidates.shape if trial % 4 == 3 else (len(lists), len(lists[0])))
    assert device_name(scores) == device
    expected = [reference.score(q_items[q], d_items[d]) for q, d in pairs]
    assert_close(flat(scores).ravel(), expected, np.array(sizes))

    grads = rng.standard_normal(len(pairs)).astype(scores.dtype)
    found = ragged.backward.maxsim(like(scores, grads), queries, documents, candidates=candidates)
    wanted = reference.gradients(q_items, d_items, pairs, grads.astype(np.float64))
    for x, grad, items in zip((queries, documents), found, wanted, strict=True):
        assert (grad.shape, grad.dtype) == (x.shape, x.dtype)
        items = np.concatenate(items)
        assert_close(grad.values, items, max(abs(items).max(initial=0), 1))
        assert not flat(grad)[~items.any(1)].any() or trial % 3 == 0  # Those may cancel.

    (t_queries, tq), (t_documents, td) = (
        random_array(rng, x.shape[1].lengths, (features,), dtype, device)
        for x in (queries, documents)
    )
    tq, td = wide_items(tq), [*wide_items(td), nothing]
    _, tangent = ragged.jvp(call, (queries, documents), (move(t_queries), move(t_documents)))
    expected = [reference.tangent(q_items[q], d_items[d], tq[q], td[d]) for q, d in pairs]
    assert_close(flat(tangent).ravel(), expected, np.array(sizes))


@pytest.mark.parametrize("dtype", FEATURES, ids=str)
def test_scores_and_both_rules_match_the_reference(device, dtype):
    rng = np.random.default_rng(dtype.itemsize)
    for features in FEATURES[dtype]:
        for trial in range(12 if device == "cpu" else 8):
            check_random_problem(rng, trial, dtype, features, device)


@pytest.mark.cuda
def test_a_block_may_take_many_pairs(monkeypatch):
    from ragged.kernels.cuda.maxsim import forward as max_similarity

    monkeypatch.setattr(max_similarity, "_ENOUGH_WARPS", 1)
    rng = np.random.default_rng(0)
    for trial in range(8):
        check_random_problem(rng, trial, FLOAT16, 128, "cuda:1")


def test_dense_operands_and_the_shapes_of_results(device):
    rng = np.random.default_rng(0)
    q, d = rng.standard_normal((2, 3, 4), FLOAT32), rng.standard_normal((5, 6, 4), FLOAT32)
    expected = np.einsum("qif,djf->qdij", q.astype(FLOAT64), d).max(3).sum(2)
    q, d = put(q, device), put(d, device)
    assert_close(ragged.maxsim(q, d), expected, 6)
    assert_close(ragged.maxsim(q[1], ragged.from_dense(d)), expected[1], 6)
    assert_close(ragged.maxsim(q[1], d, candidates=[4, 0, 4]), expected[1, [4, 0, 4]], 6)
    assert_close(ragged.maxsim(q[1].tolist(), d), expected[1], 6)
    each = ragged.array([[1, 2], [0]], device="cpu")
    scores = ragged.maxsim(q, d, candidates=each)
    assert (scores.shape, scores.device) == (each.shape, device)
    assert_close(scores.values, expected[[0, 0, 1], [1, 2, 0]], 6)
    assert ragged.maxsim(q, d, candidates=[]).shape == (2, 0)
    assert ragged.maxsim(q[:0], d).shape == (0, 5)
    assert ragged.maxsim(q[0], d[:0]).shape == (0,)


def test_queries_are_rounded_to_the_documents_dtype_but_their_gradient_is_not(device):
    rng = np.random.default_rng(0)
    documents, items = random_array(rng, [20, 3], (128,), FLOAT16, device)
    query = rng.standard_normal((5, 128), FLOAT32)
    rounded = query.astype(FLOAT16)
    scores = ragged.maxsim(put(query, device), documents)
    assert_same_bits(scores, ragged.maxsim(put(rounded, device), documents))
    grads = np.array([1e-9, 3e-9], FLOAT32)  # Both are 0 in float16.
    d_query, _ = ragged.backward.maxsim(put(grads, device), put(query, device), documents)
    (wanted,), _ = reference.gradients(
        wide_items([rounded]), wide_items(items), [(0, 0), (0, 1)], grads.astype(FLOAT64)
    )
    assert d_query.dtype == FLOAT32
    assert_close(d_query, wanted, 1e-8)


def test_halves_are_summed_in_float32(device):
    query = put(np.full((70, 128), 30, FLOAT16), device)
    assert ragged.maxsim(query, query[None, :2]).tolist() == [70 * 128 * 900]


def test_empty_documents_and_queries(device):
    documents = ragged.from_lengths(put(np.ones((2, 4), FLOAT32), device), [0, 2, 0])
    queries = ragged.from_lengths(put(np.ones((3, 4), FLOAT32), device), [0, 3])
    scores = ragged.maxsim(queries, documents)
    assert scores.tolist() == [[-np.inf, 0, -np.inf], [-np.inf, 12, -np.inf]]
    grad = put(np.array([[np.nan] * 3, [np.nan, 2, np.inf]], FLOAT32), device)
    d_queries, d_documents = ragged.backward.maxsim(grad, queries, documents)
    assert (flat(d_queries) == 2).all() and (flat(d_documents) == 3).all()


@pytest.mark.parametrize("form", [np.array, ragged.array])
def test_a_candidate_of_minus_one_is_padding(device, form):
    documents = ragged.from_lengths(put(np.array([[1] * 4, [9] * 4], FLOAT32), device), [1, 1])
    queries = ragged.ones_like(documents)

    def call(queries, documents):
        return ragged.maxsim(queries, documents, candidates=form([[0, -1], [-1, -1]]))

    scores, pullback = ragged.vjp(call, queries, documents)
    assert scores.tolist() == [[4, -np.inf], [-np.inf, -np.inf]]
    grads = pullback(like(scores, np.array([2, np.nan, np.inf, 1], FLOAT32)))
    assert [flat(grad).tolist() for grad in grads] == [[[2] * 4, [0] * 4]] * 2
    _, tangent = ragged.jvp(call, (queries, documents), (queries, documents))
    assert tangent.tolist() == [[8, 0], [0, 0]]


@pytest.mark.parametrize("length", [15, 16, 17, 23, 24, 25, 31, 32, 33, 257, 1025])
def test_a_peak_among_negative_products_is_found_anywhere(device, length):
    peaks = np.arange(length) if length < 99 else np.array([0, 16, length // 2, length - 1])
    values = np.full((len(peaks), length, 4), -2, FLOAT32)
    values[np.arange(len(peaks)), peaks] = -1
    query, documents = put(np.ones((3, 4), FLOAT32), device), put(values, device)
    scores = ragged.maxsim(query, documents)
    assert (host(scores) == -12).all()
    _, d_documents = ragged.backward.maxsim(scores * 0 + 1, query, documents)
    np.testing.assert_array_equal(host(d_documents), 3 * (values == -1))


def test_tied_maxima_share_the_gradient(device):
    documents = put(np.array([5, 5, 1], FLOAT32).reshape(1, 3, 1) * np.eye(1, 4, dtype="f"), device)
    query = put(np.eye(1, 4, dtype=FLOAT32), device)
    d_query, d_documents = ragged.backward.maxsim([-1.0], query, documents)
    assert (d_query[0, 0], d_documents[0, :, 0].tolist()) == (-5, [-0.5, -0.5, 0])


@pytest.mark.parametrize(("dtype", "features"), [(FLOAT32, 4), (FLOAT16, 128)])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_stay_in_their_own_pairs(device, dtype, features, odd):
    q, d = np.ones((7, features), dtype), np.ones((45, features), dtype)
    q[6, 1] = d[[1, 29], 0] = odd
    queries, q_items = pack(q, [3, 4], device)
    documents, d_items = pack(d, [1, 1, 3, 35, 5], device)
    expected = [[reference.score(a, b) for b in wide_items(d_items)] for a in wide_items(q_items)]
    assert_close(ragged.maxsim(queries, documents), expected)
    _, grads = ragged.backward.maxsim(put(np.ones(5), device), queries[0], documents)
    wanted = [3 * reference.shares(*wide_items([q_items[0], item]))[0] for item in d_items]
    assert_close(grads.values[:, 2], np.concatenate(wanted))


@pytest.mark.parametrize("wanted", [0, 1])
def test_rules_for_one_operand_alone(device, wanted):
    rng = np.random.default_rng(0)
    both = [random_array(rng, [3, 5], (4,), FLOAT32, device)[0] for _ in range(2)]

    def call(x):
        return ragged.maxsim(*both[:wanted], x, *both[wanted + 1 :])

    scores, pullback = ragged.vjp(call, both[wanted])
    expected = ragged.backward.maxsim(scores, *both)[wanted]
    assert_same_bits(pullback(scores)[0].values, expected.values)
    # A score is homogeneous in each operand.
    assert_close(ragged.jvp(call, (both[wanted],), (both[wanted],))[1], host(scores), 10)


def test_many_pairs_and_unchecked_candidates(device):
    """Enough for long runs, and for a query's gradient to be split."""
    rng = np.random.default_rng(0)
    documents, items = draw(rng, [2, 0, 3, 1], 4, FLOAT32, device, True)
    queries, q_items = draw(rng, [2, 1, 1], 4, FLOAT32, device, True)
    index = rng.choice([-(2**62), -5, -4, -1, 0, 1, 2, 3, 4, 2**40], 4203)
    candidates = ragged.from_lengths(put(index, device), [4100, 0, 103])
    options = {"candidates": candidates, "check": False}
    named = np.where((index >= 0) & (index < 4), index, 1)
    owners = np.repeat([0, 2], [4100, 103])
    table = np.array([[reference.score(q, d) for d in items] for q in q_items])
    scores = ragged.maxsim(queries, documents, **options)
    assert_close(scores.values, table[owners, named])
    counts = np.bincount(owners * 4 + named, minlength=12)
    wanted = reference.gradients(wide_items(q_items), wide_items(items), np.ndindex(3, 4), counts)
    found = ragged.backward.maxsim(ragged.ones_like(scores), queries, documents, **options)
    for grad, parts in zip(found, wanted, strict=True):
        assert_close(grad.values, np.concatenate(parts), 4203)
    tiled = ragged.from_lengths(put(np.tile(flat(documents), (351, 1)), device), [2, 0, 3, 1] * 351)
    assert_close(ragged.maxsim(queries, tiled), np.tile(table, 351))


def test_bits_depend_neither_on_threads_nor_on_other_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    documents, _ = random_array(rng, rng.integers(0, 90, 200), (128,), FLOAT32, "cpu")
    queries, _ = random_array(rng, [70, 5, 32], (128,), FLOAT32, "cpu")
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
        scores = ragged.maxsim(queries, documents)
        grads = ragged.backward.maxsim(np.ones_like(scores), queries, documents)
        _, tangent = ragged.jvp(ragged.maxsim, (queries, documents), grads)
        results.append([scores, *map(flat, grads), tangent])
    for one, three in zip(*results, strict=True):
        assert_same_bits(one, three)
    chosen = rng.permutation(200)
    assert_same_bits(ragged.maxsim(queries[2], documents, candidates=chosen), scores[2, chosen])


def test_neither_products_nor_candidates_are_held_in_memory(device):
    rows = 4000 if device == "cpu" else 500
    documents = ragged.ones((4, ragged.Dim([rows] * 4), 128), FLOAT16)
    query = put(np.ones((32, 128), FLOAT32), device)
    peak = peak_bytes(device, lambda: ragged.maxsim(query, documents, candidates=[3, 1, 3]))
    assert peak < rows * 32 * 4 / 2


def test_bad_input(device):
    x = ragged.from_lengths(put(np.ones((3, 4), FLOAT32), device), [1, 2])
    strays = ragged.array([[0], [1, -2]], device="cpu")
    for error, message, queries, documents, candidates in [
        (ValueError, r"documents must be \(batch, length, features\)", x, x.values, None),
        (ValueError, "documents must be", x, x.mT, None),
        (ValueError, "queries must be", x.values[0], x, None),
        (ValueError, "queries must be", x[:, :, 0], x, None),
        (ValueError, "queries have 3 features but documents have 4", x[:, :, :3], x, None),
        (TypeError, "documents must be floats, not int8", x, x.astype(np.int8), None),
        (TypeError, "candidates must hold integers", x, x, [0.5]),
        (ValueError, r"one list, not shape \(1, 1\)", x.values, x, [[0]]),
        (ValueError, "one list for each of the 2 queries", x, x, [[0]] * 3),
        (ValueError, r"one list.*not shape \(\)", x, x, 1),
        (ValueError, "pass it through ragged.array", x, x, [[0], [0, 1]]),
        (IndexError, "candidate 2 in item 1 is out of range for a batch of 2", x, x, [0, 2]),
        (IndexError, "candidate -2 in item 1 is .* only -1", x, x, strays),
    ]:
        with refused(error, message):
            ragged.maxsim(queries, documents, candidates=candidates)
    with pytest.raises(IndexError, match="candidate -2 in item 1"):
        ragged.maxsim(x, x, candidates=strays.to_device(device))
    with pytest.raises(ValueError, match=r"grad must have shape \(2, 2\)"):
        ragged.backward.maxsim(x.values, x, x)


def test_a_document_that_is_too_long_is_refused():
    endless = np.broadcast_to(np.float32(1), (1, 2**31, 1))
    with pytest.raises(ValueError, match="the limit is"):
        ragged.maxsim(endless[0, :1], endless)


def rerank(rows, query_offsets, vectors, offsets, index, cuts):
    queries, documents = (
        ragged.from_offsets(rows, query_offsets),
        ragged.from_offsets(vectors, offsets),
    )
    chosen = ragged.maxsim(queries, documents, candidates=ragged.from_offsets(index, cuts)).values
    shared = ragged.maxsim(rows.reshape(2, -1, 4), documents, candidates=index)
    padded = ragged.from_offsets(index - 1, cuts)
    even = ragged.maxsim(rows.reshape(2, -1, 4), documents, candidates=padded).values
    chosen = chosen + ragged.maximum(even, -9)
    return (chosen**2).sum() + (shared**2).sum() + ragged.maxsim(rows, documents).sum()


@pytest.mark.not_quick
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.usefixtures("on_the_cpu")
def test_compilers_serve_all_lengths_and_candidates(library):
    framework = pytest.importorskip(library)
    if library == "jax":
        compiled = framework.jit(framework.value_and_grad(rerank, (0, 2)))
    else:
        framework._dynamo.reset()
        compiled = framework.compile(rerank, fullgraph=True, backend="aot_eager")
    rng = np.random.default_rng(0)
    for cut in (1, 4):
        rows, vectors = (rng.standard_normal((n, 4), FLOAT32) for n in (6, 9))
        integers = [0, cut, 6], [0, cut, 7, 9], rng.integers(0, 3, 5), [0, 5 - cut, 5]
        query_offsets, offsets, index, cuts = map(np.array, integers)
        given = rows, query_offsets, vectors, offsets, index, cuts
        value, grads = ragged.value_and_grad(rerank, (0, 2))(*given)
        if library == "jax":
            found, found_grads = compiled(*given)
        else:
            tensors = [framework.tensor(a, requires_grad=a.dtype == FLOAT32) for a in given]
            found = compiled(*tensors)
            found, found_grads = found.detach(), framework.autograd.grad(found, tensors[:3:2])
        for got, wanted in zip((found, *found_grads), (value, *grads), strict=True):
            assert_close(np.asarray(got), wanted, abs(wanted).max())


@pytest.mark.cuda
def test_mixed_devices_are_refused():
    x = ragged.from_lengths(np.ones((3, 4), FLOAT32), [1, 2])
    with refused(ValueError, "documents is on cuda:0 but queries is on cpu"):
        ragged.maxsim(x, x.to_device("cuda"))
    with refused(ValueError, "documents is on cpu but candidates is on cuda:0"):
        ragged.maxsim(x, x, candidates=put([0], "cuda"))


def counted(query_rows, lengths, features, dtype, **options):
    rng = np.random.default_rng(0)
    queries, documents = (
        random_array(rng, n, (features,), dtype, "cuda")[0] for n in (query_rows, lengths)
    )
    with gpusim.measure() as counts:
        ragged.maxsim(queries, documents, **options)
    return counts, documents.nbytes


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("dtype", "features"), [(FLOAT16, 128), (FLOAT16, 96), (BFLOAT16, 256), (FLOAT64, 64)]
)
def test_each_document_byte_is_read_once_for_each_query_block(dtype, features):
    lengths = np.array([80, 0, 7, 33, 130])
    for query_rows, blocks in [([32], 1), ([5, 33], 3)]:
        (short, few), (long, many) = (
            counted(query_rows, lengths * times, features, dtype) for times in (1, 2)
        )
        assert long.global_bytes - short.global_bytes == blocks * (many - few)
        assert long.shared_wavefronts == long.ideal_wavefronts
        assert (long.waits, long.mma > 0) == (0, dtype.itemsize == 2)
        assert set(long.global_accesses) <= {4, 8, 16}


@pytest.mark.simulator
@pytest.mark.parametrize(("even", "spare", "waits"), [(True, 0, 0), (False, 99, 0), (False, 0, 1)])
def test_rules_wait_for_hidden_lengths_only_if_spare_room_is_short(monkeypatch, even, spare, waits):
    x, _ = random_array(np.random.default_rng(0), [4, 2], (8,), FLOAT32, "cuda")
    given = x.values.reshape(2, 3, 8) if even else x, x
    candidates = ragged.array([[1, 0, 1], [0]], device="cpu")
    scores = ragged.maxsim(*given, candidates=candidates)
    expected = ragged.backward.maxsim(scores, *given, candidates=candidates)
    monkeypatch.setattr(
        ragged._nn.maxsim, "_count_matches", lambda *_: None
    )  # As under a compiler.
    monkeypatch.setattr(ragged._primitives.maxsim, "_MOST_SPARE_MATCHES", spare)
    with gpusim.measure() as counts:
        found = ragged.backward.maxsim(scores, *given, candidates=candidates)
    assert counts.waits == waits
    for got, wanted in zip(found, expected, strict=True):
        assert_same_bits(flat(got), flat(wanted))


@pytest.mark.simulator
def test_candidates_are_read_in_place_and_only_their_check_waits():
    lengths, on_gpu = np.array([80, 500, 40]), put([2, 0, 2], "cuda")
    for options, waits in [
        ({"candidates": [2, 0, 2]}, 0),
        ({"candidates": on_gpu, "check": False}, 0),
        ({"candidates": on_gpu}, 1),
    ]:
        counts, _ = counted([32], lengths, 128, FLOAT16, **options)
        assert counts.waits == waits
        needed = (40 + 80 + 40 + 3 * 32) * 256
        assert needed < counts.global_bytes < needed + 2048


@pytest.mark.simulator
@pytest.mark.parametrize(("dtype", "features"), [(FLOAT16, 128), (FLOAT16, 264), (FLOAT32, 8)])
def test_the_rules_neither_wait_nor_conflict_in_shared_memory(dtype, features):
    x, _ = random_array(np.random.default_rng(0), [40, 3], (features,), dtype, "cuda")
    candidates = ragged.array([[1, 0, 1], [0]], device="cpu")
    with gpusim.measure() as counts:
        scores = ragged.maxsim(x, x, candidates=candidates)
        ragged.backward.maxsim(scores, x, x, candidates=candidates)
    sweeps = [kernel for kernel in counts.kernels if kernel.name == "maxsim"]
    assert (counts.waits, len(sweeps)) == (0, 2)
    assert all(kernel.shared_wavefronts == kernel.ideal_wavefronts for kernel in sweeps)
