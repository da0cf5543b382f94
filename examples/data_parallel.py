"""Train a tagger under DDP, on ranks that hold different numbers of tokens.

torchrun --standalone --nproc-per-node 2 -m examples.data_parallel
"""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import ragged
from examples import paragraphs
from ragged import RaggedArray, interop

_WIDTH, _HEADS, _LONGEST, MAX_ROWS = 32, 2, 512, 1024


class Tagger(torch.nn.Module):  # type: ignore[misc]
    """Says of each byte of a lowered text whether it was a capital."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = torch.nn.Embedding(256, _WIDTH)
        self.qkv, self.head = torch.nn.Linear(_WIDTH, 3 * _WIDTH), torch.nn.Linear(_WIDTH, 2)

    def forward(self, text: RaggedArray) -> Any:
        x = self.embedding(text)
        qkv = self.qkv(x).reshape(*text.shape, 3, _HEADS, -1)
        q, k = (ragged.nn.rotary(qkv[:, :, n]) for n in range(2))
        return self.head(x + ragged.attention(q, k, qkv[:, :, 2], window=(8, 8)).reshape(x.shape))


def read_samples(count: int | None = None) -> list[dict[str, Any]]:
    texts = [text.encode()[:_LONGEST] for text in paragraphs.python_manual().paragraphs[:count]]
    pairs = ([np.frombuffer(a, np.uint8).astype(np.int64) for a in (t, t.lower())] for t in texts)
    return [{"text": lower, "tags": (text != lower).astype(np.int64)} for text, lower in pairs]


def train(model: Any, batches: Iterable[Any], ranks: int) -> list[float]:
    """Each step's loss, a mean over the tokens of all ranks."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.3, momentum=0.9), []
    for batch in batches:
        loss = ragged.nn.cross_entropy(model(batch["text"]), batch["tags"], reduction="sum")
        totals = torch.tensor([loss.item(), batch["tags"].size])
        if ranks > 1:
            torch.distributed.all_reduce(totals)
        optimizer.zero_grad()
        # DDP averages over ranks. A mean on each would give a small batch's tokens more weight.
        (loss * ranks / totals[1]).backward()
        optimizer.step()
        losses.append(float(totals[0] / totals[1]))
    return losses


def train_on_this_rank(samples: list[dict[str, Any]]) -> tuple[Any, list[float]]:
    sampler = interop.BatchSampler([len(sample["text"]) for sample in samples], MAX_ROWS)
    loader = torch.utils.data.DataLoader(samples, batch_sampler=sampler, collate_fn=interop.collate)
    model = torch.nn.parallel.DistributedDataParallel(Tagger())
    return model.module, train(model, loader, torch.distributed.get_world_size())


if __name__ == "__main__":
    if "RANK" not in os.environ:
        raise SystemExit(__doc__)
    torch.distributed.init_process_group("gloo")
    _, history = train_on_this_rank(read_samples())
    if torch.distributed.get_rank() == 0:
        print(f"Loss {history[0]:.3f} at first, and {np.mean(history[-10:]):.3f} at the end.")
    torch.distributed.destroy_process_group()
