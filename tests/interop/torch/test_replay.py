"""A repeated eager call is replayed, and nothing but its speed may show that."""

import contextlib
import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import ragged
from ragged import interop, nn
from tests.interop.support import model, model_inputs, values_of
from tests.support import FLOAT32, random_array
from tests.support.operations import OPERATIONS

torch = pytest.importorskip("torch")
replay = pytest.importorskip("ragged.interop._torch.replay")
pytestmark = pytest.mark.usefixtures("on_the_cpu")
on_the_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Grows by one with each call that is replayed."""
    monkeypatch.setattr(replay, "programs", {})
    monkeypatch.setattr(replay, "_seen", set())
    found, run = [], replay.Program.run
    monkeypatch.setattr(replay.Program, "run", lambda *args: found.append(1) or run(*args))
    return found


def example(seed=0, lengths=(3, 0, 5, 2)):
    return random_array(np.random.default_rng(seed), list(lengths), (2, 4), FLOAT32, "cpu")[0]


def tensors(seed=0, lengths=(3, 0, 5, 2)):
    return interop.to_torch(example(seed, lengths), copy=True)


def warm(call):
    for _ in range(3):
        call()


def described(a):
    """All that a caller can tell of a result."""
    if isinstance(a, tuple | list):
        return type(a), list(map(described, a))
    values, plain = values_of(a), interop.to_numpy(a)
    facts = [type(a), type(values), a.shape, a.dtype, values_of(plain).tobytes()]
    if isinstance(a, ragged.RaggedArray):
        facts += [a.device, a.offsets.tolist()]
    if isinstance(values, torch.Tensor):
        facts += [values.requires_grad, values.is_inference(), values.is_contiguous()]
    return facts


def outcome(call, *leaves):
    """The result and the gradients of these leaves, or else the error."""
    try:
        facts = [described(result := call())]
        if leaves and getattr(values := values_of(result), "requires_grad", False):
            upstream = torch.linspace(1, 2, values.numel(), device=values.device)
            upstream = upstream.to(values.dtype).reshape(values.shape)
            grads = torch.autograd.grad(values, leaves, upstream, allow_unused=True)
            facts += [None if grad is None else described(grad) for grad in grads]
    except (BufferError, IndexError, RuntimeError, TypeError, ValueError) as error:
        return type(error), str(error)
    return facts


def first_outcome(call, *leaves):
    with mock.patch.multiple(replay, programs={}, is_due=lambda key: False):
        return outcome(call, *leaves)


def assert_told_apart(*calls):
    """Each gives what a first call does, though the others have been recorded."""
    expected = list(map(first_outcome, calls))
    assert all(a != b for a, b in itertools.pairwise(expected))
    for call, wanted in zip(calls * 2, expected * 2, strict=True):
        assert [outcome(call) for _ in range(3)] == [wanted] * 3


def assert_repeats(operation, x, with_gradient):
    """The last call has other values than those that were recorded."""
    for scale in (1, 1, -2):
        values = (x.values * scale).requires_grad_(with_gradient)

        def call(values=values):
            return operation(x.with_values(values.clone()))

        found = outcome(call, values)
    assert found == first_outcome(call, values)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_repeated_call_gives_the_bits_gradients_and_errors_of_a_first(name):
    for with_gradient in (False, True):
        assert_repeats(OPERATIONS[name], tensors(), with_gradient)


def test_a_model_is_replayed_with_no_wait_and_in_torchs_memory(with_torch, replays):
    x, *others = map(with_torch.put, model_inputs([3, 0, 7, 1]))
    leaves = [values_of(a).requires_grad_() for a in (x, *others)]
    expected = first_outcome(lambda: model(x, *others), *leaves)
    for _ in range(2):
        model(x, *others)
    replays.clear()
    assert outcome(lambda: model(x, *others), *leaves) == expected and len(replays) > 20
    warm(lambda: ragged.softmax(x, 1))
    with with_torch.making_no_wait() as counts:
        y = ragged.softmax(x, 1)
    assert counts.uploads == 0 and not hasattr(y.values.untyped_storage(), "is_foreign")


def test_results_share_dims_and_memory_as_at_first(replays):
    x = tensors()
    for _ in range(3):
        same, turned, made = x.reshape(x.shape), x.swapaxes(1, 2), ragged.softmax(x, 1)
        again = ragged.from_lengths(x.values, x.shape[1])
    assert len(replays) == 3 and same.values is not x.values  # `from_lengths` needs no record.
    assert same.values.data_ptr() == turned.values.data_ptr() == x.values.data_ptr()
    assert made.shape[1] is turned.shape[2] is again.shape[1] is x.shape[1]


def test_one_array_twice_is_not_taken_for_two():
    x = tensors()
    y = x.with_values(tensors(1).values)
    assert_told_apart(lambda: ragged.attention(x, x, x), lambda: ragged.attention(x, y, y))


@pytest.mark.parametrize(
    ("queries", "keys", "is_planned_once"),
    [
        ([3, 0, 9, 2], [7, 4, 0, 5], True),
        ([500, 400], [500, 400], True),  # On several threads.
        ([1, 9], [40, 9], False),  # One item is decoding.
        ([9], [2100], False),  # Its keys are split.
        ([1] * 1025, [1] * 1025, False),
    ],
)
def test_small_attention_is_planned_once_for_each_batch(queries, keys, is_planned_once):
    from ragged.kernels.cpu.attention import launch

    def draw(lengths, heads):
        values = torch.randn(sum(lengths), heads, 16, generator=generator)
        return ragged.from_lengths(values, lengths)

    generator = torch.Generator().manual_seed(0)
    for step in (1, -1):  # The same shapes, with other lengths.
        q, k = draw(queries[::step], 2), draw(keys[::step], 1)

        def attend(a, k=k):
            return ragged.attention(a, k, k * 2, causal=True)

        for with_gradient in (False, True):
            assert_repeats(attend, q, with_gradient)
        with mock.patch.object(launch, "plan_of", wraps=launch.plan_of) as plan_of:
            attend(q)
        assert plan_of.called != is_planned_once


def test_the_key_has_the_lengths_axes_shape_dtype_and_requires_grad():
    x = tensors()
    others = [tensors(0, (2, 5, 0, 3)), x.swapaxes(1, 2), x[:, :, :1], x.astype("float64")]
    others += [x.with_values(x.values.clone().requires_grad_()), x.with_values(x.values.int())]
    assert_told_apart(*(lambda a=a: a.sum(1) for a in (x, *others)))


def test_a_dim_that_takes_anothers_address_is_not_taken_for_it():
    values = torch.ones(6)
    for first in range(7):
        x = ragged.from_lengths(values, [first, 6 - first])
        for _ in range(3):
            assert outcome(lambda x=x: x[:, 1]) == first_outcome(lambda x=x: x[:, 1])
        del x


def test_the_key_has_the_types_and_signs_of_numbers_and_the_names_of_keywords():
    x = tensors()
    assert_told_apart(*(lambda axis=axis: x.sum(axis) for axis in (1, True, 1.0)))
    assert_told_apart(*(lambda zero=zero: x.max(1, empty=zero) for zero in (0.0, -0.0)))
    assert_told_apart(*(lambda n=n: ragged.copysign(x.values, n) for n in (np.nan, -np.nan)))
    assert_told_apart(lambda: ragged.max(x, 1, empty=True), lambda: ragged.max(x, 1, keepdims=True))
    assert_told_apart(*(lambda key=key: x[key] for key in (np.s_[:, :, :1], np.s_[:, :, 1:])))
    kinds = np.float64, np.dtype("f2"), torch.int32, "int8", np.dtype("bool")
    assert_told_apart(*(lambda dtype=dtype: x.astype(dtype) for dtype in kinds))


def test_an_option_or_a_value_may_change_between_calls():
    x, window, axis, empty = tensors(), [1, 0], torch.tensor(1), np.array(1.0)
    calls = [lambda: ragged.attention(x, x, x, window=window), lambda: ragged.sum(x, axis)]
    calls += [lambda: x.max(1, empty=empty), lambda: x.max(1, empty=axis)]
    for call in calls:
        warm(call)
    window[0], axis[...], empty[...] = 0, 2, 2
    assert list(map(outcome, calls)) == list(map(first_outcome, calls))


def test_a_check_of_values_runs_at_every_call():
    x, targets = tensors()[:, :, 0], torch.zeros(10, dtype=torch.int64)
    warm(call := lambda: nn.cross_entropy(x, x.with_values(targets)))
    targets[4] = 4
    assert outcome(call) == first_outcome(call) and outcome(call)[0] in (IndexError, ValueError)


def test_strides_and_lazy_negation_are_read_at_every_call(replays):
    x = tensors()
    forms = [x.values, x.values.mT.contiguous().mT * 2, x.values[:1].expand(10, 2, 4)]
    forms += [torch._neg_view(x.values), torch.cat([x.values, -x.values], 2)[..., 3:7]]
    for function in (lambda a: a.sum(1), lambda a: ragged.attention(a, a, a)):
        assert_told_apart(*(lambda a=a, f=function: f(x.with_values(a)) for a in forms))
        for a in forms:
            packed = a.resolve_neg().contiguous()
            assert described(function(x.with_values(a))) == described(
                function(x.with_values(packed))
            )
    assert replays


def test_small_results_of_any_dtype_are_aligned_and_inputs_need_not_be():
    x = tensors()
    odd = torch.frombuffer(bytearray(321), dtype=torch.float32, offset=1).reshape(10, 2, 4)
    for values in (x.values, x.values.bfloat16(), odd.copy_(x.values)):
        warm(call := lambda values=values: ragged.softmax(x.with_values(values), 1))
        assert outcome(call) == first_outcome(call) and call().values.data_ptr() % 64 == 0


def test_zeros_that_have_no_memory_are_read_as_zeros(with_torch):
    x = with_torch.put(example())
    leaf, zeros = x.values.requires_grad_(), torch._efficientzerotensor
    for _ in range(3):
        assert not torch.autograd.grad(x.sum(1).sgn().sum(), leaf)[0].any()
        assert not torch.autograd.grad(ragged.softmax(x, 1).values, leaf, zeros(10, 2, 4))[0].any()
        assert not x.with_values(zeros(10, 2, 4)).sum(1).any()


def test_any_other_tensor_that_has_no_memory_is_refused():
    from torch.testing._internal.two_tensor import TwoTensor

    x = tensors()
    warm(lambda: x.sum(1))
    freed = x.with_values(x.values.clone())
    freed.values.untyped_storage().resize_(0)
    for a in (freed, x.with_values(TwoTensor(x.values, x.values))):
        for call in (lambda a=a: a.sum(1), lambda a=a: interop.to_numpy(a)):
            with pytest.raises(ValueError, match="has no memory of its own"):
                call()


def test_a_custom_op_runs_all_its_python_at_every_call():
    x, runs = tensors(), []
    op = ragged.custom_op(
        lambda a: runs.append("forward") or a * 2, like=lambda a: runs.append("like") or a
    )
    op(x)
    once = list(runs)
    warm(lambda: op(x))
    assert "forward" in once and runs == once * 4


def test_a_wrapper_that_outlives_its_transform_keeps_its_gradient():
    x, weight, escaped = tensors(), torch.ones(10, 2, 4, requires_grad=True), []
    torch.func.grad(lambda a: escaped.append(weight * 2) or a.sum())(x.values)
    warm(lambda: ragged.sum(x.values, 0))
    assert torch.autograd.grad(ragged.sum(escaped[0], 0).sum(), weight)[0].unique().tolist() == [2]


def under(context, call):
    def wrapped():
        with context():
            return call()

    return wrapped


@contextlib.contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_key_has_the_grad_mode_autocast_and_the_default_dtype():
    x, weight = tensors(), torch.ones(4, 4)
    x.values.requires_grad_()
    modes = torch.no_grad, contextlib.nullcontext, torch.inference_mode
    assert_told_apart(*(under(mode, lambda: x.sum(1)) for mode in modes))
    casts = [
        lambda dtype=dtype: torch.autocast("cpu", dtype) for dtype in (torch.bfloat16, torch.half)
    ]
    for call in (lambda: nn.linear(x, weight), lambda: ragged.einsum("blhd,de->blhe", x, weight)):
        assert_told_apart(call, *(under(cast, call) for cast in casts))
    whole = x.detach().astype("int32")
    assert_told_apart(call := lambda: whole / whole[:, :, :1], under(default_float64, call))


def test_forward_mode_and_torch_func_are_not_replayed():
    x, forward_ad = tensors(), torch.autograd.forward_ad

    def function(values):
        return ragged.softmax(x.with_values(values), 1).values

    def dual():
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x.values, x.values)))[1]

    assert_told_apart(
        lambda: function(x.values),
        dual,
        lambda: torch.func.grad(lambda a: function(a).square().sum())(x.values),
        lambda: torch.func.jvp(function, (x.values,), (x.values,))[1],
    )


def test_subclasses_and_modes_see_every_call(replays):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Subclass(torch.Tensor):
        pass

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    class Operators(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    x = tensors()
    odd = x.with_values(x.values.as_subclass(Subclass))
    warm(lambda: x.sum(1))
    replays.clear()
    for call in (lambda: odd.sum(1), *(under(m, lambda: x.sum(1)) for m in (Functions, Operators))):
        warm(call)
        assert call().tolist() == example().sum(1).tolist()
    assert not replays
    warm(lambda: ragged.sum(x.values, 0))
    with pytest.raises(TypeError, match="sparse"):
        ragged.sum(x.values.to_sparse(), 0)


def test_the_thread_count_is_read_at_every_call(monkeypatch):
    from ragged.kernels.cpu.common import launch

    x, before, pooled = ragged.from_lengths(torch.ones(2**18, 8), [2**17] * 2), launch.run_parts, []
    monkeypatch.setattr(launch, "run_parts", lambda *args: pooled.append(1) or before(*args))
    for threads in (1, 2):
        monkeypatch.setattr("ragged.kernels.threads._requested", threads)
        warm(lambda: x.sum(1))
        assert bool(pooled) == (threads == 2)


@on_the_gpu
@pytest.mark.simulator
def test_the_stream_is_read_at_every_call_and_a_graph_captures_a_replay(with_torch, replays):
    import cupy

    x = with_torch.put(example())
    expected = [x.sum(1).tolist() for _ in range(2)][-1]
    with_torch.stream.inner = stream = cupy.cuda.Stream(non_blocking=True)
    with with_torch.making_no_wait() as counts:
        found = x.sum(1)
    assert counts.streams == {(0, stream.ptr)} and found.tolist() == expected
    stream.begin_capture()
    found = x.sum(1)
    graph = stream.end_capture()
    x.values.mul_(2)
    graph.launch(stream)
    stream.synchronize()
    assert len(replays) == 2 and (found / 2).tolist() == expected


def test_the_key_has_the_device(monkeypatch):
    from ragged.interop._torch.signature import Signature

    on = {device: torch.ones(3, device=device) for device in ("cpu", "meta")}
    assert len({Signature(0, (a,), {}).key for a in on.values()} - {None}) == 2
    assert Signature(0, tuple(on.values()), {}).key is None


def test_autograds_checks_and_the_guard_hold_in_a_replay(replays):
    x = tensors().copy()
    x.values.requires_grad_()
    warm(lambda: ragged.softmax(x, 1))
    y = ragged.softmax(x, 1).values
    y.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

    class Given(torch.autograd.Function):
        forward = staticmethod(lambda ctx, a: a.sum(1))

    warm(under(torch.no_grad, lambda: x.sum(1)))
    with pytest.raises(TypeError, match="was given a ragged array"):
        Given.apply(x)
    assert x.values.untyped_storage().resizable() and replays


def test_the_cache_is_bounded_and_keeps_no_array_alive(monkeypatch):
    monkeypatch.setattr(replay, "MOST_KEYS", 4)
    gc.disable()
    try:
        for _ in range(10):
            x = tensors()
            x.values.requires_grad_()
            results = [ragged.attention(x, x, x).values for _ in range(3)]
            held = [weakref.ref(a) for a in (x.values, x.shape[1].offsets, *results)]
            del x, results
            assert not any(a() is not None for a in held)
            assert 0 < len(replay.programs) <= 4 and len(replay._seen) <= 4
    finally:
        gc.enable()


def test_threads_share_programs_while_the_cache_is_cleared(monkeypatch):
    monkeypatch.setattr(replay, "MOST_KEYS", 3)
    x, interval = tensors(), sys.getswitchinterval()
    arrays = [x.with_values(tensors(seed).values) for seed in range(4)]
    calls = [lambda a=a, axis=axis: ragged.softmax(a, axis) for a in arrays for axis in (1, -3)]
    calls += [lambda a=a, f=f: f(a) for a in arrays for f in (nn.layer_norm, nn.relu)]
    expected = list(map(first_outcome, calls))
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(outcome, calls * 20)) == expected * 20
    finally:
        sys.setswitchinterval(interval)


def test_more_tensors_on_one_dim_need_no_record_and_are_still_checked():
    dim, values = ragged.Dim([2, 0, 3]), torch.ones(5, 2, requires_grad=True)
    keys = set(replay.programs)
    first, *later = (ragged.from_lengths(values, dim) for _ in range(3))
    assert set(replay.programs) == keys
    for x in later:
        assert x.values is values and x.shape == first.shape and x.shape[1] is dim
        assert x.offsets.tolist() == [0, 2, 2, 5]
        assert (x + first).sum(axis=1).tolist() == [[4, 4], [0, 0], [6, 6]]
    for wrong in (torch.ones(4, 2), torch.ones(())):
        with pytest.raises(ValueError, match=r"rows|one axis"):
            ragged.from_lengths(wrong, dim)
    for wrong in (torch.ones(5).to_sparse(), torch.ones(5).to(torch.float8_e5m2)):
        with pytest.raises(TypeError):
            ragged.from_lengths(wrong, dim)
