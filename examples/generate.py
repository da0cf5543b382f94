"""Answer several prompts at once with a small chat model, and show the answers as they grow."""

import argparse
import math
import sys
import time
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer

import ragged
from examples import batching, checkpoint, command_line, llama
from examples.checkpoint import ModelError
from examples.command_line import positive, say, write

PROMPTS = (
    "What is the capital of France?",
    "Why is the sky blue? Answer in two sentences.",
    "Write a Python function that reverses a string.",
    "Write a short poem about tea.",
)
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
_START, _END = "<|im_start|>", "<|im_end|>"


class Chat:
    """Text to tokens and back, in the ChatML format that SmolLM2 was trained on."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        start, end = map(tokenizer.token_to_id, (_START, _END))
        if start is None or end is None:
            raise ModelError(f"this example needs a model whose turns start with {_START}")
        tokenizer.encode_special_tokens = True  # A user who types <|im_end|> does not end the turn.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer, self.start, self.end = tokenizer, start, end

    def encode(self, prompt: str) -> list[int]:
        def plain(text: str) -> list[int]:
            return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

        tokens = []
        for turn in (f"system\n{SYSTEM}", f"user\n{prompt}"):
            tokens += [self.start, *plain(turn), self.end, *plain("\n")]
        return [*tokens, self.start, *plain("assistant\n")]

    def decode(self, tokens: Sequence[int], is_whole: bool) -> str:
        """A token may hold part of a character, which is kept back until the rest has come."""
        text: str = self.tokenizer.decode(tokens)
        return text if is_whole else text.rstrip("\N{REPLACEMENT CHARACTER}")


def show(chat: Chat, prompts: Sequence[str], stream: Iterable[tuple[int, int, bool]]) -> int:
    """Print the answers in order, each as far as it has come. Returns the number of tokens."""
    answers: list[list[int]] = [[] for _ in prompts]
    ended, turn, shown = set(), 0, ""
    for number, token, is_last in stream:
        answers[number].append(token)
        if is_last:
            ended.add(number)
        while turn < len(prompts):
            text = f"\n> {prompts[turn]}\n" + chat.decode(answers[turn], turn in ended)
            write(text[len(shown) :])
            if turn not in ended:
                shown = text
                break
            say("" if answers[turn][-1] == chat.end else " [cut off]")
            turn, shown = turn + 1, ""
    return sum(map(len, answers))


def _answer(options: argparse.Namespace) -> None:
    name, prompts, device = options.model, options.prompts or PROMPTS, ragged.default_device()
    if checkpoint.is_at_hand(name, "model.safetensors"):
        say(f"Loading {name} ...")
    else:
        say(f"Downloading {name}{' (270 MB)' * (name == llama.DEFAULT_MODEL)} ...")
    config = llama.load_config(name)
    chat = Chat(checkpoint.read(name, "tokenizer.json", lambda p: Tokenizer.from_file(str(p))))
    requests, context = [], config.get("max_position_embeddings", 2048)
    for number, tokens in enumerate(map(chat.encode, prompts), 1):
        if len(tokens) >= context:
            raise ModelError(
                f"prompt {number} has {len(tokens):,} tokens; {name} takes {context - 1:,}"
            )
        requests.append(batching.Request(tokens, min(options.max_tokens, context - len(tokens))))
    model = llama.load(name, config)
    if chat.tokenizer.get_vocab_size() > len(model.embedding):
        raise ModelError(f"{name}: tokenizer.json has more tokens than the weights have")
    sampling = batching.Sampling(options.temperature, options.top_p, options.seed)

    say("Loading the kernels (the first run compiles them) ...")
    list(batching.generate(model, [batching.Request(chat.encode("Hi"), 2)] * 2, sampling, []))
    start = time.perf_counter()
    stream = batching.generate(model, requests, sampling, [chat.end], batch_size=options.batch_size)
    count = show(chat, prompts, stream)
    seconds, read = time.perf_counter() - start, sum(len(r.prompt) for r in requests)
    say()
    say(
        f"Read {read:,} tokens and wrote {count:,} on {device} in {seconds:.1f} s: "
        f"{count / seconds:.1f} new tokens a second."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command_line.new_parser("examples.generate", __doc__)
    add, default = parser.add_argument, " (default: %(default)s)"
    add("prompts", nargs="*", type=command_line.valid_text, help="default: four built-in ones")
    add("--model", default=llama.DEFAULT_MODEL, help="a SmolLM2 model's hub name, or a folder")
    add("--max-tokens", type=positive, default=128, help="of each answer" + default)
    add("--temperature", type=float, default=0.4, help="0 takes the likeliest token" + default)
    add("--top-p", type=float, default=0.9, help="the share of the chances to keep" + default)
    add("--seed", type=int, default=0, help="of the sampling" + default)
    add("--batch-size", type=positive, default=32, help="answers under way at once" + default)
    command_line.add_device(parser)
    options = parser.parse_intermixed_args(arguments)
    if not (0 <= options.temperature < math.inf and 0 < options.top_p <= 1 and options.seed >= 0):
        parser.error("--temperature and --seed must be 0 or more, and --top-p above 0 and up to 1")
    return command_line.run(_answer, parser, options, ModelError)


if __name__ == "__main__":
    sys.exit(main())
