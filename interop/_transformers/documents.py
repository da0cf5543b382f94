"""Where the documents of a packed batch start, from the keywords of a model and its layers."""

from typing import Any, NamedTuple

import torch

from ragged.interop._transformers import internals

_ATTENTION = frozenset(
    {"full_attention", "sliding_attention", "chunked_attention", "indexed_attention"}
)
_RECURRENT = (
    "the batch is packed, but this model has layers other than attention, which may mix the "
    "documents; pad the batch"
)
_NO_POSITIONS = (
    "the batch is packed, but this model takes no position_ids, and would count positions on "
    "across the documents; pad the batch"
)
_DROPPED = (
    "the batch is packed, but this model's head drops position_ids, and it would count positions "
    "on across the documents; pad the batch"
)
OWN_MASK = (
    "the batch is packed, but this model makes a mask of its own, which would mix the documents; "
    "pad the batch"
)
_NO_OFFSETS = (
    "the batch is packed, but nothing tells this model's attention where the documents start; pass "
    "position_ids and no attention_mask, or pad the batch"
)
_UNCLEAR = (
    "position_ids return to their lowest value, as in a packed batch, but also repeat or fall "
    "elsewhere; pass an attention_mask if each row is one sequence, or else cu_seq_lens_q and "
    "cu_seq_lens_k"
)
_PACKED_PAIRS = (
    "cross-attention cannot tell which source belongs to which target in this packed batch. Pad "
    "it. Or, for a model with relative positions such as T5, pass the targets' offsets as "
    "cu_seq_lens_q and the sources' as cu_seq_lens_k"
)


class Packing(NamedTuple):
    """A layer's keywords. The offsets count the tokens of all rows, as in flash-attention."""

    position_ids: Any
    cu_seq_lens_q: Any
    cu_seq_lens_k: Any


def require(holds: Any, message: str) -> None:
    if torch.compiler.is_compiling():
        internals.assert_in_graph(holds, message)
    elif not holds:
        raise ValueError(message)


class Told(NamedTuple):
    """What the running model was told of documents."""

    positions: Any = None  # If there is one for each query.
    refusal: str | None = None  # Why it could not keep documents apart.
    has_offsets: bool = False  # Whether a collator's other keywords show them.


def of_model(config: Any, call: internals.Call | None, length: int) -> Told:
    """For a pass over `length` tokens in each row."""
    is_hybrid = any(kind not in _ATTENTION for kind in getattr(config, "layer_types", None) or ())
    refusal = _RECURRENT if is_hybrid else None
    if call is None:
        return Told(refusal=refusal)
    has_offsets = _has_offsets(call)
    if is_hybrid and has_offsets:  # Some such layers follow them, and others silently do not.
        raise ValueError(_RECURRENT)
    positions = call.arguments.get("position_ids")
    if positions is None and call.of_heads.get("position_ids") is not None:
        positions, refusal = call.of_heads["position_ids"], _DROPPED
    elif positions is not None and "position_ids" not in call.names:
        refusal = refusal or _NO_POSITIONS
    if isinstance(positions, torch.Tensor) and positions.ndim == 3 and positions.shape[0] == 4:
        positions = positions[0]  # The text's, which precede the three of multimodal rotary.
    positions = as_positions(positions)
    fits = positions is not None and positions.shape[1] == length
    return Told(positions if fits else None, refusal, has_offsets)


def _has_offsets(call: internals.Call) -> bool:
    if "input_ids" not in call.names:  # A vision tower is handed the text's keywords too.
        return False
    given = {**call.of_heads, **call.arguments}
    offsets = given.get("cu_seq_lens_q")
    return given.get("seq_idx") is not None if offsets is None else len(offsets) > 2


def as_positions(a: Any) -> Any:
    """More axes than two are an image's rows and columns, which say nothing of documents."""
    return torch.atleast_2d(a) if isinstance(a, torch.Tensor) and a.ndim <= 2 else None


def refuse_offsets(told: Told, is_relative: bool, are_known: bool) -> None:
    """`are_known` says whether the attention can tell where the documents start."""
    if told.has_offsets and told.refusal is not None and not is_excused(told, is_relative):
        raise ValueError(told.refusal)
    if told.has_offsets and not are_known:
        raise ValueError(_NO_OFFSETS)


