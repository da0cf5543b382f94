import pytest

import ragged
from tests.project.demo.support import TEXT
from tests.support.tiny_bert import save_tiny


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
