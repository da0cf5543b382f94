"""Primitives that read the rows of a table, and the sum that is their reverse."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ragged import _primitives
from ragged._buffers.allocation import astype, call_ufunc
from ragged._buffers.devices import device_guard, namespace
from ragged._buffers.dtypes import INT64
from ragged._primitives.base import Outputs, Primitive
from ragged._primitives.operation import Call, Linear, total, widened
from ragged._primitives.reduce import lengths_of, running_offsets
from ragged.kernels.interface import Array, Kernels


class _Gather(Linear, Primitive):
    """`distinct=True` promises indices from 0 to the table's length, of which only that repeats."""

    def outputs(self, table: Array, index: Array, **_: Any) -> Outputs:
        return [((index.size, table.shape[1]), table.dtype)]

    def forward(self, kernels: Kernels, *arrays: Array, **_: Any) -> None:
        kernels.gather(*arrays)

    def vjp(self, call: Call, grad: Array) -> Sequence[Array]:
        rows, index = call.inputs[0].shape[0], call.inputs[1]
        if call.options.get("distinct"):
            return self(grad, inverse(index, rows + 1)[:rows])
        return [scatter_add(grad, index, rows)]


class _EmbeddingBag(Primitive):
    """The ids that equal `ignored` are moved to one more bag, whose result is dropped."""

    differentiable = (0, 2)

    def outputs(self, table: Array, *others: Array, **_: Any) -> Outputs:
        _index, _weights, offsets = others
        return [((offsets.size - 1, table.shape[1]), table.dtype)]

    def forward(
        self, kernels: Kernels, *arrays: Array, ignored: int | None = None, **options: Any
    ) -> None:
        if ignored is None:
            return kernels.embedding_bag(*arrays, **options)
        *inputs, out = arrays
        with device_guard(out):
            out[...] = self(*_ignored_last(inputs, ignored)[1], **options)[0][:-1]

    def residuals(self, call: Call) -> Iterable[Any]:
        table, _, weights, _ = call.inputs
        if call.options["mode"] == "max":
            return table, *call.outputs
        return weights, table if call.wanted[2] else None

    def vjp(self, call: Call, grad: Array) -> Sequence[Any]:
        if call.options.get("ignored") is not None:
            order, call = _with_a_last_bag(call)
            d_table, _, d_weights = self.vjp(call, _with_a_last_row(grad))
            return [d_table, None, _at(d_weights, inverse(order, len(order)))]
        table, index, weights, offsets = call.inputs
        index = or_stray(index, table.shape[0])
        if call.options["mode"] == "max":
            (d_rows,) = _primitives.segment_reduce.vjp(_as_maximum(call, index), grad)
            return [scatter_add(d_rows, index, table.shape[0]), None, None]
        if call.options["mode"] == "mean":
            grad = widened(grad)
            grad = grad / lengths_of(offsets, grad.dtype)
        d_table = d_weights = None
        if call.wanted[0]:
            (bags,) = _primitives.segment_ids(offsets, rows=index.size, positions=False)
            weights = None if weights is None else weights.astype(grad.dtype, copy=False)
            d_table = scatter_add(grad, index, table.shape[0], bags, weights)
        if call.wanted[2]:
            rows = widened(gather(table, index)[0])
            rows *= _primitives.repeat(grad, offsets, index.size)
            d_weights = _primitives.segment_sum(*_primitives.segment_dense(rows, (1,)))[:, 0]
        return [d_table, None, d_weights]

    def jvp(self, call: Call, *tangents: Any) -> Sequence[Any]:
        (table, index, weights, offsets), (t_table, _, t_weights, _) = call.inputs, tangents
        if call.options.get("ignored") is not None:
            order, call = _with_a_last_bag(call)
            return [self.jvp(call, t_table, None, _at(t_weights, order), None)[0][:-1]]
        if call.options["mode"] == "max":
            index = or_stray(index, table.shape[0])
            t_rows = gather(t_table, index)[0]
            return _primitives.segment_reduce.jvp(_as_maximum(call, index), t_rows)
        terms = [(t_table, weights)] if t_table is not None else []
        terms += [(table, t_weights)] if t_weights is not None else []
        return [total(self(a, index, b, offsets, **call.options)[0] for a, b in terms)]


class _SparseBag(_EmbeddingBag):
    """Bags whose table's gradient the bridge to torch takes from `row_gradients`, and not `vjp`.

    `has_strays` is False if every id is known to be a row of the table.
    """

    def forward(self, kernels: Kernels, *arrays: Array, **options: Any) -> None:
        options.pop("has_strays", None)
        embedding_bag.forward(kernels, *arrays, **options)

    def row_gradients(self, call: Call, grad: Array) -> tuple[Array, Array]:
        """New int64 ids, and for each a term of the gradient of that row of the table.

        Dropping an ignored id or a stray would need a wait. So it adds zeros to a row that is in
        use, and a sparse optimizer still steps no other row.
        """
        (table, index, weights, offsets), ignored = call.inputs, call.options["ignored"]
        xp, ids, is_mean = namespace(index), index.astype(INT64), call.options["mode"] == "mean"
        if not ids.size or not table.shape[0]:
            return ids[:0], grad[:0]
        if is_mean or weights is not None:
            grad = widened(grad)
        if is_mean and ignored is None:
            grad = grad / lengths_of(offsets, grad.dtype)
        elif is_mean:
            grad = grad / _counts(ids != ignored, offsets).astype(grad.dtype)
        if call.options["has_strays"]:
            is_used = (ids >= 0) & (ids < table.shape[0])
            if ignored is not None:
                is_used &= ids != ignored
            (bags,) = _primitives.segment_ids(offsets, rows=ids.size, positions=False)
            (terms,) = gather(grad, xp.where(is_used, bags, len(grad)))
            ids = xp.where(is_used, ids, xp.where(is_used, ids, 0).max())
            weights = None if weights is None else xp.where(is_used, widened(weights), 0)
        else:
            terms = _primitives.repeat(grad, offsets, ids.size)
        if weights is not None:
            terms *= widened(weights)[:, None]
        return ids, terms


