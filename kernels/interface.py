"""The functions that `cpu` and `cuda` both offer. All of `ragged.kernels` is private.

Kernels trust their caller, which has checked shapes, dtypes, devices and offsets:

- Arrays are NumPy's for `cpu` and CuPy's for `cuda`, in native byte order, and C-contiguous unless
  stated. They are aligned to their element and no further. Inputs may be read-only.
- `offsets` is int64, has one entry more than there are items, starts at 0, never falls, and ends
  at the row total. Any size may be zero: items, rows of an item, features.
- The caller allocates results with `empty`, and a kernel writes every element of them.
- "Floats" are float16, bfloat16, float32 and float64; halves are computed in float32 and rounded
  once. The kernels that only move data take any dtype of 1, 2, 4, 8 or 16 bytes, bit for bit.
- The same input gives the same bits whatever the thread count, and a NaN stays in its own item.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
Recurrence: TypeAlias = Literal[
    "affine", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"
]
Reduction: TypeAlias = Literal[
    "sum", "prod", "mean", "var", "std", "min", "max",
    "any", "all", "count_nonzero", "logsumexp", "argmin", "argmax", "nansum", "nanmean",
    "count_nan",
]  # fmt: skip
Side: TypeAlias = Literal["left", "right", "equal"]
Seed: TypeAlias = Any  # An int; or, on a GPU only, a uint64 array (1,) that holds it.
ANY_LENGTH = 2**31 - 1  # No item of attention is longer.
MAX_NARROW_HEAD = 256  # Wider heads have no derivatives, and no neighborhood attention.
Arithmetic: TypeAlias = Literal["add", "subtract", "multiply", "divide"]
Norm: TypeAlias = Literal["layer", "rms", "l2"]
Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh"]

FINGERPRINT_BYTES = 32 * 1024  # Each word of a fingerprint stands for this much memory.
OVERWRITTEN = (
    "an array that the gradient depends on was written to between its use and the backward pass; "
    "pass a copy of it, or write to it afterwards"
)


class Matrices(NamedTuple):
    """One matrix for each group and head. `values` is (rows, heads, R, C), with any strides.

    Entry (i, j) of group g and head h depends on which of the matrix's two sides are ragged. A
    ragged side has size 1 in `values`, and `columns` is the group's number of columns:

    | ragged side | entry                                         |
    | neither     | values[starts[g], h, i, j]                    |
    | rows        | values[starts[g] + i, h, 0, j]                |
    | columns     | values[starts[g] + j, h, i, 0]                |
    | both        | values[starts[g] + i * columns + j, h, 0, 0]  |

    `starts` is int64 (groups,), in any order and with repeats. None stands for 0, 1, 2, ...
    """

    values: Array
    starts: Array | None


class Window(NamedTuple):
    """Which keys a query sees along one spatial axis. 1 <= stride <= size, and dilation >= 1.

    On an axis of length n, query i has g = i % dilation and p = i // dilation, and its group has
    m = ceil((n - g) / dilation) members. It sees the keys g + dilation * j for start <= j < end:

    | causal | leader                                          | start                  | end     |
    | no     | min(p // stride * stride + stride // 2, m - 1)  | leader - size // 2     | + size  |
    | yes    | min(p // stride * stride + stride - 1, m - 1)   | leader - size + 1      | p + 1   |

    If not causal, start is first lowered to at most m - size. It is raised to at least 0 before end
    is found, and end is at most m. So a query always sees itself. No number is above 2**29.
    """

    size: int
    stride: int
    dilation: int
    causal: bool


class PerPair(NamedTuple):
    """An entry for each item, head, query and key. `values` is (rows, H), with any strides.

    For item b, which has Lk keys, query i and key j are in this row of `values`:

    | by_query | by_key | row                    |
    | yes      | yes    | starts[b] + i * Lk + j |
    | yes      | no     | starts[b] + i          |
    | no       | yes    | starts[b] + j          |

    `starts` is int64 (B,). None stands for zeros: all items share the entries, and if those are by
    pair, the lengths too. Under a mask the items lie in order, in `values` and in unpaged keys.
    """

    values: Array
    starts: Array | None
    by_query: bool
    by_key: bool


class Scoring(NamedTuple):
    """What attention does besides scaling and its band. "Wide" is the dtype of its lse.

    A scaled score s becomes `softcap * tanh(s / softcap)` unless `softcap` is 0. It then gains the
    wide `bias`, and loses `slopes[b, h] * abs(j - p)`, where `slopes` is wide (B, H) and p is the
    query's key position. Where bool `mask` is False or the bias is -inf, it is replaced by -inf,
    whatever it was. Such a pair is hidden, as are those outside the band.

    The lse is that of those scores. Each weight is then multiplied by `kept_scale`, or by 0 if its
    random word is less than `threshold`, which is 0 (no dropout) to 2**32. For query i and key j of
    item b and query head h, that is word `i % 2 * 2 + j % 2` of Philox4x32-10 with the counter
    (i // 2, j // 2, h, b % 2**32) and `seed` as the key, low word first.
    """

    mask: PerPair | None = None
    bias: PerPair | None = None
    slopes: Array | None = None
    softcap: float = 0.0
    threshold: int = 0
    kept_scale: float = 1.0
    seed: Seed = 0


class AttentionParams(NamedTuple):
    """One attention problem, as the forward kernel and those of its derivatives all take it.

    q is (Nq, H, D), k is (Nk, Hkv, D) and v is (Nk, Hkv, Dv): floats of one dtype. D is from 1 to
    576 and Dv from 1 to 512, but for gradients and tangents both are at most MAX_NARROW_HEAD.
    The three may have any row and head strides (whole elements, zero and negative too),
    and their last axis is contiguous. Head h reads kv head h // (H // Hkv), as in GQA.

    `q_offsets` and `k_offsets` cut the rows into items, as flash-attention's `cu_seqlens` do, and
    int64 `k_lengths` (B,) counts each item's keys. The forward kernel, and no other, also takes
    keys that do not lie back to back. Key j of item b, for j < `k_lengths[b]`, is then this row:

    | page_table | row of k and v                                            |
    | None       | k_offsets[b] + j, with the first B offsets in any order   |
    | given      | page_table[b, j // page_size] * page_size + j % page_size |

    `page_table` is int32 (B, most pages), and `page_size` is from 1 to 2**29. Items may share
    pages. With a page table `k_offsets` is not read, nor are the entries after an item's last page.

    Query i sits at key position p = i + Lk - Lq (p = i if `top_left`) and sees the keys from
    p - left to p + right; -1 leaves a side unbounded. `scale` is any finite number. The two of a
    hidden pair have no effect on each other, in results or in derivatives, whatever they hold.
    """

    q: Array
    k: Array
    v: Array
    q_offsets: Array
    k_offsets: Array
    k_lengths: Array
    scale: float
    left: int = -1
    right: int = -1
    top_left: bool = False
    scoring: Scoring | None = None
    page_table: Array | None = None
    page_size: int = 0


class PageNumbering(NamedTuple):
    """How the `pages` of a pool, of `page_size` rows each, become pages of `AttentionParams`.

    Each is cut into `parts`, and part i of page p gets the number `p * page_step + i * part_step`.
    """

    pages: int
    page_size: int
    longest: int
    parts: int = 1
    page_step: int = 1
    part_step: int = 0


class BoundedAttentionParams(AttentionParams):
    """A problem in which no item has both more queries and more keys than `longest`.

    That only spares a GPU launches that would have no work, so any true bound gives the same bits.
    """

    longest: int = ANY_LENGTH


class NeighborhoodParams(NamedTuple):
    """An attention problem in which each item's rows, of q, k and v alike, form a grid in C order.

    `sizes` holds int64 (B,) for each of the one to three axes, and `windows` a Window. An item's
    sizes multiply to its rows, which are at most 2**29. A query sees the keys that are in its
    window along every axis. All else is as in `AttentionParams`.
    """

    q: Array
    k: Array
    v: Array
    offsets: Array
    sizes: Sequence[Array]
    scale: float
    windows: Sequence[Window]


class Pairs(NamedTuple):
    """The queries and documents of MaxSim, and which of them meet.

    Both are floats (rows, D) of one dtype, and no document has 2**31 rows. `pair_offsets` cuts the
    pairs among the queries. int64 `candidates` (P,) has each pair's document; one that is negative
    or too large stands for an empty document. If it is None, every query meets all documents in
    order.
    """

    queries: Array
    documents: Array
    query_offsets: Array
    document_offsets: Array
    pair_offsets: Array
    candidates: Array | None


class Matches(NamedTuple):
    """What each query row of each pair found in its document: all that MaxSim's rules need.

    `found[offsets[p] + i]` is two int32 for row i of pair p's query: the first of the document's
    rows with the best product, and how many have it, which is 0 for an empty document. A NaN beats
    any number and ties with another. int64 `owners` (P,) has each pair's query. `found` may
    have spare rows at its end, which are neither written nor read.
    """

    found: Array
    offsets: Array
    owners: Array


Extent: TypeAlias = Literal["element", "scalar", "row", "item", "item_row"]
FORMULA_STEPS = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "square", "absolute", "sqrt",
    "exp_of_negative", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "bitwise_and", "bitwise_or", "where",
})  # fmt: skip


class Formula(NamedTuple):
    """An elementwise expression over (N, F) values, whose rows belong to B items.

    `operands` has the extent of each, and the name of its dtype: bool, or floats that widen to
    `dtype`. In the order of `Extent`, their shapes are (N, F), (), (N, 1), (B, 1) and (B, F).

    The operands and then the `steps` are numbered from 0, and the last is the result. A step is one
    of `FORMULA_STEPS` and the numbers of its arguments, or "constant" and the text of a float. Each
    rounds to `dtype`, which is float32 or float64, as NumPy's function of that name does.
    """

    operands: tuple[tuple[Extent, str], ...]
    steps: tuple[tuple[Any, ...], ...]
    dtype: str


class Kernels(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
        """Unwritten, contiguous, writable memory on the device of `like`, 64-byte aligned."""

    def segment_ids(self, offsets: Array, out: Array, *, positions: bool) -> None:
        """Give each row of int64 `out` its item's index, or its own index within that item."""

    def check_range(
        self, numbers: Array, out: Array, *, least: int, stop: int, ignored: int | None,
        error: type[Exception], message: str,
    ) -> None:  # fmt: skip
        """Copy a vector of int32 or int64, of which each must be `ignored` or in [least, stop).

        Otherwise the CPU raises `error`, and puts the number and `stop` in the `{}` of `message`.
        A GPU fails a device-side assertion with that message.
        """

    def check_offsets(
        self, offsets: Array, twin: Array | None, out: Array, *, rows: int, longest: int
    ) -> None:
        """Copy int64 `offsets`, which are not trusted, and fail as `check_range` does if need be.

        They must rise from 0 to `rows`, by at most `longest` a step, and equal `twin` if given.
        """

    def check_pages(
        self, table: Array, lengths: Array, numbering: PageNumbering, out_table: Array,
        out_lengths: Array, *, compare: bool,
    ) -> None:  # fmt: skip
        """Turn a page table that is not trusted into one for `AttentionParams`, or fail.

        `table` (B, W) and `lengths` (B,) are int32 or int64, with any strides. Each length must be
        from 0 to `numbering.longest`, and each entry up to an item's last page must name a page.
        `out_table` is int32 (B, W * parts), unset after the last page, and `out_lengths` is int64.
        With `compare` the two are not written, and must hold those results already.

        The CPU raises IndexError or ValueError, and a GPU fails a device-side assertion.
        """

    def gather(self, table: Array, index: Array, out: Array) -> None:
        """Copy rows of `table` (N, F) to `out` (M, F), by int32 or int64 `index` (M,).

        Negative indices count from the end. An index outside [-N, N) gives a row of zero bytes.
        """

    def copy_runs(
        self, values: Array, offsets: Array, starts: Array | None, steps: Array | int, out: Array
    ) -> None:
        """Give row p of item b of `out` (M, F) row `starts[b] + p * steps[b]` of `values` (N, F).

        `offsets` cuts `out`. `starts` and `steps` are int64 (B,); None for `starts` stands for
        0, 1, 2, ... and an int for `steps` serves all items. A step may be 0 or negative. Every row
        that is named exists, but an empty item's start and step may be anything.
        """

    def segment_shift(
        self, values: Array, offsets: Array, shifts: Array | int, out: Array, *,
        fill: Array | None, reverse: bool,
    ) -> None:  # fmt: skip
        """Give row p of item b of `out` (N, F) row `p - shifts[b]` of that item of `values`.

        `shifts` is any int64 (B,), or an int that serves all items; `reverse` negates it. Where the
        item has no such row, `out` gets `fill`, as in `pad`. With None the rows wrap around.
        """

    def compress(self, values: Array, keep: Array, out: Array) -> None:
        """Copy to `out` (M, F), in order, the rows of `values` (N, F) that bool `keep` marks.

        M is the number of nonzero bytes in `keep`. Should it not be, no access leaves a buffer.
        """

    def pad(self, values: Array, offsets: Array, out: Array, *, fill: Array, left: bool) -> None:
        """Copy `values` (N, F) to `out` (B, W, F); an item longer than W keeps its first W rows.

        `fill` is a 0-d NumPy array of the same dtype. It goes before the rows if `left`.
        """

    def unpad(self, padded: Array, offsets: Array, out: Array, *, left: bool) -> None:
        """Undo `pad`: `padded` is (B, W, F), `out` is (N, F), and no item is longer than W."""

    def segment_reduce(
        self, values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
    ) -> None:
        """Reduce each item's rows of `values` (N, F) to one row of `out` (B, F).

        An item with no rows gets `empty`, a 0-d NumPy array of the dtype of `out`.

        | op                        | values        | out                                        |
        | sum, prod                 | bool, integer | int64 (uint64 if unsigned), wrapping       |
        | mean, var, std, logsumexp | bool, integer | float64                                    |
        | those six                 | floats        | the same dtype                             |
        | min, max                  | any of these  | the same dtype; NaN wins                   |
        | any, all                  | any of these  | bool; NaN is true                          |
        | count_nonzero             | any of these  | int64                                      |
        | argmin, argmax            | any of these  | int64, item-local: first NaN, or first tie |
        | nansum, nanmean           | float32 or 64 | the same dtype; 0 and NaN if all are NaN   |
        | count_nan                 | floats        | int64                                      |

        var and std divide by max(rows - ddof, 0), and stay accurate under a large mean.
        Long float sums are blocked, so that their error does not grow with the length.
        A product of floats overflows or underflows only if its exact value does.
        logsumexp is NaN with any NaN, else +inf with any +inf, and -inf if all are -inf.
        """

    def segment_softmax(self, values: Array, offsets: Array, out: Array, *, log: bool) -> None:
        """Softmax (or its log) down each item's rows of floats (N, F), feature by feature.

        A column that holds a NaN or +inf, or only -inf, is NaN throughout that item.
        """

    def segment_arithmetic(
        self, values: Array, per_item: Array, offsets: Array, out: Array, *, op: Arithmetic,
        reflected: bool,
    ) -> None:  # fmt: skip
        """`row op per_item[b]`, or `per_item[b] op row` if `reflected`, for each row of item b.

        `values` and `out` are floats (N, F) and may be the same memory. `per_item` is (B, F), of
        the same dtype. Results are correctly rounded, as those of the library's ufunc are.
        """

    def segment_scan(
        self, values: Array, offsets: Array, out: Array, *, op: Literal["sum", "prod"]
    ) -> None:
        """Inclusive running sums or products down each item's rows of `values` (N, F).

        `out` is (N, F), of the dtype that `segment_reduce` gives for `op`. Halves keep their
        running total in at least float32. A product of floats overflows or underflows only where
        one that is taken in order does.
        """

    def segment_recurrence(
        self, b: Array, a: Array | None, initial: Array | None, offsets: Array, out: Array, *,
        op: Recurrence, reverse: bool,
    ) -> None:  # fmt: skip
        """The general scan of each item's rows of `b` (N, F), from its last row if `reverse`.

        "affine" is `out[t] = a[t] * out[t - 1] + b[t]`, on floats. Up to rounding it gives what
        that loop gives in float64, whatever the products of `a` are. `a` is (N or 1, F or 1), of
        any float dtype. `initial` stands before each item. It is (B or 1, F or 1), in `b`'s dtype.

        Any other `op` is the `accumulate` of that ufunc, and `a` and `initial` are None.
        """

    def segment_correlate(
        self, x: Array, taps: Array, x_offsets: Array, tap_offsets: Array | None, offsets: Array,
        lags: Array, out: Array, *, step: int,
    ) -> None:  # fmt: skip
        """Within item i, `out[t]` is the sum over k of `x[t + lags[i] + step * k] * taps[k]`.

        All three are vectors of one dtype, a float or int64, and sums have 64 bits. `step` is 1 or
        -1. Terms outside the item are left out. With no `tap_offsets`, each item has all the taps.
        """

    def segment_sort(
        self, keys: Array, offsets: Array, out: Array, *, indices: bool, descending: bool
    ) -> None:
        """Sort each item of `keys` (N,), which are bools, integers or floats.

        `out` (N,) gets the keys, bit for bit, or with `indices` their int64 places within the item.
        Every NaN is greater than +inf, and equal to any other; -0.0 equals 0.0. Equal keys keep
        their order, also if `descending`.
        """

    def segment_select(
        self, keys: Array, offsets: Array, ranks: Array, out: Array, *, nan_wins: bool
    ) -> None:
        """Find the keys that an ascending `segment_sort` would put at `ranks` (R, B) of each item.

        `out` (R, B) gets their rows of `keys` (N,). Both are int64. Each rank is below its item's
        length, but that those of an empty item may be any, and give N. With `nan_wins`, an item
        that holds a NaN takes its last rank for each.
        """

    def segment_partition(
        self, keys: Array, offsets: Array, out_offsets: Array, out: Array, *, rank: int,
        descending: bool,
    ) -> None:  # fmt: skip
        """Split each item of `keys` (N,) at its pivot: the key that `segment_sort` puts at `rank`.

        A negative rank counts from the item's end, and one beyond the item is taken to the nearest.
        `out` gets int64 places within the item: those that the sort puts before the pivot, the
        pivot's, and the others. Each side is in rising order. Its items have `out_offsets`, and
        each is as long as that of `keys` or ends with the pivot.
        """

    def segment_search(
        self, keys: Array, key_offsets: Array, queries: Array, offsets: Array, out: Array, *,
        side: Side,
    ) -> None:  # fmt: skip
        """Place each of `queries` (N,) among its item's `keys` (K,), which are in ascending order.

        Both are bools, integers or floats, of any two dtypes, and compare exactly, in the order of
        `segment_sort`. int64 `out` (N,) counts the item's keys that are less than the query, or for
        "right" those that are not greater. For "equal" it is the place of the first key that equals
        the query, or else -1; there a NaN equals nothing. Keys out of order give some such place.
        """

    def embedding_bag(
        self, table: Array, index: Array, weights: Array | None, offsets: Array, out: Array, *,
        mode: Literal["sum", "mean", "max"],
    ) -> None:  # fmt: skip
        """Reduce the rows of floats `table` (V, F) that each item of `index` (N,) names to (B, F).

        `index` is int32 or int64; one outside [0, V) stands for a row of zeros. `weights`
        (N,), of the table's dtype, scales each row first; it is None if `mode` is "max". "mean"
        divides by the item's length. In "max" a NaN wins. An empty item gives 0.
        """

    def grouped_matmul(
        self, a: Matrices, b: Matrices, out: Matrices, m: Array | int, k: Array | int,
        n: Array | int, *, groups: int, totals: tuple[int, int, int],
    ) -> None:  # fmt: skip
        """For each group and head, (m, k) of `a` times (k, n) of `b` into (m, n) of `out`.

        Each of m, k and n is an int, or if that side is ragged the offsets (groups + 1,) of its
        sizes. `totals` holds the sums of m, k and n over all groups. A k of 0 gives zeros.

        All three have as many heads, and one dtype: a float, or int64, which wraps. `a` and `b` may
        have any strides (whole elements, zero and negative too); they are read fastest if
        neighbours along one side of the matrix are neighbours in memory. In `out`, either that
        holds for one side or the matrices are vectors; its groups lie in order and back to back.
        """

    def norm(
        self, x: Array, weight: Array | None, bias: Array | None, out: Array, *, kind: Norm,
        eps: float,
    ) -> None:  # fmt: skip
        """Normalise each row of floats (N, F), times `weight` plus `bias`: (F,), of that dtype.

        | kind  | normalised row                     |
        | layer | (x - mean(x)) / sqrt(var(x) + eps) |
        | rms   | x / sqrt(mean(x * x) + eps)        |
        | l2    | x / max(sqrt(sum(x * x)), eps)     |

        A row whose squares would overflow or underflow is scaled first.
        """

    def norm_backward(
        self, x: Array, weight: Array | None, grad: Array, d_x: Array, d_weight: Array | None,
        d_bias: Array | None, *, kind: Norm, eps: float,
    ) -> None:  # fmt: skip
        """The gradients of `norm`, from that of its result. All arrays have one dtype.

        `d_weight` and `d_bias` are None if not wanted. They are sums over all rows, which are
        blocked, and 0 if there is no row. An "l2" row shorter than `eps` has the slope 1 / eps.
        """

    def activation(self, x: Array, out: Array, *, kind: Activation) -> None:
        """A function of each of floats (N,). "gelu" is by erf. NaN gives NaN, also in "relu"."""

    def activation_backward(self, x: Array, grad: Array, out: Array, *, kind: Activation) -> None:
        """`grad` times the slope of `activation` at `x`, which is 1 at +inf and 0 at -inf.

        "relu" gives 0 wherever x <= 0, whatever `grad` holds, and `grad` elsewhere.
        """

    def rotary(
        self, x: Array, positions: Array, out: Array, *, base: float, interleaved: bool,
        inverse: bool,
    ) -> None:  # fmt: skip
        """Turn pair i of each head of floats (N, H, D) by `positions[n] * base ** (-2 * i / D)`.

        Pair i is features (i, i + D / 2), or (2 * i, 2 * i + 1) if `interleaved`, and (a, b)
        becomes (a cos - b sin, b cos + a sin). `inverse` negates the angle. D is even. `positions`
        (N,) is int64 or float64, of any sign. Angles are brought into one turn in float64, so a far
        position loses no accuracy. `x` may have strides as q may in `AttentionParams`.
        """

    def dropout(self, x: Array, out: Array, *, threshold: int, scale: float, seed: Seed) -> None:
        """Each of floats (N,) times `scale`, or 0 if its random word is less than `threshold`.

        Element n takes word n % 4 of Philox4x32-10, with n // 4 as the counter and `seed` as the
        key, both low word first. 0 <= `threshold` <= 2**32 and 0 <= `seed` < 2**64.
        """

    def cross_entropy(
        self, logits: Array, targets: Array, loss: Array, moments: Array, *, ignore_index: int
    ) -> None:
        """`-log_softmax(row)[target]` for each row of floats (N, C), with int64 `targets` (N,).

        `moments` (N, 2) gets each row's maximum, and the log of the sum of `exp(row - maximum)`.
        It and `loss` (N,) are float32 (float64 for float64). C >= 1, and a logit may be -inf. A row
        whose target is `ignore_index` gets zeros in both, whatever it holds. Any other target
        outside [0, C) gives a loss of NaN.
        """

    def cross_entropy_backward(
        self, logits: Array, targets: Array, moments: Array, grad: Array, out: Array, *,
        ignore_index: int,
    ) -> None:  # fmt: skip
        """`grad[n] * (softmax(row) - one_hot(target))`, with `grad` (N,) in the dtype of `moments`.

        An ignored row gets zeros, whatever it or `grad` holds. One whose target is outside [0, C)
        gets NaN.
        """

    def attention(self, params: AttentionParams, out: Array, lse: Array) -> None:
        """The softmax of each query's scores, times the values.

        `out` is (Nq, H, Dv). `lse` is (Nq, H): natural logs, in float32 (float64 for float64).
        A query that sees no key gets 0, and an lse of -inf.
        """

    def attention_backward(
        self, params: AttentionParams, out: Array, lse: Array, d_out: Array, d_lse: Array | None,
        d_q: Array, d_k: Array, d_v: Array, d_bias: PerPair | None = None,
    ) -> None:  # fmt: skip
        """The gradients of q, k and v, from `attention`'s results and their gradients.

        `d_out` may have strides as q may. None for `d_lse` stands for zeros. Weights are
        recomputed, so scratch memory is at most linear in the rows. They sum to 1 even where `lse`
        is too large to hold the log of their sum. A query that sees no key, and a key that no query
        sees, get 0.

        `d_bias` gets the gradients of the final scores, which are 0 for hidden pairs. It is wide,
        contiguous and by key, and its items lie back to back. If it is not by query too, it gets
        their sums over each item's queries.
        """

    def attention_tangent(
        self, params: AttentionParams, out: Array, lse: Array, t_q: Array, t_k: Array, t_v: Array,
        t_out: Array, t_lse: Array, t_bias: PerPair | None = None,
    ) -> None:  # fmt: skip
        """The tangents of `attention`'s results, from those of q, k and v.

        The three may have strides as q may. The rest is as in `attention_backward`, and a query
        that sees no key gets 0 in both results. `t_bias` is laid out as the bias, but for its
        strides, and is ignored for hidden pairs.
        """

    def attention_weights(
        self, params: AttentionParams, lse: Array, pair_offsets: Array, out: Array
    ) -> None:
        """`attention`'s weights after dropout, from its `lse`; exactly 0 for hidden pairs.

        `out` is (pairs, H), in the dtype of q. Query i and key j of item b are in row
        `pair_offsets[b] + i * Lk + j`. `params.v` is not read.
        """

    def neighborhood(self, params: NeighborhoodParams, out: Array, lse: Array) -> None:
        """As `attention`."""

    def neighborhood_backward(
        self, params: NeighborhoodParams, out: Array, lse: Array, d_out: Array, d_q: Array,
        d_k: Array, d_v: Array,
    ) -> None:  # fmt: skip
        """As `attention_backward`, where `lse` has no gradient."""

    def neighborhood_tangent(
        self, params: NeighborhoodParams, out: Array, lse: Array, t_q: Array, t_k: Array,
        t_v: Array, t_out: Array, t_lse: Array,
    ) -> None:  # fmt: skip
        """As `attention_tangent`."""

    def maxsim(self, pairs: Pairs, out: Array) -> None:
        """For each pair, the sum over its query's rows of the best product with a document row.

        `out` (P,) is *wide*: float32, or float64 for float64. A NaN wins. An empty document gives
        -inf, and any other gives 0 with an empty query. A pair's bits depend on no other pair.
        """

    def maxsim_matches(self, pairs: Pairs, matches: Matches) -> None:
        """Fill `matches.found`."""

    def maxsim_query_gradient(
        self, pairs: Pairs, matches: Matches, grad: Array, out: Array
    ) -> None:
        """The wide gradient of the queries, from that of the scores. Tied rows share evenly.

        Here and below `pairs.candidates` is given, and is not negative. The `grad` of a pair with
        an empty document is ignored, whatever it holds.
        """

    def maxsim_document_gradient(
        self, pairs: Pairs, matches: Matches, grad: Array, uses: Array, use_offsets: Array,
        out: Array,
    ) -> None:  # fmt: skip
        """The gradient of the documents, in their dtype.

        int64 `uses[use_offsets[b] : use_offsets[b + 1]]` lists the pairs that have document b.
        """

    def maxsim_tangent(
        self, pairs: Pairs, matches: Matches, t_queries: Array | None, t_documents: Array | None,
        out: Array,
    ) -> None:  # fmt: skip
        """The tangent of the scores. `t_queries` is wide, and None stands for zeros."""

    def fingerprint(self, data: Array, out: Array) -> None:
        """Give int64 `out` a hash of each FINGERPRINT_BYTES of `data`, and of any rest.

        `data` has any shape, dtype and alignment. A change of one byte always shows, and any
        other change, such as a swap, unless two 64-bit hashes collide. Hashes may depend on the
        device, and on the address modulo 16.
        """

    def check_fingerprint(self, data: Array, expected: Array) -> None:
        """Fail with OVERWRITTEN unless `fingerprint` would give `expected`.

        The CPU raises RuntimeError, and a GPU fails a device-side assertion.
        """


HALF_STEP = 32  # The values that `half_ufunc` and `half_lookup` write, or skip, together.
UNUSUAL_HALF = 0x7FFF  # A NaN in both kinds of half.


class HostKernels(Kernels, Protocol):
    """What the CPU has besides: it can read lengths as it plans, and NumPy is slow on halves."""

    def locate(self, index: Array, offsets: Array, table_offsets: Array, out: Array) -> bool:
        """Number the elements of a table (N, F) that int64 `index` (M, F) names within its items.

        `offsets` cuts `index`. Each index names a row of that item of the table, in its own column,
        and a negative one counts from the end. Returns whether all are in range; if not, `out`
        (M, F) may hold anything.
        """

    def true_places(self, mask: Array, offsets: Array, out: Array, out_offsets: Array) -> None:
        """The places within their items of the true ones of `mask` (N,), and offsets for those.

        `out` has an int64 for each true one.
        """

    def place_runs(
        self, values: Array, starts: Array, lengths: Array, targets: Array, offsets: Array,
        out: Array,
    ) -> None:  # fmt: skip
        """Copy `lengths[b]` rows of `values` (N, F), from `starts[b]` on, to row `targets[b]` on.

        `offsets` cuts `out` (M, F), and run b lands within item b. No other row is written. Each
        row of `values` is contiguous, but they may lie any distance apart.
        """

    def sum_by_bin(self, index: Array, terms: Array, out: Array) -> None:
        """`np.bincount(index, terms, len(out))` of float64 terms, with compensated sums.

        `index` is int64, and all of it is in range.
        """

    def half_ufunc(self, x: Array, y: Array, out: Array, skipped: Array, *, op: str) -> bool:
        """NumPy's ufunc `op` of halves or float32, rounded to `out`. For one operand, y is x.

        An operand has the shape of `out`, and may be `out`. Or it is a vector that repeats: a
        period of at least `HALF_STEP` values, and then its first `HALF_STEP` again.

        `skipped` has a False for each step of `out`. A step with a NaN, a new infinity, or the
        maximum or minimum of 0 and -0 is not written, and gets True. Returns whether any did.
        """

    def half_lookup(self, table: Array, x: Array, out: Array, skipped: Array) -> bool:
        """`out = table[x]`, on the bits of halves. It skips a step that finds `UNUSUAL_HALF`."""

    def evaluate_formula(
        self, formula: Formula, operands: Sequence[Array], offsets: Array, out: Array
    ) -> None:
        """Round the formula's values to `out` (N, F), which is floats, or bool for a mask."""

    def reduce_formula(
        self, formula: Formula, operands: Sequence[Array], offsets: Array, out: Array, *,
        op: Literal["sum", "min", "max"],
    ) -> None:  # fmt: skip
        """`segment_reduce` of the formula's values, bit for bit. `empty` is `op`'s identity."""

    def linear(self, x: Array, weight: Array, bias: Array | None, *, threads: int) -> Array | None:
        """`x @ weight.T + bias`, for two float32 matrices, on at most so many `threads`.

        Returns None for sizes and strides that are left to BLAS.
        """

    def pick_tails(
        self, values: Array, offsets: Array, places: Array, out_offsets: Array, out: Array
    ) -> None:
        """Give an item with n results its `values` at the last n `places`, which are negative.

        All are vectors. Values have 2, 4 or 8 bytes, and places fit in int32.
        """

    def sparse_bags(
        self, table: int, rows: int, features: int, index: int, is_int32: bool, offsets: Array,
        mean: bool, ids: int, out: int,
    ) -> bool:  # fmt: skip
        """`embedding_bag` of a float32 table, which also copies `index` to int64 `ids`.

        All arrays but the offsets are given by their addresses, and none is empty. It gives up, and
        returns False, if an id is outside [0, rows).
        """

    def sparse_bag_terms(self, grad: int, features: int, offsets: Array, out: int) -> None:
        """Row i of float32 `grad` in every row of bag i of `out`. Both are addresses."""

    def prepared_attention(
        self, params: AttentionParams, out: Array, lse: Array
    ) -> Callable[..., None] | None:
        """`attention` with its planning done, or None if that would save little.

        Of q, k, v, `out` and `lse` it reads only shapes, strides and dtypes. The function takes
        the first six of `params`, then `out` and `lse`: arrays like those, with the same offsets.
        """
