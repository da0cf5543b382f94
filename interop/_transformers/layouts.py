"""Cuts a padded or packed batch into the items of ragged arrays, once for a forward pass.

All is first worked out on the device, in shapes that depend on no values. Eager code then reads the
lengths and drops the padding. A graph cannot, so there the padding goes last, in two items that
have no pairs: one of queries alone and one of keys alone.
"""

from typing import Any, NamedTuple

import torch

import ragged
from ragged.interop._transformers import documents
from ragged.interop._transformers.masks import Mask


class Role(NamedTuple):
    """What kind of layer asks."""

    is_self: bool  # Whether its queries are known to be among its keys.
    is_relative: bool  # Whether it has a position bias.
    drops_queries: bool  # Whether those in the padding can go.


class Side(NamedTuple):
    """The queries, or the keys."""

    items: Any  # (B, L): the item of each token.
    rows: Any  # The tokens that are kept, as indices into B * L. None keeps all, in their order.
    lengths: Any  # A Dim, or in a graph a tensor.

    def gather(self, a: Any) -> Any:
        """`(B, H, L, D)` as `(rows, H, D)`."""
        if self.rows is not None and a.is_contiguous():  # A cache, of which flatten would copy all.
            return a[self.rows // a.shape[2], :, self.rows % a.shape[2]]
        a = a.transpose(1, 2).flatten(0, 1)
        return a if self.rows is None else a.index_select(0, self.rows)

    def scatter(self, a: Any) -> Any:
        """`(rows, H, D)` as `(B, L, H, D)`, with zeros in the padding."""
        if self.rows is not None:
            a = a.new_zeros(self.items.numel(), *a.shape[1:]).index_copy_(0, self.rows, a)
        return a.unflatten(0, self.items.shape)


class Layout(NamedTuple):
    queries: Side
    keys: Side
    shown: Any  # For each kept key, whether it is real. None if all are.
    is_whole: bool  # Whether each row of the batch is just one item.


def layout_of(
    mask: Mask, length: int, role: Role, packing: documents.Packing, device: Any
) -> Layout:
    """For `length` queries in each row."""
    batch, _, _, width = mask.shape
    pattern, slots = mask.pattern, torch.arange(width, device=device)
    start = mask.start.to(device) if isinstance(mask.start, torch.Tensor) else mask.start
    own_slots = (torch.arange(length, device=device) + start).clamp(0, width - 1)
    real = None if mask.real is None else mask.real.to(device)
    if role.is_self:
        packing = packing._replace(position_ids=mask.unless_cached(packing.position_ids))
    refusal = None if documents.is_excused(mask.told, role.is_relative) else mask.told.refusal
    if packing.position_ids is not None and refusal is not None:
        documents.refuse_packed(packing.position_ids, refusal)

    packing = documents.Packing(*[a if a is None else a.to(device) for a in packing])
    rows = torch.arange(batch, device=device)[:, None]
    query_items, key_items, count = rows.expand(batch, length), rows.expand(batch, width), batch
    starts = None
    if role.is_self:
        if pattern.documents is not None:  # The mask function has parted them already.
            packing = packing._replace(position_ids=None)
        starts = documents.own_starts(
            packing, (batch, length), pattern.right == 0, role.is_relative
        )
    elif found := documents.paired(packing, (batch, length), (batch, width), role.is_relative):
        (query_items, key_items), count = found, packing.cu_seq_lens_q.shape[0] - 1
    if starts is not None:  # Keys from the cache belong to the first document.
        is_new = (slots > start) & (slots < start + length)
        starts = starts[:, (slots - start).clamp(0, length - 1)] & is_new
    if (starts := _with_pattern(starts, mask, slots)) is not None:
        key_items = (starts | (slots == 0)).flatten().cumsum(0).view(batch, width) - 1
        query_items, count = key_items[:, own_slots], batch * width

    # A band counts distances in kept keys, so it needs a key for every query and for every hole.
    kept: Any = real
    shown = None
    if real is not None and pattern.right is not None and not role.drops_queries:
        kept, shown = None, real
    elif real is not None and pattern.left is not None:
        kept, shown = between_ends(real), real
    if pattern.right == 0 and (isinstance(start, torch.Tensor) or start + length < width):
        is_written = (slots < start + length).expand(batch, width)
        kept = is_written if kept is None else kept & is_written
    asking = kept[:, own_slots] if real is not None and role.drops_queries else None

    lengths = torch.stack([_counted(query_items, asking, count), _counted(key_items, kept, count)])
    sides = _in_graph if torch.compiler.is_compiling() else _on_host
    return sides((query_items, key_items), (asking, kept), lengths, shown)


def between_ends(real: Any) -> Any:
    """From the first True of each row to its last."""
    seen = real.cumsum(1)
    return (seen > 0) & (real | (seen < seen[:, -1:]))


def _with_pattern(starts: Any, mask: Mask, slots: Any) -> Any:
    """Adds the starts of the mask function's documents and chunks."""
    numbers, chunks = mask.pattern.documents, mask.pattern.chunks
    if chunks is not None:
        positions = slots + mask.offset if chunks.table is None else chunks.table.to(slots.device)
        positions = positions - chunks.origin.to(slots.device)
        if starts is not None and chunks.table is None:  # Each document counts its own chunks.
            first = (starts * slots).cummax(1).values
            positions = torch.where(first > 0, slots - first, positions)
        found = documents.changes(positions // chunks.step)
        starts = found if starts is None else starts | found
    if numbers is not None:
        found = documents.changes(numbers.to(slots.device))
        starts = found if starts is None else starts | found
    return starts


def _counted(items: Any, kept: Any, count: int) -> Any:
    ones = torch.ones_like(items) if kept is None else kept.long()
    return items.new_zeros(count).index_add(0, items.flatten(), ones.flatten())


def _kept_first(kept: Any) -> Any:
    return (~kept).flatten().to(torch.uint8).argsort(stable=True)


def _in_graph(items: Any, kept: Any, lengths: Any, shown: Any) -> Layout:
    spare = torch.stack([a.numel() - n.sum() for a, n in zip(items, lengths, strict=True)])
    lengths = torch.cat([lengths, spare.diag()], 1)
    rows = [None if a is None else _kept_first(a) for a in kept]
    queries, keys = [Side(items[i], rows[i], lengths[i]) for i in range(2)]
    return Layout(queries, keys, None if shown is None else _flat(shown, keys), False)


def _on_host(items: Any, kept: Any, lengths: Any, shown: Any) -> Layout:
    holes = lengths.new_zeros(1)
    if shown is not None:
        holes += (~shown if kept[1] is None else kept[1] & ~shown).sum()
    read = torch.cat([lengths.flatten(), holes]).cpu().numpy()  # The one wait.
    lengths, has_holes = read[:-1].reshape(2, -1), read[-1] > 0
    lengths = lengths[:, lengths.any(axis=0)]
    totals = lengths.sum(axis=1).tolist()
    queries, keys = [
        Side(a, None if total == a.numel() else _kept_first(flags)[:total], ragged.Dim(counts))
        for a, flags, total, counts in zip(items, kept, totals, lengths, strict=True)
    ]
    is_whole = queries.rows is keys.rows is None and lengths.shape[1] == len(items[0])
    shown = _flat(shown, keys) if has_holes else None
    return Layout(queries, keys, shown, is_whole and not has_holes)


def _flat(a: Any, side: Side) -> Any:
    return a.flatten() if side.rows is None else a.flatten()[side.rows]


def pairs_of(layout: Layout) -> tuple[Any, Any, Any]:
    """The row in the batch, the query and the key of each pair within an item, in C order."""
    queries, keys = layout.queries, layout.keys
    device, (_, length), (_, width) = keys.items.device, queries.items.shape, keys.items.shape
    counts = queries.lengths.lengths
    # For each query: how many keys it has, and how far its first is from its first pair.
    widths = keys.lengths.lengths.repeat(counts)
    firsts = (keys.lengths.lengths.cumsum() - keys.lengths.lengths).repeat(counts)
    shifts, total = firsts - (widths.cumsum() - widths), int(widths.sum())
    query = torch.repeat_interleave(torch.tensor(widths, device=device), output_size=total)
    key = torch.arange(total, device=device) + torch.tensor(shifts, device=device)[query]
    query = query if queries.rows is None else queries.rows[query]
    key = key if keys.rows is None else keys.rows[key]
    return query // length, query % length, key % width


def visible(mask: Mask, layout: Layout) -> Any:
    """`(B, 1, Lq, Lk)` bools, for a call on the dense batch."""
    queries, keys = layout.queries.items, layout.keys.items
    pattern, device = mask.pattern, keys.device
    pairs = (queries[:, :, None] == keys[:, None, :])[:, None]
    if not pattern.is_known:
        return pairs & mask.pairs.to(device)
    if mask.real is not None:
        pairs = pairs & mask.real.to(device)[:, None, None]
    own_slots = torch.arange(queries.shape[1], device=mask.device) + mask.start
    ahead = torch.arange(keys.shape[1], device=device) - own_slots.to(device)[:, None]
    if pattern.left is not None:
        pairs = pairs & (ahead >= -pattern.left)
    return pairs if pattern.right is None else pairs & (ahead <= pattern.right)
