"""Imports point one way: examples, then interop, then ragged, then kernels."""

import ast
import graphlib
import importlib.util
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "kernels": "ragged.kernels",
    "interop": "ragged.interop",
    "ragged": "ragged",
    "examples": "examples",
}
# Beside the standard library. `interop` and `examples` may import any other.
LIBRARIES = {
    "kernels": {
        "cupy",
        "cupy_backends",
        "llvmlite",
        "ml_dtypes",
        "numba",
        "numpy",
        "threadpoolctl",
    },
    "ragged": {"array_api_compat", "cupy", "ml_dtypes", "numpy"},
}
# Each loads a bridge, or the importer of columns, inside a function, on meeting such an array.
LOADS_A_BRIDGE = {"ragged._core.array", "ragged._buffers.boundary", "ragged._buffers.inputs"}
# The classes, and what they are built on. Every operation imports these, so they reach operations
# as attributes of the package, once they are called.
CALLS_UPWARDS = {
    f"ragged.{name}" for name in ("_array", "_boundary", "_devices", "_methods", "_tracer")
}


class Import(NamedTuple):
    source: str
    target: str  # A module, and never a name in one.
    is_lazy: bool


def module_files():
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            if path.resolve().is_relative_to(ROOT.resolve() / folder):  # Not through a link.
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                yield ".".join([package, *parts]).removesuffix(".__init__"), path


MODULES = dict(module_files())


def imports_of(name, node, is_lazy=False):
    if isinstance(node, ast.Import):
        yield from (Import(name, alias.name, is_lazy) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = name if MODULES[name].stem == "__init__" else name.rpartition(".")[0]
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        for inner in (f"{base}.{alias.name}" for alias in node.names):
            yield Import(name, inner if inner in MODULES else base, is_lazy)
    for child in ast.iter_child_nodes(node):
        yield from imports_of(name, child, is_lazy or isinstance(node, ast.FunctionDef))


@pytest.fixture(scope="module")
def imports():
    trees = {name: ast.parse(path.read_bytes()) for name, path in MODULES.items()}
    return {found for name, tree in trees.items() for found in imports_of(name, tree)}


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def layer_of(name):
    return next((layer for layer, package in PACKAGES.items() if within(name, package)), None)


def test_no_layer_imports_one_above_it(imports):
    order = ["kernels", "ragged", "interop", "examples"]
    ours = [each for each in imports if layer_of(each.target)]
    upward = [e for e in ours if order.index(layer_of(e.target)) > order.index(layer_of(e.source))]
    assert {(e.source, layer_of(e.target), e.is_lazy) for e in upward} == {
        (name, "interop", True) for name in LOADS_A_BRIDGE
    }
    assert not [e for e in imports if e.target.partition(".")[0] in ("tests", "benchmarks")]


@pytest.mark.parametrize("layer", LIBRARIES)
def test_the_core_imports_no_framework(imports, layer):
    found = {e.target.partition(".")[0] for e in imports if layer_of(e.source) == layer}
    assert "numpy" in found
    assert found - {"ragged", *sys.stdlib_module_names} <= LIBRARIES[layer]


@pytest.mark.parametrize("folder", ["ragged.kernels.cpu", "ragged.kernels.cuda"])
def test_a_kernel_folder_is_reached_only_through_the_interface(imports, folder):
    assert not [e for e in imports if within(e.target, folder) and not within(e.source, folder)]


def test_the_examples_import_nothing_private(imports):
    used = {e.target for e in imports if layer_of(e.source) == "examples"}
    assert "ragged" in used
    assert not [name for name in used if "._" in name or layer_of(name) == "kernels"]


def test_modules_form_no_cycle(imports):
    """A module that imports its own package does so to call upwards, which only a few may."""
    graph, upward = {}, set()
    for source, target, is_lazy in imports:
        if source.startswith(f"{target}."):
            upward.add(source)
        elif not is_lazy:
            graph.setdefault(source, set()).add(target)
    graphlib.TopologicalSorter(graph).prepare()
    core = {name for name in upward if layer_of(name) == "ragged"}
    # Gathering and summing are each other's transposes, so primitives name one another.
    assert {name for name in core if not within(name, "ragged._primitives")} == CALLS_UPWARDS
