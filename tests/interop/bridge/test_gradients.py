"""The gradients of the sweep through both bridges on a GPU, and under `jax.shard_map`."""

import numpy as np
import pytest

import ragged
from ragged import interop
from tests.interop.support import DIFFERENTIATED, calls_of, on_values, values_of

on_a_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


def expected_of(call, args, arrays, seed):
    """Weights for the results, which are 0 where one is not finite, and the gradients they give."""
    function = on_values(call, args, lambda a: a.dtype.kind == "f")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ragged._buffers.devices, "_default", "cpu")
        results, pullback = ragged.vjp(function, *arrays)
    rng = np.random.default_rng(seed)
    weights = tuple(
        (rng.standard_normal(a.shape) * np.isfinite(a)).astype(a.dtype) for a in results
    )
    return weights, pullback(weights)


def assert_near(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(interop.to_numpy(got), wanted, rtol=1e-6, atol=1e-9)


@on_a_gpu
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_torch_on_a_gpu(with_torch, name):
    import torch

    for call, args in calls_of(name):
        arrays = list(map(values_of, args))
        weights, expected = expected_of(call, args, arrays, 0)
        leaves = [with_torch.put(a).requires_grad_() for a in arrays]
        results = on_values(call, args, torch.is_floating_point)(*leaves)
        found = torch.autograd.grad(
            results, leaves, [with_torch.put(np.asarray(w)) for w in weights]
        )
        assert_near(found, expected)


@on_a_gpu
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_jax_on_a_gpu(with_jax, name):
    import jax

    for call, args in calls_of(name):
        arrays = list(map(values_of, args))
        weights, expected = expected_of(call, args, arrays, 0)
        function = on_values(call, args, lambda a: a.dtype.kind == "f")

        def gradients(arrays, weights, function=function):
            return jax.vjp(function, *arrays)[1](weights)

        with jax.enable_x64():
            theirs = jax.tree.map(lambda a: with_jax.put(np.asarray(a)), (arrays, weights))
            assert_near(traced_if_possible(jax.jit(gradients), gradients, *theirs), expected)


def traced_if_possible(traced, otherwise, *args):
    try:
        return traced(*args)
    except TypeError as error:
        assert "only sizes are known" in str(error)
        return otherwise(*args)


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_shard_map_with_sharded_and_replicated_operands(name):
    jax = pytest.importorskip("jax")
    mesh, spec = jax.sharding.Mesh(jax.devices("cpu")[:2], "d"), jax.sharding.PartitionSpec
    traced = 0
    for call, args in calls_of(name):
        function = on_values(call, args, lambda a: a.dtype.kind == "f")
        # Each operand is sharded in one turn and replicated in the other.
        for turn in (0, 1):
            is_sharded = [place % 2 == turn for place in range(len(args))]
            first = list(map(values_of, args))
            second = [a * 0.5 if on else a for a, on in zip(first, is_sharded, strict=True)]
            (w0, g0), (w1, g1) = (
                expected_of(call, args, first, 0),
                expected_of(call, args, second, 1),
            )

            def loss(arrays, weights, function=function, is_sharded=is_sharded):
                own = [a[0] if on else a for a, on in zip(arrays, is_sharded, strict=True)]
                pairs = zip(function(*own), weights, strict=True)
                terms = [jax.numpy.where(w[0] != 0, out * w[0], 0).sum() for out, w in pairs]
                return jax.lax.psum(sum(terms), "d")

            specs = [spec("d") if on else spec() for on in is_sharded], spec("d")
            step = jax.jit(
                jax.grad(jax.shard_map(loss, mesh=mesh, in_specs=specs, out_specs=spec()))
            )
            arrays, expected = (
                [
                    np.stack(pair) if on else join(*pair)
                    for *pair, on in zip(*both, is_sharded, strict=True)
                ]
                for both, join in [((first, second), lambda a, _: a), ((g0, g1), np.add)]
            )
            weights = [np.stack(pair) for pair in zip(w0, w1, strict=True)]
            with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
                found = traced_if_possible(step, lambda *_: None, arrays, weights)
            if found is not None:
                traced += 1
                assert_near([np.asarray(a) for a in found], expected)
    assert traced


@pytest.mark.parametrize("call", ["x * r", "x[..., None] @ r.values[:1, None]", "where", "bag"])
def test_a_constant_of_numpy_or_cupy_may_be_refilled(framework, call):
    def loss(values):
        x = ragged.from_lengths(values, [2, 1])
        r, total = ragged.ones(x.shape, "f4"), 0
        for number in (1, 2, 3):
            r[...] = number
            if call == "where":
                total = total + 3 * ragged.where(mask := r < 3, x, 0).sum()
                mask[...] = False
            elif call == "bag":
                total = total + ragged.embedding_bag(values, [[0, 1, 2]], weights=r.values).sum()
            else:
                total = total + eval(call).sum()
        return total

    values = framework.put(np.ones(3, "f4"))
    differentiate = pytest.importorskip("torch.func" if framework.name == "torch" else "jax").grad
    assert interop.to_numpy(differentiate(loss)(values)).tolist() == [6, 6, 6]
