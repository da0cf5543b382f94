"""The folders are layers, and every kind of reference points down: imports at the top of a file, in
a function or for type checkers, modules named in strings, and CUDA's includes."""

import ast
import graphlib
import importlib.util
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

import ragged

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "kernels": "ragged.kernels",
    "interop": "ragged.interop",
    "ragged": "ragged",
    "examples": "examples",
}
FAMILIES = """
    common checks copy segment scan sort search select matmul layers
    attention attention.neighborhood maxsim
"""
TOPICS = "manipulation creation math indexing algebra signal sorting editing statistics"
# From the bottom up. A module is in the layer with the longest name that it starts with. The layers
# of one row do not know of each other.
ROWS = [
    "ragged.kernels",
    *(f"ragged.kernels.cpu.{name} ragged.kernels.cuda.{name}" for name in FAMILIES.split()),
    "ragged.kernels.cpu.halves",
    "ragged.kernels.cpu ragged.kernels.cuda",
    "ragged._buffers",
    "ragged._primitives",
    "ragged._core",
    *(f"ragged._numpy.{name}" for name in TOPICS.split()),
    "ragged._numpy",
    "ragged._numpy.methods",
    "ragged._nn",
    "ragged._nn.attention ragged._io",
    "ragged._autodiff",
    "ragged.linalg ragged.nn ragged.backward",
    "ragged",
    "ragged.interop._bridge",
    "ragged.interop._torch ragged.interop._jax ragged.interop._lists",
    "ragged.interop._torch.functions ragged.interop._dask ragged.interop._transformers",
    "ragged.interop",
    "examples",
]
HEIGHTS = {layer: height for height, row in enumerate(ROWS) for layer in row.split()}
UPWARD = {
    # A framework's bridge, or the importer of columns, loads on meeting the first such array.
    ("ragged", "ragged.interop", "lazy"),
    ("ragged._buffers.boundary", "ragged.interop._jax.bridge", "lazy"),
    ("ragged._buffers.boundary", "ragged.interop._torch.bridge", "lazy"),
    ("ragged._buffers.inputs", "ragged.interop._lists.columns", "lazy"),
    ("ragged._core.array", "ragged.interop._numba", "lazy"),
    ("ragged._core.array", "ragged.interop._torch.functions", "lazy"),
    ("ragged.interop._bridge.hand_off", "ragged.interop._jax.bridge", "lazy"),
    ("ragged.interop._bridge.hand_off", "ragged.interop._torch.bridge", "lazy"),
    # Type checkers see as a base class the methods that are bound from above.
    ("ragged._buffers.tracer", "ragged._numpy.methods.tracer", "types"),
    ("ragged._core.array", "ragged._numpy.methods.ragged_array", "types"),
}
# Gathering and summing are each other's transposes, so rules name primitives through their package.
CALL_ONE_ANOTHER = (
    "arithmetic attention copy layers lookups matmul maxsim recurrence reduce scan softmax sort"
    " quantiles linear_loss formulas"
)
# A neighborhood is a geometry of attention's kernels, included under an `#if`.
UPWARD_INCLUDES = {("attention/geometry.cuh", "attention/neighborhood/parts.cuh")}
# Beside the standard library. `interop` and `examples` may import any other.
LIBRARIES = {
    "kernels": "cupy cupy_backends llvmlite ml_dtypes numba numpy threadpoolctl",
    "ragged": "array_api_compat cupy ml_dtypes numpy",
}


class Edge(NamedTuple):
    source: str
    target: str  # A module, and never a name in one.
    kind: str  # "eager", "lazy" or "types".


def module_files():
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            if path.resolve().is_relative_to(ROOT.resolve() / folder):  # Not through a link.
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                yield ".".join([package, *parts]).removesuffix(".__init__"), path


MODULES = dict(module_files())


def named_by(text):
    """The modules that a string may stand for. A field of an f-string is any one name."""
    parts = text.values if isinstance(text, ast.JoinedStr) else [text]
    pattern = "".join(re.escape(p.value) if isinstance(p, ast.Constant) else r"\w+" for p in parts)
    return [name for name in MODULES if "." in name and re.fullmatch(pattern, name)]


def edges_of(name, node, kind="eager"):
    match node:
        case ast.Import():
            yield from (Edge(name, alias.name, kind) for alias in node.names)
        case ast.ImportFrom():
            package = name if MODULES[name].stem == "__init__" else name.rpartition(".")[0]
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for inner in (f"{base}.{alias.name}" for alias in node.names):
                yield Edge(name, inner if inner in MODULES else base, kind)
        case ast.Call(func=ast.Attribute(attr="import_module"), args=[text]):
            yield from (Edge(name, target, kind) for target in named_by(text))
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            kind = "types"
        case ast.FunctionDef():
            kind = "lazy"
    for child in ast.iter_child_nodes(node):
        yield from edges_of(name, child, kind)


