"""JAX with two devices: where results lie, and what they vary over."""

import numpy as np
import pytest

import ragged

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def mesh():
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax.sharding.Mesh(jax.devices("cpu")[:2], "d")


def test_results_stay_on_the_second_device(mesh):
    second, dim = mesh.devices[1], ragged.Dim([2, 1])
    first = ragged.from_lengths(jnp.ones(3), dim)
    x = ragged.from_lengths(jax.device_put(np.ones(3, "f4"), second), dim)
    centred = x * np.sqrt(4) - x.mean(1, keepdims=True)
    gradient = jax.grad(lambda v: ragged.softmax(x.with_values(v), 1).max(1).sum())(x.values)
    for result in (
        x.sum(1), x.lengths, x.offsets, x.positions().values, x.padding_mask(), gradient,
        ragged.zeros_like(x).values, jax.jit(lambda x: x.sum(1))(centred),
    ):  # fmt: skip
        assert (result + 1).devices() == {second}
    assert first.offsets.devices() == {mesh.devices[0]}
    assert centred.tolist() == [[1, 1], [1]]


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_a_replicated_table_gets_the_gradients_of_all_devices(mesh, transform, check_vma):
    def loss(table, ids, lengths):
        return jax.lax.psum(ragged.take(table, ragged.from_lengths(ids, lengths)).sum(1).sum(), "d")

    specs = {"in_specs": (P(), P("d"), P("d")), "out_specs": P(), "check_vma": check_vma}
    step = transform(jax.grad(jax.shard_map(loss, mesh=mesh, **specs)))
    assert step(jnp.ones(4), jnp.arange(4), jnp.array([2, 0, 1, 1])).tolist() == [1, 1, 1, 1]


def test_sharded_heads_go_through_scan_and_grad(mesh):
    def ours(x):
        q = ragged.from_lengths(x, [5])
        return ragged.attention(q, q, q, causal=True).values

    def gradient(attend):
        def loss(x):
            y, _ = jax.lax.scan(lambda x, _: (attend(x), None), x, length=2)
            return jax.lax.psum((y * x).sum(), "d")

        return jax.jit(
            jax.grad(jax.shard_map(loss, mesh=mesh, in_specs=P(None, "d"), out_specs=P()))
        )

    x = jax.random.normal(jax.random.key(0), (5, 2, 8))
    expected = gradient(lambda x: jax.nn.dot_product_attention(x, x, x, is_causal=True))(x)
    np.testing.assert_allclose(gradient(ours)(x), expected, rtol=1e-4, atol=1e-5)


def test_offsets_that_shard_map_has_cut_in_two_are_refused(mesh):
    x = ragged.from_lengths(jnp.ones(4), [1, 2, 1])
    sums = jax.jit(jax.shard_map(lambda x: x.sum(1), mesh=mesh, in_specs=P("d"), out_specs=P("d")))
    with pytest.raises(Exception, match="must rise from 0"):
        sums(x).block_until_ready()


def test_jit_over_sharded_values(mesh):
    values = jax.device_put(jnp.arange(4.0), jax.sharding.NamedSharding(mesh, P("d")))
    sums = jax.jit(lambda v, a, b: (ragged.from_lengths(v, a) + ragged.from_lengths(v, b)).sum(1))
    assert sums(values, jnp.array([1, 3]), jnp.array([1, 3])).tolist() == [0, 12]


def test_no_tracer_outlives_its_trace():
    def function(x):
        inner, _ = jax.lax.scan(lambda total, _: (total + x.sum(1), None), jnp.zeros(2), length=2)
        return inner + x.sum(1)

    with jax.checking_leaks(), jax.default_device(jax.devices("cpu")[0]):
        assert jax.jit(function)(ragged.from_lengths(jnp.ones(3), [2, 1])).tolist() == [6, 3]


def test_gradients_on_an_explicit_mesh():
    def loss(values):
        return (ragged.from_lengths(values, [1, 3]).sum(1) * jnp.array([2.0, 5.0])).sum()

    explicit = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((2,), ("d",), explicit, devices=jax.devices("cpu")[:2])):
        values = jax.sharding.reshard(jnp.ones(4), P("d"))
        assert jax.jit(jax.grad(loss))(values).tolist() == [2, 5, 5, 5]
