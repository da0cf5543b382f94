"""The entry of `AttentionInterface`, which chooses how a layer's batch reaches the kernels."""

from typing import Any

import torch

import ragged
from ragged.interop._transformers import decoding, layouts
from ragged.interop._transformers.documents import (
    Packing,
    as_positions,
    refuse_mixing,
    refuse_offsets,
)
from ragged.interop._transformers.masks import Mask
from ragged.interop._transformers.options import (
    attends_to_itself,
    may_read_padding,
    per_head,
    refuse_unknown,
)
from ragged.interop._transformers.patterns import Pattern


def attend(
    padded_queries: bool, module: Any, query: Any, key: Any, value: Any, attention_mask: Any,
    dropout: float = 0.0, scaling: float | None = None, *, is_causal: bool | None = None,
    sliding_window: int | None = None, softcap: float | None = None, s_aux: Any = None,
    sinks: Any = None, position_bias: Any = None, position_ids: Any = None,
    cu_seq_lens_q: Any = None, cu_seq_lens_k: Any = None, output_attentions: bool | None = False,
    **others: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """`(B, H, L, D)` inputs give `(B, Lq, H, Dv)`, and the weights if they are asked for.

    As in eager attention, a mask says all about who sees whom. `is_causal` and `sliding_window`
    repeat it, and count only where there is none.
    """
    if isinstance(attention_mask, torch.Tensor):
        others.pop("indices", None)  # Sparse attention's chosen keys, which that mask repeats.
    refuse_unknown(module, others)
    batch = max(query.shape[0], key.shape[0])  # Learned queries may be shared by all rows.
    q, k, v = [
        a if a.shape[0] == batch else a.expand(batch, -1, -1, -1) for a in (query, key, value)
    ]
    bias, sinks = position_bias, per_head(sinks if s_aux is None else s_aux, q.shape[1])
    options = {"scale": scaling, "softcap": softcap, "sinks": sinks}
    if dropout and module.training:
        # From torch's generator, which checkpointing rewinds.
        options |= {"dropout": dropout, "seed": torch.randint(2**62, (), device=q.device)}

    mask, config = attention_mask, getattr(module, "config", None)
    if mask is None:
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        mask = _implied_mask(q, k, is_causal, sliding_window)
    packing = _packing(mask, position_ids, cu_seq_lens_q, cu_seq_lens_k)
    if isinstance(mask, Mask) and (mask.tensor is not None or not _fits(mask, q, k)):
        mask = mask.as_tensor()
    if not isinstance(mask, Mask):
        found = _with_tensor(q, k, v, mask, bias, packing, output_attentions, options)
        if not isinstance(attention_mask, Mask):
            refuse_mixing(config, mask, q.shape[2])
        return found
    is_marked = packing.position_ids is not None or cu_seq_lens_q is not None
    refuse_offsets(mask.told, bias is not None, is_marked)
    if attention_mask is None and not is_marked:
        refuse_mixing(config, None, q.shape[2])

    pattern, length = mask.pattern, q.shape[2]
    window = {"window": (pattern.left, pattern.right)}
    if mask.is_plain and cu_seq_lens_q is None and (packing.position_ids is None or length == 1):
        return _on_dense(q, k, v, None, bias, output_attentions, options | window)

    if length == 1 and mask.pairs is not None and cu_seq_lens_q is None and not output_attentions:
        runs = mask.once(
            lambda: decoding.runs_of(mask.pairs[:, 0, 0].to(q.device), k.shape[1]),
            ("runs", k.shape[1], q.device),
        )
        return decoding.attend_to_runs(q, k, v, runs, bias, options), None

    is_decoder = pattern.right == 0 if pattern.is_known else getattr(module, "is_causal", False)
    is_self = is_decoder or (length == k.shape[2] and attends_to_itself(module))
    keeps_queries = padded_queries or not is_self or (not is_decoder and may_read_padding(module))
    role = layouts.Role(is_self, bias is not None, not keeps_queries)
    settings = length, *role, q.device
    layout = mask.once(
        lambda: layouts.layout_of(mask, length, role, packing, q.device), settings, *packing
    )
    options |= window
    table = None if pattern.is_known else mask.pairs.to(q.device)
    if layout.is_whole:
        return _on_dense(q, k, v, table, bias, output_attentions, options)
    has_pairs = bias is not None or table is not None
    if output_attentions or (has_pairs and torch.compiler.is_compiling()):
        # The weights are dense anyway, and a graph cannot count the pairs of ragged items.
        table, options["window"] = layouts.visible(mask, layout), None
        return _on_dense(q, k, v, table, bias, output_attentions, options)

    queries = ragged.from_lengths(layout.queries.gather(q), layout.queries.lengths)
    keys = ragged.from_lengths(layout.keys.gather(k), layout.keys.lengths)
    values = keys.with_values(layout.keys.gather(v))
    if layout.shown is not None:
        options["mask"] = decoding.by_key(keys, layout.shown[:, None])
    if has_pairs:
        pairs = mask.once(lambda: layouts.pairs_of(layout), ("pairs", *settings), *packing)
        for name, a in (("mask", table), ("bias", bias)):
            if a is not None:
                options[name] = _by_pair(a, pairs, layout)
    return layout.queries.scatter(ragged.attention(queries, keys, values, **options).values), None


def _packing(mask: Any, position_ids: Any, of_queries: Any, of_keys: Any) -> Packing:
    if (of_queries is None) != (of_keys is None) or (
        of_queries is not None and of_queries.shape != of_keys.shape
    ):
        raise ValueError("pass both cu_seq_lens_q and cu_seq_lens_k, for as many documents each")
    if not isinstance(mask, Mask) or mask.real is not None:
        return Packing(None, of_queries, of_keys)
    positions = as_positions(position_ids) if mask.asks_layers else mask.told.positions
    return Packing(positions, of_queries, of_keys)


def _implied_mask(q: Any, k: Any, is_causal: bool, window: int | None) -> Mask:
    """For a layer that was given none."""
    left = None if window is None else window - 1
    pattern = Pattern(left=left, right=0 if is_causal else left)
    shape = q.shape[0], 1, q.shape[2], k.shape[2]
    return Mask(shape, q.dtype, q.device, pattern, None, shape[3] - shape[2], 0, None)


def _fits(mask: Mask, q: Any, k: Any) -> bool:
    """A model may count on broadcasting. Only a mask of keys alone serves any number of queries."""
    pattern, (batch, _, length, width) = mask.pattern, mask.shape
    is_of_keys = pattern.is_known and pattern.right is None and pattern.documents is None
    return (batch, width) == (k.shape[0], k.shape[2]) and (length == q.shape[2] or is_of_keys)


def _with_tensor(
    q: Any, k: Any, v: Any, mask: Any, bias: Any, packing: Packing, weights: bool | None,
    options: dict[str, Any],
) -> tuple[Any, Any]:  # fmt: skip
    """A mask of the caller's or the model's own making: bools, or numbers to add to the scores."""
    if not isinstance(mask, torch.Tensor) or not (mask.is_floating_point() or mask.ndim == 4):
        raise TypeError(
            "ragged attention takes a model's 2-D attention_mask, or a 4-D tensor of bools or of "
            f'floats, but a layer got this {type(mask).__name__}; use attn_implementation="eager"'
        )
    if packing.cu_seq_lens_q is not None:
        raise ValueError(
            "a 4-D mask cannot be combined with cu_seq_lens_q; put the documents into the mask"
        )
    if mask.is_floating_point():
        mask, bias = None, mask if bias is None else mask + bias
    return _on_dense(q, k, v, mask, bias, weights, options)


def _on_dense(
    q: Any, k: Any, v: Any, mask: Any, bias: Any, weights: bool | None, options: dict[str, Any]
) -> tuple[Any, Any]:
    if q.shape[2] == 1 and k.is_contiguous() and not weights:
        return decoding.attend_to_all(q, k, v, mask, bias, options), None
    q, k, v = [a.transpose(1, 2) for a in (q, k, v)]
    found = ragged.attention(q, k, v, mask=mask, bias=bias, return_weights=bool(weights), **options)
    return found if weights else (found, None)


def _by_pair(a: Any, pairs: tuple[Any, Any, Any], layout: layouts.Layout) -> Any:
    """What broadcasts to `(B, H, Lq, Lk)`, as `(items, H, Lq*, Lk*)`."""
    a = a[(None,) * (4 - a.ndim)].movedim(1, 3)
    index = [at if size > 1 else at * 0 for at, size in zip(pairs, a.shape[:3], strict=True)]
    rows = ragged.from_lengths(a[tuple(index)], (layout.queries.lengths, layout.keys.lengths))
    return ragged.moveaxis(rows, 3, 1)
