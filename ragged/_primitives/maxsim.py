"""MaxSim. The forward keeps nothing: each rule first finds the best rows again."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import wide_dtype
from ragged._primitives.base import Backward, Outputs, Primitive
from ragged._primitives.lookups import or_stray, uses_of
from ragged._primitives.operation import Call
from ragged._primitives.reduce import running_offsets
from ragged.kernels.interface import Array, Kernels, Matches, Pairs

_MOST_SPARE_MATCHES = 2**25  # 256 MiB


class _MaxSim(Primitive):
    """Takes the members of `Pairs`, with queries of any floats, and candidates (P,) or (Q, C).

    `matches` counts the query rows of all pairs. It is None where the shapes imply that, as they do
    with dense candidates or `even_queries`, which have one length; or where a compiler hides it.
    """

    differentiable = (0, 1)

    def outputs(self, *inputs: Array, **_: Any) -> Outputs:
        _queries, documents, query_offsets, document_offsets, _cuts, candidates = inputs
        if candidates is None:
            count = (query_offsets.size - 1) * (document_offsets.size - 1)
        else:
            count = candidates.size
        return [((count,), wide_dtype(documents.dtype))]

    def forward(self, kernels: Kernels, *arrays: Array, **_: Any) -> None:
        kernels.maxsim(_pairs(*arrays[:-1]), arrays[-1])

    def residuals(self, call: Call) -> Iterable[Any]:
        return call.inputs

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        pairs, matches = _matched(call)
        d_queries = d_documents = None
        if call.wanted[0]:
            (d_queries,) = _query_gradient(*pairs, *matches, grad)
        if call.wanted[1]:
            uses = uses_of(pairs.candidates, pairs.document_offsets.size - 1)
            (d_documents,) = _document_gradient(*pairs, *matches, grad, *uses)
        return [d_queries, d_documents]

    def jvp(self, call: Call, t_queries: Array, t_documents: Array, *_: Any) -> Sequence[Array]:
        pairs, matches = _matched(call)
        if t_queries is not None:
            t_queries = t_queries.astype(wide_dtype(pairs.documents.dtype), copy=False)
        return _tangent(*pairs, *matches, t_queries, t_documents)


def _pairs(queries: Array, documents: Array, *others: Array) -> Pairs:
    """Queries are rounded here, out of autodiff's sight, so that their gradient is not."""
    query_offsets, document_offsets, pair_offsets, candidates = others
    with device_guard(queries), np.errstate(all="ignore"):
        queries = queries.astype(documents.dtype, copy=False)
        flat = None if candidates is None else candidates.reshape(-1)
    return Pairs(queries, documents, query_offsets, document_offsets, pair_offsets, flat)


def _matched(call: Call) -> tuple[Pairs, Matches]:
    pairs, given = _pairs(*call.inputs), call.inputs[-1]
    xp, (count,) = namespace(pairs.queries), call.outputs[0].shape
    documents = pairs.document_offsets.size - 1
    if pairs.candidates is None:
        (candidates,) = _primitives.segment_ids(pairs.pair_offsets, rows=count, positions=True)
    else:
        candidates = or_stray(pairs.candidates, documents)
    pairs = pairs._replace(candidates=candidates)

    (owners,) = _primitives.segment_ids(pairs.pair_offsets, rows=count, positions=False)
    offsets = running_offsets(_primitives.gather(xp.diff(pairs.query_offsets)[:, None], owners)[0])

    if given is None or given.ndim == 2:
        total = len(pairs.queries) * (documents if given is None else given.shape[1])
    elif call.options["even_queries"]:
        total = count * len(pairs.queries) // max(pairs.query_offsets.size - 1, 1)
    elif (total := call.options["matches"]) is None:
        total = len(pairs.queries) * count  # Room for any lengths, since asking a GPU is a wait.
        total = total if total <= _MOST_SPARE_MATCHES else int(offsets[-1])
    (found,) = _find_matches(*pairs, offsets, owners, total=total)
    return pairs, Matches(found, offsets, owners)


class _FindMatches(Backward):
    def outputs(self, *_: Array, total: int) -> Outputs:
        return [((total, 2), np.dtype(np.int32))]

    def forward(self, kernels: Kernels, *arrays: Array, **_: Any) -> None:
        *pairs, offsets, owners, found = arrays
        kernels.maxsim_matches(Pairs(*pairs), Matches(found, offsets, owners))


def _grouped(arrays: Sequence[Array]) -> tuple[Any, ...]:
    """The rules' kernels take the members of `Pairs`, those of `Matches`, and then their own."""
    return Pairs(*arrays[:6]), Matches(*arrays[6:9]), *arrays[9:]


class _QueryGradient(Backward):
    def outputs(self, queries: Array, *_: Array) -> Outputs:
        return [(queries.shape, wide_dtype(queries.dtype))]

    def forward(self, kernels: Kernels, *arrays: Array) -> None:
        kernels.maxsim_query_gradient(*_grouped(arrays))


class _DocumentGradient(Backward):
    def outputs(self, queries: Array, documents: Array, *_: Array) -> Outputs:
        return [(documents.shape, documents.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array) -> None:
        kernels.maxsim_document_gradient(*_grouped(arrays))


class _MaxSimTangent(Backward):
    def outputs(self, *inputs: Array) -> Outputs:
        pairs, matches, *_ = _grouped(inputs)
        return [(matches.owners.shape, wide_dtype(pairs.documents.dtype))]

    def forward(self, kernels: Kernels, *arrays: Array) -> None:
        kernels.maxsim_tangent(*_grouped(arrays))


maxsim_scores = _MaxSim()
_find_matches = _FindMatches()
_query_gradient = _QueryGradient()
_document_gradient = _DocumentGradient()
_tangent = _MaxSimTangent()
