"""How much more compute-bound work gets done on all the threads than on one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

import ragged
from benchmarks.cpu import ceilings
from benchmarks.cpu.cpu_races import PASSAGES, PHRASES, SENTENCES, Batch
from benchmarks.cpu.training_races import attention_both_ways
from benchmarks.cpu.window_races import KERNEL, images
from benchmarks.harness import Call, duration, interleave, settled_time, table_head, table_row

_GOAL = 1.7  # On two cores.
_FEW_SENTENCES = SENTENCES._replace(title="16 items of mean 128, 8 heads of 64", items=16)


def _attention(batch: Batch, causal: bool = False) -> Call:
    return partial(ragged.attention, *map(batch.random, range(3)), causal=causal)


def _both_ways(batch: Batch) -> Call:
    *qkv, grad = map(batch.random, range(4))
    return attention_both_ways(qkv, grad, True).call


def _maxsim(batch: Batch) -> Call:
    query = np.random.default_rng(1).standard_normal((32, *batch.features), np.float32)
    return partial(ragged.maxsim, query, batch.random())


def _encoder_layers(batch: Batch) -> Call:
    """BLAS's products and our kernels in turn, so that idle threads of either would show."""
    rng, x = np.random.default_rng(1), batch.random()
    heads, x = x.shape, x.reshape(*x.shape[:2], -1)
    width = x.shape[-1]
    weight = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)

    def call() -> None:
        y = x
        for _ in range(3):
            y = ragged.nn.linear(ragged.nn.layer_norm(y), weight, weight[0]).reshape(heads)
            y = ragged.nn.gelu(ragged.attention(y, y, y).reshape(x.shape) @ weight)

    return call


_WORK: list[tuple[str, Callable[[Batch], Call], Batch]] = [
    ("attention", _attention, SENTENCES),
    ("attention", _attention, _FEW_SENTENCES.lopsided()),
    ("causal attention", partial(_attention, causal=True), SENTENCES),
    ("causal attention", partial(_attention, causal=True), _FEW_SENTENCES.lopsided()),
    ("attention", _attention, PHRASES),
    ("causal attention, forward and backward", _both_ways, SENTENCES),
    ("causal attention, forward and backward", _both_ways, _FEW_SENTENCES.lopsided()),
    ("MaxSim", _maxsim, PASSAGES),
    ("MaxSim", _maxsim, PASSAGES.lopsided()),
    ("three encoder layers", _encoder_layers, _FEW_SENTENCES),
]


def _calls() -> Iterator[tuple[str, Call]]:
    for name, prepare, batch in _WORK:
        yield f"{name}, {batch.title}", prepare(batch)
    _, (q, k, v) = images()
    yield "neighborhood attention", partial(ragged.neighborhood_attention, q, k, v, KERNEL)


def table(threads: int) -> Iterator[str]:
    """The machine's own gain, on multiply-adds in registers, is measured in the same turns."""
    pools, peak = ThreadpoolController(), ceilings.multiply_adds(threads)

    def on(count: int, call: Call) -> None:
        ragged.set_num_threads(count)
        with pools.limit(limits=count, user_api="blas"):
            call()

    titles = ["work", "1 thread", f"{threads} threads", "gain", "goal on 2", "the machine's gain"]
    yield "\n" + table_head(titles)
    try:
        for title, call in _calls():
            call()
            turns = [partial(on, count, work) for work in (call, peak) for count in (1, threads)]
            calls: dict[str, Call] = {str(place): turn for place, turn in enumerate(turns)}
            times = interleave(calls, settled_time, 31, 6, drops_slow_peers=False)
            one, many, peak_one, peak_many = times.values()
            gains = f"{one / many:.2f}x", f"{_GOAL}x", f"{peak_one / peak_many:.2f}x"
            yield table_row([title, duration(one), duration(many), *gains])
    finally:
        ragged.set_num_threads(threads)
