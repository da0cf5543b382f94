"""Continuous batching: requests join the batch when there is room, and leave it when they end."""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import ragged
from examples.llama import Llama


class Request(NamedTuple):
    prompt: Sequence[int]
    max_tokens: int


class Sampling(NamedTuple):
    temperature: float = 0.0  # At 0 the likeliest token is taken.
    top_p: float = 1.0
    seed: int = 0


def generate(
    model: Llama, requests: Sequence[Request], sampling: Sampling, stop_tokens: Collection[int], *,
    batch_size: int = 32, step_tokens: int = 512,
) -> Iterator[tuple[int, int, bool]]:  # fmt: skip
    """Yields a request's number, its next token, and whether that is its last.

    A step takes at most `step_tokens`. So a long prompt goes in over several steps, beside the
    single tokens of the answers that are under way.
    """
    if not all(len(request.prompt) and request.max_tokens > 0 for request in requests):
        raise ValueError("each request needs a prompt, and room for a token")
    cache, waiting = ragged.KVCache(), collections.deque(range(len(requests)))
    unread: dict[int, Sequence[int]] = {}  # For each running request, what the model has not seen.
    left = [request.max_tokens for request in requests]
    # Each has its own random numbers, so that its answer does not depend on the batch.
    rngs = [np.random.default_rng([sampling.seed, number]) for number in waiting]
    while waiting or unread:
        while waiting and len(unread) < batch_size:
            number = waiting.popleft()
            unread[number] = requests[number].prompt
        step, room = {}, step_tokens
        for number, tokens in unread.items():
            if room:
                step[number], unread[number] = tokens[:room], tokens[room:]
                room -= len(step[number])
        logits = model(cache, list(step), ragged.array(list(step.values())))
        # Only the last request of a step can have some of its prompt left.
        if not (ready := [number for number in step if len(unread[number]) == 0]):
            continue
        chosen = sample(logits[: len(ready)], sampling, [rngs[n].random() for n in ready])
        for number, token in zip(ready, chosen, strict=True):
            unread[number], left[number] = [token], left[number] - 1
            if is_last := token in stop_tokens or not left[number]:
                del unread[number]
                cache.free(number)
            yield number, token, is_last


def sample(logits: Any, sampling: Sampling, draws: Sequence[float]) -> Any:
    """A token for each row, as a list, from the likeliest that together have a chance of `top_p`.

    `draws` has a number in [0, 1) for each row. Only the tokens leave the device.
    """
    if sampling.temperature == 0:
        return ragged.argmax(logits, axis=1).tolist()
    logits = ragged.asarray(logits - ragged.max(logits, axis=1, keepdims=True), np.float64)
    chances = ragged.softmax(logits / sampling.temperature, axis=1)
    ranked = ragged.sort(chances, axis=1, descending=True)
    is_needed = ragged.cumsum(ranked, axis=1) - ranked < sampling.top_p
    least = ragged.min(ragged.where(is_needed, ranked, 1), axis=1, keepdims=True)
    totals = ragged.cumsum(ragged.where(chances >= least, chances, 0), axis=1)
    points = ragged.asarray(draws)[:, None] * totals[:, -1:]
    return ragged.argmax((totals >= points) & (chances >= least), axis=1).tolist()
