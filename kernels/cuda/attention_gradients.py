"""The launchers for attention's backward and tangent."""

from collections.abc import Callable
from typing import Any

from ragged.kernels.cuda.attend import length_class_of
from ragged.kernels.cuda.attention_gradient_tiling import Result, key_passes, variant
from ragged.kernels.cuda.launch import (
    WIDEST_ACCESS,
    Kernel,
    alignment,
    architecture,
    empty,
    f64,
    i32,
    i64,
    pointer,
)
from ragged.kernels.interface import Array


def _sweep_parameters(*operands: str) -> dict[str, Callable[[Any], Any]]:
    """The parameters that every kernel here ends with, as `_Sweeps.launch` passes them."""
    parts = {"": pointer, "_row_stride": i64, "_head_stride": i64}
    return dict(
        {name + part: cast for name in operands for part, cast in parts.items()},
        q_offsets=pointer, k_offsets=pointer, items=i64, heads=i32, group=i32,
        scale=f64, left=i32, right=i32, top_left=i32,
    )  # fmt: skip


_d_queries = Kernel(
    "attention_d_queries.cu", "attention_d_queries",
    d_q=pointer, terms=pointer, out=pointer, lse=pointer, d_lse=pointer, query_total=i64,
    **_sweep_parameters("q", "k", "v", "d_out"),
)  # fmt: skip
_d_keys = Kernel(
    "attention_d_keys.cu", "attention_d_keys",
    d_k=pointer, d_v=pointer, terms=pointer, query_total=i64,
    **_sweep_parameters("q", "k", "v", "d_out"),
)  # fmt: skip
_tangent = Kernel(
    "attention_tangent.cu", "attention_tangent",
    t_out=pointer, t_lse=pointer, out=pointer, lse=pointer,
    **_sweep_parameters("q", "k", "v", "t_q", "t_k", "t_v"),
)  # fmt: skip


class _Sweeps:
    """What the launches for one problem share. `operands` are strided, and start with q, k, v."""

    def __init__(
        self, operands: tuple[Array, ...], out: Array, q_offsets: Array, k_offsets: Array,
        options: tuple[float, int, int, bool],
    ) -> None:  # fmt: skip
        q, k, v = operands[:3]
        self.dtype, self.sizes = q.dtype, (q.shape[2], v.shape[2])
        self.arch, self.items = architecture(out.data.device_id), q_offsets.size - 1
        self.group, self.options = q.shape[1] // max(k.shape[1], 1), options
        self.inputs: list[Any] = []
        itemsize = q.itemsize
        in_bytes = [out.data.ptr, *(size * itemsize for size in self.sizes)]
        for a in operands:
            row_stride, head_stride, _ = a.strides
            self.inputs += a, row_stride // itemsize, head_stride // itemsize
            in_bytes += a.data.ptr, row_stride, head_stride
        self.inputs += q_offsets, k_offsets, self.items
        self.aligned = alignment(*in_bytes) == WIDEST_ACCESS

    def launch(self, kernel: Kernel, result: Result, *arguments: Any) -> None:
        """The blocks share out the rows and heads of the first argument."""
        rows, heads, _ = arguments[0].shape
        if rows == 0:
            return
        length_class = length_class_of(rows, self.items)
        chosen = variant(result, self.dtype, *self.sizes, self.aligned, length_class, self.arch)
        kernel(
            chosen.defines, (rows // chosen.block_rows + self.items) * heads, chosen.threads,
            *arguments, *self.inputs, heads, self.group, *self.options, shared=chosen.shared,
        )  # fmt: skip


def attention_backward(
    q: Array, k: Array, v: Array, q_offsets: Array, k_offsets: Array, out: Array, lse: Array,
    d_out: Array, d_lse: Array | None, d_q: Array, d_k: Array, d_v: Array, *, scale: float,
    left: int, right: int, top_left: bool,
) -> None:  # fmt: skip
    sweeps = _Sweeps((q, k, v, d_out), out, q_offsets, k_offsets, (scale, left, right, top_left))
    queries, heads = lse.shape
    terms = empty((heads, queries, 2), lse.dtype, lse)
    sweeps.launch(_d_queries, "d_q", d_q, terms, out, lse, d_lse, queries)
    for result in key_passes(q.dtype, *sweeps.sizes, sweeps.arch):
        sweeps.launch(_d_keys, result, d_k, d_v, terms, queries)


def attention_tangent(
    q: Array, k: Array, v: Array, q_offsets: Array, k_offsets: Array, out: Array, lse: Array,
    t_q: Array, t_k: Array, t_v: Array, t_out: Array, t_lse: Array, *, scale: float, left: int,
    right: int, top_left: bool,
) -> None:  # fmt: skip
    operands = q, k, v, t_q, t_k, t_v
    sweeps = _Sweeps(operands, out, q_offsets, k_offsets, (scale, left, right, top_left))
    sweeps.launch(_tangent, "tangent", t_out, t_lse, out, lse)
