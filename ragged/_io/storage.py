"""`save` and `load`. docs/guide/storage.md specifies the format, which later releases must open."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ragged._buffers.devices import is_dense, parse_device
from ragged._buffers.inputs import as_dense
from ragged._buffers.tracer import refuse_leaving
from ragged._core.array import RaggedArray
from ragged._core.dim import Dim
from ragged._core.operands import as_plain, is_traced, on_device, values_of
from ragged._io.atomic import replacing
from ragged._io.safetensors import METADATA, Reader, are_counts, check_storable, parse_json, write
from ragged.kernels.interface import Array

_VERSION = 2
_VERSION_KEY, _CONTENTS_KEY = "ragged.version", "ragged.contents"


def save(path: str | os.PathLike[str], array_or_dict: Any) -> None:
    """Write arrays to a safetensors file, which takes the place of an old one only once complete.

    Parameters
    ----------
    path
        Used as it is: no suffix is added.
    array_or_dict
        One array, or a dict from strings to ragged and dense arrays. They may be of any library
        and on any device.

    Examples
    --------
    >>> ragged.save("batch.safetensors", {"ids": ragged.arange([2, 1]), "labels": np.zeros(2)})
    >>> list(ragged.load("batch.safetensors"))
    ['ids', 'labels']
    """
    path, is_single = Path(os.fsdecode(path)), not isinstance(array_or_dict, Mapping)
    named = {"values": array_or_dict} if is_single else dict(array_or_dict)
    tensors: dict[str, Array] = {}

    def store(name: str, a: Array, is_own_name: bool = False) -> str:
        while name == METADATA or name in tensors or (name in named and not is_own_name):
            name, is_own_name = f"{name}_", False
        tensors[name] = a
        return name

    dims: dict[Dim, int] = {}  # Equal Dims are stored once.
    arrays = []
    for name, x in named.items():
        _check_name(name)
        values = _plain_values(x, "the array" if is_single else repr(name))
        entry = {"name": name, "values": store(name, values, is_own_name=True)}
        if isinstance(x, RaggedArray):
            entry["shape"] = [
                {"dim": dims.setdefault(size, len(dims))} if isinstance(size, Dim) else size
                for size in x.shape
            ]
        arrays.append(entry)
    stored_dims = [
        {"lengths": store(f"lengths.{place}", dim.lengths), "depth": dim.depth}
        for dim, place in dims.items()
    ]
    contents = {"single": is_single, "dims": stored_dims, "arrays": arrays}
    metadata = {_VERSION_KEY: str(_VERSION), _CONTENTS_KEY: json.dumps(contents)}
    with replacing(path) as file:
        write(file, tensors, metadata)


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the keys must be strings, unlike {name!r}")
    if any("\ud800" <= character <= "\udfff" for character in name):
        raise ValueError(f"the key {name!r} is not valid Unicode")


def _plain_values(x: Any, name: str) -> Array:
    values = as_plain(values_of(x))
    if is_traced(values):
        refuse_leaving()
    if not (is_dense(values) or isinstance(values, np.generic | bool | int | float)):
        raise TypeError(f"{name} must be a ragged or a dense array, not {type(x).__name__}")
    if type(values) is not np.ndarray:
        values = as_dense(values, name, "cpu")
    check_storable(values.dtype, name)
    return values


def load(path: str | os.PathLike[str], *, mmap: bool = False, device: Any = "cpu") -> Any:
    """Read a file that `save` wrote, or any other safetensors file.

    All that is read is verified against its checksum, and damage raises ValueError. No code in a
    file is ever run.

    Parameters
    ----------
    path
        The file.
    mmap
        Read only the lengths. The values are then read-only views of the file, which may be larger
        than memory, and they stay on the CPU.
    device : "cpu", "cuda" or "cuda:N"
        Where the arrays go.

    Returns
    -------
    array or dict
        What `save` was given, with NumPy or CuPy values. Any other safetensors file gives a dict.

    Examples
    --------
    >>> ragged.save("ids.safetensors", ragged.arange([2, 1]))
    >>> ragged.load("ids.safetensors").tolist()
    [[0, 1], [0]]
    """
    path, device = os.fsdecode(path), parse_device(device)
    if mmap and device != "cpu":
        raise ValueError(f"a mapped file is on the CPU, not on {device}; move slices of it there")
    with open(path, "rb") as file:
        try:
            reader = Reader(file)
            found = _contents(reader, reader.map if mmap else reader.read)
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
    if isinstance(found, dict):
        return {name: on_device(x, device) for name, x in found.items()}
    return on_device(found, device)


def _contents(reader: Reader, fetch: Callable[[str], Array]) -> Any:
    if not any(key.startswith("ragged.") for key in reader.metadata):
        return {name: fetch(name) for name in reader.entries}
    _check_version(reader)
    unused = set(reader.entries)

    def claim(name: str) -> str:
        """Once each, so that a load takes no more memory than the file's size."""
        if name not in unused:
            raise ValueError(f"it names the array {name!r} twice, or lacks it")
        unused.remove(name)
        return name

    match parse_json(reader.metadata.get(_CONTENTS_KEY), "its list of contents"):
        case {"single": bool(is_single), "dims": list(stored_dims), "arrays": list(entries)} if (
            len(entries) == 1 or not is_single
        ):
            pass
        case _:
            raise ValueError("its list of contents is malformed")
    dims = [_dim(entry, reader, claim) for entry in stored_dims]
    plans = [_plan(entry, dims, reader, claim) for entry in entries]
    if unused:
        raise ValueError(f"its list of contents leaves out the array {min(unused)!r}")
    used = {id(size) for _, _, shape in plans for size in shape or ()}
    if not used.issuperset(map(id, dims)):
        raise ValueError("it has lengths that belong to no array")
    if len({name for name, _, _ in plans}) < len(plans):
        raise ValueError("two of its arrays have one name")
    found = {
        name: fetch(tensor) if shape is None else RaggedArray(fetch(tensor), shape)
        for name, tensor, shape in plans
    }
    return next(iter(found.values())) if is_single else found


