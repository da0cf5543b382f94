"""Each function that takes an axis, against each kind of axis.

The reference knows nothing of layouts. It lists every element under its index, and gives NumPy the
elements whose indices differ only along the chosen axes.
"""

import collections

import numpy as np
import pytest

import ragged
from ragged import Dim
from tests.support import FLOAT32, host, put
from tests.support.shapes import sample, seeded

S, W = Dim([3, 0, 2]), Dim([2, 0, 3, 1, 2], 1)
ROWS = (3, S, 2)
IMAGES = (3, 2, Dim([2, 1, 3]), Dim([3, 2, 1]))
DOCUMENTS = (3, S, W, 2)
LETTERS = (3, S, W, Dim([1, 2, 0, 3, 1, 2, 2, 1], 2))
ALBUMS = (3, S, 2, W, Dim([1, 2, 2, 3, 1], 1))
KINDS = {
    "batch": (ROWS, 0),
    "ragged": (ROWS, 1),
    "inner regular": (ROWS, -1),
    "regular before ragged": (IMAGES, 1),
    "height": (IMAGES, 2),
    "width": (IMAGES, 3),
    "batch of images": (IMAGES, 0),
    "batch of lists": (DOCUMENTS, 0),
    "outer list": (LETTERS, 1),
    "middle list": (LETTERS, 2),
    "inner list": (DOCUMENTS, 2),
    "list of images": (ALBUMS, 1),
}
SEVERAL = {
    "image axes": (IMAGES, (2, 3)),
    "batch and height": (IMAGES, (0, 2)),
    "outer and inner lists": (LETTERS, (1, 3)),
    "outer list and features": (DOCUMENTS, (1, 3)),
    "all": (DOCUMENTS, None),
}
# Along these, lists that differ in length would have to be neighbours.
BY_POSITION = {kind for kind in KINDS if "batch" in kind} | {
    "outer list", "middle list", "list of images",
}  # fmt: skip


def numpys(name, *args, **options):
    function = getattr(np, name)
    return lambda a, axis=0, **more: function(a, *args, axis=axis, **options, **more)


def softmax(a, axis=0):
    return np.exp(a) / np.exp(a).sum(axis)


def twins(names):
    return {name: (numpys(name), numpys(name)) for name in names.split()}


# For each function: our call with an axis, and NumPy's on a vector.
REDUCING = {
    **twins("sum prod mean var std min max any all count_nonzero"),
    **twins("nansum nanprod nanmean nanvar nanstd nanmin nanmax median nanmedian ptp average"),
    "quantile": (numpys("quantile", 0.3),) * 2,
    "vector_norm": (np.linalg.vector_norm,) * 2,
    "logsumexp": (ragged.logsumexp, lambda a: np.log(np.exp(a).sum())),
}
FINDING = twins("argmin argmax nanargmin nanargmax")
MAPPING = {
    **twins("cumsum cumprod sort nancumsum nancumprod cumulative_sum"),
    "cummax": (ragged.cummax, np.maximum.accumulate),
    "cummin": (ragged.cummin, np.minimum.accumulate),
    "linear_scan": (
        lambda x, axis: ragged.linear_scan(1, x, axis, initial=2),
        lambda a: a.cumsum() + 2,
    ),
    "softmax": (ragged.softmax, softmax),
    "log_softmax": (ragged.log_softmax, lambda a: np.log(softmax(a))),
    "take_along_axis": (lambda x, axis: np.take_along_axis(x, x.argsort(axis), axis), np.sort),
}
ORDERING = {
    "argsort": (numpys("argsort"), numpys("argsort", stable=True)),
    "lexsort": (lambda x, axis: np.lexsort((x,), axis), np.argsort),
}
# These pair neighbours or change the length of the axis, and so refuse BY_POSITION.
RESIZING = {
    **twins("diff"),
    "unwrap": (numpys("unwrap", period=1),) * 2,
    "topk": (lambda x, axis: ragged.topk(x, 2, axis)[0], lambda a: np.sort(a)[::-1][:2]),
}


def elements(a, index=()):
    if isinstance(a, ragged.RaggedArray):
        return elements(a.tolist())
    if not isinstance(a, list):
        return elements(host(a).tolist()) if getattr(a, "ndim", 0) else {index: float(a)}
    return {at: v for i, part in enumerate(a) for at, v in elements(part, (*index, i)).items()}


def runs_along(x, axes):
    """For each index of the other axes: the indices of its elements, and their values."""
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes) % x.ndim
    runs = collections.defaultdict(dict)
    for index, value in elements(x).items():
        runs[tuple(None if a in axes else i for a, i in enumerate(index))][index] = value
    return [(key, list(run), np.array(list(run.values()))) for key, run in runs.items()]


def assert_has(result, expected, *, only=True):
    found = elements(result)
    assert set(found) == set(expected) if only else set(found) >= set(expected)
    np.testing.assert_allclose([found[at] for at in expected], list(expected.values()), 2e-4, 1e-5)


def check_reducing(name, x, axis, keepdims=False):
    ours, theirs = (REDUCING | FINDING)[name]
    expected = {}
    for key, indices, values in runs_along(x, axis):
        at = tuple(i or 0 for i in key if keepdims or i is not None)
        expected[at] = indices[theirs(values)][axis] if name in FINDING else theirs(values)
    assert_has(ours(x, axis=axis, keepdims=keepdims), expected, only=False)


