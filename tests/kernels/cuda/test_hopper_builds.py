"""What ptxas may do to a kernel for sm_90a with no error. The simulator runs PTX, and sees none."""

import re
import threading
import uuid
from pathlib import Path

import cupy
import pytest
from cupy.cuda import compiler

from benchmarks import inspect_kernel
from benchmarks.counts.counting import launches_of
from ragged.kernels.cuda.common import hopper, launch
from tests.gpusim import hopper_sass, machine_code, nvrtc12, sass
from tests.gpusim.listings import listings
from tests.kernels.cuda.test_builds import HOPPER_FAMILIES, SHARED_KIB, launches_on_hopper

pytestmark = pytest.mark.simulator

TARGETS = ("90a", "90a by NVRTC 12")
FORWARD = "attention_sm90"
PLANTED = Path(__file__).with_name("planted_wgmma.cu")
PLANTED_FAULTS = {
    "SPILLS": "spills",
    "READS_EARLY": "notes",
    "LOADS_EARLY": "writes under a running wgmma",
    "WAITS_EARLY": "softmax does not overlap",
}


def faults(source, kernel, target, listing, must_overlap):
    code = sass.parse(listing)
    inner_loop = hopper_sass.laps(code)[0]
    exponentials = hopper_sass.count(inner_loop, "MUFU.EX2")
    overlapped = hopper_sass.overlapped_exponentials(inner_loop)
    is_serial = must_overlap and not overlapped > 0.9 * exponentials
    found = {
        "spills": machine_code.resources(source, kernel, target).local_bytes,
        "notes": machine_code.notes(source, kernel, target),
        "writes under a running wgmma": hopper_sass.overwrites(code),
        "softmax does not overlap": is_serial and f"{overlapped} of {exponentials} exponentials do",
    }
    return {name: detail for name, detail in found.items() if detail}


def listings_of(launches, target):
    return listings([(each.source, each.kernel.name) for each in launches], target)


def assert_no_faults(launches, target):
    launches = [each for each in dict.fromkeys(launches) if each.kernel.hopper]
    assert launches
    for each, listing in zip(launches, listings_of(launches, target), strict=True):
        name = each.kernel.name
        found = faults(each.source, name, target, listing, must_overlap=name == FORWARD)
        assert found == {}, f"{name}\n{each.defines}"


def one_variant_of_each_kernel():
    variants = {each.kernel.name: each for each in launches_on_hopper() if each.kernel.hopper}
    assert FORWARD in variants
    return variants.values()


@pytest.mark.parametrize("family", HOPPER_FAMILIES)
def test_every_variant_is_compiled_as_it_was_written(family):
    launches = [e for e in launches_of(HOPPER_FAMILIES[family], "90a") if "sm90/" in e.kernel.file]
    for each in launches:
        variant, used = f"{each.kernel.name}\n{each.defines}", each.resources()
        assert each.shared + used.static_shared <= SHARED_KIB[90] * 1024, variant
        assert used.local_bytes == 0, variant
    assert_no_faults(launches, "90a")


@pytest.mark.parametrize("family", ["attention, heads of 128 bfloat16", "products, bfloat16"])
def test_nvrtc_12_compiles_the_commonest_variants_as_they_were_written(family):
    assert_no_faults(launches_of(HOPPER_FAMILIES[family], "90a"), "90a by NVRTC 12")


def planted(fault=None):
    macros = launch.defines(**{name: name == fault for name in PLANTED_FAULTS})
    return macros + PLANTED.read_text()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fault", PLANTED_FAULTS)
def test_each_guard_finds_its_planted_fault(fault, target):
    names = [None, *PLANTED_FAULTS]
    code = dict(zip(names, listings([(planted(n), "planted") for n in names], target), strict=True))
    sound, faulty = (faults(planted(n), "planted", target, code[n], True) for n in (None, fault))
    assert sound == {}
    assert PLANTED_FAULTS[fault] in faulty


