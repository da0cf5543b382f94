"""Attention over `paged` keys, against each item's own keys in float64."""

import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.kernels.cuda.test_graphs import Captured
from tests.support import BFLOAT16, FLOAT16, FLOAT32, assert_close, host, peak_bytes, put
from tests.support.reference_attention import Scored, kept

HEADS, KV_HEADS, SIZE = 4, 2, 16
QUERIES, KEYS = [1, 5, 0, 2, 1], [37, 5, 3, 0, 12]


class Engine:
    """Another engine's pools and table, on the host. What is unused holds NaN and junk."""

    def __init__(self, queries=QUERIES, keys=KEYS, page_size=4, dtype=FLOAT32, size=SIZE):
        rng, self.keys = np.random.default_rng(0), np.array(keys)
        counts = -(-self.keys // page_size)
        order = rng.permutation(counts.sum() + 2).tolist()
        self.table = rng.choice([-1, 2**31 - 1, -(2**31)], (len(keys), counts.max() + 1))
        self.pools = np.full((2, len(order), page_size, KV_HEADS, size), np.nan, dtype)
        self.items = [rng.standard_normal((2, n, KV_HEADS, size)).astype(dtype) for n in keys]
        for row, count, item in zip(self.table, counts, self.items, strict=True):
            row[:count] = [order.pop() for _ in range(count)]
            entries, within = np.divmod(np.arange(item.shape[1]), page_size)
            self.pools[:, row[entries], within] = item
        rows = rng.standard_normal((sum(queries), HEADS, size)).astype(dtype)
        self.q = ragged.from_lengths(rows, queries)

    def paged(self, device):
        table, lengths = put(self.table, device), put(self.keys, device)
        return [ragged.paged(pool, table, lengths) for pool in put(self.pools, device)]

    def expected(self, each=lambda item, queries, keys: {}, lengths=None, **options):
        lengths = self.keys if lengths is None else lengths
        return [
            Scored(q, *kv[:, :n], q.shape[-1] ** -0.5, **options, **each(item, len(q), n))
            for item, (q, kv, n) in enumerate(zip(self.q, self.items, lengths, strict=True))
        ]

    def check(self, out, *each, **options):
        for got, wanted in zip(host(out), self.expected(*each, **options), strict=True):
            assert_close(got, wanted.out, 4)


@pytest.mark.parametrize("page_size", [1, 3, 16, 64])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (6, 1)}], ids=str)
def test_pages_of_any_size(device, page_size, options):
    engine = Engine(page_size=page_size)
    out = ragged.attention(engine.q.to_device(device), *engine.paged(device), **options)
    engine.check(out, **options)


