"""What eager code checks, a compiled graph checks too: on a GPU, with no wait."""

import numpy as np
import pytest

import ragged
from ragged import interop, nn
from ragged._primitives import valid_offsets


def rows(lengths, *features):
    values = np.arange(sum(lengths) * np.prod(features, dtype=int), dtype="f4")
    return ragged.from_lengths(values.reshape(-1, *features), lengths)


@pytest.fixture
def checks(monkeypatch):
    """For each check of offsets that runs, whether it compares two."""
    seen, forward = [], type(valid_offsets).forward

    def record(self, kernels, offsets, twin, out, **options):
        seen.append(twin is not None)
        forward(self, kernels, offsets, twin, out, **options)

    monkeypatch.setattr(type(valid_offsets), "forward", record)
    return seen


OF_TWO = {
    "add": lambda x, y: x + y,
    "values alone": lambda x, y: (x * y).values.sum(),
    "where": lambda x, y: ragged.where(x > 2, x, y),
    "reshape": lambda x, y: x.reshape(2, y.shape[1], 8),
    "broadcast_to": lambda x, y: ragged.broadcast_to(x[:, :, :1], y.shape),
    "concatenate": lambda x, y: ragged.concatenate([x, y], 2),
    "matmul": lambda x, y: ragged.matmul(x.transpose(0, 2, 3, 1), y.swapaxes(1, 2)),
    "keys and values": lambda x, y: ragged.attention(x, x, y),
    "mask": lambda x, y: ragged.attention(x, x, x, mask=y[:, None, None, :, 0, 0] >= 0),
    "neighborhood": lambda x, y: ragged.neighborhood_attention(x, y, y, 3),
    "targets": lambda x, y: nn.cross_entropy(x, (y[..., 0] < 0).astype("int32")),
    "weights": lambda x, y: ragged.embedding_bag(x.values, x.positions(), weights=y[:, :, 0, 0]),
    "positions": lambda x, y: nn.rotary(x, y.positions()),
}


@pytest.mark.parametrize("name", OF_TWO)
def test_ragged_axes_that_must_match_are_compared(framework, name, checks):
    x, other = rows([2, 1], 2, 4), rows([1, 2], 2, 4)
    compiled, expected = framework.compile(OF_TWO[name]), OF_TWO[name](x, x)
    theirs, twin = framework.put(x), framework.put(rows([2, 1], 2, 4))
    with framework.making_no_wait():
        found = framework.finish(compiled(theirs, twin))
    assert ragged.allclose(interop.to_numpy(found), expected) and any(checks)
    with framework.fails("must match have different lengths"):
        framework.finish(compiled(theirs, framework.put(other)))


def test_a_graph_for_shared_offsets_is_not_used_for_others(framework):
    x, other = (framework.put(rows(lengths, 2, 4)) for lengths in ([2, 1], [1, 2]))
    for name in ("add", "reshape"):
        compiled = framework.compile(OF_TWO[name])
        framework.finish(compiled(x, x * 2))
        with framework.fails("different lengths"):
            framework.finish(compiled(x, other))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_inductor_keeps_the_comparison(with_torch):
    import torch

    torch._dynamo.reset()
    x, y = (with_torch.put(rows(lengths)) for lengths in ([2, 1], [1, 2]))
    with with_torch.fails("different lengths"):
        torch.compile(OF_TWO["add"], fullgraph=True)(x, y)


def test_queries_and_keys_may_differ(framework):
    q, k = rows([2, 1], 2, 4) / 9, rows([1, 2], 2, 4) / 9
    found = framework.compile(lambda q, k: ragged.attention(q, k, k))(*map(framework.put, (q, k)))
    assert ragged.allclose(interop.to_numpy(found), ragged.attention(q, k, k))


def test_shared_offsets_are_checked_once_and_never_compared(framework, checks):
    def chain(x):
        y = ragged.softmax(x, 1) + x
        return (y.cumsum(1) * x.reshape(2, y.shape[1], 2, 4)).sum(1)

    def made_twice(values, offsets):
        return (ragged.from_offsets(values, offsets) * ragged.from_offsets(-values, offsets)).sum(1)

    x = framework.put(rows([2, 1], 2, 4))
    for function, args in [(chain, [x]), (made_twice, [x.values, x.offsets])]:
        checks.clear()
        framework.finish(framework.compile(function)(*args))
        assert checks == [False]


