"""Arrow's `variable_shape_tensor`, built here as the format's specification describes it."""

import itertools
import json

import numpy as np
import pytest

import ragged
from ragged import Dim
from ragged.interop import from_arrow, to_arrow
from tests.support import shapes

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def column_of(rows, ndim, **parameters):
    storage = pa.struct({"data": pa.list_(pa.int16()), "shape": pa.list_(pa.int32(), ndim)})
    metadata = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": json.dumps(parameters),
    }
    schema = pa.schema([pa.field("tensors", storage, metadata=metadata)])
    kind = pa.ipc.read_schema(schema.serialize()).field(0).type
    return pa.ExtensionArray.from_storage(kind, pa.array(rows, storage))


def stored(tensor):
    return {"data": tensor.ravel().tolist(), "shape": list(tensor.shape)}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("uniform", [None, [None, None, 3], [2, None, None], [2, None, 3]])
def test_tensors_have_their_own_shapes_in_the_order_of_the_permutation(uniform, order):
    rng, sizes = np.random.default_rng(0), uniform or [None] * 3
    tensors = [rng.integers(99, size=[size or rng.integers(4) for size in sizes]) for _ in range(7)]
    parameters = {"permutation": order} | ({"uniform_shape": uniform} if uniform else {})
    whole = column_of(list(map(stored, tensors)), 3, **parameters)
    seen = [tensor.transpose(order) for tensor in tensors[1:]]
    shape = [sizes[axis] or Dim([a.shape[axis] for a in tensors[1:]]) for axis in order]
    for column in (whole[1:], pa.chunked_array([whole[1:3], whole[3:]])):
        x = from_arrow(column)
        assert (x.shape, x.dtype) == ((6, *shape), np.int16)
        assert x.tolist() == ragged.array(column).tolist() == [a.tolist() for a in seen]
    nested = from_arrow(pa.ListArray.from_arrays([1, 3, 3, 7], whole))
    assert nested.tolist() == [x.tolist()[:2], [], x.tolist()[2:]]
    assert from_arrow(whole[:0]).ndim == 4
    assert ragged.array(list(whole[1:3])).tolist() == x.tolist()[:2]


def test_images_are_not_copied_either_way():
    images = ragged.from_lengths(np.arange(21, dtype="int16").reshape(7, 3), [(2, 3), (1, 1)])
    column = to_arrow(images, tensors=True, copy=False)
    assert column.equals(column_of(list(map(stored, images)), 3, uniform_shape=[None, None, 3]))
    back = from_arrow(column, copy=False)
    assert back.shape == images.shape and np.shares_memory(back.values, images.values)

    planes = to_arrow(images.transpose(0, 3, 1, 2), tensors=True, copy=False)
    assert planes.storage == column.storage and "permutation=[2,0,1]" in str(planes.type)
    assert np.shares_memory(from_arrow(planes, copy=False).values, images.values)
    planar = column_of([stored(np.ones((3, 2, 2), int))], 3, uniform_shape=[3, None, None])
    with pytest.raises(ValueError, match="a uniform axis before one that varies"):
        from_arrow(planar, copy=False)


@shapes.seeded(60)
def test_every_shape_of_tensors_comes_back(rng, device):
    x = shapes.sample(rng, device).x
    if any(isinstance(size, Dim) and size.depth for size in x.shape):
        with pytest.raises(ValueError, match="are not tensors"):
            to_arrow(x, tensors=True)
        return
    column = to_arrow(x, tensors=True)
    column.validate(full=True)
    assert (from_arrow(column).shape, from_arrow(column).tolist()) == (x.shape, x.tolist())


@pytest.mark.parametrize("library", ["pyarrow.parquet", "polars"])
def test_tensors_pass_through_parquet(tmp_path, library):
    reader = pytest.importorskip(library)
    x = ragged.from_lengths(np.arange(14.0).reshape(7, 2), [(2, 3), (0, 4), (1, 1)]).swapaxes(1, 3)
    table = pa.table({"x": to_arrow(x, tensors=True)})
    parquet.write_table(table, tmp_path / "x", row_group_size=2)
    read = reader.read_parquet if library == "polars" else reader.read_table
    back = from_arrow(read(tmp_path / "x")["x"])
    assert (back.shape, back.tolist()) == (x.shape, x.tolist())


def test_a_null_tensor_is_refused_or_empty():
    rows = [{"data": [1, None], "shape": [1, 2]}, None]
    for uniform in ([None, 2], [1, 2]):
        column = column_of(rows, 2, uniform_shape=uniform)
        x = from_arrow(column, fill=9)
        assert (x.shape, x.tolist()) == ((2, Dim([1, 0]), 2), [[[1, 9]], []])
    with pytest.raises(ValueError, match="row 1 is null"):
        from_arrow(column)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [([3, 2], "a shape that does not"), ([-2, -2], "a shape that does not"), ([1, 4], "uniform")],
)
def test_a_wrong_shape_is_refused(shape, cause):
    rows = [{"data": [1, 2], "shape": [1, 2]}, {"data": [1, 2, 3, 4], "shape": shape}]
    with pytest.raises(ValueError, match=f"row 1 .*{cause}"):
        from_arrow(column_of(rows, 2, uniform_shape=[None, 2]))


def test_more_than_32_bits_of_tensors_are_refused():
    x = ragged.from_lengths(np.broadcast_to(np.int8(0), 2**31), [(2**16, 2**15)])
    with pytest.raises(OverflowError, match="export slices"):
        to_arrow(x, tensors=True)
