"""`sparse=True` gives a table a sparse gradient, as torch's own option does."""

import itertools

import numpy as np
import pytest

import ragged
from ragged.interop import to_numpy, to_torch

torch = pytest.importorskip("torch")
F = torch.nn.functional
LENGTHS, IDS = [3, 0, 1, 4], [5, 2, 5, 7, 2, 7, 8, 3]


def inputs(ids=IDS):
    rng = np.random.default_rng(0)
    table, weights, grad = map(rng.standard_normal, [(10, 3), len(ids), (len(LENGTHS), 3)])
    return table, ragged.from_lengths(np.array(ids), LENGTHS), weights, grad


def expected_of(table, ids, weights, grad, mode, ignored):
    d_table, d_weights = np.zeros_like(table), np.zeros_like(weights)
    for bag, (start, stop) in enumerate(itertools.pairwise(ids.offsets)):
        kept = [at for at in range(start, stop) if ids.values[at] != ignored]
        for at in kept:
            if 0 <= (row := ids.values[at]) < len(table):
                term = grad[bag] / (len(kept) if mode == "mean" else 1)
                d_table[row] += weights[at] * term
                d_weights[at] = table[row] @ term
    return d_table, d_weights


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("seven", "options"),
    [(7, {}), (7, {"ignore_index": 7}), (-1, {"ignore_index": -1}), (10, {"check": False})],
)
def test_the_gradient_names_only_rows_in_use(with_torch, mode, is_weighted, seven, options):
    table, ids, weights, grad = inputs([seven if n == 7 else n for n in IDS])
    weights = weights if is_weighted else np.ones_like(weights)
    expected = expected_of(table, ids, weights, grad, mode, options.get("ignore_index"))
    table, ids, weights, grad = map(with_torch.put, (table, ids, weights, grad))
    leaves = [table.requires_grad_(), weights.requires_grad_()][: 1 + is_weighted]
    arguments = table, ids, mode, ids.with_values(weights) if is_weighted else None
    for _ in range(3):  # Repeated calls may take another way.
        out = ragged.embedding_bag(*arguments, **options, sparse=True)
        with with_torch.making_no_wait():
            d_table, *others = torch.autograd.grad(out, leaves, grad)
        assert d_table.is_sparse and d_table.device == table.device
        rows = d_table.coalesce().indices()[0].tolist()
        assert rows == np.flatnonzero(expected[0].any(1)).tolist()
        for found, wanted in zip([d_table.to_dense(), *others], expected, strict=False):
            np.testing.assert_allclose(to_numpy(found), wanted, rtol=1e-12)
    assert torch.equal(out, ragged.embedding_bag(*arguments, **options))


