"""Batches for a DataLoader that hold a number of rows, rather than of items."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ragged._buffers.inputs import as_int
from ragged._numpy.manipulation.balancing import costs_of, rows_of
from ragged.kernels.interface import Array


class BatchSampler:
    """A DataLoader's `batch_sampler` that fills each batch up to a number of rows.

    No batch is empty. The ranks share each step's items as in `balanced_split`. All take the same
    number of steps, which may differ from epoch to epoch.

    Parameters
    ----------
    lengths
        The rows of each item of the dataset; or a ragged array, or a `Dim`.
    max_rows
        The most rows in one rank's batch. A longer item raises ValueError.
    cost : "rows" or "attention"
        What to balance among the ranks: the items' rows, or their squares.
    shuffle
        Whether each epoch takes the items in a random order.
    seed
        With the epoch, it decides that order. Give all ranks the same one.
    rank, world_size
        Give both or neither. By default they are those of `torch.distributed`, if it is running.

    Examples
    --------
    >>> list(ragged.interop.BatchSampler([3, 4, 1, 5, 2], 8, shuffle=False))
    [[0, 1, 2], [3, 4]]
    """

    def __init__(
        self,
        lengths: Any,
        max_rows: int,
        *,
        cost: Literal["rows", "attention"] = "rows",
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._rows, self._max_rows = rows_of(lengths), as_int(max_rows, "max_rows", 1)
        self._costs = costs_of(self._rows, cost) + 1e-3  # So that empty items are spread too.
        if (too_long := np.flatnonzero(self._rows > self._max_rows)).size:
            item = too_long[0]
            raise ValueError(f"item {item} has {self._rows[item]} rows, over max_rows={max_rows}")
        self._rank, self._ranks = _rank_and_world_size(rank, world_size)
        self._shuffle, self._seed = bool(shuffle), as_int(seed, "seed", 0)
        self._epoch = 0
        self._batches: list[list[int]] | None = None

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Call it on every rank, or all epochs have one order.

        Parameters
        ----------
        epoch
            The number of the epoch, from 0.

        Examples
        --------
        >>> sampler = ragged.interop.BatchSampler([1] * 20, 5)
        >>> first = list(sampler)
        >>> sampler.set_epoch(1)
        >>> list(sampler) == first
        False
        """
        self._epoch, self._batches = as_int(epoch, "epoch", 0), None

    def __iter__(self) -> Iterator[list[int]]:
        return map(list, self._planned())

    def __len__(self) -> int:
        return len(self._planned())

    def _planned(self) -> list[list[int]]:
        if self._batches is None:
            count = len(self._rows)
            rng = np.random.default_rng([self._seed, self._epoch])
            order = rng.permutation(count) if self._shuffle else np.arange(count)
            steps = list(self._steps(order))
            _fill_last(steps, order)
            self._batches = [step[self._rank] for step in steps]
        return self._batches

    def _steps(self, order: Array) -> Iterator[list[list[int]]]:
        """For each step, every rank's batch. An item that fits no rank waits for the next step."""
        offsets = np.append(0, self._rows[order].cumsum())
        start, waiting = 0, order[:0]
        while start < len(order) or len(waiting):
            room = self._max_rows * self._ranks - int(self._rows[waiting].sum())
            end = min(int(offsets[start]) + room, int(offsets[-1]))
            stop = int(offsets.searchsorted(end, "right")) - 1
            items, start = np.concatenate([waiting, order[start:stop]]), stop
            owners = self._owners(items)
            waiting = items[owners < 0]
            yield [items[owners == rank].tolist() for rank in range(self._ranks)]

    def _owners(self, items: Array) -> Array:
        """Each item's rank: costliest first, each joins the least loaded with room; else -1."""
        if self._ranks == 1:
            return np.zeros(len(items), np.int64)
        rows, costs, owners = self._rows[items], self._costs[items], np.full(len(items), -1)
        loads, held = np.zeros(self._ranks), np.zeros(self._ranks, np.int64)
        for item in np.argsort(-costs, kind="stable").tolist():
            fits = held <= self._max_rows - int(rows[item])
            if fits[rank := np.where(fits, loads, np.inf).argmin()]:
                owners[item] = rank
                loads[rank] += costs[item]
                held[rank] += rows[item]
        return owners


def _fill_last(steps: list[list[list[int]]], order: Array) -> None:
    """A rank with nothing left takes an item from an earlier batch, or failing that repeats one."""
    donors = (batch for step in reversed(steps) for batch in step for _ in batch[1:])
    for rank, batch in enumerate(steps[-1] if steps else []):
        if not batch:
            donor = next(donors, None)
            batch.append(int(order[rank % len(order)]) if donor is None else donor.pop())


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if (rank is None) != (world_size is None):
        raise ValueError("give both rank and world_size, or neither")
    if rank is None:
        running = sys.modules.get("torch.distributed")
        if running is None or not running.is_available() or not running.is_initialized():
            return 0, 1
        return running.get_rank(), running.get_world_size()
    rank, world_size = as_int(rank, "rank", 0), as_int(world_size, "world_size", 1)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size={world_size}, not {rank}")
    return rank, world_size
