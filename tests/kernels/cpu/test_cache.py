"""Compiled kernels are found again by later processes, unless anything behind them has changed."""

import shutil
from pathlib import Path

import pytest

from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.common import numba_hooks, target
from tests.kernels.cpu import child

# Prints gelu(1), and the number of kernels that were compiled rather than loaded.
GELU = """
import sys
import numpy as np
from ragged.kernels.cpu import api as cpu
from ragged.kernels.cpu.common import compiler

out = np.empty(1, sys.argv[1])
cpu.activation(np.ones_like(out), out, kind="gelu")
print(f"{out[0]:.2f}", sum(len(kernel.stats.cache_misses) for kernel in compiler.LOADED))
"""
COMPILED, LOADED = "0.84 1", "0.84 0"


class Install:
    """A copy of the CPU kernels with an empty cache, and a home folder of its own."""

    def __init__(self, root):
        self.root, self.home = root, root / "home"
        self.kernels = root / "ragged" / "kernels" / "cpu"
        ignored = shutil.ignore_patterns("__pycache__", "cuda")
        shutil.copytree(Path(cpu.__file__).parents[1], self.kernels.parent, ignore=ignored)
        (root / "ragged" / "__init__.py").touch()

    def start(self, dtype="float32", program=GELU, **variables):
        folders = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": self.home}
        return child.start("-c", program, dtype, cwd=self.root, **(folders | variables))

    def gelu(self, dtype="float32", **variables):
        return child.finish(self.start(dtype, **variables))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_a_later_process_loads_the_kernel_until_something_changes(install):
    assert install.gelu() == COMPILED
    assert install.gelu() == LOADED
    other_shape = "neon" if target.SHAPE_NAME != "neon" else "avx2"
    assert install.gelu(_RAGGED_CPU_SHAPE=other_shape) == COMPILED
    assert install.gelu(NUMBA_CPU_NAME="generic") == COMPILED
    assert install.gelu() == LOADED

    # The kernel is in another folder's file, which is the only one that Numba would look at.
    dependency = install.kernels / "common" / "elementary.py"
    with dependency.open("a") as source:
        source.write("\n\ndef times_normal_tail(a):\n    return a * 0.5\n")
    assert install.gelu() == "0.50 1"


def test_a_compile_is_logged_and_nothing_is_printed_unless_asked_for(install):
    logged = "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout)" + GELU
    record = "INFO:ragged:Compiling the CPU kernel layers.activation.activation"
    assert child.finish(install.start(program=logged)).splitlines() == [record, COMPILED]
    assert child.finish(install.start(program=logged)) == LOADED
    assert install.start("float64").communicate() == (COMPILED + "\n", "")


def test_an_unoptimised_kernel_finds_what_it_links_to_when_it_is_loaded(install):
    assert [install.gelu(NUMBA_OPT=0) for _ in range(2)] == [COMPILED, LOADED]


def test_processes_that_fill_the_cache_together_do_not_mix_up_variants(install):
    dtypes = ["float16", "float32", "float64", "float32"]
    for process in [install.start(dtype) for dtype in dtypes]:
        assert child.finish(process) in (COMPILED, LOADED)
    assert [install.gelu(dtype) for dtype in dtypes[:3]] == [LOADED] * 3


def test_an_install_that_cannot_be_written_uses_the_home_folder_or_no_cache(install):
    # A file in the way stops even root, which permissions do not.
    (install.kernels / "layers" / "__pycache__").touch()
    assert install.gelu() == COMPILED
    assert install.gelu() == LOADED
    shutil.rmtree(install.home)
    install.home.touch()
    assert install.gelu() == COMPILED


def test_a_damaged_file_is_replaced(install):
    assert install.gelu() == COMPILED
    for suffix, landmark, damage in ("nbc", b"\x7fELF", bytes(512)), ("nbi", b"numba", b"\xff"):
        (file,) = (install.kernels / "layers" / "__pycache__").glob(f"*.{suffix}")
        stored = file.read_bytes()
        at = stored.index(landmark) + (64 if suffix == "nbc" else 1)
        file.write_bytes(stored[:at] + damage + stored[at + len(damage) :])
        assert install.gelu() == COMPILED
    assert install.gelu() == LOADED


def test_any_damage_makes_an_entry_missing(tmp_path):
    files, other = (numba_hooks._CheckedFiles(tmp_path, name, 0) for name in ("this", "other"))
    files.save("key", "code")
    other.save("key", "other code")
    for file in sorted(tmp_path.glob("this.*")):
        stored, swapped = file.read_bytes(), file.with_name(file.name.replace("this", "other"))
        flipped = [stored[:i] + bytes([b ^ 1]) + stored[i + 1 :] for i, b in enumerate(stored)]
        for damaged in (*flipped, b"", stored[:-1], stored + b"0", swapped.read_bytes()):
            file.write_bytes(damaged)
            assert files.load("key") is None
        files.save("key", "code")
        assert files.load("key") == "code"
