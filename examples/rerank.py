"""Index a text with ColBERT, find candidates by their words, and re-rank them with MaxSim."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import ragged
from examples import batches, checkpoint, colbert, command_line
from examples.command_line import positive, say
from examples.queries import DEFAULT_QUERY, parser_for_a_search, show_matches
from ragged import RaggedArray

_BATCH_SIZE = 32


def build_index(model: colbert.ColBert, ids: RaggedArray) -> Any:
    """Every paragraph's vectors, in one array of float16."""
    parts = batches.split(ids, _BATCH_SIZE)
    encoded = batches.map_batches(lambda part: model.documents(part).astype(np.float16), parts)
    return ragged.concatenate(list(tqdm(encoded, "Indexing", len(parts), unit=" batches")))


def by_shared_words(ids: RaggedArray, query: list[int], count: int) -> Any:
    """The paragraphs that hold most of a query's tokens, where rare tokens count for more."""
    scores = np.zeros(len(ids))
    for token in set(query):
        holds = (ids == token).any(axis=1)
        scores += holds * np.log(len(ids) / max(holds.sum(), 1))
    return np.argsort(-scores, kind="stable")[:count]


def _rerank(options: argparse.Namespace) -> None:
    texts, queries = command_line.read_paragraphs(options), options.query or [DEFAULT_QUERY]
    say(f"Loading {options.model} ...")
    model = colbert.ColBert(options.model)
    ids = model.tokenize(texts)
    index = build_index(model, ids)
    say(f"The index has {len(index.values):,} vectors, in {index.nbytes / 1e6:.1f} MB.")

    ids, words = ids.to_device("cpu"), model.tokenize(queries).tolist()
    candidates = ragged.array([by_shared_words(ids, query, options.candidates) for query in words])
    scores = ragged.maxsim(model.queries(queries), index, candidates=candidates)

    for query, numbers, found in zip(queries, candidates, scores.to_device("cpu"), strict=True):
        show_matches(query, found, [texts[number] for number in numbers], options.top)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for_a_search("examples.rerank", __doc__)
    add = parser.add_argument
    add("--candidates", type=positive, default=200, help="to re-rank (default: %(default)s)")
    add("--model", default=colbert.DEFAULT_MODEL, help="a ColBERT model's hub name, or a folder")
    return command_line.run(_rerank, parser, parser.parse_args(arguments), checkpoint.ModelError)


if __name__ == "__main__":
    sys.exit(main())
