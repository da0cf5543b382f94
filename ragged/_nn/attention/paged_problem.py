"""The checks and the shape logic of attention over paged keys. No length of a key is read here."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ragged._buffers.devices import (
    require_host_or_same_device,
    require_same_device,
)
from ragged._buffers.inputs import as_dense
from ragged._core.dim import Dim
from ragged._core.operands import unwrap
from ragged._nn.attention import scoring
from ragged._nn.attention.problem import (
    MAX_LENGTH,
    Problem,
    band_of,
    check_features,
    checked_scale,
    length_bound,
    rows_of,
)
from ragged._primitives.paged import PagedInputs
from ragged.kernels.interface import Array

_NO_PAIRS = (
    "the host does not know the lengths of paged keys, and so not the number of pairs; attention "
    "over them returns no weights, and a mask or bias is of keys or of queries. Use causal and "
    "window, or ragged keys"
)


def checked_with_pages(
    q: Any, k: Any, v: Any, causal: Any, window: Any, scale: float | None, mask: Any, bias: Any,
    softcap: Any, slopes: Any, dropout: Any, seed: Any, return_weights: bool,
) -> Problem:  # fmt: skip
    """As `checked`, where k and v are the parts of a `Paged`. v has no table if it is that of k."""
    q = unwrap(q, "q")[0]
    queries = rows_of(q, "q")
    rows, offsets, is_shared = queries._values, queries._segments.offsets, False
    pools = _pool(k["pages"], "k", rows), _pool(v["pages"], "v", rows)
    check_features(rows, *pools)
    table, lengths = _indices(k, rows)
    twins = _indices(v, rows) if "table" in v else (None, None)
    if pools[0].shape[:2] != pools[1].shape[:2]:
        raise ValueError(
            "k and v must have as many pages, of as many rows, unlike pools of shapes "
            f"{pools[0].shape} and {pools[1].shape}"
        )
    if twins[0] is not None and twins[0].shape != table.shape:
        raise ValueError(
            f"paged k and v must have the same table, not shapes {table.shape} and {twins[0].shape}"
        )
    items, is_plain = q.shape[0], mask is bias is slopes is None and not dropout
    if table.shape[0] != items:
        if table.shape[0] != 1:
            raise ValueError(f"q has {items} items but k has {table.shape[0]}")
        # Where all queries are treated alike, they can be one item, which reads the keys once.
        if is_plain and not causal and window is None and items and rows.shape[0] <= MAX_LENGTH:
            offsets, is_shared = offsets[::items], True
    if return_weights:
        raise TypeError(_NO_PAIRS)
    options = band_of(causal, window) | {"scale": checked_scale(scale, q)}
    options["is_trusted"] = "trusted" in k and "table" not in v
    options |= length_bound([queries], is_shared)
    inputs = rows, pools[0], pools[1], offsets, table, lengths, twins[0], twins[1]
    if is_plain and softcap is None:
        return Problem((q,), inputs, options)

    keys = SimpleNamespace(shape=(items, table.shape[1] * pools[0].shape[1]))
    biases, options["bias"] = scoring.as_pairs(_one_sided(bias, "bias", q), "bias", q, keys)
    masks, options["mask"] = scoring.as_pairs(_one_sided(mask, "mask", q), "mask", q, keys)
    held, options["dropout"] = scoring.as_dropout(dropout, seed, q)
    options |= {"softcap": scoring.as_softcap(softcap), "pairs": 0}
    scored = PagedInputs(*inputs, biases, masks, scoring.as_slopes(slopes, q), held)
    return Problem((q,), scored, options)


def _pool(pages: Any, name: str, q: Array) -> Array:
    if type(pages) is type(q) is np.ndarray and pages.dtype == q.dtype:
        return pages
    pool = as_dense(pages, name)
    require_same_device(q, "q", pool, name)
    if pool.dtype != q.dtype or (pool is not pages and pool.dtype != pages.dtype):
        raise TypeError(
            f"q is {q.dtype} but the pages of {name} are {pages.dtype}. Pages are read in place "
            "and never converted, under autocast either; store them in the dtype of q"
        )
    return pool


def _indices(parts: dict[str, Any], q: Array) -> tuple[Array, Array]:
    return _integers(parts["table"], "table", q), _integers(parts["lengths"], "lengths", q)


def _integers(a: Any, name: str, q: Array) -> Array:
    if type(a) is np.ndarray and a.dtype.kind == "i" and a.dtype.isnative:
        return a
    a = as_dense(a, name)
    if a.dtype.kind not in "iu" and a.size:
        raise TypeError(f"{name} must be integers, not {a.dtype}")
    require_host_or_same_device(q, "q", a, name)
    return a


def _one_sided(a: Any, name: str, q: Any) -> Any:
    a = scoring.as_table(a, name, q)
    if a is not None and all(isinstance(n, Dim) or n != 1 for n in (1, 1, *a.shape)[-2:]):
        raise TypeError(_NO_PAIRS)
    return a
