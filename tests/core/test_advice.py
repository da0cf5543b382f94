"""The code that an error recommends gives the right result, when it is run as it is written."""

import math
import re

import numpy as np
import pytest

import ragged
from tests.support import host

ITEMS = [[3.0, -1.0, 2.0], [-4.0, -8.0]]
NESTED = [[[1.0, 5.0], [3.0]], [[-2.0], [7.0, 4.0, 6.0]]]


def follow(refused, advice, **names):
    with pytest.raises((TypeError, ValueError)) as caught:
        refused()
    assert advice in str(caught.value)
    return eval(advice, {"np": np, "ragged": ragged, "topk": ragged.topk, **names})


def advised(refused, **names):
    """The results of each piece of code that the error of `refused` has in backquotes."""
    with pytest.raises((TypeError, AttributeError)) as caught:
        refused()
    pieces = re.findall(r"`(.*?)`", str(caught.value))
    assert pieces
    return [eval(code, {"np": np, "ragged": ragged, **names}) for code in pieces]


def as_lists(a):
    if isinstance(a, list | tuple):
        return [as_lists(part) for part in a]
    return a.tolist() if hasattr(a, "tolist") else a


def new_in_numpy(a):
    """Dispatches as a function of a later NumPy would."""
    if isinstance(a, ragged.RaggedArray):
        return a.__array_function__(new_in_numpy, (type(a),), (a,), {})
    return a[::-1] + 1


new_in_numpy.__module__ = "numpy"


@pytest.mark.parametrize("f", [np.sort_complex, np.polyder, np.diagflat, new_in_numpy])
def test_a_function_with_no_ragged_form(device, monkeypatch, f):
    monkeypatch.setattr(np, "new_in_numpy", new_in_numpy, raising=False)
    x = ragged.array(ITEMS)
    (found,) = advised(lambda: f(x), x=x)
    assert as_lists(found) == [f(np.array(item)).tolist() for item in ITEMS]


@pytest.mark.parametrize("f", [np.fft.rfft, np.linalg.svdvals, np.arctan2.accumulate])
def test_a_function_that_is_out_of_scope(on_the_cpu, f):
    x = ragged.array(ITEMS)[..., None] * [1, 2]
    (found,) = advised(lambda: f(x), x=x)
    assert as_lists(found) == [f(np.outer(item, [1, 2])).tolist() for item in ITEMS]


def piecewise(a):
    return np.piecewise(a, [a < 0], [np.negative, np.square])


@pytest.mark.parametrize(
    ("refused", "on_item"),
    [
        (np.i0, np.i0),
        (lambda x: ragged.spacing, np.spacing),
        (lambda x: ragged.vectorize, np.vectorize(math.erf)),
        (lambda x: np.apply_along_axis(np.cumsum, 1, x), np.cumsum),
        (piecewise, piecewise),
    ],
)
def test_advice_that_keeps_the_items(device, refused, on_item):
    x = ragged.array(ITEMS)
    g = math.erf if isinstance(on_item, np.vectorize) else np.cumsum
    (found,) = advised(lambda: refused(x), x=x, g=g)
    assert as_lists(found) == [on_item(np.array(item)).tolist() for item in ITEMS]


def test_advice_that_composes_other_functions(device):
    x = abs(ragged.array(ITEMS))
    (found,) = advised(lambda: np.geomspace(x, x + 1, 5, axis=-1), x=x, y=x + 1)
    flat = host(x.values)
    np.testing.assert_allclose(host(found.values), np.geomspace(flat, flat + 1, 5, axis=-1))
    (found,) = advised(lambda: np.logspace(x, x + 1, 5, axis=-1), x=x, y=x + 1)
    np.testing.assert_allclose(host(found.values), np.logspace(flat, flat + 1, 5, axis=-1))

    blocks = x[..., None] * [1, 2]
    (found,) = advised(lambda: np.apply_over_axes(np.sum, blocks, (1, 2)), x=blocks)
    assert found.tolist() == [[[18]], [[36]]]
    (found,) = advised(lambda: blocks.T, x=blocks)
    assert found.tolist() == [item.T.tolist() for item in blocks]

    index = x.astype(int)
    row, column = np.unravel_index(host(index.values), (3, 3))
    places, flat = advised(
        lambda: np.unravel_index(index, (3, 3)), index=index, width=3, row=row, column=column
    )
    assert as_lists([a.values for a in places]) == as_lists([row, column])
    assert flat.tolist() == index.values.tolist()


