"""The site builds with no broken link, its reference is complete, and its pictures are current."""

import html
import itertools
import re
from xml.etree import ElementTree

import pytest

from docs.tools import chart, windows
from tests.kernels.cpu import child
from tests.project.test_imports import HEIGHTS, PACKAGES, ROOT
from tests.project.test_public_names import is_numpys_own, public_names

DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The HTML under each heading, by its anchor."""
    site = tmp_path_factory.mktemp("site")
    child.finish(child.start("-m", "mkdocs", "build", "--strict", "--site-dir", site))
    pages = "".join(path.read_text(encoding="utf-8") for path in site.glob("reference/*.html"))
    return dict(re.findall(r'<h\d id="(ragged[\w.]*)"(.*?)(?=<h\d |<footer)', pages, re.S))


def words_of(text):
    return " ".join(re.findall(r"\w+", html.unescape(text)))


def test_the_reference_has_every_public_name_with_its_docstring(reference):
    missing = []
    for name, value in public_names():
        summary = words_of((value.__doc__ or "").partition("\n")[0])
        if is_numpys_own(name, value):
            summary = f"numpy {name.rpartition('.')[2]} itself"
        if not summary or summary not in words_of(re.sub("<.*?>", "", reference.get(name, ""))):
            missing.append(name)
    assert missing == ["ragged.backward", "ragged.linalg", "ragged.nn"]  # Each of these is a page.


def test_the_reference_renders_the_sections_of_a_docstring(reference):
    assert not [name for name, text in reference.items() if "-----" in text]
    assert "<code>(B, L*, ..., D)</code>" in reference["ragged.nn.rotary"]  # A shape, as written.
    assert "<code>x, y</code>" in reference["ragged.where"]  # One entry for both.


@pytest.mark.parametrize(
    ("tool", "name"), [(chart, "reference/speed.svg"), (windows, "guide/windows.svg")]
)
def test_a_picture_is_what_its_tool_draws(tool, name):
    assert tool.drawing() == (DOCS / name).read_text(encoding="utf-8")


def test_the_picture_of_the_layers_has_each_in_its_place():
    picture = ElementTree.parse(DOCS / "internals/layers.svg")
    boxes = {box.get("id"): box for box in picture.iterfind(".//*[@id]")}
    tops = {"", *PACKAGES.values()}
    assert set(boxes) == {layer for layer in HEIGHTS if layer.rpartition(".")[0] in tops}
    for layer in boxes.keys() - tops:
        assert layer.rpartition(".")[2] in "".join(boxes[layer].itertext())
    y = {layer: float(box[0].get("y")) for layer, box in boxes.items()}
    for upper, lower in itertools.permutations(boxes, 2):
        assert y[upper] >= y[lower] or HEIGHTS[upper] > HEIGHTS[lower], (upper, lower)


def test_the_readme_lists_every_page():
    """Those that are made from docstrings apart, which only the built site shows."""
    pages = [p for p in DOCS.rglob("*.md") if "\n::: " not in p.read_text(encoding="utf-8")]
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("| page |")[2]
    listed = re.findall(r"\]\((docs/.+?)\)", table)
    assert sorted(listed) == sorted(page.relative_to(ROOT).as_posix() for page in pages)
