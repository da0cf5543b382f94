"""Whatever is written while a gradient is pending, the gradient is right or there is an error."""

import inspect

import numpy as np
import pytest

import ragged
from ragged import nn
from ragged._autodiff import snapshots, tape
from ragged._core.operands import values_of
from tests import gpusim
from tests.autodiff.calls import CALLS
from tests.autodiff.calls.arguments import argument
from tests.autodiff.checker import joined, leaves, random_like
from tests.support import FLOAT32, host, peak_bytes, put

LARGE = 2**19 + 1  # Elements of float64 that are not copied.
WRITTEN = "was written to between its use and the backward pass"
# A failed assertion would end a real GPU's work for the whole process.
failing = pytest.mark.parametrize(
    ("place", "error"),
    [
        ("cpu", RuntimeError),
        pytest.param("cuda:0", gpusim.DeviceFault, marks=[pytest.mark.cuda, pytest.mark.simulator]),
    ],
)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(snapshots, "_LARGEST_COPIED", 0)
    monkeypatch.setattr(snapshots, "_MIN_CHUNK", 64)


def refilling(buffer):
    def f(w):
        total = 0
        for value in (1, 2, 3):
            buffer[...] = value
            total += (buffer * w)[0]
        return total

    return f


def test_constants_may_change_after_they_are_used(device):
    def f(w):
        alive, decay, at, total = put(np.ones(3, bool), device), ragged.ones(1), put([0], device), 0
        for i in range(3):
            total += (ragged.where(alive, w, 0) * decay).sum() + ragged.take(w, at).sum() * 10**i
            alive[i], decay[...], at[...] = False, decay / 2, at + 1
        return total

    assert host(ragged.grad(f)(put([1.0, 2.0, 3.0], device))).tolist() == [2, 11.5, 101.75]
    assert ragged.grad(refilling(put(np.ones(3), device)))(1.0) == 6


@failing
def test_a_large_buffer_that_is_refilled_is_noticed(place, error):
    with pytest.raises(error, match=WRITTEN):
        ragged.grad(refilling(put(np.ones(LARGE), place)))(put(np.ones(1), place))


def test_large_masks_and_indices_may_change():
    mask, ids = np.ones(2**22 + 1, bool), np.zeros(LARGE, np.int64)
    _, pullback = ragged.vjp(
        lambda w: np.where(mask, w[0], 0)[0] + ragged.take(w, ids)[0], np.ones(2, FLOAT32)
    )
    mask[...], ids[...] = False, 1
    assert pullback(1)[0].tolist() == [2, 0]


def test_an_argument_may_change_before_the_pullback(device):
    x = ragged.array([[1.0, 2.0], [3.0]])
    _, pullback = ragged.vjp(lambda x: (x * x).sum(), x)
    for _ in range(2):
        x *= 10
        assert pullback(1, keep=True)[0].tolist() == [[2, 4], [6]]


def test_a_large_argument_that_changes_is_noticed_until_it_is_restored():
    x = ragged.from_lengths(np.ones(LARGE), [LARGE])
    _, pullback = ragged.vjp(lambda x: (x * x).sum(), x)
    x *= 10
    with pytest.raises(RuntimeError, match=WRITTEN) as raised:
        pullback(1, keep=True)
    assert f"float64 of shape ({LARGE},)" in raised.value.__notes__[0]
    x /= 10
    assert (pullback(1)[0].values == 2).all()


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("name", CALLS)
def test_every_operation_survives_or_notices_writes_to_arguments_and_results(name, monkeypatch):
    def gradients(call, *, writes):
        rng = np.random.default_rng(0)
        args = [argument(rng, p, "cpu") for p in inspect.signature(call).parameters]
        out, pullback = ragged.vjp(call, *args)
        grad = random_like(rng, out)
        for a in map(values_of, leaves([args, out]) if writes else ()):
            if isinstance(a, np.ndarray) and a.flags.writeable:
                a[...] = rng.integers(0, 3, a.shape)
        return joined(pullback(grad))

    for call in CALLS[name]:
        expected = gradients(call, writes=False)
        np.testing.assert_array_equal(gradients(call, writes=True), expected)
        with monkeypatch.context() as patch:
            patch.setattr(tape, "_ROOM_FOR_ARGUMENTS", 0)
            try:
                np.testing.assert_array_equal(gradients(call, writes=True), expected)
            except RuntimeError as error:
                assert WRITTEN in str(error)


