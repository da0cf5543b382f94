"""Finds the inner loop of a tiled kernel in its SASS."""

import heapq
import re
from typing import NamedTuple

_LINE = re.compile(r"^(\.L\w+):|/\*[0-9a-f]+\*/\s+(@!?U?P\w+ )?(\w+)(.*);", re.M)


class Instruction(NamedTuple):
    opcode: str
    text: str
    successors: tuple[int, ...]


def parse(listing: str) -> list[Instruction]:
    labels: dict[str, int] = {}
    lines: list[tuple[str, str, str]] = []
    for label, *parts in _LINE.findall(listing):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(tuple(parts))
    code = []
    for place, (guard, opcode, rest) in enumerate(lines):
        # ptxas writes some long jumps as calls, and some conditions as operands.
        jumps = opcode in ("BRA", "BRX", "CALL")
        targets = [labels[name] for name in re.findall(r"\.L\w+", rest)] if jumps else []
        always_leaves = (targets or opcode in ("EXIT", "RET")) and not guard and "," not in rest
        if not always_leaves and place + 1 < len(lines):
            targets.append(place + 1)
        code.append(Instruction(opcode, guard + opcode + rest, tuple(targets)))
    return code


def shortest_lap(code: list[Instruction], mma: int, copies: int) -> list[Instruction]:
    """The shortest way from a barrier back to itself with so many HMMA and at least so many LDGSTS.

    If those are a whole tile's, this is what a warp issues for a tile that needs no mask.
    """
    # The length so far, the barrier, the next instruction, what has been seen, and the way here.
    queue: list[tuple[int, int, int, int, int, tuple[int, ...]]]
    queue = [(0, at, at, 0, 0, ()) for at, each in enumerate(code) if each.opcode == "BAR"]
    reached = set()
    while queue:
        length, start, at, products, loads, way = heapq.heappop(queue)
        if way and at == start and (products, loads) == (mma, copies):
            return [code[place] for place in way]
        if products > mma or (state := (start, at, products, loads)) in reached:
            continue
        reached.add(state)
        run = [at]
        while code[run[-1]].successors == (run[-1] + 1,) and run[-1] + 1 != start:
            run.append(run[-1] + 1)
        opcodes = [code[place].opcode for place in run]
        seen = products + opcodes.count("HMMA"), min(loads + opcodes.count("LDGSTS"), copies)
        for successor in code[run[-1]].successors:
            heapq.heappush(queue, (length + len(run), start, successor, *seen, (*way, *run)))
    raise ValueError(f"no loop has {mma} HMMA and {copies} LDGSTS between its barriers")
