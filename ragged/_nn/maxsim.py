"""Late-interaction scores of queries against documents, as in ColBERT."""

from typing import Any, NamedTuple

from ragged import _primitives
from ragged._buffers.devices import device_guard, device_of, move
from ragged._buffers.dtypes import INT64, is_float
from ragged._core.array import RaggedArray
from ragged._core.operands import as_floats, assemble, cast, on_one_device, values_of
from ragged._core.public import public
from ragged._core.shape import regular_advice
from ragged._core.typing import Kind, Operand
from ragged._numpy.indexing.take import as_index, row_numbers
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged.kernels.interface import Array

_MAX_LENGTH = 2**30  # Places within a document have 32 bits. Row numbers have 64.


@public()
def maxsim(
    queries: Any, documents: Any, *, candidates: Operand[Kind] | None = None, check: bool = True
) -> Kind:
    """For each query and document, `(query @ document.T).max(axis=1).sum()`, in one fused call.

    Parameters
    ----------
    queries : (Lq, D) or (Q, Lq*, D)
        One query, or a ragged or dense batch. They are rounded to the dtype of the documents.
    documents : (B, L*, D)
        A ragged or dense batch of floats. An empty document scores -inf.
    candidates : (C,), (Q, C) or (Q, C*)
        The documents to score, which are read where they lie: one list for all queries alike, or
        one for each. They may repeat. -1, with which a search index pads its results, scores -inf.
    check
        Any other candidate that names no document raises IndexError, which costs one wait if they
        are on a GPU. With False it scores -inf instead.

    Returns
    -------
    array : (B,) or (Q, B)
        With candidates, C or C* takes the place of B. Scores are float32, or float64 for float64
        documents.

    Examples
    --------
    >>> documents = ragged.from_lengths(np.array([[1.0, 0.0], [0.0, 2.0], [3.0, -1.0]]), [2, 0, 1])
    >>> ragged.maxsim(np.eye(2), documents)
    array([  3., -inf,   2.])
    >>> ragged.maxsim(np.eye(2), documents, candidates=[2, 0, -1])
    array([  2.,   3., -inf])
    """
    call = checked(queries, documents, candidates, check)
    (scores,) = _primitives.maxsim_scores(*call.inputs, **call.options)
    if isinstance(call.candidates, RaggedArray):
        return call.candidates._around(scores)  # type: ignore[return-value]
    return scores.reshape(call.shape)  # type: ignore[no-any-return]


class MaxSimCall(NamedTuple):
    """The checked arguments of `maxsim`, its result's shape, and the call of its primitive."""

    queries: Any
    documents: Any
    candidates: Any
    shape: tuple[Any, ...]
    inputs: tuple[Array | None, ...]
    options: dict[str, Any]


def checked(queries: Any, documents: Any, candidates: Any, check: bool) -> MaxSimCall:
    documents, queries = on_one_device((documents, queries), ("documents", "queries"))
    _check_operands(queries, documents)
    batch = queries.shape[:-2]
    if candidates is not None:
        candidates = _checked_candidates(candidates, batch, documents, check)
    query_rows, query_offsets = _rows_and_offsets(queries)
    document_rows, document_offsets = _rows_and_offsets(documents)
    count, matches = batch[0] if batch else 1, None
    if isinstance(candidates, RaggedArray):
        shape, index = candidates.shape, candidates._values
        pair_offsets = candidates._segments.offsets
        matches = _count_matches(queries, candidates)
    else:
        width = documents.shape[0] if candidates is None else candidates.shape[-1]
        shape = (*batch, width)
        index = None if candidates is None else broadcast_to(candidates, (count, width))
        pair_offsets = _primitives.even_offsets(document_rows, count, width)
    rows = as_floats(query_rows, "maxsim"), document_rows
    inputs = (*rows, query_offsets, document_offsets, pair_offsets, index)
    options = {"matches": matches, "even_queries": not isinstance(queries, RaggedArray)}
    return MaxSimCall(queries, documents, candidates, shape, inputs, options)


def _check_operands(queries: Any, documents: Any) -> None:
    if not _is_batch(documents):
        raise ValueError(
            f"documents must be (batch, length, features), with no ragged axis but the length, "
            f"not shape {documents.shape}{regular_advice(documents.shape)}"
        )
    if not _is_batch(queries) and (isinstance(queries, RaggedArray) or queries.ndim != 2):
        raise ValueError(
            f"queries must be (length, features) or (batch, length, features), with no ragged "
            f"axis but a batch's length, not shape {queries.shape}{regular_advice(queries.shape)}"
        )
    if queries.shape[-1] != documents.shape[-1]:
        raise ValueError(
            f"queries have {queries.shape[-1]} features but documents have {documents.shape[-1]}"
        )
    if not is_float(documents.dtype):
        raise TypeError(f"documents must be floats, not {documents.dtype}")
    if isinstance(documents, RaggedArray):
        longest = documents._dim._longest_over(_MAX_LENGTH)
    else:
        longest = documents.shape[1]
    if longest > _MAX_LENGTH:
        raise ValueError(f"a document has {longest} rows; the limit is {_MAX_LENGTH}")


def _is_batch(x: Any) -> bool:
    return bool(x.ndim == 3 and (not isinstance(x, RaggedArray) or x._layout.axes == (1,)))


def _rows_and_offsets(x: Any) -> tuple[Array, Array]:
    if isinstance(x, RaggedArray):
        return x._values, x._segments.offsets
    items, length, features = x.shape if x.ndim == 3 else (1, *x.shape)
    with device_guard(x):
        return x.reshape(items * length, features), _primitives.even_offsets(x, items, length)


def _checked_candidates(given: Any, batch: tuple[int, ...], documents: Any, check: bool) -> Any:
    """As int64 beside the documents."""
    rows = values_of(documents)
    candidates = as_index(given, "candidates", rows, "documents")
    if candidates.ndim == 0 or candidates.shape[:-1] not in ((), batch):
        each = f", or one list for each of the {batch[0]} queries" if batch else ""
        raise ValueError(f"candidates must be one list{each}, not shape {candidates.shape}")
    extent = "a batch of {} documents; only -1 stands for padding"
    flat = row_numbers(documents.shape[0], candidates, check, "candidate", extent, least=-1)
    flat = cast(move(flat, device_of(rows)), INT64)
    if isinstance(candidates, RaggedArray):
        return assemble(flat, *candidates._layout)
    return flat.reshape(candidates.shape)


def _count_matches(queries: Any, candidates: RaggedArray) -> int | None:
    """The query rows of all pairs, unless the shapes imply that or a compiler hides the lengths."""
    if not isinstance(queries, RaggedArray):
        return None
    if candidates._dim._is_abstract or queries._dim._is_abstract:
        return None
    return int(candidates._dim.lengths @ queries._dim.lengths)
