"""The Python array API standard: the namespace, `asarray`, creation, dtypes and inspection."""

import array_api_compat
import numpy as np
import pytest

import ragged
from tests.support import BFLOAT16, FLOAT32, assert_close, device_name, host, put, shares_memory

ITEMS = [[3.0, 1.0, 2.0], [], [5.0, 4.0]]


def standardized_ranks(x):
    """Written against the standard alone."""
    xp = array_api_compat.array_namespace(x)
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    scale = xp.asarray(2, dtype=xp.result_type(x, xp.float32), device=array_api_compat.device(x))
    tiny = xp.finfo(x.dtype).eps
    order = xp.argsort(x, axis=-1, descending=True)
    y = xp.take_along_axis(xp.pow(xp.abs(centred) + tiny, scale), order, axis=-1)
    return xp.concat([xp.cumulative_sum(y, axis=-1, include_initial=True), xp.atan(x)], axis=-1)


def test_code_for_the_standard_runs_and_has_gradients(device):
    x = ragged.array([ITEMS[0], ITEMS[2]])
    for found, item in zip(standardized_ranks(x), host(x), strict=True):
        assert_close(found, standardized_ranks(item))
    gradient = ragged.grad(lambda a: standardized_ranks(a).sum())
    for found, item in zip(gradient(x), x, strict=True):
        assert_close(found, host(gradient(item)))


def test_the_namespace(device):
    x = ragged.array(ITEMS)
    assert array_api_compat.array_namespace(x, 2.0, x) is ragged
    assert x.__array_namespace__(api_version=ragged.__array_api_version__) is ragged
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2019.12")
    assert array_api_compat.to_device(x, "cpu").device == "cpu"
    with pytest.raises(ValueError, match="current stream"):
        x.to_device("cpu", stream=1)


def test_inspection(device):
    info, numpys = ragged.__array_namespace_info__(), np.__array_namespace_info__()
    assert info.default_device() == device and {"cpu", device} <= set(info.devices())
    assert info.default_dtypes(device=device) == numpys.default_dtypes()
    for kind in (None, "integral", ("bool", "real floating")):
        assert info.dtypes(kind=kind) == numpys.dtypes(kind=kind)
    assert all(getattr(ragged, name) == dtype for name, dtype in info.dtypes().items())
    most = info.capabilities()["max dimensions"]
    assert ragged.zeros((1, ragged.Dim([2]), *[1] * (most - 2))).ndim == most
    with pytest.raises(ValueError, match="device must be"):
        info.dtypes(device="tpu")


@pytest.mark.parametrize("is_ragged", [False, True])
def test_asarray_copies_only_if_it_must_or_is_told_to(device, is_ragged):
    values = put(np.arange(3.0), device)
    a = ragged.from_lengths(values, [2, 1]) if is_ragged else values
    assert ragged.asarray(a) is ragged.asarray(a, float, device=a.device, copy=False) is a
    assert ragged.astype(a, float, copy=False) is a
    for copy in (ragged.asarray(a, copy=True), ragged.astype(a, float), ragged.copy(a)):
        assert ragged.array_equal(copy, a) and not ragged.may_share_memory(copy, a)
    moved = ragged.asarray(a, "bfloat16", device="cpu")
    assert (moved.shape, moved.dtype, device_name(moved)) == (a.shape, BFLOAT16, "cpu")
    assert device_name(ragged.asarray(moved)) == "cpu"
    assert ragged.array_equal(ragged.astype(moved, float, device=device), a)
    for options in [{"dtype": FLOAT32}] + [{"device": "cpu"}] * (device != "cpu"):
        with pytest.raises(ValueError, match="copy=False"):
            ragged.asarray(a, copy=False, **options)


def test_asarray_of_python_data(device):
    for data in (3, 2.5, True, [], [[1, 2], [3, 4]], range(3)):
        found = ragged.asarray(data)
        assert device_name(found) == device
        np.testing.assert_array_equal(host(found), np.asarray(data), strict=True)
    assert ragged.asarray(ITEMS, FLOAT32).tolist() == ITEMS
    assert ragged.asarray([2**64 - 1, 1], "uint64").tolist() == [2**64 - 1, 1]
    rows = [put(np.ones(n), device) for n in (2, 2, 3)]
    assert ragged.asarray(rows[:2]).shape == (2, 2)
    assert ragged.asarray(rows).shape == (3, ragged.Dim([2, 2, 3]))
    with pytest.raises(OverflowError):
        ragged.asarray([300], "uint8")
    with pytest.raises(ValueError, match="copy=False"):
        ragged.asarray([1], copy=False)
    with pytest.raises(TypeError, match="masked"):
        ragged.asarray(np.ma.array([1]))


