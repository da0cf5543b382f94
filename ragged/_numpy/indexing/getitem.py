"""`x[key]`. Keys apply item by item."""

from typing import Any

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.devices import device_guard, device_of, move
from ragged._core import rows as _rows
from ragged._core.array import RaggedArray
from ragged._core.operands import assemble, is_abstract, layout_of, values_of
from ragged._core.shape import values_axis
from ragged._numpy.creation.from_buffers import nest
from ragged._numpy.indexing import ragged_keys
from ragged._numpy.indexing.keys import (
    ALL,
    Key,
    axes_taken,
    chosen_items,
    is_per_item,
    parse,
    within,
)
from ragged._numpy.indexing.traced_selection import selection_of
from ragged._numpy.indexing.views import item, run_of_items
from ragged._numpy.manipulation.axes import expand_dims, make_ragged, make_regular, moveaxis


def getitem(x: RaggedArray, key: Any) -> Any:
    if type(key) is int:
        return item(x, key)
    parsed = parse(key, x.shape)
    if parsed.leading is not None and all(entry is ALL for entry in parsed.entries):
        return ragged_keys.select(x, parsed.leading)
    if isinstance(parsed.entries[0], int):
        chosen, rest = item_and_key(x, parsed)
        with device_guard(x._values):
            return chosen[rest]
    return select(*view(x, parsed))


def item_and_key(x: RaggedArray, key: Key) -> tuple[Any, tuple[Any, ...]]:
    """The one item that a key names, and the key for that item."""
    index, *rest = key.entries
    chosen, axis = item(x, index), 0
    if any(map(is_per_item, rest)):
        raise IndexError("with one item, a slice's bounds must be integers")
    for place, entry in enumerate(rest):
        axis += entry is not None
        # CuPy would wrap an index array around, and NumPy would name an axis of the item.
        if isinstance(entry, int | np.ndarray) and isinstance(size := chosen.shape[axis - 1], int):
            rest[place] = within(entry, size, axis, f" of item {index}")
    return chosen, tuple(rest)


def view(x: RaggedArray, key: Key) -> tuple[RaggedArray, Key]:
    """As much of a key as needs no copy: the view, and the key that is left for it."""
    (levels, ragged), batch = x._layout, key.entries[0]
    if is_per_item(batch):
        raise IndexError("a slice of the batch must have integer bounds")
    _check_array_stays(key.entries)
    left, on_values, axes, axis = [batch], [ALL], [], 0
    for entry in key.entries[1:]:
        axis += entry is not None
        if entry is None:
            left.append(entry)
        elif axis in ragged:
            left.append(entry)
            axes.append(sum(kept is not None for kept in left) - 1)
        elif isinstance(entry, int):
            on_values.append(within(entry, x.shape[axis], axis))
        elif isinstance(entry, slice) and not is_per_item(entry):
            on_values.append(entry)
            left.append(ALL)
        else:
            on_values.append(ALL)
            left.append(entry if isinstance(entry, slice) else within(entry, x.shape[axis], axis))
    x = assemble(x._values[tuple(on_values)], levels, axes)
    if isinstance(batch, slice) and batch.step == 1:
        start, stop, _ = batch.indices(len(x))
        x, left[0] = run_of_items(x, start, max(start, stop)), ALL
    return x, Key(left, key.leading)


def _check_array_stays(entries: list[Any]) -> None:
    """NumPy moves an index array's axis to the front if a slice parts it from an integer."""
    if isinstance(entries[0], slice) and np.ndarray in map(type, entries):
        places = [i for i, entry in enumerate(entries) if isinstance(entry, int | np.ndarray)]
        if places[-1] - places[0] >= len(places) and int in map(type, entries):
            raise IndexError(
                "with a slice between an integer and an index array, NumPy would put the array's "
                "axis before the batch; index in two steps"
            )


def is_view(key: Key) -> bool:
    """Whether a key that `view` left only adds axes."""
    return key.leading is None and all(entry is ALL for entry in key.per_axis())


