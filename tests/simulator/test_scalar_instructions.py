"""Single PTX instructions against NumPy. These run on a real GPU too, which checks the model."""

import operator
from fractions import Fraction

import cupy
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from .support import needs_architecture, run

COUNT = 1024
DTYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(bfloat16),
}
REGISTERS = {2: ("h", "short"), 4: ("r", "int"), 8: ("l", "long long")}


def execute(instruction, result_type, *operands):
    """Runs an opcode, or PTX that names %0, %1, ..., on every element of the operands."""
    result = cupy.empty(len(operands[0]), DTYPES[result_type])
    arrays = [result, *(cupy.asarray(np.ascontiguousarray(operand)) for operand in operands)]
    letters, types = zip(*(REGISTERS[array.itemsize] for array in arrays), strict=True)
    if "%" not in instruction:
        instruction += " " + ", ".join(f"%{index}" for index in range(len(arrays))) + ";"
    inputs = ", ".join(f'"{letters[index]}"(a{index}[i])' for index in range(1, len(arrays)))
    run(
        f'int i = blockIdx.x * 32 + t; asm("{instruction}" : "={letters[0]}"(a0[i]) : {inputs});',
        *arrays,
        parameters=", ".join(f"{name}* a{index}" for index, name in enumerate(types)),
        blocks=len(result) // 32,
    )
    return result.get()


