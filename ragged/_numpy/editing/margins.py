"""`pad`: a margin before and after each item."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ragged._buffers.devices import device_guard
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import unwrap
from ragged._core.public import public
from ragged._core.shape import normalize_axis
from ragged._core.typing import Kind, Operand
from ragged._numpy.editing.lines import Lines, per_item
from ragged._numpy.editing.rolling import as_fill, require_fillable
from ragged._numpy.editing.room import require_room_to_grow
from ragged._numpy.manipulation.broadcasting import broadcast_to
from ragged._numpy.manipulation.joining import concatenate
from ragged._numpy.math.elementwise import run
from ragged._numpy.math.logic import clip

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@public(np.pad)
def pad(
    x: Operand[Kind], pad_width: Any, mode: str = "constant", *, constant_values: Any = None,
    reflect_type: str = "even",
) -> Kind:  # fmt: skip
    """Add entries before and after each item. `x.to_padded()` gives all items one length instead.

    Parameters
    ----------
    x
        A ragged or a dense array.
    pad_width
        A number or a pair `(before, after)`, for every axis but the batch of a ragged array. Or a
        pair for each axis, or a dict from axes to numbers or pairs. In those two forms a width
        may be a vector, with one for each item.
    mode : "constant", "edge", "reflect", "symmetric" or "wrap"
        As in NumPy. Only a constant can extend an empty item.
    constant_values
        Numbers that the dtype can hold, in any form of `pad_width`. By default 0.
    reflect_type : "even"
        NumPy's "odd" is not supported.

    Returns
    -------
    array
        Longer by both widths along each axis.

    Examples
    --------
    >>> x = ragged.array([[1, 2, 3], [4, 5]])
    >>> ragged.pad(x, (2, 0), "edge").tolist()
    [[1, 1, 1, 2, 3], [4, 4, 4, 5]]
    >>> ragged.pad(x, {1: (0, -x.lengths % 4)}).tolist()
    [[1, 2, 3, 0], [4, 5, 0, 0]]
    """
    a, values = unwrap(x)
    if mode not in _MODES or reflect_type != "even":
        raise NotImplementedError(
            f"pad has the modes {', '.join(_MODES)}, with even reflection only; for others, "
            "compute the margins and join them with concatenate"
        )
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"mode {mode!r} takes no constant_values")
    widths = {
        axis: [per_item(width, "pad_width", a, 0) for width in pair]
        for axis, pair in _pairs(pad_width, "pad_width", a).items()
    }
    widths = {axis: pair for axis, pair in widths.items() if any(np.ndim(w) or w for w in pair)}
    fills = _pairs(0 if constant_values is None else constant_values, "constant_values", a)
    require_room_to_grow("pad", a, {axis: (1, 1.0 * b + c) for axis, (b, c) in widths.items()})
    for axis, pair in sorted(widths.items()):
        if mode == "constant":
            sides = zip(pair, fills.get(axis, (0, 0)), strict=True)
            before, after = (_constant(a, axis, width, fill) for width, fill in sides)
        else:
            lines = Lines(a, axis, *pair)
            before, after = (_copied(lines, lines.each(pair[end]), end, mode) for end in (0, 1))
        a = concatenate([before, a, after], axis)
    with device_guard(values):
        return a if widths else a.copy()  # type: ignore[no-any-return]


def _pairs(given: Any, name: str, x: Any) -> dict[int, tuple[Any, Any]]:
    """`(before, after)` for each axis that is named."""

    def is_sequence(a: Any) -> bool:
        return isinstance(a, tuple | list) or np.ndim(a) > 0

    def pair(a: Any) -> tuple[Any, Any]:
        if is_sequence(a) and len(a) not in (1, 2):
            raise ValueError(f"{name} needs pairs (before, after), not {len(a)} entries")
        return (a[0], a[-1]) if is_sequence(a) else (a, a)

    if isinstance(given, Mapping):
        return {normalize_axis(axis, x.ndim): pair(a) for axis, a in given.items()}
    every = range(isinstance(x, RaggedArray), x.ndim)
    if not is_sequence(given) or not any(map(is_sequence, given)):
        return dict.fromkeys(every, pair(given))
    if len(given) not in (1, x.ndim) or not all(map(is_sequence, given)):
        raise ValueError(
            f"{name} needs a pair for each of the {x.ndim} axes, the batch included; for one axis "
            "write {axis: (before, after)}"
        )
    if len(given) == 1:
        return dict.fromkeys(every, pair(given[0]))
    return dict(enumerate(map(pair, given)))


def _constant(x: Any, axis: int, width: Any, fill: Any) -> Any:
    require_fillable(x, axis, "pad")
    if np.ndim(width) and axis == 0:
        raise ValueError("along axis 0, a width must be one number")
    size = Dim._owning(width[:, 0]) if np.ndim(width) else width
    fill = as_fill(fill, "constant_values", x)
    if fill.ndim:
        fill = fill.reshape(-1, *[1] * (x.ndim - 1))
    return broadcast_to(fill, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _copied(lines: Lines, widths: Any, is_after: int, mode: str) -> Any:
    if (is_bare := (lines.lengths == 0) & (widths > 0)).any():
        raise ValueError(
            f"mode {mode!r} cannot extend {lines.name_of(int(is_bare.argmax()))}, which is empty; "
            "give it a width of 0, or use mode 'constant'"
        )
    places = lines.places(widths) + lines.column(lines.lengths if is_after else -widths)
    lengths = np.maximum(lines.lengths, 1)
    if mode == "edge":
        return lines.take(clip(places, 0, lines.column(lengths - 1)))
    if mode == "wrap":
        return lines.take(places % lines.column(lengths))
    periods = lines.column(2 * lengths if mode == "symmetric" else np.maximum(2 * lengths - 2, 1))
    places %= periods
    return lines.take(run(np.minimum, (places, periods - places - int(mode == "symmetric"))))
