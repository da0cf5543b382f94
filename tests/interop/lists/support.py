"""Random nested Python lists with None in them, and what an import should make of them."""

import contextlib
import json

import numpy as np
import pytest


def random_sizes(rng):
    """For each axis after the batch, its size, or None if its lengths vary."""
    return [[None, None, None, 0, 1, 2, 3][k] for k in rng.integers(7, size=rng.integers(1, 4))]


def random_rows(rng, count, sizes, nulls):
    """`nulls` is the chance that any list or number is None."""

    def entry():
        if rng.random() < nulls:
            return None
        if not sizes:
            return int(rng.integers(100))
        length = rng.integers(4) if sizes[0] is None else sizes[0]
        return random_rows(rng, length, sizes[1:], nulls)

    return [entry() for _ in range(count)]


def filled(rows, sizes, fill):
    if not sizes:
        return [fill if number is None else number for number in rows]
    absent = [None] * (sizes[0] or 0)
    return [filled(absent if row is None else row, sizes[1:], fill) for row in rows]


def null_places(rows):
    for number, row in enumerate(rows):
        if row is None:
            yield [number]
        elif isinstance(row, list):
            yield from ([number, *place] for place in null_places(row))


def assert_imports(convert, source, rows, sizes):
    """`convert(source)` holds `rows` with every choice of `copy`, or names one of their nulls."""
    names = [
        f"row {row}, at {inner}, is null" if inner else f"row {row} is null"
        for row, *inner in null_places(rows)
    ]
    if names:
        with pytest.raises(ValueError) as error:
            convert(source)
        assert str(error.value).partition(";")[0] in names
    fill = -1 if names else None
    x, own = convert(source, fill=fill), convert(source, fill=fill, copy=True)
    assert x.tolist() == own.tolist() == filled(rows, sizes, fill)
    assert x.shape == own.shape and x.ndim == 1 + len(sizes) and x.device == "cpu"
    assert not x.values.flags.writeable
    own.values[...] = 101
    again = convert(source, fill=fill)
    assert again.tolist() == filled(rows, sizes, fill)
    if not x.size:
        return
    if np.shares_memory(x.values, again.values):
        assert np.shares_memory(x.values, convert(source, fill=fill, copy=False).values)
    else:
        with pytest.raises(ValueError, match="copy=False, but the values must be copied: "):
            convert(source, fill=fill, copy=False)


ARRAY_2D = "datasets.features.features.Array2DExtensionType"


def write_array_2d(path, rows):
    """A Parquet file as Hugging Face datasets writes `Array2D((None, 2), "float32")`."""
    import pyarrow as pa
    import pyarrow.parquet

    declared = json.dumps([[None, 2], "float32"])
    metadata = {"ARROW:extension:name": ARRAY_2D, "ARROW:extension:metadata": declared}
    schema = pa.schema([pa.field("v", pa.list_(pa.list_(pa.float32())), metadata=metadata)])
    pyarrow.parquet.write_table(pa.table({"v": rows}, schema), path)


@contextlib.contextmanager
def datasets_imported():
    """What importing datasets does to pyarrow."""
    import pyarrow as pa

    class Array2D(pa.ExtensionType):
        def __init__(self, shape, dtype):
            self.shape, self.value_type = tuple(shape), dtype
            super().__init__(pa.list_(pa.list_(pa.type_for_alias(dtype))), ARRAY_2D)

        def __arrow_ext_serialize__(self):
            return json.dumps([self.shape, self.value_type]).encode()

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            return cls(*json.loads(serialized))

    pa.register_extension_type(Array2D((1, 2), "int64"))
    try:
        yield
    finally:
        pa.unregister_extension_type(ARRAY_2D)