@pytest.mark.parametrize("call", [ragged.sum, ragged.sort, ragged.softmax])
def test_traced_offsets_are_checked(framework, call):
    compiled = framework.compile(lambda v, offsets: call(ragged.from_offsets(v, offsets), 1))
    values = framework.put(np.ones((3, 2), "f4"))
    for wrong in ([0, 2, 900], [0, 1, 2], [-1, 1, 3], [0, 4, 3]):
        with framework.fails("must rise from 0 to the"):
            framework.finish(compiled(values, framework.put(np.array(wrong))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ids, t: ragged.take(t, ids), r"index \S+ is out of range for a table"),
        (lambda ids, t: ragged.embedding_bag(t, ids), r"index \S+ is out of range"),
        (lambda ids, t: ragged.take_along_axis(ids, ids - 1, 1), "out of range for axis 1"),
        (lambda ids, t: nn.cross_entropy(ids[..., None] * t[None], ids), r"target \S+ is out"),
        (lambda ids, t: ids.to_padded(shape=(2, 1)), "is longer than"),
        (lambda ids, t: ids.padding_mask(shape=(2, 1)), "is longer than"),
        (lambda ids, t: ragged.from_padded(t[:2, None], ids.lengths, total=3), "is longer than"),
        (lambda ids, t: ragged.from_lengths(t, ids.lengths).sum(1), "must rise"),
    ],
)
def test_indices_and_widths_are_checked(framework, call, message):
    ids = framework.put(ragged.from_lengths(np.array([0, 1, 9]), [1, 2]))
    with framework.fails(message):
        framework.finish(framework.compile(call)(ids, framework.put(np.ones(9, "f4"))))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "u8"])
def test_indices_of_any_dtype_are_checked(with_jax, dtype):
    import jax

    with jax.enable_x64():
        take, table = with_jax.compile(ragged.take), with_jax.put(np.arange(3.0))
        assert take(table, with_jax.put(np.array([0, 2], dtype))).tolist() == [0, 2]
        with with_jax.fails("out of range"):
            with_jax.finish(take(table, with_jax.put(np.array([np.iinfo(dtype).max], dtype))))


def test_checks_can_be_dropped(framework):
    def unchecked(ids, table):
        return ragged.take(table, ids, check=False).to_padded(-1, shape=(2, 2), truncate=True)

    ids = framework.put(ragged.from_lengths(np.array([9, 1, 900, 2]), [1, 3]))
    found = framework.compile(unchecked)(ids, framework.put(np.ones(9, "f4")))
    assert interop.to_numpy(found).tolist() == [[0, -1], [1, 0]]


def test_an_eager_call_on_a_compiled_result_makes_no_wait(framework):
    x = framework.put(rows([3, 1], 2))
    compiled = framework.compile(lambda x: x.cumsum(1))
    framework.finish(compiled(x))
    with framework.making_no_wait():
        y = compiled(x)
        sums = framework.finish((y + y.cumsum(1)).sum(1))
    assert interop.to_numpy(sums).tolist() == [[18, 34], [12, 14]]
    if framework.name == "torch":
        assert y.shape[1] is x.shape[1]
    assert np.shape(compiled(x)) == x.shape
    assert (y - x)[:, 1:].lengths.tolist() == [2, 0]
    with pytest.raises(ValueError, match="item 0 has length 3 in one and 1 in the other"):
        compiled(x) + framework.put(rows([1, 3], 2))
    with pytest.raises(ValueError, match="item 0 has length 3, more than the padded 2"):
        compiled(x).to_padded(shape=(2, 2, 2))


def test_a_sum_that_jax_cannot_hold_fails(with_jax):
    x = with_jax.put(ragged.from_lengths(np.full(2, 2**30, "i4"), [2]))
    with with_jax.fails("does not fit in int32"):
        with_jax.finish(with_jax.compile(lambda x: x.sum(1))(x))


def test_shapes_are_not_called_equal_on_a_guess(with_jax):
    x = with_jax.put(rows([2, 1]))
    assert with_jax.compile(lambda x: (x * 2).cumsum(1).shape == x.shape)(x)
    assert not with_jax.compile(lambda x, y: x.shape == y.shape)(x, with_jax.put(rows([2, 2])))
    with pytest.raises(TypeError, match="only sizes are known"):
        with_jax.compile(lambda x, y: x.shape == y.shape)(x, with_jax.put(rows([1, 2])))


def test_traced_lengths_are_compared_with_known_ones(with_jax):
    import jax

    known = with_jax.put(rows([2, 1]))
    step = with_jax.compile(jax.grad(lambda v, x: (x.with_values(v) + known).values.sum()))
    assert step(known.values, known).tolist() == [1, 1, 1]
    with with_jax.fails("different lengths"):
        with_jax.finish(step(known.values, with_jax.put(rows([1, 2]))))


@pytest.mark.parametrize(
    "call", [lambda x, i: ragged.take_along_axis(x, i, 1), lambda x, i: x.sum((1, 2))]
)
def test_elements_that_jax_cannot_number_are_refused(call):
    jax = pytest.importorskip("jax")

    def function(values, index, lengths):
        return call(*(ragged.from_lengths(a, lengths) for a in (values, index)))

    shapes = [jax.ShapeDtypeStruct((30_000, 150_000), dtype) for dtype in ("f2", "i1")]
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        jax.eval_shape(function, *shapes, np.array([30_000]))
