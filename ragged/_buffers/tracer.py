"""What a function is given in place of a dense array while it is being differentiated.

A traced RaggedArray is an ordinary one whose `values` is a Tracer, so no shape logic needs a rule.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ragged.kernels.interface import Array

if TYPE_CHECKING:  # At run time the methods are bound from above.
    from ragged._numpy.methods.tracer import TracerMethods as _Methods
else:
    _Methods = object


class Tracer(_Methods):
    """A float array, the `Trace` that follows it, and that trace's record of it."""

    __slots__ = ("__weakref__", "_is_scalar", "_is_weak", "_link", "_outline", "_trace", "_value")

    def __init__(self, value: Array, trace: Any, link: Any, is_scalar: bool) -> None:
        self._value, self._trace, self._link = value, trace, link
        self._outline = value  # Has its shape and strides. A bridge puts an ArraySpec here.
        self._is_scalar = is_scalar  # Whether NumPy would have a scalar here, and no array.
        self._is_weak = False  # Whether it stands for a Python float, which promotes nothing.

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIBING:
            return getattr(self._outline, name)
        if name in _WRITING:
            return refuse_write
        if name in _LEAVING:
            return refuse_leaving
        raise AttributeError(f"a traced array has no attribute {name!r} with a gradient rule")

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._outline.shape
        return shape

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._outline.shape)

    def detach(self) -> Array:
        """A plain copy, through which no gradient flows. A view would let residuals be changed."""
        return self._trace.detached(self)

    def tolist(self) -> Any:
        return self._trace.released(self).tolist()

    def item(self) -> Any:
        return self._trace.unfollowed(self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """So that a list of a framework's scalars reads as a list of numbers."""
        if self.ndim:
            refuse_leaving()
        return np.array(self.item(), self.dtype if dtype is None else dtype)

    def __int__(self) -> int:
        return int(self._trace.released(self))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of no axes has no len()")
        return self.shape[0]

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse_write(self)

    def __bool__(self) -> bool:
        return bool(self._trace.concrete(self))

    def __repr__(self) -> str:
        return f"Traced({self._trace.concrete(self)!r})"

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


class WriteRefused(TypeError):
    """A bridge may go on to write to `targets` after all, if no gradient is at stake."""

    targets: tuple[Any, ...] = ()


def refuse_write(*targets: Any, **unused: Any) -> NoReturn:
    refusal = WriteRefused(
        "an in-place write that involves a traced array would lose its gradient; make a new array "
        "instead, as with x = x + y, where or concatenate"
    )
    refusal.targets = targets
    raise refusal


def refuse_leaving(*args: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "a traced array cannot become a plain array or a number, or be written into one, as its "
        "gradient would be lost; join traced arrays with stack or concatenate, or stop the "
        "gradient with ragged.detach"
    )


def refuse_abstract(what: str, advice: str = "do it outside the compiled function") -> NoReturn:
    """Only a caller that knows which function was called may name a keyword in its `advice`."""
    raise TypeError(
        f"this needs the {what} of an array, but under jax.jit or torch.compile only sizes are "
        f"known; {advice}"
    )


_DESCRIBING = frozenset({"device", "flags", "itemsize", "nbytes", "size", "strides"})
_WRITING = frozenset({"fill", "partition", "put", "resize", "sort"})
_LEAVING = frozenset({"get", "tobytes", "tofile", "view"})
for _name in ("complex", "dlpack", "dlpack_device", "reduce_ex"):
    setattr(Tracer, f"__{_name}__", refuse_leaving)


def untraced(a: Any) -> Any:
    """A plain array of the dtype and device of a Tracer. Anything else stays as it is."""
    return a._value if type(a) is Tracer else a


def is_weak(a: Any) -> bool:
    return type(a) in (bool, int, float) or (type(a) is Tracer and a._is_weak)


def is_symbolic_size(a: Any) -> bool:
    """Under `torch.compile`, a size may be a symbol that stands for an int."""
    return type(a).__name__ == "SymInt"
