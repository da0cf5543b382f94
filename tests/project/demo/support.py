"""What the tests of the search demo share.

The GPU check collects this folder where only NumPy may be at hand, so tests import the rest.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.tiny_bert import WORDS

ROOT = Path(__file__).resolve().parents[3]
PARAGRAPHS = ["Tea is hot at the café.", "Snow is cold, and “cats” purr.", "A naïve cat"]
TEXT = "\n\n".join(PARAGRAPHS) + "\n"


def random_ids(lengths):
    rng = np.random.default_rng(1)
    return [rng.integers(len(WORDS), size=length).tolist() for length in lengths]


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