VIEWS = {
    "all": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "columns": lambda a: a[:, 1:3],
    "one element": lambda a: a[17, 2:3],
    "reshaped": lambda a: a.reshape(-1)[1::3],
    "broadcast": lambda a: np.broadcast_to(a[17], (3, 4)),
}


@failing
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_write_shows_through_any_view_and_only_if_that_holds_it(place, error, view, all_is_large):
    numbers = np.arange(80.0).reshape(20, 4)
    a, is_seen = put(numbers.copy(), place), np.isin(numbers, view(numbers))
    _, of_argument = ragged.vjp(lambda a: np.sin(view(a)).sum(), a)
    _, of_constant = ragged.vjp(lambda w: (w * view(a)).sum(), put(np.ones(()), place))
    a[...] = put(np.where(is_seen, numbers, -1), place)
    assert host(of_constant(1, keep=True)[0]) == view(numbers).sum()
    np.testing.assert_array_equal(host(of_argument(1, keep=True)[0]) != 0, is_seen)
    a[17, 2] = 0
    for pullback in (of_argument, of_constant):
        with pytest.raises(error, match=WRITTEN):
            pullback(1)


@failing
def test_a_buffer_that_is_restored_after_another_use_is_noticed(place, error, all_is_large):
    buffer = put([1.0, 2.0], place)

    def f(w):
        first = buffer * w
        buffer[...] = buffer[::-1].copy()
        second = buffer * w
        buffer[...] = buffer[::-1].copy()
        return (first + second).sum()

    with pytest.raises(error, match=WRITTEN):
        ragged.grad(f)(put([1.0, 1.0], place))


@pytest.mark.parametrize("size", [3, 2**14])
def test_what_is_read_only_is_not_trusted(size):
    memory = bytearray(np.ones(size).tobytes())
    constant = np.frombuffer(memoryview(memory).toreadonly())
    _, pullback = ragged.vjp(lambda w: (w * constant).sum(), 1.0)
    np.frombuffer(memory)[-1] = 9
    if size == 3:
        assert pullback(1) == (3,)
    else:
        with pytest.raises(RuntimeError, match=WRITTEN):
            pullback(1)


@pytest.mark.cuda
def test_nor_is_a_builders_array_which_cupy_can_write_to():
    builder = ragged.Builder(device="cuda")
    builder.append([1.0, 2.0])
    _, pullback = ragged.vjp(lambda w: (builder.array * w).sum(), put(np.ones(()), "cuda"))
    builder.array.values[...] = 0
    assert host(pullback(1)[0]) == 3


def test_a_counter_in_a_key_may_go_on_counting():
    def f(w):
        at, total = np.array(0), 0
        for weight in (1, 10):
            total += w[at : at + 1].sum() * weight
            at += 1
        return total

    assert ragged.grad(f)(np.ones(3)).tolist() == [1, 10, 0]


def test_a_result_that_is_a_view_of_a_residual_may_be_written_to(device, all_is_large):
    a = put([1.0, 2.0], device)
    (total, part), pullback = ragged.vjp(lambda a: ((a * a).sum(), a[:1]), a)
    part *= 10
    total *= 10
    assert host(pullback((1, None))[0]).tolist() == [2, 4]


def test_a_function_may_write_to_the_memory_of_its_argument_or_tangent(device):
    def f(a):
        squares = a * a
        scratch[...] = 0
        return squares.sum()

    scratch = put([1.0, 2.0], device)
    assert host(ragged.grad(f)(scratch)).tolist() == [2, 4]
    scratch = put([1.0, 2.0], device)
    assert host(ragged.jvp(lambda a: f(a) + f(a), (put([3.0, 4.0], device),), (scratch,))[1]) == 44


