"""Turn a text file, however it was saved, into paragraphs."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

SPLITS = ("auto", "blank-lines", "lines")

_WIDEST_WRAPPED_LINE = 160
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")
_INVISIBLE = re.compile("[\ufeff\u200b\u00ad]")


class TextError(Exception):
    """The input holds no text that can be read. The message is meant for the user."""


class Text(NamedTuple):
    paragraphs: list[str]
    notes: list[str]
    """Each guess that was made, with the option that overrides it."""


def python_manual() -> Text:
    """The language reference behind `help()`, which comes with Python."""
    from pydoc_data.topics import topics

    blocks = (block for topic in topics.values() for block in _blocks(topic))
    return Text(_distinct(" ".join(block) for block in blocks), [])


def parse(data: bytes, encoding: str | None = None, split: str = "auto") -> Text:
    """The distinct paragraphs in a file's bytes, in order, each on one line."""
    text, notes = _decode(data, encoding)
    if text.startswith("{\\rtf"):
        raise TextError("it is RTF, not plain text; save it as text first")
    text = _INVISIBLE.sub("", _CONTROL.sub("", _TERMINAL_COLOUR.sub("", text)))
    blocks = _blocks(unicodedata.normalize("NFC", text))
    paragraphs = []
    for lines in blocks:
        # Nobody wraps a paragraph so wide, and a file with no blank line is most likely a list.
        listed = len(blocks) == 1 or max(map(len, lines)) > _WIDEST_WRAPPED_LINE
        by_line = listed if split == "auto" else split == "lines"
        paragraphs += lines if by_line else [" ".join(lines)]
    if not paragraphs:
        raise TextError("it has no text")
    if split == "auto" and len(paragraphs) > len(blocks):
        notes.append("Took single lines as paragraphs; --split overrides that.")
    return Text(_distinct(paragraphs), notes)


def _decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    notes = []
    if encoding is None:
        import chardet  # Here, as the other examples and the benchmarks read no file.

        # On a short text, the code pages of DOS and of mainframes are only false matches.
        eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
        plain = re.sub(_TERMINAL_COLOUR.pattern.encode(), b"", data)  # Or a log looks binary.
        found = chardet.detect(
            plain, encoding_era=eras, max_bytes=len(data) + 1, prefer_superset=True
        )
        if (encoding := found["encoding"]) is None:
            raise TextError(
                f"it is binary ({found['mime_type']}), not plain text; save it as text, or name "
                "its --encoding if it is text"
            )
        if not (data.isascii() or encoding.lower().startswith("utf")):
            notes.append(f"Not UTF-8, so read as {encoding}; --encoding overrides that.")
    try:
        return data.decode(encoding), notes
    except LookupError:
        raise TextError(f"{encoding!r} is not a text encoding that Python knows") from None
    except UnicodeDecodeError as error:
        line = len((data[: error.start].decode(encoding, "replace") + ".").splitlines())
        raise TextError(
            f"line {line} is not valid {encoding} (byte {data[error.start]:#04x}); name the file's "
            "encoding with --encoding, such as cp1252, cp1251, shift_jis or gb18030"
        ) from None


def _blocks(text: str) -> list[list[str]]:
    """The runs of lines between blank lines, with single spaces between words."""
    # A CRLF file that went through a second conversion has two returns on each line.
    lines = (" ".join(line.split()) for line in text.replace("\r\r\n", "\n").splitlines())
    return [block.split("\n") for block in re.split(r"\n\n+", "\n".join(lines).strip()) if block]


def _distinct(paragraphs: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(paragraphs))
