"""The demo's model beside `transformers`, from token ids to unit vectors, on the same batches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from examples import batches, checkpoint, minilm, paragraphs
from ragged import RaggedArray

_BATCH_SIZE = 32


def demo_race(model: str, batch_count: int, by_length: bool) -> Race:
    config, weights, tokenizer = checkpoint.load(model)
    texts = paragraphs.python_manual().paragraphs
    rng = np.random.default_rng(0)
    ids = ragged.array([text.ids for text in tokenizer.encode_batch(list(texts))])
    order = np.argsort(ids.lengths, kind="stable") if by_length else rng.permutation(len(ids))
    parts = batches.split(ids[order], _BATCH_SIZE)
    # The whole corpus is sorted, so that the peer pads as little as it ever would.
    places = (
        np.linspace(0, len(parts), 2 * batch_count + 1)[1::2] if by_length else range(len(parts))
    )
    parts = [parts[int(place)] for place in places[:batch_count]]
    embed = partial(minilm.embed, minilm.Bert(config, weights))
    folder = str(checkpoint.locate(model, "config.json").parent)
    entries: Entries = {
        OURS: lambda: Contender(lambda: list(batches.map_batches(embed, parts)), np.concatenate),
        "transformers": partial(_transformers, folder, parts, 1),
    }
    # The peer may share out the work as the demo does, too.
    if (workers := min(ragged.get_num_threads(), len(parts))) > 1:
        entries["transformers, a batch per thread"] = partial(_transformers, folder, parts, workers)
    tokens = sum(part.size for part in parts)
    padding = sum(len(part) * part.max_length for part in parts) / tokens
    title = (
        f"the demo, {len(parts)} {'sorted' if by_length else 'shuffled'} batches of {_BATCH_SIZE}"
    )
    multiplied = sum(a.size for name, a in weights.items() if "layer." in name and a.ndim == 2)
    pairs = sum(int((part.lengths**2).sum()) for part in parts)
    scores = 4 * pairs * config["hidden_size"] * config["num_hidden_layers"]
    work = Work(0, flops=2 * tokens * multiplied + scores)
    return Race(f"{title} ({tokens:,} tokens, {padding:.2f}x if padded)", entries, work=work)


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
