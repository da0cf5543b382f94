"""The tables of `benchmarks.counts` for sm_90a. The simulator must be installed first."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import cupy
import numpy as np

from benchmarks.counts.count_tables import attention_passes, random_array
from benchmarks.counts.counting import as_architecture, launches_of, simulated
from benchmarks.harness import Call, lognormal_lengths, table_head, table_row
from ragged.kernels.cuda.attention import long_items
from ragged.kernels.cuda.matmul.sm90 import matmul as sm90_matmul
from tests import gpusim
from tests.gpusim import hopper_sass

_BATCHES = {
    f"mean {mean:,}": lognormal_lengths(items, mean)
    for mean, items in [(128, 24), (512, 12), (2_048, 4)]
}


@contextlib.contextmanager
def _all_on_wgmma() -> Iterator[None]:
    """Batches small enough to simulate would stay on mma.sync."""
    with (
        as_architecture("90a"),
        mock.patch.object(long_items, "least_for_wgmma", lambda _: 1),
        mock.patch.object(sm90_matmul, "tiles_for", lambda *_: sm90_matmul.WIDE),
    ):
        yield


def _products(lengths: Any) -> dict[str, Call]:
    x = random_array(lengths, (256,), np.float16)
    w = cupy.ones((len(lengths), 256, 256), np.float16)
    return {"x @ w": lambda: x @ w, "x @ w.mT": lambda: x @ w.mT, "x.mT @ y": lambda: x.mT @ x}


def work(batches: Mapping[str, Any] = _BATCHES) -> Iterator[str]:
    rows: dict[str, list[tuple[gpusim.Counts, int]]] = collections.defaultdict(list)
    with _all_on_wgmma():
        for n in batches.values():
            for causal in (False, True):
                pairs = (n * (n + 1) // 2 if causal else n * n).sum()
                passes = zip(
                    ("forward", "backward"), attention_passes(n, 128, causal), (2, 7), strict=True
                )
                for name, call, products in passes:
                    title = f"attention, {name}" + ", causal" * causal
                    rows[title].append((simulated(call), products * pairs * 128))
            for title, call in _products(n).items():
                rows[f"`{title}`"].append((simulated(call), n.sum() * 256 * 256))
    yield table_head(["work", "launches", *(f"useful, {name}" for name in batches)])
    for title, cells in rows.items():
        shares = [f"{useful / (counts.mma * 16 * 8 * 16):.0%}" for counts, useful in cells]
        yield table_row([title, max(counts.launches for counts, _ in cells), *shares])


def loops() -> Iterator[str]:
    yield table_head([
        "work", "registers", "HGMMA in a lap", "others / HGMMA", "exponentials that overlap",
    ])  # fmt: skip
    calls: dict[str, Call] = {}
    one_item = np.array([256])
    for size in (64, 128, 256):
        forward, gradient = attention_passes(one_item, size, False)
        calls |= {f"forward, heads of {size}": forward, f"backward, heads of {size}": gradient}
    calls |= {f"`{title}`": call for title, call in _products(one_item).items()}
    for title, call in calls.items():
        with _all_on_wgmma():
            launched = [each for each in launches_of(call, "90a") if each.kernel.hopper]
        for each in launched:
            made = " and ".join(f"d{name}" for name in "QKV" if each.define(f"D_{name}"))
            lap = hopper_sass.laps(code := each.code())[0]
            exponentials = hopper_sass.count(lap, "MUFU.EX2")
            overlapped = f"{hopper_sass.overlapped_exponentials(lap)} of {exponentials}"
            yield table_row([
                title + (made and f": {made}"), hopper_sass.registers_in_use(code),
                hopper_sass.count(lap, "HGMMA"), f"{hopper_sass.others_per_product(lap):.1f}",
                overlapped if exponentials else "",
            ])  # fmt: skip


TABLES: dict[str, Callable[[], Iterator[str]]] = {"hopper-work": work, "hopper-loops": loops}
