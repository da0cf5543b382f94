"""The vector operations of a kernel, beyond arithmetic: memory, masks and shuffles."""

from collections.abc import Callable, Iterator

from llvmlite import ir
from numba.core import cgutils

from .codegen import (
    SCALAR,
    Memory,
    Operand,
    Pointer,
    Variable,
    Vector,
    builder,
    call,
    coerce,
    constant,
    is_float,
    llvm_type,
    repeat,
    unify,
)
from .staging import staged
from .target import LANES

CACHE_LINE = 64  # bytes


@staged
def splat(value: Operand, like: Pointer, lanes: int = LANES) -> Vector:
    """A vector of the type that `like` loads, with `value` in every lane."""
    return coerce(value, like.memory.computed, lanes)


@staged
def load(source: Pointer, lanes: int = LANES) -> Vector:
    return source.load(lanes)


@staged
def store(target: Pointer, value: Vector) -> None:
    target.store(value)


@staged
def stream(target: Pointer, value: Vector) -> None:
    """Store past the caches, which then need not read what they overwrite.

    `target` must be aligned to the vector or to a cache line. Call `finish_streams` before another
    thread may read it.
    """
    bits = value.to(target.memory.stored).ir
    address = builder().bitcast(target.ir, bits.type.as_pointer())
    written = builder().store(bits, address, align=min(value.lanes * target.itemsize, CACHE_LINE))
    written.set_metadata("nontemporal", builder().module.add_metadata([ir.IntType(32)(1)]))


@staged
def finish_streams() -> None:
    builder().fence("seq_cst")


@staged
def load_rows(source: Pointer, stride: Operand) -> Vector:
    """Load four rows as one vector. Their instructions then interleave, which hides latency."""
    return join([load(source + stride * row) for row in range(4)])


@staged
def store_rows(target: Pointer, stride: Operand, value: Vector) -> None:
    for row in range(4):
        store(target + stride * row, value.shuffle(range(row * LANES, (row + 1) * LANES)))


@staged
def four_times(x: Vector) -> Vector:
    """An operand for each of the rows that `load_rows` gives."""
    return join([x] * 4)


@staged
def opaque(pointer: Pointer) -> Pointer:
    return pointer.opaque()


@staged
def load_upto(source: Pointer, available: Operand, lanes: int = LANES) -> Vector:
    """Load a vector from memory that ends after `available` elements; later lanes are zero.

    A short load is slow. So where more of the buffer follows, pass all that is left of it, and
    ignore the extra lanes. That is also quicker than masked loads, where those exist at all.
    """
    available = coerce(available, "int64")
    raw = Memory(source.memory.stored, source.memory.stored)
    zeros = Vector(raw.stored, lanes, llvm_type(raw.stored, lanes)(None))
    bits = Variable(zeros)
    with builder().if_else((available >= lanes).ir, likely=True) as (whole, short):
        with whole:
            bits.set(Pointer(raw, source.ir).load(lanes))
        with short:
            buffer = stack_array(raw, lanes)
            buffer.store(zeros)
            copy(buffer, source, maximum(available, 0))
            bits.set(buffer.load(lanes))
    return bits.get().to(source.memory.computed)


@staged
def store_upto(target: Pointer, value: Vector, room: Operand) -> None:
    """Store the lanes of `value` that fit in `room` elements, which must not be negative."""
    room = coerce(room, "int64")
    bits = value.to(target.memory.stored)
    with builder().if_else((room >= value.lanes).ir, likely=True) as (whole, short):
        with whole:
            target.store(bits)
        with short:
            buffer = stack_array(target.memory, value.lanes)
            buffer.store(bits)
            copy(target, buffer, room)


@staged
def is_plain(pointer: Pointer) -> Vector:
    """Whether elements are stored as they are computed. The branch on this is compiled away."""
    return coerce(pointer.memory.stored == pointer.memory.computed, "bool")


def viewed_as(pointer: Pointer, element: str) -> Pointer:
    """The same address, as that of another element."""
    address = builder().bitcast(pointer.ir, llvm_type(element).as_pointer())
    return Pointer(Memory(element, element), address)


