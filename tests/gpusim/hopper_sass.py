"""Follows the wgmma products through a kernel's SASS, where they are called HGMMA.

A product runs on after it is issued. The one marked `gsb0` closes a group, and
`WARPGROUP.DEPBAR.LE gsb0, N` waits until at most the N newest groups are still running.
"""

import re
from collections import deque

from .sass import Instruction

# The registers that running products use, each with the number of groups closed since.
Running = dict[tuple[str, int], int]

_PRODUCT = re.compile(r"HGMMA\.64x(\d+)x\d+\.F(\d+)\S* R(\d+), (?:R(\d+))?")
_WAIT = re.compile(r"WARPGROUP\.DEPBAR\.LE gsb0, (\w+)")
# A result comes first, or after predicates. These start with a register that they only read.
_RESULT = re.compile(r"(?:@\S+ )?(\w\S*) (?:U?P\w+, )*R(\d+)")
_NO_RESULT = re.compile(
    r"\w*SETP|FCHK|R2P|R2UR|REDUX|BAR|BRX|CALL|RET|WARPSYNC|NANOSLEEP|BMOV.32 B"
)
_TWO_RESULTS = re.compile(
    r"\S*\.(64|WIDE)\b|CS2R(?!\.32)|D(ADD|MUL|FMA)|LDSM\S*\.2$|(F2F|I2F|FRND)\.F64|F2I\.[US]64"
    r"|ATOM\S*\.[FSU]64"
)
_FOUR_RESULTS = re.compile(r"\S*\.128\b|LDSM\S*\.4$|HMMA\.\d+\.F32")


def written(instruction: Instruction) -> range:
    """The registers that an instruction writes."""
    if instruction.opcode == "HGMMA":
        return _operands(instruction)[0]
    found = _RESULT.match(instruction.text)
    if not found or _NO_RESULT.match(found[1]):
        return range(0)
    count = 4 if _FOUR_RESULTS.match(found[1]) else 2 if _TWO_RESULTS.match(found[1]) else 1
    return range(int(found[2]), int(found[2]) + count)


def _operands(product: Instruction) -> tuple[range, range]:
    """The registers of the sums and of A. An empty group is closed by a product that has none."""
    if not (found := _PRODUCT.search(product.text)):
        assert " RZ, gdesc" in product.text, product.text
        return range(0), range(0)
    columns, bits, sums, a = found.groups()
    return (
        range(int(sums), int(sums) + int(columns) * int(bits) // 64),
        range(int(a), int(a) + 4) if a else range(0),
    )


def registers_in_use(code: list[Instruction]) -> int:
    """By the greediest warp. ptxas reports those at launch, before `setmaxnreg` shares them out."""
    return max(written(instruction).stop for instruction in code)


def _either(one: Running, other: Running) -> Running:
    """Where paths meet, the newer use counts, since a wait ends it later."""
    return one | {use: min(age, one.get(use, age)) for use, age in other.items()}


def _after(instruction: Instruction, running: Running) -> Running:
    if instruction.opcode == "HGMMA":
        sums, a = _operands(instruction)
        after = running | {("sums", r): 0 for r in sums} | {("a", r): 0 for r in a}
        if "gsb0" in instruction.text:
            after = {use: age + 1 for use, age in after.items()}
    elif instruction.opcode == "WARPGROUP" and (wait := _WAIT.search(instruction.text)):
        after = {use: age for use, age in running.items() if age <= int(wait[1], 16)}
    else:
        return running
    return _either(running, after) if instruction.text.startswith("@") else after


def overwrites(code: list[Instruction]) -> list[str]:
    """The instructions that, on some path, write a register that a running product uses."""
    before: dict[int, Running] = {0: {}}
    changed = {0}
    while changed:
        changed.remove(at := min(changed))
        running = _after(code[at], before[at])
        for to in code[at].successors:
            merged = _either(before[to], running) if to in before else running
            if merged != before.get(to):
                before[to] = merged
                changed.add(to)
    # `sass.parse` knows no targets of BRXU, so no product may run across one or lie behind it.
    assert not any(running and code[at].opcode == "BRXU" for at, running in before.items())
    assert all(at in before for at, each in enumerate(code) if each.opcode == "HGMMA")
    found = []
    for at, running in sorted(before.items()):
        if not running:
            continue
        if code[at].opcode == "HGMMA":  # Products may follow one another into the same sums.
            uses = [("a", r) for r in written(code[at])]
        else:
            uses = [(role, r) for r in written(code[at]) for role in ("sums", "a")]
        if any(use in running for use in uses):
            found.append(code[at].text.strip())
    return found


def _shortest_cycle(code: list[Instruction], start: int) -> list[int]:
    """Empty if no loop holds `start`."""
    came_from: dict[int, int] = {}
    queue = deque([start])
    while queue and start not in came_from:
        at = queue.popleft()
        for to in code[at].successors:
            if to not in came_from:
                came_from[to] = at
                queue.append(to)
    if start not in came_from:
        return []
    way = [came_from[start]]
    while way[-1] != start:
        way.append(came_from[way[-1]])
    return way[::-1]


def laps(code: list[Instruction]) -> list[list[Instruction]]:
    """The shortest way round each loop of products, which waits for no data and needs no mask.

    The first is the inner loop: that with the fewest other instructions for each product.
    """
    cycles: list[list[int]] = []
    for at, instruction in enumerate(code):
        if instruction.opcode == "HGMMA" and not any(at in cycle for cycle in cycles):
            cycles.append(_shortest_cycle(code, at))
    return sorted(([code[at] for at in cycle] for cycle in cycles if cycle), key=others_per_product)


def count(lap: list[Instruction], name: str) -> int:
    return sum(name in instruction.text for instruction in lap)


def others_per_product(lap: list[Instruction]) -> float:
    return len(lap) / count(lap, "HGMMA") - 1


def overlapped_exponentials(lap: list[Instruction]) -> int:
    """Those that a warp issues while a product of its own runs."""
    running: Running = {}
    for instruction in lap:  # What the lap before leaves running.
        running = _after(instruction, running)
    overlapped = 0
    for instruction in lap:
        running = _after(instruction, running)
        overlapped += bool(running) and "MUFU.EX2" in instruction.text
    return overlapped
