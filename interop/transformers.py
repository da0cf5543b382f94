"""Ragged attention in the stock models of Hugging Face's `transformers`."""

__all__ = ["register"]


def register(name: str = "ragged", *, padded_queries: bool = False) -> None:
    """Make `attn_implementation="ragged"` a choice for any model of `transformers`.

    The model takes the inputs that it always did, padded or packed. Its attention then runs on the
    real tokens alone.

    Parameters
    ----------
    name
        The value of `attn_implementation` that chooses it.
    padded_queries
        Also attend from the padding, so that hidden states there are those of eager attention. Set
        it if you read them, as ColBERT's query expansion and diffusion models do.

    Examples
    --------
    >>> import transformers
    >>> ragged.interop.transformers.register()
    >>> config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=32)
    >>> model = transformers.AutoModel.from_config(config, attn_implementation="ragged")
    """
    from functools import partial

    from transformers import AttentionInterface, AttentionMaskInterface

    from ragged.interop._transformers.attention import attend
    from ragged.interop._transformers.masks import make_mask

    AttentionInterface.register(name, partial(attend, padded_queries))
    AttentionMaskInterface.register(name, make_mask)
