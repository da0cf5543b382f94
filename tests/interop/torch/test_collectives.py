import sys

import pytest

from tests.kernels.cpu import child


def test_collectives_and_data_parallel_training_on_two_processes(tmp_path):
    pytest.importorskip("torch")
    variables = {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "RAGGED_DEVICE": "cpu",
        "OMP_NUM_THREADS": 1,
    }
    ranks = [
        child.start("-m", "tests.interop.torch.on_two_ranks", tmp_path, rank, **variables)
        for rank in "01"
    ]
    try:
        assert list(map(child.finish, ranks)) == ["done"] * 2
    finally:
        for process in ranks:
            process.kill()
