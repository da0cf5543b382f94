"""The GPU check collects this file where only NumPy may be at hand, so tests import the rest."""

import re

import numpy as np
import pytest

import ragged
from tests.support import host

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_it_learns_to_clean_a_photograph_that_it_never_saw(tmp_path, capsys):
    from examples.denoise import main

    assert main(["--steps", "60", "--shrink", "12", "--picture", str(tmp_path / "a.png")]) == 0
    before, after = map(float, re.findall(r"([\d.]+) dB held out", capsys.readouterr().out))
    assert 19.5 < before < 20.5 and after > before + 4
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main(["--picture", str(tmp_path / "absent" / "a.png")]) == 1
    assert "Training" not in capsys.readouterr().err


@pytest.mark.cuda
def test_steps_on_cuda_match_those_on_the_cpu():
    pytest.importorskip("skimage")
    from examples import denoise

    found = []
    for device in ("cpu", "cuda"):
        ragged.set_default_device(device)
        clean = denoise.load(64)
        assert clean.shape[1].min < clean.shape[1].max and clean.device.startswith(device)
        weights = denoise.train(clean, 2, np.random.default_rng(0))
        found.append(host(denoise.denoise(weights, clean).values))
    np.testing.assert_allclose(*found, atol=1e-4)
