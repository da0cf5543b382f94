"""Run every `>>>` session in the docstrings, the README and the docs, on the CPU."""

import ast
import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import ragged

ROOT = Path(__file__).parents[1]


def with_examples(*patterns):
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    paths = [path for path in paths if ">>> " in path.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("path", paths, ids=[path.name for path in paths])


pytestmark = pytest.mark.usefixtures("on_the_cpu")


def check_session(text, path, line, names):
    session = doctest.DocTestParser().get_doctest(text, names, path.name, str(path), line)
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        session, out=report.append
    )
    assert not results.failed, "".join(report)


@with_examples("ragged/*.py")
def test_docstrings(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (
            text := ast.get_docstring(node)
        ):
            check_session(text, path, node.body[0].lineno - 1, {"np": np, "ragged": ragged})


@with_examples("README.md", "docs/*.md")
def test_pages(path):
    # A closing fence would be taken for expected output.
    text = re.sub(r"^ *```.*$", "", path.read_text(encoding="utf-8"), flags=re.M)
    check_session(text, path, 0, {})
