"""All that the backend takes from Python's stack and from torch's private modules."""

import sys
from typing import Any

import torch
from torch._dynamo.comptime import comptime

assert_in_graph = torch._assert_async
"""Fails when the graph runs, with no wait for the device. `torch._check` needs the value."""

_NAMES = "position_ids", "kwargs"


def model_arguments() -> tuple[Any, dict[str, Any]]:
    """The `position_ids` and the `**kwargs` of the model that is making a mask.

    Positions alone show where the documents of a packed batch start. Yet `transformers` keeps them
    from the mask function if there is a cache, as there is by default, and many models never hand
    them to their layers. No hook offers them, so this looks for the model's `forward` on the stack.
    """
    named: Any = None
    keywords: Any = None
    if torch.compiler.is_compiling():
        comptime(_copy_from_traced_stack)
    else:
        frame: Any = sys._getframe()
        while frame is not None and frame.f_code.co_name != "forward":
            frame = frame.f_back
        if frame is not None:
            named, keywords = [
                frame.f_locals.get(name) if _takes(frame.f_code, name) else None for name in _NAMES
            ]
    return named, keywords if isinstance(keywords, dict) else {}


def _takes(code: Any, name: str) -> bool:
    """A local variable that is no parameter may mean anything, such as a place in an image."""
    return name == "kwargs" or name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _copy_from_traced_stack(context: Any) -> None:
    """Dynamo runs this as it traces `model_arguments`, whose two variables it sets."""
    ours = frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    while frame is not None and frame.f_code.co_name != "forward":
        frame = frame.parent
    for name, target in zip(_NAMES, ("named", "keywords"), strict=True):
        if frame is not None and _takes(frame.f_code, name) and name in frame.symbolic_locals:
            found = frame.symbolic_locals[name]
            is_cell = name in frame.f_code.co_cellvars
            ours.symbolic_locals[target] = (
                ours.output.side_effects.load_cell(found) if is_cell else found
            )
