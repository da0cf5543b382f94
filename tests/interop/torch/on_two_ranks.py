"""What each of two processes checks: python -m tests.interop.torch.on_two_ranks FOLDER RANK"""

import datetime
import itertools
import sys

import numpy as np
import pytest
import torch

import ragged
from examples import data_parallel
from ragged import Dim, interop
from tests.support import ALL_DTYPES
from tests.support.shapes import sample


def items_of(rank):
    return interop.to_torch(ragged.array([[[1.0, 2.0], [], [3.0]], [[4.0, 5.0, 6.0]]][rank]))


def check_any_shape(rank):
    for seed, dtype in enumerate(ALL_DTYPES * 2):
        x = sample(np.random.default_rng(seed), "cpu", dtype).x
        cut = min(seed % 3, len(x))
        mine = x[cut:] if rank else x[:cut]
        gathered = interop.all_gather(mine)
        assert type(gathered.values) is np.ndarray and gathered.dtype == dtype
        assert gathered.shape == x.shape and gathered.tolist() == x.tolist()
        parts = ragged.balanced_split(mine, 2)
        spread, counts = interop.all_to_all(mine, parts, return_counts=True)
        assert interop.all_to_all(spread, counts).tolist() == mine[np.concatenate(parts)].tolist()
    depths = [(1, Dim([2]), Dim([2])), (1, Dim([2]), Dim([1, 3], 1))]
    mixed = interop.all_gather(ragged.RaggedArray(np.arange(4), depths[rank]))
    assert mixed.tolist() == [[[0, 1], [2, 3]], [[0], [1, 2, 3]]]


def check_gradients(rank):
    x = items_of(rank)
    x.values.requires_grad_()
    (interop.all_gather(x).values * torch.arange(6) * 10**rank).sum().backward()
    assert x.values.grad.tolist() == [[0, 11, 22], [33, 44, 55]][rank]

    x = items_of(rank)
    x.values.requires_grad_(rank == 0)  # The other rank must join the backward pass all the same.
    received = interop.all_to_all(x, [[[2, 0], [0]], [[], [0]]][rank])
    assert received.tolist() == [[[3], [1, 2]], [[1, 2], [4, 5, 6]]][rank]
    (received.sum() * 10**rank).backward()
    assert x.values.grad is None if rank else x.values.grad.tolist() == [11, 11, 1]


def check_under_compile(rank):
    gather = torch.compile(lambda x: interop.all_gather(x * 2).values + 1, backend="eager")
    assert gather(items_of(rank)).tolist() == [3, 5, 7, 9, 11, 13]


def check_all_ranks_raise(rank):
    x = items_of(rank)
    with pytest.raises(ValueError, match=r"rank 1 cannot send.*adds up to 3, but x has 1"):
        interop.all_to_all(x, [2, 1])
    with pytest.raises(ValueError, match=r"rank 0 has .*float64.* but rank 1 has .*float32"):
        interop.all_gather(x.astype("float32") if rank else x)


def check_data_parallel_training():
    samples = data_parallel.read_samples(60)
    model, losses = data_parallel.train_on_this_rank(samples)
    lengths = np.array([len(each["text"]) for each in samples])
    steps = [
        *zip(
            *(
                interop.BatchSampler(lengths, data_parallel.MAX_ROWS, rank=n, world_size=2)
                for n in (0, 1)
            ),
            strict=True,
        )
    ]
    assert len(steps) > 3 and any(lengths[a].sum() != lengths[b].sum() for a, b in steps)
    alone = data_parallel.Tagger()
    batches = (interop.collate([samples[n] for n in itertools.chain(*step)]) for step in steps)
    np.testing.assert_allclose(losses, data_parallel.train(alone, batches, 1), rtol=1e-5)
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=1e-6)
    assert losses[-1] < losses[0] / 2


if __name__ == "__main__":
    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", datetime.timedelta(minutes=5), world_size=2, rank=rank
    )
    check_any_shape(rank)
    check_gradients(rank)
    check_under_compile(rank)
    check_all_ranks_raise(rank)
    check_data_parallel_training()
    torch.distributed.destroy_process_group()
    print("done")
