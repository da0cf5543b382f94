"""Splits a PTX module into variables and functions. Bodies stay text until they are launched."""

import functools
import math
import re
import struct
from dataclasses import dataclass, field

from .faults import DeviceFault

_REGISTERS = 65536  # Of a multiprocessor.

_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LINE_DIRECTIVE = re.compile(r"^[ \t]*\.(?:version|target|address_size|file|loc)\s.*", re.MULTILINE)
_HEADER = re.compile(r"\s*([^;{=]*(?:=[^;]*)?)([;{])")
_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)", re.DOTALL
)
_VARIABLE = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\b(?P<qualifiers>[^=\[]*?)"
    r"\s(?P<name>[\w$%]+)\s*(?P<extents>(?:\[\d*\])*)\s*(?:=(?P<values>.*))?$",
    re.DOTALL,
)


@dataclass(frozen=True)
class Variable:
    """A parameter or a variable. `size` is in bytes; it is 0 for dynamic shared memory."""

    name: str
    type: str
    size: int
    alignment: int
    space: str
    initialiser: str = field(default="", repr=False)

    def initial_bytes(self) -> bytes:
        width = _width(self.type)
        values = re.findall(r"[^\s,{}]+", self.initialiser)
        data = b"".join(literal(value, self.type).to_bytes(8, "little")[:width] for value in values)
        return data.ljust(self.size, b"\0")


@dataclass(frozen=True)
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: str
    body: str

    def thread_directive(self, name: str) -> tuple[int, ...] | None:
        """The three extents of .maxntid or .reqntid."""
        match = re.search(rf"\.{name}\s+([\d, ]+)", self.directives)
        return (*map(int, match[1].split(",")), 1, 1)[:3] if match else None

    def initial_registers(self) -> int:
        """What ptxas gives each thread if there is a setmaxnreg, or 0 if it ignores that."""
        asked = re.findall(r"setmaxnreg[.\w]+\s+(\w+)", self.body)
        threads = self.thread_directive("reqntid") or self.thread_directive("maxntid")
        blocks = re.search(r"\.minnctapersm\s+(\d+)", self.directives)
        if limit := re.search(r"\.maxnreg\s+(\d+)", self.directives):
            return int(limit[1])
        if not (asked and threads and blocks):
            return 0
        warpgroups = -(-math.prod(threads) // 128) * int(blocks[1])
        room = _REGISTERS // (128 * warpgroups) // 8 * 8
        return min(room, max(literal(count, "u32") for count in asked))


@dataclass(frozen=True)
class Module:
    variables: dict[str, Variable]
    functions: dict[str, Function]


def _width(type_name: str) -> int:
    return int(type_name[1:]) // 8


@functools.lru_cache(maxsize=4096)
def literal(text: str, type_name: str) -> int:
    """The 64 bits of an immediate that is used as the given type."""
    try:
        if text[:2] in ("0f", "0F", "0d", "0D"):
            bits = int(text[2:], 16)
            code = text[1].lower()
            if (code, type_name) not in (("f", "f64"), ("d", "f32")):
                return bits
            (value,) = struct.unpack(code, bits.to_bytes(struct.calcsize(code), "little"))
        elif "." in text:
            value = float(text)
        else:
            digits = text.removesuffix("U")
            return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0) % 2**64
    except ValueError:
        raise DeviceFault(f"unknown operand {text}") from None
    return int.from_bytes(struct.pack("<d" if type_name == "f64" else "<f", value), "little")


def parse_variable(declaration: str) -> Variable:
    match = _VARIABLE.search(declaration.strip())
    element = match and re.search(r"\.([bsuf](?:8|16|32|64|128))\b", match["qualifiers"])
    if not match or not element:
        raise DeviceFault(f"unknown declaration: {declaration.strip()}")
    qualifiers = match["qualifiers"]
    vector = re.search(r"\.v(\d)", qualifiers)
    width = _width(element[1]) * (int(vector[1]) if vector else 1)
    count = math.prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", match["extents"]))
    # An alignment after .ptr is that of the memory pointed to.
    alignment = re.search(r"\.align\s+(\d+)", qualifiers.partition(".ptr")[0])
    return Variable(
        name=match["name"],
        type=element[1],
        size=width * count,
        alignment=int(alignment[1]) if alignment else width,
        space=match["space"],
        initialiser=match["values"] or "",
    )


def _parse_list(declarations: str | None) -> list[Variable]:
    return [parse_variable(part) for part in (declarations or "").split(",") if part.strip()]


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    while end := text.find("}", start) + 1:
        depth += text.count("{", start, end) - 1
        if depth == 0:
            return end
        start = end
    raise DeviceFault("the PTX ends inside a function")


def parse_module(ptx: str) -> Module:
    text = _LINE_DIRECTIVE.sub("", _COMMENT.sub("", ptx))
    module = Module({}, {})
    position = 0
    while statement := _HEADER.match(text, position):
        header, has_body = statement[1], statement[2] == "{"
        position = _end_of_block(text, statement.end()) if has_body else statement.end()
        function = _FUNCTION.search(header)
        if function and has_body:
            kind, results, name, parameters, directives = function.groups()
            body = text[statement.end() : position - 1]
            module.functions[name] = Function(
                name,
                kind == "entry",
                _parse_list(results),
                _parse_list(parameters),
                directives,
                body,
            )
        elif not function and not header.startswith((".section", ".pragma")):
            variable = parse_variable(header)
            module.variables[variable.name] = variable
    return module


def kernel_parameters(ptx: str) -> dict[str, list[Variable]]:
    """Each kernel's parameters, in order. A struct has the type "b8" and its whole size."""
    functions = parse_module(ptx).functions.values()
    return {function.name: function.parameters for function in functions if function.is_entry}
