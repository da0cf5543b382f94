"""Keys and values that lie in pages, and how they reach `attention`."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ragged._buffers.boundary import Function, RaggedBase, bridged
from ragged._core.public import public


class Paged:
    """Keys or values in a pool of pages. Only `attention` takes them.

    `torch.compile` reads this class and the two functions below, so they stay plain.
    """

    __slots__ = ("_counts", "_pages", "_table")

    def __init__(self, pages: Any, table: Any, lengths: Any) -> None:
        self._pages, self._table, self._counts = pages, table, lengths

    def _parts(self) -> dict[str, Any]:
        """In a form whose arrays the bridges and their compilers can see."""
        return {"pages": self._pages, "table": self._table, "lengths": self._counts}

    @property
    def shape(self) -> tuple[int, ...]:
        """The items, the most keys that the table has room for in each, the heads, their size."""
        parts = self._parts()
        (items, width), (_, page_size, heads, size) = parts["table"].shape, parts["pages"].shape
        return items, width * page_size, heads, size

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "paged keys are not an array: they can only be k and v of ragged.attention, and have "
            "no gradient"
        )

    def __repr__(self) -> str:
        return f"<paged keys or values of shape {self.shape}>"


def paged(pages: Any, table: Any, lengths: Any) -> Paged:
    """Keys or values that lie in pages, as k or v of `attention`, which reads them in place.

    Key j of item b is `pages[table[b, j // page_size], j % page_size]`. Nothing is copied or read
    until `attention` runs, so all three may be rewritten in place between calls, and between the
    replays of a CUDA graph.

    Each call checks the lengths, and the entries that they reach. A wrong one raises, or fails a
    device-side assertion if the table or the lengths are on a GPU.

    Parameters
    ----------
    pages : (P, page_size, Hkv, D)
        The pool, with pages of any size. It may be a view, if its last axis is contiguous. Rows
        that no item uses have no effect, whatever they hold.
    table : (B, most pages)
        The numbers of each item's pages, on the host or beside `pages`. Items may share pages, and
        the entries after an item's last page may be anything.
    lengths : (B,)
        How many keys each item has, on the host or beside `pages`.

    Returns
    -------
    paged keys or values
        k and v must both be paged, with equal tables and lengths. They have no gradient.

    Examples
    --------
    >>> pool = np.array([[30.0, np.nan], [10.0, 20.0]]).reshape(2, 2, 1, 1)
    >>> kv = ragged.paged(pool, [[1, 0], [1, -1]], [3, 2])
    >>> ragged.attention(np.zeros((2, 1, 1, 1)), kv, kv).ravel().round(6)
    array([20., 15.])
    """
    if isinstance(pages, RaggedBase) or not hasattr(pages, "shape"):
        raise TypeError(f"pages must be a dense array, not a {type(pages).__name__}")
    if len(pages.shape) != 4 or pages.shape[1] == 0:
        raise ValueError(
            f"pages must be (pages, page size, heads, features), not shape {tuple(pages.shape)}"
        )
    table, lengths = _with_shape(table, "table"), _with_shape(lengths, "lengths")
    if len(table.shape) != 2 or len(lengths.shape) != 1 or table.shape[0] != lengths.shape[0]:
        raise ValueError(
            "table must be (batch, most pages) and lengths (batch,), not shapes "
            f"{tuple(table.shape)} and {tuple(lengths.shape)}"
        )
    return Paged(pages, table, lengths)


paged.__module__ = "ragged"


def _with_shape(a: Any, name: str) -> Any:
    if isinstance(a, RaggedBase):
        raise TypeError(f"{name} must be a dense array; see to_padded")
    try:
        return a if hasattr(a, "shape") else np.array(a)
    except ValueError:
        raise ValueError(f"{name} holds lists of different lengths; pad them with -1") from None


def public_with_pages(*, uncast: tuple[str, ...]) -> Callable[[Function], Function]:
    """`public` for a function of q, k and v, which gets a paged k or v as the dict of its parts."""

    def declare(function: Function) -> Function:
        plain = public(autocast="half", uncast=uncast)(function)
        # Autocast would copy the whole pool.
        with_pages = bridged(function, autocast="half", uncast=(*uncast, "k", "v"))

        @functools.wraps(plain)
        def call(q: Any, k: Any, v: Any, **options: Any) -> Any:
            if not (isinstance(k, Paged) or isinstance(v, Paged)):
                return plain(q, k, v, **options)
            if not (isinstance(k, Paged) and isinstance(v, Paged)):
                raise TypeError("k and v must both be paged, or neither")
            k, v = k._parts(), v._parts()
            if k["table"] is v["table"] and k["lengths"] is v["lengths"]:
                v = {"pages": v["pages"]}
            return with_pages(q, k=k, v=v, **options)

        return call  # type: ignore[return-value]

    return declare
