"""Scaled dot-product attention within each item."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from ragged import _primitives
from ragged._buffers.devices import require_same_device
from ragged._buffers.dtypes import is_float
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, describe_difference
from ragged._core.gpu_segments import GpuSegments
from ragged._core.operands import cast, in_dtype, unwrap
from ragged._core.public import public
from ragged._core.typing import Kind, Operand
from ragged._nn.attention import merge, scoring
from ragged._nn.attention.weights import weights_of
from ragged._numpy.creation.from_buffers import from_dense
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.math.ufuncs import multiply
from ragged._primitives.attention import Inputs
from ragged.kernels.interface import Array

_MAX_HEAD_SIZE = 256
# Positions within an item, and sums of two of them, fit in 32 bits. Row numbers have 64.
MAX_LENGTH = 2**29
_UNBOUNDED = -1
_WRONG_AXES = "{} must be (batch, length, heads, features), not shape {}"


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
@public(autocast="half", uncast=("bias", "alibi_slopes", "sinks"))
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

    This is flash attention over a ragged batch. Any of q, k and v may be dense.

    Query i sits at key position `i + Lk - Lq`, so the last query lines up with the last key. A
    query that sees no key gives 0, and an lse of -inf. A hidden key has no effect on the query,
    even if it holds NaN. Scores go through `scale`, `softcap`, `bias`, `alibi_slopes` and `mask`
    in that order.

    Parameters
    ----------
    q : (B, Lq*, H, D)
        The queries. q, k and v share one floating dtype, and D and Dv are at most 256.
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
        Return a tuple that also has `lse`, `weights`, or both.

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
    problem = checked(
        q, k, v, causal, window, scale, mask, bias, softcap, alibi_slopes, dropout, seed,
        return_weights,
    )  # fmt: skip
    q = problem.parameters[0]
    sinks = None if sinks is None else merge.as_sinks(sinks, q)
    out, lse = _primitives.flash_attention(*problem.inputs, **problem.options)
    weights = weights_of(problem, _like(q, lse), lse) if return_weights else None
    if sinks is not None:
        share = merge.share_of_keys(lse, sinks)
        out = cast(multiply(out, share[:, :, None]), out.dtype)
        lse = merge.lse_with(lse, sinks) if return_lse else lse
        if weights is not None:
            weights = in_dtype(
                multiply(weights, _like(q, share).swapaxes(1, 2)[..., None]), out.dtype
            )
    if not (return_lse or return_weights):
        return _like(q, out)
    results = _like(q, out), *([_like(q, lse)] if return_lse else [])
    return (*results, weights) if return_weights else results


class Problem(NamedTuple):
    """The checked arguments of `attention`, and the call of its primitive."""

    parameters: tuple[Any, ...]  # q, k, v and the bias.
    inputs: tuple[Array, ...]
    options: dict[str, Any]
    pairs: Any = None  # The Levels of (B, Lq*, Lk*), if anything has an entry for each pair.


def checked(
    q: Any, k: Any, v: Any, causal: Any, window: Any, scale: float | None, mask: Any, bias: Any,
    softcap: Any, slopes: Any, dropout: Any, seed: Any, return_weights: bool,
) -> Problem:  # fmt: skip
    """The checks and the shape logic of both `attention` and `backward.attention`."""
    q, k, v = unwrap(q, "q")[0], unwrap(k, "k")[0], unwrap(v, "v")[0]
    queries, keys, values = _operand(q, "q"), _operand(k, "k"), _operand(v, "v")
    items, is_shared = queries._shape[0], False
    if keys._shape[0] != items or values._shape[0] != items:
        # Where all queries are treated alike, they can be one item. Else each item needs its keys.
        by_place = causal or window is not None or dropout or return_weights
        alike = mask is bias is slopes is None and not by_place
        is_shared = alike and keys._shape[0] == values._shape[0] == 1 and _fits_one_item(queries)
        if not is_shared:
            k, v = _for_each_item(k, items), _for_each_item(v, items)
            keys, values = _operand(k, "k"), _operand(v, "v")
    check_heads(queries, keys, values, is_shared)
    if keys._dim is not values._dim and not keys._dim._matches(values._dim):
        raise ValueError(
            f"k and v must have equal lengths, but {describe_difference(keys._dim, values._dim)}"
        )
    if causal not in (False, True, "top_left"):
        raise ValueError(f"causal must be True, False or 'top_left', not {causal!r}")
    left, right = _window_sides(window)
    cuts = queries._segments.offsets, keys._segments.offsets, keys._segments.lengths
    if is_shared:
        cuts = cuts[0][::items], *cuts[1:]
    band = {"left": left, "right": 0 if causal else right, "top_left": causal == "top_left"}
    inputs = queries._values, keys._values, values._values, *cuts
    options: dict[str, Any] = {"scale": checked_scale(scale, queries)} | band
    if type(queries._segments) is type(keys._segments) is GpuSegments:
        # Rounded up, since JAX compiles again for each new value of an option.
        longest = min(queries._dim._total if is_shared else queries._dim._max, keys._dim._max)
        options["longest"] = (1 << longest.bit_length()) - 1
    if mask is bias is softcap is slopes is None and not dropout and not return_weights:
        return Problem((q, k, v, None), inputs, options)

    bias, mask = scoring.as_table(bias, "bias", q), scoring.as_table(mask, "mask", q)
    biases, options["bias"] = scoring.as_pairs(bias, "bias", q, k)
    masks, options["mask"] = scoring.as_pairs(mask, "mask", q, k)
    held, options["dropout"] = scoring.as_dropout(dropout, seed, q)
    pairs = offsets = None
    forms = options["bias"], options["mask"]
    if return_weights or any(form and form.by_query and form.by_key for form in forms):
        scoring.require_lengths(queries.shape[1], keys.shape[1])
        pairs = queries._layout.levels.below(keys._dim)
        offsets = pairs.runs(0)._beside(queries._values).offsets
    options |= {"softcap": scoring.as_softcap(softcap), "pairs": pairs.rows if pairs else 0}
    scored = Inputs(*inputs, biases, masks, offsets, scoring.as_slopes(slopes, q), held)
    return Problem((q, k, v, bias), scored, options, pairs)


def _fits_one_item(queries: RaggedArray) -> bool:
    return bool(queries._shape[0] and queries._dim._total <= MAX_LENGTH)


def _for_each_item(a: Any, items: int) -> Any:
    if a.shape[0] != 1:
        return a
    rows = a._values if isinstance(a, RaggedArray) else a[0]
    return broadcast_to(rows, (items, *rows.shape))


def _like(q: Any, rows: Array) -> Any:
    if isinstance(q, RaggedArray):
        return q._around(rows)
    return rows.reshape(*q.shape[:2], *rows.shape[1:])


def _operand(a: Any, name: str) -> RaggedArray:
    if len(a.shape) != 4:
        raise ValueError(_WRONG_AXES.format(name, a.shape))
    x = a if isinstance(a, RaggedArray) else from_dense(a)
    if (axes := x._layout.axes) != (1,):
        advice = "only the length can be ragged, and reshape merges ragged axes"
        if len(axes) == 1:
            advice = f"{name}.swapaxes(1, {axes[0]}) makes it so without a copy"
        raise ValueError(f"{_WRONG_AXES.format(name, a.shape)}; {advice}")
    check_rows(x._dim, name)
    return x


def check_rows(rows: Dim, name: str) -> None:
    if rows._longest_over(MAX_LENGTH) > MAX_LENGTH:
        item = rows.lengths.argmax()
        raise ValueError(f"item {item} of {name} has {rows.max} rows; the limit is {MAX_LENGTH}")


def check_heads(q: RaggedArray, k: RaggedArray, v: RaggedArray, is_shared: bool = False) -> None:
    """Check that q, k and v agree in everything but their lengths."""
    if not q._segments is k._segments is v._segments:
        require_same_device(q._values, "q", k._values, "k")
        require_same_device(q._values, "q", v._values, "v")
    dtype = q._values.dtype
    if not is_float(dtype) or not dtype == k._values.dtype == v._values.dtype:
        raise TypeError(
            f"q, k and v must share one floating dtype, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    for a, name in ((q, "q"), (k, "k"), (v, "v")):
        if not 1 <= (size := a._shape[-1]) <= _MAX_HEAD_SIZE:
            raise ValueError(f"{name} has heads of {size}; the size must be 1 to {_MAX_HEAD_SIZE}")
        if a._shape[0] != q._shape[0] and not is_shared:
            raise ValueError(f"q has {q._shape[0]} items but {name} has {a._shape[0]}")
    (heads, size), (key_heads, key_size) = q._shape[-2:], k._shape[-2:]
    if size != key_size:
        raise ValueError(f"q has heads of {size} but k has heads of {key_size}")
    if key_heads != v._shape[-2]:
        raise ValueError(f"k has {key_heads} heads but v has {v.shape[-2]}")
    if key_heads == 0 or heads % key_heads:
        raise ValueError(f"the {heads} heads of q cannot be shared among the {key_heads} of k")


def checked_scale(scale: float | None, q: RaggedArray) -> float:
    scale = q._shape[-1] ** -0.5 if scale is None else float(scale)
    if not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    return scale


def _window_sides(window: Sequence[int | None] | None) -> tuple[int, int]:
    if window is None:
        return _UNBOUNDED, _UNBOUNDED
    if not hasattr(window, "__len__") or len(window) != 2:
        raise ValueError(f"window must be (left, right), each a count or None, not {window!r}")
    name = "a window side, if not None,"
    left, right = (_UNBOUNDED if n is None else min(as_int(n, name, 0), MAX_LENGTH) for n in window)
    return left, right
