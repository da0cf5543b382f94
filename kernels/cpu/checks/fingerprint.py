"""Fingerprints of memory: each word is mixed with its place, and the results are added up.

The arithmetic must wrap, so it is all staged: Numba's own assumes that it never does.
"""

import numpy as np

from ...interface import FINGERPRINT_BYTES, OVERWRITTEN, Array
from ..common.codegen import Operand, Pointer, Vector, coerce
from ..common.compiler import Bytes, Indices, Kernel
from ..common.launch import launch, share
from ..common.staging import staged
from ..common.target import LANES
from ..common.vectors import lane_numbers, prefetch, splat, sum_lanes, viewed_as

# Each round waits for the last, so several registers of words go through together.
WORDS = 2 * LANES
STEP = 8 * WORDS
AHEAD = 2048
PLACE_FACTOR = 0x1E3779B97F4A7C15
MULTIPLIERS = (0x85EBCA6A, 0xC2B2AE34, 0x9E3779B0)


def fingerprint(data: Array, out: Array) -> None:
    launch(_fingerprint.variant(), data.nbytes, data, data.nbytes, out, out.size)


def check_fingerprint(data: Array, expected: Array) -> None:
    fingerprint(data, found := np.empty_like(expected))
    if found.tobytes() != expected.tobytes():
        raise RuntimeError(OVERWRITTEN)


@staged
def _mixed(words: Operand, keys: Operand) -> Vector:
    """Each step can be undone, as the multipliers are even, so no two words give one result."""
    x: Vector = words + keys
    for multiplier in MULTIPLIERS:
        x ^= x >> 32
        x += (x & 0xFFFFFFFF) * multiplier  # A product of 32-bit halves, which every target has.
    return x ^ (x >> 32)


@staged
def _first_keys() -> Vector:
    return lane_numbers(WORDS) * 8 * PLACE_FACTOR


@staged
def _next_keys(keys: Vector) -> Vector:
    return keys + coerce(STEP, "int64") * PLACE_FACTOR


@staged
def _plus_byte(total: Operand, byte: Operand, place: Operand) -> Operand:
    return total + _mixed(coerce(byte, "int64"), place * PLACE_FACTOR)


@staged
def _words(data: Pointer) -> Vector:
    return viewed_as(data, "int64").load(WORDS)


@Kernel
def _fingerprint(data: Bytes, size: int, out: Indices, chunks: int, part: int, parts: int) -> int:
    first, stop = share(chunks, part, parts)
    for chunk in range(first, stop):
        source = data + chunk * FINGERPRINT_BYTES
        count = min(size - chunk * FINGERPRINT_BYTES, FINGERPRINT_BYTES)
        sums, keys, whole = splat(0, out, WORDS), _first_keys(), count & -STEP
        for at in range(0, whole, STEP):
            prefetch(source + (at + AHEAD), STEP)
            sums += _mixed(_words(source + at), keys)
            keys = _next_keys(keys)
        total = sum_lanes(sums)
        for at in range(whole, count):
            total = _plus_byte(total, source[at], at)
        out[chunk] = total
    return 0
