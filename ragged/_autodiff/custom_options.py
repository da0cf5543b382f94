"""A user's functions and options, in a form that compilers can key on and graphs can hold.

A plan is pickled: torch keeps the text in its graph, and JAX compares the bytes. Pickle knows a
function only by its name, which two may share. So any object but plain data goes as a `Handle`.
"""

import itertools
import weakref
from typing import Any

import numpy as np

from ragged._buffers.boundary import bridge_of
from ragged._buffers.tracer import is_symbolic_size
from ragged._core.dim import Dim
from ragged._core.operands import is_array

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...))
_COLLECTIONS = (tuple, list, set, frozenset)

# Tokens repeat from run to run, so torch's cache on disk still serves. That is safe: it holds only
# tokens and shapes, and a token is looked up when the graph runs.
_serials = itertools.count()
_by_token: weakref.WeakValueDictionary[str, "Handle"] = weakref.WeakValueDictionary()
_by_id: weakref.WeakValueDictionary[int, "Handle"] = weakref.WeakValueDictionary()


class Handle:
    """Any object. It pickles as a token that no other has, and that does not keep it alive."""

    def __init__(self, target: Any, name: str) -> None:
        self.target, self.token = target, f"{name}#{next(_serials)}"
        _by_token[self.token] = _by_id[id(target)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return handle_named, (self.token,)


def handle_named(token: str) -> Handle:
    if (handle := _by_token.get(token)) is None:
        raise RuntimeError(
            f"a compiled graph calls the custom_op {token.rpartition('#')[0]}, which has been "
            "deleted; keep the op until the backward pass has run"
        )
    return handle


def stored(option: Any, name: str, handles: list[Handle]) -> Any:
    """An option as it is now, for rules that run later. Its Handles are added to `handles`."""
    kind = type(option)
    if kind in _PLAIN or isinstance(option, np.generic | np.dtype) or is_symbolic_size(option):
        return option
    if kind.__name__ in ("SymFloat", "SymBool"):  # torch.compile's, which become constants here.
        return float(option) if kind.__name__ == "SymFloat" else bool(option)
    if kind in _COLLECTIONS:
        return kind([stored(each, name, handles) for each in option])
    if kind is dict:
        return dict(stored(list(option.items()), name, handles))
    if kind is Dim:
        option._read()
        return option
    if is_array(option) or bridge_of(option) is not None:
        raise TypeError(f"{name} holds an array; a custom_op takes arrays by position only")
    handles.append(_by_id.get(id(option)) or Handle(option, name))
    return handles[-1]


def restored(option: Any) -> Any:
    """Undo `stored`. The collections are new, so a rule may change them."""
    kind = type(option)
    if kind in _COLLECTIONS:
        return kind(map(restored, option))
    if kind is dict:
        return dict(map(restored, option.items()))
    return option.target if kind is Handle else option
