import logging.handlers

import numpy as np
import pytest

import ragged
from ragged._primitives import activation
from ragged._primitives.base import Primitive, fill
from ragged.interop import to_jax
from tests.interop.support import (
    DIFFERENTIATED,
    PRIMITIVES,
    assert_all_near,
    calls_of,
    expected_of_model,
    model,
    model_inputs,
    on_values,
    values_of,
)

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture(autouse=True)
def jax_on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_check_grads_passes_for_every_primitive(monkeypatch):
    from jax.test_util import check_grads

    seen, compute = set(), Primitive.compute

    def noted(primitive, *args, **options):
        seen.add(type(primitive))
        return compute(primitive, *args, **options)

    for name in DIFFERENTIATED:
        for call, args in calls_of(name):
            function = on_values(call, args, lambda a: a.dtype.kind == "f")
            # Empty items give constants that are not finite. To mask one takes several compiles.
            masks = [np.isfinite(out) for out in function(*map(values_of, args))]

            def finite(*arrays, function=function, masks=masks):
                pairs = zip(masks, function(*map(jnp.asarray, arrays)), strict=True)
                return [out if mask.all() else jnp.where(mask, out, 0) for mask, out in pairs]

            with jax.enable_x64(), monkeypatch.context() as patch:
                patch.setattr(Primitive, "compute", noted)
                try:
                    check_grads(finite, list(map(values_of, args)), order=1, eps=1e-6)
                except Exception as error:
                    error.add_note(name)
                    raise
    assert seen >= PRIMITIVES


def both(x, *others):
    def function(values, *others):
        return model(x.with_values(values), *others)

    value, grads = jax.value_and_grad(function, (0, 1, 2, 3))(x.values, *others)
    return value, *grads


def test_grad_and_jvp_with_no_jit():
    args = model_inputs([3, 0, 7, 1])
    (x, *others), expected = map(to_jax, args), expected_of_model(*args)
    assert_all_near(both(x, *others), expected)
    _, tangent = jax.jvp(lambda table: model(x, table, *others[1:]), others[:1], others[:1])
    assert_all_near([tangent], [(expected[2] * args[1]).sum()])


@pytest.mark.parametrize("x64", [False, True])
def test_one_trace_serves_all_lengths_of_one_total(x64):
    traces = []
    compiled = jax.jit(lambda *args: traces.append(1) or both(*args))
    with jax.enable_x64(x64):
        for lengths in ([3, 0, 7, 1], [1, 1, 1, 8], [0, 0, 11, 0]):
            args = model_inputs(lengths)
            assert_all_near(compiled(*map(to_jax, args)), expected_of_model(*args))
    assert len(traces) == 1


def test_a_result_of_jit_is_a_whole_array_again():
    x = to_jax(ragged.array([[1.0, 2.0], [], [3.0]]))
    y = jax.jit(lambda x: (x[..., None] * jnp.ones(2)).cumsum(1).mT)(x)
    assert (y.shape, y.max_length) == ((3, 2, x.shape[1]), 2)
    assert (y[:, 0] + x)[:, ::-1].tolist() == [[5, 2], [], [6]]
    assert isinstance(jax.device_get(y).values, np.ndarray)
    assert jax.device_get(y).tolist() == y.tolist()
    assert jax.eval_shape(lambda x: x * 2, x).values.shape == (3,)


def test_traced_lengths_and_offsets_make_arrays():
    values = jnp.arange(5.0)
    by_lengths = jax.jit(lambda v, lengths: ragged.from_lengths(v, lengths).sum(1))
    by_offsets = jax.jit(lambda v, offsets: ragged.from_offsets(v, offsets).sum(1))
    assert by_lengths(values, jnp.array([2, 0, 3])).tolist() == [1, 0, 9]
    assert by_offsets(values, jnp.array([0, 1, 5])).tolist() == [0, 10]
    for wrong in ([0, 9, 5], [0, 1, 4], [-1, 1, 5]):
        with pytest.raises(Exception, match="must rise from 0 to the 5 rows"):
            by_offsets(values, jnp.array(wrong)).block_until_ready()
    unpad = jax.jit(lambda lengths: ragged.from_padded(jnp.ones((2, 3)), lengths, total=5))
    with pytest.raises(Exception, match="item 1 is longer"):
        unpad(jnp.array([1, 4])).values.block_until_ready()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ids: ragged.take(jnp.ones(9), ids), "index 9 is out of range for a table of 9"),
        (lambda ids: ragged.embedding_bag(jnp.ones(9), ids), "index 9 is out of range"),
        (lambda ids: ragged.nn.cross_entropy(ids[..., None] * jnp.ones(9), ids), "target 9 is out"),
        (lambda ids: ids.to_padded(shape=(2, 1)), "item 1 is longer"),
        (lambda ids: ids.padding_mask(shape=(2, 1)), "item 1 is longer"),
    ],
)
def test_checks_run_in_the_graph(call, message):
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(jax.jit(call)(to_jax(ragged.array([[0], [1, 9]]))))


def test_a_seed_may_be_traced():
    x = to_jax(plain := model_inputs([3, 5])[0])
    gradient = jax.jit(jax.grad(lambda v, seed: ragged.nn.dropout(v, 0.5, seed).sum()))
    for seed in (3, 2**32 - 1):
        expected = ragged.nn.dropout(np.ones_like(plain.values), 0.5, seed)
        np.testing.assert_array_equal(gradient(x.values, jnp.uint32(seed)), expected)
    with pytest.raises(TypeError, match=r"jax\.random\.bits"):
        ragged.nn.dropout(x, 0.5, jax.random.key(0))