@pytest.fixture(scope="module")
def edges():
    trees = {name: ast.parse(path.read_bytes()) for name, path in MODULES.items()}
    return {edge for name, tree in trees.items() for edge in edges_of(name, tree)}


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def folder_of(name):
    return next((folder for folder, package in PACKAGES.items() if within(name, package)), None)


def layer_of(name):
    return max((layer for layer in HEIGHTS if within(name, layer)), key=len)


def points_down(source, target):
    above, below = layer_of(source), layer_of(target)
    return above == below or HEIGHTS[above] > HEIGHTS[below]


def test_every_folder_is_a_layer():
    """But some are parts of a family, whose entry points call them."""
    packages = {name for name, path in MODULES.items() if path.stem == "__init__"}
    packages = {re.sub(r"\.(sm90|decode|derivatives|mask_map)$", "", name) for name in packages}
    assert packages | {"ragged.kernels", "ragged.linalg", "ragged.nn"} == set(HEIGHTS)


def test_no_layer_imports_one_above_it(edges):
    """So no module of `ragged/` can say `import ragged`, and call upwards through that."""
    upward = {e for e in edges if folder_of(e.target) and not points_down(e.source, e.target)}
    assert upward == UPWARD
    assert not [e for e in edges if e.target.partition(".")[0] in ("tests", "benchmarks")]


def test_no_layer_includes_one_above_it():
    cuda = ROOT / "kernels" / "cuda"
    includes = {
        (path.relative_to(cuda).as_posix(), header)
        for path in cuda.rglob("*.cu*")
        for header in re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.M)
    }
    dotted = lambda file: "ragged.kernels.cuda." + file.replace("/", ".")  # noqa: E731
    assert {pair for pair in includes if not points_down(*map(dotted, pair))} == UPWARD_INCLUDES


def test_modules_form_no_cycle(edges):
    through_package = {
        e for e in edges if e.target == "ragged._primitives" and within(e.source, e.target)
    }
    # `dense` is not among the package's exports, so it closes no cycle.
    callers = {e.source.rpartition(".")[2] for e in through_package} - {"dense"}
    assert callers <= set(CALL_ONE_ANOTHER.split())
    graph = {}
    for source, target, _ in edges - through_package - UPWARD:
        graph.setdefault(source, set()).add(target)
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("folder", LIBRARIES)
def test_the_core_imports_no_framework(edges, folder):
    ours = [e for e in edges if folder_of(e.source) == folder and e.kind != "types"]
    found = {e.target.partition(".")[0] for e in ours}
    assert "numpy" in found
    assert found - {"ragged", *sys.stdlib_module_names} <= set(LIBRARIES[folder].split())


@pytest.mark.parametrize("device", ["ragged.kernels.cpu", "ragged.kernels.cuda"])
def test_a_device_is_reached_only_by_the_module_that_chooses_one(edges, device):
    entering = [e for e in edges if within(e.target, device) and not within(e.source, device)]
    assert {(e.source, e.kind) for e in entering} == {("ragged._buffers.devices", "lazy")}


def test_the_examples_import_nothing_private(edges):
    used = {e.target for e in edges if folder_of(e.source) == "examples"}
    assert "ragged" in used
    assert not [name for name in used if "._" in name or folder_of(name) == "kernels"]


def test_the_backend_of_transformers_is_built_on_public_names(edges):
    ours = ("ragged.interop.transformers", "ragged.interop._transformers")
    inside = [name for name in MODULES if any(within(name, each) for each in ours)]
    used = {e.target for e in edges if e.source in inside and folder_of(e.target)}
    assert used - set(inside) == {"ragged"}
    nodes = [node for name in inside for node in ast.walk(ast.parse(MODULES[name].read_bytes()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    named = {node.attr for node in attributes if ast.unparse(node.value) == "ragged"}
    assert "attention" in named and named <= set(ragged.__all__)
    private = {node.attr for node in attributes if re.match("_[^_]", node.attr)}
    assert not private & {*dir(ragged.RaggedArray), *dir(ragged.Dim)}


def test_no_folder_is_crowded():
    paths = (p for top in (*PACKAGES, "tests") for p in (ROOT / top).rglob("*"))
    files = Counter(p.resolve().parent for p in paths if p.suffix in (".py", ".cu", ".cuh"))
    assert [folder for folder, count in files.items() if count > 32] == []
    assert files[ROOT.resolve() / "ragged"] <= 6
