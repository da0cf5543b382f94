"""The command line, installation, and reading parameters from PTX."""

import pytest

from tests import gpusim

from .support import python

SCRIPT = """
import sys
import cupy
import neighbour

print(__name__, sys.argv[1:], int(cupy.arange(5).sum()), neighbour.NAME)
sys.exit(3)
"""


@pytest.mark.simulator
@pytest.mark.parametrize("as_module", [False, True])
def test_the_command_runs_a_program_with_its_arguments_and_status(as_module, tmp_path):
    (tmp_path / "program.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("NAME = 'found'")
    target = ["-m", "program"] if as_module else [tmp_path / "program.py"]
    path = str(tmp_path) if as_module else ""
    result = python("-m", "tests.gpusim", *target, "-h", "x", PYTHONPATH=path)
    assert (result.stdout, result.stderr) == ("__main__ ['-h', 'x'] 10 found\n", "")
    assert result.returncode == 3


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ([], {}, "usage:"),
        (["-m"], {}, "usage:"),
        (["absent.py"], {}, "no such script: absent.py"),
        (["-m", "this"], {"GPUSIM_ARCH": "70"}, "choose from 75"),
        (["-m", "this"], {"CXX": "absent-compiler"}, "needs absent-compiler"),
    ],
)
def test_the_command_says_what_is_wrong(arguments, environment, message):
    result = python("-m", "tests.gpusim", *arguments, **environment)
    assert result.returncode == 1
    assert message in result.stderr


def test_importing_and_probing_need_no_compiler_and_leave_cupy_alone():
    code = """if True:
        import sys
        from tests import gpusim
        gpusim.real_gpu_present()
        print(gpusim.installed(), any(name.startswith("cupy") for name in sys.modules))"""
    assert python("-c", code, CXX="absent-compiler").stdout == "False False\n"


def test_installing_after_cupy_is_refused():
    result = python("-c", "import cupy; from tests import gpusim; gpusim.install()")
    assert "before cupy is imported" in result.stderr


@pytest.mark.simulator
def test_installing_again_does_nothing():
    gpusim.install()
    assert gpusim.installed()


def test_kernel_parameters():
    ptx = """
        .version 9.0
        .extern .func (.param .b32 result) vprintf(.param .b64 text, .param .b64 values);
        .global .align 1 .b8 $str[2] = {65, 0};
        .func helper(.param .b32 x) { ret; }
        // .entry commented(.param .u8 no) {}
        .visible .entry first(
            .param .u64 .ptr .align 1 pointer,
            .param .f32 scale,
            .param .align 8 .b8 structure[24],
            .param .u8 flag
        )
        .maxntid 128, 1, 1
        { { ret; } }
        .visible .entry second() { ret; }"""
    found = {
        name: [(parameter.type, parameter.size) for parameter in parameters]
        for name, parameters in gpusim.kernel_parameters(ptx).items()
    }
    assert found == {"first": [("u64", 8), ("f32", 4), ("b8", 24), ("u8", 1)], "second": []}