def samples(type_name, seed):
    """Random values of every magnitude. Seeds 0 and 1 together pair every two special values."""
    dtype, generator = DTYPES[type_name], np.random.default_rng(seed)
    if dtype.kind in "iu":
        values = generator.integers(0, 256, COUNT * dtype.itemsize, np.uint8).view(dtype)
        values >>= generator.integers(0, 8 * dtype.itemsize, COUNT).astype(dtype)
        special = np.array([0, 1, 2, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
        special = np.r_[special, ~special[:1]]
    else:
        values = generator.normal(size=COUNT) * 2.0 ** generator.integers(-12, 12, COUNT)
        values, limits = values.astype(dtype), finfo(dtype)
        edges = [0, 0.5, 1, 2.5, np.inf, np.nan, limits.max, limits.smallest_subnormal]
        special = np.array([sign * float(edge) for edge in edges for sign in (1, -1)], dtype)
    pairs = (np.tile if seed % 2 else np.repeat)(special, len(special))
    values[: len(pairs)] = pairs
    return values


def assert_same(actual, expected):
    """Bit for bit, except that any NaN will do for another."""
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(actual.dtype)
        differs = actual.view(f"u{actual.itemsize}") != expected.view(f"u{actual.itemsize}")
        differs &= (actual == actual) | (expected == expected)
    assert not differs.any(), (np.flatnonzero(differs), actual[differs], expected[differs])


def exactly(function, result_type, *operands):
    """Applies `function` to Python's unbounded integers, and wraps the results."""
    rows = zip(*(operand.tolist() for operand in operands), strict=True)
    wrapped = np.array([function(*row) % 2**64 for row in rows], np.uint64)
    return wrapped.astype(DTYPES[result_type])


def quotient(a, b):
    return int(Fraction(a, b))


@pytest.mark.parametrize("type_name", ["s16", "u32", "s32", "u64", "s64"])
def test_integer_arithmetic(type_name):
    a, b = samples(type_name, 0), samples(type_name, 1)
    bits = 8 * a.itemsize
    for opcode, function in {
        "sub": operator.sub,
        "min": min,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
    }.items():
        expected = exactly(function, type_name, a, b)
        assert_same(execute(f"{opcode}.{type_name}", type_name, a, b), expected)
    b[(b == 0) | (~b == 0)] = 7
    assert_same(execute(f"div.{type_name}", type_name, a, b), exactly(quotient, type_name, a, b))
    expected = exactly(lambda a, b: a - b * quotient(a, b), type_name, a, b)
    assert_same(execute(f"rem.{type_name}", type_name, a, b), expected)
    by = samples("u32", 1) % 80
    expected = exactly(operator.rshift, type_name, a, by)
    assert_same(execute(f"shr.{type_name}", type_name, a, by), expected)
    expected = exactly(operator.lshift, type_name, a, by)
    assert_same(execute(f"shl.b{bits}", type_name, a, by), expected)


def signed_field(a, start, length):
    field = a >> start & (1 << length) - 1
    return field - (field >> length - 1 << length) if length else 0


def inserted(field, base, start, length):
    mask = (1 << length) - 1 << start
    return base & ~mask | field << start & mask


def permuted(low, high, selectors):
    source = (high << 32 | low).to_bytes(8, "little")
    chosen = (selectors >> 4 * position & 15 for position in range(4))
    return int.from_bytes(
        [source[s] if s < 8 else source[s - 8] // 128 * 255 for s in chosen][::-1]
    )


ADD_WITH_CARRY = "{.reg .b32 low; add.cc.u32 low, %1, %2; addc.u32 %0, %3, 0;}"
SUBTRACT_WITH_BORROW = "{.reg .b32 low; sub.cc.u32 low, %1, %2; subc.u32 %0, %3, 0;}"


@pytest.mark.parametrize(
    ("instruction", "types", "function"),
    [
        ("mul.wide.s32", "s64 s32 s32", operator.mul),
        ("mad.wide.u32", "u64 u32 u32 u64", lambda a, b, c: a * b + c),
        ("abs.s32", "s32 s32", abs),
        ("popc.b64", "u32 u64", int.bit_count),
        ("clz.b32", "u32 u32", lambda a: 32 - a.bit_length()),
        ("bfind.u64", "u32 u64", lambda a: a.bit_length() - 1),
        ("bfind.s32", "u32 s32", lambda a: max(a, ~a).bit_length() - 1),
        ("bfind.shiftamt.u32", "u32 u32", lambda a: 32 - a.bit_length() if a else -1),
        ("brev.b32", "u32 u32", lambda a: int(f"{a:032b}"[::-1], 2)),
        ("bfe.u32", "u32 u32 small small", lambda a, start, n: a >> start & (1 << n) - 1),
        ("bfe.s32", "s32 s32 small small", signed_field),
        ("bfi.b32", "u32 u32 u32 small small", inserted),
        ("prmt.b32", "u32 u32 u32 u32", permuted),
        ("shf.l.wrap.b32", "u32 u32 u32 small", lambda a, b, n: (b << 32 | a) << n % 32 >> 32),
        ("shf.r.clamp.b32", "u32 u32 u32 small", lambda a, b, n: (b << 32 | a) >> min(n, 32)),
        ("lop3.b32 %0, %1, %2, %3, 0xCA;", "u32 u32 u32 u32", lambda a, b, c: a & b | ~a & c),
        (ADD_WITH_CARRY, "u32 u32 u32 u32", lambda a, b, c: c + (a + b >> 32)),
        (SUBTRACT_WITH_BORROW, "u32 u32 u32 u32", lambda a, b, c: c - (a < b)),
        ("mov.b64 %0, {%1, %2};", "u64 u32 u32", lambda low, high: high << 32 | low),
        ("mov.b32 {_, %0}, %1;", "u16 u32", lambda a: a >> 16),
        ("cvt.s64.s16", "s64 s16", int),
        ("cvt.s32.s8", "s32 u32", lambda a: (a + 128) % 256 - 128),
        ("cvt.sat.u16.s32", "u16 s32", lambda a: min(max(a, 0), 65535)),
    ],
)
def test_bit_manipulation(instruction, types, function):
    result_type, *names = types.split()
    operands = [
        samples("u32", seed) % 40 if name == "small" else samples(name, seed)
        for seed, name in enumerate(names)
    ]
    expected = exactly(function, result_type, *operands)
    assert_same(execute(instruction, result_type, *operands), expected)


@pytest.mark.parametrize(
    "type_name", ["f16", "f32", "f64", pytest.param("bf16", marks=needs_architecture(90))]
)
@np.errstate(all="ignore")
def test_float_arithmetic_is_correctly_rounded(type_name):
    a, b = samples(type_name, 0), samples(type_name, 1)
    assert_same(execute(f"add.rn.{type_name}", type_name, a, b), a + b)
    assert_same(execute(f"mul.rn.{type_name}", type_name, a, b), a * b)
    if a.itemsize > 2:
        assert_same(execute(f"div.rn.{type_name}", type_name, a, b), a / b)
        assert_same(execute(f"sqrt.rn.{type_name}", type_name, a), np.sqrt(a))


@np.errstate(all="ignore")
def test_pairs_of_halves_are_independent():
    a, b = samples("f16", 0), samples("f16", 1)
    difference = execute("sub.rn.f16x2", "b32", a.view("u4"), b.view("u4"))
    assert_same(difference.view("f2"), a - b)


def test_fma_rounds_once():
    a, b = samples("f32", 0)[256:], samples("f32", 1)[256:]
    error = a.astype("f8") * b - a * b
    assert_same(execute("fma.rn.f32", "f32", a, b, -(a * b)), error)


@np.errstate(all="ignore")
def test_ftz_flushes_operands_and_results():
    def flushed(x):
        return np.where(abs(x) < finfo("f4").tiny, np.copysign(np.float32(0), x), x)

    a, b = samples("f32", 0) * np.float32(2**-120), samples("f32", 1)
    assert_same(execute("mul.ftz.f32", "f32", a, b), flushed(flushed(a) * flushed(b)))


@needs_architecture(80)
def test_extremes_drop_or_keep_nan_and_order_zeros():
    a, b = samples("f32", 0), samples("f32", 1)
    tie = (a.view("u4") & b.view("u4")).view("f4")
    assert_same(execute("max.f32", "f32", a, b), np.where(a == b, tie, np.fmax(a, b)))
    tie = (a.view("u4") | b.view("u4")).view("f4")
    assert_same(execute("min.NaN.f32", "f32", a, b), np.where(a == b, tie, np.minimum(a, b)))


@pytest.mark.parametrize(
    ("comparison", "function"),
    [
        ("lt.f32", operator.lt),
        ("ne.f32", lambda a, b: (a < b) | (a > b)),
        ("neu.f64", operator.ne),
        ("geu.f16", lambda a, b: ~(a < b)),
        ("nan.f32", lambda a, b: np.isnan(a) | np.isnan(b)),
        ("le.s16", operator.le),
        ("hi.u64", operator.gt),
    ],
)
def test_comparisons(comparison, function):
    a, b = (samples(comparison[-3:], seed) for seed in (0, 1))
    text = f"{{.reg .pred p; setp.{comparison} p, %1, %2; selp.u32 %0, 1, 0, p;}}"
    assert_same(execute(text, "u32", a, b), function(a, b))


def rounded(exact, type_name, mode):
    """The nearest value, moved one step if it lies on the side that `mode` forbids."""
    nearest = exact.astype(DTYPES[type_name])
    error = nearest.astype("f8") - exact
    wrong = {"rn": False, "rz": error * np.sign(exact) > 0, "rm": error > 0, "rp": error < 0}[mode]
    towards = {"rm": -np.inf, "rp": np.inf}.get(mode, 0)
    return np.where(wrong, np.nextafter(nearest, nearest.dtype.type(towards)), nearest)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@np.errstate(all="ignore")
def test_rounding_modes(mode):
    single, double, whole = samples("f32", 0), samples("f64", 0), samples("s32", 0)
    single[512:] *= 2**-12
    assert_same(execute(f"cvt.{mode}.f16.f32", "f16", single), rounded(single, "f16", mode))
    assert_same(execute(f"cvt.{mode}.f32.f64", "f32", double), rounded(double, "f32", mode))
    assert_same(execute(f"cvt.{mode}.f32.s32", "f32", whole), rounded(whole, "f32", mode))
    expected = rounded(single.astype("f8") ** 2, "f32", mode)
    assert_same(execute(f"mul.{mode}.f32", "f32", single, single), expected)
    integral = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}[mode](single)
    assert_same(execute(f"cvt.{mode}i.f32.f32", "f32", single), integral)
    saturated = np.nan_to_num(integral.astype("f8")).clip(-(2**31), 2**31 - 1)
    assert_same(execute(f"cvt.{mode}i.s32.f32", "s32", single), saturated)


@pytest.mark.parametrize("type_name", ["f16", pytest.param("bf16", marks=needs_architecture(80))])
@np.errstate(all="ignore")
def test_every_short_float_and_every_tie_between_two(type_name):
    dtype = DTYPES[type_name]
    values = np.arange(2**16, dtype="u2").view(dtype).astype("f4")
    if type_name == "f16":
        assert_same(execute("cvt.f32.f16", "f32", values.astype(dtype)), values)
    ties = values / 2 + np.roll(values, 1) / 2
    for inputs in (values, ties, np.nextafter(ties, np.float32(0))):
        assert_same(execute(f"cvt.rn.{type_name}.f32", type_name, inputs), inputs.astype(dtype))


@needs_architecture(80)
@pytest.mark.parametrize("type_name", ["f16", "bf16"])
def test_a_packed_conversion_puts_its_first_operand_high(type_name):
    high, low = samples("f32", 0), samples("f32", 1)
    pairs = execute(f"cvt.rn.{type_name}x2.f32", "b32", high, low).view(DTYPES[type_name])
    assert_same(pairs, np.stack([low, high], axis=1).ravel())


@pytest.mark.parametrize(
    ("opcode", "function", "tolerance"),
    [
        ("ex2.approx.ftz", np.exp2, 1e-6),
        ("lg2.approx.ftz", np.log2, 1e-6),
        ("rcp.approx.ftz", np.reciprocal, 1e-6),
        ("rsqrt.approx.ftz", lambda x: x**-0.5, 1e-6),
        ("tanh.approx", np.tanh, 1e-3),
    ],
)
def test_approximate_functions(opcode, function, tolerance):
    x = np.linspace(0.01, 20, COUNT, dtype="f4")
    actual = execute(f"{opcode}.f32", "f32", x)
    np.testing.assert_allclose(actual, function(x.astype("f8")), rtol=tolerance, atol=tolerance)
