"""The safetensors container: named dense arrays, metadata that is text, and our checksums.

The format's own package copies every array that it writes or reads for NumPy, and so can neither
map a file nor save an array that is larger than memory.
"""

import json
import math
import mmap
import os
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ragged._buffers.devices import move
from ragged._buffers.dtypes import DType
from ragged._buffers.memory import require_room
from ragged.kernels.interface import Array

METADATA = "__metadata__"
_HEADER_KEY, _ARRAYS_KEY = "ragged.crc32", "ragged.checksums"
# The header's checksum has a fixed place, after this text, and covers all the header that follows.
_OPENING = f'{{"{METADATA}":{{"{_HEADER_KEY}":"'.encode()
_DIGITS = slice(len(_OPENING), len(_OPENING) + 8)
_LARGEST_HEADER = 100_000_000  # The format's limit.
_ALIGNMENT, _CHUNK = 64, 2**22
_CODES = {
    "bool": "BOOL", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "uint8": "U8",
    "uint16": "U16", "uint32": "U32", "uint64": "U64", "float16": "F16", "bfloat16": "BF16",
    "float32": "F32", "float64": "F64", "complex64": "C64", "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2", "float8_e8m0fnu": "F8_E8M0", "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
}  # fmt: skip
_NAMES = {code: name for name, code in _CODES.items()}

assert sys.byteorder == "little", "files are little-endian, and are used as they lie"