@staged
def cast_like(pointer: Pointer, like: Pointer) -> Pointer:
    """The same address, as that of elements such as `like` points to."""
    return Pointer(like.memory, viewed_as(pointer, like.memory.stored).ir)


@staged
def as_plain(pointer: Pointer) -> Pointer:
    """A pointer that `is_plain`, with a type that says so: it may then stand in for scratch."""
    return viewed_as(pointer, pointer.memory.computed)


@staged
def copy(target: Pointer, source: Pointer, count: Operand) -> None:
    """Copy `count` elements as they are stored."""
    size = coerce(count, "int64").ir
    cgutils.raw_memcpy(builder(), target.ir, source.ir, size, target.itemsize)


@staged
def prefetch(source: Pointer, count: int = 1, level: int = 2) -> None:
    """Ask for `count` elements in that level of the cache. A hint: any address is allowed."""
    word = ir.IntType(32)
    for line in range(0, count, CACHE_LINE // source.itemsize):
        address = builder().bitcast((source + line).ir, ir.IntType(8).as_pointer())
        call("llvm.prefetch.p0", ir.VoidType(), address, word(0), word(4 - level), word(1))


@staged
def prefetch_soon(source: Pointer, count: int) -> None:
    """`prefetch` into the first-level cache, for data that is only a few kilobytes ahead."""
    prefetch(source, count, level=1)


@staged
def prefetch_run(source: Pointer, count: Operand) -> None:
    """`prefetch` for a count that is not a constant, two lines at a time.

    Where `source` is not aligned, this leaves out its first line rather than its last: a loop
    through adjacent runs has that one already.
    """
    pair = 2 * CACHE_LINE // source.itemsize
    with repeat(quotient(count + pair - 1, pair)) as step:
        prefetch(source + (pair // 2 - 1) + step * pair, pair)


def stack_array(memory: Memory | str, count: int) -> Pointer:
    """Unwritten stack memory. An element's name stands for memory that is not converted."""
    memory = Memory(memory, memory) if isinstance(memory, str) else memory
    with builder().goto_entry_block():
        slot = builder().alloca(llvm_type(memory.stored), count)
    slot.align = CACHE_LINE
    return Pointer(memory, slot)


@staged
def local_array(like: Pointer, count: int) -> Pointer:
    """A `stack_array` of `count` elements such as `like` points to."""
    return stack_array(like.memory, count)


@staged
def local_int32s(count: int) -> Pointer:
    return stack_array("int32", count)


def quotient(count: Operand, power_of_two: int) -> Operand:
    return count >> (power_of_two.bit_length() - 1)


@staged
def whole_vectors(count: Operand) -> Operand:
    """Round `count` up to a multiple of LANES."""
    return (count + LANES - 1) & -LANES


def each_vector(count: Operand) -> Iterator[Vector]:
    """Emit the body of a staged `for` as a loop over `range(0, count, LANES)`."""
    with repeat(quotient(whole_vectors(count), LANES)) as step:
        yield step * LANES


@staged
def fill(target: Pointer, value: Operand, count: Operand) -> None:
    for at in each_vector(count):
        store_upto(target + at, splat(value, target), count - at)


@staged
def where(condition: Vector, if_true: Operand, if_false: Operand) -> Vector:
    return condition.select(if_true, if_false)


@staged
def lane_numbers(lanes: int) -> Vector:
    return constant("int64", range(lanes))


@staged
def first_lanes(count: Operand, lanes: int = LANES) -> Vector:
    """A mask that holds in the first `count` lanes. `count` must fit in 32 bits."""
    return constant("int32", range(lanes)) < coerce(count, "int32")


@staged
def maximum(x: Operand, y: Operand) -> Vector:
    """One instruction, which gives `y` if either is NaN."""
    x, y = unify(x, y)
    return where(x > y, x, y)


@staged
def minimum(x: Operand, y: Operand) -> Vector:
    """One instruction, which gives `y` if either is NaN."""
    x, y = unify(x, y)
    return where(x < y, x, y)


@staged
def fma(x: Vector, y: Operand, z: Operand) -> Vector:
    """`x * y + z`, rounded once on the processors that can."""
    return x.intrinsic("fmuladd", y, z) if is_float(x.element) else x * y + z


@staged
def sqrt(x: Vector) -> Vector:
    return x.intrinsic("sqrt")


@staged
def lowest_bit(bits: Operand) -> Operand:
    """The place of the lowest set bit of an int64, of which there must be one."""
    word = coerce(bits, "int64").ir
    return Vector("int64", SCALAR, call("llvm.cttz.i64", word.type, word, ir.IntType(1)(1)))


@staged
def count_bits(bits: Operand) -> Operand:
    """How many bits of an int64 are set."""
    return Vector("int64", SCALAR, call("llvm.ctpop.i64", bits.ir.type, bits.ir))


@staged
def bits_of(mask: Vector) -> Operand:
    """An int64 with a bit for each lane, from the lowest."""
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Vector("int64", SCALAR, builder().zext(bits, llvm_type("int64")))


def join(parts: list[Vector]) -> Vector:
    """Put a power of two of vectors end to end."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].lanes)
        parts = [parts[i].shuffle(lanes, parts[i + 1]) for i in range(0, len(parts), 2)]
    return parts[0]


def permute(x: Vector, picks: Vector) -> Vector:
    """`shuffle` by lanes that are not constants. LLVM turns this pattern into one instruction."""
    result = x.ir
    for lane in map(ir.IntType(32), range(x.lanes)):
        picked = builder().extract_element(x.ir, builder().extract_element(picks.ir, lane))
        result = builder().insert_element(result, picked, lane)
    return Vector(x.element, x.lanes, result)


def narrow(combine: Callable[[Vector, Vector], Vector], x: Vector, lanes: int) -> Vector:
    """Combine the two halves of `x` until `lanes` are left, or one `SCALAR`."""
    while x.lanes > max(lanes, 1):
        half = x.lanes // 2
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    if lanes == SCALAR:
        return Vector(x.element, SCALAR, builder().extract_element(x.ir, ir.IntType(32)(0)))
    return x


@staged
def sum_lanes(x: Vector) -> Operand:
    return narrow(Vector.__add__, x, SCALAR)


@staged
def dot(a: Pointer, b: Pointer, count: Operand) -> Operand:
    total = Variable(splat(0, a))
    for at in each_vector(count):
        total.set(fma(load_upto(a + at, count - at), load_upto(b + at, count - at), total.get()))
    return sum_lanes(total.get())


# Shuffles within groups of four lanes are the cheap ones on every target, so they come first.
_GROUP = 4


def _exchange(upper: Vector, lower: Vector, size: int) -> tuple[Vector, Vector]:
    """One step of a transpose: interleave two vectors in runs of `size` lanes.

    Below `_GROUP` the results take the first and the second half of each group, and from there on
    the even and the odd runs.
    """
    picks = []
    for lane in range(upper.lanes):
        place = lane - (lane % _GROUP + 1) // 2 if size == 1 else lane & ~size
        picks.append(place + upper.lanes if lane & size else place)
    second = _GROUP // 2 if size < _GROUP else size
    return upper.shuffle(picks, lower), upper.shuffle((pick + second for pick in picks), lower)


def transpose(square: list[Vector]) -> list[Vector]:
    rows, size = list(square), 1
    while size < len(rows):
        for row in range(len(rows)):
            if not row & size:
                rows[row], rows[row + size] = _exchange(rows[row], rows[row + size], size)
        size *= 2
    # The first two steps leave the middle two of each four swapped.
    return [rows[row ^ 3 if row % _GROUP in (1, 2) else row] for row in range(len(rows))]


def reduce_each(combine: Callable[[Vector, Vector], Vector], square: list[Vector]) -> Vector:
    """Lane `i` of the result combines all lanes of `square[i]`, in the same order for every `i`.

    Sharing the shuffles makes this about two per vector, where `narrow` needs one per halving.
    """
    rows, size = square, 1
    while len(rows) > 1:
        rows = [combine(*_exchange(a, b, size)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
        size *= 2
    return rows[0]
