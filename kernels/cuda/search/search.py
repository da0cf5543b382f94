"""The launcher for `search.cu`."""

from ragged.kernels.cuda.common.launch import Kernel, c_type, ceil_div, defines
from ragged.kernels.interface import Array, Side

_THREADS = 256
SPAN = 4 * _THREADS

_search = Kernel("search/search.cu", "segment_search")


def segment_search(
    keys: Array, key_offsets: Array, queries: Array, offsets: Array, out: Array, *, side: Side
) -> None:
    items = offsets.size - 1
    variant = defines(
        KEY=c_type(keys.dtype), QUERY=c_type(queries.dtype), THREADS=_THREADS, SPAN=SPAN
    )
    blocks = ceil_div(out.size + items, SPAN) if out.size else 0
    _search(
        variant, blocks, _THREADS,
        out, keys, key_offsets, queries, offsets, items, side == "right", side == "equal",
    )  # fmt: skip
