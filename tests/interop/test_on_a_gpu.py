"""What the bridges do on a GPU: with a stand-in for the framework, and with the real ones."""

import weakref

import cupy
import numpy as np
import pytest

import ragged
from ragged import _primitives, interop
from ragged._dlpack import to_dense
from ragged.interop._plan import Plan
from ragged.interop._streams import as_guest
from tests import gpusim
from tests.interop.support import assert_all_near, expected_of_model, model, model_inputs, values_of
from tests.producer import Producer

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

    with gpusim.measure() as counts, as_guest(device, caller.stream.ptr, allocate):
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
