"""KVCache, against a plain array for each request and layer."""

import collections
import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import ragged
from ragged._nn.attention import page_pools
from tests import gpusim
from tests.kernels.cuda.test_graphs import Captured
from tests.support import FLOAT32, assert_close, host, put
from tests.support.reference_attention import Scored

LAYERS = [(2, 16, 16), (1, 16, 32)]  # The heads of each, and the sizes of its keys and values.


class Driver:
    """A cache beside plain arrays. `put` and `get` move arrays to its library, and back."""

    def __init__(self, seed, put, get):
        self.rng, self.put, self.get = np.random.default_rng(seed), put, get
        self.page_size, self.pages = [1, 3, 4, 8][seed % 4], [40, 16, 12, 8][seed % 4]
        self.cache = ragged.KVCache(page_size=self.page_size, max_rows=self.pages * self.page_size)
        self.plain, self.handed_out, self.seen = {}, [], collections.Counter()

    def run(self, steps):
        moves = [self.append] * 5 + [self.fork, self.fork, self.truncate, self.free, self.look_back]
        for _ in range(steps):
            self.rng.choice(moves if self.plain else moves[:1])()
            self.check_pages()
        for name in list(self.plain):
            for layer in range(len(LAYERS)):
                self.append_to([name], [0], layer, checks=True)
            self.free(name)
        self.check_pages()
        self.append_to(["all"], [self.pages * self.page_size], 0, checks=True)
        assert "all" in self.plain, "a page was lost"

    def name(self):
        return list(self.plain)[self.rng.integers(len(self.plain))]

    def append(self):
        """Mostly a step of all layers, but also of one, or with a fork or a free in the middle."""
        names = self.rng.integers(0, 6, self.rng.integers(1, 4)).tolist()
        counts = self.rng.choice([0, 1, 1, 2, 3, 9], len(names))
        first, second = self.rng.permutation(2).tolist()
        was_even = all(len(a[0][0]) == len(a[1][0]) for a in self.plain.values())
        has_room, chance = self.append_to(names, counts, first), self.rng.random()
        if chance < 0.15 and self.plain:
            self.rng.choice([self.fork, self.free, self.truncate])()
            self.append_to(names, counts, second)
        elif chance < 0.9 and has_room:
            assert self.append_to(names, counts, second) or not was_even

    def append_to(self, names, counts, layer, checks=False):
        heads, *sizes = LAYERS[layer]
        rows = [self.rng.standard_normal((sum(counts), heads, n), FLOAT32) for n in sizes]
        k, v = (ragged.from_lengths(a, counts) for a in rows)
        is_dense = len(set(counts)) == 1 and self.rng.random() < 0.5
        given, before = [self.put(a.to_padded() if is_dense else a) for a in (k, v)], self.state()
        try:
            kv = self.cache.append(names, *given, layer=layer)
        except MemoryError:
            self.seen["full"] += 1
            assert self.state() == before
            # Each item needs at most a copy, and the pages for its rows.
            most = sum(1 + -(-count // self.page_size) for count in counts if count)
            assert len(self.pages_in_use()) + most > self.pages
            return False
        items = []
        for name, *new in zip(names, k, v, strict=True):
            empty = [[np.zeros((0, h, n), FLOAT32) for n in sizes] for h, *sizes in LAYERS]
            held = self.plain.setdefault(name, empty)
            held[layer] = [np.concatenate(pair) for pair in zip(held[layer], new, strict=True)]
            items.append(held[layer])
        self.handed_out = [*self.handed_out[-5:], (kv, items, names, set())]
        if checks or self.rng.random() < 0.3:
            self.check_keys(kv, items)
        return True

    def fork(self):
        name, new = self.name(), int(self.rng.integers(6))
        if new not in self.plain:
            self.cache.fork(name, new)
            self.plain[new] = list(self.plain[name])

    def truncate(self):
        name = self.name()
        most = max(len(k) for k, _ in self.plain[name])
        self.cache.truncate(name, length := self.rng.integers(most + 1))
        self.plain[name] = [[a[:length] for a in kv] for kv in self.plain[name]]
        if length < most:
            self.note_cut(name)

    def free(self, name=None):
        self.cache.free(name := self.name() if name is None else name)
        del self.plain[name]
        self.note_cut(name)

    def note_cut(self, name):
        for *_, cut in self.handed_out:
            cut.add(name)

    def look_back(self):
        for kv, items, names, cut in self.handed_out:
            if cut.isdisjoint(names):
                self.seen["old"] += 1
                self.check_keys(kv, items)
            else:
                self.seen["stale"] += 1
                with pytest.raises(ValueError, match="truncated or freed"):
                    self.check_keys(kv, items)

    def check_keys(self, kv, items):
        q = self.rng.standard_normal((len(items), 1, 2, 16), FLOAT32)
        out, lse = map(self.get, ragged.attention(self.put(q), *kv, return_lse=True))
        for item, (k, v) in enumerate(items):
            wanted = Scored(q[item], k, v, 0.25)
            assert_close(out[item], wanted.out, 4)
            assert_close(lse[item], wanted.lse, 4)

    def state(self):
        requests = {name: list(request.pages) for name, request in self.cache._requests.items()}
        return requests, list(self.cache._allocator.free), list(self.cache._layers)

    def pages_in_use(self):
        return collections.Counter(p for pages in self.state()[0].values() for p in pages)

    def check_pages(self):
        (requests, free, _), users = self.state(), self.cache._allocator.users
        assert sorted([*self.pages_in_use(), *free]) == list(range(len(users)))
        assert users == [self.pages_in_use()[page] for page in range(len(users))]
        assert len(users) <= self.pages and requests.keys() == self.plain.keys()
        self.seen["shared"] += max(users, default=0) > 1
        for name, held in self.plain.items():
            lengths = [len(k) for k, _ in held]
            assert [self.cache.lengths([name], n)[0] for n in range(len(LAYERS))] == lengths
            assert len(requests[name]) == -(-max(lengths) // self.page_size)


def drive(seeds, steps, put, get):
    seen = collections.Counter()
    for seed in seeds:
        driver = Driver(seed, put, get)
        driver.run(steps)
        seen += driver.seen
    assert seen.keys() == {"full", "old", "stale", "shared"}


def test_random_appends_forks_truncations_and_frees(device):
    seeds = range(24 if device == "cpu" else 4)
    drive(seeds, 60, lambda a: ragged.asarray(a, device=device), host)


def rows(device, items, length, fill=1.0, heads=2):
    return put(np.full((items, length, heads, 16), fill, FLOAT32), device)


def test_forks_share_pages_until_one_writes(device):
    cache, ones = ragged.KVCache(page_size=4, max_rows=16), rows(device, 1, 10)
    cache.append(["a"], ones, ones)
    for name in "bcdefg":
        cache.fork("a", name)
    step = rows(device, 2, 1, 12.0)
    with pytest.raises(MemoryError, match="2 more pages of 4 rows, and 1 of 4 are free"):
        cache.append(["a", "b"], rows(device, 2, 1), step)
    for name in "cdefg":
        cache.free(name)
    kv = cache.append(["a", "b"], rows(device, 2, 1), step)  # The second needs no copy.
    assert_close(ragged.attention(step, *kv), np.full(step.shape, 2.0))


def test_growth_is_amortised_and_later_layers_plan_nothing(monkeypatch):
    calls = collections.Counter()
    zeros, plan = page_pools.zeros_beside, ragged.KVCache._plan

    def counted_zeros(like, shape):
        calls["pages"] += shape[0]
        return zeros(like, shape)

    monkeypatch.setattr(page_pools, "zeros_beside", counted_zeros)
    monkeypatch.setattr(ragged.KVCache, "_plan", lambda *a: calls.update(["plans"]) or plan(*a))
    cache, step = ragged.KVCache(page_size=2), rows("cpu", 2, 1)
    for _ in range(300):
        for layer in range(3):
            cache.append(["a", "b"], step, step, layer)
    assert calls["plans"] == 300
    assert calls["pages"] <= 4 * 300 * 3 * 2


def test_a_failed_allocation_changes_nothing(device, monkeypatch):
    cache, zeros, allowed = ragged.KVCache(page_size=2), page_pools.zeros_beside, iter(range(3))
    for layer in range(2):
        cache.append(["a"], *[rows(device, 1, 2)] * 2, layer)

    def scarce(like, shape):
        if next(allowed, None) is None:
            raise MemoryError
        return zeros(like, shape)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(page_pools, "zeros_beside", scarce)
        cache.append(["a", "b"], *[rows(device, 2, 9)] * 2)
    assert cache.lengths(["a", "b"]).tolist() == [2, 0]
    for layer in range(2):
        kv = cache.append(["a"], rows(device, 1, 1), rows(device, 1, 1, 4.0), layer)
        assert_close(ragged.attention(rows(device, 1, 1), *kv), host(rows(device, 1, 1, 2.0)))


def test_a_reused_page_shows_nothing_of_its_last_request(device):
    cache = ragged.KVCache(max_rows=16)
    cache.append(["a"], *[rows(device, 1, 16, np.nan)] * 2)
    cache.free("a")
    step = rows(device, 1, 1)
    kv = cache.append(["a"], step, step)
    assert_close(ragged.attention(step, *kv), host(step))
    assert_close(ragged.attention(rows(device, 3, 1), *kv, causal=True), np.ones((3, 1, 2, 16)))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_copy_goes_its_own_way(device, copied):
    cache, step = ragged.KVCache(), rows(device, 1, 1)
    cache.append(["a"], step, step)
    for each, fill in [(copied(cache), 3.0), (cache, 5.0)]:
        kv = each.append(["a"], step, rows(device, 1, 1, fill))
        assert_close(ragged.attention(step, *kv), np.full(step.shape, (1 + fill) / 2))


def test_old_keys_keep_the_shape_that_a_mask_was_made_for():
    cache, step = ragged.KVCache(page_size=2), rows("cpu", 1, 1)
    keys, _ = cache.append(["a"], step, step)
    cache.append(["a", "b"], *[rows("cpu", 2, 9)] * 2)
    cache.free("b")
    assert keys.shape == (1, 2, 2, 16)


def test_a_dropped_cache_frees_its_pools_at_once():
    cache = ragged.KVCache()
    pool = weakref.ref(cache.append(["a"], *[rows("cpu", 1, 2)] * 2)[0]._parts()["pages"])
    gc.disable()
    try:
        del cache
        assert pool() is None
    finally:
        gc.enable()


def test_refusals(device):
    cache, a = ragged.KVCache(), rows(device, 2, 3)
    cache.append(np.array([0, 1]), a, a)
    uneven = ragged.from_lengths(a.reshape(6, 2, 16), [2, 4])
    for error, message, call in [
        (ValueError, "page_size", lambda: ragged.KVCache(page_size=0)),
        (TypeError, "a name for each item", lambda: cache.append("ab", a, a)),
        (TypeError, "unhashable", lambda: cache.append([[0], [1]], a, a)),
        (ValueError, "1 requests but k has 2", lambda: cache.append([0], a, a)),
        (ValueError, "equal lengths", lambda: cache.append([0, 1], a, uneven)),
        (ValueError, "must be .batch", lambda: cache.append([0, 1], uneven.swapaxes(1, 2), a)),
        (ValueError, "only in their last axis", lambda: cache.append([0, 1], a, a[:, :, :1])),
        (ValueError, "layer 0 holds", lambda: cache.append([0, 1], a, a[..., :8])),
        (TypeError, "must be floats", lambda: cache.append([0, 1], a > 0, a > 0)),
        (ValueError, "layer must be", lambda: cache.append([0, 1], a, a, -1)),
        (TypeError, "a gradient", lambda: ragged.grad(lambda a: cache.append([0, 1], a, a))(a)),
        (KeyError, "no request named 2", lambda: cache.free(2)),
        (KeyError, "no request named 2", lambda: cache.fork(2, 3)),
        (ValueError, "already holds", lambda: cache.fork(0, 1)),
        (ValueError, "has 3 rows", lambda: cache.truncate(0, 4)),
        (ValueError, "at least 0", lambda: cache.truncate(0, -1)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert cache.lengths(range(3)).tolist() == [3, 3, 0]


@pytest.mark.cuda
def test_on_a_gpu_only_the_first_layer_uploads_and_nothing_waits():
    cache, step = ragged.KVCache(page_size=4), rows("cuda", 2, 3)
    for turn in range(4):
        for layer in range(3):
            with gpusim.measure() as counts:
                kv = cache.append([0, turn], step, step, layer)
                ragged.attention(step, *kv, causal=True)
            assert counts.waits == 0
            assert counts.uploads == 0 or layer == 0
        cache.fork(0, turn + 1)
    large = rows("cuda", 2, 99)
    for call in (lambda: cache.append([0, 1], large, large), lambda: ragged.attention(step, *kv)):
        with pytest.raises(RuntimeError, match=r"use ragged\.paged"):
            Captured(call)
    assert_close(ragged.attention(step, *kv), host(step))
    with pytest.raises(ValueError, match="this cache is on cuda:0"):
        cache.append([0, 1], host(step), host(step), 7)
