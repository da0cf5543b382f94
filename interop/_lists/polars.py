"""A Polars column as one of pyarrow.

Polars stores every list with 64-bit offsets, under an extension type too. If that type declares
32-bit ones, pyarrow refuses the column, or else misreads its offsets, as it does once datasets is
imported. So such a column crosses as its storage.
"""

from typing import Any

from ragged.interop._lists import arrow_tensors


def from_polars(pa: Any, pl: Any, column: Any) -> Any:
    dtype = column.dtype
    if _extension_name(dtype) != arrow_tensors.NAME:
        if (storage := _as_storage(pl, pl.first(), dtype)) is not None:
            column = column.to_frame().select(storage).to_series()
        return pa.chunked_array(column)
    stored = pa.chunked_array(column.ext.storage())
    values, ndim = stored.type["data"].type.value_type, stored.type["shape"].type.list_size
    kind = arrow_tensors.tensor_type(pa, values, ndim, dtype.ext_metadata() or "{}")
    return kind.wrap_array(stored.cast(kind.storage_type))


def _extension_name(dtype: Any) -> str:
    return dtype.ext_name() if hasattr(dtype, "ext_name") else ""


def _as_storage(pl: Any, column: Any, dtype: Any) -> Any:
    """An expression for `column` with no extension types but Arrow's own; None if it has none."""
    if (name := _extension_name(dtype)) and not name.startswith("arrow."):
        inner = _as_storage(pl, column.ext.storage(), dtype.ext_storage())
        return column.ext.storage() if inner is None else inner
    if not isinstance(dtype, pl.List | pl.Array):
        return None
    if (inner := _as_storage(pl, pl.element(), dtype.inner)) is None:
        return None
    return (column.list if isinstance(dtype, pl.List) else column.arr).eval(inner)
