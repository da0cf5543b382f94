"""Run every Python example in the README, the docs and the docstrings, on the CPU.

An example is a `>>>` session, or a script: a `python` block of a page, or a paragraph of a
docstring that reads as code. Python in any other place fails, as nothing would run it.
"""

import ast
import contextlib
import doctest
import functools
import importlib
import re
import string
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ragged
from tests.kernels.cpu import child
from tests.project.test_adding_an_operation import BLOCK
from tests.support import own_kernels
from tests.support.tiny_bert import TINY, WORDS, save_tiny

ROOT = Path(__file__).parents[2]
FOLDERS = ("ragged", "kernels", "interop", "examples", "benchmarks", "docs", "tests")
FENCE = re.compile(r"^( *)(`{3,}|~{3,}) *(\w*).*\n((?:.*\n)*?)\1\2$", re.M)
PROMPT = re.compile(r"^[ #]*>>> ", re.M)


def files(pattern):
    found = (path for folder in FOLDERS for path in (ROOT / folder).rglob(pattern))
    kept = (path for path in (*found, *ROOT.glob(pattern)) if "__pycache__" not in path.parts)
    return sorted({path.resolve() for path in kept})


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def is_script(text):
    try:
        tree = ast.parse(textwrap.dedent(text))
    except SyntaxError:
        return False
    # Prose such as "Layers (all)" parses as a call, but has a space before its bracket.
    has_call = re.search(r"\w\(", text) and ast.Call in map(type, ast.walk(tree))
    return bool(has_call or {ast.Import, ast.ImportFrom} & set(map(type, tree.body)))


def scripts_among(text):
    return [part for part in re.split(r"\n\s*\n", text) if is_script(part)]


def statements_in(node):
    """At any depth. Most of a tree's nodes are in expressions, which hold no statement."""
    for child_node in ast.iter_child_nodes(node):
        if not isinstance(child_node, ast.expr):
            yield child_node
            yield from statements_in(child_node)


@functools.cache
def docstrings(source):
    """The text and the first line of each, those of attributes included."""
    found = []
    for node in statements_in(ast.parse(source)):
        match node:
            case ast.Expr(value=ast.Constant(value=str(text))):
                first, _, rest = text.partition("\n")
                found.append((f"{first}\n{textwrap.dedent(rest)}", node.lineno - 1))
    return found


def stray_in_source(source):
    """How many prompts stand in comments or other strings."""
    return len(PROMPT.findall(source)) - sum(len(PROMPT.findall(t)) for t, _ in docstrings(source))


def stray_in_page(page):
    places = [code for _, _, kind, code in FENCE.findall(page) if kind not in ("pycon", "python")]
    places.append(FENCE.sub("", page))
    stray = [text for text in places if PROMPT.search(text) or scripts_among(text)]
    sessions = [code for _, _, kind, code in FENCE.findall(page) if kind == "pycon"]
    return stray + [code for code in sessions if not code.lstrip().startswith(">>> ")]


def has_examples(source):
    return any(PROMPT.search(text) or scripts_among(text) for text, _ in docstrings(source))


def check_session(text, path, line, names):
    session = doctest.DocTestParser().get_doctest(text, names, path.name, str(path), line)
    assert not any(example.options for example in session.examples), "an example has a directive"
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        session, out=report.append
    )
    assert not results.failed, "".join(report)


def save_tiny_models():
    """A folder that has the name of a model is taken for it, so nothing is downloaded."""
    from examples import checkpoint, colbert

    words = [*WORDS, "[unused0]", "[unused1]", "[MASK]", *string.punctuation]
    projection = {"linear.weight": np.eye(8, TINY["hidden_size"], dtype=np.float32)}
    for model in map(Path, (checkpoint.DEFAULT_MODEL, colbert.DEFAULT_MODEL)):
        model.parent.mkdir()
        save_tiny(model, words, projection)


@contextlib.contextmanager
def small_cluster():
    """Dask's current client, or else the examples would start a process for each core."""
    import distributed

    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, threads_per_worker=1, processes=False, **local):
        yield


@pytest.fixture
def text(path, tmp_path, monkeypatch, on_the_cpu):
    """That of `path`, in an empty folder and with what its examples take for granted."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    text = path.read_text(encoding="utf-8")
    if "checkpoint.load(" in text:
        save_tiny_models()
    with small_cluster() if ">>> import ragged.interop.dask" in text else contextlib.nullcontext():
        yield text


SOURCES = {path: path.read_text(encoding="utf-8") for path in files("*.py")}


@pytest.mark.parametrize("path", [p for p in SOURCES if has_examples(SOURCES[p])], ids=name_of)
def test_docstrings(path, text):
    """Those in `examples/` may use the names of their module, and the checkpoint loader."""
    names = {"np": np, "ragged": ragged}
    if path.parent == ROOT / "examples":
        names |= vars(importlib.import_module(f"examples.{path.stem}"))
        names["checkpoint"] = importlib.import_module("examples.checkpoint")
    for docstring, line in docstrings(text):
        check_session(docstring, path, line, names)
        for script in scripts_among(docstring):
            exec(textwrap.dedent(script), dict(names))


@pytest.mark.parametrize("path", files("*.md"), ids=name_of)
def test_pages(path, text):
    """A page is one session. Each script is a program, whose prints end in what they print."""
    names = {}
    if path.name == "adding-an-operation.md":  # test_adding_an_operation.py runs these.
        text = BLOCK.sub("", text)
    if path == own_kernels.PAGE:  # These are one program, which the session goes on with.
        text, names = BLOCK.sub("", text), dict(vars(own_kernels.program()))
    assert stray_in_page(text) == []

    # A closing fence would be taken for expected output.
    check_session(re.sub(r"^ *(```|~~~).*$", "", text, flags=re.M), path, 0, names)
    for script in (code for _, _, kind, code in FENCE.findall(text) if kind == "python"):
        printed = child.run(script, **child.PLAIN)
        assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)


def test_no_session_stands_outside_a_docstring():
    assert [name_of(path) for path, source in SOURCES.items() if stray_in_source(source)] == []
    assert stray_in_source("x = 1\n# >>> x\n") == 1


@pytest.mark.parametrize(
    "page",
    [
        "```py\nx = ragged.arange([2])\n```\n",
        "~~~\nimport ragged\n~~~\n",
        "```text\n>>> 1\n1\n```\n",
        "```pycon\nragged.arange([2])\n```\n",
        "So:\n\n    ragged.arange([2])\n",
    ],
)
def test_python_that_would_not_run_is_noticed(page):
    assert stray_in_page(page)


def test_a_wrong_result_is_noticed():
    with pytest.raises(AssertionError, match="Expected"):
        check_session(">>> 1 + 1\n3\n", Path("page.md"), 0, {})
