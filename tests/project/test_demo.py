"""The example model, against `transformers` and a float64 reference, and its command line.

The GPU check collects this file where only NumPy may be at hand, so tests import the rest.
"""

import codecs
import contextlib
import functools
import http.server
import json
import math
import os
import socket
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import ragged
from examples import minilm, paragraphs
from tests.support.tiny_bert import TINY, TINY_POSITIONS, WORDS, save_tiny, tiny_weights

ROOT = Path(__file__).resolve().parents[2]
PARAGRAPHS = ["Tea is hot at the café.", "Snow is cold, and “cats” purr.", "A naïve cat"]
TEXT = "\n\n".join(PARAGRAPHS) + "\n"


def reference_tokens(weights, ids):
    """The tiny encoder on one text, in float64."""
    w = {name: array.astype(np.float64) for name, array in weights.items()}

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        x = x - x.mean(1, keepdims=True)
        x /= np.sqrt(x.var(1, keepdims=True) + TINY["layer_norm_eps"])
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    x = sum(w[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    x = norm("embeddings", x)
    for layer in (f"encoder.layer.{n}" for n in range(TINY["num_hidden_layers"])):
        q, k, v = (
            linear(f"{layer}.attention.self.{of}", x).reshape(
                len(x), TINY["num_attention_heads"], -1
            )
            for of in ("query", "key", "value")
        )
        scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[2]))
        mixed = np.einsum("hqk,khd->qhd", scores / scores.sum(2, keepdims=True), v)
        x = x + linear(f"{layer}.attention.output.dense", mixed.reshape(x.shape))
        x = norm(f"{layer}.attention.output", x)
        hidden = linear(f"{layer}.intermediate.dense", x)
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
    return x


def random_ids(lengths):
    rng = np.random.default_rng(1)
    return [rng.integers(len(WORDS), size=length).tolist() for length in lengths]


def test_a_random_encoder_matches_the_float64_reference(device):
    weights, texts = tiny_weights(), random_ids([5, 1, TINY_POSITIONS, 17, 2])
    bert, ids = minilm.Bert(TINY, weights), ragged.array(texts)
    tokens = bert(ids)
    assert tokens.device == device
    for text, found, vector in zip(
        texts, tokens.to_device("cpu"), minilm.embed(bert, ids), strict=True
    ):
        expected = reference_tokens(weights, text)
        np.testing.assert_allclose(found, expected, atol=2e-5)
        pooled = expected.mean(0)
        np.testing.assert_allclose(vector, pooled / np.linalg.norm(pooled), atol=2e-6)


@functools.cache
def real_model():
    """The checkpoint and its folder. Only a run that is told to stay offline may go without."""
    offline = os.environ.get("HF_HUB_OFFLINE") == "1"
    if offline:
        for package in ("huggingface_hub", "safetensors", "tokenizers", "transformers", "torch"):
            pytest.importorskip(package)
    from examples import checkpoint

    name = checkpoint.DEFAULT_MODEL
    try:
        return checkpoint.load(name), checkpoint.locate(name, "config.json").parent
    except checkpoint.ModelError as error:
        if offline and "is not cached" in str(error):
            pytest.skip(f"{name} is not cached, and HF_HUB_OFFLINE=1")
        raise