def test_asarray_of_the_other_byte_order():
    a = np.arange(3, dtype=">f4")
    assert ragged.asarray(a).dtype == FLOAT32 and ragged.asarray(a).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="copy=False"):
        ragged.asarray(a, copy=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.arange(4),
        lambda xp: xp.arange(1, 2, 0.25),
        lambda xp: xp.arange(5, stop=-1, step=-2, dtype=xp.int32),
        lambda xp: xp.arange(3, 1),
        lambda xp: xp.linspace(0, 1, 7),
        lambda xp: xp.linspace(2, 3, 1),
        lambda xp: xp.linspace(2, 3, 0),
        lambda xp: xp.linspace(-5, 5, num=4, endpoint=False, dtype=xp.int64),
        lambda xp: xp.linspace([0, 1], 5, 3),
        lambda xp: xp.eye(2, 3, k=1, dtype=xp.float32),
        lambda xp: xp.meshgrid([1, 2], [3, 4, 5])[1],
        lambda xp: xp.meshgrid([1, 2])[0],
        lambda xp: xp.cumulative_sum([1, 2], include_initial=True),
        lambda xp: xp.permute_dims(xp.reshape([1, 2, 3, 4, 5, 6], (2, -1)), (1, 0)),
        lambda xp: xp.round([0.5, 1.5]),
    ],
)
def test_dense_results_are_numpys_on_the_default_device(device, call):
    found, expected = call(ragged), call(np)
    assert (device_name(found), found.dtype) == (device, expected.dtype)
    assert_close(found, expected)


def test_a_range_in_each_item(device):
    start, lengths, step = put(np.array([5, 9]), device), [3, 1], 2
    advice = "start[:, None] + step * ragged.arange(lengths)"
    with pytest.raises(TypeError) as caught:
        ragged.arange(start, start + 6, step)
    assert advice in str(caught.value)
    assert eval(advice, None, locals() | {"lengths": lengths}).tolist() == [[5, 7, 9], [9]]
    with pytest.raises(MemoryError, match="GiB"):
        ragged.arange(2**50)


def test_from_dlpack_without_offsets(device):
    a = put(np.arange(3), device)
    assert shares_memory(ragged.from_dlpack(a), a)
    assert not shares_memory(ragged.from_dlpack(a, copy=True), a)
    assert device_name(ragged.from_dlpack(a, device="cpu")) == "cpu"


def test_reshape_copies_as_it_is_told(device):
    x = ragged.from_lengths(put(np.ones((3, 2)), device), [2, 1])
    assert ragged.may_share_memory(ragged.reshape(x, (2, -1), copy=False), x)
    assert not ragged.may_share_memory(np.reshape(x, (2, -1), copy=True), x)
    with pytest.raises(ValueError, match="needs a copy"):
        ragged.reshape(x.mT, (2, -1), copy=False)
    with pytest.raises(ValueError, match="differ in size"):
        ragged.reshape(x.values[1:], x.shape)


def test_questions_about_shapes_and_dtypes(on_the_cpu):
    x = ragged.array(ITEMS, FLOAT32)
    for xp in (np, ragged):
        assert (xp.shape(x), xp.ndim(x), xp.size(x), xp.size(x, 1)) == (x.shape, 2, 5, x.shape[1])
        assert xp.result_type(x, 1.0, np.int8) == FLOAT32
        assert xp.can_cast(x, np.float64) and not xp.can_cast(x, np.int64)
        assert xp.shares_memory(x, x[:1]) and not xp.shares_memory(x[:1], x[1:])
        assert xp.isrealobj(x) and xp.iscomplexobj(x * 1j)
        assert xp.array_equiv(x * 0, [0]) and not xp.array_equiv(x, x[:2])
    assert (ragged.shape([[1, 2]]), ragged.size([[1, 2]]), ragged.ndim(1)) == ((1, 2), 2, 0)
    assert ragged.broadcast_shapes((3, 1, 2), (*x.shape, 1), ()) == (*x.shape, 2)
    assert ragged.broadcast_shapes((3, 1), 2) == (3, 2) and ragged.broadcast_shapes() == ()
    assert ragged.finfo(x).eps == np.finfo(FLOAT32).eps and ragged.iinfo(x.positions()).bits == 64
    assert ragged.finfo("bfloat16").eps == 2**-7
    assert ragged.isdtype(BFLOAT16, ("bool", "real floating"))
    assert not ragged.isdtype(BFLOAT16, ragged.float32) and not ragged.isdtype(x.dtype, "integral")


def test_a_descending_sort_keeps_subnormals(device):
    x = ragged.array([[1e-42, np.nan, 3e-42, -0.0, -2e-42]], FLOAT32)
    assert ragged.argsort(x, descending=True).tolist() == [[2, 0, 3, 4, 1]]
    found = host(ragged.sort(x, descending=True).values)
    assert found[:4].tobytes() == host(x.values)[[2, 0, 3, 4]].tobytes() and np.isnan(found[4])


def test_nan_to_num_of_bfloat16(device):
    x = ragged.array([[np.nan, 1], [np.inf, -np.inf]], BFLOAT16)
    largest = float(ragged.finfo(x).max)
    assert ragged.nan_to_num(x, neginf=-2).tolist() == [[0, 1], [largest, -2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ragged.unstack(x, axis=1), "lengths differ"),
        (lambda x: ragged.cumulative_sum(x), "needs axis="),
        (lambda x: ragged.cumulative_sum(x, axis=0, include_initial=True), "along the batch"),
        (lambda x: ragged.linspace(x, 1, 3), "batch must stay"),
        (lambda x: ragged.linspace(x, 1, x.shape[1]), "of shape"),
        (lambda x: ragged.meshgrid(x[..., None]), "meshgrid takes"),
        (lambda x: ragged.ravel(x, "F"), "order 'C'"),
    ],
)
def test_what_has_no_meaning_is_refused(on_the_cpu, call, message):
    with pytest.raises(ValueError, match=message):
        call(ragged.array(ITEMS))