def is_excused(told: Told, is_relative: bool) -> bool:
    return is_relative and told.refusal == _NO_POSITIONS  # T5 needs none.


def refuse_mixing(config: Any, mask: Any, length: int) -> None:
    """For a layer that got a tensor as its mask, or None. The model's caller may pass any mask.

    This only ever refuses, so a checkpoint, which is recomputed with no model on the stack, gives
    the same result both times.
    """
    if length == 1 or (call := internals.model_call(config)) is None:
        return
    given = call.arguments.get("attention_mask")
    if given is not None and (call.is_exact or getattr(given, "ndim", None) != 2):
        return
    positions, refusal, has_offsets = of_model(config, call, length)
    if has_offsets:
        raise ValueError(refusal or OWN_MASK)
    if positions is None or (mask is not None and mask.shape[-1] < length):
        return
    if mask is None:
        return refuse_packed(positions, refusal or OWN_MASK)
    shown = mask[(None,) * (4 - mask.ndim)][..., :length]
    shown = (shown > -1e4 if shown.is_floating_point() else shown).any(1)
    positions = positions.to(mask.device)
    numbers = first_tokens(positions).cumsum(1)
    is_mixed = shown & shown.any(1)[:, :, None] & (numbers[:, :, None] != numbers[:, None, :])
    is_packed = _restarts(positions).any(1) & is_mixed.flatten(1).any(1)
    require(~is_packed.any(), refusal or OWN_MASK)


def first_tokens(positions: Any) -> Any:
    return positions == positions.amin(1, keepdim=True)  # Not 0, since RoBERTa's start at 2.


def _restarts(positions: Any) -> Any:
    is_first = first_tokens(positions)
    return is_first[:, 1:] & ~is_first[:, :-1]


def refuse_packed(positions: Any, message: str) -> None:
    require(~_restarts(positions).any(), message)


def starts_of(positions: Any) -> Any:
    """Each document's first token. Within a document, positions must rise."""
    is_first = first_tokens(positions)
    is_odd = (positions.diff(dim=1) <= 0) & ~is_first[:, 1:]
    require(~(is_odd.any(1) & is_first[:, 1:].any(1)).any(), _UNCLEAR)
    return is_first


def own_starts(packing: Packing, shape: tuple[int, int], is_causal: bool, is_relative: bool) -> Any:
    """For self-attention, `(B, Lq)` bools that mark each document's first token, or None."""
    positions, of_queries, of_keys = packing
    if of_queries is not None:
        if not is_relative and of_queries is not of_keys:
            require(
                (of_queries == of_keys).all(),
                "in self-attention cu_seq_lens_q and cu_seq_lens_k must be equal",
            )
        # An encoder-decoder hands both to every layer: the targets', and the sources'.
        return changes(_numbered(of_queries if is_causal else of_keys, shape))
    if positions is None or positions.shape not in (shape, (1, shape[1])):
        return None
    return starts_of(positions).expand(shape)


def paired(
    packing: Packing, queries: tuple[int, int], keys: tuple[int, int], is_relative: bool
) -> Any:
    """For cross-attention, the document of each query and of each key, or None."""
    positions, of_queries, of_keys = packing
    if of_queries is not None:
        if not is_relative:  # Such a model would count positions on across the documents.
            raise ValueError(_PACKED_PAIRS)
        return _numbered(of_queries, queries), _numbered(of_keys, keys)
    if positions is not None and positions.shape[1] in (queries[1], keys[1]):
        refuse_packed(positions, _PACKED_PAIRS)
    return None


def changes(numbers: Any) -> Any:
    """Where each run of equal numbers in a row starts."""
    return numbers.diff(dim=1, prepend=numbers[:, :1] - 1) != 0


def _numbered(offsets: Any, shape: tuple[int, int]) -> Any:
    tokens = torch.arange(shape[0] * shape[1], device=offsets.device)
    numbers = torch.bucketize(tokens, offsets[1:].long(), right=True)
    numbers = numbers.view(shape)
    is_whole = (offsets[0] == 0) & (offsets[-1] == tokens.shape[0])
    require(
        is_whole & (offsets.diff() >= 0).all() & (numbers[1:, 0] != numbers[:-1, -1]).all(),
        "cu_seq_lens_q and cu_seq_lens_k must rise from 0 to the number of tokens, and no document "
        "may span two rows",
    )
    return numbers
