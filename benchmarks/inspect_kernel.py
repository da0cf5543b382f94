"""Prints what ptxas made of one variant of an sm_90a kernel. Needs no GPU.

python -m benchmarks.inspect_kernel FILE KERNEL [MACRO=VALUE ...] [--sass] [--nvrtc12]
"""

import argparse
from collections import Counter

from ragged.kernels.cuda.common import launch
from tests.gpusim import hopper_sass, machine_code, sass


def describe(source: str, kernel: str, target: machine_code.Target = "90a") -> str:
    used = machine_code.resources(source, kernel, target)
    code = sass.parse(machine_code.disassembly(source, kernel, target))
    lines = [
        f"{kernel}: {used.registers} registers at launch, "
        f"{hopper_sass.registers_in_use(code)} in use, {used.local_bytes} bytes of spills",
        f"notes from ptxas: {machine_code.notes(source, kernel, target) or 'none'}",
        f"writes under a running wgmma: {hopper_sass.overwrites(code) or 'none'}",
    ]
    for place, lap in enumerate(hopper_sass.laps(code)):
        opcodes = Counter(instruction.opcode for instruction in lap)
        lines += [
            f"{'another' if place else 'inner'} loop: {opcodes.pop('HGMMA')} HGMMA, "
            f"{hopper_sass.others_per_product(lap):.1f} other instructions for each, "
            f"{hopper_sass.overlapped_exponentials(lap)} of {hopper_sass.count(lap, 'MUFU.EX2')} "
            "exponentials under a running wgmma",
            "  " + ", ".join(f"{number} {name}" for name, number in opcodes.most_common(12)),
        ]
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a .cu file, from kernels/cuda on")
    parser.add_argument("kernel")
    parser.add_argument("macros", nargs="*", metavar="MACRO=VALUE")
    parser.add_argument("--sass", action="store_true", help="print the machine code too")
    parser.add_argument("--nvrtc12", action="store_true", help="compile with NVRTC 12")
    options = parser.parse_args(arguments)
    target: machine_code.Target = "90a by NVRTC 12" if options.nvrtc12 else "90a"
    macros = {name: value for name, _, value in (m.partition("=") for m in options.macros)}
    source = launch.source(options.file, launch.defines(**macros))
    if options.sass:
        print(machine_code.disassembly(source, options.kernel, target))
    print(describe(source, options.kernel, target))


if __name__ == "__main__":
    main()
