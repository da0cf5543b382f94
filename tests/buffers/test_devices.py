import os
import subprocess
import sys

import cupy
import numpy as np
import pytest

import ragged
from tests.support import (
    FLOAT32,
    assert_same_items,
    device_name,
    put,
    random_array,
    random_layout,
    refused,
)
from tests.support.operations import OPERATIONS, assert_same_result

TWO_GPUS = [pytest.mark.cuda, pytest.mark.simulator]


@pytest.fixture
def unset_default(monkeypatch):
    monkeypatch.setattr(ragged._buffers.devices, "_default", None)
    monkeypatch.delenv("RAGGED_DEVICE", raising=False)


def test_lists_go_to_the_default_and_arrays_stay(device):
    assert ragged.array([[1]]).device == ragged.from_lengths([1], [1]).device == device
    assert ragged.array([[[1]], []]).device == ragged.from_dense([[1]]).device == device
    assert ragged.from_padded([[1]]).device == ragged.array([]).device == device
    assert ragged.array([np.ones(1), [2]]).device == ragged.array(np.ones((1, 1))).device == "cpu"
    assert ragged.array([put([1], device), [2]], device="cpu").tolist() == [[1], [2]]
    assert ragged.array([np.ones(1), put([2], device)], device=device).tolist() == [[1], [2]]
    assert ragged.array([put([], device)]).device == device


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("named", "found"), [("", "cuda:0"), ("cpu", "cpu"), (" CUDA ", "cuda:0"), ("cuda:0", "cuda:0")]
)
def test_the_environment_names_the_default(unset_default, monkeypatch, named, found):
    monkeypatch.setenv("RAGGED_DEVICE", named)
    assert ragged.default_device() == ragged.array([[1]]).device == found


@pytest.mark.cuda
def test_devices_that_do_not_exist(unset_default, monkeypatch):
    monkeypatch.setenv("RAGGED_DEVICE", "gpu")
    with pytest.raises(ValueError, match=r"RAGGED_DEVICE must be .* not 'gpu'"):
        ragged.default_device()
    ragged.set_default_device("cpu")
    for name in ("cuda:99", "cuda:-1", "cpu:0", 0, None):
        with pytest.raises(ValueError, match=f"device .*{name!r}"):
            ragged.set_default_device(name)
    assert ragged.default_device() == "cpu"


@pytest.mark.not_quick
@pytest.mark.parametrize("prelude", ["pass", "sys.modules['cupy'] = None"], ids=["GPU", "CuPy"])
def test_a_machine_that_lacks(prelude):
    script = (
        f"import sys; {prelude}; import ragged;"
        "x = ragged.array([[1]]); print(x.device); x.to_device('cuda')"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "RAGGED_DEVICE": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "cpu\n"
    assert "RuntimeError: device is 'cuda', but CuPy" in done.stderr


@pytest.mark.cuda
@pytest.mark.simulator
def test_plain_cuda_follows_the_current_device(unset_default):
    assert ragged.default_device() == "cuda:0"
    with cupy.cuda.Device(1):
        assert ragged.default_device() == ragged.array([[1]]).device == "cuda:1"
        ragged.set_default_device("cuda:1")
    assert ragged.array([[1]]).device == "cuda:1"


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(["cuda:0", "cpu"], marks=pytest.mark.cuda),
        pytest.param(["cuda:1", "cuda:0", "cuda:1", "cpu"], marks=TWO_GPUS),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(4))
def test_to_device(route, seed):
    x, items = random_layout(np.random.default_rng(seed), route[0])
    for device in route:
        x = x.to_device(put(0, device).device)
        assert x.device == device
        assert_same_items(x.copy(), items)
        assert x.segment_ids().device == device


@pytest.mark.parametrize(
    "device",
    [pytest.param("cuda:0", marks=pytest.mark.cuda), pytest.param("cuda:1", marks=TWO_GPUS)],
)
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_runs_where_its_input_is(device, name):
    x, _ = random_array(np.random.default_rng(0), [3, 0, 5], (2, 4), FLOAT32, "cpu")
    moved = x.to_device(device)
    assert_same_result(OPERATIONS[name](moved), OPERATIONS[name](x), device)
    assert repr(moved).endswith(f"device={device!r})")
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize(
    ("here", "there"),
    [
        pytest.param("cpu", "cuda:0", marks=pytest.mark.cuda),
        pytest.param("cuda:0", "cpu", marks=pytest.mark.cuda),
        pytest.param("cuda:0", "cuda:1", marks=TWO_GPUS),
    ],
)
def test_mixed_devices_are_named(here, there):
    x = ragged.from_lengths(put(np.ones((2, 2, 2)), here), [2])
    y = x.to_device(there)
    square, other = x.values[0], y.values[0]
    calls = [
        lambda: x + y,
        lambda: x + other,
        lambda: other + x,
        lambda: np.add(x, 1, out=y),
        lambda: ragged.add(square, other),
        lambda: ragged.add(square, 1, out=other),
        lambda: x @ other,
        lambda: ragged.array([square, other]),
        lambda: ragged.nn.linear(x, other),
        lambda: ragged.nn.linear(x, square, other[0]),
        lambda: ragged.nn.layer_norm(x, other[0]),
        lambda: ragged.nn.layer_norm(x, None, other[0]),
        lambda: ragged.attention(x, y, x),
        lambda: ragged.attention(x, x, y),
    ]
    if there != "cpu":  # Indices and masks may come from the host.
        calls.append(lambda: ragged.take(square, put([0], there)))
        calls.append(lambda: ragged.from_padded(square, mask=other))
    for call in calls:
        with refused(ValueError, f"on {here} but .* on {there}|on {there} but .* on {here}"):
            call()


OLD_GPU = """
import dataclasses
from tests import gpusim
from tests.gpusim.architectures import ARCHITECTURES

ARCHITECTURES["70"] = dataclasses.replace(ARCHITECTURES["75"], number=70)
gpusim.install()
import cupy
import ragged

assert ragged.default_device() == "cpu"
x = cupy.empty((3, 1, 8), "float16")
for call in (
    lambda: ragged.from_lengths(x, [1, 2]),
    lambda: ragged.array([[1.0]], device="cuda"),
    lambda: ragged.nn.gelu(x),
):
    try:
        call()
    except RuntimeError as error:
        print(error)
assert not ragged.kernels.cuda.common.launch._raw_kernel.cache_info().currsize
"""


@pytest.mark.simulator
def test_a_gpu_older_than_sm_75_is_refused_before_anything_is_compiled():
    environment = os.environ | {"GPUSIM_ARCH": "70"}
    printed = subprocess.check_output([sys.executable, "-c", OLD_GPU], env=environment, text=True)
    assert printed.count("cuda:0 is an sm_70 GPU, but ragged needs sm_75") == 3


@pytest.mark.cuda
@pytest.mark.simulator
def test_a_kernel_used_on_one_gpu_works_on_the_next():
    for device in ("cuda:0", "cuda:1"):
        total = ragged.array([[1, 2], [3]], device=device).sum(1)
        assert (total.tolist(), device_name(total)) == ([3, 3], device)
