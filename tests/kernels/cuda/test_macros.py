"""Each source file says, in its line `// Macros: A, B.`, which of its launchers' macros it uses."""

import collections
import re
from pathlib import Path

import pytest

from ragged.kernels import cuda
from tests.kernels.cuda.test_builds import launches_on_hopper

ROOT = Path(cuda.__file__).parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(ROOT.rglob("*.cu*"))
}


def with_headers(file):
    found = [file]
    for name in found:
        found += set(re.findall(r'^#include "(.+)"$', SOURCES[name], re.M)) - set(found)
    return found


def names_in(source):
    return set(re.findall(r"\w+", re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", source)))


def listed_in(source):
    """The list is in the file's first comment, and may run over several lines."""
    comment = re.match(r"(//.*\n)*", source)[0]
    lists = re.findall(r"^// Macros: ([^.]+)\.$", comment, re.M)
    assert len(lists) == source.count("Macros:") <= 1
    return [name for text in lists for name in re.split(r",(?: |\n// )", text)]


@pytest.fixture(scope="module")
def macros():
    """For each file, those that are defined when it is compiled. Nothing is compiled here."""
    defined = collections.defaultdict(set)
    for each in launches_on_hopper():
        for file in with_headers(each.kernel.file):
            defined[file].update(re.findall(r"^#define (\w+)", each.defines, re.M))
    return dict(defined)


@pytest.mark.parametrize("file", SOURCES)
def test_a_file_lists_the_macros_that_it_uses(file, macros):
    assert file in macros, "no family in test_builds.py compiles this file"
    assert sorted(listed_in(SOURCES[file])) == sorted(macros[file] & names_in(SOURCES[file]))