def test_minilm_is_within_1e4_of_transformers(device):
    (config, weights, tokenizer), folder = real_model()
    import torch
    import transformers

    texts = ["Hi.", "", "Où est le café? 你好"]
    if device == "cpu":  # The simulator is too slow for these.
        texts += [*paragraphs.python_manual().paragraphs[::150], "Far too long a text. " * 99]
    ids = ragged.array([text.ids for text in tokenizer.encode_batch(texts)])
    found = minilm.embed(minilm.Bert(config, weights), ids)

    padded = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(folder)(**padded).last_hidden_state
    expected = torch.nn.functional.normalize((tokens * padded.attention_mask[..., None]).sum(1))
    np.testing.assert_allclose(found, expected.numpy(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_batches_keep_their_order_and_the_thread_count(monkeypatch, threads):
    from examples import batches

    monkeypatch.setattr(ragged.kernels.threads, "_requested", threads)
    ids = ragged.array(random_ids([3, 9, 1, 4, 7, 2, 5]), device="cpu")
    results = batches.map_batches(lambda batch: batch.tolist(), batches.split(ids, 2))
    assert [item for batch in results for item in batch] == ids.tolist()
    assert ragged.get_num_threads() == threads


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


@pytest.fixture
def model(tmp_path):
    """A folder that holds the tiny checkpoint."""
    return save_tiny(tmp_path / "model")


@pytest.fixture
def text_file(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    return tmp_path / "text.txt"


@pytest.fixture
def search(capsys, monkeypatch):
    """Runs the command in this process, and returns its status, output and error output."""
    from examples.search import main

    monkeypatch.setattr(ragged._buffers.devices, "_default", "cpu")
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def search_in_subprocess(*arguments, stdin=b"", **variables):
    done = subprocess.run(
        [sys.executable, "-m", "examples.search", "--device", "cpu", *arguments],
        cwd=ROOT,
        env={**os.environ, **variables},
        input=stdin,
        capture_output=True,
        timeout=300,
    )
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done.returncode, done.stdout.decode(), done.stderr.decode()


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


@pytest.mark.parametrize("mode", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_a_model_is_pooled_as_it_was_trained(on_the_cpu, model, mode):
    from examples import checkpoint

    (model / "1_Pooling").mkdir()
    (model / "1_Pooling/config.json").write_text(json.dumps(mode))
    (config, weights, _), texts = checkpoint.load(str(model)), random_ids([5, 2])
    found = minilm.embed(minilm.Bert(config, weights), ragged.array(texts))
    for text, vector in zip(texts, found, strict=True):
        first = reference_tokens(weights, text)[0]
        np.testing.assert_allclose(vector, first / np.linalg.norm(first), atol=2e-6)
    (model / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(checkpoint.ModelError, match="pools by pooling_mode_max_tokens"):
        checkpoint.load(str(model))


def test_a_missing_folder_is_not_taken_for_a_name(search, text_file, tmp_path):
    status, _, err = search(text_file, "--model", tmp_path / "absent")
    assert status == 1
    assert "neither a folder nor a model's name" in err


def test_prefixed_old_names_and_bfloat16_load(model):
    from ml_dtypes import bfloat16
    from safetensors.numpy import save_file

    from examples import checkpoint

    halves = {name: array.astype(bfloat16) for name, array in tiny_weights().items()}
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in halves.items()
    }
    save_file(renamed | {"cls.predictions.bias": np.zeros(3)}, model / "model.safetensors")
    loaded = checkpoint.load(str(model)).weights
    assert loaded.keys() == halves.keys()
    for name, array in halves.items():
        np.testing.assert_array_equal(loaded[name], array.astype(np.float32), strict=True)


@contextlib.contextmanager
def serving(folder, failure=404):
    """A hub on loopback whose only model, test/tiny, is `folder`. Yields its port and requests."""
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.rpartition("/")[2]
            found = self.path.startswith("/test/tiny/resolve/") and file.is_file()
            body = file.read_bytes() if found else b""
            self.send_response(200 if found else failure)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{len(body):040x}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            requests.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


@pytest.fixture
def search_with_hub(tmp_path, text_file):
    """Runs the command with its own cache, no token, and a hub at a port on loopback."""

    def run(port, name="test/tiny", offline="0"):
        return search_in_subprocess(
            *(text_file, "--model", name),
            HF_ENDPOINT=f"http://127.0.0.1:{port}",
            HF_HOME=str(tmp_path / "home"),
            HF_HUB_CACHE=str(tmp_path / "cache"),
            HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_HUB_ETAG_TIMEOUT="3",
            HF_HUB_OFFLINE=offline,
            no_proxy="127.0.0.1",
        )

    return run


def test_a_model_is_downloaded_once_and_then_needs_no_hub(search_with_hub, model):
    with serving(model) as (port, requests):
        first = search_with_hub(port)
        assert requests
        requests.clear()
        later = [search_with_hub(port), search_with_hub(port, offline="1")]
        assert not requests
    for status, out, _ in (first, *later):
        assert status == 0
        assert out.split("Query:")[1] == first[1].split("Query:")[1]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(401, "hub has no config.json for test/typo"), (404, "HTTP 404"), (503, "cannot reach")],
)
def test_a_refusal_by_the_hub_is_not_retried(search_with_hub, model, failure, cause):
    with serving(model, failure) as (port, requests):
        status, _, err = search_with_hub(port, "test/typo")
    assert status == 1
    assert cause in err
    assert len([path for path in requests if "typo" in path]) == 1


def test_an_unsupported_model_is_refused_before_its_weights_download(search_with_hub, model):
    (model / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with serving(model) as (port, requests):
        status, _, err = search_with_hub(port)
    assert status == 1
    assert "model_type 'gpt2'" in err
    assert not any("safetensors" in path for path in requests)


@pytest.mark.parametrize(
    ("state", "cause"),
    [("closed", "cannot reach"), ("silent", "cannot reach"), ("offline", "HF_HUB_OFFLINE")],
)
def test_an_unreachable_hub_gets_one_clear_line(search_with_hub, state, cause):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if state == "silent":
            hub.listen()
        status, _, err = search_with_hub(hub.getsockname()[1], offline=str(int(state == "offline")))
    assert status == 1
    (line,) = err.splitlines()
    assert cause in line and "--model" in line
