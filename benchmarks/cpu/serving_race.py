"""`make generate`'s model beside `transformers`: greedy answers to requests of unequal lengths."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Contender, Entries, Race
from examples import batching, checkpoint, llama, paragraphs
from examples.batching import Request

_REQUESTS, _PROMPTS, _ANSWERS = 32, (16, 1024), (8, 128)
# With its own defaults, `generate_batch` takes most of the memory, and scores 8,192 queries at once
# against the keys of all requests.
_PADDED_BATCH, _BATCH_TOKENS, _PAGE_SIZE = 8, 1024, 256


def serving_race(layers: int | None = None) -> Race:
    """With `layers`, all sides run only the model's first so many."""
    from tokenizers import Tokenizer

    name = llama.DEFAULT_MODEL
    config = llama.load_config(name)
    config["num_hidden_layers"] = layers = layers or config["num_hidden_layers"]
    model = llama.load(name, config)
    tokenizer = checkpoint.read(name, "tokenizer.json", lambda p: Tokenizer.from_file(str(p)))
    text = tokenizer.encode("\n\n".join(paragraphs.python_manual().paragraphs[:1000])).ids
    rng = np.random.default_rng(0)
    prompts = rng.permutation(np.geomspace(*_PROMPTS, _REQUESTS).round().astype(int)).tolist()
    answers = rng.permutation(np.linspace(*_ANSWERS, _REQUESTS).round().astype(int)).tolist()
    requests = [
        Request(text[end - length : end], count)
        for length, end, count in zip(prompts, np.cumsum(prompts), answers, strict=True)
    ]

    def contender(serve: Callable[[Sequence[Request]], Any]) -> Contender:
        # The first call only warms up and is compared with ours, so shortened requests serve.
        short = [Request(prompt[: len(prompt) // 8], _ANSWERS[0]) for prompt, _ in requests]
        turns = itertools.chain([short], itertools.repeat(requests))

        def call() -> Any:
            answers = serve(turn := next(turns))
            assert list(map(len, answers)) == [request.max_tokens for request in turn]
            return answers

        return Contender(call)

    def ours(requests: Sequence[Request]) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in requests]
        for number, token, _ in batching.generate(model, requests, batching.Sampling(), []):
            found[number].append(token)
        return found

    peer = partial(_stock_model, str(checkpoint.locate(name, "config.json").parent), layers)
    entries: Entries = {
        OURS: lambda: contender(ours),
        "generate_batch": lambda: contender(partial(_continuous, peer())),
        "padded generate, sorted": lambda: contender(partial(_padded, peer())),
    }
    title = (
        f"serving {_REQUESTS} requests on {layers} layers of SmolLM2-135M "
        f"({sum(prompts):,} tokens in, {sum(answers):,} out)"
    )
    return Race(title, entries, tolerance=0, rounds=1)


def _stock_model(folder: str, layers: int) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="sdpa", dtype=torch.float32, num_hidden_layers=layers
    )
    model.generation_config.update(do_sample=False, eos_token_id=None)
    return model.eval()


def _padded(model: Any, requests: Sequence[Request]) -> list[list[int]]:
    """Batches of prompts of like lengths, each of which runs until its longest answer ends."""
    import torch

    order = sorted(range(len(requests)), key=lambda number: len(requests[number].prompt))
    found: list[list[int]] = [[] for _ in requests]
    for start in range(0, len(order), _PADDED_BATCH):
        numbers = order[start : start + _PADDED_BATCH]
        prompts = [torch.tensor(requests[number].prompt) for number in numbers]
        ids = torch.nn.utils.rnn.pad_sequence(prompts, True, -1, padding_side="left")
        most = max(requests[number].max_tokens for number in numbers)
        with torch.inference_mode():
            rows = model.generate(ids.clamp(0), attention_mask=ids >= 0, max_new_tokens=most)
        for number, row in zip(numbers, rows[:, ids.shape[1] :].tolist(), strict=True):
            found[number] = row[: requests[number].max_tokens]
    return found


def _continuous(model: Any, requests: Sequence[Request]) -> list[list[int]]:
    """The engine of `generate_batch`, whose own signature has one answer length for all."""
    import transformers

    pages = sum((len(prompt) + count) // _PAGE_SIZE + 1 for prompt, count in requests)
    settings = transformers.ContinuousBatchingConfig(
        page_size=_PAGE_SIZE, num_blocks=2 * pages, max_batch_tokens=_BATCH_TOKENS
    )
    found: dict[int, list[int]] = {}
    with model.continuous_batching_context_manager(continuous_batching_config=settings) as manager:
        for number, (prompt, count) in enumerate(requests):
            manager.add_request(list(prompt), str(number), count, eos_token_id=-1)
        while len(found) < len(requests):
            result = manager.get_result(timeout=1)
            if result is None and not manager.is_running():
                raise RuntimeError("its thread has stopped")
            if result is not None and result.is_finished():
                found[int(result.request_id)] = result.generated_tokens
    return [found[number] for number in range(len(requests))]
