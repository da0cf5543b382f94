"""What a layer asks for: its keywords, and what its module says of it."""

import inspect
import sys
from typing import Any

import torch
from transformers import PreTrainedModel

# Models hand their own keywords, and their callers', on to attention. These change no score.
_HARMLESS = frozenset(
    """
    cache_position deterministic labels logits_to_keep max_length_k max_length_q num_items_in_batch
    return_dict seq_idx shift_labels token_type_ids use_cache
    """.split()  # noqa: SIM905
)
# A `forward` with no other parameters has no second sequence to attend to.
_OF_ONE_SEQUENCE = frozenset(
    """
    self hidden_states attention_mask cache kwargs output_attentions position_bias
    position_embeddings position_ids
    """.split()  # noqa: SIM905
)


def refuse_unknown(module: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if not (value is None or name in _HARMLESS or name.startswith("output_")):
            raise ValueError(
                f"{type(module).__name__} passes {name}= to its attention. Ragged attention does "
                "not know that option, which may change the scores; leave it out if it is yours, "
                'or use attn_implementation="sdpa" or "eager"'
            )


def per_head(sinks: Any, heads: int) -> Any:
    if sinks is not None and sinks.numel() != heads:
        raise ValueError(
            f"ragged attention takes one sink for each head, not {tuple(sinks.shape)}; use "
            'attn_implementation="eager"'
        )
    return None if sinks is None else sinks.flatten()


def attends_to_itself(module: Any) -> bool:
    """Whether its keys surely come from the tokens that its queries do.

    A mask cannot say so: that of cross-attention looks the same when the two lengths are equal.
    """
    if _has_one_sequence(type(module)):
        return True
    # T5 and BART use one class for both kinds, and tell it which stack it is in.
    is_paired = getattr(getattr(module, "config", None), "is_encoder_decoder", False)
    return (is_paired or _is_t5(module)) and not getattr(module, "is_decoder", True)


def may_read_padding(module: Any) -> bool:
    """Whether an encoder's results may depend on its hidden states in the padding.

    Flash attention leaves zeros there as we do, so a model that allows it should not. Yet SigLIP
    pools its last position. Only its position bias keeps T5 from allowing flash attention.
    """
    if type(module).__name__.startswith("Siglip"):
        return True
    return not (_is_t5(module) or _allows_flash_attention(type(module)))


def _is_t5(module: Any) -> bool:
    return hasattr(module, "has_relative_attention_bias")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _allows_flash_attention(kind: Any) -> bool:
    """A layer does not know its model, so all models in the file of its class must."""
    models: list[Any] = [
        each
        for each in vars(sys.modules[kind.__module__]).values()
        if isinstance(each, type) and issubclass(each, PreTrainedModel)
    ]
    flags = [model._supports_flash_attn for model in models if model.__module__ == kind.__module__]
    return bool(flags) and all(flags)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_one_sequence(kind: Any) -> bool:
    return set(inspect.signature(kind.forward).parameters) <= _OF_ONE_SEQUENCE
