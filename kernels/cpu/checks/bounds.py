"""Checks inside a compiled graph. They read little, so NumPy does them."""

import numpy as np

from ...interface import Array


def check_range(
    numbers: Array, out: Array, *, least: int, stop: int, ignored: int | None,
    error: type[Exception], message: str,
) -> None:  # fmt: skip
    wrong = (numbers < least) | (numbers >= stop)
    if ignored is not None:
        wrong &= numbers != ignored
    if wrong.any():
        raise error(message.format(numbers[wrong.argmax()], stop))
    out[...] = numbers


def check_offsets(
    offsets: Array, twin: Array | None, out: Array, *, rows: int, longest: int
) -> None:
    if offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"offsets must rise from 0 to the {rows} rows, unlike {offsets}")
    lengths = np.diff(offsets)
    if lengths.max(initial=0) > longest:
        item = lengths.argmax()
        raise ValueError(
            f"item {item} is longer than {longest}, the padded width or a kernel's limit"
        )
    if twin is not None and (differs := lengths != np.diff(twin)).any():
        item = differs.argmax()
        raise ValueError(
            f"two ragged axes that must match have different lengths: item {item} has "
            f"{lengths[item]} in one and {twin[item + 1] - twin[item]} in the other"
        )
    out[...] = offsets
