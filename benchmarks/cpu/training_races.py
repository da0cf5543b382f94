"""The rows of the CPU benchmark that go forward and backward."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import ragged
from benchmarks.cpu.cpu_races import SENTENCES, Row, attention_work
from benchmarks.harness import OURS, Contender, Entries, Race, Work
from benchmarks.peers import torch_peers
from ragged import RaggedArray

_STEPS, _RATE = 6, 1e-3


def attention_both_ways(qkv: Sequence[Any], grad: RaggedArray, causal: bool) -> Contender:
    """Through the tape, as users would."""
    attend = partial(ragged.attention, causal=causal)
    return Contender(
        lambda: ragged.vjp(attend, *qkv)[1](grad), lambda found: ragged.stack(found, 2).values
    )


def _attention(causal: bool) -> Race:
    *qkv, grad = map(SENTENCES.random, range(4))
    entries: Entries = {
        OURS: partial(attention_both_ways, qkv, grad, causal),
        "SDPA per item": partial(torch_peers.sdpa_loop_both_ways, qkv, grad, causal),
    }
    title = f"{'causal ' * causal}attention, forward and backward, {SENTENCES.title}"
    return Race(title, entries, work=attention_work(grad, causal, backward=True))


def _training_steps() -> Race:
    """Each call takes the same steps, on from where the last left the weights."""
    from examples import language_model, paragraphs, training
    from examples.batches import split

    config, texts = (
        language_model.Config(),
        training.tokenize(paragraphs.python_manual().paragraphs),
    )
    stream = training.shuffled_batches(texts, training.BATCH_SIZE, seed=0)
    batches = list(itertools.islice(stream, _STEPS))

    def steps(trainer: Any, inputs: Sequence[Any]) -> Contender:
        return Contender(lambda: [trainer.step(batch, _RATE) for batch in inputs], np.array)

    def ours() -> Contender:
        return steps(training.Trainer(language_model.initial_weights(config, 0), config), batches)

    def padded(size: int) -> Contender:
        """Each batch is sorted by length, and padded in groups of this size."""
        from benchmarks.peers import padded_language_model as peer

        trainer = peer.Trainer(language_model.initial_weights(config, 0), config)
        in_order = (batch[np.argsort(batch.lengths)] for batch in batches)
        return steps(trainer, [[peer.pad(a, config) for a in split(b, size)] for b in in_order])

    tokens = sum(batch.size for batch in batches)
    padding = sum(len(batch) * batch.max_length for batch in batches) / tokens
    weights = language_model.initial_weights(config, 0)
    in_layers = [a for layer in weights["layers"] for a in layer.values() if a.ndim == 2]
    multiplied = sum(a.size for a in [*in_layers, weights["head"]])
    sizes = 1, 2, 4, training.BATCH_SIZE
    title = f"the example's training, {_STEPS} shuffled batches of {training.BATCH_SIZE}"
    return Race(
        f"{title} ({tokens:,} tokens, {padding:.1f}x if padded)",
        {OURS: ours}
        | {f"torch, padded in sorted groups of {n}": partial(padded, n) for n in sizes},
        work=Work(0, flops=6 * tokens * multiplied),
    )


ROWS = {
    "attention-backward": Row(partial(_attention, causal=False), 1.5),
    "attention-backward-causal": Row(partial(_attention, causal=True), 2.2),
    "training": Row(_training_steps, 2),
}
