"""Fetching a model, from a hub on loopback."""

import contextlib
import http.server
import json
import socket
import threading

import pytest

from tests.project.demo.support import search_in_subprocess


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
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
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
