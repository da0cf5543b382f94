"""The names of a corpus's files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_SHARD = re.compile(r"part-(\d+)-of-(\d+)\.safetensors")


def new_shards(folder: Any, count: int) -> list[str]:
    """Each name holds the count, so that a reader can tell if any is missing."""
    folder = Path(os.fsdecode(folder)).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if (found := next(folder.glob("*.safetensors"), None)) is not None:
        raise FileExistsError(f"{folder} holds {found.name} already; name a folder with no shards")
    return [str(folder / f"part-{n:05}-of-{count:05}.safetensors") for n in range(count)]


def find_files(source: Any, suffix: str) -> list[str]:
    """The paths of a list, in its order. Those of a folder or a pattern are sorted: 9 before 10."""
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        paths = [os.fsdecode(path) for path in source]
    elif os.path.isfile(source := os.fsdecode(source)):
        paths = [source]
    else:
        found = (
            _under(source, suffix) if os.path.isdir(source) else glob.glob(source, recursive=True)
        )
        paths = sorted(found, key=_natural)
        for folder in set(map(os.path.dirname, paths)):
            _check_complete(folder or os.curdir)
    if not paths:
        raise FileNotFoundError(f"there is no {suffix} file in {source!r}")
    for path in paths:
        if not os.path.isfile(path):
            raise FileNotFoundError(f"there is no file {path!r}")
    return list(map(os.path.abspath, paths))  # A worker may run in another folder.


def _under(folder: str, suffix: str) -> Iterator[str]:
    """By Parquet's convention, names that start with a dot or an underscore hold no data."""
    for entry in os.scandir(folder):
        if entry.name[0] in "._":
            continue
        if entry.is_dir():
            yield from _under(entry.path, suffix)
        elif entry.name.lower().endswith(suffix):
            yield entry.path


def _natural(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _check_complete(folder: str) -> None:
    shards = [found for name in os.listdir(folder) if (found := _SHARD.fullmatch(name))]
    if len(counts := {int(found[2]) for found in shards}) > 1:
        raise ValueError(f"{folder} mixes shards of corpora with {sorted(counts)} parts")
    present = {int(found[1]) for found in shards}
    for count in counts:
        if (missing := next((n for n in range(count) if n not in present), None)) is not None:
            raise FileNotFoundError(f"{folder} lacks shard {missing} of its {count}")
