"""Where the documents of a packed batch start, from the keywords of a model and its layers."""

from typing import Any, NamedTuple

import torch

from ragged.interop._transformers import internals

_ATTENTION = frozenset(
    {"full_attention", "sliding_attention", "chunked_attention", "indexed_attention"}
)
_RECURRENT = (
    "position_ids show a packed batch, but this model has layers other than attention, which would "
    "mix the documents; pad the batch, or if its kernels take them, have the collator return "
    "seq_idx and the keywords of flash attention"
)
NO_POSITIONS = (
    "position_ids show a packed batch, but this model takes none, and would count positions on "
    "across the documents; pad the batch"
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


def of_model(config: Any) -> tuple[Any, str | None]:
    """The positions that the running model got, and why it cannot take them packed, if so."""
    positions, keywords = internals.model_arguments()
    if keywords.get("position_ids") is not None:
        return as_positions(keywords["position_ids"]), NO_POSITIONS
    is_told = keywords.get("seq_idx") is not None or keywords.get("cu_seq_lens_q") is not None
    is_hybrid = any(kind not in _ATTENTION for kind in getattr(config, "layer_types", None) or ())
    return as_positions(positions), _RECURRENT if is_hybrid and not is_told else None


def as_positions(a: Any) -> Any:
    """More axes than two are an image's rows and columns, which say nothing of documents."""
    return a if isinstance(a, torch.Tensor) and a.ndim == 2 else None


def first_tokens(positions: Any) -> Any:
    return positions == positions.amin(1, keepdim=True)  # Not 0, since RoBERTa's start at 2.


def refuse_packed(positions: Any, message: str) -> None:
    is_first = first_tokens(positions)
    require(~(is_first[:, 1:] & ~is_first[:, :-1]).any(), message)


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
    return first_tokens(positions).expand(shape)


def paired(
    packing: Packing, queries: tuple[int, int], keys: tuple[int, int], is_relative: bool
) -> Any:
    """For cross-attention, the document of each query and of each key, or None."""
    positions, of_queries, of_keys = packing
    if of_queries is not None:
        if not is_relative:  # Such a model would count positions on across the documents.
            raise ValueError(_PACKED_PAIRS)
        return _numbered(of_queries, queries), _numbered(of_keys, keys)
    if positions is not None:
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