def select(x: RaggedArray, key: Key) -> Any:
    """Apply a key that `view` left."""
    entries, result = key.per_axis(), x
    made = [1] * len(entries)  # How many axes of the result each entry makes.
    if key.leading is not None:
        result = ragged_keys.select(x, key.leading)
        taken = axes_taken(key.leading)
        leading = result.ndim - len(entries) + taken
        result, later = _by_entries(result, [ALL] * leading + entries[taken:])
        made[taken - 1 :] = [leading - taken + 1, *later[leading:]]
    elif not is_view(key):
        result, made = _by_entries(x, entries)

    new, place, counts = [], 0, iter(made)
    for entry in key.entries:
        if entry is None:
            new.append(place)
        place += 1 if entry is None else next(counts)
    return expand_dims(result, new) if new else result


def _by_entries(x: RaggedArray, entries: list[Any]) -> tuple[Any, list[int]]:
    """The result, and how many of its axes each entry made."""
    batch, *others = entries
    arrays = [axis for axis, entry in enumerate(others, 1) if isinstance(entry, np.ndarray)]
    paired = [] if isinstance(batch, slice) else arrays
    if len(arrays) > 1 and not paired:
        raise IndexError(
            "index arrays pair up only with one on the batch; index one axis at a time"
        )
    items = chosen_items(batch, x.shape[0])
    if paired:
        items, entries = _pair_up(items, entries, paired)
    originally_ragged = x._layout.axes
    x = make_ragged(x, [a for a, e in enumerate(entries) if a in paired or is_per_item(e)])
    ragged = x._layout.axes

    selection = selection_of(x, None if items is None else items.ravel())
    made = [1] * len(entries)
    for axis in ragged:
        entry = entries[axis]
        if isinstance(entry, slice):
            selection.slice(entry)
        elif isinstance(entry, int) or axis in paired:
            selection.index(entry, axis)
            made[axis] = 0
        elif entry.ndim == 1:
            selection.indices(entry, axis)
        else:
            raise IndexError(f"an index array for ragged axis {axis} must have one axis")
    axes = [sum(made[:axis]) for axis in ragged if made[axis]]
    result = assemble(selection.read(x._values), selection.levels, axes)

    for axis in arrays if not paired else ():
        place, entry = sum(made[:axis]), entries[axis]
        if axis not in originally_ragged:
            result, made[axis] = _take_regular(result, place, entry), entry.ndim
        elif place > selection.levels.max_depth:
            size = np.count_nonzero(entry) if entry.dtype == bool else len(entry)
            result = make_regular(result, place, int(size))
    if items is not None and items.ndim > 1:
        result, made[0] = nest(items.shape, result), items.ndim
    return result, made


def _pair_up(items: Any, entries: list[Any], paired: list[int]) -> tuple[Any, list[Any]]:
    """NumPy's rule for several index arrays: the i-th result takes the i-th of each."""
    given = [entries[axis] for axis in paired]
    arrays = [items, *(np.flatnonzero(e) if e.dtype == bool else e for e in given)]
    try:
        items, *others = np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = " and ".join(str(a.shape) for a in arrays)
        raise IndexError(f"index arrays of shapes {shapes} do not pair up") from None
    entries = list(entries)
    for axis, entry in zip(paired, others, strict=True):
        entries[axis] = entry.ravel()
    return items, entries


def _take_regular(x: Any, axis: int, index: Any) -> Any:
    values, (levels, ragged) = values_of(x), layout_of(x)
    with device_guard(values):
        index, inner = move(index, device_of(values)), values_axis(axis, ragged)
        if is_abstract(values):  # The number of rows may be a symbol, so they are not numbered.
            taken = _rows.gather(moveaxis(values, inner, 0), index.reshape(-1))
            taken = taken.reshape(*index.shape, *taken.shape[1:])
            taken = moveaxis(taken, range(index.ndim), range(inner, inner + index.ndim))
        else:
            taken = allocation.take(values, index, inner)
    shifted = [other + (index.ndim - 1) * (other > axis) for other in ragged]
    return assemble(taken, levels, shifted)
