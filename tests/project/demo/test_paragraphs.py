"""Reading paragraphs from a file, however it was saved."""

import codecs
import unicodedata

import numpy as np
import pytest

from examples import paragraphs
from tests.project.demo.support import PARAGRAPHS, TEXT

SAVED_FORMS = {
    "clean": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "doubled-returns": TEXT.replace(" is ", " is\n").replace("\n", "\r\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le-unmarked": TEXT.encode("utf-16-le"),
    "utf-16-be-unmarked": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "wrapped": TEXT.replace(" is ", " is\n  ").encode(),
    "untidy": ("\n \n" + TEXT.replace("\n\n", " \t\n\xa0\n\n").replace(" ", "\xa0")).encode(),
    "controls": f"\x1b[1m{TEXT}\x1b[0m\x07\x00\x1a".encode(),
    "concatenated": TEXT.encode("utf-8-sig") + b"\n" + TEXT.encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    assert paragraphs.parse(SAVED_FORMS[form]) == (PARAGRAPHS, [])


@pytest.mark.parametrize(
    ("data", "option"),
    [(TEXT.encode("cp1252"), "--encoding"), ("\n".join(PARAGRAPHS).encode(), "--split")],
)
def test_a_guess_is_announced_with_the_option_that_overrides_it(data, option):
    found, (note,) = paragraphs.parse(data)
    assert found == PARAGRAPHS
    assert option in note


def test_long_lines_are_paragraphs_even_under_a_title():
    lines = [" ".join([word] * 50) for word in ("tea", "snow")]
    data = "\n".join(["Title", "", *lines]).encode()
    assert paragraphs.parse(data).paragraphs == ["Title", *lines]
    assert paragraphs.parse(data, split="blank-lines") == (["Title", " ".join(lines)], [])
    assert paragraphs.parse(b"a\nb\n\nc", split="lines") == (["a", "b", "c"], [])


POLISH = "Najemca płaci czynsz do dziesiątego dnia miesiąca."


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (POLISH, "cp1250"),
        (POLISH, "iso8859-2"),
        ("Kto płaci?", "cp1250"),
        ("Снег идёт весь день.", "cp1251"),
        ("猫は雪が好きです。", "shift_jis"),
        ("It costs £5.", "cp1252"),
    ],
    ids=ascii,
)
def test_a_legacy_encoding_gives_the_text(text, encoding):
    data = f"1\r\n\r\n{text}".encode(encoding)
    found, (note,) = paragraphs.parse(data)
    assert found == ["1", text] and "--encoding" in note
    assert paragraphs.parse(data, encoding) == (["1", text], [])


def test_a_log_that_is_full_of_colours_is_text():
    data = b"".join(b"\x1b[32mINFO\x1b[0m port %d\n\n" % port for port in range(50))
    assert paragraphs.parse(data) == ([f"INFO port {port}" for port in range(50)], [])


def test_the_whole_file_decides_its_encoding():
    data = ("Tea is hot.\n\n" * 20_000 + POLISH).encode()
    assert paragraphs.parse(data) == (["Tea is hot.", POLISH], [])


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"", None, "no text"),
        (codecs.BOM_UTF8 + b" \r\n\r\n", None, "no text"),
        (np.random.default_rng(0).bytes(4000), None, "binary"),
        (bytes(4000), None, "binary"),
        (b"%PDF-1.4\n1 0 obj", None, "application/pdf"),
        (rb"{\rtf1 tea}", None, "it is RTF"),
        (TEXT.encode() + b"\xff", "utf-8", "line 6 is not valid utf-8"),
        (TEXT.encode("utf-16")[:-1], None, "line 5 is not valid UTF-16"),
        (b"tea", "klingon", "'klingon' is not a text encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_names_the_cause(data, encoding, cause):
    with pytest.raises(paragraphs.TextError, match=cause):
        paragraphs.parse(data, encoding)
