"""The checks and the shape logic of attention, up to the call of its primitive."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, is_cupy, require_same_device
from ragged._buffers.dtypes import is_float
from ragged._buffers.inputs import as_int
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, describe_difference, uniform
from ragged._core.gpu_segments import GpuSegments
from ragged._core.levels import Levels
from ragged._core.operands import unwrap
from ragged._nn.attention import scoring
from ragged._numpy.creation.from_buffers import from_dense
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._primitives import even_offsets
from ragged._primitives.attention import Inputs
from ragged.kernels.interface import Array

_MAX_HEAD_SIZES = {"q": 576, "k": 576, "v": 512}  # Those of MLA.
# Positions within an item, and sums of two of them, fit in 32 bits. Row numbers have 64.
MAX_LENGTH = 2**29
_UNBOUNDED = -1
_WRONG_AXES = "{} must be (batch, length, heads, features), not shape {}"


class Problem(NamedTuple):
    """The checked arguments of `attention`, and the call of its primitive."""

    parameters: tuple[Any, ...]  # q, k, v and the bias.
    inputs: tuple[Array, ...]
    options: dict[str, Any]
    pairs: Any = None  # The Levels of (B, Lq*, Lk*), if anything has an entry for each pair.


class _DenseRows:
    """A dense q, k or v, under the names that a RaggedArray has for the same things.

    It has no Dim, whose offsets would be uploaded at each call, which a CUDA graph cannot hold.
    """

    def __init__(self, a: Array) -> None:
        items, length, heads, size = self._shape = a.shape
        with device_guard(a):
            self._values = allocation.reshape(a, items * length, heads, size)

    @property
    def _segments(self) -> "_DenseRows":
        return self

    @functools.cached_property
    def offsets(self) -> Array:
        return even_offsets(self._values, *self._shape[:2])

    @property
    def lengths(self) -> Array:
        with device_guard(self._values):
            return self.offsets[1:] - self.offsets[:-1]


def checked(
    q: Any, k: Any, v: Any, causal: Any, window: Any, scale: float | None, mask: Any, bias: Any,
    softcap: Any, slopes: Any, dropout: Any, seed: Any, return_weights: bool,
) -> Problem:  # fmt: skip
    """The checks and the shape logic of both `attention` and `backward.attention`."""
    if not type(q) is type(k) is type(v) is RaggedArray:
        q, k, v = unwrap(q, "q")[0], unwrap(k, "k")[0], unwrap(v, "v")[0]
    queries, keys, values = rows_of(q, "q"), rows_of(k, "k"), rows_of(v, "v")
    items, is_shared = queries._shape[0], False
    if keys._shape[0] != items or values._shape[0] != items:
        # Where all queries are treated alike, they can be one item. Else each item needs its keys.
        by_place = causal or window is not None or dropout or return_weights
        alike = mask is bias is slopes is None and not by_place
        is_shared = alike and keys._shape[0] == values._shape[0] == 1 and _fits_one_item(queries)
        if not is_shared:
            k, v = _for_each_item(k, items), _for_each_item(v, items)
            keys, values = rows_of(k, "k"), rows_of(v, "v")
    check_heads(queries, keys, values, is_shared)
    if keys._shape[1] is not values._shape[1]:
        _check_lengths(k, v)
    of_queries, of_keys = queries._segments, keys._segments
    if type(of_keys) is GpuSegments:
        k_offsets, _, k_lengths = of_keys.current()
    else:
        k_offsets, k_lengths = of_keys.offsets, of_keys.lengths
    cuts = k_offsets if of_queries is of_keys else of_queries.offsets, k_offsets, k_lengths
    if is_shared:
        cuts = cuts[0][::items], *cuts[1:]
    inputs = queries._values, keys._values, values._values, *cuts
    options: dict[str, Any] = {"scale": checked_scale(scale, inputs[0])} | band_of(causal, window)
    options |= length_bound([queries, keys], is_shared)
    if mask is bias is softcap is slopes is None and not dropout and not return_weights:
        return Problem((q, k, v, None), inputs, options)

    bias, mask = scoring.as_table(bias, "bias", q), scoring.as_table(mask, "mask", q)
    biases, options["bias"] = scoring.as_pairs(bias, "bias", q, k)
    masks, options["mask"] = scoring.as_pairs(mask, "mask", q, k)
    held, options["dropout"] = scoring.as_dropout(dropout, seed, q)
    pairs = pair_offsets = None
    forms = options["bias"], options["mask"]
    if return_weights or any(form and form.by_query and form.by_key for form in forms):
        pairs, pair_offsets = _pairs(queries, keys, mask, bias)
    options |= {"softcap": scoring.as_softcap(softcap), "pairs": pairs.rows if pairs else 0}
    scored = Inputs(*inputs, biases, masks, pair_offsets, scoring.as_slopes(slopes, q), held)
    return Problem((q, k, v, bias), scored, options, pairs)


def _pairs(queries: Any, keys: Any, *tables: Any) -> tuple[Levels, Array]:
    """The Levels of (B, Lq*, Lk*), and each item's first pair. Where it can, it uploads nothing."""
    items, sides = queries._shape[0], (queries._shape[1], keys._shape[1])
    scoring.require_lengths(*sides)
    pairs = Levels(items).extended([n if isinstance(n, Dim) else uniform(items, n) for n in sides])
    if type(queries) is type(keys) is _DenseRows:
        return pairs, even_offsets(queries._values, items, math.prod(sides))
    for table in tables:
        if isinstance(table, RaggedArray) and table._layout.axes == (2, 3):
            levels = table._layout.levels
            if all(map(operator.is_, levels.dims, sides)):
                pairs = levels  # These live as long as the table, and so does their upload.
                break
    return pairs, pairs.runs(0)._beside(queries._values).offsets


