"""A Griffe extension that gives the reference the package as a program sees it.

Many public functions are made, or wrapped, as the package is imported, so the source alone shows
neither their signatures nor their docstrings.
"""

import importlib
import inspect
import itertools
import re
from typing import Any

import griffe
import numpy as np

MODULES = (
    "ragged", "ragged.linalg", "ragged.nn", "ragged.backward", "ragged.interop",
    "ragged.interop.dask", "ragged.interop.transformers",
)  # fmt: skip


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for path in MODULES:
            module = importlib.import_module(path)
            page = pkg.modules_collection[path]
            for name, member in list(page.members.items()):
                if member.is_alias or not member.is_module:
                    page.del_member(name)
            page.docstring = _docstring(module)
            for name in module.__all__:
                if not inspect.ismodule(value := getattr(module, name)):
                    page.set_member(name, _described(name, value))


def _described(name: str, value: Any) -> griffe.Object:
    if vars(np).get(name, np) is value:
        return griffe.Attribute(name, docstring=griffe.Docstring(f"`numpy.{name}` itself."))
    if inspect.isfunction(value) and value.__name__ != name and _has_both(name, value):
        summary = (value.__doc__ or "").partition("\n")[0]
        text = _markdown(f"Another name for `{value.__name__}`. {summary}")
        return griffe.Attribute(name, docstring=griffe.Docstring(text))
    docstring = _docstring(value)
    if inspect.isfunction(value):
        return griffe.Function(name, parameters=_parameters(value), docstring=docstring)
    if not inspect.isclass(value):
        return griffe.Attribute(name, docstring=docstring)
    described = griffe.Class(name, docstring=docstring)
    described.set_member("__init__", griffe.Function("__init__", parameters=_parameters(value)))
    for member in dir(value):
        if not member.startswith("_") and hasattr(value, member):
            described.set_member(member, _described(member, getattr(value, member)))
    return described


def _has_both(name: str, function: Any) -> bool:
    """Whether `ragged` exports the function under this name and under its own."""
    exports = vars(importlib.import_module("ragged"))
    return exports.get(name) is exports.get(function.__name__) is function


def _parameters(function: Any) -> griffe.Parameters:
    return griffe.Parameters(
        *(
            griffe.Parameter(
                p.name,
                kind=griffe.ParameterKind[p.kind.name.lower()],
                default=None if p.default is p.empty else repr(p.default),
            )
            for p in inspect.signature(function).parameters.values()
            if not p.name.startswith("_")
        )
    )


def _docstring(value: Any) -> griffe.Docstring | None:
    """Parsed before it has an owner, or Griffe would take a shape such as `(B, D)` for a type."""
    if not (text := inspect.getdoc(value)):
        return None
    docstring = griffe.Docstring(text, parser="numpy", parser_options={"warn_missing_types": False})
    for section in docstring.parsed:
        if isinstance(section, griffe.DocstringSectionParameters):
            section.value = _joined(section.value)
        if isinstance(section, griffe.DocstringSectionText):
            section.value = _markdown(section.value)
        elif not isinstance(section, griffe.DocstringSectionExamples):
            for entry in section.value if isinstance(section.value, list) else [section.value]:
                entry.description = _markdown(entry.description)
    return docstring


def _joined(entries: list[griffe.DocstringParameter]) -> list[griffe.DocstringParameter]:
    """Griffe repeats an entry such as `q, k, v` for each name. The signature shows the defaults."""
    return [
        griffe.DocstringParameter(
            ", ".join(p.name for p in same), annotation=kind, description=text
        )
        for (kind, text), same in itertools.groupby(
            entries, lambda p: (p.annotation, p.description)
        )
    ]


def _markdown(text: str) -> str:
    """Sessions are fenced, and the star of a ragged axis is no emphasis."""
    return "\n\n".join(
        f"```pycon\n{paragraph}\n```"
        if paragraph.startswith(">>>")
        else re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", paragraph)
        for paragraph in text.split("\n\n")
    )
