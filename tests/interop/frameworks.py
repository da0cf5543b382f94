"""One way for tests to use torch and JAX: on the CPU, on a real GPU or on a pretended one."""

import contextlib

import pytest

import ragged
from ragged import interop
from ragged._core.operands import on_device
from ragged.interop._bridge.crossing import wrap_offsets
from tests import gpusim
from tests.interop.support import values_of


class Framework(contextlib.ExitStack):
    stream = None  # Where it is pretended, the one that all of its kernels must use.

    def __init__(self, device, monkeypatch, is_pretended):
        super().__init__()
        self.device, self.is_pretended = device, is_pretended
        self.set_up(monkeypatch)

    def put(self, a):
        """A copy of a ragged or dense array of NumPy's."""
        return getattr(interop, f"to_{self.name}")(on_device(a, self.device), copy=True)

    def fails(self, message):
        """For a check in a graph. On a real GPU it would end the process's use of the device."""
        if self.device != "cpu" and not self.is_pretended:
            pytest.skip("bridge/test_on_a_gpu.py fails assertions in processes of their own")
        return pytest.raises(Exception, match=message)

    @contextlib.contextmanager
    def making_no_wait(self):
        """The simulator counts all waits. On hardware, the framework refuses its own."""
        is_real = self.device != "cpu" and not self.is_pretended
        with (
            gpusim.measure() as counts,
            self.refusing_waits() if is_real else contextlib.nullcontext(),
        ):
            yield counts
        assert counts.waits == 0


class Torch(Framework):
    name = "torch"

    def set_up(self, monkeypatch):
        import torch

        if self.is_pretended:
            from tests.interop.pretend import torch_on_a_gpu

            self.stream = torch_on_a_gpu(monkeypatch)
        elif self.device != "cpu" and not torch.cuda.is_available():
            pytest.skip("needs torch with CUDA")

    def compile(self, function):
        import torch

        torch._dynamo.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    def trace(self, function, x):
        """As `compile` does after Dynamo, which cannot read tests' own use of NumPy."""
        import torch
        from torch.fx.experimental.proxy_tensor import make_fx

        def flat(values, offsets):
            return leaves(function(wrap_offsets(values, offsets, 1)))

        # With symbolic sizes, the cache of fake tensors costs more to fill than it saves.
        uncached = torch._dynamo.config.patch(fake_tensor_cache_enabled=False)
        with torch._guards.tracing(None), uncached:
            graph = make_fx(flat, tracing_mode="symbolic")(x.values, x.offsets)
        return lambda x: graph(x.values, x.offsets)

    def finish(self, results):
        return results

    @contextlib.contextmanager
    def refusing_waits(self):
        import torch

        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


class Jax(Framework):
    name = "jax"

    def set_up(self, monkeypatch):
        import jax

        is_real = self.device != "cpu" and not self.is_pretended
        if is_real and jax.default_backend() != "gpu":
            pytest.skip("needs JAX with CUDA")
        self.enter_context(jax.default_device(jax.devices("gpu" if is_real else "cpu")[0]))
        self.enter_context(jax.default_matmul_precision("highest"))
        if self.is_pretended:
            from tests.interop.pretend import jax_on_a_gpu

            self.stream = jax_on_a_gpu(monkeypatch)
            self.callback(jax.effects_barrier)

    def compile(self, function):
        import jax

        return jax.jit(function)

    def trace(self, function, x):
        return self.compile(lambda x: leaves(function(x))).lower(x).compile()

    def finish(self, results):
        import jax

        return jax.block_until_ready(results)

    def refusing_waits(self):
        import jax

        return jax.transfer_guard_device_to_host("disallow_explicit")


def leaves(result):
    """Its values, and then the offsets of a ragged array with one ragged axis."""
    has_offsets = sum(isinstance(size, ragged.Dim) for size in result.shape) == 1
    return [values_of(result), result.offsets] if has_offsets else [values_of(result)]
