"""A case is an expression of ours, and expressions that give its result without ragged.

They name the operands of `operands.py`, and the modules `rg`, `np`, `torch` and `F`. `L` is the
ragged axis: 1 for us, and 0 in an item or in the flat values.
"""

import dataclasses
import re


@dataclasses.dataclass(frozen=True)
class Case:
    ours: str
    flat: str = ""
    """NumPy, with the flat values in place of each ragged operand."""
    each: str = ""
    """NumPy, for each of a list of items. The results stay a list."""
    torch: str = ""
    torch_each: str = ""
    torch_halves: str = ""
    """As `torch`, but only in float16 and bfloat16, for which NumPy has no fast loops."""
    only: str = ""
    """A part of the names of the shapes that the expression takes."""
    quadratic: bool = False
    checked: str = ""
    """What must agree, as an expression of `result`, where several results are right."""

    @property
    def functions(self) -> list[str]:
        """The functions and methods that we call, with their modules below `ragged`."""
        return [name.removeprefix("rg.") for name in re.findall(_CALLED, self.ours)]


_CALLED = r"\brg\.[\w.]+(?=\()|(?<=\.)\w+(?=\()"


@dataclasses.dataclass(frozen=True)
class Reason:
    """Why some cells are under the goal. A loss that none covers is printed with no reason."""

    why: str
    calls: str
    """Functions that the case calls, or its whole expression, with no spaces."""
    cells: str = ""
    """A pattern that "shape dtype" must hold."""
    least: float = dataclasses.field(kw_only=True)
    """About a quarter under the worst ratio seen. A lower one has some other cause."""

    def covers(self, case: Case, cell: str, ratio: float) -> bool:
        is_named = {case.ours.replace(" ", ""), *case.functions} & {*self.calls.split()}
        return bool(is_named and re.search(self.cells, cell)) and ratio >= self.least


def as_ours(expression: str) -> str:
    return re.sub(r"\bL\b", "1", re.sub(r"\bnp\.", "rg.", expression))


def on_flat(*expressions: str, only: str = "tiny") -> list[Case]:
    """Ours is the same expression. Lengths do not matter to it, so the most items are the worst."""
    return [Case(as_ours(e), flat=e, only=only) for e in expressions]


def on_each(*expressions: str, only: str = "", quadratic: bool = False) -> list[Case]:
    return [Case(as_ours(e), each=e, only=only, quadratic=quadratic) for e in expressions]
