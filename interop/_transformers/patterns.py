"""What a mask function of `transformers` means, found without trying every pair.

A mask function maps (batch, head, query, key) indices to a bool. It is called here once, on symbols
that know the few expressions which the stock masks are made of. Dynamo can trace that call, whereas
it cannot look into the function's closure.
"""

from collections.abc import Callable
from typing import Any

import torch


class Pattern:
    """Which keys a query sees. It stands in for the bools that a mask function combines."""

    device = None

    def __init__(
        self, *, left: int | None = None, right: int | None = None, documents: Any = None,
        chunks: "_Index | None" = None, is_known: bool = True,
    ) -> None:  # fmt: skip
        self.left, self.right = left, right  # The window. A causal mask has 0 on its right.
        self.documents = documents  # (B, L): a number that changes where a document starts.
        self.chunks = chunks
        self.is_known = is_known  # If not, only the function's own answer for each pair will do.

    def to(self, device: None) -> "Pattern":
        return self

    def __and__(self, other: "Pattern") -> "Pattern":
        mine = self.left, self.right, self.documents, self.chunks
        theirs = other.left, other.right, other.documents, other.chunks
        pairs: list[tuple[Any, Any]] = list(zip(mine, theirs, strict=True))
        is_repeated = any(a is not None and b is not None for a, b in pairs)
        if is_repeated or not (self.is_known and other.is_known):
            return Pattern(is_known=False)
        left, right, documents, chunks = [b if a is None else a for a, b in pairs]
        return Pattern(left=left, right=right, documents=documents, chunks=chunks)

    def __or__(self, other: "Pattern") -> "Pattern":
        return Pattern(is_known=False)


class _Index:
    """`(table[batch, axis] - origin) // step`, where the table is by default the index itself.

    The only table whose order a stock mask compares is `position_ids`. Within a document it rises
    by one, so its differences are those of the indices.
    """

    def __init__(self, axis: str, table: Any = None, origin: Any = 0, step: int = 1) -> None:
        self.axis, self.table, self.origin, self.step = axis, table, origin, step

    def new_ones(self, shape: tuple[()], dtype: Any) -> Pattern:
        return Pattern()

    def new_zeros(self, shape: tuple[()], dtype: Any) -> Pattern:
        return Pattern(is_known=False)

    def __sub__(self, other: Any) -> "_Index":
        if isinstance(other, _Index):
            return _Index("difference")
        return _Index(self.axis, self.table, other)

    def __floordiv__(self, step: int) -> "_Index":
        return _Index(self.axis, self.table, self.origin, step)

    def __abs__(self) -> "_Index":
        return _Index("distance")

    def __le__(self, other: Any) -> Pattern:
        if self.axis == "distance":
            return Pattern(left=other, right=other)
        return Pattern(right=-other.origin, is_known=(self.axis, other.axis) == ("key", "query"))

    def __gt__(self, other: "_Index") -> Pattern:
        return Pattern(left=other.origin - 1, is_known=(self.axis, other.axis) == ("key", "query"))

    def __ge__(self, other: int) -> Pattern:
        return Pattern(is_known=other == 0)

    def __eq__(self, other: object) -> Pattern:  # type: ignore[override]
        is_chunked = isinstance(self.origin, torch.Tensor)
        return Pattern(chunks=self) if is_chunked else Pattern(documents=self.table)


class _Lookups(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets a tensor be indexed by the batch's symbol, alone or with that of a position."""

    def __torch_function__(self, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        index = args[1] if len(args) == 2 else None
        if isinstance(index, _Index):
            return args[0][:, None]
        if isinstance(index, tuple) and isinstance(index[-1], _Index):
            return _Index(index[-1].axis, args[0])
        return function(*args, **(kwargs or {}))


def pattern_of(mask_function: Callable[..., Any], has_overlay: bool) -> Pattern:
    """An overlay is a function of a model's or a user's own, which may do anything."""
    if has_overlay or mask_function.__module__ != "transformers.masking_utils":
        return Pattern(is_known=False)
    try:
        with _Lookups():
            pattern: Pattern = mask_function(*map(_Index, ("batch", "head", "query", "key")))
    except (AttributeError, TypeError):  # An expression that the symbols do not have.
        return Pattern(is_known=False)
    return pattern
