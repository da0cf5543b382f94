"""All that the backend takes from Python's stack and from torch's private modules."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.comptime import comptime

assert_in_graph = torch._assert_async
"""Fails when the graph runs, with no wait for the device. `torch._check` needs the value."""


def model_arguments() -> tuple[Any, dict[str, Any]]:
    """The `position_ids` and the `**kwargs` of the model that is making a mask.

    Positions alone show where the documents of a packed batch start. Yet `transformers` keeps them
    from the mask function if there is a cache, as there is by default, and many models never hand
    them to their layers. No hook offers them, so this looks for the model's `forward` on the stack.
    Its caller, the model with a head, may have dropped keywords, so those count too.
    """
    named: Any = None
    keywords: Any = {}
    outer: Any = {}
    if torch.compiler.is_compiling():
        comptime(_copy_from_traced_stack)
    else:
        found = _find(sys._getframe(), "f_back", lambda frame, name: frame.f_locals.get(name))
        named, keywords, outer = (found.get(name) for name in ("named", "keywords", "outer"))
    is_dropped = named is None and not (keywords and "position_ids" in keywords)
    return named, (outer if is_dropped and outer else keywords) or {}


def _find(frame: Any, link: str, read: Callable[[Any, str], Any]) -> dict[str, Any]:
    """The values for the variables of `model_arguments`, from Python's frames or Dynamo's."""
    found, wanted = {}, [{"named": "position_ids", "keywords": "kwargs"}, {"outer": "kwargs"}]
    while frame is not None and wanted:
        if frame.f_code.co_name == "forward":
            for target, name in wanted.pop(0).items():
                if _takes(frame.f_code, name) and (value := read(frame, name)) is not None:
                    found[target] = value
        frame = getattr(frame, link)
    return found


def _takes(code: Any, name: str) -> bool:
    """A local variable that is no parameter may mean anything, such as a place in an image."""
    if name == "kwargs":
        return bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _copy_from_traced_stack(context: Any) -> None:
    """Dynamo runs this as it traces `model_arguments`, whose variables it sets."""
    ours = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()

    def read(frame: Any, name: str) -> Any:
        found = frame.symbolic_locals.get(name)
        is_cell = name in frame.f_code.co_cellvars
        return ours.output.side_effects.load_cell(found) if is_cell else found

    ours.symbolic_locals.update(_find(ours, "parent", read))
