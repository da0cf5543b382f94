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

from .codegen import Vector, as_index
from .flow import Flow
from .numba_types import Option
from .staging import HELPERS, STAGED, definition_of
from .values import Arithmetic, Value, constant_of, lifted, truth_of, unwrapped

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip


def inline(function: Callable[..., Any], arguments: list[Value], arithmetic: Arithmetic) -> Value:
    """Emit a call of a helper, and return its result."""
    if (otherwise := HELPERS[function]) and unwrapped(arguments[0]) is None:
        return lifted(otherwise(*arguments))
    return _Call(function, arguments, arithmetic).emit()


@functools.cache
def _assigned(node: ast.AST) -> frozenset[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def _unsupported(node: ast.AST) -> SyntaxError:
    return SyntaxError(f"a kernel cannot have `{ast.unparse(node).splitlines()[0]}`")


class _Call:
    """One call of a function. `execute` emits a statement, and `value` an expression."""

    def __init__(
        self, function: Callable[..., Any], arguments: list[Value], arithmetic: Arithmetic
    ) -> None:
        self.code, self.arithmetic = function.__code__, arithmetic
        self.definition = definition_of(self.code)
        names = self.code.co_varnames[: self.code.co_argcount]
        if len(arguments) != len(names):
            raise TypeError(f"{function.__name__} takes all of ({', '.join(names)}), by position")
        self.flow = Flow(arithmetic, dict(zip(names, arguments, strict=True)))
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        closure = dict(zip(self.code.co_freevars, cells, strict=True))
        self.outer = ChainMap(closure, function.__globals__, vars(builtins))

    def emit(self) -> Value:
        self.run([*self.definition.body, ast.Return(None, lineno=self.definition.lineno)])
        self.flow.join(self.flow.returns)
        return self.flow.take_result()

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
                flow.branch(self.truth(test), lambda: self.run(body), lambda: self.run(orelse))
            case ast.While(test, body, []):
                flow.loop(_assigned(node), lambda: self.truth(test), lambda: self.run(body))
            case ast.For(_, ast.Call(ast.Name("range"), bounds, []), _, []):
                self.iterate(node, [as_index(self.value(x)) for x in bounds], lambda n: n)
            case ast.For(_, source, _, []):  # It stays a loop, so that its body is emitted once.
                fields = self.value(source)
                self.iterate(node, [len(fields)], functools.partial(self.arithmetic.pick, fields))
            case ast.Return(value):
                flow.give(value and self.value(value))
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

    def iterate(self, node: ast.For, bounds: list[Value], item: Callable[[Vector], Value]) -> None:
        """A loop whose target is `item(n)`, for each n in `range(*bounds)`."""

        def body(counter: Vector) -> None:
            self.assign(node.target, item(counter))
            self.run(node.body)

        start, stop, step = {1: [0, *bounds, 1], 2: [*bounds, 1]}.get(len(bounds), bounds)
        self.flow.count(_assigned(node), start, stop, step, body)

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
                is_tuple = isinstance(source, tuple)
                return self.arithmetic.pick(source, place) if is_tuple else source[place]
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                return lifted((unwrapped(self.value(left)) is None) == isinstance(op, ast.Is))
            case ast.Compare(left, ops, operands):
                return self.compare(self.value(left), ops, operands)
            case ast.UnaryOp(ast.Not(), operand):
                holds = self.truth(operand)
                return holds ^ 1 if (known := constant_of(holds)) is None else lifted(not known)
            case ast.UnaryOp(op, operand):
                return self.apply(op, self.value(operand))
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if others[1:] else others[0]
                holds = truth_of(left := self.value(first))
                arms = [lambda: self.value(rest), lambda: holds if type(left) is Option else left]
                return self.flow.choose(holds, *(arms if type(op) is ast.And else arms[::-1]))
            case ast.IfExp(test, body, orelse):
                arms = [lambda: self.value(body), lambda: self.value(orelse)]
                return self.flow.choose(self.truth(test), *arms)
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
                constant = self.constant(node)
                arguments[place] = constant if type(constant) is int else unwrapped(argument)
            return lifted(callee(*arguments))
        if callee in HELPERS:
            return inline(callee, arguments, self.arithmetic)
        if callee is enumerate:
            return lifted(tuple(enumerate(*arguments)))
        if isinstance(callee, type) and issubclass(callee, tuple):
            return lifted(callee(*arguments))
        return self.arithmetic.apply(callee, *arguments)

    def apply(self, op: ast.AST, *operands: Value) -> Value:
        if type(op) not in _OPERATORS:
            raise SyntaxError(f"a kernel cannot have the operator {type(op).__name__}")
        return self.arithmetic.apply(_OPERATORS[type(op)], *operands)

    def compare(self, left: Value, ops: list[ast.cmpop], operands: list[ast.expr]) -> Value:
        holds = self.apply(ops[0], left, right := self.value(operands[0]))
        if len(ops) == 1:
            return holds
        rest = functools.partial(self.compare, right, ops[1:], operands[1:])
        return self.flow.choose(truth_of(holds), rest, lambda: holds)

    def truth(self, node: ast.expr) -> Vector:
        return truth_of(self.value(node))
