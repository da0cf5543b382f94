"""Turn a text file, however it was saved, into paragraphs."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

SPLITS = ("auto", "blank-lines", "lines")

# UTF-32's marks come first, because one of them starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_DOCUMENT_SIGNATURES = {b"%PDF-": "a PDF", b"{\\rtf": "RTF", b"PK\x03\x04": "a zip or Office file"}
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
    notes = []
    if encoding is None:
        encoding = _encoding_of(data)
        if encoding == "cp1252":
            notes.append("Not UTF-8, so read as Windows-1252; --encoding overrides that.")
    blocks = _blocks(_decode(data, encoding))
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


def _encoding_of(data: bytes) -> str:
    for signature, kind in _DOCUMENT_SIGNATURES.items():
        if data.startswith(signature):
            raise TextError(f"it is {kind}, not plain text; save it as text first")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # In UTF-16, each space and Latin letter has a zero byte, always on the same side.
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > max(10 * min(even, odd), len(data) // 20):
        return "utf-16-be" if even > odd else "utf-16-le"
    _refuse_binary(data.decode("ascii", "replace"))
    # Western text has few bytes above 127, and they do not happen to form UTF-8.
    as_utf8 = data.decode("utf-8", "ignore")
    if as_utf8.isascii() and 0 < len(data) - len(as_utf8) < len(data) / 5:
        return "cp1252"
    return "utf-8"


def _decode(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except LookupError:
        raise TextError(f"{encoding!r} is not a text encoding that Python knows") from None
    except UnicodeDecodeError as error:
        line = len((data[: error.start].decode(encoding, "replace") + ".").splitlines())
        raise TextError(
            f"line {line} is not valid {encoding} (byte {data[error.start]:#04x}); name the file's "
            "encoding with --encoding, such as cp1252, cp1251, shift_jis or gb18030"
        ) from None
    text = _TERMINAL_COLOUR.sub("", text)
    _refuse_binary(text)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", _CONTROL.sub("", text)))


def _refuse_binary(text: str) -> None:
    # A stray control character is no reason to give up.
    sample = _TERMINAL_COLOUR.sub("", text[:100_000])
    if len(_CONTROL.findall(sample)) > 4 + len(sample) / 25:
        raise TextError("it is binary, not plain text")


def _blocks(text: str) -> list[list[str]]:
    """The runs of lines between blank lines, with single spaces between words."""
    # A CRLF file that went through a second conversion has two returns on each line.
    lines = (" ".join(line.split()) for line in text.replace("\r\r\n", "\n").splitlines())
    return [block.split("\n") for block in re.split(r"\n\n+", "\n".join(lines).strip()) if block]


def _distinct(paragraphs: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(paragraphs))
