"""All that the backend takes from Python's stack and from torch's private modules.

Positions alone show where the documents of a packed batch start. Yet `transformers` keeps them from
the mask function if there is a cache, as there is by default, and many models never hand them to
their layers. No hook offers them, so this looks for the model's call on this thread's stack.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.variables import ConstantVariable, TupleVariable
from transformers import PreTrainedModel

assert_in_graph = torch._assert_async
"""Fails when the graph runs, with no wait for the device. `torch._check` needs the value."""

_CALLERS = ("torch.nn.modules.module", "transformers.utils.")  # `__call__`, and the decorators.
_NAMED = ("position_ids", "attention_mask")


class Call(NamedTuple):
    """The innermost running model's."""

    arguments: dict[str, Any]
    is_exact: bool  # If not, they are the model's variables, which it may have set itself.
    names: tuple[str, ...]  # Of its parameters.
    of_heads: dict[str, Any]  # The `**kwargs` of the models around it, which may drop them.


def model_call(config: Any, may_break: bool = False) -> Call | None:
    """None unless `config` is that model's, or that of its text."""
    model: Any = None
    names: Any = ()
    args: Any = None
    kwargs: Any = None
    heads: Any = ()
    position_ids = attention_mask = None
    is_cut_off = False
    if torch.compiler.is_compiling():
        comptime(_copy_from_traced_stack)
        if is_cut_off and may_break:
            return _outside_the_graph(config)  # type: ignore[no-any-return]
    else:
        found = _on_python_stack()
        model, names, heads = found.get("model"), found["names"], found["heads"]
        args, kwargs = found.get("args"), found.get("kwargs")
        position_ids, attention_mask = found.get("position_ids"), found.get("attention_mask")
    if not _has(model, config):
        return None
    if args is None:
        given = {"position_ids": position_ids, "attention_mask": attention_mask}
    else:
        given = dict(zip(names if args and args[0] is model else names[1:], args, strict=False))
    of_heads: dict[str, Any] = {}
    for head, keywords in zip(heads[::2], heads[1::2], strict=True):
        if _has(head, config):
            of_heads.update(keywords)
    return Call({**given, **(kwargs or {})}, args is not None, names, of_heads)


_outside_the_graph = torch.compiler.disable(model_call)


def _has(model: Any, config: Any) -> bool:
    if model is None or config is None:
        return False
    return model.config is config or getattr(model.config, "text_config", None) is config


def _on_python_stack() -> dict[str, Any]:
    frames = _upwards(sys._getframe(1), "f_back")
    return _find(frames, lambda frame, name: frame.f_locals.get(name), type)


def _upwards(frame: Any, link: str) -> Iterator[Any]:
    while (frame := getattr(frame, link)) is not None:
        yield frame


def _find(
    frames: Iterator[Any], read: Callable[[Any, str], Any], type_of: Callable[[Any], type]
) -> dict[str, Any]:
    """The values for the variables of `model_call`, from Python's frames or Dynamo's."""
    found: dict[str, Any] = {"names": (), "heads": []}
    is_above_model = False
    for frame in frames:
        code = frame.f_code
        if is_above_model and frame.f_globals.get("__name__", "").startswith(_CALLERS):
            args, kwargs = read(frame, "args"), read(frame, "kwargs")
            if args is not None and kwargs is not None:
                found |= {"args": args, "kwargs": kwargs}
                is_above_model = False
            continue
        is_above_model = False
        if code.co_name == "generate":  # A model above it has other tokens.
            break
        model = read(frame, "self") if code.co_name == "forward" else None
        if model is None or not issubclass(type_of(model), PreTrainedModel):
            continue
        kwargs = read(frame, "kwargs") if code.co_flags & inspect.CO_VARKEYWORDS else None
        if "model" in found:
            found["heads"] += [] if kwargs is None else [model, kwargs]
            continue
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        found |= {name: read(frame, name) for name in _NAMED if name in names}
        found |= {"model": model, "names": names, "kwargs": kwargs}
        is_above_model = True
    return {name: value for name, value in found.items() if value is not None}


def _copy_from_traced_stack(context: Any) -> None:
    """Dynamo runs this as it traces `model_call`, whose variables it sets."""
    ours = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()

    def read(frame: Any, name: str) -> Any:
        found = frame.symbolic_locals.get(name)
        is_cell = name in frame.f_code.co_cellvars + frame.f_code.co_freevars
        return ours.output.side_effects.load_cell(found) if is_cell else found

    found = _find(_upwards(ours, "parent"), read, lambda variable: variable.python_type())
    # After a graph break, the model's call is above the traced frames.
    is_cut_off = "model" not in found and "model" in _on_python_stack()
    found["is_cut_off"] = ConstantVariable.create(is_cut_off)
    found["names"] = ConstantVariable.create(found["names"])
    found["heads"] = TupleVariable(found["heads"])
    ours.symbolic_locals.update(found)
