"""What the bridges do on a GPU: with a stand-in for the framework, and with the real ones."""

import gc
import weakref

import cupy
import numpy as np
import pytest

import ragged
from ragged import _primitives, interop
from ragged._buffers.dlpack import to_dense
from ragged.interop._bridge.plan import Plan
from ragged.interop._bridge.streams import on_external_stream
from tests import gpusim
from tests.interop.support import assert_all_near, expected_of_model, model, model_inputs, values_of
from tests.kernels.cpu import child
from tests.support.producer import Producer

pytestmark = pytest.mark.cuda
on_hardware = pytest.mark.skipif(gpusim.installed(), reason="needs a real GPU")


@pytest.mark.simulator
@pytest.mark.parametrize("device", [0, 1])
def test_a_primitive_and_its_rules_use_the_callers_device_stream_and_memory(device):
    x = model_inputs([3, 0, 7])[0]
    # It orders nothing, so any work on another stream than its own would be a fault.
    caller, lent = Producer(x.values, device=device, orders=False), []

    def allocate(size):
        with cupy.cuda.using_allocator(None):
            owner = cupy.empty(size, np.uint8)
        lent.append((owner.data.ptr, weakref.ref(owner)))
        return owner.data.ptr, owner

    with gpusim.measure() as counts, on_external_stream(device, caller.stream.ptr, allocate):
        values = to_dense(caller)
        inputs = values, x.shape[1]._beside(values).offsets
        plan = Plan.of(_primitives.segment_softmax, inputs, {"log": False}).wanting([True, False])
        (out,) = plan.forward(*inputs)
        (grad,) = plan.vjp([[*inputs, out][place] for place in plan.kept()], [values])
        (tangent,) = plan.jvp([*inputs, out], [values, None])
    assert (counts.waits, set(counts.streams)) == (0, {(device, caller.stream.ptr)})
    assert cupy.cuda.Device().id == 0 and cupy.cuda.get_current_stream().ptr == 0
    alive = {address for address, owner in lent if owner() is not None}
    assert alive == {a.data.ptr for a in (out, grad, tangent)} and len(lent) > 3
    expected = ragged.backward.softmax(x, x, 1).values
    with cupy.cuda.Device(device), caller.stream:
        assert_all_near([out, grad, tangent], [ragged.softmax(x, 1).values, expected, expected])


on_the_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@on_the_gpu
def test_a_compiled_training_step_makes_no_wait(framework):
    args = model_inputs([3, 0, 7, 1])
    x, *others = map(framework.put, args)
    if framework.name == "jax":
        import jax

        step = jax.jit(jax.value_and_grad(model, (1, 2, 3)))
    else:
        import torch

        compiled = framework.compile(model)

        def step(x, *others):
            loss = compiled(x, *(a.requires_grad_() for a in others))
            return loss, torch.autograd.grad(loss, others)

    framework.finish(step(x, *others))
    with framework.making_no_wait() as counts:
        loss, grads = framework.finish(step(x, *others))
    assert counts.uploads == 0  # A CUDA graph could hold none.
    value, _, *expected = expected_of_model(*args)
    assert_all_near([loss, *grads], [value, *expected])


@on_the_gpu
def test_a_mask_may_be_on_the_host(framework):
    x = framework.put(plain := ragged.from_lengths(np.arange(3, dtype="f4"), [2, 1]))
    assert ragged.where(plain > 0, x, 7).tolist() == [[7, 1], [2]]


@on_the_gpu
@pytest.mark.simulator
def test_memory_that_jax_shares_is_held_until_xla_has_caught_up(with_jax, monkeypatch):
    from ragged.interop._jax import memory

    is_ready = [False]
    marker = type("Marker", (), {"is_ready": lambda _: is_ready[0]})
    monkeypatch.setattr(memory, "copied", lambda _: marker())
    a = cupy.ones(4, "f4")
    alive, shared = weakref.ref(a), interop.to_jax(a, copy=False)
    del a, shared
    gc.collect()
    memory.release_finished()
    assert alive() is not None
    is_ready[0] = True
    memory.release_finished()
    assert alive() is None


@on_the_gpu
@pytest.mark.simulator
def test_eager_jax_runs_in_xlas_stream_and_lends_it_no_result(with_jax, monkeypatch):
    x = with_jax.put(model_inputs([3, 1])[0])
    monkeypatch.setattr("jax.dlpack.from_dlpack", None)
    with with_jax.making_no_wait() as counts:
        with_jax.finish(ragged.nn.relu(x))
    assert counts.streams == {(0, with_jax.stream.ptr)}


@on_the_gpu
@pytest.mark.simulator
def test_offsets_that_one_stream_wrote_are_ready_in_another(with_torch):
    import torch

    dim, with_torch.stream.inner = ragged.Dim([2, 1]), cupy.cuda.Stream(non_blocking=True)
    first = ragged.from_lengths(torch.ones(3), dim)
    with_torch.stream.inner = cupy.cuda.Stream(non_blocking=True)
    second = ragged.from_lengths(torch.ones(3), dim)
    assert second._segments is first._segments
    assert with_torch.compile(lambda x: x.sum(1))(second).tolist() == [2, 1]