@pytest.mark.usefixtures("on_the_cpu")
class TestOnTheCpu:
    @pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD])
    def test_optimizers_step_as_with_torchs_own(self, optimizer):
        start, ids, _, _ = inputs()
        ids, options = to_torch(ids), {"mode": "mean", "sparse": True}
        calls = [
            lambda t, x: F.embedding_bag(x.values, t, x.offsets[:-1], padding_idx=3, **options),
            lambda t, x: ragged.embedding_bag(t, x, ignore_index=3, **options),
            lambda t, x: F.embedding_bag(x, t, padding_idx=3, **options),
        ]
        tables = [torch.tensor(start, requires_grad=True) for _ in calls]
        for call, table in zip(calls, tables, strict=True):
            steps = optimizer([table], lr=0.1)
            for shift in range(3):
                steps.zero_grad()
                for _ in range(2):
                    call(table, (ids + shift) % 10).square().sum().backward()
                steps.step()
            torch.testing.assert_close(table, tables[0])

    @pytest.mark.parametrize("mode", ["sum", "mean"])
    def test_the_short_cut_for_float32(self, mode):
        table, ids, weights, grad = inputs()
        expected, _ = expected_of(table, ids, np.ones_like(weights), grad, mode, None)
        table, grad = (torch.tensor(a.T.copy()).float().T for a in (table, grad))
        ids = to_torch(ids, copy=True)
        out = ragged.embedding_bag(table.requires_grad_(), ids, mode, sparse=True)
        assert "SparseBags" in out.grad_fn.name()
        assert torch.equal(out, ragged.embedding_bag(table, ids, mode))
        for stray in (-1, 10):
            ids.values[0] = stray
            with pytest.raises(IndexError, match="out of range"):
                ragged.embedding_bag(table, ids, mode, sparse=True)
        for count in (1, 2):
            out.backward(grad, retain_graph=True)
            assert table.grad.is_sparse
            np.testing.assert_allclose(table.grad.to_dense(), count * expected, rtol=1e-5)

    @pytest.mark.parametrize("mode", ["sum", "mean"])
    @pytest.mark.parametrize(
        ("features", "longest", "dtype"),
        [(1, 9, "int32"), (21, 5000, "int64"), (48, 300, "int32"), (512, 5000, "int64")],
    )
    def test_the_short_cut_at_any_size(self, mode, features, longest, dtype):
        """The last gradient is large enough to be streamed, and its bags are shared by threads."""
        rng, lengths = np.random.default_rng(0), [0, 70, longest, 0, 1, 17, 0]
        given = rng.integers(50, size=2 * sum(lengths)).astype(dtype)[::2]
        ids = ragged.from_lengths(torch.from_numpy(given), lengths)
        table = torch.tensor(rng.random((50, features), "f"), requires_grad=True)
        grad = torch.tensor(rng.random((len(lengths), features), "f"))
        out = ragged.embedding_bag(table, ids, mode, sparse=True)
        assert "SparseBags" in out.grad_fn.name()
        assert torch.equal(out, ragged.embedding_bag(table, ids, mode))
        divisors = np.maximum(lengths, 1)[:, None] if mode == "mean" else 1
        expected = np.repeat(grad.double().numpy() / divisors, lengths, axis=0)
        for create_graph in (False, True):
            (found,) = torch.autograd.grad(out, table, grad, True, create_graph)
            assert found._indices().tolist() == [given.tolist()]
            np.testing.assert_allclose(found._values(), expected, rtol=1e-7)
        for place in (0, -1):
            given[place] = 50
            with pytest.raises(IndexError, match="out of range"):
                ragged.embedding_bag(table, ids, mode, sparse=True)
            given[place] = 0

    def test_the_short_cut_takes_gradients_that_are_not_in_memory(self):
        table, ids = torch.ones(10, 3, requires_grad=True), to_torch(inputs()[1])
        out = ragged.embedding_bag(table, ids, sparse=True)
        assert not torch.autograd.grad(out.sgn().sum(), table, retain_graph=True)[0]._values().any()
        negated = torch.complex(out, out).detach().conj().imag
        (found,) = torch.autograd.grad(out, table, negated, retain_graph=True)
        assert found._values()[:, 0].tolist() == (-np.repeat(LENGTHS, LENGTHS)).tolist()
        torch._dynamo.reset()
        torch.compile(lambda loss: loss.backward(), backend="aot_eager")(out.sum())
        assert table.grad.to_dense()[:, 0].tolist() == np.bincount(IDS, minlength=10).tolist()

    def test_forward_mode_and_checkpointing(self):
        from torch.autograd import forward_ad
        from torch.utils.checkpoint import checkpoint

        table, ids = torch.ones(10, 3, requires_grad=True), to_torch(inputs()[1])

        def bags(table):
            return ragged.embedding_bag(table, ids, sparse=True)

        with forward_ad.dual_level():
            out = bags(forward_ad.make_dual(table.detach(), torch.ones(10, 3)))
            assert forward_ad.unpack_dual(out).tangent[:, 0].tolist() == LENGTHS
        checkpoint(bags, table, use_reentrant=False).sum().backward()
        assert table.grad.to_dense()[:, 0].tolist() == np.bincount(IDS, minlength=10).tolist()

    def test_embedding_of_ragged_ids(self):
        table = torch.ones(10, 3, requires_grad=True)
        F.embedding(to_torch(inputs()[1]), table, sparse=True).sum().backward()
        assert table.grad.is_sparse
        assert table.grad.to_dense()[:, 0].tolist() == np.bincount(IDS, minlength=10).tolist()

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
    def test_dense_nested_and_no_ids(self, dtype):
        dense = torch.tensor([[1, 2], [2, 2]])
        nested, empty = to_torch(ragged.array([[[1, 2], []], [[2, 2]]])), dense[:, :0]
        for ids in (dense, dense.int(), nested, empty):
            table = torch.ones(3, 2, dtype=dtype, requires_grad=True)
            ragged.embedding_bag(table, ids, "mean", sparse=True).sum().backward()
            expected = [0, 0, 0] if ids is empty else [0, 0.5, 1.5]
            assert table.grad.dtype == dtype and table.grad.to_dense()[:, 0].tolist() == expected

    def test_the_gradient_shares_no_memory_with_the_ids(self):
        table, ids = torch.ones(3, 2, requires_grad=True), torch.tensor([[1, 2]])
        ragged.embedding_bag(table, ids, sparse=True).sum().backward()
        ids.zero_()
        assert table.grad.to_dense()[:, 0].tolist() == [0, 1, 1]

    def test_compiling_breaks_the_graph(self):
        table, ids = torch.ones(10, 3, requires_grad=True), to_torch(inputs()[1])

        def loss(table, ids):
            return ragged.embedding_bag(table, ids, sparse=True).sum()

        torch._dynamo.reset()
        with pytest.raises(Exception, match="sparse=True needs"):
            torch.compile(loss, backend="aot_eager", fullgraph=True)(table, ids)
        torch._dynamo.reset()
        torch.compile(loss, backend="aot_eager")(table, ids).backward()
        assert table.grad.is_sparse
        assert table.grad.to_dense()[:, 0].tolist() == np.bincount(IDS, minlength=10).tolist()

    def test_refusals(self):
        table, ids = np.ones((3, 2)), [[0, 1]]

        def loss(table, mode="sum"):
            return ragged.embedding_bag(table, ids, mode, sparse=True).sum()

        tensor = torch.tensor(table, requires_grad=True)
        for call, a in ((loss, table), (ragged.grad(loss), table), (torch.func.grad(loss), tensor)):
            with pytest.raises(TypeError, match="sparse=True needs a table that is a torch tensor"):
                call(a)
        with pytest.raises(ValueError, match="no sparse gradient"):
            loss(tensor, "max")
        with pytest.raises(ValueError, match="two axes"):
            loss(tensor[0])
        with pytest.raises(TypeError, match="autograd"):
            ragged.backward.embedding_bag(table[:1], table, ids, sparse=True)


def test_jax_is_refused(with_jax):
    with pytest.raises(TypeError, match="torch tensor"):
        ragged.embedding_bag(with_jax.put(np.ones((3, 2), "f")), [[0, 1]], sparse=True)
