"""Dense products by NumPy's BLAS, on our threads instead of its own.

OpenBLAS's idle threads spin for tens of milliseconds, on the cores that our next kernel needs. So
it is held to one thread, and our pool runs the parts. There are as many as it would have had
threads: its own setting decides the bits, as it does in NumPy, and ours cannot change them.
"""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from .host_memory import allocate
from .interface import Array
from .threads import run_parts

# In multiply-adds: the least that repays waking a thread, and so many that no wait would show.
PART_WORK, LONG_WORK = 1 << 22, 1 << 26
# Each part packs the operand that they share again. So much of the side that is cut hides that.
PART_SIDE = 128
# The inner side is cut only if it is this many times the longest, since its parts must be added.
INNER_LEAD = 4


class _Library(NamedTuple):
    """OpenBLAS's own functions. threadpoolctl's setter obeys only the first thread to call it."""

    get_num_threads: Callable[[], int]
    set_num_threads: Callable[[int], object]


@functools.cache
def _spinning_library() -> _Library | None:
    """NumPy's BLAS, if it is OpenBLAS with threads of its own. SciPy may have loaded another."""
    libraries = ThreadpoolController().select(internal_api="openblas").lib_controllers
    found = [each for each in libraries if each.threading_layer == "pthreads"]
    if (chosen := max(found, key=lambda each: "numpy.libs" in each.filepath, default=None)) is None:
        return None
    for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
        names = (f"{prefix}openblas_{name}{suffix}" for name in _Library._fields)
        with contextlib.suppress(AttributeError):
            return _Library(*(getattr(chosen.dynlib, name) for name in names))
    return None


class _Hold:
    """The library's thread count belongs to the process, so all our callers share one hold."""

    def __init__(self) -> None:
        self.lock, self.holders, self.threads = threading.Lock(), 0, 1

    @contextlib.contextmanager
    def one_thread(self, library: _Library) -> Iterator[int]:
        """Gives the count that the library had."""
        with self.lock:
            if not self.holders:
                self.threads = library.get_num_threads()
            self.holders += 1
        try:
            library.set_num_threads(1)
            yield self.threads
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    library.set_num_threads(self.threads)

    def release_in_child(self) -> None:
        """The threads that held it do not survive a fork."""
        if self.holders and (library := _spinning_library()):
            library.set_num_threads(self.threads)
        self.lock, self.holders = threading.Lock(), 0


_hold = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.release_in_child)


def product(a: Array, b: Array, bias: Array | None) -> Array:
    """`a @ b + bias`, for two matrices of one floating dtype."""
    (m, k), n = a.shape, b.shape[1]
    out = allocate((m, n), a.dtype)
    if (library := _spinning_library()) is not None:
        with _hold.one_thread(library) as threads:
            side = k if k > INNER_LEAD * max(m, n) else max(m, n)
            parts = max(min(threads, side // PART_SIDE, m * k * n // PART_WORK), 1)
            if parts == threads or m * k * n < threads * LONG_WORK:
                _multiply_in_parts(a, b, bias, out, side, parts)
                return out
    _multiply(a, b, bias, out)
    return out


def _multiply(a: Array, b: Array, bias: Array | None, out: Array) -> None:
    np.matmul(a, b, out=out)
    if bias is not None:
        out += bias


def _multiply_in_parts(
    a: Array, b: Array, bias: Array | None, out: Array, side: int, parts: int
) -> None:
    if parts == 1:
        _multiply(a, b, bias, out)
        return
    cuts = [slice(side * part // parts, side * (part + 1) // parts) for part in range(parts)]
    terms = []
    if side == len(a):
        shares = [(a[cut], b, bias, out[cut]) for cut in cuts]
    elif side == b.shape[1]:
        shares = [(a, b[:, cut], None if bias is None else bias[cut], out[:, cut]) for cut in cuts]
    else:
        terms = [allocate(out.shape, out.dtype) for _ in cuts[1:]]
        shares = [(a[:, cuts[0]], b[cuts[0]], bias, out)]
        shares += [(a[:, c], b[c], None, term) for c, term in zip(cuts[1:], terms, strict=True)]
    context = contextvars.copy_context()  # It holds the caller's `np.errstate`.

    def run_part(part: int) -> int:
        context.copy().run(_multiply, *shares[part])
        return 0

    run_parts(run_part, parts)
    for term in terms:
        out += term