def _check_version(reader: Reader) -> None:
    version = reader.metadata.get(_VERSION_KEY)
    if isinstance(version, str) and version.isdecimal() and int(version) > _VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {_VERSION}; "
            "upgrade cupy-ragged"
        )
    if version not in ("1", "2"):
        raise ValueError(f"its format version is {version!r:.40}")
    # Version 1 has no checksums. It has no other keys either, so damage cannot make a file of it.
    ours = {key for key in reader.metadata if key.startswith("ragged.")}
    if reader.checksums is None and (version != "1" or ours - {_VERSION_KEY, _CONTENTS_KEY}):
        raise ValueError(
            "its header does not start with its checksum, so it is damaged or another program has "
            "rewritten it; the safetensors package reads its tensors without checking them"
        )


def _dim(entry: Any, reader: Reader, claim: Callable[[str], str]) -> Dim:
    match entry:
        case {"lengths": str(name), "depth": depth} if are_counts([depth]):
            dtype, shape, _ = reader.entries[claim(name)]
            if dtype != np.int64 or len(shape) != 1:
                raise ValueError(f"the lengths {name!r} are not a vector of int64")
            return Dim(reader.read(name), depth)
    raise ValueError("the description of a ragged axis is malformed")


def _plan(
    entry: Any, dims: list[Dim], reader: Reader, claim: Callable[[str], str]
) -> tuple[str, str, list[Any] | None]:
    """An array's name, that of its values, and its shape, checked before any values are read."""
    match entry:
        case {"name": str(name), "values": str(tensor)} if tensor.rstrip("_") != name.rstrip("_"):
            raise ValueError(f"the values of {name!r} are under the name {tensor!r}")
        case {"name": str(name), "values": str(tensor), **others} if not others:
            return name, claim(tensor), None
        case {"name": str(name), "values": str(tensor), "shape": list(sizes)}:
            dtype, stored, _ = reader.entries[claim(tensor)]
            try:
                shape = [_size(size, dims) for size in sizes]
                RaggedArray(np.broadcast_to(np.zeros((), dtype), stored), shape)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"the shape of {name!r} does not fit its values: {error}"
                ) from None
            return name, tensor, shape
    raise ValueError("the description of an array is malformed")


def _size(size: Any, dims: list[Dim]) -> int | Dim:
    match size:
        case {"dim": place} if are_counts([place]) and place < len(dims):
            return dims[place]  # type: ignore[no-any-return]
        case int() if are_counts([size]):
            return size
    raise ValueError(f"{size!r:.40} is no size")
