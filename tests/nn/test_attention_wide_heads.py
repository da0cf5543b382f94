"""Heads of over 256, up to 576 for keys and 512 for values. They have no derivatives."""

import numpy as np
import pytest

import ragged
from benchmarks.counts.counting import as_architecture
from tests.nn.test_attention_options import EVERYTHING, Case, assert_near, item_of
from tests.support import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, host, put


def wide_case(device, dtype, head, value_head, queries, keys, **options):
    case = Case(np.random.default_rng(0), queries, keys, dtype, device, size=head, **options)
    case.inputs[2] = case.random((*case.inputs[1].shape[:3], value_head), dtype)
    return case


def check(case, **options):
    results = case.attend(*case.inputs, **options)
    for item in range(case.full[0]):
        expected = case.reference(item)
        wanted = expected.out, expected.lse, expected.weights
        for found, each in zip(results, wanted, strict=False):
            assert_near(item_of(found, item), each, 1)


@pytest.mark.parametrize(
    ("dtype", "head", "value_head", "queries", "keys"),
    [
        (FLOAT16, 512, 512, [85, 0, 40], [85, 3, 33]),
        (BFLOAT16, 264, 328, [1, 9], [1100, 40]),
        (FLOAT16, 301, 259, [17, 3], [20, 0]),
        (FLOAT32, 576, 512, [1, 2], [1030, 9]),
        (FLOAT64, 576, 511, [9, 1], [13, 5]),
    ],
    ids=str,
)
def test_prompts_and_steps(device, dtype, head, value_head, queries, keys):
    check(wide_case(device, dtype, head, value_head, queries, keys, causal=True))


@pytest.mark.cuda
def test_the_tiles_that_fit_the_least_shared_memory():
    with as_architecture(75):
        check(wide_case("cuda", FLOAT64, 576, 512, [5, 1], [1030, 7], causal=True))


def test_every_option_and_the_weights(device):
    case = wide_case(device, FLOAT16, 576, 512, [19, 1, 2], [30, 7, 0], **EVERYTHING)
    check(case, return_weights=True)


def test_values_that_are_a_view_of_paged_keys_and_a_hidden_nan(device):
    case = wide_case(device, FLOAT16, 576, 512, [2, 1], [1090, 30], causal=True)
    q, k, _ = case.inputs
    case.inputs[2] = k[..., :512]
    pool = host(k.values).reshape(-1, 10, 2, 576)[::-1].copy()
    pool[3, 9, :, 300] = np.nan  # The last key of item 0, in the second slice of its value.
    pool, table = put(pool, device), np.zeros((2, 109), np.int32)
    table[0], table[1, :3] = np.arange(111, 2, -1), [2, 1, 0]
    cuts = put(table, device), put(np.array([1090, 30]), device)
    out = ragged.attention(
        q, ragged.paged(pool, *cuts), ragged.paged(pool[..., :512], *cuts), causal=True
    )
    assert_near(item_of(out, 0)[:1], case.reference(0).out[:1], 1)
    assert np.isnan(item_of(out, 0)[1]).all()
    assert_near(item_of(out, 1), case.reference(1).out, 1)


def test_what_is_refused(device):
    def ones(size):
        return ragged.from_lengths(put(np.ones((2, 1, size), FLOAT32), device), [2])

    with pytest.raises(ValueError, match="q has heads of 577; the size must be 1 to 576"):
        ragged.attention(ones(577), ones(577), ones(8))
    with pytest.raises(ValueError, match="must be 1 to 256"):
        ragged.neighborhood_attention(ones(8), ones(8), ones(257), kernel_size=1)
    x = ones(257)
    for derivative in (
        lambda: ragged.backward.attention(ones(8), x, x, ones(8)),
        lambda: ragged.vjp(ragged.attention, x, x, x)[1](x),
        lambda: ragged.jvp(ragged.attention, (x, x, x), (x, x, x)),
    ):
        with pytest.raises(NotImplementedError, match="heads of 257 has no derivatives"):
            derivative()


def test_the_way_that_the_refusal_names_has_the_same_result_and_a_gradient():
    q, k, v = wide_case("cpu", FLOAT32, 260, 260, [3, 1], [2, 4]).inputs
    q = q[:, :, :2]

    def composed(*qkv):
        q, k, v = (a.swapaxes(1, 2) for a in qkv)
        return (ragged.softmax(260**-0.5 * q @ k.mT, -1) @ v).swapaxes(1, 2)

    out, pullback = ragged.vjp(composed, q, k, v)
    assert_near(item_of(out, 0), item_of(ragged.attention(q, k, v), 0).astype(FLOAT64), 1)
    assert [a.shape for a in pullback(out)] == [q.shape, k.shape, v.shape]
