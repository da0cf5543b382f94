"""`a @ b` with any side ragged, against float64 NumPy on each item."""

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, put, random_array
from tests.support.shapes import (
    assert_tree,
    broadcast_trees,
    depth_of,
    operand,
    ragged_axes,
    random_dim,
    random_shape,
    rows_of_level,
    sample,
    seeded,
    thinned,
    tree_of,
)


def product(a, b):
    return a.astype(float) @ b.astype(float)


@seeded(320)
def test_any_sides_and_stacks(rng, device):
    dtype = [FLOAT16, FLOAT32, FLOAT64, np.dtype(np.int16)][rng.integers(4)]
    stack = random_shape(rng, free=1) if rng.random() < 0.4 else (3, 2)[: rng.integers(1, 3)]
    stacks = [stack, thinned(rng, stack)]
    rng.shuffle(stacks)
    depth = min(map(depth_of, stacks))
    m, k, n = (
        random_dim(rng, len(rows_of_level(stack, depth)), depth, longest=6)
        if rng.random() < 0.5
        else int(rng.integers(1, 6))
        for _ in range(3)
    )
    shapes = (*stacks[0], m, k), (*stacks[1], k, n)
    (a, a_tree), (b, b_tree) = (operand(rng, device, shape, dtype) for shape in shapes)
    result = ragged.matmul(a, b)
    assert (result.dtype, result.shape[-2:]) == (dtype, (m, n))
    assert isinstance(result, ragged.RaggedArray) == bool(ragged_axes((*stack, m, n)))
    assert_tree(result, broadcast_trees(product, a_tree, b_tree), 4)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_attention_written_by_hand(device, dtype):
    rng = np.random.default_rng(0)
    q, k, v = (
        random_array(rng, lengths, (3, 16), dtype, device)[0]
        for lengths in ([70, 0, 5, 2], [33, 4, 0, 90], [33, 4, 0, 90])
    )
    heads_q, heads_k, heads_v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = heads_q @ heads_k.mT
    assert scores.shape == (4, 3, q.shape[1], k.shape[1])
    by_hand = (ragged.softmax(scores / 4) @ heads_v).swapaxes(1, 2)
    # By hand, halves are rounded once for the scores and again for the weights.
    assert_tree(by_hand, tree_of(ragged.attention(q, k, v)), 4)


def test_shared_matrices_vectors_and_out(device):
    s = sample(np.random.default_rng(1), device, shape=(3, 4, Dim([2, 0, 5])))
    w = np.arange(8, dtype=np.float32).reshape(2, 4)
    assert_tree(put(w, device) @ s.x, s.map(lambda a: product(w, a)), 10)
    assert_tree(w[1].tolist() @ s.x, s.map(lambda a: product(w[1], a)), 10)
    assert_tree(put(w[None], device) @ s.x, s.map(lambda a: product(w, a)), 10)
    out = put(np.zeros((3, 4, 4), np.float32), device)
    assert np.matmul(s.x, s.x.mT, out=out) is out
    assert_tree(out, s.map(lambda a: product(a, a.T)), 4)
    flags = s.x > 0
    assert_tree(flags @ flags.mT, s.map(lambda a: (a > 0) @ (a > 0).T))


def test_shapes_with_no_product(device):
    x = ragged.from_lengths(put(np.zeros((5, 4)), device), [2, 3])
    for message, call in [
        ("one inner side is ragged", lambda: x @ x),
        ("item 0 has length 2 in one and 3", lambda: x.mT @ x[::-1]),
        ("4 is not 3", lambda: x @ put(np.zeros((2, 3, 3)), device)),
        ("axis 0 has sizes 2 and 3", lambda: x @ put(np.zeros((3, 4, 3)), device)),
        ("one has 1 items and the other 2", lambda: x[:1] @ x.mT),
        ("cannot gain leading axes", lambda: x @ put(np.zeros((2, 2, 4, 3)), device)),
        (r"vectors.*sum\(axis=1\)", lambda: x[..., 0] @ x[..., 0]),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_product_over_no_features_is_the_bias(device):
    x = ragged.from_lengths(put(np.ones((2, 0), FLOAT32), device), [2])
    weight, bias = put(np.ones((2, 0), FLOAT32), device), put(np.float32([3, 4]), device)
    assert ragged.nn.linear(x, weight, bias).tolist() == [[[3, 4], [3, 4]]]
