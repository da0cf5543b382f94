"""The table of `benchmarks.counts` for masks that hide most keys. The tests use its calls too."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np

import ragged
from benchmarks.counts.counting import simulated
from benchmarks.harness import table_head, table_row

PASSES = ("forward", "backward", "tangent")


class Masked(NamedTuple):
    """A call under a mask, and the call that has only its visible pairs."""

    q: Any
    k: Any
    mask: Any
    visible_q: Any
    visible_k: Any

    def counts(self, which: str) -> tuple[Any, Any]:
        masked = _pass(which, self.q, self.k, mask=self.mask)
        return simulated(masked), simulated(_pass(which, self.visible_q, self.visible_k))


def kernel_bytes(counts: Any) -> int:
    """Without the copies that `jvp` makes of its tangents."""
    return sum(kernel.global_bytes for kernel in counts.kernels)


def _pass(which: str, q: Any, k: Any, **options: Any) -> Callable[[], Any]:
    """The tangent includes its forward pass."""
    attend = partial(ragged.attention, **options)
    if which == "forward":
        return partial(attend, q, k, k)
    if which == "tangent":
        return partial(ragged.jvp, attend, (q, k, k), (q, k, k))
    out, lse = attend(q, k, k, return_lse=True)
    return partial(ragged.backward.attention, q, q, k, k, result=out, lse=lse, **options)


def _zeros(lengths: list[int], features: tuple[int, int], dtype: Any) -> Any:
    return ragged.from_lengths(cupy.zeros((sum(lengths), *features), dtype), lengths)


def run_of_keys(
    queries: int, keys: int, shown: range, features: tuple[int, int], dtype: Any
) -> Masked:
    q, k, visible = (_zeros([n], features, dtype) for n in (queries, keys, len(shown)))
    mask = k.with_values(cupy.asarray(np.isin(np.arange(keys), shown)))[:, None, None]
    return Masked(q, k, mask, q, visible)


def documents(rows: int, length: int, features: tuple[int, int], dtype: Any) -> Masked:
    """One item, whose queries each see their own document."""
    x, apart = (_zeros(n, features, dtype) for n in ([rows], [length] * (rows // length)))
    numbers = np.arange(rows) // length
    same = cupy.asarray(numbers[:, None] == numbers).reshape(-1, 1)
    mask = ragged.RaggedArray(same, (1, 1, x.shape[1], x.shape[1]))
    return Masked(x, x, mask, apart, apart)


def masks() -> Iterator[str]:
    yield table_head(["masked / visible alone", "pass", "mma", "bytes", "instructions"])
    heads = 8, 64
    calls = {
        "a run of 128 keys": partial(run_of_keys, 4096, 4096, range(1000, 1128), heads, np.float16),
        "blocks of 128 x 128": partial(documents, 4096, 128, heads, np.float16),
        "blocks of 125 x 125, 4,125 rows": partial(documents, 4125, 125, heads, np.float16),
        "one query, 1,024 of 32,768 keys": partial(
            run_of_keys, 1, 32_768, range(1000, 2024), heads, np.float16
        ),
    }
    for title, make in calls.items():
        call = make()
        for which in PASSES if len(call.q.values) > 1 else PASSES[:1]:
            masked, visible = call.counts(which)
            ratios = (
                f"{count(masked) / count(visible):.2f}" if count(visible) else ""
                for count in (lambda c: c.mma, kernel_bytes, lambda c: c.instructions)
            )
            yield table_row([title, which, *ratios])


TABLES: dict[str, Callable[[], Iterator[str]]] = {"masks": masks}
