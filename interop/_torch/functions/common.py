"""The table of rules, and the steps that they share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import ragged
from ragged._buffers.boundary import Function, bridged
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import has_shape
from ragged.interop._torch import guard
from ragged.interop._torch.bridge import BRIDGE, fitted_to

RULES: list[Callable[..., Any]] = []
NUMBERS: dict[Any, int] = {}  # For each of torch's functions, the place of its rule.
# Dynamo would trace the NumPy calls on a Dim's lengths as if they were on tensors, and fail.
reads_lengths: Callable[[Function], Function] = torch.compiler.disable(
    reason="under torch.compile only sizes are known, and this call needs lengths"
)


def rule_for(*functions: Any) -> Callable[[Function], Function]:
    def declare(rule: Function) -> Function:
        NUMBERS.update(dict.fromkeys(functions, len(RULES)))
        RULES.append(rule)
        return rule

    return declare


def axis_of(dim: int, ndim: int) -> int:
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim {dim} is out of range for {ndim} axes")
    return int(dim % ndim)


def axes_of(dim: Any, ndim: int) -> list[int]:
    """In order. As in torch, both None and an empty list stand for all of them."""
    dims = dim if isinstance(dim, (list, tuple)) else [] if dim is None else [dim]
    axes = sorted([axis_of(each, ndim) for each in dims])
    if len(set(axes)) < len(axes):
        raise ValueError(f"dim names an axis twice: {dim}")
    return axes or list(range(ndim))


def is_regular(x: Any, axis: int) -> bool:
    """Whether the axis is neither the batch nor ragged, and so is an axis of the values."""
    return axis > 0 and not isinstance(x.shape[axis], Dim)


def axis_in_values(x: RaggedArray, axis: int) -> int:
    return 1 + len([before for before in range(axis) if is_regular(x, before)])


def feature_axes(x: RaggedArray) -> int:
    """How many regular axes follow the last ragged one."""
    return x.ndim - 1 - max(axis for axis in range(x.ndim) if not is_regular(x, axis))


def at(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that applies `entry` to one axis."""
    return (*[slice(None)] * axis, entry)


def without(x: Any, axes: Sequence[int]) -> Any:
    """`x` less some regular axes of size 1."""
    return x[tuple([0 if axis in axes else slice(None) for axis in range(x.ndim)])]


def around(x: RaggedArray, result: Any) -> Any:
    """What torch made of the values of `x`, as ragged arrays with its items."""
    if isinstance(result, tuple):
        return type(result)([around(x, each) for each in result])
    values = x._values
    if result.shape == values.shape and result.device == values.device:
        return guard.marked(x._holding(result), (x, result))
    return x.with_values(result)


def in_dtype(x: Any, dtype: Any) -> Any:
    if dtype is None or dtype == x.dtype:
        return x
    return around(x, x.values.to(dtype)) if isinstance(x, RaggedArray) else x.to(dtype)


def is_float(x: Any) -> bool:
    return bool(x.dtype.is_floating_point or x.dtype.is_complex)


def require_floats(function: Any, x: Any) -> None:
    if not is_float(x):
        raise TypeError(f"torch's {function.__name__} takes floats, not {x.dtype}; see x.to")


def require_ragged(function: Any, x: Any, *dense: Any) -> None:
    """For a function of one ragged array, whose other arguments are `dense`."""
    if not isinstance(x, RaggedArray) or any(isinstance(a, RaggedArray) for a in dense):
        raise TypeError(f"only the input of torch's {function.__name__} can be a ragged array")


def autocast_to_float32(x: RaggedArray, kinds: tuple[str, ...] = ("cuda",)) -> Any:
    """For a function that autocast runs in float32 on these kinds of device."""
    kind = x._values.device.type
    if x.dtype in (torch.float16, torch.bfloat16) and kind in kinds:
        return in_dtype(x, torch.float32 if torch.is_autocast_enabled(kind) else None)
    return x


def on_rows(args: Any, options: Any, target: Any = None) -> tuple[RaggedArray, Any, Any]:
    """The arguments of an elementwise call, as tensors that broadcast as the arrays do.

    The first result has the items of the call's own. It is the `target`, if one is written to.
    """
    given = [*args, *options.values()]
    model = next(a for a in given if isinstance(a, RaggedArray)) if target is None else target
    # Tensors of no axes stay as they are, since they count for less in torch's promotion.
    places = [n for n, a in enumerate(given) if isinstance(a, (RaggedArray, torch.Tensor))]
    places = [n for n in places if given[n].ndim]
    if not all(_lines_up(given[n], model) for n in places):
        arrays = [given[n] for n in places]
        if target is None:
            arrays = list(ragged.broadcast_arrays(*arrays))
            model = arrays[0]
        else:
            arrays = [a if a is target else fitted_to(a, target) for a in arrays]
        for n, a in zip(places, arrays, strict=True):
            given[n] = a
    given = [a.values if isinstance(a, RaggedArray) else a for a in given]
    return model, given[: len(args)], dict(zip(options, given[len(args) :], strict=True))


def _lines_up(a: Any, model: RaggedArray) -> bool:
    if isinstance(a, RaggedArray):
        return a is model or BRIDGE.same_layout(a, model)
    return bool(a.ndim <= feature_axes(model))


@bridged
def has_shape_of(a: Any, like: Any) -> bool:
    """Under a compiler, the graph compares the lengths as it runs."""
    return has_shape(a, like.shape)
