"""An array that grows at its end."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from ragged._buffers.devices import parse_device
from ragged._buffers.dtypes import check_dtype
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim, uniform
from ragged._core.levels import Levels
from ragged._core.operands import assemble_ragged
from ragged._numpy.creation.from_items import as_axes, collect, common_dtype, with_ragged_axes
from ragged._numpy.creation.growing import GrowingArray
from ragged._numpy.manipulation.axes import make_ragged


class Builder:
    """Collects items one by one, in amortised constant time each, as `ragged.array` would.

    `array` takes constant time, and later appends never change it.

    Parameters
    ----------
    dtype
        The dtype of the array. By default it is promoted as items arrive.
    device
        Where the array lives. By default the first item decides, as in `ragged.array`.
    ragged_axes
        All the ragged axes. By default they are axis 1 and any other that varies.

    Examples
    --------
    >>> series = ragged.Builder()
    >>> series.append([1, 2])
    >>> before = series.array
    >>> series.extend([[], [3]])
    >>> before.tolist(), series.array.tolist()
    ([[1, 2]], [[1, 2], [], [3]])
    """

    __module__ = "ragged"

    def __init__(self, dtype: Any = None, *, device: Any = None, ragged_axes: Any = None) -> None:
        self._dtype = None if dtype is None else check_dtype(dtype)
        self._device = None if device is None else parse_device(device)
        self._wanted = as_axes(ragged_axes)
        # The level at which arrays first stand among the lists. No new Dim is deeper than this.
        self._depth: int | None = None
        self._store: GrowingArray | None = None

    def __len__(self) -> int:
        return 0 if self._store is None else len(self._store)

    def __reduce__(self) -> tuple[Any, ...]:
        empty = partial(Builder, self._dtype, device=self._device, ragged_axes=self._wanted)
        return empty, (), None, iter(self.array)

    def __repr__(self) -> str:
        return f"<ragged.Builder of {len(self)} items>"

    @property
    def array(self) -> RaggedArray:
        """The items so far. It shares the builder's memory: copy it before writing to it."""
        if self._store is not None:
            return self._store.snapshot()
        return collect([], self._dtype, self._device, None, None)

    def append(self, item: Any) -> None:
        """Copy one item to the end.

        Parameters
        ----------
        item
            An array or nested lists, with as many axes as the items before it.

        Examples
        --------
        >>> series = ragged.Builder()
        >>> series.append(np.ones((3, 4)))
        >>> series.array.shape
        (1, Dim([3]), 4)
        """
        if self._store is None or not self._store.push_if_plain(item):
            self.extend([item])

    def extend(self, items: Iterable[Any]) -> None:
        """Copy items to the end. If one of them is refused, none is added.

        Parameters
        ----------
        items
            Anything that `ragged.array` takes.

        Examples
        --------
        >>> series = ragged.Builder()
        >>> series.extend([[1, 2], [3]])
        >>> len(series)
        2
        """
        held = None if self._store is None else self._store.snapshot()
        home = None if held is None else held.device
        try:
            raw = collect(items, self._dtype, self._device, None, home)
        except (OverflowError, TypeError, ValueError) as error:
            note = f"Items are counted from the first new one; the builder has {len(self)}."
            error.add_note(note)
            raise
        if len(raw) == 0:
            return
        depth = raw._layout.levels.max_depth
        if self._depth is not None:
            depth = min(depth, self._depth) if raw.size else self._depth
        if held is None or self._store is None:
            self._store = GrowingArray(
                with_ragged_axes(raw, None if _is_blank(raw) else self._wanted)
            )
        else:
            if raw.device != held.device and not _is_blank(held):
                raise ValueError(
                    f"the builder is on {held.device} but the item is on {raw.device}; move it"
                )
            old, new = self._unified(held.to_device(raw.device), raw, depth)
            # Each axis, and the dtype, changes only a few times.
            store = self._store if _form(old) == _form(held) else GrowingArray(old)
            store.push(new)
            if store is not self._store:
                store.replace(self._store)
            self._store = store
        if raw.size:
            self._depth = depth

    def _unified(self, old: RaggedArray, raw: RaggedArray, list_depth: int) -> list[RaggedArray]:
        """The items so far and the new ones, with the same dtype and the same kinds of axes."""
        new = _deepened(raw, old)
        if not _is_blank(raw):
            new = with_ragged_axes(new, self._wanted if new.ndim >= old.ndim else None)
        old = _deepened(old, new)
        if old.ndim != new.ndim:
            raise ValueError(
                f"items must have the same number of axes, but item {len(old)} has {new.ndim - 1} "
                f"and those before it {old.ndim - 1}"
            )
        depths = {}
        for axis in range(1, old.ndim):
            sizes = old.shape[axis], new.shape[axis]
            found = [size.depth for size in sizes if isinstance(size, Dim)]
            if not found and sizes[0] != sizes[1] and self._wanted is not None:
                raise ValueError(
                    f"only axes {old._layout.axes} are ragged, but along axis {axis} item "
                    f"{len(old)} has length {sizes[1]} and those before it {sizes[0]}"
                )
            if found:
                depths[axis] = max(found)
            elif sizes[0] != sizes[1]:
                depths[axis] = min(axis - 1, list_depth)
        depths = {axis: axis - 1 for axis in range(1, max(depths.values()) + 1)} | depths
        dtype = common_dtype([old, new], [old])
        return [_with_depths(x, depths).astype(dtype, copy=False) for x in (old, new)]


def _is_blank(x: RaggedArray) -> bool:
    """Whether all items are like [], and so say nothing of their other axes."""
    return x.ndim == 2 and x.size == 0


def _deepened(x: RaggedArray, model: RaggedArray) -> RaggedArray:
    """`x`, if its lists end before they hold a number, with the further axes of `model`."""
    if x.ndim >= model.ndim or x.size:
        return x
    if _is_blank(x):
        sizes = [uniform(len(x), 0) if isinstance(size, Dim) else size for size in model.shape[1:]]
        return RaggedArray(x._values.reshape(0, *model._values.shape[1:]), (len(x), *sizes))
    nested: RaggedArray = make_ragged(x, range(1, x.ndim))
    sizes = [size.max if isinstance(size, Dim) else size for size in model.shape[x.ndim :]]
    return nested._around(nested._values.reshape(0, *sizes))


def _with_depths(x: RaggedArray, depths: dict[int, int]) -> RaggedArray:
    wider: RaggedArray = make_ragged(x, depths)
    levels, axes = wider._layout
    if [dim.depth for dim in levels.dims] == [depths[axis] for axis in axes]:
        return wider
    dims = [levels.upto(depths[a]).per_row(dim) for a, dim in zip(axes, levels.dims, strict=True)]
    return assemble_ragged(wider._values, Levels(len(x)).extended(dims), axes)


def _form(x: RaggedArray) -> tuple[Any, ...]:
    """What two arrays must share to be stored in one `GrowingArray`."""
    axes = [(size.depth,) if isinstance(size, Dim) else size for size in x.shape[1:]]
    return x.device, x.dtype, axes