TABLES = {
    "int32": lambda a, device: put(a.astype(np.int32), device),
    "int16": lambda a, device: put(a.clip(-9, 999).astype(np.int16), device),
    "uint64": lambda a, device: put(a.astype(np.uint64), device),
    "strided": lambda a, device: put(np.repeat(a.T, 3, -1)[..., ::-1].copy(), device)[..., ::-3].T,
    "host": lambda a, device: a.copy(),
    "lists": lambda a, device: a.tolist(),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_taken_as_it_is(device, kind):
    """k and v are given tables of their own, which are equal."""
    engine, convert = Engine(), TABLES[kind]
    for lengths in (convert(engine.keys, device), engine.keys, put(engine.keys, device)):
        kv = [
            ragged.paged(pool, convert(engine.table, device), lengths)
            for pool in put(engine.pools, device)
        ]
        engine.check(ragged.attention(engine.q.to_device(device), *kv))


def laid_out(a, order, device, room=0):
    """The same array, with its axes in this order in memory, and room after each but the last."""
    padded = np.pad(a, [(0, room)] * (a.ndim - 1) + [(0, 0)], constant_values=np.nan)
    view = put(padded.transpose(order).copy(), device).transpose(np.argsort(order).tolist())
    return view[tuple(map(slice, a.shape))]


@pytest.mark.parametrize("room", [0, 2])
@pytest.mark.parametrize(
    "order",  # Of (k or v, page, row, head, feature).
    [(0, 1, 2, 3, 4), (1, 0, 2, 3, 4), (0, 1, 3, 2, 4), (1, 2, 3, 0, 4), (3, 2, 0, 1, 4)],
    ids=str,
)
def test_pools_that_are_views(device, order, room):
    engine = Engine()
    kv = [
        ragged.paged(pool, engine.table, engine.keys)
        for pool in laid_out(engine.pools, order, device, room)
    ]
    engine.check(ragged.attention(engine.q.to_device(device), *kv, causal=True), causal=True)


@pytest.mark.parametrize("room", [0, 1])
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_a_dense_cache_is_a_page_for_each_item(device, dtype, room):
    engine = Engine(page_size=37, dtype=dtype)
    dense = engine.pools[:, engine.table[:, 0].clip(0, len(engine.pools[0]) - 1)]
    table = put(np.arange(len(KEYS))[:, None], device)
    kv = [ragged.paged(a, table, KEYS) for a in laid_out(dense, (0, 1, 3, 2, 4), device, room)]
    engine.check(ragged.attention(engine.q.to_device(device), *kv))


def test_a_view_is_not_copied(device):
    pools = put(np.zeros((4096, 2, KV_HEADS, 16, SIZE), FLOAT32), device)
    kv = [ragged.paged(pools[:, n].swapaxes(1, 2), [[4095, 7]], [20]) for n in range(2)]
    q = put(np.ones((1, 1, HEADS, SIZE), FLOAT32), device)
    assert peak_bytes(device, lambda: ragged.attention(q, *kv)) < pools.nbytes / 8


def test_values_may_be_the_first_features_of_the_keys(device):
    engine = Engine(size=2 * SIZE)
    engine.items = [(kv[0], kv[0, ..., :SIZE]) for kv in engine.items]
    pool = put(engine.pools[0], device)
    kv = [ragged.paged(a, engine.table, engine.keys) for a in (pool, pool[..., :SIZE])]
    out = ragged.attention(engine.q.to_device(device), *kv)
    for got, q, (k, v) in zip(host(out), engine.q, engine.items, strict=True):
        assert_close(got, Scored(q, k, v, (2 * SIZE) ** -0.5).out, 4)


def test_every_option(device):
    engine, rng = Engine(), np.random.default_rng(1)
    q, kv, slopes = engine.q.to_device(device), engine.paged(device), rng.random(HEADS)
    room = kv[0].shape[1]
    mask, bias = rng.random((len(KEYS), 1, 1, room)) < 0.7, rng.random((HEADS, 1, room))
    options = {"causal": "top_left", "softcap": 2.0}

    def each(item, queries, keys):
        factors = kept(item, HEADS, queries, keys, 0.25, 7)
        return {"mask": mask[item, ..., :keys], "bias": bias[..., :keys], "factors": factors}

    out, lse = ragged.attention(
        q, *kv, mask=mask, bias=bias, alibi_slopes=slopes, dropout=0.25, seed=7, return_lse=True,
        **options,
    )  # fmt: skip
    engine.check(out, each, slopes=slopes, **options)
    for got, wanted in zip(host(lse), engine.expected(each, slopes=slopes, **options), strict=True):
        assert_close(got, wanted.lse, 4)

    sees = ragged.from_lengths(rng.random(sum(QUERIES)) < 0.6, QUERIES)
    out = ragged.attention(q, *kv, mask=sees[:, None, :, None])
    engine.check(out, lambda item, *_: {"mask": sees[item][:, None]})

    out = ragged.attention(q, *kv, sinks=slopes)
    for got, wanted in zip(host(out), engine.expected(), strict=True):
        assert_close(
            got, wanted.out * np.exp(wanted.lse - np.logaddexp(wanted.lse, slopes))[..., None], 4
        )


@pytest.mark.parametrize("options", [{}, {"causal": True}], ids=str)
def test_a_table_of_one_item_is_shared(device, options):
    engine = Engine()
    kv = [ragged.paged(a, engine.table[:1], KEYS[:1]) for a in put(engine.pools, device)]
    engine.items, engine.keys = engine.items[:1] * len(KEYS), KEYS[:1] * len(KEYS)
    engine.check(ragged.attention(engine.q.to_device(device), *kv, **options), **options)


@pytest.mark.parametrize(("items", "pages", "width"), [(0, 3, 2), (2, 0, 2), (2, 3, 0), (2, 0, 0)])
def test_nothing_to_read(device, items, pages, width):
    pool = put(np.full((pages, 4, KV_HEADS, SIZE), np.nan, FLOAT32), device)
    kv = ragged.paged(pool, put(np.full((items, width), 9), device), [0] * items)
    out = ragged.attention(put(np.ones((items, 1, HEADS, SIZE), FLOAT32), device), kv, kv)
    assert_close(out, np.zeros((items, 1, HEADS, SIZE)))


# A failed assertion would end a real GPU's work for the whole process.
@pytest.mark.parametrize(
    ("device", "home", "error"),
    [
        ("cpu", "cpu", (IndexError, ValueError)),
        pytest.param("cuda", "cpu", (IndexError, ValueError), marks=pytest.mark.cuda),
        pytest.param(
            "cuda", "cuda", gpusim.DeviceFault, marks=[pytest.mark.cuda, pytest.mark.simulator]
        ),
    ],
)
@pytest.mark.parametrize(
    ("page", "length", "message"),
    [
        *[(page, 5, "out of range") for page in (-1, 3, 2**32)],
        *[(0, length, "row of the page table") for length in (-1, 9, 2**32 + 1)],
        (1, 5, "same table"),
        (0, 6, "same table"),
    ],
)
def test_a_bad_page_or_length_is_an_error(device, home, error, page, length, message):
    pool, q = (put(np.ones((n, 4, KV_HEADS, SIZE), FLOAT32), device) for n in (3, 2))
    good, bad = (
        ragged.paged(pool, put(np.array([[1, 9], [2, p]]), home), put(np.array([4, n]), home))
        for p, n in ((0, 5), (page, length))
    )
    for kv in [(good, bad), (bad, good)] + [(bad, bad)] * (message != "same table"):
        with pytest.raises(error, match=message):
            ragged.attention(q, *kv)


def test_refusals(device):
    engine = Engine()
    q, (k, v), pool = engine.q.to_device(device), engine.paged(device), put(engine.pools[0], device)

    def of(pool, table=engine.table, lengths=engine.keys):
        return ragged.paged(pool, table, lengths)

    def attend(k=k, v=v, q=q, **options):
        return ragged.attention(q, k, v, **options)

    by_head = laid_out(engine.pools[0], (0, 2, 1, 3), device)
    by_feature = laid_out(engine.pools[0], (0, 1, 3, 2), device)
    for error, message, call in [
        (ValueError, "pages must be", lambda: of(pool[0])),
        (TypeError, "dense array", lambda: of(q)),
        (ValueError, "table must be", lambda: of(pool, lengths=[1])),
        (ValueError, "pad them", lambda: of(pool, [[1], [1, 2]])),
        (TypeError, "must be integers", lambda: attend(of(pool, engine.table * 1.0))),
        (TypeError, "both be paged", lambda: attend(v=q)),
        (TypeError, "never converted", lambda: attend(q=q.astype(FLOAT16))),
        (ValueError, "q has 2 items", lambda: attend(q=q[:2])),
        (ValueError, "as many pages", lambda: attend(v=of(pool[1:]))),
        (ValueError, "k has 2 heads but v has 1", lambda: attend(v=of(pool[:, :, :1]))),
        (ValueError, "pages and rows alike", lambda: attend(v=of(by_head))),
        (ValueError, "last axis of v", lambda: attend(v=of(by_feature))),
        (ValueError, "cannot be reversed", lambda: attend(of(pool[::-1]))),
        (TypeError, "no weights", lambda: attend(return_weights=True)),
        (TypeError, "of keys or of queries", lambda: attend(mask=np.ones((2, 2), bool))),
        (TypeError, "no gradient", lambda: ragged.backward.attention(q, q, k, v)),
        (NotImplementedError, "no gradient", lambda: ragged.grad(lambda q: attend(q=q).sum())(q)),
        (
            NotImplementedError,
            "no gradient",
            lambda: ragged.grad(lambda a: attend(of(a)).sum())(pool),
        ),
        (NotImplementedError, "no gradient", lambda: ragged.jvp(lambda q: attend(q=q), [q], [q])),
    ]:
        with pytest.raises(error, match=message):
            call()


def replay_while_the_lengths_grow(engine, q):
    final, table, lengths = engine.keys, put(engine.table * 0, "cuda"), put(engine.keys * 0, "cuda")
    kv = [ragged.paged(a, table, lengths) for a in laid_out(engine.pools, (1, 0, 3, 2, 4), "cuda")]
    with gpusim.measure() as counts:
        ragged.attention(q, *kv, causal=True)
    assert (counts.waits, counts.uploads) == (0, 0)
    step = Captured(lambda: ragged.attention(q, *kv, causal=True))
    table[...] = put(engine.table, "cuda")
    for now in (final // 9, final - 1, final):
        lengths[...] = put(now, "cuda")
        engine.check(step.replay(), lengths=now, causal=True)
    if gpusim.installed():
        table[0, 1] = len(engine.pools[0])
        with pytest.raises(gpusim.DeviceFault, match="out of range"):
            host(step.replay())


@pytest.mark.cuda
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_decoding_step_replays_as_one_graph(is_dense):
    engine = Engine([1] * 3, [1100, 1, 600], 16, FLOAT16, 64)
    q = engine.q.to_device("cuda")
    replay_while_the_lengths_grow(engine, q.values[:, None] if is_dense else q)


@pytest.mark.cuda
def test_a_graph_on_hopper(on_hopper, monkeypatch):
    from ragged.kernels.cuda.attention import dispatch, long_items

    monkeypatch.setattr(long_items, "NONE_SHORTER", 1)
    monkeypatch.setattr(long_items, "least_for_wgmma", lambda problem: 32)
    forward, calls = dispatch.sm90_forward, []
    monkeypatch.setattr(dispatch, "sm90_forward", lambda *a: calls.append(1) or forward(*a))
    engine = Engine([130, 1, 40], [200, 90, 41], 16, FLOAT16, 64)
    replay_while_the_lengths_grow(engine, engine.q.to_device("cuda"))
    assert calls


@pytest.mark.cuda
def test_a_graph_refuses_a_table_on_the_host():
    engine = Engine()
    q, kv = (
        engine.q.to_device("cuda"),
        ragged.paged(put(engine.pools[0], "cuda"), engine.table, KEYS),
    )
    with pytest.raises(RuntimeError, match="would replay an old page table"):
        Captured(lambda: ragged.attention(q, kv, kv))
