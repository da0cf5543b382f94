"""Types for signatures in which a result is ragged if an argument is.

`def f(x: Operand[Kind]) -> Kind` gives RaggedArray if `x` is one, and Any otherwise. The type of a
dense `x` would often be wrong for the result, as NumPy's types include the dtype and the shape.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from ragged._core.array import RaggedArray


class _Dense(Protocol):
    """Every library's arrays and NumPy's scalars have a `T`. A RaggedArray has none."""

    @property
    def T(self) -> Any: ...


if TYPE_CHECKING:  # A default needs Python 3.13, but every type checker knows this module.
    import typing_extensions

    Kind = typing_extensions.TypeVar("Kind", bound=RaggedArray, default=Any)
else:
    Kind = TypeVar("Kind")

Operand: TypeAlias = Kind | _Dense | Sequence[Any] | complex
