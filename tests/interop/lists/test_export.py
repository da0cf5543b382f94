"""What `to_arrow` and `to_awkward` have in common, and the way back."""

import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import ragged
from ragged import Dim
from ragged.interop import from_arrow, from_awkward, to_arrow, to_awkward
from tests.project.test_examples_in_docs import check_session
from tests.support import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT32,
    assert_same_bits,
    random_array,
    refused,
    shapes,
)

pa = pytest.importorskip("pyarrow")
ak = pytest.importorskip("awkward")

PAIRS = [(to_arrow, from_arrow), (to_awkward, from_awkward)]
both = pytest.mark.parametrize(("export", "bring_back"), PAIRS, ids=["arrow", "awkward"])


@shapes.seeded(200)
def test_every_shape_exports_and_comes_back(rng, device):
    s = shapes.sample(rng, device)
    rows, column, array = shapes.as_lists(s.tree), to_arrow(s.x), to_awkward(s.x)
    column.validate(full=True)
    assert ak.is_valid(array)
    assert column.to_pylist() == array.tolist() == rows
    assert from_arrow(column, copy=False).tolist() == rows
    assert from_awkward(array).tolist() == rows

    sizes = ["var" if isinstance(size, Dim) else str(size) for size in s.x.shape]
    assert str(array.type) == " * ".join([*sizes, "float32"])
    kind = pa.float32()
    for size in s.x.shape[:0:-1]:
        kind = pa.large_list(kind) if isinstance(size, Dim) else pa.list_(kind, size)
    assert column.type == kind


@both
def test_copy_is_honoured_for_every_shape(export, bring_back):
    for seed in range(100):
        x = shapes.sample(np.random.default_rng(seed), "cpu").x
        assert not np.shares_memory(bring_back(export(x, copy=True)).values, x.values)
        if np.shares_memory(bring_back(export(x)).values, x.values):
            assert np.shares_memory(bring_back(export(x, copy=False)).values, x.values)
        elif x.size:
            with pytest.raises(ValueError, match=r"regular axis of .* before a ragged one|strided"):
                export(x, copy=False)


@both
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype_keeps_its_values(export, bring_back, dtype, device):
    x, items = random_array(np.random.default_rng(0), [5, 0, 6], (3,), dtype, device)
    if export is to_arrow and dtype.kind == "c":
        with pytest.raises(TypeError, match=f"Arrow has no {dtype}"):
            export(x)
        return
    assert export(x).tolist() == [item.tolist() for item in items]
    back = bring_back(export(x))
    assert back.shape == x.shape
    assert_same_bits(
        back.values, np.concatenate(items).astype(FLOAT32 if dtype == BFLOAT16 else dtype)
    )
    if device != "cpu":
        reason = f"they are on {device}"
    elif dtype == BFLOAT16:
        reason = "has no bfloat16"
    elif export is to_arrow and dtype.kind == "b":
        reason = "bits"
    else:
        assert np.shares_memory(bring_back(export(x, copy=False)).values, x.values)
        return
    with refused(ValueError, reason):
        export(x, copy=False)


@both
def test_images_and_nested_lists_are_not_copied(export, bring_back):
    images = ragged.from_lengths(np.arange(21).reshape(7, 3), [(2, 3), (0, 4), (1, 1)])
    back = bring_back(export(images, copy=False), copy=False)
    assert back.shape == (3, Dim([2, 0, 1]), Dim([3, 3, 1], 1), 3)
    assert np.shares_memory(back.values, images.values)
    assert bring_back(export(back, copy=False)).shape == back.shape


@both
def test_regular_axes_of_size_zero_and_dense_arrays_export(export, bring_back):
    x = ragged.from_lengths(np.zeros((3, 0, 2)), [1, 2])
    assert export(x).tolist() == [[[]], [[], []]]
    assert bring_back(export(x)).shape == x.shape
    assert export(x.swapaxes(1, 2), copy=False).tolist() == [[], []]
    pooled = np.arange(6).reshape(3, 2)
    assert export(pooled, copy=False).tolist() == pooled.tolist()


def test_only_arrow_copies_strided_and_unaligned_values():
    unaligned = np.zeros(25, np.uint8)[1:].view(np.int64)
    unaligned[:] = [1, 2, 3]
    for values in (unaligned, np.arange(4)[:0:-1], np.broadcast_to(2, 3)):
        x = ragged.from_lengths(values, [3])
        assert to_arrow(x).to_pylist() == [values.tolist()]
        assert to_arrow(x).values.buffers()[1].address % 8 == 0
        assert np.shares_memory(to_awkward(x, copy=False).layout.content.data, values)
        with pytest.raises(ValueError, match="strided or unaligned"):
            to_arrow(x, copy=False)


@both
def test_an_export_keeps_its_owner_alive_and_writable(export, bring_back):
    owner = np.arange(3.0)
    alive = weakref.ref(owner)
    exported = export(ragged.from_lengths(owner, [1, 2]))
    owner[0] = 7
    del owner
    gc.collect()
    assert alive() is not None and exported.tolist() == [[7], [1, 2]]
    del exported
    gc.collect()
    assert alive() is None


@both
def test_a_traced_array_is_refused(export, bring_back):
    with pytest.raises(TypeError, match="gradient would be lost"):
        ragged.grad(export)(ragged.from_lengths(np.ones(2), [2]))


@pytest.mark.parametrize("function", [function for pair in PAIRS for function in pair])
def test_a_wrong_copy_and_a_missing_library_are_named(function, monkeypatch):
    with pytest.raises(TypeError, match="copy must be True, False or None, not 'no'"):
        function(None, copy="no")
    for library in ("pyarrow", "awkward"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"the {function.__name__.partition('_')[2]} extra"):
        function(None)


@pytest.mark.parametrize("function", [function for pair in PAIRS for function in pair])
def test_the_example_in_the_docstring(function):
    check_session(function.__doc__, Path(function.__name__), 0, {"np": np, "ragged": ragged})
