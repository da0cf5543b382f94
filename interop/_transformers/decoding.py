"""One query for each row, over a dense cache that is read in place.

A cache is `(B, Hkv, Lk, D)`, so each key head of each row is already a run of rows. Each run is an
item here, with one key head and the query heads of its group. The padding between runs makes items
that have no query, and no kernel reads those.
"""

from typing import Any, NamedTuple

import torch

import ragged
from ragged.interop._transformers.layouts import between_ends


class Runs(NamedTuple):
    """The lengths, as Dims or in a graph as tensors, of a gap, a run, a gap and so on."""

    queries: Any
    keys: Any
    shown: Any  # (B * Hkv * Lk, 1) bools, if a run may have holes.


def runs_of(visible: Any, key_heads: int) -> Runs:
    """For `(B, Lk)` bools that say which keys each row's query sees."""
    batch, width = visible.shape
    first, count = visible.byte().argmax(1), between_ends(visible).sum(1)
    ends = torch.stack([first, first + count], 1).repeat_interleave(key_heads, 0)
    ends = ends + width * torch.arange(batch * key_heads, device=visible.device)[:, None]
    total = ends.new_full((1,), batch * key_heads * width)
    keys = ends.flatten().diff(prepend=ends.new_zeros(1), append=total)
    queries, has_holes = torch.arange(keys.shape[0], device=visible.device) % 2, True
    if not torch.compiler.is_compiling():
        holes = (count - visible.sum(1)).sum()[None]
        read = torch.cat([queries, keys, holes]).cpu().numpy()  # The one wait.
        (queries, keys), has_holes = map(ragged.Dim, read[:-1].reshape(2, -1)), read[-1] > 0
    shown = visible.repeat_interleave(key_heads, 0).reshape(-1, 1) if has_holes else None
    return Runs(queries, keys, shown)


def attend_to_runs(q: Any, k: Any, v: Any, runs: Runs, bias: Any, options: dict[str, Any]) -> Any:
    key_heads, width = k.shape[1:3]
    group = q.shape[1] // key_heads
    queries = ragged.from_lengths(q.reshape(-1, group, q.shape[3]), runs.queries)
    keys = ragged.from_lengths(k.reshape(-1, 1, k.shape[3]), runs.keys)
    values = keys.with_values(v.reshape(-1, 1, v.shape[3]))
    mask = None if runs.shown is None else by_key(keys, runs.shown)
    if bias is not None:
        bias = bias.expand(*q.shape[:3], width).reshape(-1, group, width)
        bias = by_key(keys, bias.transpose(1, 2).reshape(-1, group))
    out, lse = ragged.attention(
        queries, keys, values, mask=mask, bias=bias, return_lse=True, **_but_sinks(options)
    )
    return _unfolded(out.values, lse.values, q, options["sinks"])


def attend_to_all(q: Any, k: Any, v: Any, mask: Any, bias: Any, options: dict[str, Any]) -> Any:
    """Where the mask is a tensor, or there is none, each run is a whole row."""
    items, width = k.shape[0] * k.shape[1], k.shape[2]
    k, v = k.reshape(items, width, 1, -1), v.reshape(items, width, 1, -1)
    mask, bias = [
        None if a is None else a.expand(*q.shape[:3], width).reshape(items, -1, 1, width)
        for a in (mask, bias)
    ]
    out, lse = ragged.attention(
        q.reshape(items, 1, -1, q.shape[3]), k, v, mask=mask, bias=bias, return_lse=True,
        **_but_sinks(options),
    )  # fmt: skip
    return _unfolded(out, lse, q, options["sinks"])


def _but_sinks(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"sinks": None}


def _unfolded(out: Any, lse: Any, q: Any, sinks: Any) -> Any:
    """As `(B, 1, H, Dv)`. Items differed in their heads, so the sinks take their share only now."""
    shape = q.shape[0], 1, q.shape[1], -1
    if sinks is None:
        return out.reshape(shape)
    share = torch.sigmoid(lse.reshape(shape) - sinks[:, None])
    return (out.reshape(shape) * share).to(out.dtype)


def by_key(keys: Any, rows: Any) -> Any:
    """`(rows, H)` as a mask or a bias, `(B, H, 1, Lk*)`."""
    return ragged.expand_dims(ragged.swapaxes(keys.with_values(rows), 1, 2), 2)
