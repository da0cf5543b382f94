"""What a training step needs, in one graph for all lengths: values, gradients and checks."""

import functools

import numpy as np
import pytest

import ragged
from ragged import interop, nn
from tests.interop.support import assert_all_near

WIDTH, HIDDEN, EXPERTS = 4, 8, 4
# The totals differ only where the compiler has a symbol for them.
BATCHES = {"torch": [[3, 1, 5], [2, 7, 4]], "jax": [[3, 1, 5], [2, 3, 4]]}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


def batch(lengths):
    return ragged.from_lengths(normal(sum(lengths), WIDTH), lengths)


def compiled_step(framework, loss):
    """From NumPy's `x` and weights to the loss and all gradients. It must compile only once."""
    if framework.name == "jax":
        import jax

        def of_values(arrays, x):
            return loss(x.with_values(arrays[0]), *arrays[1:])

        jitted = jax.jit(jax.value_and_grad(of_values))

        def step(x, *weights):
            value, grads = jitted((x.values, *weights), x)
            assert jitted._cache_size() == 1
            return value, *grads
    else:
        import torch

        compiled, stances = framework.compile(loss), ["default"]

        def step(x, *weights):
            leaves = [a.requires_grad_() for a in (x.values, *weights)]
            with torch.compiler.set_stance(stances.pop() if stances else "fail_on_recompile"):
                value = compiled(x, *weights)
            return value.detach(), *torch.autograd.grad(value, leaves)

    def run(*arrays):
        theirs = list(map(framework.put, arrays))
        with framework.making_no_wait():
            return framework.finish(step(*theirs))

    return run


def assert_matches(framework, loss, reference, *weights):
    """`reference` takes the items as dense arrays of float64."""
    step = compiled_step(framework, loss)
    for x in map(batch, BATCHES[framework.name]):

        def of_values(values, *weights, offsets=x.offsets):
            items = [values[offsets[b] : offsets[b + 1]] for b in range(len(offsets) - 1)]
            return reference(items, *weights)

        arrays = [a.astype("f8") for a in (x.values, *weights)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ragged._buffers.devices, "_default", "cpu")
            value, grads = ragged.value_and_grad(of_values, tuple(range(len(arrays))))(*arrays)
        assert_all_near(step(x, *weights), [value, *grads])


def test_one_row_of_each_item(framework):
    def loss(x, w):
        first = x.swapaxes(1, 2)[:, None, 1:3, 0]
        return (x[:, -1] * x[:, 0] * w).sum() + (x[:, -1, :2] ** 2).sum() + (first**3).sum()

    def reference(items, w):
        terms = [(a[-1] * a[0] * w, a[-1, :2] ** 2, a[0, 1:3] ** 3) for a in items]
        return sum(term.sum() for each in terms for term in each)

    assert_matches(framework, loss, reference, normal(WIDTH))


@pytest.mark.parametrize("index", [2, -3])
def test_an_item_that_is_too_short_fails(framework, index):
    compiled, x = framework.compile(lambda x: x[:, index]), batch([3, 5, 4])
    assert interop.to_numpy(compiled(framework.put(x))).tolist() == x[:, index].tolist()
    with framework.fails("out of range for the ragged axis of an item"):
        framework.finish(compiled(framework.put(batch([5, 2, 5]))))


def test_an_eager_index_of_a_compiled_result_names_the_item(framework):
    y = framework.compile(lambda x: ragged.from_offsets(x.values, x.offsets))
    with pytest.raises(IndexError, match="axis 1 of item 1, of size 0"):
        y(framework.put(batch([2, 0, 1])))[:, -1]


def test_shifts_rolls_and_flips(framework):
    def loss(x, w):
        labels = ragged.shift(x.positions() % WIDTH, -1, fill=-100)
        mixed = ragged.shift(x, 2, fill=w) * ragged.roll(x, -1, 1) + x[:, ::-1] * x.cumsum(1)
        return nn.cross_entropy(x, labels, reduction="sum") + mixed.sum()

    def reference(items, w):
        total = 0
        for a in items:
            for t in range(length := len(a)):
                mixed = (a[t - 2] if t >= 2 else w) * a[(t + 1) % length]
                total = total + (mixed + a[-1 - t] * a[: t + 1].sum(0)).sum()
                if t + 1 < length:
                    total = total + np.log(np.exp(a[t]).sum()) - a[t, (t + 1) % WIDTH]
        return total

    assert_matches(framework, loss, reference, normal(WIDTH))


