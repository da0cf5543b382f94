"""The site builds with no broken link, its reference is complete, and its pictures are current."""

import html
import re
from pathlib import Path

import pytest

from docs.tools import chart, windows
from tests.kernels.cpu import child
from tests.project.test_public_names import public_names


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
        if not summary or summary not in words_of(re.sub("<.*?>", "", reference.get(name, ""))):
            missing.append(name)
    assert missing == ["ragged.backward", "ragged.nn"]  # Each of these is a page.


@pytest.mark.parametrize(
    ("tool", "name"), [(chart, "reference/speed.svg"), (windows, "guide/windows.svg")]
)
def test_a_picture_is_what_its_tool_draws(tool, name):
    assert tool.drawing() == (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
