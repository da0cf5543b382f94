"""Fine-tune the demo's encoder in PyTorch, with no padding, to name a paragraph's chapter."""

import argparse
import copy
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from examples import checkpoint, minilm, topics
from examples.command_line import positive
from ragged import RaggedArray, interop

BATCH_SIZE, MAX_TOKENS = 16, 128


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """`minilm.Bert`, the very same code, on torch parameters."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.bert = minilm.Bert(config, weights)
        arrays, self.bert.weights = self.bert.weights, {}
        self.weights = torch.nn.ParameterDict(  # Its keys cannot hold dots.
            {name.replace(".", "/"): interop.to_torch(a).cpu() for name, a in arrays.items()}
        )

    def forward(self, ids: RaggedArray) -> Any:
        """Token ids (B, L*) to one vector per token, (B, L*, D)."""
        bert = copy.copy(self.bert)
        bert.weights = {name.replace("/", "."): weight for name, weight in self.weights.items()}
        return bert(ids)


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.encoder = Encoder(config, weights)
        self.head = torch.nn.Linear(config["hidden_size"], len(topics.NAMES))

    def forward(self, ids: RaggedArray) -> Any:
        """Token ids (B, L*) to logits (B, classes). The mean is an ordinary tensor."""
        return self.head(self.encoder(ids.to_device(str(self.head.weight.device))).mean(axis=1))


def batches(tokenizer: Any, data: topics.Labelled, shuffle: bool) -> Any:
    ids = [encoding.ids for encoding in tokenizer.encode_batch(data.texts)]
    samples = list(zip(ids, data.labels, strict=True))
    return DataLoader(samples, BATCH_SIZE, shuffle, collate_fn=interop.collate)


def train(model: Classifier, loader: Any, steps: int, rate: float = 1e-4) -> Iterator[float]:
    """Each step's loss. The new head learns faster than the encoder."""
    head = {"params": model.head.parameters(), "lr": 30 * rate}
    optimizer = torch.optim.AdamW([{"params": model.encoder.parameters()}, head], rate)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    for ids, labels in itertools.islice(epochs, steps):
        logits = model(ids)
        loss = torch.nn.functional.cross_entropy(logits, labels.to(logits.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def accuracy(model: Classifier, loader: Any) -> float:
    with torch.inference_mode():
        right = [model(ids).argmax(1).cpu() == labels for ids, labels in loader]
    return float(torch.cat(right).float().mean())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.finetune", description=__doc__)
    add = parser.add_argument
    add("--steps", type=positive, default=80, help="updates (default: %(default)s)")
    add("--model", default=checkpoint.DEFAULT_MODEL, help="a BERT model's hub name, or a folder")
    options = parser.parse_args(arguments)
    try:
        config, weights, tokenizer = checkpoint.load(options.model, MAX_TOKENS)
    except checkpoint.ModelError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    torch.manual_seed(0)
    model = Classifier(config, weights).to("cuda" if torch.cuda.is_available() else "cpu")
    seen, unseen = topics.load()
    for step, loss in enumerate(train(model, batches(tokenizer, seen, True), options.steps), 1):
        if step == 1 or step % 10 == 0:
            print(f"step {step}: loss {loss:.2f}", flush=True)
    share = accuracy(model, batches(tokenizer, unseen, False))
    print(f"Named the chapter of {share:.0%} of {len(unseen.texts)} held-out paragraphs.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
