"""What only a real GPU can show: whole grids past 2**31 rows, and work that really overlaps."""

import cupy
import numpy as np
import pytest

import ragged
from tests import gpusim
from tests.kernels.cuda.test_graphs import pipeline
from tests.support import (
    FLOAT16,
    assert_close,
    assert_same_bits,
    host,
    random_array,
    reference,
    reference_attention,
)

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(gpusim.installed(), reason="needs a real GPU")]


@pytest.fixture
def room_for_large_arrays():
    if cupy.cuda.Device().mem_info[1] < 30 * 2**30:
        pytest.skip("needs a GPU with 30 GiB")
    yield
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.usefixtures("room_for_large_arrays")
def test_an_item_of_more_than_2_to_the_31_rows():
    rows = 2**31 + 1_000
    values = cupy.ones(rows + 3, np.uint8)
    values[rows - 2] = values[rows + 1] = 7
    x = ragged.from_lengths(values, [rows, 0, 3])
    assert host(x.sum(axis=1)).tolist() == [rows + 6, 0, 9]
    assert host(x.argmax(axis=1)).tolist() == [rows - 2, -1, 1]
    assert host(x.to_padded(shape=(3, 2), truncate=True)).tolist() == [[1, 1], [0, 0], [1, 7]]
    assert host(x.positions().values[-5:]).tolist() == [rows - 2, rows - 1, 0, 1, 2]


@pytest.mark.usefixtures("room_for_large_arrays")
def test_an_item_that_starts_past_2_to_the_31_elements():
    _, (last,) = random_array(np.random.default_rng(0), [70], (8, 64), FLOAT16, "cpu")
    lengths = [64] * 66_000 + [70]
    values = cupy.zeros((sum(lengths), 8, 64), FLOAT16)
    values[-70:] = cupy.asarray(last)
    x = ragged.from_lengths(values, lengths)
    assert_close(x.mean(axis=1)[-1], reference.reduce("mean", last, 0))
    assert_close(ragged.softmax(x, 1)[-1], reference.softmax(last, 0))
    assert_close(ragged.nn.layer_norm(x)[-1], reference.layer_norm(last, None, None, 1e-5))
    assert_close(ragged.nn.gelu(x)[-1], reference.gelu(last, False))
    assert_close(ragged.attention(x, x, x)[-1], reference.attention(last, last, last)[0])
    window = reference_attention.neighbors([70], 63)
    near = reference_attention.Scored(last, last, last, 1 / 8, mask=window).out
    assert_close(ragged.neighborhood_attention(x, x, x, 63)[-1], near)


@pytest.mark.usefixtures("room_for_large_arrays")
def test_scans_and_selections_past_2_to_the_31_rows():
    rows = 2**31 + 1_000
    values = cupy.zeros(rows + 3, np.uint8)
    values[5], values[rows - 2], values[rows + 1] = 1, 2, 3
    x = ragged.from_lengths(values, [rows, 0, 3])
    assert x[x > 0].tolist() == [[1, 2], [], [3]]
    assert x[:, ::-1][:, :2].tolist() == [[0, 2], [], [0, 3]]
    assert ragged.sort(x)[:, -2:].tolist() == [[1, 2], [], [0, 3]]
    assert x.astype(FLOAT16).cumsum(1)[:, -2:].tolist() == [[3, 3], [], [3, 3]]


SHARED_AMONG_BLOCKS = {
    "searchsorted": lambda x: ragged.searchsorted(ragged.sort(x.mT), x.mT),
    "sort": lambda x: ragged.sort(x, 1),
    "argsort": lambda x: x.argsort(1),
    "median": lambda x: ragged.median(x, 1),
    "argpartition": lambda x: ragged.argpartition(x, 99, 1),
    "cumsum": lambda x: x.cumsum(1),
    "mask": lambda x: x[x[..., 0] > 0],
    "bag": lambda x: ragged.embedding_bag(x.values[:9], x[..., 0].astype(int)),
    "product": lambda x: x.mT @ x,
    "by position": lambda x: x.argmax(0),
}


@pytest.mark.parametrize("operation", SHARED_AMONG_BLOCKS.values(), ids=SHARED_AMONG_BLOCKS)
def test_blocks_that_really_run_at_once_agree_with_the_cpu(operation):
    rng = np.random.default_rng(0)
    lengths = rng.permutation(
        [3_000_000, *rng.integers(0, 20_000, 99), *rng.integers(0, 9, 99_999)]
    )
    values = rng.integers(-2, 3, (lengths.sum(), 2)).astype(np.float32)  # All sums are exact.
    x = ragged.from_lengths(values, lengths)
    expected, on_gpu = operation(x), x.to_device("cuda")
    for _ in range(5):
        result = operation(on_gpu)
        assert result.shape == expected.shape
        np.testing.assert_array_equal(*(host(getattr(a, "values", a)) for a in (result, expected)))


def two_batches():
    lengths = np.random.default_rng(0).integers(0, 900, 40)
    rngs = map(np.random.default_rng, (1, 2))
    return [random_array(rng, lengths, (4, 64), FLOAT16, "cuda")[0] for rng in rngs]


def test_kernels_run_on_the_current_stream():
    x, other = two_batches()
    expected = host(pipeline(other))
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() {'
        "  for (long long start = clock64(); clock64() - start < 200000000;) {} }",
        "spin",
    )
    with cupy.cuda.Stream(non_blocking=True):
        pipeline(x)
        spin((1,), (1,), ())  # A kernel on any other stream would overtake the write below.
        x.values[...] = other.values
        assert_same_bits(pipeline(x), expected)
