"""Keep Numba from dropping a write to an item, in functions that take a RaggedArray and no others.

Its alias analysis does not follow views through iterators, so it takes `item[j] = value` in a loop
over items for dead code. It drops dead code under `parallel=True`, and also after it has inlined a
comprehension. That is before it has types, so only the signature tells whose function it is.
"""

from typing import Any

from numba.core import event, ir, ir_utils

from ragged.interop._numba_type import NAME


class _Compilations(event.Listener):  # type: ignore[misc]
    """Numba compiles under one lock, and a callee in the middle of its caller."""

    def __init__(self) -> None:
        self.are_ours: list[bool] = []

    def on_start(self, started: Any) -> None:
        # The name of a tuple, a list or a jitclass includes those of its members.
        self.are_ours.append(any(f"{NAME}(" in str(kind) for kind in started.data["args"]))

    def on_end(self, ended: Any) -> None:
        del self.are_ours[-1:]  # This module may have loaded since the start.


def _keep_writes(assign: Any, *state: Any) -> None:
    """Numba keeps all writes to what may be a view of an argument."""
    _earlier_analysis(assign, *state)
    if not (_compilations.are_ours and _compilations.are_ours[-1]):
        return
    _, typemap, _, _, argument_aliases = state
    name, op = assign.target.name, assign.value.op if isinstance(assign.value, ir.Expr) else None
    # Before there are types, any name may be an item's.
    may_be_item = typemap is None or op in ("pair_first", "exhaust_iter")
    if may_be_item and not ir_utils.is_immutable_type(name, typemap):
        argument_aliases.add(name)


_compilations = _Compilations()
event.register("numba:compile", _compilations)
_earlier_analysis = ir_utils.alias_analysis_extensions.get(ir.Assign, lambda *_: None)
ir_utils.alias_analysis_extensions[ir.Assign] = _keep_writes
