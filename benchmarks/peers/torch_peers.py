"""PyTorch's ways of doing each job, on either device. Each takes our array and shares its memory.

What depends on the lengths alone (masks, padded copies, nested tensors) is made beforehand and not
timed, which favours the peer.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender
from ragged import Dim, RaggedArray


def tensor(a: Any) -> Any:
    import torch

    return torch.from_dlpack(a)


def _items(x: RaggedArray) -> Any:
    return tensor(x.values).split(x.shape[1].lengths.tolist())


def _nested(x: RaggedArray, offsets: Any = None) -> Any:
    import torch

    return torch.nested.nested_tensor_from_jagged(
        tensor(x.values),
        tensor(x.offsets.copy()) if offsets is None else offsets,
        min_seqlen=x.min_length,
        max_seqlen=x.max_length,
    )


def segment_reduce_sum(x: RaggedArray) -> Contender:
    import torch

    values, offsets = tensor(x.values), tensor(x.offsets.copy())
    return Contender(lambda: torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True))


def embedding_bag_sum(x: RaggedArray) -> Contender:
    import torch

    table = tensor(x.values).reshape(len(x.values), -1)
    rows, starts = torch.arange(len(table), device=table.device), tensor(x.offsets[:-1].copy())
    return Contender(lambda: torch.nn.functional.embedding_bag(rows, table, starts, mode="sum"))


def nested_sum(x: RaggedArray) -> Contender:
    nested = _nested(x)
    return Contender(lambda: nested.sum(dim=1))


def loop_sum(x: RaggedArray) -> Contender:
    import torch

    items = _items(x)
    return Contender(lambda: torch.stack([item.sum(0) for item in items]))


def segment_reduce_softmax(x: RaggedArray) -> Contender:
    import torch

    values, offsets, ids = (tensor(a) for a in (x.values, x.offsets.copy(), x.segment_ids().values))

    def call() -> Any:
        tops = torch.segment_reduce(values, "max", offsets=offsets, unsafe=True)
        weights = (values - tops.index_select(0, ids)).exp_()
        sums = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)
        return weights.div_(sums.index_select(0, ids))

    return Contender(call)


def nested_softmax(x: RaggedArray) -> Contender:
    nested = _nested(x)
    return Contender(lambda: nested.softmax(dim=1).values())


def loop_softmax(x: RaggedArray) -> Contender:
    import torch

    items = _items(x)
    return Contender(lambda: [item.softmax(0) for item in items], torch.cat)


def pad_sequence(x: RaggedArray) -> Contender:
    import torch

    items = _items(x)
    return Contender(lambda: torch.nn.utils.rnn.pad_sequence(items, batch_first=True))


def nested_to_padded(x: RaggedArray) -> Contender:
    nested = _nested(x)
    return Contender(lambda: nested.to_padded_tensor(0.0))


def nested_from_padded(x: RaggedArray, padded: Any) -> Contender:
    import torch

    dense, offsets = tensor(padded.reshape(*padded.shape[:2], -1)), tensor(x.offsets.copy())
    unpad = torch.ops.aten._padded_dense_to_jagged_forward  # What nested tensors run.
    return Contender(lambda: unpad(dense, [offsets], len(x.values)))


def mask_from_padded(x: RaggedArray, padded: Any) -> Contender:
    dense, mask = tensor(padded), tensor(x.padding_mask())
    return Contender(lambda: dense[mask])


def differentiated(
    function: Callable[..., Any], inputs: Sequence[Any], upstream: Any, backward_only: bool
) -> Callable[[], Any]:
    """A call that gives the gradients by all the inputs. It may leave out the forward pass."""
    import torch

    leaves = [a.requires_grad_() for a in inputs]
    if backward_only:
        return partial(torch.autograd.grad, function(*leaves), leaves, upstream, retain_graph=True)
    return lambda: torch.autograd.grad(function(*leaves), leaves, upstream)


def applied(
    function: Callable[..., Any],
    arrays: Sequence[Any],
    grad: Any = None,
    backward_only: bool = False,
) -> Contender:
    """A function of the arrays' values. With `grad`, its gradients by all of them."""
    import torch

    inputs = [tensor(getattr(a, "values", a)) for a in arrays]
    if grad is None:
        return Contender(partial(function, *inputs))
    return Contender(
        differentiated(function, inputs, tensor(getattr(grad, "values", grad)), backward_only),
        lambda found: torch.cat([a.flatten() for a in found]),
    )


def sdpa_loop(q: RaggedArray, k: RaggedArray, v: RaggedArray, causal: bool) -> Contender:
    import torch

    sdpa = torch.nn.functional.scaled_dot_product_attention
    heads_first = ([item.transpose(0, 1)[None] for item in _items(x)] for x in (q, k, v))
    items = list(zip(*heads_first, strict=True))
    return Contender(
        lambda: [sdpa(*item, is_causal=causal) for item in items],
        lambda results: torch.cat([result[0].transpose(0, 1) for result in results]),
    )


def sdpa_loop_both_ways(qkv: Sequence[RaggedArray], grad: RaggedArray, causal: bool) -> Contender:
    """The gradients are left as a list: joining them is not timed."""
    import torch

    sdpa = torch.nn.functional.scaled_dot_product_attention
    heads_first = ([item.transpose(0, 1)[None] for item in _items(x)] for x in (*qkv, grad))
    items = [
        ([a.detach().requires_grad_() for a in three], g)
        for *three, g in zip(*heads_first, strict=True)
    ]
    return Contender(
        lambda: [
            torch.autograd.grad(sdpa(*three, is_causal=causal), three, g) for three, g in items
        ],
        lambda results: torch.cat([torch.cat(three).permute(2, 0, 1, 3) for three in results]),
    )