@pytest.mark.parametrize("form", ["whole", "transposed", "columns", "small and read-only"])
def test_frozen_weights_are_not_copied(form):
    frozen = np.ones((256, 1024) if form == "small and read-only" else (1024, 1024))
    frozen.flags.writeable = form != "small and read-only"
    weight = {"transposed": frozen.T, "columns": frozen[:, :1000]}.get(form, frozen)
    x = np.ones((2, len(weight)))
    peak = peak_bytes("cpu", lambda: ragged.grad(lambda x: (x @ weight).sum())(x))
    assert peak < frozen.nbytes / 10


def test_a_read_only_view_of_writable_weights_is_not_copied():
    weight = np.ones((256, 1024)).view()
    weight.flags.writeable = False
    peak = peak_bytes("cpu", lambda: ragged.grad(lambda x: (x @ weight).sum())(np.ones((2, 256))))
    assert peak < weight.nbytes / 10


def test_an_argument_that_is_used_again_and_again_takes_bounded_memory(monkeypatch):
    weight = np.eye(256)
    monkeypatch.setattr(tape, "_ROOM_FOR_ARGUMENTS", 2 * weight.nbytes)

    def f(weight):
        state = np.ones((1, 256))
        for _ in range(30):
            state = state @ weight
        return state.sum()

    assert peak_bytes("cpu", lambda: ragged.grad(f)(weight)) < 7 * weight.nbytes


@pytest.mark.cuda
@pytest.mark.simulator
def test_fingerprints_wait_for_nothing_and_replay_in_a_graph(all_is_large):
    from tests.kernels.cuda.test_graphs import Captured

    x, weight = ragged.array([[1.0, 2.0], [3.0]], device="cuda"), put(np.ones(1), "cuda")

    def step():
        return ragged.grad(lambda x: (nn.relu(x) * weight).sum(axis=1).sum())(x)

    with gpusim.measure() as counts:
        step()
    assert (counts.waits, counts.uploads) == (0, 0)
    # Those of x and of the weight. The offsets need none, as no caller can reach them.
    assert sum(kernel.name == "check_fingerprint" for kernel in counts.kernels) == 2
    graph = Captured(step)
    for value in (2, 3):
        weight[...] = value
        assert graph.replay().tolist() == [[value] * 2, [value]]


@pytest.mark.not_quick
def test_a_write_through_a_tensor_is_noticed():
    torch = pytest.importorskip("torch")
    tensor = torch.ones(LARGE, dtype=torch.float64)
    _, pullback = ragged.vjp(np.square, tensor.numpy())
    tensor[-1] = 2
    with pytest.raises(RuntimeError, match=WRITTEN):
        pullback(np.ones(LARGE))


@pytest.mark.not_quick
@pytest.mark.parametrize("is_large", [False, True])
def test_torchs_autograd_survives_or_notices_writes_to_our_kernels_constants(is_large, request):
    torch = pytest.importorskip("torch")
    if is_large:
        request.getfixturevalue("all_is_large")
    table, ids = torch.ones(2, 1, requires_grad=True), ragged.array([[0, 0, 1]], device="cpu")
    weights = ids.with_values(np.array([1, 2, 4], FLOAT32))
    total = ragged.embedding_bag(table, ids, mode="sum", weights=weights).sum()
    ids.values[...] = 1
    total.backward(retain_graph=True)
    assert table.grad.tolist() == [[3], [4]]
    weights *= 10
    if is_large:
        with pytest.raises(RuntimeError, match=WRITTEN):
            total.backward()
    else:
        total.backward()
        assert table.grad.tolist() == [[6], [8]]


def test_a_mask_or_a_bias_that_needs_no_broadcast_is_copied_like_any_constant():
    rng = np.random.default_rng(0)
    x = ragged.from_lengths(rng.standard_normal((300, 1, 4)), [300])
    pairs = x.swapaxes(1, 2) @ x.transpose(0, 2, 3, 1)
    bias, mask = pairs.copy(), pairs > -1
    _, pullback = ragged.vjp(lambda x: ragged.attention(x, x, x, bias=bias, mask=mask), x)
    (expected,) = pullback(x, keep=True)
    bias[...], mask[...] = 0, True
    assert ragged.array_equal(pullback(x)[0], expected)
