"""Dropout by Philox4x32-10 (Salmon et al., 2011), with a counter in each lane."""

from ...interface import Array
from ..common.codegen import Operand, Pointer, Vector, coerce
from ..common.compiler import Kernel, memory_of
from ..common.launch import launch, share_blocks
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import join, lane_numbers, load_upto, store_upto, where

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
WORD = 2**32 - 1
# Each round waits for the last, so several registers of counters go through together.
COUNTERS = 2 * LANES
STEP = 4 * COUNTERS


def dropout(x: Array, out: Array, *, threshold: int, scale: float, seed: int) -> None:
    if threshold > WORD:
        out.fill(0)
        return
    memory = memory_of(x.dtype)
    kernel = _dropout.variant(memory, memory)
    launch(kernel, 12 * x.size, x, x.size, threshold, scale, seed & WORD, seed >> 32, out)


def philox(words: list[Vector], key: list[Operand]) -> Vector:
    """The random words of each lane's four-word counter: all the first words, then the second.

    A word is kept in the lower half of a 64-bit lane, with junk above it. That is where x86 takes
    the factors of a widening product from, so the rounds need no shuffles.
    """
    for _ in range(ROUNDS):
        low, high = (words[0] & WORD) * MULTIPLIERS[0], (words[2] & WORD) * MULTIPLIERS[1]
        words = [(high >> 32) ^ (words[1] ^ key[0]), high, (low >> 32) ^ (words[3] ^ key[1]), low]
        key = [word + step for word, step in zip(key, KEY_STEPS, strict=True)]
    return join([word.to("uint32") for word in words])


def _random_words(first: Operand, key: list[Operand]) -> Vector:
    """The words of STEP elements from `first`, which is a multiple of 4."""
    counters = (lane_numbers(COUNTERS) + (first >> 2)).view("uint64")
    zeros = coerce(0, "uint64", COUNTERS)
    by_word = philox([counters, counters >> 32, zeros, zeros], key)
    return by_word.shuffle(n % 4 * COUNTERS + n // 4 for n in range(STEP))


@staged
def _drop(
    x: Vector, first: Operand, threshold: Operand, scale: Operand, low: Operand, high: Operand
) -> Vector:
    return where(_random_words(first, [low, high]) < threshold, 0, x * scale)


@Kernel
def _dropout(
    x: Pointer, size: int, threshold: int, scale: float, key_low: int, key_high: int, out: Pointer,
    part: int, parts: int,
) -> int:  # fmt: skip
    first, stop = share_blocks(size, STEP, part, parts)
    for at in range(first, stop, STEP):
        values = load_upto(x + at, size - at, STEP)
        store_upto(out + at, _drop(values, at, threshold, scale, key_low, key_high), size - at)
    return 0
