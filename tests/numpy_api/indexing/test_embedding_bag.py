"""`embedding_bag`: its modes, weights, negative ids and `ignore_index`."""

import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.support import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_close,
    host,
    pack,
    put,
    random_values,
    refused,
)
from tests.support.shapes import assert_tree, map_leaves, sample, seeded

MODES = pytest.mark.parametrize("mode", ["sum", "mean", "max"])


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_negative_id_is_out_of_range(device, dtype):
    table = put(np.ones((300, 1), FLOAT32), device)  # More rows than an int8 has values.
    index = ragged.array([[0], [1, -1]], dtype)
    for ignored in (None, -2, 0, 2**40):
        with pytest.raises(IndexError, match=r"index -1 in item 1 .* 300 rows.* ignore_index"):
            ragged.embedding_bag(table, index, ignore_index=ignored)
    with pytest.raises(IndexError, match="index -1 in item 1"):
        ragged.backward.embedding_bag(table[:2], table, index)
    assert ragged.embedding_bag(table[:0], [[-1]], ignore_index=-1).tolist() == [[0]]
    with pytest.raises(ValueError, match="must fit in int64"):
        ragged.embedding_bag(table, index, ignore_index=2**63)


def derivatives(table, index, mode, weights, grad, **options):
    """The result, the gradients and a tangent, where the parameters are their own tangents."""

    def call(table, weights=None):
        return ragged.embedding_bag(table, index, mode, weights, **options)

    given = (table,) if weights is None else (table, weights)
    out, pullback = ragged.vjp(call, *given)
    return out, pullback(grad), ragged.jvp(call, given, given)[1]


@MODES
def test_an_unchecked_negative_id_is_a_row_of_zeros(device, mode):
    table, grad = put(np.array([[1], [9]], FLOAT32), device), put(np.ones((1, 1), FLOAT32), device)
    weights = None if mode == "max" else put(np.ones((1, 2), FLOAT32), device)
    out, grads, tangent = derivatives(table, [[0, -1]], mode, weights, grad, check=False)
    share = 0.5 if mode == "mean" else 1
    assert (out.tolist(), tangent.tolist()) == ([[share]], [[share * len(grads)]])
    assert [a.tolist() for a in grads] == [[[share], [0]], [[share, 0]]][: len(grads)]


@MODES
@pytest.mark.parametrize(("ignored", "dtype"), [(-1, FLOAT32), (0, FLOAT16)], ids=str)
def test_ignored_ids_are_left_out(device, mode, ignored, dtype):
    rng = np.random.default_rng(0)
    lengths = [3, 0, 2, 5000, 7, 1]
    ids = np.where(rng.random(sum(lengths)) < 0.4, ignored, rng.integers(1, 6, sum(lengths)))
    ids[3:5] = ids[-1] = ignored
    table = -abs(random_values(rng, (7, 3), dtype))  # A row of zeros would be the maximum.
    table[ignored] = np.nan
    scales = np.where(ids == ignored, np.nan, random_values(rng, len(ids), dtype)).astype(dtype)
    grad = random_values(rng, (len(lengths), 3), dtype)
    (index, bags), (weights, factors) = pack(ids, lengths, device), pack(scales, lengths, device)
    given = put(table, device), index, mode, None if mode == "max" else weights
    out, grads, tangent = derivatives(*given, put(grad, device), ignore_index=ignored)
    twins = ragged.backward.embedding_bag(put(grad, device), *given, ignore_index=ignored)

    expected, d_table, d_weights = np.zeros(grad.shape), np.zeros(table.shape), []
    for b, (bag, factor) in enumerate(zip(bags, factors, strict=True)):
        kept = bag != ignored
        rows, share = table[bag[kept]].astype(float), 1 / max(kept.sum() * (mode == "mean"), 1)
        slopes = share * factor[kept, None].astype(float)
        if mode == "max":
            wins = rows == rows.max(0, initial=-np.inf)
            slopes = wins / np.maximum(wins.sum(0), 1)
        expected[b] = (slopes * rows).sum(0)
        np.add.at(d_table, bag[kept], slopes * grad[b])
        d_weights.append(np.where(kept, share * table[bag].astype(float) @ grad[b], 0))
    scale = 50 if mode == "sum" else 1
    assert_close(out, expected, scale)
    assert_close(tangent, expected * len(grads), scale)
    for found in (grads, twins):
        assert_close(found[0], d_table, scale)
        assert not host(found[0])[ignored].any()
        if mode != "max":
            assert_close(found[1].values, np.concatenate(d_weights))


