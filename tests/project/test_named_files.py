"""Every file and folder that the manual, a comment or a docstring names is there."""

import functools
import io
import re
import tokenize
from pathlib import PurePosixPath

import pytest

from tests.project.test_examples_in_docs import FENCE, ROOT, docstrings, files, name_of

FILE = r"[\w*./-]*[\w*]\.(?:py|cuh?|cpp|h|md|svg|toml|cfg|yml)\b(?![.(]?\w)"
IN_A_TOP_FOLDER = r"(?:ragged|kernels|interop|examples|benchmarks|docs|tests)/[\w*./-]*[\w*]"
# Also one stem in it, as in `native/traffic.*`. The operator of floor division is no folder.
QUOTED_FOLDER = r"(?<=`)(?!//`)[\w*./-]+/(?:\w+\.\*)?(?=`)"
NAME = re.compile(rf"(?<![\w*./-])(?:{FILE}|{IN_A_TOP_FOLDER})|{QUOTED_FOLDER}")
# What a command writes, and the headers of other projects.
NOT_IN_THE_TREE = {"gpu-report.md", "site/", "cuda_occupancy.h", "dlpack.h"}
PATHS = [PurePosixPath("/", name_of(path)) for path in files("*") if ROOT in path.parents]


@functools.cache
def exists(name):
    """A name may leave out the folders above it, and may hold a `*`."""
    pattern = re.sub("^ragged/(?=kernels|interop)", "", name.lstrip("./"))  # Those two are links.
    last = PurePosixPath(pattern).name
    likely = (path for path in PATHS if "*" in last or path.name == last)
    return name in NOT_IN_THE_TREE or any(path.match(pattern) for path in likely)


def missing_from(text):
    return sorted({name for name in NAME.findall(text) if not exists(name)})


def prose_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return re.sub(r"\]\(http.*?\)", "", FENCE.sub("", text))
    if path.suffix != ".py":
        return "\n".join(re.findall(r"//(.*)", text))
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = [token.string for token in tokens if token.type == tokenize.COMMENT]
    return "\n".join([*comments, *(docstring for docstring, _ in docstrings(text))])


@pytest.mark.parametrize("pattern", ["*.md", "*.py", "*.cu*", "*.cpp", "*.h"])
def test_named_files_exist(pattern):
    paths = files(pattern)
    missing = [f"{name_of(p)}: {name}" for p in paths for name in missing_from(prose_of(p))]
    assert paths
    assert not missing, "\n".join(missing)


def test_a_missing_file_is_noticed():
    wrong = ["_core/gone.py", "_dim.py", "cpu/_core/", "gone_*.cu", "native/gone.*", "tests/gone"]
    right = ["_core/dim.py", "dim.py", "_core/", "test_*.py", "native/traffic.*", "tests/core"]
    assert missing_from(" ".join(f"`{name}`" for name in wrong + right)) == wrong
