"""The SASS of many kernels for sm_90a from one run of nvdisasm, which is slow to start.

It reads only one cubin at a time, so it gets their bare instructions, laid end to end.
"""

import itertools
import re
import struct
from collections.abc import Sequence

from . import machine_code

_INSTRUCTION_BYTES = 16
_EXECUTABLE = 4  # A flag of an ELF section.


def _instructions(cubin: bytes) -> bytes:
    """Of its only kernel."""
    table, header_bytes, count = struct.unpack_from("<40xQ10xHH", cubin)
    headers = (
        struct.unpack_from("<8xQ8xQQ", cubin, table + i * header_bytes) for i in range(count)
    )
    (code,) = (cubin[at : at + size] for flags, at, size in headers if flags & _EXECUTABLE)
    return code


def listings(kernels: Sequence[tuple[str, str]], arch: machine_code.Target) -> list[str]:
    """For each source and kernel name, what `sass.parse` reads as it does `disassembly`."""
    codes = [_instructions(machine_code.cubin(source, arch)) for source, _ in kernels]
    text = machine_code.nvdisasm(b"".join(codes), "--binary", "SM90a")
    # Bare code has no labels, so each instruction gets its address as one.
    text = re.sub(r"( (?:BRA|BSSY)\b[^;]*)0x(\w+)", r"\1.L\2", text)
    lines = (found.expand(r".L\1:\n\g<0>\n") for found in re.finditer(r"/\*0*(\w+)\*/.*;", text))
    parts = ["".join(itertools.islice(lines, len(code) // _INSTRUCTION_BYTES)) for code in codes]
    # Only the cubin tells a call from a long jump, and where an indirect jump may lead.
    return [
        machine_code.disassembly(*kernel, arch) if re.search(r" (CALL|BRX)\b", part) else part
        for kernel, part in zip(kernels, parts, strict=True)
    ]
