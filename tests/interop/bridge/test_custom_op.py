"""`custom_op` under torch and JAX, eager and compiled."""

import functools
import gc
import weakref

import numpy as np
import pytest

import ragged
from ragged import interop
from tests.interop.support import assert_all_near, values_of
from tests.support import address, own_kernels

eager_and_compiled = pytest.mark.parametrize(
    "is_compiled", [False, True], ids=["eager", "compiled"]
)
on_one_device = pytest.mark.parametrize("device", ["cpu"], indirect=True)


def example(framework, lengths=(2, 0, 1)):
    return framework.put(ragged.from_lengths(np.arange(1, sum(lengths) + 1, dtype="f4"), lengths))


def with_gradients(framework, function, is_compiled):
    """`step(grad, *arrays)`, which gives the result and a gradient for each array."""
    if framework.name == "jax":
        import jax

        def step(grad, *arrays):
            out, pullback = jax.vjp(function, *arrays)
            return values_of(out), *map(values_of, pullback(grad))

        return jax.jit(step) if is_compiled else step
    import torch

    compiled = framework.compile(function) if is_compiled else function

    def step(grad, *arrays):
        leaves = [values_of(a).requires_grad_() for a in arrays]
        out = values_of(compiled(*arrays))
        return out.detach(), *torch.autograd.grad(out, leaves, values_of(grad))

    return step


@eager_and_compiled
def test_the_manuals_convolution(framework, is_compiled):
    conv = own_kernels.program().causal_conv
    step = with_gradients(framework, lambda x, w: conv(x, w).values, is_compiled)
    for lengths in ([5, 0, 1, 3], [1, 2, 6, 0], [2, 2, 0, 7]):
        given = own_kernels.arguments(lengths)
        x, w, grad = map(framework.put, given[:3])
        with framework.making_no_wait() as counts:
            found = framework.finish(step(grad.values, x, w))
        assert_all_near(found, own_kernels.expected(*given)[:3])
        if framework.is_pretended and (is_compiled or framework.name == "torch"):
            assert counts.streams == {(0, framework.stream.ptr)}


def test_the_manuals_convolution_in_forward_mode(framework):
    conv, given = own_kernels.program().causal_conv, own_kernels.arguments([5, 0, 1, 3])
    x, w, _, dx, dw = map(framework.put, given)

    def function(values, w):
        return conv(x.with_values(values), w).values

    if framework.name == "jax":
        import jax

        def tangent(*arrays):
            return jax.jvp(function, arrays[:2], arrays[2:])[1]

        found = [each(x.values, w, dx.values, dw) for each in (tangent, jax.jit(tangent))]
    else:
        import torch
        from torch.autograd import forward_ad

        with forward_ad.dual_level():
            out = function(forward_ad.make_dual(x.values, dx.values), forward_ad.make_dual(w, dw))
            found = [forward_ad.unpack_dual(out).tangent]
        found.append(torch.func.jvp(function, (x.values, w), (dx.values, dw))[1])
    assert_all_near(found, own_kernels.expected(*given)[3:] * 2)


@eager_and_compiled
def test_results_of_every_kind(framework, is_compiled):
    def forward(x, ids, nothing, y, *, scales, mode):
        assert (mode, nothing) == ({"name": "sum"}, None)
        return x * y * scales[0], ids + ids, x.sum(axis=1), y

    def vjp(grad, x, ids, nothing, y, *, result, scales, mode):
        assert grad[1] is None and result[1].shape[1] is ids.shape[1]
        # The lengths of x and y are equal, but a compiler has them as two arrays.
        return grad[0] * y * scales[0] + grad[2][:, None], None, None, grad[0] * x * scales[0]

    def like(x, ids, nothing, y, **options):
        return x, ids, np.empty(len(x), x.dtype), y

    op = ragged.custom_op(forward, vjp=vjp, like=like)
    ids = framework.put(ragged.array([[1], [2, 3, 4]], np.int32, device="cpu"))

    def function(x, y):
        scaled, doubled, sums, _ = op(x, ids, None, y, scales=[2.0], mode={"name": "sum"})
        return scaled.sum(axis=1) + sums + (doubled + ids).values[0]

    step = with_gradients(framework, function, is_compiled)
    arguments = framework.put(np.ones(3, "f4")), example(framework), example(framework)
    with framework.making_no_wait():
        found = framework.finish(step(*arguments))
    assert_all_near(found, np.array([[16, 3, 24], [3, 5, 7], [2, 4, 6]]))


