"""The demo's model beside `transformers`, from token ids to unit vectors, on the same batches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.harness import OURS, Contender, Entries, Race
from examples import batches, checkpoint, minilm, paragraphs
from ragged import RaggedArray

_BATCH_SIZE = 32


def demo_race(model: str, batch_count: int) -> Race:
    config, weights, tokenizer = checkpoint.load(model)
    texts = paragraphs.python_manual().paragraphs
    chosen = np.random.default_rng(0).permutation(len(texts))[: batch_count * _BATCH_SIZE]
    ids = ragged.array([text.ids for text in tokenizer.encode_batch([texts[i] for i in chosen])])
    parts = batches.split(ids, _BATCH_SIZE)
    embed = partial(minilm.embed, minilm.Bert(config, weights))
    folder = str(checkpoint.locate(model, "config.json").parent)
    entries: Entries = {
        OURS: lambda: Contender(lambda: list(batches.map_batches(embed, parts)), np.concatenate),
        "transformers": partial(_transformers, folder, parts, 1),
    }
    # The peer may share out the work as the demo does, too.
    if (workers := min(ragged.get_num_threads(), len(parts))) > 1:
        entries["transformers, a batch per thread"] = partial(_transformers, folder, parts, workers)
    padding = sum(len(part) * part.max_length for part in parts) / ids.size
    title = f"the demo, {len(parts)} shuffled batches of {_BATCH_SIZE}"
    return Race(f"{title} ({ids.size:,} tokens, {padding:.1f}x if padded)", entries)


def _transformers(folder: str, parts: Sequence[RaggedArray], workers: int) -> Contender:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    bert = transformers.BertModel.from_pretrained(
        folder, add_pooling_layer=False, attn_implementation="sdpa", dtype=torch.float32
    ).eval()
    padded = [[torch.from_numpy(a) for a in (p.to_padded(), p.padding_mask())] for p in parts]
    threads = torch.get_num_threads()

    def embed(batch: Sequence[Any]) -> Any:
        ids, mask = batch
        with torch.inference_mode():
            tokens = bert(input_ids=ids, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((mask[:, None].float() @ tokens)[:, 0])

    def call() -> list[Any]:
        if workers == 1:
            return list(map(embed, padded))
        try:
            share_threads = partial(torch.set_num_threads, threads // workers)
            with ThreadPoolExecutor(workers, initializer=share_threads) as pool:
                return list(pool.map(embed, padded))
        finally:
            torch.set_num_threads(threads)

    return Contender(call, torch.cat)
