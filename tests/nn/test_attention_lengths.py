"""Attention at awkward lengths: no keys, one query, items within a window, very many items."""

import numpy as np
import pytest

import ragged
from tests.conftest import SIMULATED
from tests.support import (
    FLOAT16,
    FLOAT32,
    assert_close,
    assert_items_close,
    put,
    random_array,
    reference,
)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
def test_attention_where_no_item_has_two_queries(device, dtype):
    rng = np.random.default_rng(0)
    q = random_array(rng, [1, 0, 0, 1, 0], (4, 32), dtype, device)
    k, v = (random_array(rng, [2, 0, 0, 6, 0], (2, 32), dtype, device) for _ in "kv")
    expected = [reference.attention(*item)[0] for item in zip(q[1], k[1], v[1], strict=True)]
    assert_items_close(ragged.attention(q[0], k[0], v[0]), expected)


def test_an_item_with_no_keys_gives_zeros(device):
    q = ragged.from_lengths(put(np.ones((6, 1, 32), FLOAT32), device), [3, 3])
    k = ragged.from_lengths(q.values[:3], [3, 0])
    out, lse = ragged.attention(q, k, k, return_lse=True)
    assert_items_close(out, [np.ones((3, 1, 32)), np.zeros((3, 1, 32))])
    assert lse[1].tolist() == [[-np.inf]] * 3


@pytest.mark.parametrize(("items", "heads"), [(65_535, 1), (65_536, 1), (70_000, 1), (9_000, 8)])
def test_attention_over_more_items_than_a_grid_has_rows(device, items, heads):
    # The simulator can afford the whole grid only if most of its items are empty.
    lengths = np.full(items, 4)
    if device != "cpu" and SIMULATED:
        lengths[8:-8] = 0
    shape = (np.count_nonzero(lengths), 4, heads, 8)
    a = np.random.default_rng(items).uniform(-1, 1, shape).astype(FLOAT16)
    x = ragged.from_lengths(put(a.reshape(-1, heads, 8), device), lengths)
    rows = reference.widen(a).swapaxes(1, 2)
    expected = reference.softmax(rows @ rows.mT / np.sqrt(8), -1) @ rows
    assert_close(ragged.attention(x, x, x).values, expected.swapaxes(1, 2).reshape(-1, heads, 8))


def test_a_lone_causal_query_sees_every_key(device):
    q, k = (ragged.array([np.zeros((n, 1, 1), FLOAT32)], device=device) for n in (1, 3))
    v = k.with_values(put(np.float32([10, 20, 30]).reshape(3, 1, 1), device))
    assert_close(ragged.attention(q, k, v, causal=True).values, [[[20]]])
    assert_close(ragged.attention(q, k, v, causal="top_left").values, [[[10]]])


def test_items_shorter_than_the_window(device):
    x, items = random_array(np.random.default_rng(0), [0, 1, 4, 9], (1, 32), FLOAT32, device)
    expected = [reference.attention(a, a, a, window=(2, 2))[0] for a in items]
    assert_items_close(ragged.attention(x, x, x, window=(2, 2)), expected)
