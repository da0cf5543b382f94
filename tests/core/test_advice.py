"""The code that an error recommends gives the right result, when it is run as it is written."""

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


@pytest.mark.parametrize("f", [np.nanmean, np.ptp, lambda a: np.roll(a, 1)])
def test_an_unsupported_function(device, f):
    x = ragged.array(ITEMS)
    found = follow(lambda: f(x), "[f(item) for item in x]", f=f, x=x)
    assert [a.tolist() for a in found] == [f(item).tolist() for item in ITEMS]
    everything = follow(lambda: f(x), "x.ravel()", x=x)
    assert f(everything).tolist() == f(np.concatenate(ITEMS)).tolist()
    with pytest.raises(TypeError) as caught:
        f(x)
    assert "values" not in str(caught.value) and "padded" not in str(caught.value)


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
    padded = follow(lambda: x.mean(axis), "x.to_padded(np.nan)", x=x)
    np.testing.assert_array_equal(np.nanmean(host(padded), axis), means)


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
