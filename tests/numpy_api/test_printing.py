"""The reprs, for the prompt and for notebooks."""

from xml.etree import ElementTree

import numpy as np

import ragged
from tests.support import BFLOAT16, put


def test_repr(device):
    place = "" if device == "cpu" else ", device='cuda:0'"
    assert repr(ragged.array([[1.5, -20], []], BFLOAT16)) == (
        "RaggedArray([[1.5, -20.],\n"
        f"             []], shape=(2, Dim([2, 0])), dtype=bfloat16{place})"
    )
    assert repr(ragged.array([])) == f"RaggedArray([], shape=(0, Dim([])), dtype=float64{place})"
    lines = repr(ragged.from_dense(put(np.arange(10_000).reshape(100, 100), device))).splitlines()
    assert (len(lines), lines[3].strip()) == (7, "...,")
    assert lines[0] == "RaggedArray([[0, 1, 2, ..., 97, 98, 99],"


def test_repr_is_short_and_cheap_at_any_size():
    values = np.broadcast_to(np.float32(1 / 3), (10**9, 100, 100, 100))
    assert len(repr(ragged.from_lengths(values, [10**8] * 10))) < 900


def test_the_notebook_repr_draws_lengths_and_escapes_text(device, monkeypatch):
    x = ragged.from_lengths(put(np.zeros(10), device), [(1, 4), (2, 3)])
    page = ElementTree.fromstring(x._repr_html_())
    assert page.find("pre").text == repr(x)
    widths = [[float(bar.get("width")) for bar in chart] for chart in page.iter("svg")]
    assert widths == [[160, 320], [320, 240]]
    assert len(ragged.arange(np.full(10**5, 0))._repr_html_()) < 5000
    monkeypatch.setattr(ragged._numpy.printing, "describe", lambda x: "<script>&")
    assert ElementTree.fromstring(x._repr_html_()).find("pre").text == "<script>&"
