"""Translate kernels and helpers from their syntax trees to LLVM's instructions, in one pass.

Numba's own front end would take several times as long as LLVM then does. Kernels need little of
Python: numbers, tuples, `if`, `while`, `for` over a range or a tuple, and calls. The rest is
refused.
"""

import ast
import builtins
import functools
import operator
from collections import ChainMap
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .codegen import Pointer, Vector, coerce
from .flow import Flow
from .numba_types import Option
from .staging import HELPERS, STAGED, definition_of
from .values import Arithmetic, Value, is_number, lifted

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_RESULT = "<result>"  # The variable in which a value crosses a join.


def inline(function: Callable[..., Any], arguments: list[Value], arithmetic: Arithmetic) -> Value:
    """Emit a call of a helper, and return its result."""
    if (otherwise := HELPERS[function]) and arguments[0] is None:
        return lifted(otherwise(*arguments))
    return _Call(function, arguments, arithmetic).emit()


@functools.cache
def _assigned(node: ast.AST) -> frozenset[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def _unsupported(node: ast.AST) -> SyntaxError:
    return SyntaxError(f"a kernel cannot have `{ast.unparse(node).splitlines()[0]}`")


class _Call:
    def __init__(
        self, function: Callable[..., Any], arguments: list[Value], arithmetic: Arithmetic
    ) -> None:
        self.code, self.arithmetic = function.__code__, arithmetic
        self.definition = definition_of(self.code)
        names = [parameter.arg for parameter in self.definition.args.args]
        self.flow = Flow(arithmetic, dict(zip(names, arguments, strict=True)))
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        closure = dict(zip(self.code.co_freevars, cells, strict=True))
        self.outer = ChainMap(closure, function.__globals__, vars(builtins))

    def emit(self) -> Value:
        self.run([*self.definition.body, ast.Return(None, lineno=self.definition.lineno)])
        self.flow.join(self.flow.returns)
        return self.result()

    def result(self) -> Value:
        if _RESULT not in self.flow.variables:
            raise TypeError(f"{self.code.co_name} has alternatives with no type in common")
        return self.flow.variables.pop(_RESULT)

    def run(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            if not self.flow.is_reached:
                return
            try:
                self.execute(node)
            except Exception as error:
                error.add_note(f"compiling {self.code.co_filename}:{node.lineno}")
                raise

    def execute(self, node: ast.stmt) -> None:
        flow = self.flow
        match node:
            case ast.Assign(targets, value):
                assigned = self.value(value)
                for target in targets:
                    self.assign(target, assigned)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value(value))
            case ast.AugAssign(ast.Subscript(pointer, index), op, value):
                address = self.value(pointer) + self.value(index)
                address[0] = self.apply(op, address[0], self.value(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.apply(op, self.value(target), self.value(value)))
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, body, orelse):
                self.branch(self.truth(test), lambda: self.run(body), lambda: self.run(orelse))
            case ast.While(test, body, []):
                flow.loop(_assigned(node), lambda: self.truth(test), lambda: self.run(body))
            case ast.For(_, ast.Call(ast.Name("range"), bounds, []), _, []):
                given = [self.value(bound) for bound in bounds]
                start, stop, step, *_ = [0, *given, 1] if len(given) == 1 else [*given, 1]
                self.count(node, start, stop, step, lambda counter: counter)
            case ast.For(_, source, _, []):  # It stays a loop, so that its body is emitted once.
                fields = self.value(source)
                self.count(node, 0, len(fields), 1, functools.partial(self.arithmetic.pick, fields))
            case ast.Return(value):
                result = value and self.value(value)
                flow.variables = {_RESULT: result}
                flow.returns += flow.leave()
            case ast.Break():
                flow.breaks += flow.leave()
            case ast.Continue():
                flow.continues += flow.leave()
            case _:
                raise _unsupported(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.flow.variables[name] = value
            case ast.Tuple(targets):
                for each, field in zip(targets, value, strict=True):
                    self.assign(each, field)
            case ast.Subscript(pointer, index):
                self.value(pointer)[self.value(index)] = value
            case _:
                raise _unsupported(target)

    def branch(self, condition: Vector, *arms: Callable[[], None]) -> None:
        ends = []
        for paths, arm in zip(self.flow.fork(condition), arms, strict=True):
            if self.flow.join(paths):
                arm()
            ends += self.flow.leave()
        self.flow.join(ends)

    def count(
        self, node: ast.For, start: Value, stop: Value, step: Value, item: Callable[[Vector], Value]
    ) -> None:
        """A loop whose target is `item(counter)`, for each counter in a range."""
        flow, counter = self.flow, f"<counter {node.lineno}>"
        flow.variables[counter], step = coerce(start, "int64"), coerce(step, "int64")
        # Inverting all bits reverses the order of integers, which serves a negative step.
        flip = self.arithmetic.apply(operator.rshift, step, lifted(63))
        limit = flip ^ stop

        def body() -> None:
            self.assign(node.target, item(flow.variables[counter]))
            self.run(node.body)

        def advance() -> None:
            flow.variables[counter] = self.apply(ast.Add(), flow.variables[counter], step)

        flow.loop(
            {counter, *_assigned(node)},
            lambda: (flip ^ flow.variables[counter]) < limit,
            body,
            advance,
        )

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name) if name in self.code.co_varnames:
                if name not in self.flow.variables:
                    raise NameError(f"on some path here, {name} is unset or has another type")
                return self.flow.variables[name]
            case ast.Name() | ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return lifted(self.constant(node))
            case ast.BinOp(left, op, right):
                return self.apply(op, self.value(left), self.value(right))
            case ast.Call(callee, arguments, []):
                return self.call(self.value(callee), arguments)
            case ast.Attribute(owner, name):
                return lifted(getattr(self.value(owner), name))
            case ast.Tuple(fields):
                return tuple(map(self.value, fields))
            case ast.Subscript(owner, index):
                source, place = self.value(owner), self.value(index)
                if isinstance(source, Pointer):
                    return source[place]
                is_constant = isinstance(place.ir, ir.Constant)
                return (
                    source[place.ir.constant]
                    if is_constant
                    else self.arithmetic.pick(source, place)
                )
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                return lifted((self.value(left) is None) == isinstance(op, ast.Is))
            case ast.Compare(left, ops, operands):
                return self.compare(self.value(left), ops, operands)
            case ast.UnaryOp(ast.Not(), operand):
                holds = self.truth(operand)
                return (
                    lifted(not holds.ir.constant)
                    if isinstance(holds.ir, ir.Constant)
                    else holds ^ 1
                )
            case ast.UnaryOp(op, operand):
                return self.apply(op, self.value(operand))
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if others[1:] else others[0]
                known = self.value(first)
                known = lifted(bool(known.value)) if isinstance(known, Option) else known
                arms = [lambda: self.value(rest), lambda: known]
                return self.choose(
                    self.holds(known), *arms[:: 1 if isinstance(op, ast.And) else -1]
                )
            case ast.IfExp(test, body, orelse):
                return self.choose(
                    self.truth(test), lambda: self.value(body), lambda: self.value(orelse)
                )
            case ast.NamedExpr(target, value):
                self.assign(target, assigned := self.value(value))
                return assigned
        raise _unsupported(node)

    def constant(self, node: ast.expr) -> Any:
        """The Python value of a literal or a global. Otherwise None."""
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return -value
            case ast.Name(name) if name not in self.code.co_varnames:
                return self.outer[name]
        return None

    def call(self, callee: Any, nodes: list[ast.expr]) -> Value:
        arguments = [self.value(node) for node in nodes]
        if callee in STAGED:
            for place, (node, argument) in enumerate(zip(nodes, arguments, strict=True)):
                if type(constant := self.constant(node)) is int:
                    arguments[place] = constant
                elif isinstance(argument, Option):
                    arguments[place] = argument.value
            return callee(*arguments)
        if callee in HELPERS:
            return inline(callee, arguments, self.arithmetic)
        if callee is enumerate:
            return lifted(tuple(enumerate(*arguments)))
        if isinstance(callee, type) and issubclass(callee, tuple):
            return lifted(callee(*arguments))
        return self.arithmetic.apply(callee, *arguments)

    def apply(self, op: ast.AST, *operands: Value) -> Value:
        return self.arithmetic.apply(_OPERATORS[type(op)], *operands)

    def compare(self, left: Value, ops: list[ast.cmpop], operands: list[ast.expr]) -> Value:
        holds = self.apply(ops[0], left, right := self.value(operands[0]))
        if len(ops) == 1:
            return holds
        return self.choose(holds, lambda: self.compare(right, ops[1:], operands[1:]), lambda: holds)

    def choose(self, condition: Vector, *arms: Callable[[], Value]) -> Value:
        """The value of the first arm if `condition` holds, and else that of the second."""
        target = ast.Name(_RESULT)
        self.branch(
            condition,
            lambda: self.assign(target, arms[0]()),
            lambda: self.assign(target, arms[1]()),
        )
        return self.result()

    def truth(self, node: ast.expr) -> Vector:
        return self.holds(self.value(node))

    def holds(self, value: Value) -> Vector:
        if isinstance(value, Option):
            return coerce(bool(value.value), "bool")
        if not is_number(value):
            raise TypeError("only a number or an option is true or false")
        return value if value.element == "bool" else value != 0
