"""The demo's model beside its peers, from token ids to unit vectors, on the same texts."""

from functools import partial

import numpy as np

import ragged
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from benchmarks.peers.model_peers import in_onnx_runtime, in_transformers
from examples import batches, checkpoint, minilm, paragraphs

_BATCH_SIZE, _PEER_BATCH_SIZES = 32, (1, 8, 32)


def demo_race(model: str, batch_count: int, by_length: bool, in_int8: bool) -> Race:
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
        OURS: lambda: Contender(lambda: list(batches.map_batches(embed, parts)), np.concatenate)
    }
    for size in _PEER_BATCH_SIZES if by_length else [_BATCH_SIZE]:
        smaller = [batch for part in parts for batch in batches.split(part, size)]
        entries[f"transformers, batches of {size}"] = partial(in_transformers, folder, smaller, 1)
        # The peer may share out the work as the demo does, too.
        if (workers := min(ragged.get_num_threads(), len(smaller))) > 1:
            shared_out = partial(in_transformers, folder, smaller, workers)
            entries[f"transformers, a batch of {size} per thread"] = shared_out
        if model == checkpoint.DEFAULT_MODEL:
            name = f"ONNX Runtime{' in int8' * in_int8}, batches of {size}"
            entries[name] = partial(in_onnx_runtime, smaller, in_int8)
    tokens = sum(part.size for part in parts)
    padding = sum(len(part) * part.max_length for part in parts) / tokens
    title = (
        f"the demo, {len(parts)} {'sorted' if by_length else 'shuffled'} batches of {_BATCH_SIZE}"
    )
    multiplied = sum(a.size for name, a in weights.items() if "layer." in name and a.ndim == 2)
    pairs = sum(int((part.lengths**2).sum()) for part in parts)
    scores = 4 * pairs * config["hidden_size"] * config["num_hidden_layers"]
    work = Work(0, flops=2 * tokens * multiplied + scores)
    title += f" ({tokens:,} tokens, {padding:.2f}x if padded){', against int8' * in_int8}"
    return Race(title, entries, 0.25 if in_int8 else 1e-4, work)
