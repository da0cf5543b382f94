"""Which problems the kernels for sm_90a take, and what their variants share."""

from typing import Any

from ragged.kernels.cuda.attention.params import Problem, Traits
from ragged.kernels.cuda.attention.tiling import Variant, variant_of
from ragged.kernels.cuda.common import hopper
from ragged.kernels.cuda.common.launch import WARP
from ragged.kernels.cuda.common.tensor_maps import can_map, ragged_map

_HEADS, _HALF_BYTES = (64, 128, 256), 2
# Within these the scale is a normal float32, and the cap does not magnify the error of its tanh.
_LEAST_SCALE, _LARGEST_SCALE, _LARGEST_CAP = 1e-12, 1e12, 256


def supports(problem: Problem) -> bool:
    traits, s = problem.traits, problem.struct
    if not (
        traits.arch == 90
        and traits.dtype.itemsize == _HALF_BYTES
        and traits.head == traits.value_head in _HEADS
        and traits.aligned
        and not traits.neighborhood
        and _LEAST_SCALE <= s.scale <= _LARGEST_SCALE
        and hopper.is_switched_on()
    ):
        return False
    if traits.scored and not _has_only_a_cap(s.scoring):
        return False
    mapped = ("q",) if traits.paged else ("q", "k", "v", "d_out") if s.d_out.data else "qkv"
    layouts = (_layout(problem, name) for name in mapped)
    return all(can_map(shape[0], *strides) for _, shape, *strides in layouts)


def _has_only_a_cap(scoring: Any) -> bool:
    others = scoring.mask.values or scoring.bias.values or scoring.slopes or scoring.threshold
    return (
        not others and scoring.kept_scale == 1 and _LEAST_SCALE <= scoring.softcap <= _LARGEST_CAP
    )


def _layout(problem: Problem, name: str) -> tuple[int, tuple[int, int, int], int, int]:
    """An operand's address, its shape, and its strides in bytes."""
    s = problem.struct
    a = getattr(s, name)
    rows, heads = (problem.key_total, s.key_heads) if name in "kv" else (s.query_total, s.heads)
    head_stride = a.head_stride if heads > 1 else a.row_stride  # A lone head's may be anything.
    shape = rows, heads, problem.traits.head
    return a.data or 0, shape, _HALF_BYTES * a.row_stride, _HALF_BYTES * head_stride


def map_of(problem: Problem, name: str, box_rows: int, device: int) -> Any:
    """The tensor map of "q", "k", "v" or "d_out", for tiles of so many rows of one head."""
    return ragged_map(device, *_layout(problem, name), box_rows)


def persistent_variant(traits: Traits, consumers: int, shared: int, **more: int) -> Variant:
    """Of a block with a warpgroup that loads, and `consumers` that hold 64 rows each."""
    warps = consumers * hopper.WARPGROUP // WARP
    variant = variant_of(
        traits._replace(scored=False), warps, 16, shared, SOFTCAP=traits.scored, **more
    )
    return variant._replace(threads=variant.threads + hopper.WARPGROUP)
