"""The rows of the CPU benchmark for decoding, and for masks that hide most keys."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import Row, ours
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from benchmarks.peers.torch_peers import tensor
from ragged import RaggedArray

_PAGE = 16
_ROWS, _SHOWN, _FIRST_SHOWN, _HEADS = 4096, 128, 1000, (8, 64)


def _random(items: int, length: int, heads: int, dim: int, seed: int) -> RaggedArray:
    rows = items * length
    values = np.random.default_rng(seed).standard_normal((rows, heads, dim), np.float32)
    # A copy by the library is aligned to 64 bytes, as torch's own arrays are.
    return ragged.from_lengths(ragged.take(values, np.arange(rows)), [length] * items)


class Step(NamedTuple):
    """One step of decoding: each request has one query."""

    requests: int
    keys: int
    heads: int
    kv_heads: int
    dim: int

    def __str__(self) -> str:
        heads = f"{self.heads} heads of {self.dim} on {self.kv_heads}"
        return f"{self.requests} requests of {self.keys:,} keys, {heads}"

    def random(self) -> list[RaggedArray]:
        cache = partial(_random, self.requests, self.keys, self.kv_heads, self.dim)
        return [_random(self.requests, 1, self.heads, self.dim, 0), cache(1), cache(2)]


def _work(q: RaggedArray, k: RaggedArray) -> Work:
    return Work(q.nbytes + 2 * k.nbytes, q.nbytes, 4 * k.max_length * q.size)


def _sdpa(step: Step, qkv: list[RaggedArray], is_folded: bool) -> Contender:
    """On a cache in torch's own layout, with the heads first."""
    import torch

    q = tensor(qkv[0].values).view(
        step.requests, step.kv_heads if is_folded else step.heads, -1, step.dim
    )
    shape = step.requests, step.keys, step.kv_heads, step.dim
    k, v = (tensor(x.values).view(shape).transpose(1, 2).contiguous() for x in qkv[1:])
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return Contender(partial(sdpa, q, k, v, enable_gqa=not is_folded))


def _decoding(step: Step) -> Race:
    qkv = step.random()
    entries: Entries = {
        OURS: ours(ragged.attention, *qkv, causal=True),
        "SDPA with the group folded": partial(_sdpa, step, qkv, True),
        "SDPA with enable_gqa": partial(_sdpa, step, qkv, False),
    }
    return Race(f"decoding, {step}", entries, work=_work(*qkv[:2]))


def _paged(step: Step) -> Race:
    q, k, v = step.random()
    table = np.random.default_rng(0).permutation(step.requests * step.keys // _PAGE)

    def shuffled(x: RaggedArray) -> Any:
        pages = ragged.take(
            x.values.reshape(len(table), _PAGE, -1, step.dim), table.argsort(), axis=0
        )
        return ragged.paged(pages, table.reshape(step.requests, -1), x.lengths)

    entries: Entries = {
        OURS: ours(ragged.attention, q, shuffled(k), shuffled(v), causal=True),
        "our packed keys": ours(ragged.attention, q, k, v, causal=True),
    }
    return Race(f"decoding from shuffled pages of {_PAGE}, {step}", entries, work=_work(q, k))


def _masked(by_pair: bool, backward: bool) -> Race:
    """The peer is our own attention on the visible keys alone, which is all that has to be done."""
    q = _random(1, _ROWS, *_HEADS, 0)
    k, v, grad = (q.with_values(_random(1, _ROWS, *_HEADS, seed).values) for seed in (1, 2, 3))
    if by_pair:
        documents = q.with_values(np.arange(_ROWS) // _SHOWN)
        mask = documents[:, None, :, None] == documents[:, None, None, :]
        title = f"blocks of {_SHOWN} x {_SHOWN}"
        lengths = [_SHOWN] * (_ROWS // _SHOWN)
        visible = [ragged.from_lengths(x.values, lengths) for x in (q, k, v, grad)]
    else:
        shown = slice(_FIRST_SHOWN, _FIRST_SHOWN + _SHOWN)
        is_shown = np.isin(np.arange(_ROWS), np.arange(_ROWS)[shown])
        mask, title = k.with_values(is_shown)[:, None, None], f"{_SHOWN} keys"
        visible = [q, *(ragged.from_lengths(x.values[shown], [_SHOWN]) for x in (k, v)), grad]

    def attend(q: Any, k: Any, v: Any, grad: Any, **options: Any) -> Any:
        if not backward:
            return ragged.attention(q, k, v, **options)
        return ragged.vjp(partial(ragged.attention, **options), q, k, v)[1](grad)[0]

    entries: Entries = {
        OURS: ours(attend, q, k, v, grad, mask=mask),
        "our attention on the visible keys": ours(attend, *visible),
    }
    work = Work(q.nbytes, q.nbytes, (14 if backward else 4) * _SHOWN * q.size)
    what = f"attention{' and its gradients' * backward} on {_ROWS:,} rows"
    return Race(f"{what}, under a mask that shows {title}", entries, work=work)


_USUAL = Step(8, 2048, 12, 3, 64)
ROWS = {
    "decoding": Row(partial(_decoding, _USUAL), 1.2),
    "decoding-paged": Row(partial(_paged, _USUAL), 0.9),
    "decoding-no-gqa": Row(partial(_decoding, _USUAL._replace(kv_heads=12)), 1),
    "decoding-large": Row(partial(_decoding, Step(8, 2048, 32, 8, 128)), 1),
    "decoding-short": Row(partial(_decoding, Step(64, 128, 9, 3, 64)), 1),
    "mask-by-key": Row(partial(_masked, by_pair=False, backward=False), 0.5),
    "mask-by-pair": Row(partial(_masked, by_pair=True, backward=False), 0.5),
    "mask-by-key-backward": Row(partial(_masked, by_pair=False, backward=True), 0.5),
    "mask-by-pair-backward": Row(partial(_masked, by_pair=True, backward=True), 0.5),
}