def _counts(mask: Array, offsets: Array) -> Array:
    """(B, 1): for how many ids of each bag the mask holds."""
    return _primitives.segment_reduce.directly(mask[:, None], offsets, "sum", np.zeros((), INT64))


def _ignored_last(inputs: Sequence[Array], ignored: int) -> tuple[Array, list[Array]]:
    """An order of the ids that puts the ignored ones last, and the inputs of bags in that order.

    Those ids become strays, in one more bag. So every size is known without a wait.
    """
    table, index, weights, offsets = inputs
    xp, count = namespace(index), len(index)
    is_kept = index.astype(INT64, copy=False) != ignored
    twice = xp.concatenate([xp.arange(count, dtype=INT64)] * 2)[:, None]
    order = _primitives.compress(twice, xp.concatenate([is_kept, ~is_kept]), rows=count)[0][:, 0]
    kept = _counts(is_kept, offsets)
    offsets = xp.concatenate([running_offsets(kept), xp.full(1, count, dtype=INT64)])
    return order, [table, _at(xp.where(is_kept, index, -1), order), _at(weights, order), offsets]


def _with_a_last_bag(call: Call) -> tuple[Array, Call]:
    """`_ignored_last` for a rule, which finds the maxima again if it needs them."""
    order, inputs = _ignored_last(call.inputs, call.options["ignored"])
    return order, Call(inputs, [None], {"mode": call.options["mode"]}, call.wanted)


def _with_a_last_row(grad: Array) -> Array:
    xp = namespace(grad)
    return xp.concatenate([grad, xp.zeros((1, grad.shape[1]), dtype=grad.dtype)])


def _as_maximum(call: Call, index: Array) -> Call:
    table, _, _, offsets = call.inputs
    return Call((gather(table, index)[0], offsets), call.outputs, {"op": "max"}, (True, False))


def scatter_add(
    values: Array, index: Array, rows: int, sources: Array | None = None, weights: Array = None
) -> Array:
    """A table of `rows`, with row i of `values` added to row `index[i]`: the reverse of `gather`.

    If they are given, row `sources[i]` is added instead, times `weights[i]`. A stable sort makes a
    bag of each row's terms, so they add up in a fixed order and with no atomics.
    """
    with device_guard(values):
        keys = index.astype(INT64, copy=False)
        if type(keys) is not np.ndarray or keys.min(initial=0) < 0:
            keys = namespace(keys).where(keys < 0, keys + rows, keys)
        keys = or_stray(keys, rows)
        is_plain = type(values) is np.ndarray and sources is None and weights is None
        if is_plain and values.shape[1] == 1 and values.itemsize < 8:
            sums = np.zeros(rows + 1)  # In float64, and in order, scalars need no bags.
            np.add.at(sums, keys, astype(widened(values)[:, 0], sums.dtype))
            return astype(sums[:rows, None], values.dtype)
        order, offsets = uses_of(keys, rows)
        members = order if sources is None else _at(sources, order)
        (sums,) = embedding_bag(values, members, _at(weights, order), offsets, mode="sum")
    return sums[:rows]


def or_stray(index: Array, rows: int) -> Array:
    """int64 indices. Strays, which are negative or beyond the table, become `rows`."""
    unsigned = index.astype(INT64, copy=False).view(np.uint64)  # Negatives are then the largest.
    return call_ufunc(np.minimum, unsigned, np.uint64(rows)).view(INT64)


def uses_of(keys: Array, rows: int) -> tuple[Array, Array]:
    """The places of `keys`, in a bag for each of `rows` and one for strays, and their offsets."""
    xp = namespace(keys)
    keys = astype(keys, np.dtype(np.int32) if rows < 2**31 - 2 else INT64, copy=False)
    order = _primitives.stable_order(keys)
    return order, xp.searchsorted(_at(keys, order), xp.arange(rows + 2, dtype=keys.dtype))


def inverse(index: Array, rows: int) -> Array:
    """For each of `rows`, where `index` names it; if nowhere, a place at which `gather` finds 0."""
    xp = namespace(index)
    with device_guard(index):
        places = xp.full(rows, len(index), dtype=np.int64)
        places[index] = xp.arange(len(index), dtype=np.int64)
    return places


def _at(vector: Array | None, index: Array) -> Array:
    return None if vector is None else gather(vector[:, None], index)[0][:, 0]


gather = _Gather()
embedding_bag = _EmbeddingBag()
sparse_bag = _SparseBag()
