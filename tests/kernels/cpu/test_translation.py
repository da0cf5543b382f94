"""A kernel means what Numba makes of the same source, or it is refused."""

import inspect
import math
from typing import NamedTuple

import numba
import numpy as np
import pytest

from ragged.kernels.cpu.common import numba_hooks
from ragged.kernels.cpu.common.codegen import Pointer
from ragged.kernels.cpu.common.compiler import Flag, Kernel, memory_of
from ragged.kernels.cpu.common.staging import staged

LIMIT = 7


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    """Or a later run would load these kernels, and translate nothing."""
    monkeypatch.setattr(numba_hooks, "MISSING", {"cache"})


class Span(NamedTuple):
    start: int
    stop: int


def ranges(x: Pointer, a: int, b: int) -> int:
    total = last = 0
    for i in range(a, b, b - a - 40 if a > b else 3):
        total, last = total * 3 + i, i
    for i in range(b, a, -2):
        if i % 3 == 0:
            continue
        for j in range(i):
            if j > LIMIT:
                break
            if i * j == 20:
                return -total
            total += j
        i = 100  # Does not move the loop on.
        b += i
    for i in range(a, b % 5, -1 if a & 1 else 1):
        total ^= i
    return total + last + b


def conditions(x: Pointer, a: int, b: int) -> int:
    count = 0
    while True:
        count += 1
        if (a := a + 4) > b or not count < LIMIT:
            break
    x[0] = (a and b) + (a or count or b) + (-4 <= a < b != 9)
    x[1] += a > 0 and (count := count + 10) > 12
    while count > 15:
        count -= 4
    return count if a & 1 else ~count


def arithmetic(x: Pointer, a: int, b: int) -> int:
    whole, rest = divmod(a, b)  # Nothing raises, even where `b` is 0.
    x[2] = x[0] * x[1] + min(x[2], a, x[3]) - max(x[3], x[4])
    x[3] = math.sqrt(abs(a)) + int(a / 3)
    return whole + rest + a // 4 + a % -3 + (a >> 1) + (b << 2)


def widening(x: Pointer, a: int, b: int) -> int:
    """`late` widens only once `early` has, and `either` where its branches meet."""
    early = late = x[0]
    for _ in range(a):
        for _ in range(b & 3):
            if late > 1000:
                return 1
            late, early = early, early + 0.3
    either = x[1] if a > b else 0.1
    x[2] = (late + either) * 100
    return 0


def tuples(x: Pointer, a: int, b: int) -> int:
    span, total = Span(a, b), 0
    for place, (first, stop) in enumerate((Span(b, a), span, Span(1, LIMIT))):
        span = Span(span.stop, span.start + first * place)
        total += stop + ((first, 1) == (a, b & 1)) + 2 * ((first, stop) != (a, 3))
    return total + span[a & 1] * 10 + span[-1]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(ranges, "int64"), (conditions, "int64"), (tuples, "int64"), (arithmetic, "int32"),
     (arithmetic, "float32"), (widening, "float32"), (widening, "int32")],
)  # fmt: skip
def test_results_are_numbas(function, dtype):
    rng, ours = np.random.default_rng(0), Kernel(function).variant(memory_of(np.dtype(dtype)))
    theirs = numba.njit(function, error_model="numpy")
    for a, b in rng.integers(-12, 13, (400, 2)).tolist():
        x = rng.normal(0, 10.0 ** rng.integers(7), 5).astype(dtype)
        if dtype == "float32":
            x[rng.integers(5)] = np.nan
        expected = x.copy()
        assert ours(x, a, b) == theirs(expected, a, b), (a, b)
        np.testing.assert_array_equal(x, expected)


def test_a_staged_function_gets_literals_globals_and_options_as_they_are():
    seen = []

    @staged
    def note(*arguments):
        seen.append([x if isinstance(x, int | str) else x.element for x in arguments])

    @Kernel
    def kernel(option: str, on: Flag) -> int:
        if on:
            note(3, -1, LIMIT, option, LIMIT + 1, 0.5, True)
        else:
            note("is never emitted")
        return 0

    kernel.variant("sum", True)
    assert seen == [[3, -1, LIMIT, "sum", "int64", "float64", "bool"]]


def sometimes_unset(x: Pointer, a: int) -> int:
    if a:
        b = 1
    return b


def two_types(x: Pointer, a: int) -> int:
    for _ in range(a):
        x = x[0]
    return 0


def two_results(x: Pointer, a: int) -> int:
    return x if a else a


def else_of_a_loop(x: Pointer, a: int) -> int:
    for _ in range(a):
        break
    else:
        return 1
    return 0


def keywords(x: Pointer, a: int) -> int:
    return Span(stop=a, start=0).start


def truth_of_a_pointer(x: Pointer, a: int) -> int:
    return 1 if x else 0


def equal_pointers(x: Pointer, a: int) -> int:
    return x == x + a


def unmarked(x):
    return x[0]


def unmarked_call(x: Pointer, a: int) -> int:
    return unmarked(x)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (sometimes_unset, NameError, "b is unset"),
        (two_types, NameError, "x is unset or has another type"),
        (two_results, TypeError, "no type in common"),
        (else_of_a_loop, SyntaxError, "cannot have `for"),
        (keywords, SyntaxError, "cannot have `Span"),
        (truth_of_a_pointer, TypeError, "true or false"),
        (equal_pointers, TypeError, "no `eq`"),
        (unmarked_call, TypeError, "unmarked is neither staged nor a helper"),
    ],
)
def test_other_code_is_refused_with_its_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        Kernel(function).variant(memory_of(np.dtype("int64")))
    file, _, line = caught.value.__notes__[0].removeprefix("compiling ").rpartition(":")
    lines, first = inspect.getsourcelines(function)
    assert file == __file__
    assert first < int(line) < first + len(lines)