@on_the_gpu
def test_only_an_upload_may_be_non_blocking(with_torch, monkeypatch):
    import torch

    asked, to = [], torch.Tensor.to
    x = with_torch.put(model_inputs([3, 1])[0])
    spy = lambda a, *args, **options: asked.append(options) or to(a, *args, **options)  # noqa: E731
    monkeypatch.setattr(torch.Tensor, "to", spy)
    x.to_device("cpu", non_blocking=True)
    if with_torch.is_pretended:  # It has a second GPU.
        x.to_device("cuda:1", non_blocking=True)
    assert [a["non_blocking"] for a in asked] == [False, True][: 1 + with_torch.is_pretended]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    return torch


@on_hardware
@pytest.mark.parametrize("compiles", [False, True])
def test_torch_trains_on_a_side_stream_in_its_own_memory(torch, compiles):
    args = model_inputs([3, 0, 7, 1])
    function = torch.compile(model, fullgraph=True) if compiles else model
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        theirs = [interop.to_torch(interop.to_cupy(a), copy=True) for a in args]
        leaves = [values_of(a).requires_grad_() for a in theirs]
        value = function(*theirs)
        assert_all_near([value, *torch.autograd.grad(value, leaves)], expected_of_model(*args))
        before = torch.cuda.memory_allocated()
        result = ragged.softmax(theirs[0].detach(), 1)
        assert torch.cuda.memory_allocated() - before >= result.nbytes


@on_hardware
def test_jax_trains_under_jit():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    args = model_inputs([3, 0, 7, 1])
    x, *others = (interop.to_jax(interop.to_cupy(a)) for a in args)
    value, *expected = expected_of_model(*args)
    with jax.default_matmul_precision("highest"):
        for transform in (jax.jit, lambda f: f):
            found, grads = transform(jax.value_and_grad(model, (1, 2, 3)))(x, *others)
            assert_all_near([found, *grads], [value, *expected[1:]])


@on_hardware
def test_record_stream_protects_a_result(torch):
    x = ragged.from_lengths(torch.randn(1024, 64, device="cuda"), [1000, 24])
    y, side = ragged.softmax(x, 1).values, torch.cuda.Stream()
    address = y.data_ptr()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        total = y.sum()
    y.record_stream(side)
    del y
    later = [torch.zeros(1024, 64, device="cuda") for _ in range(8)]
    assert address not in [a.data_ptr() for a in later]
    side.synchronize()
    assert total.item() == pytest.approx(128, rel=1e-4)


@on_hardware
def test_reduce_overhead_replays_a_training_step(torch):
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for lengths in ([3, 0, 7, 1], [1, 1, 1, 8], [0, 0, 11, 0], [5, 2, 2, 2]):
        args = model_inputs(lengths)
        theirs = [interop.to_torch(interop.to_cupy(a), copy=True) for a in args]
        leaves = [values_of(a).requires_grad_() for a in theirs]
        torch.compiler.cudagraph_mark_step_begin()
        value = compiled(*theirs)
        assert_all_near([value, *torch.autograd.grad(value, leaves)], expected_of_model(*args))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@on_hardware
@on_the_gpu
def test_pinned_values_go_to_the_gpu_with_no_wait(torch, with_torch):
    x = ragged.from_lengths(torch.ones(3), [2, 1]).pin_memory()
    x.to_device("cuda").sum(1)
    with with_torch.making_no_wait():
        sums = x.to_device("cuda", non_blocking=True).sum(1)
    assert sums.tolist() == [2, 1]


@on_hardware
@on_the_gpu
@pytest.mark.parametrize("source", [ragged.nn.relu, interop.to_jax], ids=["result", "hand-off"])
def test_jax_may_drop_an_array_that_it_has_yet_to_read(with_jax, source):
    import jax.numpy as jnp

    big = jnp.ones((8192, 8192))
    for _ in range(3):
        y = source(jnp.zeros(2**20) if source is ragged.nn.relu else cupy.zeros(2**20, "f4"))
        busy = big @ big
        z = y + 1
        del y
        others = [cupy.full(2**20, 5, "f4") for _ in range(4)]
        assert float(z.max()) == 1 and busy.shape and others


# Each starts with a first use, in a process that has not imported CuPy.
FAILING = {
    "torch": """
import torch, ragged
add = torch.compile(lambda v, a, b: (ragged.from_offsets(v, a) + ragged.from_offsets(v, b)).sum(1))
put = lambda a: torch.tensor(a, device="cuda")
""",
    "jax": """
import jax, ragged
add = jax.jit(lambda v, a, b: (ragged.from_offsets(v, a) + ragged.from_offsets(v, b)).sum(1))
put = jax.numpy.array
""",
}


@on_hardware
@on_the_gpu
def test_a_failed_check_is_a_device_side_assertion_that_names_the_cause(framework):
    calls = """
for other in ([0, 2, 3], [0, 1, 3]):
    print(add(put([1.0, 2.0, 3.0]), put([0, 2, 3]), put(other)).tolist(), flush=True)
"""
    process = child.start("-c", FAILING[framework.name] + calls)
    printed, errors = process.communicate(timeout=120)
    assert process.returncode and printed.startswith("[6.0, 6.0]") and "]\n[" not in printed
    assert "different lengths" in printed + errors
