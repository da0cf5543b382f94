"""Samples into a batch, for torch's DataLoader."""

import operator
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

import ragged
from ragged._buffers.boundary import bridge_of
from ragged._buffers.devices import is_cupy
from ragged._buffers.inputs import as_dense, read_column
from ragged._numpy.creation.from_items import from_alike_arrays
from ragged.interop._bridge.hand_off import plain_values, to_torch

_TEXT, _SCALAR, _SEQUENCE = "text", "a scalar", "a sequence"
_DICT, _TUPLE = "a dict", "a tuple"


def collate(samples: Iterable[Any], *, ragged_axes: Any = 1) -> Any:
    """A `collate_fn` for torch's DataLoader that pads nothing.

    Parameters
    ----------
    samples
        Tensors, arrays, lists of numbers, scalars or text; or tuples, named tuples and dicts of
        those, which are joined field by field.
    ragged_axes
        The axes of the batch that are ragged, even if their lengths happen to be equal. `()` stacks
        the samples densely. A dict gives them for some fields, by name or by position, as in
        `partial(collate, ragged_axes={"image": (1, 2), "one_hot": ()})`.

    Returns
    -------
    batch
        Of the structure of a sample. Sequences become a RaggedArray (B, L*, ...) of torch values,
        and scalars a tensor (B,). Text, and lists of it, stay in a list.

    Examples
    --------
    >>> ids, labels = ragged.interop.collate([([5, 6, 7], 0), ([8], 1)])
    >>> ids.tolist(), labels
    ([[5, 6, 7], [8]], tensor([0, 1]))
    """
    samples = list(samples)
    if not samples:
        raise ValueError("collate needs at least one sample")
    return _collate(samples, ragged_axes, "")


def _collate(samples: list[Any], axes: Any, path: str) -> Any:
    if type(axes) is int and (alike := from_alike_arrays(samples, None, (axes,))) is not None:
        return to_torch(alike)
    if are_numbers := _are_arrays_of_numbers(samples):  # These too need no Python for each.
        kind = _SEQUENCE
    else:
        samples = [read_column(a, f"samples[{number}]{path}") for number, a in enumerate(samples)]
        kind = _common_kind(samples, path)
    if kind in (_DICT, _TUPLE):
        return _by_field(samples, axes, path)
    if isinstance(axes, Mapping):
        raise ValueError(f"ragged_axes names fields, but sample{path} is {kind}")
    if kind == _TEXT:
        return samples
    parts = samples if are_numbers else list(map(_plain, samples))
    is_dense = kind == _SCALAR or (isinstance(axes, tuple | list) and not axes)
    try:
        return to_torch(_stacked(parts) if is_dense else _packed(parts, axes))
    except (OverflowError, TypeError, ValueError) as error:
        hint = "; ragged_axes says which may vary" if "only axes" in str(error) else ""
        raise type(error)(f"cannot collate sample{path}: {error}{hint}") from error


def _are_arrays_of_numbers(samples: list[Any]) -> bool:
    if set(map(type, samples)) != {np.ndarray}:
        return False
    forms = set(map(operator.attrgetter("ndim", "dtype"), samples))
    return all(ndim and dtype.kind not in "SUT" for ndim, dtype in forms)


def _kind_of(a: Any) -> str | None:
    if isinstance(a, Mapping):
        return _DICT
    if isinstance(a, tuple):
        return _TUPLE
    if _is_text(a):
        return _TEXT
    if isinstance(a, Number) or getattr(a, "ndim", None) == 0:
        return _SCALAR
    return _SEQUENCE if isinstance(a, Iterable) else None


def _is_text(a: Any) -> bool:
    if isinstance(a, list):
        return bool(a) and _is_text(next((each for each in a if not _is_empty_list(each)), None))
    return isinstance(a, str | bytes) or (isinstance(a, np.ndarray) and a.dtype.kind in "SUT")


def _is_empty_list(a: Any) -> bool:
    return isinstance(a, list) and not a


def _common_kind(samples: list[Any], path: str) -> str:
    kinds = list(map(_kind_of, samples))
    if _TEXT in kinds:
        kinds = [_TEXT if _is_empty_list(a) else k for a, k in zip(samples, kinds, strict=True)]
    for number, kind in enumerate(kinds):
        if kind is None:
            raise TypeError(
                f"samples[{number}]{path} is {type(samples[number]).__name__}, but collate takes "
                "only tensors, arrays, lists, numbers and text, in tuples and dicts"
            )
        if kind != kinds[0]:
            raise TypeError(
                f"samples[{number}]{path} is {kind}, but samples[0]{path} is {kinds[0]}"
            )
    return str(kinds[0])


def _keys_of(sample: Any) -> list[Any]:
    return list(sample if isinstance(sample, Mapping) else range(len(sample)))


def _by_field(samples: list[Any], axes: Any, path: str) -> Any:
    first, keys = samples[0], _keys_of(samples[0])
    for number, sample in enumerate(samples):
        if set(_keys_of(sample)) != set(keys):
            raise ValueError(
                f"samples[{number}]{path} has the fields {_keys_of(sample)}, "
                f"but samples[0]{path} has {keys}"
            )
    names = getattr(first, "_fields", keys)
    chosen = dict.fromkeys(keys, 1 if isinstance(axes, Mapping) else axes)
    for name in axes if isinstance(axes, Mapping) else ():
        if name not in names and name not in keys:
            raise ValueError(f"ragged_axes names {name!r}, but sample{path} has {list(names)}")
        chosen[keys[names.index(name)] if name in names else name] = axes[name]
    fields = {
        key: _collate([sample[key] for sample in samples], chosen[key], f"{path}[{key!r}]")
        for key in keys
    }
    if isinstance(first, Mapping):
        return fields
    return type(first)(*fields.values()) if hasattr(first, "_fields") else tuple(fields.values())


def _plain(a: Any) -> Any:
    """NumPy joins many small parts sooner, but a tensor may have a gradient or a GPU to keep."""
    is_kept = getattr(a, "requires_grad", False) or getattr(a, "is_cuda", False)
    return a if is_kept or bridge_of(a) is None else plain_values(a)


def _packed(parts: list[Any], axes: Any) -> Any:
    # Lists must not go to the default device: a forked worker cannot even look for a GPU.
    if set(map(type, parts)) == {np.ndarray}:
        return ragged.array(parts, device="cpu", ragged_axes=axes)
    on_gpu = any(is_cupy(part) or getattr(part, "is_cuda", False) for part in parts)
    return ragged.array(_of_one_library(parts), device=None if on_gpu else "cpu", ragged_axes=axes)


def _stacked(parts: list[Any]) -> Any:
    parts = [a if hasattr(a, "__dlpack__") else as_dense(a, "a sample", "cpu") for a in parts]
    for number, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise ValueError(
                f"no axis is ragged, but item {number} has shape {tuple(part.shape)} "
                f"and item 0 has {tuple(parts[0].shape)}"
            )
    return ragged.stack(_of_one_library(parts))


def _of_one_library(parts: list[Any]) -> list[Any]:
    if not any(map(bridge_of, parts)):
        return parts
    return [to_torch(part) if hasattr(part, "__dlpack__") else part for part in parts]
