"""Every function gives what NumPy gives on each item."""

import warnings

import numpy as np
import pytest

import ragged
from tests.numpy_api.per_item.entries import Batch, Call
from tests.numpy_api.per_item.table import ENTRIES
from tests.support import assert_close, device_name, host

# Lengths, whether the values are strided, and whether they hold the entry's special values.
BATCHES = [
    ([0, 5, 1, 0, 0, 12, 2, 3, 0], False, False),
    ([4, 0, 37, 1, 2, 6, 7], True, True),
    ([1, 1, 2, 0, 1, 3], False, True),
    ([0, 0], False, False),
]


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def numpys(entry, items):
    """NumPy's result for one item of each operand, and whether its shape and dtype count."""
    on_item = entry.on_item or getattr(entry.call, "on_item", entry.call)
    if entry.empty is not None and len(items[0]) < entry.shortest:
        return parts(entry.empty(*items) if callable(entry.empty) else entry.empty), False
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Of means of nothing, and the like.
        return parts(on_item(*(np.copy(item) for item in items))), True


def assert_agrees(entry, actual, items):
    expected, is_numpys = numpys(entry, items)
    for got, wanted in zip(actual, expected, strict=True):
        wanted = np.asarray(wanted)
        if is_numpys and entry.same_dtype and wanted.size:
            assert got.dtype == wanted.dtype
        if not is_numpys and wanted.ndim == 0:
            wanted = np.broadcast_to(wanted, got.shape)
        if got.dtype.kind == "c":
            assert_close(got.imag, wanted.imag, entry.scale)
            got, wanted = got.real, wanted.real
        assert_close(got, wanted, entry.scale)


def check(entry, call, operands, items, device):
    with np.errstate(all="ignore"):
        results = parts(call(*operands))
    assert all(device_name(a) == device for a in results if hasattr(a, "dtype"))
    results = [host(a) for a in results]
    if entry.flat:
        is_ragged = [isinstance(a, ragged.RaggedArray) for a in operands]
        whole = [np.concatenate(a) if r else a[0] for a, r in zip(items, is_ragged, strict=True)]
        assert_agrees(entry, results, whole)
        return
    assert all(len(a) == len(items[0]) for a in results)
    for i, item in enumerate(zip(*items, strict=True)):
        try:
            assert_agrees(entry, [np.asarray(a[i]) for a in results], item)
        except AssertionError as error:
            raise AssertionError(f"item {i}, {item}, gave {[a[i] for a in results]}") from error


@pytest.mark.parametrize("name", ENTRIES)
def test_each_item_gets_what_numpy_gives(device, name):
    entry = ENTRIES[name]
    calls = [entry.call]
    if device == "cpu" and isinstance(entry.call, Call) and (ours := entry.call.by_our_name()):
        calls.append(ours)
    for dtype in entry.dtypes if device == "cpu" or entry.all_dtypes_on_gpu else entry.dtypes[:1]:
        for seed, (lengths, strided, special) in enumerate(BATCHES):
            for call in calls:
                rng, specials = np.random.default_rng(seed), entry.specials if special else ()
                batch = Batch(rng, lengths, np.dtype(dtype), device, strided, specials)
                operands, items = zip(*(make(batch) for make in entry.operands), strict=True)
                check(entry, call, operands, items, device)
                for operand, before in zip(operands, items, strict=True):
                    if isinstance(operand, ragged.RaggedArray):
                        np.testing.assert_array_equal(host(operand.values), np.concatenate(before))
