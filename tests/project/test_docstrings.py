"""Help at the prompt: each public callable lists its parameters and result, and has an example.

test_examples_in_docs.py runs the examples.
"""

import inspect
import operator
import re

import numpy as np
import pytest

from tests.project.test_public_names import is_numpys_own, public_names

PUBLIC = {name: value for name, value in public_names() if not is_numpys_own(name, value)}
# A method that only calls a function may leave its description to that.
REFERENCE = re.compile(r"See `(ragged(?:\.\w+)+)`\.$")
# And a function that adds nothing to NumPy's may be one line, which leaves the rest to NumPy.
AS_IN_NUMPY = re.compile(r".* as in `numpy\.((?:\w+\.)*\w+)`\.")


def is_method(name):
    return inspect.isclass(PUBLIC.get(name.rpartition(".")[0]))


def is_ufunc(name):
    """NumPy's manual describes these. Their twins in `ragged.backward` share one text."""
    module, _, last = name.rpartition(".")
    found = getattr(np, last, None)
    is_elementwise = isinstance(found, np.ufunc) and found.signature is None
    return module in ("ragged", "ragged.backward") and is_elementwise


def parameters_of(value):
    found = inspect.signature(value).parameters.values()
    return [p for p in found if p.name != "self" and not p.name.startswith("_")]


def sections_of(text):
    _, *parts = re.split(r"^(\w+)\n-{3,}$", text, flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def faults_of(value):
    text = inspect.getdoc(value) or ""
    sections, faults = sections_of(text), []
    if not text.partition("\n\n")[0].endswith(".") or "\n" in text.partition("\n\n")[0]:
        faults.append("no summary of one line")
    entries = re.findall(r"^(\S.*?)(?: : .*)?\n {4}\S", sections.get("Parameters", ""), re.M)
    listed = sorted(name.lstrip("*") for entry in entries for name in entry.split(", "))
    if listed != (names := sorted(p.name for p in parameters_of(value))):
        faults.append(f"Parameters describes {listed}, not {names}")
    returns = inspect.signature(value).return_annotation
    has_result = not inspect.isclass(value) and returns not in (None, "None")
    if bool(sections.get("Returns", "").strip()) != has_result:
        faults.append("no Returns" if has_result else "Returns, but no result")
    if ">>> " not in sections.get("Examples", ""):
        faults.append("no Examples")
    return faults


CALLABLES = [name for name, v in PUBLIC.items() if inspect.isfunction(v) or inspect.isclass(v)]


@pytest.mark.parametrize("name", [name for name in CALLABLES if not is_ufunc(name)])
def test_a_callable_is_described_in_full(name):
    reference = REFERENCE.search(inspect.getdoc(PUBLIC[name]) or "")
    if reference and is_method(name):
        assert reference[1] in CALLABLES
        assert reference[1].rpartition(".")[2] == name.rpartition(".")[2]
    elif theirs := AS_IN_NUMPY.fullmatch(inspect.getdoc(PUBLIC[name]) or ""):
        assert operator.attrgetter(theirs[1])(np) is not None
        assert theirs[1].rpartition(".")[2] == PUBLIC[name].__name__
    else:
        assert faults_of(PUBLIC[name]) == []


def test_every_public_name_has_a_docstring():
    assert [name for name, value in PUBLIC.items() if not inspect.getdoc(value)] == []


def test_methods_have_real_signatures():
    def is_catch_all(method):
        kinds = [p.kind for p in parameters_of(method)]
        return kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]

    methods = list(filter(is_method, CALLABLES))
    assert "ragged.RaggedArray.sum" in methods
    assert [name for name in methods if is_catch_all(PUBLIC[name])] == []


def test_a_stale_docstring_is_noticed():
    def scale(x, factor):
        """Multiply.

        Parameters
        ----------
        x, by
            Arrays.
        """

    assert faults_of(scale) == [
        "Parameters describes ['by', 'x'], not ['factor', 'x']",
        "no Returns",
        "no Examples",
    ]
