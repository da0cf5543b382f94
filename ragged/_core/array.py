"""The array class. It holds `(values, shape)`. Its operations are in `_numpy/methods/`."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np

from ragged._buffers import allocation
from ragged._buffers.boundary import RaggedBase, bridge_of, bridged, bridged_method
from ragged._buffers.devices import device_guard, device_of, move, parse_device
from ragged._buffers.dtypes import check_dtype
from ragged._buffers.inputs import as_dense
from ragged._buffers.pickling import picklable
from ragged._buffers.tracer import Tracer
from ragged._core.dim import Dim
from ragged._core.shape import Layout, Shape, check_rows, parse_shape, regular_sizes
from ragged.kernels.interface import Array

if TYPE_CHECKING:  # At run time the methods are bound from above.
    from ragged._numpy.methods.ragged_array import RaggedMethods as _Methods
else:
    _Methods = RaggedBase


class RaggedArray(_Methods):
    """A batch of arrays of different lengths, stored back to back with no padding.

    Parameters
    ----------
    values : (rows, ...)
        A NumPy, CuPy, torch or JAX array, which is not copied: the rows of all items, then the
        regular axes.
    shape
        The batch size, then an int for each regular axis and a `Dim` for each ragged one.

    Examples
    --------
    >>> x = ragged.RaggedArray(np.arange(5), (3, ragged.Dim([3, 0, 2])))
    >>> x.tolist()
    [[0, 1, 2], [], [3, 4]]
    """

    __module__ = "ragged"
    __slots__ = ("_dim", "_is_cut_off", "_layout", "_segments", "_shape", "_values")
    _dim: Dim  # That of the first ragged axis.
    _is_cut_off: bool  # Made True only by torch's bridge, on what an autograd.Function has made.
    # Around a framework's values, `_segments` is its own offsets, and `_layout` may be None.
    _layout: Layout
    _segments: Any  # Those of `_dim` on the device of the values.
    _shape: Shape
    _values: Array

    def __init__(self, values: Any, shape: Sequence[SupportsIndex | Dim]) -> None:
        if bridge_of(values) is not None:
            made = _made(values, shape)
            self._values, self._shape, self._dim = made._values, made._shape, made._dim
            self._layout, self._segments = made._layout, made._segments
            self._is_cut_off = getattr(made, "_is_cut_off", False)
            return
        values = as_dense(values, "values")
        shape, layout = parse_shape(shape)
        if not layout.axes:
            raise ValueError(f"the shape of a ragged array must hold a Dim, unlike {shape}")
        if values.ndim == 0:
            raise ValueError("values must have at least one axis")
        check_rows(layout.levels, values.shape[0])
        if (needed := (values.shape[0], *regular_sizes(shape))) != values.shape:
            raise ValueError(
                f"the shape {shape} needs values of shape {needed}, not {values.shape}"
            )
        self._hold(values, layout)

    def _hold(self, values: Array, layout: Layout) -> RaggedArray:
        """Set up a new array around trusted values, and return it."""
        levels, axes = self._layout = layout
        sizes = [levels.items, *values.shape[1:]]
        for axis, dim in zip(axes, levels.dims, strict=True):
            sizes.insert(axis, dim)
        self._values, self._shape, self._dim = values, tuple(sizes), levels.dims[0]
        # Upload now, so that later calls can be captured in a CUDA graph.
        self._segments = self._dim._beside(values)
        return self

    def _around(self, values: Array) -> RaggedArray:
        """Trusted values on this device with the same rows and the same ragged axes."""
        if values.shape == self._values.shape:
            return self._holding(values)
        return object.__new__(RaggedArray)._hold(values, self._layout)

    def _holding(self, values: Array) -> RaggedArray:
        """Trusted values of the same shape and library, on this device."""
        x = object.__new__(RaggedArray)
        x._values, x._layout, x._shape = values, self._layout, self._shape
        x._dim, x._segments = self._dim, self._segments
        return x

    def _full_layout(self) -> Layout:
        return parse_shape(self._shape)[1] if self._layout is None else self._layout

    @property
    def values(self) -> Array:
        """The dense buffer: all rows, then the regular axes."""
        if type(self._values) is not np.ndarray and (bridge := bridge_of(self._values)) is not None:
            return bridge.values_of(self)
        return self._values

    @property
    def shape(self) -> Shape:
        """The batch size, then an int for each regular axis and a `Dim` for each ragged one."""
        return self._shape

    @property
    def offsets(self) -> Array:
        """0, then the running total of `lengths`: int64, in the library of `values`."""
        if (bridge := bridge_of(self._values)) is not None:
            return bridge.shareable(self._segments)
        return _safe_to_share(self._segments.offsets)

    @property
    def lengths(self) -> Array:
        """Each item's length along the first ragged axis: int64, in the library of `values`."""
        if bridge_of(self._values) is not None:
            return self._segments[1:] - self._segments[:-1]
        return _safe_to_share(self._segments.lengths)

    @property
    def min_length(self) -> int:
        """The length of the shortest item, or 0 in a batch of none."""
        return self._dim.min

    @property
    def max_length(self) -> int:
        """The length of the longest item, or 0 in a batch of none."""
        return self._dim.max

    @property
    def ndim(self) -> int:
        """The number of axes, the batch included."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._values.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take; the shared lengths are not counted."""
        return self.size * int(self.dtype.itemsize)

    @property
    def dtype(self) -> Any:
        """The dtype of `values`: torch's for a tensor, and otherwise NumPy's."""
        return self._values.dtype

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or, say, "cuda:0"."""
        if (bridge := bridge_of(self._values)) is not None:
            return str(bridge.device_of(self._values))
        return device_of(self._values)

    @property
    def is_contiguous(self) -> bool:
        """Whether `values` is C-contiguous."""
        if (bridge := bridge_of(self._values)) is not None:
            return bool(bridge.is_contiguous(self._values))
        return bool(self._values.flags.c_contiguous)

    def with_values(self, values: Any) -> RaggedArray:
        """The same items around other values, without a copy.

        Parameters
        ----------
        values : (rows, ...)
            As many rows as this array has, of any library, dtype, device and regular axes.

        Returns
        -------
        RaggedArray
            With the batch and the ragged axes of this array, and the regular axes of `values`.

        Examples
        --------
        >>> ragged.arange([2, 1]).with_values(np.ones((3, 4))).shape
        (2, Dim([2, 1]), 4)
        """
        if self._shape is None:  # JAX's gradients and tangents have no offsets.
            return self._holding(values)
        if bridge_of(values) is not None:
            return _with_values(values, self)
        values = as_dense(values, "values", self.device)
        levels, axes = layout = self._full_layout()
        if values.ndim < (least := axes[-1] - levels.count + 1):
            raise ValueError(
                f"with axis {axes[-1]} ragged, values needs at least {least} axes, "
                f"not shape {values.shape}"
            )
        check_rows(levels, values.shape[0])
        return object.__new__(RaggedArray)._hold(values, layout)

    def pin_memory(self) -> RaggedArray:
        """Copy torch values to page-locked memory. A DataLoader calls this.

        Returns
        -------
        RaggedArray
            Of the same shape, ready for `to_device(..., non_blocking=True)`.

        Examples
        --------
        >>> ragged.arange([2, 1]).pin_memory()
        Traceback (most recent call last):
        TypeError: only torch values can be pinned; see ragged.interop.to_torch
        """
        if not hasattr(self._values, "pin_memory"):
            raise TypeError("only torch values can be pinned; see ragged.interop.to_torch")
        return self._holding(self._values.pin_memory())

    @bridged_method
    def to_device(
        self, device: Any, *, non_blocking: bool = False, stream: None = None
    ) -> RaggedArray:
        """This array on a device.

        Parameters
        ----------
        device : "cpu", "cuda" or "cuda:N"
            A plain "cuda" is CuPy's current device.
        non_blocking
            Lets pinned torch values go to a GPU with no wait. Other uploads never wait, and a
            download always does.
        stream
            Only None, as the array API standard allows: the copy runs in the current stream.

        Returns
        -------
        RaggedArray
            Of the same shape. It is not a copy if this array is there already.

        Examples
        --------
        >>> ragged.arange([2, 1]).to_device("cpu").device
        'cpu'
        """
        if stream is not None:
            raise ValueError("to_device runs in the current stream; call it under `with stream:`")
        return self.with_values(move(self._values, parse_device(device), non_blocking))

    @bridged_method
    def astype(self, dtype: Any, *, copy: bool = True) -> RaggedArray:
        """The elements cast to another dtype.

        Parameters
        ----------
        dtype
            A dtype of NumPy or torch, or its name, such as "bfloat16".
        copy
            If False, the result is a view where the elements have that dtype already.

        Returns
        -------
        RaggedArray
            Of the same shape.

        Examples
        --------
        >>> ragged.arange([2, 1]).astype("float32").tolist()
        [[0.0, 1.0], [0.0]]
        """
        with device_guard(self._values):
            return self._around(allocation.astype(self._values, check_dtype(dtype), copy=copy))

    @bridged_method
    def copy(self) -> RaggedArray:
        """A contiguous copy.

        Returns
        -------
        RaggedArray
            Of the same shape, with values of its own.

        Examples
        --------
        >>> x = ragged.arange([2, 1])
        >>> np.shares_memory(x.copy().values, x.values)
        False
        """
        with device_guard(self._values):
            return self._around(allocation.copy(self._values))

    def contiguous(self) -> RaggedArray:
        """This array if its values are contiguous, else a copy.

        Returns
        -------
        RaggedArray
            Of the same shape, with C-contiguous values.

        Examples
        --------
        >>> x = ragged.from_lengths(np.arange(6)[::2], [2, 1])
        >>> x.is_contiguous, x.contiguous().is_contiguous
        (False, True)
        """
        return self if self.is_contiguous else self.copy()

    @bridged_method
    def detach(self) -> RaggedArray:
        """An array through which no gradient flows.

        Returns
        -------
        RaggedArray
            Of the same shape: a copy if this array is traced, else a view.

        Examples
        --------
        >>> ragged.grad(lambda x: (x * x.detach()).sum())(ragged.array([[2.0, 3.0]])).tolist()
        [[2.0, 3.0]]
        """
        values = self._values
        return self._around(values.detach() if type(values) is Tracer else values)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        from ragged.interop._torch.functions import dispatch

        return dispatch(function, args, options or {})

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets a class that it does not know."""
        if "numba" in sys.modules:
            from ragged.interop._numba import type_of

            # Introspection must not fail. Numba next calls `type_of` itself, and shows the error.
            with contextlib.suppress(TypeError):
                return type_of(self)
        raise AttributeError("_numba_type_")

    def __len__(self) -> int:
        return self._shape[0]  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return RaggedArray, (picklable(self._values, int(protocol)), self._shape)

    def __bool__(self) -> NoReturn:
        raise ValueError("a RaggedArray has no truth value; use x.any(), x.all() or len(x)")

    # This always raises. With any other type, NumPy's stubs call `dense + ragged` an ndarray.
    def __array__(self, *args: Any, **options: Any) -> np.ndarray[Any, np.dtype[np.object_]]:
        raise TypeError(
            "a RaggedArray is not dense; call ragged.f(x) or [f(item) for item in x], and index by "
            "it with ragged.take(table, x). x.to_padded() is dense, but f would count its padding"
        )

    def __dlpack__(self, *args: Any, **options: Any) -> NoReturn:
        raise BufferError("a RaggedArray is two buffers; export x.values and x.offsets")

    __dlpack_device__ = __dlpack__


_made: Any = bridged(lambda values, shape: RaggedArray(values, shape))
_with_values: Callable[..., RaggedArray] = bridged(lambda a, x: x.with_values(a), by_first=True)


def _safe_to_share(a: Array) -> Array:
    """CuPy has no read-only arrays, and a write to the cached offsets would misdirect kernels."""
    with device_guard(a):
        return a if isinstance(a, np.ndarray) else a.copy()
