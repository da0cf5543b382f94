"""Nested dicts, lists and tuples of arrays."""

from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(function: Callable[..., Any], name: str, tree: Any, *others: Any) -> Any:
    """A tree of `function(path, leaf, *other_leaves)`. In the others, None spreads to all below."""
    if not isinstance(tree, Mapping | list | tuple):
        return function(name, tree, *others)
    keys = list(tree) if isinstance(tree, Mapping) else range(len(tree))
    for other in others:
        if other is not None and not _branches_alike(tree, other):
            raise ValueError(f"{name} must be {_describe(tree)}, not {_describe(other)}")
    mapped = [
        map_leaves(
            function, f"{name}[{key!r}]", tree[key], *(o if o is None else o[key] for o in others)
        )
        for key in keys
    ]
    if isinstance(tree, Mapping):
        return dict(zip(keys, mapped, strict=True))
    return type(tree)(*mapped) if hasattr(tree, "_fields") else type(tree)(mapped)


def _branches_alike(tree: Any, other: Any) -> bool:
    if isinstance(tree, Mapping):
        return isinstance(other, Mapping) and tree.keys() == other.keys()
    return isinstance(other, list | tuple) and len(tree) == len(other)


def _describe(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"a dict with the keys {list(node)}"
    kind = type(node).__name__
    return f"a {kind} of {len(node)}" if isinstance(node, list | tuple) else f"a {kind}"
