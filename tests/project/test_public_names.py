"""Programs rely on every line of two files. A line may gain optional arguments, and no more.

stored/api.txt has the public names. stored/protocols.txt has what reaches an array under no name of
ours: operators, other special methods, and NumPy's functions.

New names need no line at once. python -m tests.project.test_public_names writes both anew.
"""

import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

from ragged._core.public import NUMPY_FUNCTIONS

STORED = Path(__file__).parents[1] / "stored"
MODULES = [
    "ragged", "ragged.linalg", "ragged.nn", "ragged.backward", "ragged.interop",
    "ragged.interop.transformers", "ragged.interop.dask",
]  # fmt: skip
INTERNAL = ("__annotate", "__getattr__", "__init__")


def is_numpys_own(name, value):
    """As the dtypes and the constants are."""
    return vars(np).get(name.rpartition(".")[2], np) is value


def described(name, value):
    if is_numpys_own(name, value) or not (inspect.isfunction(value) or inspect.isclass(value)):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return f"{name}{inspect.Signature(bare)}"


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name, value
            is_our_class = inspect.isclass(value) and not is_numpys_own(name, value)
            for member in dir(value) if is_our_class else ():
                if not member.startswith("_") and hasattr(value, member):
                    yield f"{name}.{member}", getattr(value, member)


def public_lines():
    return [described(name, value) for name, value in public_names()]


def protocol_lines():
    lines = []
    for name, kind in public_names():
        for member, value in inspect.getmembers(kind) if inspect.isclass(kind) else ():
            is_ours = inspect.isfunction(value) or inspect.ismethod(value)
            if member.startswith("__") and is_ours and not member.startswith(INTERNAL):
                lines.append(f"{name}.{member}")
    owners = {f: getattr(f, "__self__", None) for f in NUMPY_FUNCTIONS}
    lines += sorted(
        {
            f"numpy.{of.__name__}.{f.__name__}" if of else f"numpy.{f.__name__}"
            for f, of in owners.items()
        }
    )
    # A function that takes ragged arrays takes traced ones too.
    names = {f.__name__ for f, owner in owners.items() if not owner}
    return lines + [f"numpy.{name}, if traced" for name in sorted(names)]


SNAPSHOTS = {"api.txt": public_lines, "protocols.txt": protocol_lines}


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_the_interface_has_every_line_of_the_snapshot(name):
    stored = (STORED / name).read_text().splitlines()
    assert [line for line in SNAPSHOTS[name]() if line in stored] == stored


@pytest.mark.parametrize("module", MODULES[:-1])
def test_no_name_looks_public_without_being_so(module):
    found = importlib.import_module(module)
    visible = {name for name in vars(found) if not name.startswith("_")}
    assert visible - {"dask", "interop", "kernels", "transformers"} == set(found.__all__)


if __name__ == "__main__":
    for name, lines in SNAPSHOTS.items():
        (STORED / name).write_text("\n".join(lines()) + "\n")
