"""What the guide to other libraries says of Polars and Awkward is true."""

import re
from pathlib import Path

import numpy as np
import pytest

import ragged

ak, pl = pytest.importorskip("awkward"), pytest.importorskip("polars")

PAGE = (Path(__file__).parents[3] / "docs/guide/migrating.md").read_text()
PAIRS = [
    pair
    for row in re.findall(r"^\| (`.*`) \| (`.*`) \|$", PAGE.partition("## Polars")[2], re.M)
    for pair in zip(*(re.findall(r"`(.*?)`", cell) for cell in row), strict=True)
]
ITEMS = [[3.0, 1.0, 8.0, 3.0], [4.0, -2.0], [7.0, 7.5, 0.0]]


def test_the_table_is_found():
    assert len(PAIRS) > 15


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_each_pair_of_the_polars_table_agrees(on_the_cpu, ours, theirs):
    found = eval(ours, {"np": np, "ragged": ragged, "x": ragged.array(ITEMS)})
    expected = eval(theirs, {"pl": pl, "c": pl.Series(ITEMS)})
    for a, b in zip(found.tolist(), expected.to_list(), strict=True):
        assert a == pytest.approx(b)


def test_awkwards_index_by_argmax_is_our_topk(on_the_cpu):
    a, x = ak.Array(ITEMS), ragged.array(ITEMS)
    expected = a[ak.argmax(a, axis=1, keepdims=True)].tolist()
    assert x[ragged.topk(x, 1)[1]].tolist() == expected
    assert np.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1).tolist() == expected
