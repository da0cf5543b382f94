"""Numba's private parts are used in one module, and kernels still work if one of them is gone."""

import ast
import contextlib
import importlib
import pkgutil
from pathlib import Path

import numba
import numpy as np

import ragged
from ragged.kernels.cpu.common import numba_hooks
from tests.kernels.cpu import child

EXTENSION_API = {"numba", "numba.types", "numba.core.cgutils"}
ATTRIBUTES = {
    name for needs in numba_hooks.NEEDS.values() for need in needs for name in need.split()[1:]
}
# These are hooks wherever they appear. The other attributes have names that we also use.
HOOKS = ATTRIBUTES - {"acquire", "release", "codegen", "entry_point"}
HOOKS |= {"_cache", "_cache_file", "pipeline_class", "njit", "jit"}


def hooks_in(source, *, is_kernel):
    """In the CPU kernels, no private attribute may be taken from anything but our own objects."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                is_public = name in EXTENSION_API or name.startswith("numba.extending.")
                if name.split(".")[0] == "numba" and (not is_public or "._" in name):
                    yield name
        elif is_kernel and isinstance(node, ast.Attribute):
            owner, name = ast.unparse(node.value), node.attr
            is_ours = owner == "self" or name in ("_make", "_replace", "_fields")
            is_private = name.startswith("_") and not name.endswith("__") and not is_ours
            if is_private or name in HOOKS or (owner, name) == ("numba", "core"):
                yield name
        elif is_kernel and isinstance(node, ast.keyword | ast.Constant):
            name = node.arg if isinstance(node, ast.keyword) else node.value
            if name in HOOKS:
                yield name


def test_no_other_module_touches_a_private_hook():
    package = Path(ragged.__file__).parent
    folders = package, package / "kernels", package / "interop"  # Two of them may be links.
    files = {file.resolve() for folder in folders for file in folder.rglob("*.py")}
    kernels = folders[1].resolve() / "cpu"
    hooks = {
        file: {*hooks_in(file.read_text(), is_kernel=file.is_relative_to(kernels))}
        for file in files
    }
    found = {file.name: names for file, names in hooks.items() if names}
    assert found.pop("numba_hooks.py")
    # No kernel needs these. They load only when a user's own function takes a ragged array.
    assert found == {
        "_numba.py": {"numba.core.imputils"},
        "_numba_type.py": {"numba.core.imputils"},
        "_numba_writes.py": {"numba.core.event", "numba.core.ir", "numba.core.ir_utils"},
    }


def test_the_search_finds_each_kind_of_use():
    uses = [
        "from numba.core import caching", "import numba.core.compiler_lock", "numba.core.registry",
        "from numba.extending import _Intrinsic", "dispatcher._cache = 1", "library._anything()",
        "f(_nrt=False)", "{'no_rewrites': True}", "library.enable_object_caching",
    ]  # fmt: skip
    assert [use for use in uses if not any(hooks_in(use, is_kernel=True))] == []


def test_the_pinned_numba_has_every_hook():
    assert set() == numba_hooks.MISSING


@contextlib.contextmanager
def hidden(*needs):
    """Take away the last attribute of each need. Numba itself needs it back to compile."""
    with contextlib.ExitStack() as stack:
        for path, *_, name in map(str.split, needs):
            owner = pkgutil.resolve_name(f"numba.core.{path}")
            classes = getattr(owner, "__mro__", type(owner).__mro__)
            for holder in [each for each in classes if name in vars(each)]:
                stack.callback(setattr, holder, name, vars(holder)[name])
                delattr(holder, name)
        yield


def small_kernel_gives():
    """With a helper that takes a constant and a vector, an optional one, and staged functions."""
    from ragged.kernels.cpu.common import compiler, vectors
    from ragged.kernels.cpu.common.codegen import Memory, Pointer

    global load, store, scaled, absent  # A kernel is no closure.
    load, store = vectors.load, vectors.store

    @compiler.helper
    def scaled(x, factor):
        return x * factor

    @compiler.optional
    def absent(pointer):
        return pointer[0]

    @compiler.Kernel
    def kernel(x: Pointer) -> int:
        store(x, scaled(scaled(load(x, 4), 2), 3))
        absent(None)
        return 7

    x = np.arange(4, dtype=np.float32)
    return kernel.variant(Memory("float32", "float32"))(x), x.tolist()


def lose_each_hook():
    from ragged.kernels.cpu.common import compiler, target

    numba.njit(lambda: 0)()  # Numba loads the rest of itself while it is whole.
    for hook, needs in numba_hooks.NEEDS.items():
        with hidden(needs[-1]):
            importlib.reload(numba_hooks)
        importlib.reload(target), importlib.reload(compiler)
        assert {hook} == numba_hooks.MISSING
        assert small_kernel_gives() == (7, [0, 6, 12, 18]), hook
        print(hook)


def test_a_kernel_compiles_without_any_one_hook(tmp_path):
    code = f"from {__name__} import lose_each_hook; lose_each_hook()"
    assert child.run(code, NUMBA_CACHE_DIR=tmp_path).split() == list(numba_hooks.NEEDS)


def test_a_kernel_compiles_if_the_compilers_state_has_changed(tmp_path):
    code = f"""
        import sys
        from numba.core.compiler import StateDict
        from {__name__} import small_kernel_gives

        def unknown_to_us(state, name, find=StateDict.__getattr__):
            if sys._getframe(1).f_globals["__name__"].endswith(".numba_hooks"):
                print("refused")
                raise AttributeError(name)
            return find(state, name)

        StateDict.__getattr__ = unknown_to_us
        assert small_kernel_gives() == (7, [0, 6, 12, 18])
    """
    assert set(child.run(code, NUMBA_CACHE_DIR=tmp_path).split()) == {"refused"}


def test_an_operation_is_right_if_numba_has_moved_all_of_its_private_modules(tmp_path):
    code = """
        import pkgutil
        from unittest import mock
        import numpy as np
        with mock.patch.object(pkgutil, "resolve_name", side_effect=ModuleNotFoundError):
            from ragged.kernels.cpu.common import numba_hooks
        import ragged

        assert numba_hooks.MISSING == set(numba_hooks.NEEDS)
        x = ragged.from_lengths(np.arange(40, dtype=np.float32), [3, 0, 37])
        print(ragged.sum(x, axis=1).tolist())
    """
    assert child.run(code, NUMBA_CACHE_DIR=tmp_path) == "[3.0, 0.0, 777.0]"
    assert not list(tmp_path.rglob("*.nbc"))
