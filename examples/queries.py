"""What the two search commands share: asking for queries, and showing their matches."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from examples import command_line
from examples.command_line import positive, say, valid_text

DEFAULT_QUERY = "How do I run cleanup code even if an exception is raised?"
_SHOWN_CHARACTERS = 260


def parser_for_a_search(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = command_line.parser_for_a_text(module, description)
    add = parser.add_argument
    add("-q", "--query", action="append", type=valid_text, help="what to look for; may be repeated")
    add("--top", type=positive, default=3, help="matches to show (default: %(default)s)")
    return parser


def show_matches(query: str, scores: Any, texts: Sequence[str], top: int) -> None:
    say()
    say(f"Query: {query}")
    for index in np.argsort(-scores, kind="stable")[:top]:
        text = texts[index]
        excerpt = text[:_SHOWN_CHARACTERS] + " ..." * (len(text) > _SHOWN_CHARACTERS)
        label = f"{scores[index]:6.2f}  "
        for line in textwrap.wrap(excerpt, 100, initial_indent=label, subsequent_indent=" " * 8):
            say(line)
