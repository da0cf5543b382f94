"""Tensors as arguments and as values, and the dtypes of the results."""

import copy
import pickle

import numpy as np
import pytest

import ragged
from ragged import nn
from ragged.interop import to_torch
from tests.interop.support import (
    expected_of_model,
    model,
    model_inputs,
)
from tests.interop.torch.support import leaves_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_a_tensor_can_still_be_resized_and_then_reaches_no_kernel():
    x = ragged.from_lengths(torch.ones(5), [2, 3])
    assert x.sum(1).tolist() == [2, 3] and x.values.untyped_storage().resizable()
    x.values.resize_(2)
    with pytest.raises(ValueError, match="add up to 5 but values has 2 rows"):
        x.sum(1)


def test_tensors_of_no_axes_are_numbers_unless_a_gradient_is_at_stake():
    x = ragged.from_lengths(torch.ones(3), list(torch.tensor([2, 1])))
    padded = x.to_padded(torch.tensor(7.0), shape=(None, x.lengths.max()))
    assert padded.tolist() == [[1, 1], [1, 7]]
    assert ragged.array([list(item) for item in x]).tolist() == x.tolist()
    with pytest.raises(TypeError, match="gradient would be lost"):
        x.to_padded(torch.tensor(7.0, requires_grad=True))


def test_tensors_are_noticed_in_iterators_long_lists_and_keys():
    plain = ragged.array([[1.0, 2.0], [3.0]])
    (x,), _ = leaves_of([plain])
    for made in (
        ragged.array(item for item in x),
        ragged.concatenate([*[plain] * 9, x, *[plain] * 9]),
    ):
        assert made.values.requires_grad
    assert plain[x > 1].tolist() == [[2], [3]]
    assert type(ragged.from_lengths(lengths=x.lengths, values=plain.values).values) is np.ndarray


def test_autocast_follows_torch():
    (x, table, weight, gain), leaves = leaves_of(args := model_inputs([3, 0, 7, 1]))
    heads = x.reshape(4, x.shape[1], 2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = nn.linear(x, weight)
        mixed = ragged.attention(heads, heads.astype(torch.bfloat16), heads)
        assert (
            narrow.dtype
            == mixed.dtype
            == (x @ weight.T).dtype
            == (x @ x.mT).dtype
            == torch.bfloat16
        )
        assert nn.cross_entropy(narrow, x.positions()).dtype == nn.gelu(x).dtype == torch.float32
        loss = model(x, table, weight, gain)
    loss.backward()
    assert [leaf.grad.dtype for leaf in leaves] == [torch.float32] * 4
    assert loss.item() == pytest.approx(expected_of_model(*args)[0], rel=0.05)


def test_promotion_is_torchs_and_operands_may_be_of_either_library():
    x = to_torch(plain := ragged.array([[1, 2], [3]]))
    assert (x * 0.5).dtype == ragged.sqrt(x).dtype == torch.float32
    column = torch.tensor([[10], [20]])
    for found in (
        x + column,
        column + x,
        plain + column,
        x + column.numpy(),
        x + column.tolist(),
        np.add(x, column),
    ):
        assert isinstance(found.values, torch.Tensor) and found.tolist() == [[11, 12], [23]]
    assert isinstance(plain[torch.tensor([1])].values, np.ndarray)


def test_creation_printing_copying_and_pickling():
    (values,), _ = leaves_of([np.arange(6.0).reshape(3, 2)])
    dim = ragged.Dim([2, 1])
    for x in [
        ragged.RaggedArray(values, (2, dim, 2)),
        ragged.from_lengths(values, torch.tensor([2, 1])),
        ragged.from_offsets(values, [0, 2, 3]),
        ragged.array([values[:2], values[2:]]),
        ragged.from_segment_ids(values, torch.tensor([0, 0, 1])),
    ]:
        assert x.shape == (2, dim, 2) and x.values.requires_grad
        assert (x.size, x.nbytes, x.device, x.is_contiguous) == (6, 48, "cpu", True)
        assert [item.tolist() for item in x] == x.tolist() == [[[0, 1], [2, 3]], [[4, 5]]]
    assert repr(x).endswith("dtype=float64, library=torch)") and "<svg" in x._repr_html_()
    x.offsets[1] = 9
    assert (x.offsets.tolist(), x.lengths.tolist()) == ([0, 2, 3], [2, 1])
    for twin in (pickle.loads(pickle.dumps(x.detach(), 5)), copy.deepcopy(x.detach())):
        assert isinstance(twin.values, torch.Tensor) and ragged.array_equal(twin, x)


@pytest.mark.parametrize("call", [ragged.sum, ragged.prod, ragged.cumsum, ragged.cumprod])
def test_sums_of_unsigned_tensors_are_int64(with_torch, call):
    x = with_torch.put(plain := ragged.from_lengths(np.array([200, 100, 3], "u1"), [2, 1]))
    for axis in (1, 0, None):
        found, expected = call(x, axis) - 301, call(plain, axis).astype(np.int64) - 301
        assert found.dtype == torch.int64 and found.tolist() == expected.tolist()
    assert call(x, 1, dtype=torch.uint64).dtype == torch.uint64


def test_a_tensor_that_is_only_a_size_an_axis_or_a_key_decides_no_library():
    x, one = ragged.array([[[1.0], [2.0]], [[3.0]]], device="cpu"), torch.tensor(1)
    results = [x.cumsum(one), x.cumprod(one), x.argsort(one), x.squeeze(one + 1), x.take([one], 0)]
    results += [make((one, 2), device="cpu") for make in (ragged.zeros, ragged.ones, ragged.empty)]
    assert {type(getattr(a, "values", a)) for a in results} == {np.ndarray}
    assert ragged.grad(lambda a: a.cumsum(one).sum())(x).tolist() == [[[2], [1]], [[1]]]
