"""Branches and loops, in LLVM's SSA form: where paths meet, a variable that differs gets a phi.

There it takes the type that holds all of its values, as in Numba. If there is none, or if some path
has not set it, it is unset from there on.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .codegen import Operand, Vector, builder, coerce
from .values import Arithmetic, MismatchError, Value, constant_of, kind, leaves, rebuilt

_RESULT = "<result>"  # The variable in which a value crosses a join.


class Path(NamedTuple):
    """A block that still lacks its last jump, and the variables at its end."""

    block: Any
    variables: dict[str, Value]


class Flow:
    """The paths through one call of a function. Instructions go to the end of the current one."""

    def __init__(self, arithmetic: Arithmetic, variables: dict[str, Value]) -> None:
        self.arithmetic, self.variables = arithmetic, variables
        self.is_reached = True
        # The paths that have met such a statement. The last two are those of the innermost loop.
        self.returns: list[Path] = []
        self.breaks: list[Path] = []
        self.continues: list[Path] = []

    def leave(self) -> list[Path]:
        """Set the current path aside, if there is one."""
        paths = [Path(builder().block, self.variables)] if self.is_reached else []
        self.is_reached = False
        return paths

    def fork(self, condition: Vector) -> tuple[list[Path], list[Path]]:
        """Where `condition` holds, and where it does not. A constant has only one of the two."""
        if (known := constant_of(condition)) is not None:
            return (self.leave(), []) if known else ([], self.leave())
        yes, no = (Path(builder().append_basic_block(), dict(self.variables)) for _ in range(2))
        builder().cbranch(condition.ir, yes.block, no.block)
        self.is_reached = False
        return [yes], [no]

    def join(self, paths: list[Path]) -> bool:
        """Go on from where `paths` meet. Returns whether there are any."""
        self.is_reached = bool(paths)
        if len(paths) == 1:
            builder().position_at_end(paths[0].block)
            self.variables = paths[0].variables
        elif paths:
            first = paths[0].variables
            same = {
                n: x for n, x in first.items() if all(p.variables.get(n, p) is x for p in paths)
            }
            meeting = builder().append_basic_block()
            phis = self._phis(meeting, self._types([n for n in first if n not in same], paths))
            self._connect(paths, meeting, phis)
            builder().position_at_end(meeting)
            self.variables = same | phis
        return self.is_reached

    def branch(self, condition: Vector, *arms: Callable[[], None]) -> None:
        """Emit the first arm for where `condition` holds, and the second for elsewhere."""
        ends = []
        for paths, arm in zip(self.fork(condition), arms, strict=True):
            if self.join(paths):
                arm()
            ends += self.leave()
        self.join(ends)

    def choose(self, condition: Vector, *arms: Callable[[], Value]) -> Value:
        """`branch`, for arms that have a value."""

        def keep(arm: Callable[[], Value]) -> None:
            self.variables[_RESULT] = arm()

        self.branch(condition, *(functools.partial(keep, arm) for arm in arms))
        return self.take_result()

    def give(self, result: Value) -> None:
        """Python's `return`."""
        self.variables = {_RESULT: result}
        self.returns += self.leave()

    def take_result(self) -> Value:
        if _RESULT not in self.variables:
            raise TypeError("the results of two branches have no type in common")
        return self.variables.pop(_RESULT)

    def count(
        self, assigned: Collection[str], start: Operand, stop: Operand, step: Operand,
        body: Callable[[Vector], None],
    ) -> None:  # fmt: skip
        """A `loop` over `range(start, stop, step)`."""
        counter = f"<counter {builder().block.name}>"
        self.variables[counter], step = coerce(start, "int64"), coerce(step, "int64")
        # Inverting all bits reverses the order of integers, which serves a negative step.
        flip = (step < 0).select(coerce(-1, "int64"), 0)
        limit = flip ^ stop

        def goes_on() -> Value:
            return (flip ^ self.variables[counter]) < limit

        def advance() -> None:
            now = self.variables[counter]
            self.variables[counter] = self.arithmetic.apply(operator.add, now, step)

        self.loop({counter, *assigned}, goes_on, lambda: body(self.variables[counter]), advance)

    def loop(
        self, assigned: Collection[str], test: Callable[[], Vector], body: Callable[[], None],
        advance: Callable[[], None] = lambda: None,
    ) -> None:  # fmt: skip
        """C's `for (; test; advance) body`, which sets no variables but those `assigned`.

        If the body widens a variable's type, the loop is emitted again for the wider type.
        """
        (entry,), blocks = self.leave(), builder().function.blocks
        outer, block_count, return_count = (
            (self.breaks, self.continues),
            len(blocks),
            len(self.returns),
        )
        kept = {name: x for name, x in entry.variables.items() if name not in assigned}
        types = {name: x for name, x in entry.variables.items() if name in assigned}
        while True:
            head = builder().append_basic_block()
            phis = self._phis(head, types)
            self.join([Path(head, kept | phis)])
            inside, self.breaks = self.fork(test())
            self.continues = []
            if self.join(inside):
                body()
            if self.join(self.leave() + self.continues):
                advance()
            again = self.leave()
            types = self._types(phis, [Path(head, phis), *again])
            if kind(tuple(types.values())) == kind(tuple(phis.values())):
                break
            del blocks[block_count:], self.returns[return_count:]
        self._connect([entry, *again], head, phis)
        self.join(self.breaks)
        self.breaks, self.continues = outer

    def _types(self, names: Collection[str], paths: list[Path]) -> dict[str, Value]:
        types = {}
        for name in names:
            with contextlib.suppress(KeyError, MismatchError):
                values = [path.variables[name] for path in paths]
                types[name] = functools.reduce(self.arithmetic.common, values)
        return types

    def _phis(self, block: Any, types: dict[str, Value]) -> dict[str, Value]:
        builder().position_at_end(block)
        return {
            name: rebuilt(like, (builder().phi(leaf.ir.type) for leaf in leaves(like)))
            for name, like in types.items()
        }

    def _connect(self, paths: list[Path], block: Any, phis: dict[str, Value]) -> None:
        for path in paths:
            builder().position_at_end(path.block)
            for name, value in phis.items():
                registers = self.arithmetic.registers(path.variables[name], value)
                for leaf, register in zip(leaves(value), registers, strict=True):
                    leaf.ir.add_incoming(register, path.block)
            builder().branch(block)
