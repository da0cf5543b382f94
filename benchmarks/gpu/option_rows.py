"""The GPU benchmark's rows for attention's options, and for neighborhood attention."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

import ragged
from benchmarks.gpu import attention_peers as peers
from benchmarks.gpu import flex_peers, goals
from benchmarks.gpu.attention_rows import HEADS, TOLERANCE, Batch, flops, inputs, keys_seen
from benchmarks.gpu.rows import Pass, Rows, Setup, ours, passes, size
from benchmarks.harness import OURS, Entries
from benchmarks.peers import window_peers

_PARAGRAPHS = Batch(128, 512, 64)


def _pass(both_ways: bool) -> Pass:
    return Pass.BOTH if both_ways else Pass.FORWARD


def _window(both_ways: bool) -> Setup:
    qkv, grad = _PARAGRAPHS.random(_pass(both_ways))
    window = (size(127, 2), 0)
    entries: Entries = {OURS: ours(ragged.attention, *qkv, grad=grad, window=window)}
    entries |= peers.flash_entries(window, qkv, grad)
    keys = np.minimum(keys_seen(qkv[0], True), window[0] + 1)
    return Setup(entries, TOLERANCE, flops=flops(qkv[0], keys, _pass(both_ways)))


def _by_key(k: Any) -> Any:
    """A number for each key, which is 0 for an item's first, so that every query sees one."""
    return (k.positions() % 5).astype(k.dtype)[:, None, None]


def _flash_with(options: dict[str, Any], qkv: list[Any], grad: Any) -> Entries:
    """Both versions have soft caps and GQA, under our keywords. Only 2 has ALiBi."""
    entries: Entries = {}
    for name, module in peers.FLASH_MODULES.items():
        if options.keys() <= {"softcap", *["alibi_slopes"] * (module == "flash_attn")}:
            kernel = partial(peers.flash_attention, module, peers.CAUSAL, **options)
            entries[name] = partial(peers.packed, kernel, qkv, grad)
    return entries


def _causal(options_for: Callable[[Any], dict[str, Any]], group: int, both_ways: bool) -> Setup:
    qkv, grad = _PARAGRAPHS.random(_pass(both_ways), group)
    options = options_for(qkv[1])
    attend = partial(ours, ragged.attention, *qkv, grad=grad, causal=True)
    work = flops(qkv[0], keys_seen(qkv[0], True), _pass(both_ways))
    if "dropout" in options:  # No peer draws our mask, so the two are not meant to agree.
        return Setup({OURS: attend(**options), "ours without": attend()}, math.inf, flops=work)
    entries: Entries = {
        OURS: attend(**options),
        "flex": partial(flex_peers.attention, qkv, grad, causal=True, **options),
    }
    return Setup(entries | _flash_with(options, qkv, grad), TOLERANCE, flops=work)


def _mostly_hidden(by_pair: bool, both_ways: bool) -> Setup:
    """The rival is our own attention on the visible keys alone, which is all the useful work."""
    rows, shown, first = size(4096, 16), size(128, 4), size(1000, 7)
    lengths = np.full(size(8, 1), rows)
    (q, k, v), grad = inputs(lengths, (size(HEADS, 1), 64), np.float16, _pass(both_ways))
    keys = k.positions()
    if by_pair:
        mask = q.positions()[:, None, :, None] // shown == keys[:, None, None, :] // shown
        apart = np.full(lengths.sum() // shown, shown)
        *visible, visible_grad = (
            None if a is None else ragged.from_lengths(a.values, apart) for a in (q, k, v, grad)
        )
    else:
        mask = ((first <= keys) & (keys < first + shown))[:, None, None]
        visible, visible_grad = [q, *(a[:, first : first + shown] for a in (k, v))], grad

    def attend(q: Any, k: Any, v: Any, grad: Any, **options: Any) -> Any:
        """Of the gradients, only that of q has the same shape in both calls."""
        call = partial(ragged.attention, **options)
        return call(q, k, v) if grad is None else ragged.vjp(call, q, k, v)[1](grad)[0]

    entries: Entries = {
        OURS: ours(attend, q, k, v, grad, mask=mask),
        goals.MASKED.rival: ours(attend, *visible, visible_grad),
    }
    work = flops(q, lengths * shown, _pass(both_ways))
    return Setup(entries, TOLERANCE, flops=work, goal=goals.MASKED)


def options() -> Rows:
    yield from passes(f"attention within 128 keys, {_PARAGRAPHS}", _window)
    options_by_name: dict[str, Callable[[Any], dict[str, Any]]] = {
        "a soft cap": lambda k: {"softcap": 3.0},
        "ALiBi": lambda k: {"alibi_slopes": cupy.asarray(0.5 ** np.arange(1, k.shape[2] + 1), "f")},
        "a bias by key": lambda k: {"bias": _by_key(k)},
        "a mask by key": lambda k: {"mask": _by_key(k) < 4},
        "dropout": lambda k: {"dropout": 0.1, "seed": 0},
    }
    for name, each in options_by_name.items():
        yield from passes(f"causal attention with {name}, {_PARAGRAPHS}", partial(_causal, each, 1))
    grouped = partial(_causal, lambda k: {}, 4)
    yield from passes(f"causal attention with 2 key heads, {_PARAGRAPHS}", grouped)
    for by_pair, shown in enumerate(("128 keys", "blocks of 128 x 128")):
        title = f"attention under a mask that shows {shown}, {Batch(8, 4096, 64)}"
        yield from passes(title, partial(_mostly_hidden, bool(by_pair)))


def _neighborhood(kernel: int, head: int, both_ways: bool) -> Setup:
    sides = size(16, kernel), size(64, kernel + 2)
    sizes = np.random.default_rng(0).integers(*sides, (size(32, 2), 2), endpoint=True)
    qkv, grad = inputs(sizes, (size(4, 1), head), np.float16, _pass(both_ways))
    entries: Entries = {
        OURS: ours(ragged.neighborhood_attention, *qkv, grad=grad, kernel_size=kernel),
        "flex": partial(window_peers.flex, qkv, sizes, kernel, grad=grad),
    }
    if not both_ways:
        entries["masked SDPA per image"] = partial(window_peers.masked_sdpa, qkv, sizes, kernel)
    work = flops(qkv[0], kernel**2 * sizes.prod(1), _pass(both_ways))
    return Setup(entries, TOLERANCE, flops=work)


def neighborhoods() -> Rows:
    for kernel, head in [(7, 32), (13, 64)]:
        batch = f"32 images of 16 to 64 a side, window {kernel}, 4 heads of {head}, float16"
        yield from passes(f"neighborhood attention, {batch}", partial(_neighborhood, kernel, head))
