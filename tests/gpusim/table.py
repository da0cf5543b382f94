"""The interpreter's table of instructions, which the assembler fills."""

import itertools
from collections.abc import Sequence

import numpy as np

from .ranking import rank_instructions

MAX_OPERANDS = 15
# Mirrors Instruction in machine.h.
_INSTRUCTION = np.dtype(
    [
        ("operation", "V32"),
        ("offset", np.int64, 2),
        ("rank", np.uint32),
        ("guard", np.uint32),
        ("guard_flip", np.uint32),
        ("operand", np.uint32, MAX_OPERANDS),
    ]
)

Guard = tuple[int, bool]  # The predicate's row, and whether it is negated.
UNGUARDED = (0, False)


class Table:
    def __init__(self) -> None:
        self.sources: list[str] = []
        self._operations: list[bytes] = []
        self._rows: list[Sequence[int]] = []
        # By index, for the few instructions that have any.
        self._offsets: dict[int, list[int]] = {}
        self._guards: dict[int, Guard] = {}
        self._successors: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self.sources)

    def add(
        self, operation: bytes, source: str, guard: Guard, rows: Sequence[int],
        offsets: Sequence[int] = (),
    ) -> None:  # fmt: skip
        if offsets:
            self._offsets[len(self.sources)] = [*offsets, 0][:2]
        if guard is not UNGUARDED:
            self._guards[len(self.sources)] = guard
        self.sources.append(source)
        self._operations.append(operation)
        self._rows.append(rows)

    def add_jump(self, operation: bytes, source: str, guard: Guard) -> None:
        """An exit, or a branch that `aim` will give its target."""
        index = len(self.sources)
        self._successors[index] = [] if guard is UNGUARDED else [index + 1]
        self.add(operation, source, guard, [])

    def aim(self, branch: int, target: int) -> None:
        self._offsets[branch] = [target, 0]
        self._successors[branch].append(target)

    def add_switch(self, operation: bytes, source: str, selector: int, cases: int) -> None:
        """A branch for each case must follow."""
        first = len(self.sources) + 1
        self._successors[first - 1] = list(range(first, first + cases))
        self.add(operation, source, UNGUARDED, [selector], [cases])

    def to_bytes(self) -> bytes:
        table = np.zeros(len(self), _INSTRUCTION)
        table["operation"] = np.frombuffer(b"".join(self._operations), "V32")
        table["rank"] = rank_instructions(len(table), self._successors)
        offsets = np.array(list(self._offsets.values()), np.int64).reshape(-1, 2)
        table["offset"][list(self._offsets)] = offsets
        guarded = list(self._guards)
        rows, negated = np.array(list(self._guards.values()), np.uint32).reshape(-1, 2).T
        table["guard"][guarded], table["guard_flip"][guarded] = rows, -negated

        counts = np.fromiter(map(len, self._rows), int)
        operands = np.fromiter(itertools.chain.from_iterable(self._rows), np.uint32)
        # Longer lists follow the table. See Instruction::all_operands.
        fits = counts <= MAX_OPERANDS
        in_table, (long,) = fits.repeat(counts), np.nonzero(~fits)
        table["operand"][np.arange(MAX_OPERANDS) < (counts * fits)[:, None]] = operands[in_table]
        starts = (counts[long].cumsum() - counts[long]) * operands.itemsize
        table["offset"][long, 1] = (len(table) - long) * table.itemsize + starts
        return table.tobytes() + operands[~in_table].tobytes()
