"""`to`, the methods that only tensors have, and torch's files."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ragged
from ragged._numpy.methods.tensor import SPELLINGS
from ragged.interop import to_torch

torch = pytest.importorskip("torch")
functions = pytest.importorskip("ragged.interop._torch.functions")
pytestmark = pytest.mark.usefixtures("on_the_cpu")
ITEMS = [[1.0, 2.0], [], [3.0]]


def batch():
    return to_torch(ragged.array(ITEMS, np.float32, device="cpu"))


def test_to_takes_what_a_tensors_does():
    x = batch()
    wide = x.to(torch.float64)
    for y in (
        wide, x.to("cpu", torch.float64, True), x.to(wide), x.to(wide.values),
        x.to(device=torch.device("cpu"), dtype=torch.float64, non_blocking=True),
    ):  # fmt: skip
        assert (y.dtype, y.tolist(), y.shape[1]) == (torch.float64, ITEMS, x.shape[1])
    assert x.to("cpu") is x.to(x.dtype) is x.to() is x
    assert x.to(copy=True).values.data_ptr() != x.values.data_ptr()
    with pytest.raises(ValueError, match="no memory format"):
        x.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("compiles", [False, True])
def test_to_keeps_the_gradient(with_torch, compiles):
    def widen(x):
        assert not hasattr(x, "dim")
        return x.to(torch.float64) * 2

    x = with_torch.put(ragged.array(ITEMS, np.float32))
    x.values.requires_grad_()
    (with_torch.compile(widen) if compiles else widen)(x).values.sum().backward()
    assert x.values.grad.tolist() == [2, 2, 2]


def test_to_takes_tensors_to_a_gpu(with_torch, monkeypatch):
    from ragged.interop._torch import memory

    to = torch.Tensor.to
    with monkeypatch.context() as patch:  # On a pretended GPU, all tensors are said to be there.
        patch.setattr(memory, "device_of", lambda tensor: "cpu")
        x = ragged.from_lengths(torch.tensor([1.0, 2.0, 3.0], requires_grad=True), [2, 0, 1])
    if with_torch.is_pretended:
        monkeypatch.setattr(
            torch.Tensor, "to", lambda a, *args, **options: to(a, *args, **options)
            if args != (with_torch.device,) else a.clone(),
        )  # fmt: skip
    there = x.to(with_torch.device, non_blocking=True)
    assert (there.device, there.shape[1]) == (with_torch.device, x.shape[1])
    assert there._segments is x.shape[1]._exports[f"torch {with_torch.device}"]
    sums = there.sum(axis=1)
    sums.sum().backward()
    assert (sums.tolist(), x.values.grad.tolist()) == ([3, 0, 3], [1, 1, 1])


def test_to_leaves_other_values_in_their_library(device):
    x = ragged.array(ITEMS, device="cpu")
    there = x.to(torch.device(device), torch.float32, non_blocking=True)
    for y in (there, x.to(there), x.to(np.float32).to(device=device)):
        assert (y.device, y.dtype, y.tolist()) == (device, np.float32, ITEMS)
    assert x.to("cpu") is x.to("float64") is x
    assert not np.shares_memory(x.to(copy=True).values, x.values)


def test_trainers_move_a_batch(device):
    x = ragged.array(ITEMS, device="cpu")  # Unlike a tensor, it can reach the simulator.
    encoding = pytest.importorskip("transformers").BatchEncoding({"ids": x})
    assert encoding.to(device)["ids"].device == device
    send_to_device = pytest.importorskip("accelerate.utils").send_to_device
    assert send_to_device({"ids": [x]}, torch.device(device), True)["ids"][0].device == device
    assert send_to_device(batch(), "cpu").tolist() == ITEMS


def test_a_method_of_tensors_alone_gives_our_spelling():
    x = batch()
    for name, advice in SPELLINGS.items():
        assert not hasattr(x, name)
        assert hasattr(torch.Tensor, name)
        if f"torch.{name}(" in advice:
            assert functions._rule_number(getattr(torch, name)) >= 0, name
    for name in set(dir(torch.Tensor)) & set(dir(torch)) - set(dir(x)):
        is_function = callable(function := getattr(torch, name)) and name[0] != "_"
        assert not is_function or functions._rule_number(function) < 0, name
    for name, advice in [("view", "x.reshape"), ("cuda", r'x.to\("cuda"\)'), ("dim", "x.ndim")]:
        with pytest.raises(AttributeError, match=advice):
            getattr(x, name)
    attention = torch.nn.MultiheadAttention(1, 1, batch_first=True)
    layer = torch.nn.TransformerEncoderLayer(1, 1, 1, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    for call in (lambda a: attention(a, a, a), layer, encoder):
        with pytest.raises(AttributeError, match=r"MultiheadAtt.*ragged.attention\(q, k, v\)"):
            call(x[..., None])


def test_torch_load_reads_with_its_defaults(tmp_path):
    x, lists = batch(), to_torch(ragged.array([[[1], [2, 3]], []]))
    torch.save({"x": x, "y": x * 2, "lists": lists, "none": x[:0]}, tmp_path / "batch.pt")
    loaded = torch.load(tmp_path / "batch.pt")
    assert [a.tolist() for a in loaded.values()] == [ITEMS, (x * 2).tolist(), lists.tolist(), []]
    assert loaded["x"].shape[1] is loaded["y"].shape[1]
    for imports in ("torch, ragged", "ragged, torch"):
        program = f"import sys, {imports}; print(torch.load(sys.argv[1])['x'].values.tolist())"
        printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "batch.pt"])
        assert printed.strip() == b"[1.0, 2.0, 3.0]"


def test_older_torch_can_read_our_entries_on_its_list():
    names = [f"{a.__module__}.{a.__name__}" for a in torch.serialization.get_safe_globals()
             if not isinstance(a, tuple)]  # fmt: skip
    assert {"ragged.RaggedArray", "ragged.Dim"} <= set(names)


def test_a_file_cannot_set_lengths_that_were_never_checked():
    class Unchecked:
        def __reduce__(self):
            return ragged.Dim, ([1], 0), (None, {"_total": 9})

    torch.save(Unchecked(), file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="Can only build"):
        torch.load(io.BytesIO(file.getvalue()))
