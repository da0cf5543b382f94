"""What the examples' command lines share: reading a text, choosing a device, and printing."""

import argparse
import contextlib
import io
import logging
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ragged
from examples import paragraphs

_UNSAFE = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069]")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def valid_text(text: str) -> str:
    # Bytes that the locale cannot decode arrive as surrogates, which cannot be encoded.
    if any(unicodedata.category(character) == "Cs" for character in text):
        raise argparse.ArgumentTypeError("is not valid text in the terminal's encoding")
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text


def new_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    """It also makes the output streams take any text."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe gets UTF-8, whatever the locale. A console may lack some characters.
            is_chosen = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")
    return argparse.ArgumentParser(prog=f"python -m {module}", description=description)


def parser_for_a_text(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = new_parser(module, description)
    add = parser.add_argument
    add("file", nargs="?", help="a text file, or - for standard input (default: Python's manual)")
    add("--encoding", help="the file's encoding (default: detected)")
    add("--split", choices=paragraphs.SPLITS, default="auto", help="what ends a paragraph")
    add_device(parser)
    return parser


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def say(line: str = "", stream: Any = None) -> None:
    """Print a line, without the characters that would move the cursor or reorder the text."""
    print(_UNSAFE.sub(" ", line), file=stream, flush=True)


def write(text: str) -> None:
    """As `say`, for a piece of running text, which keeps its line breaks and tabs."""
    print(_UNSAFE.sub(lambda c: c[0] if c[0] in "\n\t" else " ", text), end="", flush=True)


def read_paragraphs(options: argparse.Namespace) -> list[str]:
    """Those of the chosen text. It says how many there are, and what it had to guess."""
    texts, notes = paragraphs.python_manual() if options.file is None else _read(options)
    source = options.file or "Python's manual"
    say(f"Read {len(texts):,} distinct paragraph{'s' * (len(texts) > 1)} from {source}.")
    for note in notes:
        say(note)
    return texts


def _read(options: argparse.Namespace) -> paragraphs.Text:
    try:
        from_input = options.file == "-"
        data = sys.stdin.buffer.read() if from_input else Path(options.file).read_bytes()
        return paragraphs.parse(data, options.encoding, options.split)
    except (OSError, paragraphs.TextError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise paragraphs.TextError(f"cannot read {options.file}: {cause}") from error


@contextlib.contextmanager
def _telling_of_compiles() -> Iterator[None]:
    """The library logs each kernel that it has to compile. Show that on standard error."""
    logger, handler = logging.getLogger("ragged"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def run(
    work: Callable[[argparse.Namespace], None],
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    expected: type[Exception],
) -> int:
    """The exit status of `work` on the chosen device. An `expected` error is the user's."""
    try:
        ragged.set_default_device(options.device or ragged.default_device())
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    try:
        with _telling_of_compiles():
            work(options)
    except (paragraphs.TextError, expected) as error:
        say(f"error: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
