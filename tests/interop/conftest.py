import os

import pytest

from tests import gpusim
from tests.interop import frameworks

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # JAX reads it when it is imported.


def _on(name, device, monkeypatch):
    pytest.importorskip(name)
    kind = frameworks.Torch if name == "torch" else frameworks.Jax
    with kind(device, monkeypatch, is_pretended=device != "cpu" and gpusim.installed()) as made:
        yield made


@pytest.fixture(params=["torch", "jax"])
def framework(request, device, monkeypatch):
    """Each on each device. On the simulator, its CPU build pretends."""
    yield from _on(request.param, device, monkeypatch)


@pytest.fixture
def with_torch(device, monkeypatch):
    yield from _on("torch", device, monkeypatch)


@pytest.fixture
def with_jax(device, monkeypatch):
    yield from _on("jax", device, monkeypatch)
