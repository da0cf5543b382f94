"""The table of `benchmarks.counts` for decoding. The tests use its steps too."""

from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np

import ragged
from benchmarks.counts.counting import simulated
from benchmarks.harness import table_head, table_row


class Step:
    """One call of attention over a KV cache: in shuffled pages, or packed if `page_size` is 0.

    Paged keys go by `lengths`, which are on the device and may be lowered. With a `value_head`, the
    values are the first features of the keys, as in MLA.
    """

    def __init__(
        self, queries: Any, keys: Any, heads: tuple[int, int], head: int, dtype: Any,
        page_size: int = 0, value_head: int = 0, **options: Any,
    ) -> None:  # fmt: skip
        rng, keys = np.random.default_rng(0), np.asarray(keys)

        def random(*shape: int) -> Any:
            return cupy.asarray(rng.standard_normal((*shape, head), np.float32).astype(dtype))

        self.q = ragged.from_lengths(random(sum(queries), heads[0]), queries)
        self.lengths, self.options, self.shares_memory = cupy.asarray(keys), options, value_head > 0
        pages = -(-keys // max(page_size, 1))
        k = random(pages.sum(), max(page_size, 1), heads[1])
        self.pools = k, k[..., :value_head] if value_head else random(*k.shape[:3])
        numbers = rng.permutation(len(k)) if page_size else np.arange(len(k))
        self.table = np.zeros((len(keys), pages.max()), np.int32)
        self.table[np.arange(pages.max()) < pages[:, None]] = numbers
        self.kv: list[Any]
        if page_size:
            table = cupy.asarray(self.table)
            self.kv = [ragged.paged(pool, table, self.lengths) for pool in self.pools]
        else:
            self.kv = [ragged.from_lengths(pool[:, 0], keys) for pool in self.pools]

    def attend(self) -> Any:
        return ragged.attention(self.q, *self.kv, return_lse=True, **self.options)

    def packed(self) -> list[Any]:
        """q, k and v as ragged arrays, the last two on the host."""
        size, lengths = self.pools[0].shape[1], self.lengths.get()
        items = np.repeat(np.arange(len(lengths)), lengths)
        positions = np.concatenate([np.arange(n) for n in lengths])
        rows = self.table[items, positions // size], positions % size
        return [self.q, *(ragged.from_lengths(pool.get()[rows], lengths) for pool in self.pools)]

    def key_bytes(self) -> int:
        """Of the keys and values that some query sees."""
        left, _ = self.options.get("window", (2**30, 0))
        seen = np.minimum(self.lengths.get(), left + self.q.shape[1].lengths).sum()
        return int(seen * sum(pool[0, 0].nbytes for pool in self.pools[: 2 - self.shares_memory]))


def decoding() -> Iterator[str]:
    yield table_head([
        "decoding", "launches", "bytes / keys and values", "blocks with work",
        "busiest block / mean", "instructions per KiB",
    ])  # fmt: skip
    even, skewed = [2048] * 8, [*[128] * 200, 200 * 128]
    steps: dict[str, tuple[Any, ...]] = {
        "8 x 2,048 keys, 12 heads on 3": ([1] * 8, even, (12, 3), {}),
        "the same, 4 queries each": ([4] * 8, even, (12, 3), {}),
        "200 x 128 keys and 25,600, 4 heads on 1": ([1] * 201, skewed, (4, 1), {}),
        "50,000 keys, window 4,096, 8 heads on 1": ([1], [50_000], (8, 1), {"window": (4095, 0)}),
        "MLA, 4 x 4,096 keys, 16 heads": ([1] * 4, [4096] * 4, (16, 1), {"value_head": 512}),
    }
    for title, (queries, keys, heads, options) in steps.items():
        for page_size in (0, 16):
            head = 576 if "value_head" in options else 128
            step = Step(queries, keys, heads, head, np.float16, page_size, causal=True, **options)
            counts = simulated(step.attend)
            blocks = working_blocks(counts)
            yield table_row([
                title + ", paged" * bool(page_size), counts.launches,
                f"{counts.global_bytes / step.key_bytes():.2f}", len(blocks),
                f"{blocks.max() / blocks.mean():.2f}",
                round(1024 * counts.instructions / step.key_bytes()),
            ])  # fmt: skip


def working_blocks(counts: Any) -> Any:
    """The instructions of each block that decodes. A spare block issues very few before it ends."""
    (kernel,) = (each for each in counts.kernels if each.name == "attention_decode")
    return kernel.block_instructions[kernel.block_instructions > 10 * kernel.block[0]]


TABLES: dict[str, Callable[[], Iterator[str]]] = {"decoding": decoding}
