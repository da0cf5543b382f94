"""What every hand-off needs: the other library, and the caller's choice about copies."""

import importlib
from typing import Any

import numpy as np


def optional_library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{name} cannot be imported ({error}); install it, or the {extra} extra of cupy-ragged"
        ) from error


def as_copy_choice(copy: Any) -> bool | None:
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    return None if copy is None else bool(copy)


def allow_copy(copy: bool | None, reason: str) -> None:
    if copy is False:
        raise ValueError(f"copy=False, but the values must be copied: {reason}")