def test_advice_for_the_methods_of_ufuncs(on_the_cpu):
    a, x, y = np.zeros(3), ragged.array(ITEMS), ragged.array([[1.0, 2.0], [4.0]])
    index = ragged.array([[0, 0], [1]])
    advised(lambda: np.add.at(x, index, y), a=a, x=x, index=index, y=y)
    assert (a.tolist(), x.tolist()) == ([3, 4, 0], [[6, -1, 2], [-4, -4]])
    (found,) = advised(lambda: np.add.reduceat(x, [0, 2]), a=a, offsets=[0, 2])
    assert found.tolist() == np.add.reduceat(a, [0, 2]).tolist()


def test_advice_for_files_and_memory(on_the_cpu, tmp_path):
    x, path = ragged.array(ITEMS), tmp_path / "x"
    assert advised(lambda: np.save(path, x), x=x, path=path)[1].tolist() == ITEMS
    assert advised(lambda: x.flat, x=x)[0].tolist() == [*ITEMS[0], *ITEMS[1]]
    shorter, longer = advised(lambda: x.resize, x=x, y=x)
    assert as_lists([shorter, longer]) == [[a[:2] for a in ITEMS], [a + a for a in ITEMS]]
    assert advised(lambda: x.strides, x=x)[0] is x.values
    assert advised(lambda: np.array_repr(x), x=x) == [repr(x)]
    assert as_lists(advised(lambda: ragged.ascontiguousarray, x=x)) == [ITEMS, ITEMS]
    assert advised(lambda: np.common_type(x), x=x, y=1j) == [np.complex128]
    assert advised(lambda: ragged.hanning, x=x, a=np.hanning(3))[0].tolist() == [0, 1, 0]


def test_along_the_batch(device):
    x = ragged.array(ITEMS)
    found = follow(lambda: np.diff(x, axis=0), "np.diff(x.to_padded(np.nan), axis=0)", x=x)
    np.testing.assert_array_equal(host(found), [[-7, -7, np.nan]])
    advice = "topk(x.to_padded(-np.inf), k, axis=0)"
    found, _ = follow(lambda: ragged.topk(x, 2, 0), advice, x=x, k=2)
    assert found.tolist() == [[3, -1, 2], [-4, -8, -np.inf]]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize(
    ("axis", "means"), [(0, [[-0.5, 5, np.nan], [5, 4, 6]]), (1, [[2, 5, np.nan], [2.5, 4, 6]])]
)
def test_lists_that_do_not_line_up(device, axis, means):
    x = ragged.array(NESTED)
    padded = follow(lambda: ragged.diff(x, axis=axis), "x.to_padded(np.nan)", x=x)
    np.testing.assert_array_equal(np.nanmean(host(padded), axis), means)
    np.testing.assert_array_equal(host(x.mean(axis).to_padded(np.nan)), means)


def test_a_masked_array(on_the_cpu):
    a = np.ma.array([[1, 2], [3, 4]], mask=[[False, True], [False, False]])
    advice = "ragged.from_padded(a.data, mask=~np.ma.getmaskarray(a))"
    assert follow(lambda: ragged.array(a), advice, a=a).tolist() == [[1], [3, 4]]


@pytest.mark.parametrize("name", ["sum", "mean", "cumsum", "prod", "cumprod", "var", "sort"])
def test_complex_numbers_go_by_parts_only_where_that_is_right(on_the_cpu, name):
    x, f = ragged.array([[1 + 2j, -3 + 4j]]), getattr(np, name)
    with pytest.raises(TypeError) as caught:
        f(x, axis=1)
    item = x[0]
    is_right = np.array_equal(f(item.real) + 1j * f(item.imag), f(item))
    assert ("imag" in str(caught.value)) == is_right
