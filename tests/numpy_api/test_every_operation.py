"""Every operation on awkward inputs: no rows, no features, odd strides, unaligned memory."""

import cupy
import numpy as np
import pytest

import ragged
from tests.support import FLOAT32, host, put, random_values
from tests.support.operations import OPERATIONS, assert_same_result


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("items", [0, 3])
def test_every_operation_on_a_batch_with_no_rows(device, name, items):
    operation = OPERATIONS[name]
    x = ragged.from_lengths(put(np.ones((0, 2, 4), FLOAT32), device), [0] * items)
    full = operation(ragged.from_lengths(np.ones((15, 2, 4), FLOAT32), [5] * 3))
    result = operation(x)
    assert_same_result(result, operation(x.to_device("cpu")), device)
    assert (result.ndim, result.dtype) == (full.ndim, full.dtype)
    if isinstance(full, ragged.RaggedArray):
        assert result.size == 0
    else:  # Only an identity or a fill can be left.
        assert np.unique(host(result)).size <= 1


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_on_rows_with_no_features(device, name):
    x = ragged.from_lengths(put(np.ones((3, 2, 0), FLOAT32), device), [2, 0, 1])
    if ("attention" in name and not name.startswith("merge_")) or name == "lse":
        most = 256 if "neighborhood" in name else 576
        with pytest.raises(ValueError, match=f"must be 1 to {most}"):
            OPERATIONS[name](x)
    elif name == "cross_entropy":
        with pytest.raises(ValueError, match="no classes"):
            OPERATIONS[name](x)
    else:
        assert_same_result(OPERATIONS[name](x), OPERATIONS[name](x.to_device("cpu")), device)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("layout", ["broadcast", "reversed", "gapped", "column-major"])
def test_every_operation_honours_strides(device, name, layout):
    xp = np if device == "cpu" else cupy
    a = put(random_values(np.random.default_rng(0), (8, 2, 8), FLOAT32), device)
    values = {
        "broadcast": xp.broadcast_to(a[0, :, :1], (8, 2, 4)),
        "reversed": a[::-1, ::-1, :3:-1],
        "gapped": a[:, :, 1:5],
        "column-major": a.reshape(8, 2, 8)[:4].T,
    }[layout]
    x = ragged.from_lengths(values, [3, 0, 5])
    packed = x.with_values(np.ascontiguousarray(host(values)))
    assert_same_result(OPERATIONS[name](x), OPERATIONS[name](packed), device)


def test_values_that_are_read_only_and_unaligned():
    a = random_values(np.random.default_rng(0), (8, 2, 4), FLOAT32)
    values = np.frombuffer(b"\0" + a.tobytes(), FLOAT32, offset=1).reshape(a.shape)
    x = ragged.from_lengths(values, [3, 0, 5])
    for operation in OPERATIONS.values():
        assert_same_result(operation(x), operation(x.with_values(a)), "cpu")
