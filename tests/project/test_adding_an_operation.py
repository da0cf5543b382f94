"""Follow `adding-an-operation.md` in a copy of the project."""

import re
import shutil

import pytest

from tests.gpusim.build import cache_directory
from tests.kernels.cpu import child

PAGE = child.CHECKOUT / "docs" / "internals" / "adding-an-operation.md"
BLOCK = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```$', re.M | re.S)
TESTS = """
    numpy_api/test_every_operation.py autodiff/test_every_rule.py kernels/cuda/test_builds.py
    project/test_examples_in_docs.py project/test_imports.py project/test_public_names.py
"""
CHOSEN = "standardize or decay or left_out or test_imports or test_public_names"


def test_a_composed_function_touches_three_files():
    composed, _ = PAGE.read_text(encoding="utf-8").split("## A primitive")
    assert len(BLOCK.findall(composed)) == 3


@pytest.mark.simulator
def test_the_page_gives_operations_that_pass_the_tests(tmp_path):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "site")
    shutil.copytree(child.CHECKOUT, copy := tmp_path / "copy", symlinks=True, ignore=unwanted)
    for name, text in BLOCK.findall(PAGE.read_text(encoding="utf-8")):
        with (copy / name).open("a", encoding="utf-8") as file:
            file.write(text)
    arguments = ["-m", "pytest", "-v", "-k", CHOSEN, *(f"tests/{name}" for name in TESTS.split())]
    report = child.finish(child.start(*arguments, cwd=copy, GPUSIM_CACHE=cache_directory()))
    for name in ("standardize", "decay"):
        for device in ("cpu", "cuda"):
            assert f"match_finite_differences[{device}-{name}] PASSED" in report
        assert f"test_docstrings[ragged/_numpy/math/{name}.py] PASSED" in report
