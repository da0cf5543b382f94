"""A kernel means what Numba makes of the same source, or it is refused."""

import inspect
import linecache
import math
import random
import re
from typing import NamedTuple

import numba
import numpy as np
import pytest

from ragged.kernels.cpu.common import numba_hooks
from ragged.kernels.cpu.common.codegen import Pointer
from ragged.kernels.cpu.common.compiler import Flag, Kernel, memory_of, optional
from ragged.kernels.cpu.common.staging import definition_of, helper, staged

LIMIT = 7
HALF = np.float32(0.5)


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
    x[3] = math.sqrt(abs(a)) + int(a / 3) + HALF * a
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


def random_block(rng, depth, in_loop):
    """Lines that nest branches, loops and exits. `V` is any variable, and `E` any expression."""
    simple = ["V, x[E & 3], V = E, E, E", "V = V = E", "x[E & 3] ^= E", "V ^= E"]
    simple += [f"if E > E: {end}" for end in ["return E", *["break", "continue"] * in_loop]]
    heads = ["if E & 1:", "for V in range(V % 5, V % 4 - 1, V % 3 - 1 | 1):", "for V in (E, 3):"]
    heads += ["while (fuel := fuel - 1) > 0 and E < E:"]
    for _ in range(3):
        if depth and rng.random() < 0.6:
            head = rng.choice(heads)
            for line in (head, "else:") if head.startswith("if") else (head,):
                yield line
                inner = random_block(rng, depth - 1, in_loop or not head.startswith("if"))
                yield from (f"    {each}" for each in inner)
        else:
            yield rng.choice(simple)


def random_function(rng, name, depth, *calls):
    forms = ["V", "x[V & 3]", "(V and V or 2)", "(V := V * 3 % 17 - 8)", "(V if V < V <= V else 1)"]
    lines = ["c, fuel = 1, 9", *random_block(rng, depth, False), "return a + 20 * b + 400 * c"]
    text = re.sub("E", lambda _: rng.choice([*forms, *calls]), "\n    ".join(lines))
    text = re.sub("V", lambda _: rng.choice("abc"), text)
    return f"def {name}(x: Pointer, a: int, b: int) -> int:\n    {text}\n"


@pytest.mark.parametrize("seed", range(6))
def test_random_control_flow_means_what_it_does_in_python(seed, tmp_path):
    rng, file = random.Random(seed), tmp_path / "random_kernel.py"
    inner = random_function(rng, "inner", 1)
    file.write_text(inner + random_function(rng, "outer", 2, "inner(x, V, V) % 9"))
    names = {"__name__": __name__, "Pointer": Pointer}
    exec(compile(file.read_text(), file, "exec"), names)
    helper(names["inner"])
    ours = Kernel(names["outer"]).variant(memory_of(np.dtype("int64")))
    for _ in range(200):
        a, b, *expected = (rng.randint(-9, 9) for _ in range(6))
        x = np.array(expected)
        assert (ours(x, a, b), x.tolist()) == (names["outer"](expected, a, b), expected)


BIG, NOTED = 2**31, []
twice = staged(lambda n: 2 * n)


@staged
def note(*arguments):
    NOTED.append([x if isinstance(x, int | str) else x.element for x in arguments])


def _zero(option):
    return 0


zero_unless_absent = optional(_zero, lambda option: 10)


def test_a_narrow_integer_widens_where_it_is_an_index_or_meets_a_staged_result():
    @Kernel
    def kernel(x: Pointer) -> int:
        before = (x + 3 - x[0])[0]
        return before + (10, 20, 30, 40)[x[0] > 5] + twice(BIG) * x[0]

    x = np.arange(2, 6, dtype=np.uint32)
    assert kernel.variant(memory_of(x.dtype))(x) == 3 + 10 + 2 * BIG * 2


def test_an_option_may_be_none():
    @Kernel
    def kernel(option: str | None) -> int:
        return (option is None) + zero_unless_absent(option)

    assert [kernel.variant(option)(0) for option in (None, "sum")] == [11, 0]


def test_a_staged_function_gets_literals_globals_and_options_as_they_are():
    @Kernel
    def kernel(option: str, on: Flag) -> int:
        if on:
            note(3, -1, LIMIT, option, LIMIT + 1, 0.5, True)
        else:
            note("is never emitted")
        return 0

    kernel.variant("sum", True)
    assert NOTED.pop() == [3, -1, LIMIT, "sum", "int64", "float64", "bool"]
    assert not NOTED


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


def power(x: Pointer, a: int) -> int:
    return a**2


def float_index(x: Pointer, a: int) -> int:
    return x[a / 2]


def float_bound(x: Pointer, a: int) -> int:
    for i in range(a / 2):
        x[i] = 0
    return 0


@helper
def with_default(x, index=0):
    return x[index]


def default_argument(x: Pointer, a: int) -> int:
    return with_default(x)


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
        (power, SyntaxError, "the operator Pow"),
        (float_index, TypeError, "must be an integer"),
        (float_bound, TypeError, "must be an integer"),
        (default_argument, TypeError, "with_default takes all of"),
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


def test_a_closure_is_refused_since_the_cache_could_not_tell_it_from_another():
    result = 1

    def kernel(a: int) -> int:
        return result

    with pytest.raises(TypeError, match="cannot be a closure"):
        Kernel(kernel)


def test_a_disabled_jit_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
        Kernel(tuples).variant(memory_of(np.dtype("int64")))


def test_the_source_is_what_was_imported(tmp_path):
    def imported(source):
        file.write_text(source)
        names = {}
        exec(compile(source, file, "exec"), names)
        return [helper(x).__code__ for x in names.values() if inspect.isfunction(x)]

    file = tmp_path / "module.py"
    file.write_text("def f(): return 'of an earlier version'")
    linecache.getlines(str(file))
    (code,) = imported("def f(): return 1")
    file.write_text("def f(): return 'of a later version'")
    assert definition_of(code).body[0].value.value == 1
    with pytest.raises(OSError, match="needs its `def`"):
        definition_of(*imported("def another(): return 2"))
