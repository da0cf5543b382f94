"""`machine_code` makes the cubins of several architectures from one PTX. It must be their own."""

import re

import pytest

from benchmarks.counts.counting import launches_of
from tests.gpusim import machine_code
from tests.kernels.cuda.test_builds import FAMILIES, attention, blank
from tests.kernels.cuda.test_macros import SOURCES
from tests.support import FLOAT16, FLOAT32

pytestmark = pytest.mark.simulator

SHARING = {arch: like for arch, like in machine_code.PTX_FROM.items() if isinstance(arch, int)}


def assert_users_get_the_same(works, arch):
    """For one variant of each file."""
    files = {each.kernel.file: each for work in works for each in launches_of(work, arch)}
    assert files
    for file, each in files.items():
        borrowed = machine_code.borrowed_ptx(each.source, arch)
        is_same = borrowed == machine_code.users_ptx(each.source, arch)  # A diff would take long.
        assert is_same, f"{file}\n{each.defines}"


def test_no_source_tells_apart_architectures_that_share():
    uses = re.findall(r"__CUDA_ARCH\w*(?: >= (\d+))?", "".join(SOURCES.values()))
    assert uses and all(uses), "write each as __CUDA_ARCH__ >= N"
    for least in map(int, uses):
        for arch, like in SHARING.items():
            assert (10 * arch >= least) == (10 * like >= least), (least, arch, like)


@pytest.mark.parametrize("arch", SHARING)
def test_nvrtc_makes_the_same_of_attention_and_of_a_scan(arch):
    works = lambda: attention((9, 64, FLOAT16)), lambda: blank(9_000, (), FLOAT32).cumsum(1)
    assert_users_get_the_same(works, arch)


@pytest.mark.slow
@pytest.mark.parametrize("arch", SHARING)
def test_nvrtc_makes_the_same_of_every_file(arch):
    assert_users_get_the_same(FAMILIES.values(), arch)
