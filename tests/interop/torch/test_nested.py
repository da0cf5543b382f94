"""Nested tensors, in and out. What is expected comes from plain lists of items."""

import numpy as np
import pytest

import ragged
from ragged import interop
from tests.support import BFLOAT16, FLOAT32, assert_same_items, random_array, random_layout

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


def items_of(nested):
    return [interop.to_numpy(item) for item in nested.unbind()]


def assert_holds(x, items):
    assert isinstance(x.values, torch.Tensor)
    assert_same_items(interop.to_numpy(x), items)


def images(sizes=((2, 3), (1, 5), (4, 2))):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((2, *size)) for size in sizes]


@pytest.mark.parametrize("seed", range(12))
def test_a_ragged_axis_anywhere_goes_there_and_back(seed):
    x, items = random_layout(np.random.default_rng(seed), "cpu", [FLOAT32, BFLOAT16][seed % 2])
    nested = interop.to_nested(x)
    assert nested.layout == torch.jagged
    assert_same_items(ragged.array(items_of(nested), ragged_axes=range(1, x.ndim)), items)
    assert_holds(back := interop.from_nested(nested), items)
    assert back.shape == x.shape


@pytest.mark.parametrize("lengths", [[], [0, 0], [2, 2]])
def test_empty_and_even_batches_keep_their_shape(lengths):
    x, _ = random_array(np.random.default_rng(0), np.array(lengths, int), (3,), FLOAT32, "cpu")
    assert interop.from_nested(interop.to_nested(x)).shape == x.shape


def test_the_jagged_layout_shares_memory_also_with_heads_first():
    x, items = random_array(np.random.default_rng(0), [3, 0, 2], (2, 4), FLOAT32, "cpu")
    heads = interop.from_nested(interop.to_nested(x).transpose(1, 2))
    assert heads.shape == (3, 2, x.shape[1], 4)
    assert heads.values.data_ptr() == x.values.ctypes.data
    assert_holds(heads, [item.swapaxes(0, 1) for item in items])


def test_conversions_of_one_dim_add_up_and_pad_to_the_longest():
    x = ragged.array([[1.0, 2.0], [], [3.0]], device="cpu")
    with torch.inference_mode():
        interop.to_nested(x)
    total = interop.to_nested(x) + interop.to_nested(interop.to_torch(x) * 10)
    assert not total.offsets().is_inference()
    assert total.to_padded_tensor(0.0).tolist() == [[11, 22], [0, 0], [33, 0]]


def test_a_result_can_meet_the_tensor_that_it_came_from():
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
    sums = interop.to_nested(ragged.cumsum(interop.from_nested(nested), 1))
    assert interop.from_nested(nested + sums).tolist() == [[2, 3], [2]]


def test_gradients_flow_out_and_back_in():
    values = torch.arange(10.0).reshape(5, 2).requires_grad_()
    x = interop.from_nested(interop.to_nested(ragged.from_lengths(values, [2, 0, 3])) * 3)
    (x.sum(axis=1) * torch.tensor([[1.0], [5.0], [2.0]])).sum().backward()
    assert values.grad.tolist() == [[3, 3]] * 2 + [[6, 6]] * 3


def narrowed(dense, starts, lengths):
    return torch.nested.narrow(dense, 1, torch.tensor(starts), torch.tensor(lengths), torch.jagged)


def test_holes_are_left_out_and_get_no_gradient():
    dense = torch.tensor([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]], requires_grad=True)
    x = interop.from_nested(narrowed(dense, [0, 1, 2], [2, 0, 1]))
    assert x.tolist() == [[1, 2], [], [9]]
    (x.values**2).sum().backward()
    assert dense.grad.tolist() == [[2, 4, 0], [0, 0, 0], [0, 0, 18]]


def test_a_hole_between_two_items_is_not_read_as_data():
    dense = torch.tensor([[1, 2, 3], [4, 5, 6]])
    offsets, lengths = torch.tensor([0, 5, 6]), torch.tensor([3, 1])
    holed = torch.nested.nested_tensor_from_jagged(dense.ravel(), offsets, lengths)
    assert interop.from_nested(holed).tolist() == [[1, 2, 3], [6]]
    view = narrowed(dense, [0, 2], [3, 1])
    if view.lengths() is None:  # Up to 2.13 at least, torch forgets them here.
        with pytest.raises(ValueError, match=r"item 0 has 5 rows, .* has lost a hole"):
            interop.from_nested(view)
    else:
        assert interop.from_nested(view).tolist() == [[1, 2, 3], [6]]


def test_rows_outside_the_offsets_are_left_out():
    offsets = torch.tensor([2, 3, 5], dtype=torch.int32)
    x = interop.from_nested(torch.nested.nested_tensor_from_jagged(torch.arange(6), offsets))
    assert x.tolist() == [[2], [3, 4]]
    assert [item.tolist() for item in interop.to_nested(x).unbind()] == [[2], [3, 4]]


def test_images_go_through_the_strided_layout_with_their_gradients():
    leaves = [torch.tensor(image, requires_grad=True) for image in images()]
    x = interop.from_nested(torch.nested.as_nested_tensor(leaves), ragged_axes=(2, 3))
    assert x.shape == (3, 2, ragged.Dim([2, 1, 4]), ragged.Dim([3, 5, 2]))
    assert_holds(x, images())
    nested = interop.to_nested(x * x)
    assert nested.layout == torch.strided
    sum(item.sum() for item in nested.unbind()).backward()
    for leaf, item, image in zip(leaves, items_of(nested), images(), strict=True):
        np.testing.assert_array_equal(item, image * image)
        np.testing.assert_array_equal(leaf.grad, 2 * image)


def test_strided_views_and_empty_batches():
    nested = torch.nested.nested_tensor(list(map(torch.tensor, images()))).transpose(1, 3)
    assert_holds(interop.from_nested(nested), [image.T for image in images()])
    none = ragged.array(images(), ragged_axes=(2, 3))[:0]
    assert interop.from_nested(interop.to_nested(none)).tolist() == []


def test_refusals():
    with pytest.raises(TypeError, match="not a dense one"):
        interop.from_nested(torch.ones(2, 3))
    with pytest.raises(TypeError, match="needs a RaggedArray, not list"):
        interop.to_nested([[1]])
    with pytest.raises(ValueError, match="axis 2 has a length for each row"):
        interop.to_nested(ragged.array([[[1, 2], [3]]], device="cpu"))
    too_long = torch.nested.nested_tensor_from_jagged(
        torch.ones(4), torch.tensor([0, 2, 4]), torch.tensor([1, 3])
    )
    with pytest.raises(ValueError, match="item 1 starts at row 2 and has length 3"):
        interop.from_nested(too_long)
