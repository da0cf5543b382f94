"""Lists, and the reprs, which show a few entries of a few items and so are cheap at any size."""

import itertools
import sys
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import device_guard, move, namespace
from ragged._core.array import RaggedArray
from ragged._core.operands import concrete, is_traced
from ragged._numpy.manipulation.axes import in_logical_order

_PREFIX = "RaggedArray(["
_EDGE_ITEMS = 3
_LONG_LIST = 32
_BARS, _BAR_HEIGHT, _LONGEST_BAR = 32, 6, 320  # The last two in pixels.


def to_lists(x: RaggedArray) -> list[Any]:
    x = in_logical_order(x.to_device("cpu"))
    levels, values = x._layout.levels, x._values
    # Converting long lists one by one spares a second reference to each number.
    is_long = levels.rows >= _LONG_LIST * levels.upto(levels.count - 1).rows
    rows: Any = values if is_long else values.tolist()
    for level in reversed(range(levels.count)):
        bounds = itertools.pairwise(levels.upto(level + 1).runs(level).offsets.tolist())
        if rows is values:
            rows = [values[start:stop].tolist() for start, stop in bounds]
        else:
            rows = [rows[start:stop] for start, stop in bounds]
    return rows  # type: ignore[no-any-return]


def describe_in_html(x: RaggedArray) -> str:
    import html

    levels, axes = x._full_layout()
    charts = "".join(
        f"<div><div>axis {axis}: {dim.min} to {dim.max}</div>{_bars(dim.lengths, dim.max)}</div>"
        for axis, dim in zip(axes, levels.dims, strict=True)
    )
    return (
        f"<div><pre>{html.escape(describe(x))}</pre>"
        f'<div style="display:flex;gap:2em;font:small monospace">{charts}</div></div>'
    )


def _bars(lengths: Any, longest: int) -> str:
    shown = lengths[:_BARS].tolist()
    bars = "".join(
        f'<rect y="{i * _BAR_HEIGHT}" width="{length * _LONGEST_BAR / max(longest, 1):.1f}" '
        f'height="{_BAR_HEIGHT - 1}" fill="#4c8bc9"><title>{i}: {length}</title></rect>'
        for i, length in enumerate(shown)
    )
    rest = f"<div>and {len(lengths) - _BARS:,} more</div>" if len(lengths) > _BARS else ""
    return f'<svg width="{_LONGEST_BAR}" height="{len(shown) * _BAR_HEIGHT}">{bars}</svg>{rest}'


def describe(x: RaggedArray) -> str:
    if x._shape is None:
        return f"RaggedArray(<a JAX tree with no shape, of {x._values!r}>)"
    if (bridge := bridge_of(x._values)) is not None:
        if bridge.is_abstract(x._values):
            return f"RaggedArray(shape={x.shape}, dtype={x.dtype}, traced by {bridge.name})"
        return f"{describe(x.with_values(bridge.view(x._values)))[:-1]}, library={bridge.name})"
    if is_traced(x):
        return f"Traced({describe(concrete(x))})"
    if len(x) <= 2 * _EDGE_ITEMS:
        lines = [_one_line(item) for item in x]
    else:
        lines = [_one_line(x[i]) for i in (*range(_EDGE_ITEMS), *range(-_EDGE_ITEMS, 0))]
        lines.insert(_EDGE_ITEMS, "...")
    items = (",\n" + " " * len(_PREFIX)).join(lines)
    device = "" if x.device == "cpu" else f", device={x.device!r}"
    return f"{_PREFIX}{items}], shape={x.shape}, dtype={x.dtype}{device})"


def _one_line(item: Any, room: int = 100) -> str:
    text = _rows_in_line(item, room) if isinstance(item, RaggedArray) else _dense_in_line(item)
    return text if len(text) <= room else text[: max(room - 4, 0)] + " ..."


def _rows_in_line(item: RaggedArray, room: int) -> str:
    text, many = "[", len(item) > 2 * _EDGE_ITEMS
    for i in (*range(_EDGE_ITEMS), *range(-_EDGE_ITEMS, 0)) if many else range(len(item)):
        if len(text) > room:
            break
        text += ", " * (i != 0) + "..., " * (i == -_EDGE_ITEMS)
        text += _one_line(item[i], room - len(text) + 5)
    return text + "]"


def _dense_in_line(item: Any) -> str:
    if item.size == 0:
        return "[]"
    edge = 3 if item.ndim == 1 or item.size <= 12 else 1
    with device_guard(item):
        for axis, size in enumerate(item.shape):
            if size > 2 * edge + 1:  # Keep one entry too many, which NumPy then prints as "...".
                before = (slice(None),) * axis
                ends = item[(*before, slice(edge + 1))], item[(*before, slice(-edge, None))]
                item = namespace(item).concatenate(ends, axis=axis)
    shown = move(item, "cpu")
    text = np.array2string(
        shown.astype(np.float32) if shown.dtype.name == "bfloat16" else shown,
        max_line_width=sys.maxsize,
        precision=4,
        separator=", ",
        threshold=0,
        edgeitems=edge,
    )
    return " ".join(text.split()).replace("[ ", "[").replace(" ,", ",").replace(" ]", "]")