def length_bound(operands: list[Any], is_shared: bool) -> dict[str, int]:
    """The option `longest`, on a GPU where no size is traced. Shared queries, first, are one item.

    It is rounded up to take few values, since JAX compiles again for each new value of an option.
    """
    lengths = []
    for a in operands:
        if type(a._segments) is GpuSegments:
            lengths.append(a._dim._max)
        elif type(a) is _DenseRows and is_cupy(a._values) and {*map(type, a._shape[:2])} == {int}:
            lengths.append(a._shape[1])
        else:
            return {}
    if is_shared:
        lengths[0] = operands[0]._values.shape[0]
    return {"longest": (1 << min(lengths).bit_length()) - 1}


def _fits_one_item(queries: Any) -> bool:
    return bool(queries._shape[0] and queries._values.shape[0] <= MAX_LENGTH)


def _check_lengths(k: Any, v: Any) -> None:
    is_dense = not isinstance(k, RaggedArray) and not isinstance(v, RaggedArray)
    if not (is_dense and k.shape[1] == v.shape[1]):
        first, second = (rows_of(*each, needs_dim=True)._dim for each in ((k, "k"), (v, "v")))
        if not first._matches(second):
            raise ValueError(
                f"k and v must have equal lengths, but {describe_difference(first, second)}"
            )


def _for_each_item(a: Any, items: int) -> Any:
    if a.shape[0] != 1:
        return a
    rows = a._values if isinstance(a, RaggedArray) else a[0]
    return broadcast_to(rows, (items, *rows.shape))


def rows_of(a: Any, name: str, needs_dim: bool = False) -> Any:
    """q, k or v as a RaggedArray, or as `_DenseRows`."""
    is_ragged = isinstance(a, RaggedArray)
    if len(a._shape if is_ragged else a.shape) != 4:
        raise ValueError(_WRONG_AXES.format(name, a.shape))
    if not (is_ragged or needs_dim or a.shape[1] > MAX_LENGTH):
        return _DenseRows(a)
    x: RaggedArray = a if is_ragged else from_dense(a)
    if (axes := x._layout.axes) != (1,):
        advice = "only the length can be ragged, and reshape merges ragged axes"
        if len(axes) == 1:
            advice = f"{name}.swapaxes(1, {axes[0]}) makes it so without a copy"
        raise ValueError(f"{_WRONG_AXES.format(name, a.shape)}; {advice}")
    if x._dim._total > MAX_LENGTH:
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
    check_features(q._values, k._values, v._values)
    for a, name in ((k, "k"), (v, "v")):
        if a._shape[0] != q._shape[0] and not is_shared:
            raise ValueError(f"q has {q._shape[0]} items but {name} has {a._shape[0]}")


def check_features(q: Array, k: Array, v: Array) -> None:
    """The dtypes of three dense arrays, and their last two axes: the heads, and their size."""
    dtype, shapes = q.dtype, (q.shape, k.shape, v.shape)
    if not is_float(dtype) or not dtype == k.dtype == v.dtype:
        raise TypeError(
            f"q, k and v must share one floating dtype, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    for shape, name in zip(shapes, "qkv", strict=True):
        size, most = shape[-1], _MAX_HEAD_SIZES[name]
        if not 1 <= size <= most:
            raise ValueError(f"{name} has heads of {size}; the size must be 1 to {most}")
    (heads, size), (key_heads, key_size) = shapes[0][-2:], shapes[1][-2:]
    if size != key_size:
        raise ValueError(f"q has heads of {size} but k has heads of {key_size}")
    if key_heads != shapes[2][-2]:
        raise ValueError(f"k has {key_heads} heads but v has {v.shape[-2]}")
    if key_heads == 0 or heads % key_heads:
        raise ValueError(f"the {heads} heads of q cannot be shared among the {key_heads} of k")


def checked_scale(scale: float | None, q: Any) -> float:
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    if not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    return scale


def band_of(causal: Any, window: Any) -> dict[str, Any]:
    if causal not in (False, True, "top_left"):
        raise ValueError(f"causal must be True, False or 'top_left', not {causal!r}")
    left, right = (_UNBOUNDED, _UNBOUNDED) if window is None else _window_sides(window)
    return {"left": left, "right": 0 if causal else right, "top_left": causal == "top_left"}


def _window_sides(window: Sequence[int | None]) -> tuple[int, int]:
    if not hasattr(window, "__len__") or len(window) != 2:
        raise ValueError(f"window must be (left, right), each a count or None, not {window!r}")
    name = "a window side, if not None,"
    left, right = (_UNBOUNDED if n is None else min(as_int(n, name, 0), MAX_LENGTH) for n in window)
    return left, right