@pytest.mark.simulator
def test_only_the_check_of_ignored_ids_waits():
    table, index = put(np.ones((2, 3), FLOAT32), "cuda"), put([[0, -1], [1, 1]], "cuda")
    for check in (False, True):
        with gpusim.measure() as counts:
            ragged.embedding_bag(table, index, "mean", ignore_index=-1, check=check)
        assert counts.waits == check


@pytest.mark.not_quick
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.usefixtures("on_the_cpu")
def test_compiled_bags_check_and_ignore_ids(library):
    framework = pytest.importorskip(library)

    def loss(table, ids, offsets):
        index = ragged.from_offsets(ids, offsets)
        return ragged.embedding_bag(table, index, "mean", ignore_index=-100).sum()

    if library == "jax":
        compiled = framework.jit(framework.value_and_grad(loss))
    else:
        graph = framework.compile(loss, fullgraph=True, backend="aot_eager")

        def compiled(*given):
            table, *others = map(framework.tensor, given)
            value = graph(table.requires_grad_(), *others)
            return value.detach(), framework.autograd.grad(value, table)[0]

    table, offsets = np.array([[1], [2], [4]], FLOAT32), np.array([0, 3, 4])
    value, grad = compiled(table, np.array([0, -100, 1, -100]), offsets)
    assert (float(value), grad.tolist()) == (1.5, [[0.5], [0.5], [0]])
    with pytest.raises(Exception, match="index -1 is out of range"):
        float(compiled(table, np.array([0, -1, 1, 1]), offsets)[0])


@seeded(120)
def test_embedding_bag(rng, device):
    dtype, mode = [FLOAT16, FLOAT32, FLOAT64][rng.integers(3)], rng.choice(["sum", "mean", "max"])
    table = random_values(rng, (6, *[(), (5,), (2, 4)][rng.integers(3)]), dtype)
    index = sample(rng, device, fill=lambda n: rng.integers(0, 6, n))
    weighted = mode != "max" and rng.random() < 0.5
    weights = sample(rng, device, dtype, index.x.shape)
    result = ragged.embedding_bag(
        put(table, device), index.x, mode, weights.x if weighted else None
    )

    def bags(places, scales):
        rows = table.astype(float)[places]
        rows *= scales.reshape(scales.shape + (1,) * (table.ndim - 1)) if weighted else 1
        last = places.ndim - 1
        return getattr(rows, mode if places.shape[-1] else "sum")(last)

    assert result.dtype == dtype
    assert result.shape[: index.x.ndim - 1] == index.x.shape[:-1]
    assert_tree(result, map_leaves(bags, index.tree, weights.tree), 4)


def test_bag_forms_and_faults(device):
    table, index = put(np.array([[1.0], [2.0], [4.0]]), device), ragged.array([[0, 2], [], [1, 3]])
    assert ragged.embedding_bag(table, index, check=False).tolist() == [[5], [0], [2]]
    assert ragged.embedding_bag(table, [[0, 1], [2, 2]], weights=[1, 10]).tolist() == [[21], [44]]
    with pytest.raises(IndexError, match="index 3 in item 2"):
        ragged.embedding_bag(table, index)
    for message, options in [("no weights", ("max", 1)), ("mode must be", ("min",))]:
        with refused(ValueError, message):
            ragged.embedding_bag(table, index, *options)
