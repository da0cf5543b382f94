"""What the search command prints, and what it refuses."""

import json
import os
import subprocess
import sys

import pytest

from tests.project.demo.support import PARAGRAPHS, ROOT, real_model, search_in_subprocess
from tests.support.tiny_bert import TINY


def test_the_real_model_finds_a_paragraph_by_meaning(search, text_file):
    real_model()
    status, out, _ = search(text_file, "--top", 1, "-q", "a warm drink", "-q", "winter weather")
    assert status == 0
    _, drink, weather = out.split("Query: ")
    assert PARAGRAPHS[0] in drink and PARAGRAPHS[1] not in drink
    assert PARAGRAPHS[1] in weather


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_the_command_reports_progress_truncation_and_padding(search, model, text_file, where):
    text_file.write_text("tea is hot\n\ncats\n\n" + "snow " * 100_000)
    status, out, err = search(text_file, "--model", model, "-q", "cats", "--device", where)
    assert status == 0
    assert f"Embedding on {where}" in err and "3/3" in err
    assert "Truncated 1 of 3 paragraphs: only the first 40 tokens count." in out
    assert "Embedded 48 tokens" in out
    assert "Padding avoided: 72 tokens. Padded batches of 32 would hold 120, 2.5 times" in out
    assert "Query: cats\n  1.00  cats\n" in out
    assert len(out) < 2000


def test_printing_survives_an_ascii_console_and_control_characters(model):
    status, out, _ = search_in_subprocess(
        *("-", "--model", model, "-q", "\x1b[2Jtea\x07 ☕"),
        stdin="tea 你好 \u202e hot\x1b]0;title\x07\n\ncats".encode(),
        PYTHONIOENCODING="ascii",
    )
    assert status == 0
    assert r"tea \u4f60\u597d" in out
    assert all(line.isprintable() for line in out.split("\n"))


def test_a_pipe_gets_the_text_whatever_the_locale():
    code = """
from examples import command_line
options = command_line.parser_for_a_text("", "").parse_args(["-"])
command_line.say(command_line.read_paragraphs(options)[0])
"""
    text = "猫は雪が好きです。\u200f\U0001fae9"  # Python may not know this recent emoji.
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONIOENCODING"}
    out = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT, env=variables | locale, input=text.encode("utf-16")
    )
    assert out.decode().splitlines()[-1] == text


def test_the_demo_imports_no_torch():
    code = "import sys, examples.search; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "tokenizers" in loaded
    assert not {"torch", "transformers"} & set(loaded)


def test_a_missing_file_or_a_folder_is_named(search, tmp_path):
    for path, cause in [(tmp_path / "absent", "No such file"), (tmp_path, "Is a directory")]:
        status, _, err = search(path)
        assert status == 1
        assert f"cannot read {path}: {cause}" in err


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--top", "0", "above 0"),
        ("--max-tokens", "2", "at least 3"),
        ("--query", " ", "is empty"),
        ("--query", "caf\udce9", "not valid text"),
        ("--device", "tpu", "not 'tpu'"),
    ],
    ids=ascii,
)
def test_a_bad_option_is_named(search, capsys, option, value, cause):
    with pytest.raises(SystemExit):
        search(option, value)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", {"model_type": "mpnet"}, "model_type 'mpnet', but this example runs only"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act 'relu'"),
        ("config.json", {"position_embedding_type": "relative_key"}, "'relative_key'"),
        ("config.json", {"is_decoder": True}, "is_decoder True"),
        ("config.json", {"hidden_size": None}, "no valid hidden_size"),
        ("config.json", {"num_attention_heads": 5}, "does not divide"),
        ("config.json", {"num_hidden_layers": 3}, "has no encoder.layer.2."),
        ("config.json", {"intermediate_size": 8}, "has shape (40, 24), which does not fit"),
        ("config.json", "{", "config.json ("),
        ("tokenizer.json", "{", "tokenizer.json ("),
        ("model.safetensors", "oid sha256:0\nsize 90868376\n", "a Git LFS pointer"),
        ("model.safetensors", None, "has no model.safetensors"),
    ],
)
def test_a_model_that_cannot_run_names_the_cause(search, model, text_file, file, content, cause):
    (model / file).unlink()
    if content is not None:
        (model / file).write_text(
            content if isinstance(content, str) else json.dumps(TINY | content)
        )
    status, _, err = search(text_file, "--model", model)
    assert status == 1
    assert cause in err


def test_a_missing_folder_is_not_taken_for_a_name(search, text_file, tmp_path):
    status, _, err = search(text_file, "--model", tmp_path / "absent")
    assert status == 1
    assert "neither a folder nor a model's name" in err
