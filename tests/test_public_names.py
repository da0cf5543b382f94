"""Programs rely on every line of stored/api.txt. A line may gain optional arguments, and no more.

python -m tests.test_public_names writes the file anew.
"""

import importlib
import inspect
from pathlib import Path

import pytest

SNAPSHOT = Path(__file__).with_name("stored") / "api.txt"
MODULES = ["ragged", "ragged.nn", "ragged.backward", "ragged.interop", "ragged.interop.dask"]


def described(name, value):
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return f"{name}{inspect.Signature(bare)}"


def public_lines():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield described(name, value)
            for member in dir(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield described(f"{name}.{member}", getattr(value, member))


def test_the_public_names_and_signatures_are_those_of_the_snapshot():
    pytest.importorskip("distributed")
    assert list(public_lines()) == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_lines()) + "\n")
