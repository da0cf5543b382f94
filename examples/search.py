"""Search a text by meaning: embed its paragraphs, with no padding, and rank them for a query."""

import argparse
import io
import sys
import textwrap
import time
import unicodedata
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tqdm import tqdm

import ragged
from examples import batches, checkpoint, minilm, paragraphs
from ragged import RaggedArray

_DEFAULT_QUERY = "How do I run cleanup code even if an exception is raised?"
_SHOWN_CHARACTERS = 260
_TOKENIZED_AT_ONCE = 1024  # An encoding is far larger than its ids.


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _query(text: str) -> str:
    # Bytes that the locale cannot decode arrive as surrogates, which the tokenizer refuses.
    if any(unicodedata.category(character) == "Cs" for character in text):
        raise argparse.ArgumentTypeError("is not valid text in the terminal's encoding")
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m examples.search", description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", help="a text file, or - for standard input (default: Python's manual)")
    add("-q", "--query", action="append", type=_query, help="what to look for; may be repeated")
    add("--top", type=_positive, default=3, help="matches to show (default: %(default)s)")
    add("--model", default=checkpoint.DEFAULT_MODEL, help="a BERT model's hub name, or a folder")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add("--batch-size", type=_positive, default=32, help="paragraphs (default: %(default)s)")
    add(
        "--max-tokens",
        type=_positive,
        default=checkpoint.MAX_TOKENS,
        help="where a paragraph is cut, up to the model's limit (default: %(default)s)",
    )
    add("--encoding", help="the file's encoding (default: detected)")
    add("--split", choices=paragraphs.SPLITS, default="auto", help="what ends a paragraph")
    return parser


def _say(line: str = "", stream: Any = None) -> None:
    """Print a line, without the characters that would move the cursor or reorder the text."""
    shown = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in line)
    print("".join(shown), file=stream, flush=True)


def _read(options: argparse.Namespace) -> paragraphs.Text:
    if options.file is None:
        return paragraphs.python_manual()
    try:
        from_input = options.file == "-"
        data = sys.stdin.buffer.read() if from_input else Path(options.file).read_bytes()
        return paragraphs.parse(data, options.encoding, options.split)
    except (OSError, paragraphs.TextError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise paragraphs.TextError(f"cannot read {options.file}: {cause}") from error


def _tokenize(tokenizer: Tokenizer, texts: Sequence[str], kind: str) -> RaggedArray:
    ids, cut = [], 0
    for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
        for encoding in tokenizer.encode_batch(texts[start : start + _TOKENIZED_AT_ONCE]):
            ids.append(encoding.ids)
            cut += bool(encoding.overflowing)
    if cut:
        limit = max(map(len, ids))
        _say(f"Truncated {cut:,} of {len(texts):,} {kind}: only the first {limit} tokens count.")
    return ragged.array(ids)


def _embed_paragraphs(bert: minilm.Bert, ids: RaggedArray, batch_size: int) -> Any:
    """Embed them behind a progress bar, then report the speed and the padding avoided."""
    parts, vectors = batches.split(ids, batch_size), []
    _say("Loading the kernels (the first run compiles them) ...")
    minilm.embed(bert, ids[:1])
    start = time.perf_counter()
    with tqdm(total=len(ids), desc=f"Embedding on {ids.device}", unit=" paragraphs") as bar:
        for embedded in batches.map_batches(partial(minilm.embed, bert), parts):
            vectors.append(embedded)
            bar.update(len(embedded))
    seconds = time.perf_counter() - start
    padded = sum(len(part) * part.max_length for part in parts)
    _say(f"Embedded {ids.size:,} tokens on {ids.device} in {seconds:.1f} s.")
    _say(
        f"Padding avoided: {padded - ids.size:,} tokens. Padded batches of {batch_size} would hold "
        f"{padded:,}, {padded / ids.size:.1f} times as many."
    )
    return np.concatenate(vectors)


def _show_matches(query: str, scores: Any, texts: Sequence[str], top: int) -> None:
    _say()
    _say(f"Query: {query}")
    for index in np.argsort(-scores, kind="stable")[:top]:
        text = texts[index]
        excerpt = text[:_SHOWN_CHARACTERS] + " ..." * (len(text) > _SHOWN_CHARACTERS)
        label = f"{scores[index]:6.2f}  "
        for line in textwrap.wrap(excerpt, 100, initial_indent=label, subsequent_indent=" " * 8):
            _say(line)


def _search(options: argparse.Namespace) -> None:
    texts, notes = _read(options)
    source = options.file or "Python's manual"
    _say(f"Read {len(texts):,} distinct paragraph{'s' * (len(texts) > 1)} from {source}.")
    for note in notes:
        _say(note)
    _say(f"Loading {options.model} ...")
    config, weights, tokenizer = checkpoint.load(options.model, options.max_tokens)
    bert = minilm.Bert(config, weights)
    vectors = _embed_paragraphs(bert, _tokenize(tokenizer, texts, "paragraphs"), options.batch_size)
    queries = options.query or [_DEFAULT_QUERY if options.file is None else "What is this about?"]
    wanted = minilm.embed(bert, _tokenize(tokenizer, queries, "queries"))
    for query, vector in zip(queries, wanted, strict=True):
        _show_matches(query, vectors @ vector, texts, options.top)
    if not options.query:
        _say()
        _say("Ask your own question with --query; --help lists the other options.")


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # The console may lack the text's characters.
            stream.reconfigure(errors="replace")
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.max_tokens < 3:
        parser.error("--max-tokens must be at least 3: the model adds two tokens to each text")
    try:
        ragged.set_default_device(options.device or ragged.default_device())
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    try:
        _search(options)
    except (paragraphs.TextError, checkpoint.ModelError) as error:
        _say(f"error: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
