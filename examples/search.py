"""Search a text by meaning: embed its paragraphs, with no padding, and rank them for a query."""

import argparse
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tqdm import tqdm

import ragged
from examples import batches, checkpoint, command_line, minilm
from examples.command_line import positive, say
from examples.queries import DEFAULT_QUERY, parser_for_a_search, show_matches
from ragged import RaggedArray

_TOKENIZED_AT_ONCE = 1024  # An encoding is far larger than its ids.


def _parser() -> argparse.ArgumentParser:
    parser = parser_for_a_search("examples.search", __doc__)
    add = parser.add_argument
    add("--model", default=checkpoint.DEFAULT_MODEL, help="a BERT model's hub name, or a folder")
    add("--batch-size", type=positive, default=32, help="paragraphs (default: %(default)s)")
    add(
        "--max-tokens",
        type=positive,
        default=checkpoint.MAX_TOKENS,
        help="where a paragraph is cut, up to the model's limit (default: %(default)s)",
    )
    return parser


def _tokenize(tokenizer: Tokenizer, texts: Sequence[str], kind: str) -> RaggedArray:
    ids, cut = [], 0
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        for encoding in tokenizer.encode_batch(texts[start : start + _TOKENIZED_AT_ONCE]):
            ids.append(encoding.ids)
            cut += bool(encoding.overflowing)
    if cut:
        limit = max(map(len, ids))
        say(f"Truncated {cut:,} of {len(texts):,} {kind}: only the first {limit} tokens count.")
    return ragged.array(ids)


def _embed_paragraphs(bert: minilm.Bert, ids: RaggedArray, batch_size: int) -> Any:
    """Embed them behind a progress bar, then report the speed and the padding avoided."""
    parts, vectors = batches.split(ids, batch_size), []
    say("Loading the kernels (the first run compiles them) ...")
    for count in (1, 8):  # Few tokens and many take different kernels.
        minilm.embed(bert, ids[:count])
    start = time.perf_counter()
    with tqdm(total=len(ids), desc=f"Embedding on {ids.device}", unit=" paragraphs") as bar:
        for embedded in batches.map_batches(partial(minilm.embed, bert), parts):
            vectors.append(embedded)
            bar.update(len(embedded))
    seconds = time.perf_counter() - start
    padded = sum(len(part) * part.max_length for part in parts)
    say(f"Embedded {ids.size:,} tokens on {ids.device} in {seconds:.1f} s.")
    say(
        f"Padding avoided: {padded - ids.size:,} tokens. Padded batches of {batch_size} would hold "
        f"{padded:,}, {padded / ids.size:.1f} times as many."
    )
    return np.concatenate(vectors)


def _search(options: argparse.Namespace) -> None:
    texts = command_line.read_paragraphs(options)
    say(f"Loading {options.model} ...")
    config, weights, tokenizer = checkpoint.load(options.model, options.max_tokens)
    bert = minilm.Bert(config, weights)
    vectors = _embed_paragraphs(bert, _tokenize(tokenizer, texts, "paragraphs"), options.batch_size)
    queries = options.query or [DEFAULT_QUERY if options.file is None else "What is this about?"]
    wanted = minilm.embed(bert, _tokenize(tokenizer, queries, "queries"))
    for query, vector in zip(queries, wanted, strict=True):
        show_matches(query, vectors @ vector, texts, options.top)
    if not options.query:
        say()
        say("Ask your own question with --query; --help lists the other options.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.max_tokens < 3:
        parser.error("--max-tokens must be at least 3: the model adds two tokens to each text")
    return command_line.run(_search, parser, options, checkpoint.ModelError)


if __name__ == "__main__":
    sys.exit(main())
