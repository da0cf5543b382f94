"""Paged keys and KVCache on a framework's arrays."""

import numpy as np
import pytest

import ragged
from tests.nn.test_kv_cache import drive
from tests.nn.test_paged import Engine
from tests.support import FLOAT32, assert_close


def get(a):
    return np.asarray(a.detach().cpu() if hasattr(a, "detach") else a)


def attend(q, pools, table, lengths):
    """Over views of a (P, 2, Hkv, page, D) pool."""
    k, v = (ragged.paged(pools[:, n].swapaxes(1, 2), table, lengths) for n in range(2))
    return ragged.attention(q, k, v, causal=True).values


def arguments(framework, engine):
    pools = engine.pools.transpose(1, 0, 3, 2, 4).copy()
    return [framework.put(a) for a in (engine.q, pools, engine.table, engine.keys)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_pages_of_a_framework(framework, is_compiled):
    engine = Engine()
    call = framework.compile(attend) if is_compiled else attend
    q, pools, table, lengths = arguments(framework, engine)
    for now in (engine.keys, engine.keys // 2):
        out = get(call(q, pools, table, framework.put(now)))
        engine.check(engine.q.with_values(out), lengths=now, causal=True)
    with framework.making_no_wait():
        framework.finish(call(q, pools, table, lengths))
    with framework.fails("out of range"):
        framework.finish(call(q, pools, table + 99, lengths))


def test_a_repeated_call_reads_its_own_pages_and_lengths(with_torch):
    engine = Engine()
    q, pools, table, _ = arguments(with_torch, engine)
    for divisor in range(1, 5):
        out = attend(q, pools.clone(), table, with_torch.put(now := engine.keys // divisor))
        engine.check(engine.q.with_values(get(out)), lengths=now, causal=True)
    with with_torch.fails("out of range"):
        attend(q, pools, table + 99, with_torch.put(engine.keys))


def test_a_table_on_the_host(framework):
    engine = Engine()
    q, pools, *_ = arguments(framework, engine)
    out = get(attend(q, pools, engine.table, engine.keys.tolist()))
    engine.check(engine.q.with_values(out), causal=True)


def test_keys_that_were_paged_outside_a_compiled_function(with_torch):
    engine = Engine()
    q, pools, table, lengths = arguments(with_torch, engine)
    kv = [ragged.paged(pools[:, n].swapaxes(1, 2), table, lengths) for n in range(2)]
    call = with_torch.compile(lambda q, k, v: ragged.attention(q, k, v).values)
    call(q, *kv)
    lengths //= 3
    engine.check(engine.q.with_values(get(call(q, *kv))), lengths=engine.keys // 3)


def test_no_gradient_and_no_cast_in_silence(with_torch):
    import torch

    q, pools, table, lengths = arguments(with_torch, Engine())
    with torch.autocast(pools.device.type, torch.bfloat16):
        assert attend(q, pools.bfloat16(), table, lengths).dtype == torch.bfloat16
        with pytest.raises(TypeError, match="never converted"):
            attend(q, pools, table, lengths)
    with pytest.raises(NotImplementedError, match="paged keys has no gradient"):
        attend(q, pools.requires_grad_(), table, lengths).sum().backward()
    k, cache = torch.ones_like(pools), ragged.KVCache()
    k = k[:1, 0].requires_grad_()
    with pytest.raises(TypeError, match="no_grad"):
        cache.append(["a"], k, k)
    with torch.no_grad():
        assert not ragged.attention(k, *cache.append(["a"], k, k)).requires_grad


def test_random_appends_forks_truncations_and_frees(with_torch):
    drive(range(1, 3), 60, with_torch.put, get)


def test_a_cache_makes_no_wait(with_torch):
    import torch

    cache, step = ragged.KVCache(page_size=2), with_torch.put(np.ones((2, 3, 2, 16), FLOAT32))
    with with_torch.making_no_wait(), torch.inference_mode():
        for turn in range(3):
            ragged.attention(step, *cache.append(torch.tensor([0, turn]), step, step))
            cache.fork(0, turn + 1)
    assert cache.lengths([0]) == 12


def test_a_cache_outlives_inference_mode(with_torch):
    import torch

    cache = ragged.KVCache(page_size=2)
    for turn in range(6):  # The pools grow in the even turns.
        with torch.no_grad() if turn % 2 else torch.inference_mode():
            v = with_torch.put(np.full((1, 1, 2, 16), turn, FLOAT32))
            out = ragged.attention(v, *cache.append(["a"], 0 * v, v))
        assert_close(get(out), np.full(v.shape, turn / 2))


def test_a_tensor_names_no_request(with_torch):
    import torch

    cache, ids = ragged.KVCache(), torch.tensor([4])
    step = with_torch.put(np.ones((1, 1, 2, 16), FLOAT32))
    cache.append(ids, step, step)
    for call in [
        lambda: cache.append(list(ids), step, step),
        lambda: cache.lengths(list(ids)),
        lambda: cache.fork(4, ids[0] + 1),
        lambda: cache.free(ids[0]),
    ]:
        with pytest.raises(TypeError, match="cannot name a request"):
            call()
    assert cache.lengths(ids) == 1


@pytest.mark.simulator
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_warm_cache_refuses_capture_before_its_pools_grow(with_torch):
    import cupy

    cache, step = ragged.KVCache(page_size=1), with_torch.put(np.ones((1, 1, 2, 16), FLOAT32))
    with_torch.stream.inner = stream = cupy.cuda.Stream(non_blocking=True)
    for _ in range(4):  # By now repeated calls are replayed, and the pools are full.
        cache.append(["a"], step, step)
    stream.begin_capture()
    with pytest.raises(RuntimeError, match=r"use ragged\.paged"):
        cache.append(["a"], step, step)
    stream.end_capture()
    assert len(cache._layers[0].pages[0]) == 4


def test_a_cache_inside_a_compiled_function(with_torch):
    import torch

    def step(cache, q, v):
        for layer in range(2):
            q = ragged.attention(q, *cache.append(["a"], q * 0, v, layer))
        return q, cache.lengths(["a"])

    torch._dynamo.reset()
    compiled, cache = torch.compile(step, backend="aot_eager"), ragged.KVCache(page_size=2)
    for turn in range(3):
        v = with_torch.put(np.full((1, 1, 2, 16), turn, FLOAT32))
        out, lengths = compiled(cache, v, v)
        assert_close(get(out), np.full(v.shape, turn / 2))
        assert lengths == turn + 1


def test_a_cache_refuses_jax(with_jax):
    k = with_jax.put(np.ones((1, 1, 2, 16), FLOAT32))
    with pytest.raises(TypeError, match=r"pass them to ragged\.paged"):
        ragged.KVCache().append(["a"], k, k)
