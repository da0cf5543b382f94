"""Random contractions against NumPy on each item, and what a contraction may cost."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT16, FLOAT32, host, put
from tests.support.shapes import assert_tree, operand, random_dim, sample, seeded


def some(rng, labels, least=0):
    return "".join(rng.permutation(list(labels))[: rng.integers(least, len(labels) + 1)])


@seeded(100)
def test_any_contraction(rng, device):
    items = int(rng.integers(0, 4))
    sizes = {"b": items, **{label: int(rng.integers(1, 4)) for label in "ijk"}}
    sizes |= {label: random_dim(rng, items, 0) for label in "LMN"}
    terms = ["b" + some(rng, "ijkLMN")[:4] for _ in range(rng.integers(1, 4))]
    terms += [some(rng, "ijk")] * int(rng.integers(2))
    terms[0] += terms[0][1:2] * (rng.random() < 0.2)
    arrays, trees = [], []
    for term in terms:
        shape = [
            1 if x in "ijk" and term.count(x) == 1 and rng.random() < 0.1 else sizes[x]
            for x in term
        ]
        if Dim in map(type, shape):
            a, tree = operand(rng, device, tuple(shape), FLOAT32)
        else:
            a = put(tree := rng.standard_normal(shape, FLOAT32), device)
        arrays.append(a)
        trees.append(tree if "b" in term else [tree] * items)
    kept = some(rng, sorted(set("".join(terms)) - {"b"}))
    inputs = ",".join(terms)
    on_item = f"{inputs}->{kept}".replace("b", "")
    expected = [np.einsum(on_item, *each, dtype=float) for each in zip(*trees, strict=True)]
    assert_tree(ragged.einsum(f"{inputs}->b{kept}", *arrays), expected, 100)
    if items and not set(kept) & set("LMN"):
        assert_tree(ragged.einsum(f"{inputs}->{kept}", *arrays), sum(expected), 100)


def test_nested_lists(device):
    rng, S, W = np.random.default_rng(0), Dim([2, 0, 3]), Dim([2, 0, 3, 1, 2], 1)
    x, y = (sample(rng, device, FLOAT32, (3, S, W, n)) for n in (2, 3))
    queries = sample(rng, device, FLOAT32, (3, Dim([1, 2, 2]), 2))
    grams = x.map(lambda a, b: a.T @ b, y)
    assert_tree(np.einsum("bswd,bswe->bsde", x.x, y.x), grams, 8)
    totals = [sum(each, np.zeros((2, 3))) for each in grams]
    assert_tree(np.einsum("bswd,bswe->bde", x.x, y.x), totals, 8)
    scores = [[a @ q.T for a in each] for each, q in zip(x.tree, queries.tree, strict=True)]
    assert_tree(np.einsum("bqd,bswd->bswq", queries.x, x.x), scores, 8)
    by_position = np.einsum("bswd,bswe->bw", x.x, y.x)
    assert ragged.allclose(by_position, (x.x.sum(3) * y.x.sum(3)).sum(1), atol=1e-5)
    with pytest.raises(ValueError, match="depend on different axes"):
        np.einsum("bswd,btwd->b", x.x, x.x)


def test_the_other_ways_to_write_subscripts(device):
    x, w = (
        ragged.from_lengths(put(np.arange(6.0).reshape(3, 2), device), [1, 2]),
        [[1.0, 2], [3, 4]],
    )
    expected = (x @ w).tolist()
    assert np.einsum("...i, ij", x, w).tolist() == expected
    assert np.einsum(x, [..., 0], w, [0, 1], [..., 1], optimize=True).tolist() == expected
    assert np.einsum("abc,cd", x, w, out=ragged.empty_like(x)).tolist() == expected
    assert np.einsum("bld->b", x, dtype=FLOAT32).dtype == FLOAT32


def test_a_dim_of_ones_broadcasts(device):
    for items in ([[1.0, 2.0], [3.0]], [[1.0, 2.0], [], [3.0]]):
        x = ragged.array(items)[..., None]
        assert np.vecdot(x[:, :1], x).tolist() == (x * x[:, :1]).sum(2).tolist()


def test_what_has_no_meaning_is_refused(device):
    x, y = ragged.ones((2, Dim([2, 3]), 4)), ragged.ones((2, Dim([3, 2]), 4))
    for message, call in [
        ("batches must have one label", lambda: np.einsum("ald,bmd->ab", x, y)),
        ("item 0 has length 3 in one and 2", lambda: np.einsum("bld,bld->d", x, y)),
        ("one is ragged and the other is not", lambda: np.einsum("bld,l->bd", x, [1, 2, 3])),
        ("3 is not 4", lambda: np.einsum("bld,d->bl", x, [1, 2, 3])),
        ("1 is not 2", lambda: np.einsum("bld,bmd->b", x, x[:1])),
        ("batch must stay the first axis", lambda: np.einsum("bld->lb", x)),
        ("do not fit an operand of 3 axes", lambda: np.einsum("ld->d", x)),
        ("once each", lambda: np.einsum("bld->bb", x)),
        ("needs a '...' too", lambda: np.einsum("...d->d", x)),
        ("cannot pair axis 2", lambda: np.vecdot(x, [1.0])),
        ("no side of a matrix", lambda: np.trace(x)),
        ("vectors of 3", lambda: np.cross(x, x)),
        ("no square matrices", lambda: np.linalg.matrix_power(x @ y.mT, 1)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "subscripts", ["bld,ble->bde", "bld,ble->de", "bld,bmd,bme->ble", "bhwd,bhwe->bde"]
)
def test_no_step_is_much_larger_than_the_operands(subscripts, on_the_cpu):
    dims = [Dim([4000, 1, 3000]), Dim([2, 1, 1])][: subscripts.index(",") - 2]
    operands = [ragged.ones((3, *dims, 32))] * (subscripts.count(",") + 1)
    np.einsum(subscripts, *operands)
    tracemalloc.start()
    np.einsum(subscripts, *operands)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * operands[0].nbytes


def test_halves_are_rounded_once(device):
    x = ragged.array([[300, 300], []], FLOAT16)
    y = ragged.array([[300, -299], []], FLOAT16)
    assert host(np.vecdot(x, y)).tolist() == [300, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_may_contract_to_a_scalar(dtype):
    x = ragged.from_lengths(np.arange(6).astype(dtype), [2, 4])
    v = x.values
    for result in ragged.vdot(x, x), ragged.dot(v, v), ragged.einsum("bl,bl->", x, x):
        assert (type(result), result) == (dtype, 55)
