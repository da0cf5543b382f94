"""Races among our own choices on a Hopper: the path, the loader and the tiles.

Each contender is the same call, with the Hopper path on and with some of the library's choices
replaced. In a race of loaders or tiles, every item or product goes to wgmma.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias
from unittest import mock

import ragged
from benchmarks.gpu.attention_rows import (
    BFLOAT16,
    LONG,
    TOLERANCE,
    Batch,
    flops,
    keys_seen,
    our_attention,
)
from benchmarks.gpu.matmul_rows import EXPERT_FORMS, expert_operands, expert_title
from benchmarks.gpu.rows import Pass, Rows, Setup, ours
from benchmarks.harness import OURS, Contender, Entries
from ragged.kernels.cuda.attention import long_items
from ragged.kernels.cuda.attention.sm90 import backward, forward
from ragged.kernels.cuda.common import hopper
from ragged.kernels.cuda.matmul.sm90 import matmul

# For a module and a name in it, what to put there.
_Choices: TypeAlias = dict[tuple[ModuleType, str], Any]
_Race: TypeAlias = dict[str, _Choices]

_HOPPER: _Choices = {(hopper, "is_switched_on"): lambda: True}
_MMA_SYNC: _Choices = {(hopper, "is_switched_on"): lambda: False}


def _choosing(choices: _Choices, prepare: Callable[[], Contender]) -> Contender:
    def run(function: Callable[[], Any]) -> Any:
        with contextlib.ExitStack() as patches:
            for (module, name), value in (_HOPPER | choices).items():
                patches.enter_context(mock.patch.object(module, name, value))
            return function()

    contender = run(prepare)
    return Contender(partial(run, contender.call), contender.comparable)


def _entries(race: _Race, prepare: Callable[[], Contender]) -> Entries:
    return {name: partial(_choosing, choices, prepare) for name, choices in race.items()}


def _attention(race: _Race, batch: Batch, which: Pass, causal: bool) -> Setup:
    qkv, grad = batch.random(which)
    entries = _entries(race, partial(our_attention, qkv, grad, causal, which))
    return Setup(entries, TOLERANCE, flops=flops(qkv[0], keys_seen(qkv[0], causal), which))


def _attention_rows(subject: str, race: _Race, batch: Batch, which: Pass, causal: bool) -> Rows:
    title = f"{subject} of {'causal ' * causal}attention, {batch}{which.value}"
    yield title, partial(_attention, race, batch, which, causal)


def _wgmma_from(length: int) -> _Choices:
    return {(long_items, "NONE_SHORTER"): 1, (long_items, "least_for_wgmma"): lambda _: length}


def _paths() -> Rows:
    race = {OURS: {}, "mma.sync": _MMA_SYNC}
    race |= {f"wgmma from {length}": _wgmma_from(length) for length in (1, 128, 256, 512)}
    means = {128: (64, 128, 256, 512, 2048), 64: (128, 512, 2048), 256: (128, 512)}
    for which in (Pass.FORWARD, Pass.BACKWARD):
        for head, some in means.items():
            for mean in some:
                batch = Batch(2**16 // mean, mean, head, BFLOAT16)
                yield from _attention_rows("the path", race, batch, which, causal=True)


def _forward_tiles(**changes: Any) -> _Choices:
    chosen = forward.tiles_for
    changed = lambda traits: chosen(traits)._replace(**changes)  # noqa: E731
    return _wgmma_from(1) | {(forward, "tiles_for"): changed}


def _backward_tiles(made: backward.Pass, **changes: Any) -> _Choices:
    """Of the launch that makes those gradients."""
    chosen = backward.tiles_for
    changed = lambda t: chosen(t) | {made: chosen(t)[made]._replace(**changes)}  # noqa: E731
    return _wgmma_from(1) | {(backward, "tiles_for"): changed}


# For each head, the nearest rivals of the library's tiles.
_FORWARD_TILES: dict[int, _Race] = {
    64: {"128 queries": _forward_tiles(consumers=2)},
    128: {
        "96 keys": _forward_tiles(keys=96),
        "176 keys": _forward_tiles(keys=176, query_stages=1),
    },
    256: {"64 keys": _forward_tiles(keys=64)},
}
_BACKWARD_TILES: dict[int, _Race] = {
    64: {"64 queries for dK and dV": _backward_tiles("kv", columns=64)},
    128: {"64 keys for dQ": _backward_tiles("q", columns=64)},
    256: {"64 queries for dV": _backward_tiles("v", columns=64)},
}


def _loaders_and_tiles() -> Rows:
    as_chosen = {OURS: _wgmma_from(1)}
    for batch in LONG:
        race = as_chosen | {"cp.async": _forward_tiles(gather=True, consumers=2)}
        yield from _attention_rows("the loader", race, batch, Pass.FORWARD, causal=False)
        for causal in (False, True):
            race = as_chosen | _FORWARD_TILES[batch.head]
            yield from _attention_rows("the tiles", race, batch, Pass.FORWARD, causal)
        race = as_chosen | _BACKWARD_TILES[batch.head]
        yield from _attention_rows("the tiles", race, batch, Pass.BACKWARD, causal=True)


def _product(form: str, experts: int, mean: int) -> Setup:
    race = {OURS: {}, "mma.sync": _MMA_SYNC}
    for tiles in (matmul.WIDE, matmul.NARROW):
        race[f"{tiles.columns} columns"] = {(matmul, "tiles_for"): lambda *_, t=tiles: t}
    a, b, work = expert_operands(form, experts, mean)
    return Setup(_entries(race, ours(ragged.matmul, a, b)), TOLERANCE, flops=work)


def races() -> Rows:
    yield from _loaders_and_tiles()
    yield from _paths()
    for experts, mean in [(8, 4096), (64, 64)]:
        for form in EXPERT_FORMS:
            title = f"the path and the tiles of {expert_title(form, experts, mean)}"
            yield title, partial(_product, form, experts, mean)
