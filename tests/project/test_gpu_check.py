"""`make gpu-check`, rehearsed on the simulator: as it should go, and with planted faults."""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu import steps, timing

ROOT = Path(__file__).parents[2]
PLANTED = Path("tests/planted")
# Rows that run no code which others do not, and would compile more kernels.
REPEATS = (
    "through .*attention|through (torch.compile with|JAX).*backward|1,024 items|mean 2,048|8M"
    "|^(?!decoding).*(128|512), bfloat16|64 experts|^attention, half.*16$"
    "|heads of (256|64, float32)|window 13"
    "|^attention, 2,048|(sum|softmax|padded), 1M|64 items of mean 128, 8|x 128, half"
    "|^MaxSim, 32.*float32|(with|shows|_norm|ize|lu|out|ry).*backward"
    "|^the path of (?!.*mean 128, 8 heads of 64, bfloat16$)|^the path and the tiles of (?!x @ w)"
    "|^decoding, (?!64 requests of 4,096 keys, .*pages of 16$)"
)


class Check:
    """Time is ample, so that a busy machine cuts nothing off."""

    def __init__(self, folder, *arguments, **variables):
        self.path, self._pids = folder / "made" / "report.md", folder / "pids"
        common = ["--simulate", "--seconds=9000", "--patience=900", f"--report={self.path}"]
        words = shlex.join(map(str, [*common, *arguments])).replace("$", "$$")
        self.process = subprocess.Popen(
            ["make", "gpu-check", f"PYTHON={sys.executable}", f"ARGS={words}"],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": folder, "PLANTED_PIDS": self._pids, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self):
        """Whether it passed."""
        try:
            self.printed = self.process.communicate(timeout=1500)[0]
        finally:
            self.process.terminate()
        self.report = self.path.read_text(encoding="utf-8")
        return self.process.returncode == 0

    def section(self, title):
        (text,) = re.findall(rf"^### {re.escape(title)}\n(.*?)^[^ \n]", self.report, re.M | re.S)
        return text

    def summary(self, step):
        (line,) = re.findall(rf"^\| {step.title} \| (\d.*) \|$", self.report, re.M)
        return line.split(" | ")

    def hanging(self):
        """The worker that hangs and its child, once they do."""
        wait_until(lambda: self._pids.exists() and self._pids.read_text().endswith("\n"))
        return [int(pid) for pid in self._pids.read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_step_runs_in_order_and_no_time_is_given(tmp_path):
    tests = [
        "tests/simulator/test_hopper_fixtures.py::test_products_compiled_by_cute_are_exact[no_swizzle]",
        "tests/core/test_dim.py::test_equal_by_value",
        "tests/autodiff/test_refusals.py::test_writes_and_escapes[cuda-<lambda>0-dense]",
        "tests/interop/jax/test_buckets.py::test_items_stay_and_fillers_share_the_rest[cuda-0]",
    ]
    wanted = f"::|^(?!.*({REPEATS}))"
    check = Check(tmp_path, "--workers=1", "-k", wanted, *(f"--tests={name}" for name in tests))
    assert check.finish(), check.printed
    titles = [step.title for step in steps.STEPS if step is not steps.COMPILING]
    assert re.findall(r"^## At \d+ s: (.*)", check.report, re.M) == [*titles, "summary"]
    rows = [job.name for job in timing.ROWS if re.search(wanted, job.name)]
    assert (
        re.findall(r"^\| (?!work )(.*?) \|", check.report.partition(": summary")[0], re.M) == rows
    )
    assert "**SIMULATED**" in check.report and not re.search(
        r"\d( µs| ms|x|%| TFLOP)", check.report
    )
    assert "Skipped" not in check.report and "timed with `RAGGED_HOPPER=1`" in check.report
    assert re.sub(r"^\(\d+ s, .*\n", "", check.printed, flags=re.M).count(check.report) == 1


def test_the_rehearsal_leaves_out_only_repeats():
    def code_of(setup):
        while hasattr(setup, "func"):
            setup = setup.func
        return setup

    rehearsed = {code_of(s) for job, s in timing.ROWS.items() if not re.search(REPEATS, job.name)}
    assert rehearsed == set(map(code_of, timing.ROWS.values()))


def test_each_fault_of_a_test_is_named_and_spares_the_others(tmp_path):
    modules = ("crashes_at_import", "fails_at_import", "lacks_a_package", "faults")
    paths = [f"--tests={PLANTED / name}.py" for name in modules]
    check = Check(tmp_path, "tests", "--workers=1", "--patience=5", *paths)
    assert not check.finish()
    for title, words in {
        "FAILED: `{}/crashes_at_import.py`": ["Aborted"],
        "FAILED: `{}/fails_at_import.py`": ["cannot import name 'a_name_that_is_missing'"],
        "FAILED: `{}/faults.py::test_fails`": ["assert (2 + 2) == 5", "printed before the failure"],
        "CUT OFF: `{}/faults.py::test_hangs`": ["taken to hang", "in test_hangs"],
        "FAILED: `{}/faults.py::test_crashes`": ["last words of native code", "in test_crashes"],
        "FAILED: `{}/faults.py::test_spoils_the_gpu`": ["cudaErrorIllegalAddress"],
    }.items():
        section = check.section(title.format(PLANTED))
        assert all(word in section for word in words) and section in check.printed
    assert f"- a planted reason (`{PLANTED}/faults.py::test_is_skipped`)" in check.report
    assert "- No module named 'a_package_that_is_missing' (`" in check.report
    assert check.summary(steps.OTHER_TESTS) == ["8", "5", "1", "2", "0", "FAILED"]
    wait_until(lambda: all(map(has_ended, check.hanging())))


def test_a_faulty_peer_marks_its_row_and_later_rows_go_on(tmp_path):
    planted = os.pathsep.join(map(str, [ROOT / PLANTED, ROOT]))
    wanted = "padded, 4,096|sort, one|(cumsum|means), 4,096"
    check = Check(tmp_path, "padding", "idioms", "--workers=2", "-k", wanted, PYTHONPATH=planted)
    assert not check.finish()
    wide = "4,096 items of mean 128 x 128"
    assert f"| to padded, {wide} (**pad_sequence FAILED**) | nested |" in check.report
    assert "a planted lack of memory" in check.section(f"FAILED: `to padded, {wide}`")
    assert f"| from padded, {wide} (**mask FAILED**) | nested |" in check.report
    assert "mask differs from ours by 0.5" in check.section(f"FAILED: `from padded, {wide}`")
    assert "in crash" in check.section("FAILED: `sort, one item of 2**24`")
    assert f"- index_select: needs a planted GPU (`x - means, {wide}`)" in check.report
    assert check.summary(steps.IDIOMS) == ["2", "1", "0", "0", "0", "FAILED"]
    assert "s: compiling" in check.report and "matmul" not in check.report


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_check_that_is_ended_loses_nothing_and_leaves_no_process(tmp_path, ending):
    check = Check(tmp_path, "tests", "--workers=1", f"--tests={PLANTED}/faults.py")
    pids, name = check.hanging(), f"`{PLANTED}/faults.py::test_hangs`"
    wait_until(lambda: check.path.read_text().endswith(f"It is running:\n\n- {name}\n"))
    getattr(psutil.Process(pids[0]).parent(), ending)()
    assert not check.finish()
    assert f"### FAILED: `{PLANTED}/faults.py::test_fails`" in check.report
    if ending == "kill":
        assert check.report.endswith(f"- {name}\n")
    else:
        assert "The check ended" in check.section(f"CUT OFF: {name}")
        assert f"Not reached:\n\n- `{PLANTED}/faults.py` (11 tests)" in check.report
    wait_until(lambda: all(map(has_ended, pids)))


@pytest.mark.parametrize(
    "arguments",
    [
        ["tests", f"--tests={PLANTED}/faults.py::test_is_skipped"],
        ["tests", "--tests=tests/there_is_none.py"],
        ["padding", "--seconds=0.01"],
    ],
)
def test_a_part_in_which_nothing_ran_is_no_pass(tmp_path, arguments):
    check = Check(tmp_path, "--workers=1", *arguments)
    assert not check.finish()
    assert "| NOTHING RAN |" in check.report and "| passed |\n" not in check.report


def test_another_gpu_skips_the_hopper_part_by_name(tmp_path):
    check = Check(tmp_path, "hopper", "--workers=2", GPUSIM_ARCH="80")
    assert not check.finish()  # Nothing ran.
    titles = f'"{steps.HOPPER_TESTS.title}" and "{steps.HOPPER_RACES.title}"'
    assert f"Skipped, since this GPU is not a Hopper: {titles}." in check.report
    assert re.findall(r"^## At \d+ s: (.*)", check.report, re.M) == ["summary"]


def test_an_unknown_part_is_refused(tmp_path):
    process = Check(tmp_path, "atention").process
    assert "there is no part 'atention'; choose from tests, timings" in process.communicate()[0]
    assert process.returncode
