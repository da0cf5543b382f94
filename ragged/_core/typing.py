"""Types for signatures in which a result is ragged if an argument is, and dense otherwise.

`def f(x: Operand[Kind]) -> Kind` gives a type checker the type of `x`, or Any for Python data.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar


class _HasAxes(Protocol):
    @property
    def ndim(self) -> int: ...


if TYPE_CHECKING:  # A default needs Python 3.13, but every type checker knows this module.
    import typing_extensions

    Kind = typing_extensions.TypeVar("Kind", bound=_HasAxes, default=Any)
else:
    Kind = TypeVar("Kind")

Operand: TypeAlias = Kind | Sequence[Any] | complex