def check_mapping(name, x, axis):
    ours, theirs = (MAPPING | ORDERING)[name]
    expected = {}
    for _, indices, values in runs_along(x, axis):
        found = [indices[i][axis] for i in theirs(values)] if name in ORDERING else theirs(values)
        expected |= zip(indices, found, strict=True)
    assert_has(ours(x, axis=axis), expected)


def on(shape, device):
    return sample(np.random.default_rng(0), device, FLOAT32, shape).x


def some(names, device):
    """Functions of a kind share their path, so one of them is enough on the slow simulator."""
    return list(names) if device == "cpu" else list(names)[:1]


@pytest.mark.parametrize("kind", KINDS | SEVERAL)
def test_reducing(kind, device):
    shape, axis = (KINDS | SEVERAL)[kind]
    for name in some(REDUCING, device) + (some(FINDING, device) if kind in KINDS else []):
        for keepdims in (False, True):
            check_reducing(name, on(shape, device), axis, keepdims)


@pytest.mark.parametrize("kind", KINDS)
def test_keeping_the_shape(kind, device):
    shape, axis = KINDS[kind]
    for name in some(MAPPING, device) + some(ORDERING, device):
        check_mapping(name, on(shape, device), axis)


@pytest.mark.parametrize("name", RESIZING)
@pytest.mark.parametrize("kind", KINDS)
def test_resizing(name, kind, on_the_cpu):
    (shape, axis), (ours, theirs) = KINDS[kind], RESIZING[name]
    x = on(shape, "cpu")
    if kind in BY_POSITION:
        with pytest.raises(ValueError, match=r"do not line up|differ in length|within items"):
            ours(x, axis=axis)
        return
    expected = {
        tuple(place if i is None else i for i in key): value
        for key, _, values in runs_along(x, axis)
        for place, value in enumerate(theirs(values))
    }
    assert_has(ours(x, axis=axis), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_vecdot(kind, on_the_cpu):
    x, axis = on(KINDS[kind][0], "cpu"), KINDS[kind][1]
    assert_has(np.vecdot(x, x, axis=axis), elements((x * x).sum(axis)))


def moved(lists, axis, function):
    return [moved(part, axis - 1, function) for part in lists] if axis else function(lists)


@pytest.mark.parametrize("kind", KINDS)
def test_moving_whole_entries(kind, on_the_cpu):
    shape, axis = KINDS[kind]
    x, axis = on(shape, "cpu"), axis % len(shape)
    assert np.flip(x, axis).tolist() == moved(x.tolist(), axis, lambda a: a[::-1])
    assert np.concatenate([x, x], axis).tolist() == moved(x.tolist(), axis, lambda a: a + a)
    assert np.roll(x, 1, axis).tolist() == moved(x.tolist(), axis, lambda a: a[-1:] + a[:-1])
    twice = moved(x.tolist(), axis, lambda a: [entry for entry in a for _ in range(2)])
    assert np.repeat(x, 2, axis).tolist() == twice
    if not isinstance(x.shape[axis], Dim) or x.shape[axis].min:
        ends = moved(x.tolist(), axis, lambda a: [a[-1], a[0]])
        assert np.take(x, [-1, 0], axis).tolist() == ends


@seeded(200)
def test_any_axes_of_any_shape(rng, device):
    x, keepdims = sample(rng, device).x, bool(rng.integers(2))
    axes = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist())
    check_reducing("sum", x, axes, keepdims)
    check_reducing("argmax", x, axes[0], keepdims)
    check_mapping(rng.choice(["cumsum", "argsort", "take_along_axis"]), x, axes[0])
    total, grad = x.sum(axes, keepdims=keepdims), ragged.grad(lambda x: (x.sum(axes) ** 2).sum())(x)
    assert_has(ragged.backward.sum(2 * total, x, axes, keepdims=keepdims), elements(grad))


def test_outer_lists_go_position_by_position(device):
    x = ragged.array([[[1, 5], [3]], [[2], [0, 4]], []])
    assert x.argmax(axis=1).tolist() == [[1, 0], [0, 1], []]
    assert x.sum(axis=1).tolist() == [[4, 5], [2, 4], []]
    assert x.sum(axis=0).tolist() == [[3, 5], [3, 4]]
    assert x.cumsum(axis=1).tolist() == [[[1, 5], [4]], [[2], [2, 4]], []]
    best = ragged.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)
    assert best.tolist() == x.max(axis=1, keepdims=True).tolist() == [[[3, 5]], [[2, 4]], [[]]]


def test_an_index_by_position_must_name_a_list_that_is_long_enough(device):
    x = ragged.array([[1, 5], [3]])
    assert host(ragged.take_along_axis(x, [[-1, 0]], axis=0)).tolist() == [[3, 5]]
    assert host(ragged.take_along_axis(x, [[2, 1]], axis=0, check=False)).tolist() == [[0, 0]]
    with pytest.raises(IndexError, match="long enough"):
        ragged.take_along_axis(x, put([[0, 1]], device), axis=0)
    with pytest.raises(ValueError, match=r"an entry for each position.*x\[index\]"):
        ragged.take_along_axis(x, [[1]], axis=0)
