"""A fine-tuning step of a stock model, on ragged attention and on SDPA."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import ragged
from benchmarks.harness import OURS, Contender, Entries, Race, Work, lognormal_lengths

MODEL = "HuggingFaceTB/SmolLM2-135M"
_TOKENS = 4096
_MEAN_LENGTH = 400  # An instruction with its answer.
_BATCH_TOKENS = 1024  # The most in a batch, packed or padded, as the guide advises for the CPU.


def finetuning_race(layers: int | None) -> Race:
    """Forward, backward and AdamW. Its rate is 0, so that all contenders have the same weights."""
    import torch
    import transformers

    ragged.interop.transformers.register()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    depth = {} if layers is None else {"num_hidden_layers": layers}
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, **depth)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0, fused=True)
    ends = np.cumsum(lognormal_lengths(_TOKENS, _MEAN_LENGTH))
    ids = torch.from_numpy(np.random.default_rng(0).integers(model.config.vocab_size, size=_TOKENS))
    documents = ids.tensor_split(ends[ends < _TOKENS].tolist())

    def contender(attention: str, collate: Callable[[Any], list[dict[str, Any]]]) -> Contender:
        # The first call only warms up and is compared with ours, so the texts' beginnings serve.
        beginnings = [a[: len(a) // 16 + 1] for a in documents]
        turns = itertools.chain([collate(beginnings)], itertools.repeat(collate(documents)))

        def step() -> Any:
            model.set_attn_implementation(attention)
            optimizer.zero_grad()
            for batch in next(turns):
                # With a cache, SDPA would let the documents of a packed batch see each other.
                result = model(
                    **batch, use_cache=False, num_items_in_batch=_TOKENS - len(documents)
                )
                result.loss.backward()
                del result
            optimizer.step()
            return model.model.layers[0].self_attn.q_proj.weight.grad.numpy()

        return Contender(step)

    entries: Entries = {
        OURS: lambda: contender("ragged", _packed),
        "SDPA, packed": lambda: contender("sdpa", _packed),
        "SDPA, padded by length": lambda: contender("sdpa", _padded),
        "SDPA, one text at a time": lambda: contender("sdpa", _alone),
    }
    config = model.config
    pairs = sum(len(a) * (len(a) + 1) // 2 for a in documents)
    scores = 12 * pairs * config.hidden_size * config.num_hidden_layers
    title = (
        f"a fine-tuning step of SmolLM2-135M, {_TOKENS:,} tokens in {len(documents)} texts, "
        f"in batches of up to {_BATCH_TOKENS:,}"
    )
    return Race(
        title if layers is None else f"{title}, {layers} layers",
        entries,
        tolerance=1e-3,
        work=Work(0, flops=6 * _TOKENS * model.num_parameters() + scores),
        rounds=1,
    )


def _alone(documents: Any) -> list[dict[str, Any]]:
    return [{"input_ids": a[None], "labels": a[None]} for a in documents]


def _grouped(documents: Any, tokens: Callable[[list[Any]], int]) -> list[list[Any]]:
    """Each text joins the last batch, unless that would then take too many `tokens`."""
    batches: list[list[Any]] = []
    for document in documents:
        if not batches or tokens([*batches[-1], document]) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(document)
    return batches


def _packed(documents: Any) -> list[dict[str, Any]]:
    """Rows of whole texts, whose gradients add up."""
    import transformers

    rows = _grouped(documents, lambda row: sum(map(len, row)))
    collate = transformers.DataCollatorWithFlattening()
    return [collate([{"input_ids": a} for a in row]) for row in rows]


def _padded(documents: Any) -> list[dict[str, Any]]:
    """Sorted batches whose gradients add up."""
    import torch

    batches = []
    for rows in _grouped(sorted(documents, key=len), lambda rows: len(rows) * len(rows[-1])):
        labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        batches.append(
            {"input_ids": labels.clamp(0), "attention_mask": labels >= 0, "labels": labels}
        )
    return batches
