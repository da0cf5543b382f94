"""Scaled dot-product attention within each item."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from ragged import _primitives
from ragged._core.array import RaggedArray
from ragged._core.operands import in_dtype
from ragged._core.typing import Kind, Operand
from ragged._nn.attention import merge
from ragged._nn.attention.paged_problem import checked_with_pages
from ragged._nn.attention.pages import public_with_pages
from ragged._nn.attention.problem import checked
from ragged._nn.attention.weights import weights_of
from ragged._numpy.math.ufuncs import multiply
from ragged.kernels.interface import Array


class Options(TypedDict, total=False):
    """The keywords of `attention` that leave the type of its result alone."""

    causal: bool | Literal["top_left"]
    window: Sequence[int | None] | None
    scale: float | None
    mask: Any
    bias: Any
    softcap: float | None
    alibi_slopes: Any
    sinks: Any
    dropout: float
    seed: Any


@overload
def attention(
    q: Operand[Kind], k: Any, v: Any, *, return_lse: Literal[False] = False,
    return_weights: Literal[False] = False, **options: Unpack[Options],
) -> Kind: ...  # fmt: skip
@overload
def attention(
    q: Operand[Kind], k: Any, v: Any, *, return_lse: Literal[True],
    return_weights: Literal[False] = False, **options: Unpack[Options],
) -> tuple[Kind, Kind]: ...  # fmt: skip
@overload
def attention(
    q: Any, k: Any, v: Any, *, return_lse: bool = False, return_weights: bool = False,
    **options: Unpack[Options],
) -> Any: ...  # fmt: skip
# The bias, the slopes and the sinks go into the scores, which are float32 anyway.
@public_with_pages(uncast=("bias", "alibi_slopes", "sinks"))
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | Literal["top_left"] = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    mask: Any = None,
    bias: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    return_weights: bool = False,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each item and head, with no score matrix in memory.

    This is flash attention over a ragged batch. Any of q, k and v may be dense. k and v may also
    come from `paged` or a `KVCache`. There are then no gradients or weights, and a mask or a bias
    is of keys or of queries, and not of both.

    Query i sits at key position `i + Lk - Lq`, so the last query lines up with the last key. A
    query that sees no key gives 0, and an lse of -inf. A hidden key has no effect on the query,
    even if it holds NaN. Scores go through `scale`, `softcap`, `bias`, `alibi_slopes` and `mask`
    in that order.

    Parameters
    ----------
    q : (B, Lq*, H, D)
        The queries. q, k and v share one floating dtype. D is at most 576 and Dv at most 512, and
        for derivatives both are at most 256.
    k : (B, Lk*, Hkv, D)
        The keys. Query head h reads key head `h // (H // Hkv)`, as in GQA. With a batch of 1,
        k and v are shared by all items.
    v : (B, Lk*, Hkv, Dv)
        The values.
    causal : bool or "top_left"
        Hide the keys after each query's position. With "top_left", query i sits at position i.
    window : (left, right)
        Show only so many keys before and after that position. None leaves a side open.
    scale
        The factor on every score; `D ** -0.5` by default.
    mask : bools that broadcast to (B, H, Lq*, Lk*)
        False hides a key from a query.
    bias : numbers that broadcast to (B, H, Lq*, Lk*)
        Added to the scores. It has a gradient, and -inf hides a key.
    softcap
        A score s becomes `softcap * tanh(s / softcap)`.
    alibi_slopes : (H,) or (B, H)
        A score loses its head's slope times the distance from the query to the key.
    sinks : (H,)
        A logit for each head that joins every softmax, and the lse, but has no value. They have a
        gradient.
    dropout
        The probability that a weight is zeroed. The others are scaled up to make up for it.
    seed
        Which weights `dropout` zeroes, as in `ragged.nn.dropout`.
    return_lse, return_weights
        Return a tuple that also has `lse`, `weights`, or both. A CUDA graph cannot hold weights.

    Returns
    -------
    out : (B, Lq*, H, Dv)
        Dense if q is.
    lse : (B, Lq*, H)
        The log-sum-exp of each query's scores, in float32 (float64 for float64).
    weights : (B, H, Lq*, Lk*)
        The softmax of the scores, after dropout.

    Examples
    --------
    >>> q = ragged.from_lengths(np.zeros((3, 1, 1)), [3])
    >>> v = q.with_values(np.array([10.0, 20.0, 60.0]).reshape(3, 1, 1))
    >>> ragged.attention(q, q, v, causal=True).values.ravel().round(6)
    array([10., 15., 30.])
    >>> out, lse = ragged.attention(q, q, v, window=(1, 0), return_lse=True)
    >>> np.exp(lse.values).ravel().round(6)  # Scores of 0, so this counts each query's keys.
    array([1., 2., 2.])
    """
    is_paged = type(k) is dict and "pages" in k
    problem = (checked_with_pages if is_paged else checked)(
        q, k, v, causal, window, scale, mask, bias, softcap, alibi_slopes, dropout, seed,
        return_weights,
    )  # fmt: skip
    q = problem.parameters[0]
    sinks = None if sinks is None else merge.as_sinks(sinks, q)
    primitive = _primitives.paged_attention if is_paged else _primitives.flash_attention
    out, lse = primitive(*problem.inputs, **problem.options)
    weights = weights_of(problem, _like(q, lse), lse) if return_weights else None
    if sinks is not None:
        out, lse, share = merge.with_sinks(out, lse, sinks, return_lse)
        if weights is not None:
            by_query = _like(q, share).swapaxes(1, 2)[..., None]
            weights = in_dtype(multiply(weights, by_query), out.dtype)
    if not (return_lse or return_weights):
        return _like(q, out)
    results = _like(q, out), *([_like(q, lse)] if return_lse else [])
    return (*results, weights) if return_weights else results


def _like(q: Any, rows: Array) -> Any:
    if isinstance(q, RaggedArray):
        return q._around(rows)
    return rows.reshape(*q.shape[:2], *rows.shape[1:])
