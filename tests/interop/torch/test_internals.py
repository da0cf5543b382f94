"""Only one module depends on what a release of torch may change without notice."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3].resolve()
INTERNALS = ROOT / "interop" / "_torch" / "internals.py"
SOURCES = {p.resolve() for top in ("ragged", "interop") for p in (ROOT / top).rglob("*.py")}
PRIVATE_PATH = re.compile(r"torch(\.\w+)*\.(_[^_]|experimental\b)")
STACK = {"_getframe", "currentframe", "f_back", "f_locals"}


def private_uses(source, private_attributes):
    """Private paths under torch, however imported; such attributes of anything; and the stack."""
    nodes, imported, paths = list(ast.walk(ast.parse(source))), {}, []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {a.asname or a.name: prefix + a.name for a in node.names}
            paths += [prefix + a.name for a in node.names]
    names = {node.value for node in nodes if isinstance(node, ast.Constant)}  # As for `getattr`.
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        first, _, rest = ast.unparse(node).partition(".")
        paths.append(f"{imported.get(first, first)}.{rest}")
        names.add(node.attr)
    paths += [name for name in names if isinstance(name, str)]
    return {*filter(PRIVATE_PATH.match, paths), *names & (private_attributes | STACK)}


@pytest.fixture(scope="module")
def private_attributes():
    """Those of tensors and nested tensors, less the names that our own arrays have too."""
    torch = pytest.importorskip("torch")
    nested = torch.nested.nested_tensor_from_jagged(torch.ones(1), torch.tensor([0, 1]))
    return {name for name in dir(nested) if re.match("_[^_]", name)} - {"_values"}


def test_no_other_module_uses_torchs_private_names(private_attributes):
    found = {
        path: uses
        for path in SOURCES
        if "torch" in (source := path.read_text(encoding="utf-8"))
        and (uses := private_uses(source, private_attributes))
    }
    assert found.pop(INTERNALS) >= {"_version", "_maybe_max_seqlen", "torch._C._functorch"}
    # The backend of `transformers` may use none of ragged's private modules, so it has its own.
    assert found.pop(INTERNALS.parents[1] / "_transformers" / "internals.py") >= {"_getframe"}
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "torch._C._is_tracing()",
        "import torch.utils._pytree as pytree",
        "from torch import _dynamo",
        "from torch.fx.experimental.proxy_tensor import make_fx",
        "from torch.autograd import forward_ad\nforward_ad._current_level",
        "importlib.import_module('torch._dynamo')",
        "tensor._version",
        "getattr(nested, '_maybe_max_seqlen')",
        "sys._getframe()",
    ],
)
def test_each_way_to_use_one_is_noticed(source, private_attributes):
    assert private_uses(source, private_attributes)