@eager_and_compiled
def test_a_rule_gets_a_real_array_in_the_callers_memory(framework, is_compiled):
    seen = []

    def forward(x):
        seen.extend([address(x.values), x.offsets.tolist(), x.max_length, x.tolist()])
        return x

    op, x = ragged.custom_op(forward), example(framework)
    out = framework.finish((framework.compile(op) if is_compiled else op)(x))
    assert seen[1:] == [[0, 2, 2, 3], 2, [[1, 2], [], [3]]] and out.tolist() == x.tolist()
    plain = interop.to_numpy if framework.device == "cpu" else interop.to_cupy
    if not (framework.is_pretended and framework.name == "jax"):  # It lends at a new address.
        assert seen[0] == address(plain(x).values) != address(plain(out).values)


@on_one_device
def test_compilers_tell_ops_of_one_name_apart_and_keep_their_options(framework):
    x = example(framework)
    compiled = framework.compile(lambda op, x: op(x)) if framework.name == "torch" else None
    for factor in (2, 3):
        op = ragged.custom_op(lambda x, factor=factor: x * factor)
        out = compiled(op, x) if compiled else framework.compile(op)(x)
        assert out.values.tolist() == [factor, 2 * factor, 3 * factor]
    op = ragged.custom_op(lambda x, rows: x * float(x.values[rows].sum()))
    for stop, total in [(1, 1), (2, 3)]:  # A slice is no plain data, so it goes as a Handle.
        compiled = framework.compile(lambda x, stop=stop: op(x, rows=slice(stop)))
        compiled(x), gc.collect()
        assert compiled(x).values.tolist()[0] == total


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.cuda
def test_jaxs_cache_of_eager_calls_tells_ops_and_options_apart(with_jax):
    x, ops = example(with_jax), [ragged.custom_op(lambda x, f, n=n: f(x) * n) for n in (1, 2)]
    found = [op(x, f=f).values.tolist()[0] for op in ops for f in (lambda x: x, lambda x: -x)]
    assert found == [1, -1, 2, -2]


@on_one_device
@eager_and_compiled
def test_errors_reach_the_caller(framework, is_compiled):
    def broken(x):
        raise KeyError("the kernel's own error")

    x = example(framework)
    other_lengths = lambda g, x, result: ragged.from_lengths(g.values, [1, 1, 1])  # noqa: E731
    for op, message in [
        (ragged.custom_op(broken), "the kernel's own error"),
        (ragged.custom_op(lambda x: x[..., None]), "the forward of <lambda> returned must have"),
        (ragged.custom_op(lambda x: x), "<lambda> has no vjp rule"),
        (ragged.custom_op(lambda x: x, vjp=other_lengths), "for argument 0 must have shape"),
    ]:
        step = with_gradients(framework, lambda x, op=op: op(x).values, is_compiled)
        with pytest.raises(Exception, match=message):
            framework.finish(step(x.values, x))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.cuda
def test_a_graph_checks_lengths_on_the_gpu(framework):
    op = ragged.custom_op(lambda x, y: y)
    x, y = example(framework), example(framework, [1, 1, 1])
    with framework.fails("lengths"):
        framework.finish(framework.compile(op)(x, y)).tolist()


@on_one_device
def test_a_complex_result_loses_no_gradient_in_silence(framework):
    op = ragged.custom_op(lambda x: x * 1j, like=lambda x: x.astype("complex64"))
    x = example(framework)
    assert op(x).values.tolist() == [1j, 2j, 3j]
    with pytest.raises(NotImplementedError, match="complex"):
        with_gradients(framework, lambda x: op(x).values.imag, False)(x.values, x)


