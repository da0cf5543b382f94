"""Nested dicts, lists, tuples and dataclasses of arrays."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(function: Callable[..., Any], name: str, tree: Any, *others: Any) -> Any:
    """A tree of `function(path, leaf, *other_leaves)`. In the others, None spreads to all below."""
    if (nodes := _branches(tree)) is None:
        return function(name, tree, *others)
    beside = [dict.fromkeys(nodes) if other is None else _branches(other) or {} for other in others]
    for other, branches in zip(others, beside, strict=True):
        if branches.keys() != nodes.keys():
            raise ValueError(f"{name} must be {_describe(tree)}, not {_describe(other)}")
    mapped = {
        key: map_leaves(function, f"{name}[{key!r}]", node, *(each[key] for each in beside))
        for key, node in nodes.items()
    }
    return _rebuilt(tree, mapped)


def _branches(node: Any) -> Mapping[Any, Any] | None:
    if isinstance(node, Mapping):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def _rebuilt(node: Any, branches: dict[Any, Any]) -> Any:
    if isinstance(node, collections.defaultdict):
        return type(node)(node.default_factory, branches)
    if isinstance(node, Mapping):
        return type(node)(branches) if isinstance(node, dict) else branches
    if isinstance(node, list | tuple):
        values = branches.values()
        return type(node)(*values) if hasattr(node, "_fields") else type(node)(values)
    node = copy.copy(node)
    for field, value in branches.items():
        object.__setattr__(node, field, value)  # It may be frozen.
    return node


def _describe(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"a dict with the keys {list(node)}"
    kind = type(node).__name__
    return f"a {kind} of {len(node)}" if isinstance(node, list | tuple) else f"a {kind}"