def test_the_command_shows_a_variants_faults_and_its_inner_loop(capsys):
    macros = [f"{name}={int(name == 'LOADS_EARLY')}" for name in PLANTED_FAULTS]
    inspect_kernel.main([str(PLANTED), "planted", *macros])
    shown = capsys.readouterr().out
    assert (
        "0 bytes of spills\nnotes from ptxas: none\nwrites under a running wgmma: ['LDSM" in shown
    )
    assert re.search(r"inner loop: 2 HGMMA, [\d.]+ other instructions for each, 1 of 1 exp", shown)


def test_the_scan_knows_which_registers_each_instruction_writes():
    """nvdisasm draws a column for each register, with `^` or `x` where it is written."""
    for each in one_variant_of_each_kernel():
        chart = machine_code.disassembly(
            each.source, each.kernel.name, "90a", "--print-life-ranges", "--life-range-mode=narrow"
        )
        rows = re.findall(r"^ +/\*\w+\*/.*;.*?// \| +(?:\d+ )?([^|]*)", chart, re.M)
        for instruction, marks in zip(sass.parse(chart), rows, strict=True):
            drawn = {register for register, mark in enumerate(marks) if mark in "^x"}
            if instruction.opcode != "CALL":  # Under a running wgmma, a call gets a note.
                assert set(hopper_sass.written(instruction)) == drawn, instruction.text


def test_kernels_that_are_disassembled_together_read_as_they_do_alone():
    def without_labels(listing):
        labels = re.compile(r"\W*(\.L|BRANCH_TARGETS).*")
        return [(labels.sub("", i.text).strip(), i.successors) for i in sass.parse(listing)]

    launches = list(one_variant_of_each_kernel())
    together = listings_of(launches, "90a")
    assert sum(listing.startswith(".L") for listing in together) > 1  # Not read from their cubins.
    for each, listing in zip(launches, together, strict=True):
        alone = machine_code.disassembly(each.source, each.kernel.name, "90a")
        assert without_labels(listing) == without_labels(alone)


def test_new_variants_are_compiled_at_once_and_for_the_device_that_is_named(tmp_path, monkeypatch):
    file, both_have_begun, load = tmp_path / "put.cu", threading.Barrier(2), launch.Kernel.load
    file.write_text('extern "C" __global__ void\nput(int* out) { *out = NUMBER; }\n')
    kernel, devices = launch.Kernel(str(file), "put"), []

    def load_beside_another(*arguments):
        devices.append(cupy.cuda.runtime.getDevice())
        both_have_begun.wait(timeout=600)
        return load(*arguments)

    good, bad = (launch.defines(NUMBER=number) for number in (7, "undefined"))
    with monkeypatch.context() as patches:
        patches.setattr(launch.Kernel, "load", load_beside_another)
        hopper.load_together(1, [(kernel, good, 0), (kernel, bad, 0)])
        hopper.load_together(1, [(kernel, good, 0)])
    assert devices == [1, 1] and list(kernel.loaded) == [(good, 1)]
    with cupy.cuda.Device(1):
        out = cupy.zeros(1, "int32")
    kernel(good, 1, 1, out)
    assert out.get() == 7
    with pytest.raises(Exception, match="undefined"):
        kernel(bad, 1, 1, out)


def test_the_launcher_gives_options_that_nvrtc_12_accepts(monkeypatch):
    """It compiles once, and finds the result on disk the next time."""
    given, compile_program = [], compiler._NVRTCProgram.compile

    def note(program, options, *rest):
        if "planted" in program.src:
            given.append(options)
        return compile_program(program, options, *rest)

    monkeypatch.setattr(compiler._NVRTCProgram, "compile", note)
    unseen = launch.defines(**dict.fromkeys(PLANTED_FAULTS, 0), UNSEEN=uuid.uuid4().hex)
    for _ in range(2):
        launch._hopper_module(str(PLANTED), unseen)
    # For the simulator CuPy asks for PTX, and for a GPU it asks for the same as a cubin.
    (options,) = ([word.replace("compute_", "sm_") for word in words] for words in given)
    assert sorted(options) == sorted([*machine_code.OPTIONS, "-arch=sm_90a"])
    nvrtc12.compile_cubin(planted(), options)
    with pytest.raises(RuntimeError, match="arch"):
        nvrtc12.compile_cubin(planted(), [*options, "-arch=sm_90"])
