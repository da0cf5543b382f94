"""Launchers for `reduce.cu` and `softmax.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, alignment
from ragged.kernels.cuda.segment.spans import cut_into_spans
from ragged.kernels.cuda.segment.tiling import SCALED_PRODUCT, Reducer, choose_tiling
from ragged.kernels.interface import Array, Reduction

_REDUCERS: dict[Reduction, Reducer] = {
    "sum": Reducer("Sum", 8),
    "prod": Reducer("WrappingProduct", 8),
    "mean": Reducer("Mean", 8),
    "var": Reducer("Variance<false>", 32),
    "std": Reducer("Variance<true>", 32),
    "min": Reducer("Extreme<false>", 8),
    "max": Reducer("Extreme<true>", 8),
    "any": Reducer("Any", 8),
    "all": Reducer("All", 8),
    "count_nonzero": Reducer("CountNonzero", 8),
    "logsumexp": Reducer("LogSumExp", 16),
    "argmin": Reducer("ArgExtreme<false>", 16),
    "argmax": Reducer("ArgExtreme<true>", 16),
}

_reduce_tiles = Kernel("segment/reduce.cu", "reduce_tiles")
_reduce_chains = Kernel("segment/reduce.cu", "reduce_chains")
_softmax_split_pieces = Kernel("segment/softmax.cu", "softmax_split_pieces")
_softmax_chains = Kernel("segment/softmax.cu", "softmax_chains")
_softmax_tiles = Kernel("segment/softmax.cu", "softmax_tiles")


def segment_reduce(
    values: Array, offsets: Array, out: Array, *, op: Reduction, empty: Array, ddof: float
) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr)
    reducer = SCALED_PRODUCT if op == "prod" and out.dtype.kind not in "iu" else _REDUCERS[op]
    tiling = choose_tiling(reducer, values.dtype, out.dtype, out.shape[1], aligned)
    partials, tiles, chains = cut_into_spans(tiling, values.shape, offsets)
    empty_bits = int.from_bytes(empty.tobytes(), "little")
    _reduce_tiles(*tiles, out, values, offsets, *partials, empty_bits, ddof, shared=tiling.shared)
    _reduce_chains(*chains, out, *partials, ddof)


def segment_softmax(values: Array, offsets: Array, out: Array, *, log: bool) -> None:
    if out.size == 0:
        return
    aligned = alignment(values.data.ptr, out.data.ptr)
    tiling = choose_tiling(_REDUCERS["logsumexp"], out.dtype, out.dtype, out.shape[1], aligned, log)
    partials, tiles, chains = cut_into_spans(tiling, values.shape, offsets)
    _softmax_split_pieces(*tiles, values, *partials, shared=tiling.shared)
    _softmax_chains(*chains, *partials)
    _softmax_tiles(*tiles, out, values, offsets, *partials, shared=tiling.shared)