class Entry(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    start: int  # In bytes, from the start of the file.


def check_storable(dtype: DType, name: str) -> None:
    if dtype.name not in _CODES:
        raise TypeError(f"{name} is of {dtype}, which a safetensors file cannot hold")


def write(file: IO[bytes], arrays: dict[str, Array], metadata: dict[str, str]) -> None:
    """In one pass over the arrays, a few MB at a time."""
    # The format allows no gaps, so wide dtypes go first to keep every array aligned.
    arrays = dict(sorted(arrays.items(), key=lambda pair: -pair[1].itemsize))
    checksums = dict.fromkeys(arrays, 0)
    # The header is written last. Its size does not depend on the values of the checksums.
    file.seek(len(_header(arrays, metadata, checksums)))
    for name, a in arrays.items():
        for chunk in _chunks(a):
            checksums[name] = zlib.crc32(chunk, checksums[name])
            file.write(chunk)
    file.seek(0)
    file.write(_header(arrays, metadata, checksums))


def _header(arrays: dict[str, Array], metadata: dict[str, str], checksums: dict[str, int]) -> bytes:
    listed = json.dumps({name: _hex(checksum) for name, checksum in checksums.items()})
    header: dict[str, Any] = {METADATA: {_HEADER_KEY: _hex(0), **metadata, _ARRAYS_KEY: listed}}
    end = 0
    for name, a in arrays.items():
        span, end = [end, end + a.nbytes], end + a.nbytes
        header[name] = {"dtype": _CODES[a.dtype.name], "shape": a.shape, "data_offsets": span}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    if len(text) > _LARGEST_HEADER:
        raise ValueError(f"the names and shapes take {len(text)} bytes; the limit is 100 MB")
    return len(text).to_bytes(8, "little") + _sealed(text)


def _sealed(text: bytes) -> bytes:
    """A header with the right checksum in its place."""
    rest = text[_DIGITS.stop :]
    return _OPENING + _hex(zlib.crc32(rest)).encode() + rest


def _hex(checksum: int) -> str:
    return f"{checksum:08x}"


def _chunks(a: Array) -> Iterator[Array]:
    """Copies, so that the file agrees with its checksum even if another thread writes to `a`."""
    if a.nbytes <= _CHUNK:
        host = move(a, "cpu")
        yield host.astype(host.dtype.newbyteorder("="), "C", copy=host is a).ravel().view(np.uint8)
    elif len(a) == 1:
        yield from _chunks(a[0])
    else:
        step = max(_CHUNK * len(a) // a.nbytes, 1)
        for start in range(0, len(a), step):
            yield from _chunks(a[start : start + step])


class Reader:
    """An open file whose header agrees with its size and its checksum. A fault raises ValueError.

    `checksums` is None if the header has none in its place. The caller must know if that is right.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._map = file, None
        size = os.fstat(file.fileno()).st_size
        start = file.read(9)
        length = int.from_bytes(start[:8], "little")
        if len(start) < 9:
            raise ValueError(f"it is truncated, or no safetensors file: it has only {size} bytes")
        if start[8:] != b"{" or length > _LARGEST_HEADER or length == 0:
            raise ValueError("it is not a safetensors file")
        if 8 + length > size:
            raise ValueError(f"it is truncated: its header needs {8 + length} bytes of its {size}")
        text = b"{" + file.read(length - 1)
        if (is_sealed := text.startswith(_OPENING)) and text != _sealed(text):
            raise ValueError("its header is damaged: it does not match its checksum")
        header = parse_json(text, "its header")
        self.metadata = header.pop(METADATA, None) or {}
        if not isinstance(self.metadata, dict):
            raise ValueError("its metadata is no JSON object")
        self.checksums = None
        if is_sealed:
            self.checksums = parse_json(self.metadata.get(_ARRAYS_KEY), "its list of checksums")
        self.entries = {name: _entry(name, found, 8 + length) for name, found in header.items()}
        end = 8 + length
        spans = [(e.start, math.prod(e.shape) * e.dtype.itemsize) for e in self.entries.values()]
        for first, count in sorted(spans):
            if first != end:
                raise ValueError("its arrays overlap, or have gaps between them")
            end += count
        if end != size:
            fault = "it is truncated" if end > size else "it has bytes after its arrays"
            raise ValueError(f"{fault}: its header describes {end} bytes, and it has {size}")

    def read(self, name: str) -> Array:
        dtype, shape, start = self.entries[name]
        require_room(f"{name!r}, which mmap=True would not read,", shape, dtype, "cpu")
        count = math.prod(shape) * dtype.itemsize
        spare = np.empty(count + _ALIGNMENT, np.uint8)  # JAX takes aligned memory with no copy.
        target: Array = spare[-spare.ctypes.data % _ALIGNMENT :][:count]
        self._file.seek(start)
        if self._file.readinto(target) != count:  # type: ignore[attr-defined]
            raise ValueError("it was truncated while it was being read")
        if self.checksums is not None and self.checksums.get(name) != _hex(zlib.crc32(target)):
            raise ValueError(f"the array {name!r} is damaged: it does not match its checksum")
        return target.view(dtype).reshape(shape)

    def map(self, name: str) -> Array:
        """A read-only view, unverified, which stays valid after the file is closed or replaced."""
        dtype, shape, start = self.entries[name]
        if self._map is None:
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)  # type: ignore[assignment]
        return np.frombuffer(self._map, dtype, math.prod(shape), start).reshape(shape)  # type: ignore[call-overload]


def parse_json(text: Any, what: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{what} is not valid JSON ({error})") from None
    if not isinstance(found, dict):
        raise ValueError(f"{what} is no JSON object")
    return found


def are_counts(numbers: Any) -> bool:
    return isinstance(numbers, list) and all(type(n) is int and 0 <= n < 2**63 for n in numbers)


def _entry(name: str, found: Any, first_byte: int) -> Entry:
    match found:
        case {"dtype": str(code), "shape": shape, "data_offsets": [start, end]} if (
            are_counts(shape) and are_counts([start, end]) and len(shape) <= 64
        ):
            pass
        case _:
            raise ValueError(f"the header's entry for {name!r} is malformed")
    if code not in _NAMES:
        raise ValueError(f"{name!r} is of {code}, which NumPy cannot hold")
    if code == "BF16" or code.startswith("F8"):
        import ml_dtypes  # noqa: F401 - It teaches NumPy these names.
    dtype = np.dtype(_NAMES[code])
    if math.prod(shape) * dtype.itemsize != end - start:
        raise ValueError(f"{name!r} has {end - start} bytes, which is not {code} of shape {shape}")
    return Entry(dtype, tuple(shape), first_byte + start)
