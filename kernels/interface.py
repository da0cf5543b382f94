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

from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
Reduction: TypeAlias = Literal[
    "sum", "prod", "mean", "var", "std", "min", "max",
    "any", "all", "count_nonzero", "logsumexp", "argmin", "argmax",
]  # fmt: skip


class Kernels(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], like: Array) -> Array:
        """Unwritten, contiguous, writable memory on the device of `like`, 64-byte aligned."""

    def segment_ids(self, offsets: Array, out: Array, *, positions: bool) -> None:
        """Give each row of int64 `out` its item's index, or its own index within that item."""

    def gather(self, table: Array, index: Array, out: Array) -> None:
        """Copy rows of `table` (N, F) to `out` (M, F), by int32 or int64 `index` (M,).

        Negative indices count from the end. An index outside [-N, N) gives a row of zero bytes.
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

        var and std divide by max(rows - ddof, 0), and stay accurate under a large mean.
        Long float sums are blocked, so that their error does not grow with the length.
        logsumexp is NaN with any NaN, else +inf with any +inf, and -inf if all are -inf.
        """

    def segment_softmax(self, values: Array, offsets: Array, out: Array, *, log: bool) -> None:
        """Softmax (or its log) down each item's rows of floats (N, F), feature by feature.

        A column that holds a NaN or +inf, or only -inf, is NaN throughout that item.
        """

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, out: Array, *, eps: float
    ) -> None:
        """Normalise each row of floats (N, F). `weight` and `bias` are (F,), of the same dtype."""

    def gelu(self, x: Array, out: Array, *, approximate: bool) -> None:
        """GELU of floats (N,): by erf, or by tanh if `approximate`."""

    def attention(
        self,
        q: Array,
        k: Array,
        v: Array,
        q_offsets: Array,
        k_starts: Array,
        k_lengths: Array,
        out: Array,
        lse: Array,
        *,
        scale: float,
        left: int,
        right: int,
        top_left: bool,
    ) -> None:
        """Attention of q (Nq, H, D) over k (Nk, Hkv, D) and v (Nk, Hkv, Dv), floats of one dtype.

        1 <= D, Dv <= 256. These three may have any row and head strides (whole elements, zero and
        negative too); their last axis is contiguous. Head h reads kv head h // (H // Hkv).
        Item b's keys are the `k_lengths[b]` rows from `k_starts[b]`; both are int64 (B,).

        Query i sits at key position p = i + Lk - Lq (p = i if `top_left`) and sees the keys from
        p - left to p + right; -1 leaves a side unbounded. `scale` is any finite number. A masked
        score is replaced, so a NaN in a key that a query does not see cannot reach that query.

        `out` is (Nq, H, Dv). `lse` is (Nq, H): natural logs, in float32 (float64 for float64).
        A query that sees no key gets 0, and an lse of -inf.
        """