def test_nan_to_num_needs_no_values():
    x = to_jax(ragged.array([[1.0, np.nan], [-np.inf, np.inf]]))
    cleaned = jax.jit(lambda x: np.nan_to_num(x, nan=2, neginf=3, posinf=4))(x)
    assert cleaned.tolist() == [[1, 2], [3, 4]]


def test_donation_spares_the_arrays_that_share_the_offsets():
    x = ragged.from_lengths(jnp.ones(3), [2, 1])
    other = x * 3
    jax.jit(lambda x: x * 2, donate_argnums=0)(x)
    assert x.values.is_deleted() and other.lengths.tolist() == [2, 1]


def test_vmap_with_no_jit_compiles_once(monkeypatch):
    log = logging.handlers.BufferingHandler(capacity=10_000)
    monkeypatch.setattr(logging.getLogger("jax"), "handlers", [log])
    sums = jax.vmap(lambda values: ragged.from_lengths(values, [2, 5]).sum(1))
    stack = jnp.ones((3, 7))
    compiles = []
    for _ in range(2):
        log.flush()
        with jax.log_compiles():
            assert sums(stack).tolist() == [[2, 5]] * 3
        compiles.append(any("Compiling" in record.getMessage() for record in log.buffer))
    assert compiles == [True, False]


def test_a_tree_with_other_leaves_says_so():
    x = to_jax(ragged.array([[1.0, 2.0], [3.0]]))
    halves = jax.tree.map(lambda a: a.astype(jnp.bfloat16), x)
    assert "no shape" in repr(halves)
    assert x.with_values(halves.values).tolist() == x.tolist()
    with pytest.raises(TypeError, match="not rows and integer offsets"):
        halves.sum(1)


def test_several_ragged_axes_are_static():
    images = to_jax(ragged.array([np.ones((2, 3, 2), "f4"), np.ones((1, 1, 2), "f4")]))
    pooled, flipped = jax.jit(lambda x: (x.sum((1, 2)), x.swapaxes(1, 2)[:, 1:]))(images)
    assert pooled.tolist() == [[6, 6], [1, 1]]
    assert flipped.shape == (2, ragged.Dim([2, 0]), ragged.Dim([2, 1]), 2)


def test_vmap_over_a_leading_regular_axis():
    x, table, *others = args = model_inputs([3, 0, 7, 1])
    tables = np.stack([table, table * 2])
    theirs = list(map(to_jax, args))
    mapped = jax.vmap(jax.value_and_grad(model, 1), (None, 0, None, None))
    for function in (mapped, jax.jit(mapped)):
        for *found, each in zip(*function(theirs[0], tables, *theirs[2:]), tables, strict=True):
            assert_all_near(found, expected_of_model(x, each, *others)[:3:2])
    stack = jnp.stack([theirs[0].values, -theirs[0].values])
    sums = jax.vmap(lambda values: theirs[0].with_values(values).sum(1))(stack)
    assert_all_near(sums, [x.sum(1), -x.sum(1)])


def test_the_gradient_of_a_whole_array_has_its_values():
    x = to_jax(ragged.array([[1.0, 2.0], [3.0]]))
    assert jax.grad(lambda x: x.mean(1).sum(), allow_int=True)(x).values.tolist() == [0.5, 0.5, 1]


def test_what_cannot_be_done_says_why():
    x = to_jax(ragged.array([[1.0, 2.0], [3.0]]))
    for call in (
        lambda x: x[:, 1:],
        lambda x: x[x > 1],
        lambda x: x.to_padded(),
        lambda x: x.tolist(),
        lambda x: ragged.attention(*[x[..., None, None]] * 3, return_weights=True),
    ):
        with pytest.raises(TypeError, match="only sizes are known"):
            jax.jit(call)(x)
    with pytest.raises(TypeError, match="JAX arrays cannot be written to"):
        x[0] = 1
    with pytest.raises(NotImplementedError, match="higher derivatives"):
        jax.hessian(lambda v: ragged.nn.gelu(v).sum())(x.values)
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        to_jax(ragged.array([[2**30, 2**30]])).sum(1)
    jax.jit(lambda x: assert_is_traced(repr(x)))(x)


def assert_is_traced(text):
    assert "2 traced lengths" in text


def test_results_reach_their_own_buffers_whichever_they_were_made_in():
    values, targets = np.arange(-2.0, 2.0), [np.empty(4) for _ in range(3)]

    def compute():
        (first,), (second,) = (activation(a, kind="relu") for a in (values, -values))
        return second, first, values

    fill(targets, compute)
    np.testing.assert_array_equal(targets, [[2, 1, 0, 0], [0, 0, 0, 1], values])


def test_augmented_assignment_makes_a_new_array():
    x = before = to_jax(ragged.array([[1.0, 2.0], [3.0]]))
    x += x
    assert (x.tolist(), before.tolist()) == ([[2, 4], [6]], [[1, 2], [3]])


def test_a_slice_may_start_beyond_int32():
    x = to_jax(ragged.array([[[], [], [], [1.0]], [[]]]))
    assert (x[:, 2**40 :].tolist(), x[:, 3:].tolist()) == ([[], []], [[[1]], []])