def sdpa_by_length(q: RaggedArray, k: RaggedArray, v: RaggedArray, causal: bool) -> Contender:
    """One dense call for each length that occurs."""
    import torch

    sdpa = torch.nn.functional.scaled_dot_product_attention
    lengths = q.shape[1].lengths
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    stacks = [
        [torch.stack([items[i] for i in group]).transpose(1, 2) for group in groups]
        for items in map(_items, (q, k, v))
    ]

    def in_order(results: list[Any]) -> Any:
        items = [item.transpose(0, 1) for result in results for item in result]
        return torch.cat([items[i] for i in np.argsort(np.concatenate(groups))])

    return Contender(
        lambda: [sdpa(*qkv, is_causal=causal) for qkv in zip(*stacks, strict=True)], in_order
    )


def sdpa_padded(q: RaggedArray, k: RaggedArray, v: RaggedArray, causal: bool) -> Contender:
    import torch

    sdpa = torch.nn.functional.scaled_dot_product_attention
    padded = [tensor(x.to_padded()).transpose(1, 2) for x in (q, k, v)]
    real = tensor(q.padding_mask())
    # A causal mask hides the padding from every real query by itself.
    options = {"is_causal": True} if causal else {"attn_mask": real[:, None, None]}
    return Contender(lambda: sdpa(*padded, **options), lambda out: out.transpose(1, 2)[real])


def sdpa_nested(q: RaggedArray, k: RaggedArray, v: RaggedArray, causal: bool) -> Contender:
    import torch

    sdpa = torch.nn.functional.scaled_dot_product_attention
    offsets = tensor(q.offsets.copy())
    nested = [_nested(x, offsets).transpose(1, 2) for x in (q, k, v)]
    return Contender(
        lambda: sdpa(*nested, is_causal=causal), lambda out: out.transpose(1, 2).values()
    )


def embedding_bag(table: Any, index: RaggedArray, mode: str) -> Contender:
    import torch

    rows, table, starts = tensor(index.values), tensor(table), tensor(index.offsets[:-1].copy())
    return Contender(lambda: torch.nn.functional.embedding_bag(rows, table, starts, mode=mode))


def _matrices(x: Any) -> list[Any]:
    """Each item as a tensor of its own, packed in the order in which it lies in memory."""
    return [tensor(item).clone() for item in x]


def _as_values(products: Any, a: Any, b: Any) -> Any:
    """Each item's product, laid out as the values of `a @ b` are."""
    import torch

    sides = [axis for axis, size in ((-2, a.shape[-2]), (-1, b.shape[-1])) if isinstance(size, Dim)]
    return torch.cat([item.movedim(sides, [*range(len(sides))]).flatten() for item in products])


def loop_matmul(a: Any, b: Any) -> Contender:
    """The products are left as a list: joining them is not timed."""
    pairs = list(zip(_matrices(a), _matrices(b), strict=True))
    return Contender(lambda: [x @ y for x, y in pairs], lambda result: _as_values(result, a, b))


def padded_matmul(a: Any, b: Any) -> Contender:
    left, right = (tensor(x.to_padded() if isinstance(x, RaggedArray) else x) for x in (a, b))

    def unpadded(result: Any) -> Any:
        items = (
            item[..., : x.shape[-2], : y.shape[-1]] for item, x, y in zip(result, a, b, strict=True)
        )
        return _as_values(items, a, b)

    return Contender(lambda: left @ right, unpadded)


def sort_twice(x: RaggedArray) -> Contender:
    """All values at once, and then stably by their items."""
    values, ids = tensor(x.values), tensor(x.segment_ids().values).int()

    def call() -> Any:
        ordered, order = values.sort(stable=True)
        return ordered[ids[order].argsort(stable=True)]

    return Contender(call)


def subtract_per_item(x: RaggedArray, per_item: Any) -> Contender:
    values, rows, ids = (tensor(a) for a in (x.values, per_item[:, 0], x.segment_ids().values))
    return Contender(lambda: values - rows.index_select(0, ids))


def segment_reduce_maxsim(
    queries: Any, documents: RaggedArray, candidates: Any, grad: Any = None
) -> Contender:
    """The candidates' row numbers are found beforehand. Gathering those rows is timed."""
    import torch

    numbers = documents.positions() + documents.offsets[:-1, None]
    chosen = numbers if candidates is None else numbers[candidates]
    index, offsets = tensor(chosen.values), tensor(chosen.offsets.copy())

    def scores(rows: Any, values: Any) -> Any:
        gathered = values if candidates is None else values.index_select(0, index)
        products = gathered @ rows.flatten(0, -2).T
        best = torch.segment_reduce(products, "max", offsets=offsets, unsafe=True)
        return best.unflatten(1, rows.shape[:-1]).sum(-1, dtype=torch.float32).movedim(0, -1)

    return applied(scores, (queries, documents), grad)


def padded_maxsim(query: Any, documents: RaggedArray, candidates: Any) -> Contender:
    """Padded to the longest document that is scored. Gathering the candidates is timed."""
    import torch

    index = slice(None) if candidates is None else tensor(candidates)
    shape = (None, int(tensor(documents.lengths.copy())[index].max()))
    padded = tensor(documents.to_padded(shape=(*shape, None), truncate=True))
    hidden = ~tensor(documents.padding_mask(shape=shape, truncate=True))[..., None]
    rows = tensor(query)

    def call() -> Any:
        products = (padded[index] @ rows.T).masked_fill_(hidden[index], -torch.inf)
        return products.amax(1).sum(1, dtype=torch.float32)

    return Contender(call)
