"""Every family of kernels, on a few items that lie behind very many items, rows or pairs.

They must give what the CPU gives for them alone. All that lies ahead of them is zeros. Arrays past
2**32 are the simulator's alone: it stores only what is touched, and runs the two ends of each grid.
"""

import cupy
import numpy as np
import pytest

import ragged
from ragged import backward, nn
from tests import gpusim
from tests.gpusim import architectures
from tests.support import FLOAT16, FLOAT32, assert_close, host, put, random_values
from tests.support.reference_layers import philox

pytestmark = pytest.mark.cuda

LAST = [5, 0, 70, 2, 33]
FEATURES = (2, 4)
FAR = 2**32  # Here even unsigned 32 bits wrap.
ENDS = 32  # The last items have fewer blocks than this in every kernel.
SHORT = [8] * 33_000  # Enough that the blocks at either end meet no long item.
MANY_ITEMS = [0, 1] * 35_000
FAR_ROWS = SHORT + [2**15] * (FAR // 2**15) + SHORT
FAR_PAIRS = [*SHORT[:99], 2**16, *SHORT[:99]]


@pytest.fixture
def far(monkeypatch):
    monkeypatch.setattr(architectures, "DEVICE_MEMORY", 2**44)
    monkeypatch.setattr(
        ragged._buffers.memory, "_capacity", ragged._buffers.memory._capacity.__wrapped__
    )
    # jvp's copy of its tangents would touch every page, which only kernels are spared here.
    monkeypatch.setattr(ragged._autodiff.transforms, "compact_copy", lambda a: a)
    arange = cupy.arange

    def longer_ends(*args, **options):
        """It makes offsets, which must be real for all the spans that ENDS blocks can list."""
        with gpusim.only_the_ends(1024 * ENDS):
            return arange(*args, **options)

    monkeypatch.setattr(cupy, "arange", longer_ends)
    with gpusim.only_the_ends(ENDS):
        yield


def behind(lengths, features=FEATURES, dtype=FLOAT32):
    """The batch on the GPU, and its last items on the CPU."""
    last = random_values(np.random.default_rng(0), (sum(LAST), *features), dtype)
    values = cupy.zeros((sum(lengths) + len(last), *features), dtype)
    values[-len(last) :] = cupy.asarray(last)
    return ragged.from_lengths(values, np.array(lengths + LAST)), ragged.from_lengths(last, LAST)


def assert_same_at_the_end(operation, x, alone):
    found, expected = operation(x), operation(alone)
    pairs = zip(*(r if isinstance(r, tuple) else (r,) for r in (found, expected)), strict=True)
    for pair in pairs:
        got, wanted = (getattr(a, "values", a) for a in (a[-len(LAST) :] for a in pair))
        assert wanted.any()
        assert_close(got, wanted, scale=max(abs(wanted[np.isfinite(wanted)].astype(float))))


def rows(x):
    return x.reshape(len(x), x.shape[1], 8)


def table(x):
    return put(np.linspace(-1, 2, 80 * 8, dtype=FLOAT32).reshape(80, 8), x.device)


def with_tangent(f):
    return lambda x: ragged.jvp(f, (x,), (x,))


def scores(x):
    return x.swapaxes(1, 2) @ x.transpose(0, 2, 3, 1)


def scored(x):
    return {"bias": x[:, :, 0, 0][:, None, None], "softcap": 2}


def last_items(x):
    return np.arange(len(x) - len(LAST), len(x))


def maxsim_of_the_last(x):
    candidates = ragged.from_lengths(last_items(x)[[0, 2, 4]], [3]).to_device(x.device)
    return ragged.maxsim(ragged.from_dense(table(x)[None]), rows(x), candidates=candidates)


def maxsim_gradient_of_the_last(x):
    grad = put(np.ones(len(LAST), FLOAT32), x.device)
    return backward.maxsim(grad, table(x), rows(x), candidates=last_items(x))[1]


BY_ROWS = {
    "sum": lambda x: x.sum(1),
    "argmax": lambda x: x.argmax(1),
    "softmax": lambda x: ragged.softmax(x, 1),
    "cumsum": lambda x: x.cumsum(1),
    "search": lambda x: ragged.searchsorted(ragged.sort(keys := x[:, :, 0, 0]), keys),
    "sort": lambda x: (ragged.sort(keys := x[:, :, 0, 0]), keys.argsort()),
    # One rank for each item: with two, the last items' first would lie in the middle of a grid.
    "select": lambda x: (
        ragged.quantile(keys := x[:, :, 0, 0], 0.5, 1, method="lower"),
        ragged.argpartition(keys, 1),
    ),
    "numbers": lambda x: (x.positions(), x.segment_ids() - len(x)),
    "runs": lambda x: x[:, ::-1],
    "mask": lambda x: x[x[:, :, 0, 0] > 0],
    "arithmetic": lambda x: x - x.sum(1, keepdims=True),
    "pad": lambda x: x.to_padded(shape=(None, 40, *FEATURES), truncate=True),
    "take": lambda x: ragged.take(x.values, np.arange(-len(LAST), 0)),
    "bags": lambda x: ragged.embedding_bag(table(x), x.positions(), check=False),
    "bags of far rows": lambda x: ragged.embedding_bag(
        rows(x).values, ragged.from_lengths(np.arange(-sum(LAST), 0) + len(x.values), LAST)
    ),
    "norm": lambda x: (nn.layer_norm(rows(x)), backward.normalize(x[:, :, ::-1], x)),
    "activation": lambda x: (nn.gelu(x), backward.gelu(x, x)),
    "rotary": nn.rotary,
    "cross-entropy": lambda x: (
        loss := nn.cross_entropy(rows(x), ids := x.positions() % 8, reduction="none", check=False),
        backward.cross_entropy(loss, rows(x), ids, reduction="none", check=False),
    ),
}
# These have a block for each item, however short it is.
BY_ITEMS = {
    "products": lambda x: (square := rows(x).mT @ rows(x), rows(x) @ square),
    "maxsim of documents": lambda x: ragged.maxsim(table(x), rows(x)),
    "maxsim of queries": lambda x: ragged.maxsim(rows(x), ragged.from_dense(table(x)[None])),
    "maxsim's tangent": lambda x: ragged.jvp(lambda x: maxsim_of_the_last(x).values, (x,), (x,)),
    "maxsim's gradient": maxsim_gradient_of_the_last,
    "attention": with_tangent(lambda x: ragged.attention(x, x, x, causal=True)),
    "attention's gradient": lambda x: backward.attention(x, x, x, x),
    "scored attention": lambda x: ragged.attention(x, x, x, **scored(x)),
    "scored gradient": lambda x: backward.attention(x, x, x, x, **scored(x)),
    "neighborhoods": with_tangent(lambda x: ragged.neighborhood_attention(x, x, x, 3)),
    "neighborhoods' gradient": lambda x: backward.neighborhood_attention(x, x, x, x, 3),
}
BY_PAIRS = {
    "scores": lambda x: scores(x)[:, -1],
    "scores by values": lambda x: scores(x) @ x.swapaxes(1, 2),
    "masked weights": lambda x: ragged.attention(x, x, x, mask=scores(x) > 0, return_weights=True),
}
EVERY_FAMILY = BY_ROWS | BY_ITEMS | BY_PAIRS


# The simulator is slow at whole grids of the others. The next test gives them 160,000 items.
@pytest.mark.parametrize("name", BY_ROWS if gpusim.installed() else EVERY_FAMILY)
def test_behind_70_000_items(name):
    assert_same_at_the_end(EVERY_FAMILY[name], *behind(MANY_ITEMS))


@pytest.mark.simulator
@pytest.mark.parametrize("name", BY_ROWS | BY_ITEMS)
def test_behind_2_to_the_32_rows(far, name):
    assert_same_at_the_end(EVERY_FAMILY[name], *behind(FAR_ROWS))


@pytest.mark.simulator
def test_tensor_cores_behind_2_to_the_32_rows(far):
    batches = behind(FAR_ROWS, (1, 16), FLOAT16)
    assert_same_at_the_end(lambda x: ragged.attention(x, x, x), *batches)
    assert_same_at_the_end(BY_ITEMS["attention's gradient"], *batches)


@pytest.mark.simulator
@pytest.mark.parametrize("name", BY_PAIRS)
def test_behind_2_to_the_32_pairs(far, name):
    with gpusim.only_the_ends(2 * ENDS):
        assert_same_at_the_end(BY_PAIRS[name], *behind(FAR_PAIRS, (1, 4)))


@pytest.mark.simulator
def test_padded_arrays_of_over_2_to_the_32_rows(far):
    x, alone = behind(FAR_ROWS)
    padded = x.to_padded(7, side="left")
    np.testing.assert_array_equal(host(padded[-1, -70:]), alone.to_padded(7, side="left")[-1])
    back = ragged.from_padded(padded, x.shape[1], side="left")
    np.testing.assert_array_equal(host(back[-1]), alone[-1])


@pytest.mark.simulator
def test_the_end_of_an_item_of_over_2_to_the_32_rows(far):
    values = cupy.zeros(FAR + 9, np.uint8)
    values[-3:] = 7
    x = ragged.from_lengths(values, [2, FAR + 7])
    assert host(x.positions().values[-2:]).tolist() == [FAR + 5, FAR + 6]
    assert x[:, -4:].tolist() == [[0, 0], [0, 7, 7, 7]]
    assert host(x[:, ::-1].values[:6]).tolist() == [0, 0, 7, 7, 7, 0]


@pytest.mark.simulator
def test_dropout_counts_past_2_to_the_32_draws(far):
    x, alone = behind(FAR_ROWS)
    high, low = np.divmod(np.arange(x.size - alone.size, x.size, 4) // 4, 2**32)
    kept = philox((low, high, 0, 0), (5, 0)).reshape(alone.values.shape) >= 2**31
    assert high.all()
    assert_close(nn.dropout(x, 0.5, 5)[-len(LAST) :].values, 2 * alone.values * kept)