def experts(x, router, bias, up, down):
    gates, ids = ragged.topk(ragged.softmax(nn.linear(x, router, bias)), 2)
    routed, back = ragged.from_segment_ids(x.values, ids.values, EXPERTS, return_inverse=True)
    y = ragged.matmul(nn.relu(ragged.matmul(routed, up)), down)
    return (x.with_values(ragged.take(y.values, back)) * gates[..., None]).sum(2)


def loop_over_experts(tokens, router, bias, up, down):
    scores = np.exp(tokens @ router.T + bias)
    gates, out = scores / scores.sum(1, keepdims=True), 0
    best = np.argsort(-ragged.detach(scores), axis=1)[:, :2]
    assert set(best.ravel()) == {0, 2, 3}
    for e in range(EXPERTS):
        gate = gates[:, e : e + 1] * (best == e).any(1, keepdims=True)
        out = out + gate * (np.maximum(tokens @ up[e], 0) @ down[e])
    return out


def test_a_mixture_of_experts_matches_a_loop_over_experts(framework):
    def loss(x, *weights):
        return (experts(x, *weights).cumsum(1) ** 2).sum()

    def reference(items, *weights):
        out = loop_over_experts(np.concatenate(items), *weights)
        stops = np.cumsum([len(a) for a in items])
        parts = [out[stop - len(a) : stop] for a, stop in zip(items, stops, strict=True)]
        return sum((part.cumsum(0) ** 2).sum() for part in parts)

    starves_one = np.array([0, -50, 0, 0], "f4")
    matrices = normal(EXPERTS, WIDTH, HIDDEN), normal(EXPERTS, HIDDEN, WIDTH)
    assert_matches(framework, loss, reference, normal(EXPERTS, WIDTH), starves_one, *matrices)


@pytest.mark.parametrize("wrong", [-1, 3])
def test_segment_ids_are_checked(framework, wrong):
    compiled = framework.compile(lambda values, ids: ragged.from_segment_ids(values, ids, 3))
    values = framework.put(np.arange(3, dtype="f4"))
    assert compiled(values, framework.put(np.array([2, 0, 2]))).tolist() == [[1], [], [0, 2]]
    with framework.fails(r"has id \S+, but there are \S+ items"):
        framework.finish(compiled(values, framework.put(np.array([2, wrong, 0]))))


def test_checkpoints_of_a_block_that_takes_and_returns_a_ragged_array(framework, monkeypatch):
    if framework.name == "jax":
        import jax

        def checkpointed(block, *args, **options):
            return jax.checkpoint(block)(*args, **options)
    else:
        from torch.utils.checkpoint import checkpoint

        checkpointed = functools.partial(checkpoint, use_reentrant=False)

    def block(x, w, *, skip):
        return ragged.softmax(nn.linear(x, w), 1).cumsum(1) * x + skip

    def loss(x, w):
        y = checkpointed(block, x, w, skip=x)
        return (checkpointed(block, y, w, skip=x)[:, -1] ** 2).sum() + (y * x).sum()

    def reference(items, w):
        def block(a, skip):
            scores = np.exp(a @ w.T)
            return (scores / scores.sum(0)).cumsum(0) * a + skip

        pairs = [(block(a, a), a) for a in items]
        return sum((block(y, a)[-1] ** 2).sum() + (y * a).sum() for y, a in pairs)

    runs, kind = [], type(ragged._primitives.segment_softmax)
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *a, **k: runs.append(0) or forward(*a, **k))
    assert_matches(framework, loss, reference, normal(WIDTH, WIDTH))
    if framework.name == "torch":  # XLA may merge the two runs of a block.
        assert len(runs) == 2 * 2 * len(BATCHES["torch"]), "each block runs twice in a step"