@on_one_device
@pytest.mark.parametrize(
    ("forward", "like"),
    [
        (lambda x: x.astype("uint64"), lambda x: x.astype("uint64")),
        (lambda x: x.sum(axis=1), lambda x: np.empty((len(x), 2), x.dtype)),
        (
            lambda x: ragged.concatenate([x, x], axis=2),
            lambda x: ragged.broadcast_to(x[..., :1], (*x.shape[:-1], 4)),
        ),
    ],
)
def test_the_manuals_likes_compile_once_for_all_lengths(with_torch, forward, like):
    import torch

    compiled = with_torch.compile(ragged.custom_op(forward, like=like))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for lengths in ([2, 3], [6, 1]):
            x = ragged.from_lengths(np.ones((sum(lengths), 2), "f4"), lengths)
            found, wanted = interop.to_numpy(compiled(with_torch.put(x))), forward(x)
            assert (found.dtype, found.tolist()) == (wanted.dtype, wanted.tolist())


@on_one_device
def test_options_may_change_under_torch_compile(with_torch):
    op, x = ragged.custom_op(lambda x, n, rate: x * n + rate), example(with_torch)
    compiled = with_torch.compile(lambda x, n, rate: op(x, n=n, rate=rate))
    for n, rate in [(2, 0.5), (3, 0.25), (4, 0.125)]:
        assert compiled(x, n, rate).values.tolist()[0] == n + rate


@on_one_device
def test_several_ragged_axes(framework):
    op = ragged.custom_op(
        lambda x: x.sum(axis=2),
        vjp=lambda grad, x, result: ragged.backward.sum(grad, x, axis=2),
        like=lambda x: x.sum(axis=2),
    )
    x = framework.put(ragged.array([[[1, 2], [3]], [], [[4, 5, 6]]], np.float32))
    # These break torch's graph, so only JAX compiles.
    step = with_gradients(framework, lambda x: op(x).values, framework.name == "jax")
    out, grad = step(framework.put(np.float32([1, 2, 3])), x)
    assert (out.tolist(), grad.tolist()) == ([3, 3, 15], [1, 1, 2, 3, 3, 3])


@on_one_device
def test_eager_calls_keep_no_op_alive(framework):
    forward = lambda x: x * 2  # noqa: E731
    x, alive = example(framework), weakref.ref(forward)
    ragged.custom_op(forward)(x)
    del forward
    gc.collect()
    assert alive() is None


def test_a_rule_may_cache_what_it_computes(with_jax):
    """The table has the result's shape, and so would fit in XLA's buffer for that."""
    ones = np.ones((1, 3, 1), "f4")
    table = functools.cache(lambda on: ragged.array(list(ones), device=on).cumsum(1).values)
    op = with_jax.compile(ragged.custom_op(lambda x: x.with_values(x.values * table(x.device))))
    x = example(with_jax)[..., None]
    assert [op(x).values.tolist() for _ in range(2)] == [[[1], [4], [9]]] * 2


def test_repeated_calls_are_never_replayed(with_torch):
    calls, x = [], example(with_torch)
    op = ragged.custom_op(lambda x: x * len(calls), like=lambda x: calls.append(x.shape) or x)
    assert [op(x).values.tolist()[0] for _ in range(4)] == [1, 2, 3, 4]


@on_one_device
def test_the_manuals_convolution_under_shard_map(with_jax):
    import jax

    conv, given = own_kernels.program().causal_conv, own_kernels.arguments([3, 1, 0, 4])
    (x, w, grad), mesh = given[:3], jax.sharding.Mesh(jax.devices("cpu")[:2], "d")
    cut, whole = jax.sharding.PartitionSpec("d"), jax.sharding.PartitionSpec()

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(cut, whole, cut, cut), out_specs=whole)
    def loss(values, w, lengths, grad):
        out = conv(ragged.from_lengths(values, lengths), w)
        return jax.lax.psum((out.values * grad).sum(), "d")

    found = jax.jit(jax.grad(loss, (0, 1)))(x.values, w, x.lengths, grad.values)
    assert_all_near(map(np.asarray, found), own_kernels.expected(*given)[1:3])
