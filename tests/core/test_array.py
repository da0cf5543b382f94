import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ragged
from tests.support import (
    BFLOAT16,
    assert_same_bits,
    assert_same_items,
    device_name,
    ragged_axis,
    random_layout,
    shares_memory,
)
from tests.support.shapes import as_lists, assert_tree, leaves, sample, seeded

SEEDS = pytest.mark.parametrize("seed", range(12))


@SEEDS
def test_attributes(device, seed):
    x, items = random_layout(np.random.default_rng(seed), device)
    lengths = [item.shape[ragged_axis(x) - 1] for item in items]
    assert (len(x), x.ndim, x.dtype) == (len(items), items[0].ndim + 1, np.float32)
    assert x.size == x.nbytes / 4 == sum(item.size for item in items)
    assert (x.min_length, x.max_length) == (min(lengths), max(lengths))
    assert x.device == device_name(x.lengths) == device_name(x.offsets) == device
    assert_same_bits(x.lengths, np.array(lengths))
    assert_same_bits(x.offsets, np.cumsum([0, *lengths]))
    assert x.tolist() == [item.tolist() for item in x.unbind()] == [a.tolist() for a in items]


@SEEDS
def test_copies(device, seed):
    x, items = random_layout(np.random.default_rng(seed), device)
    for twin in [
        x.copy(),
        x.astype(x.dtype),
        copy.copy(x),
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
    ]:
        assert (twin.shape, twin.device) == (x.shape, device)
        assert x.size == 0 or not shares_memory(twin.values, x.values)
        assert_same_items(twin, items)
    assert x.copy().is_contiguous
    assert x.contiguous().is_contiguous
    assert (x.contiguous() is x) == x.is_contiguous
    assert_same_items(x.astype("float64"), [item.astype(np.float64) for item in items])


def test_what_does_not_copy(device):
    x = ragged.array([[1, 2], [3]])
    for view in (x.detach(), x.to_device(device), x.astype(x.dtype, copy=False)):
        assert view.values is x.values
        assert view.shape[1] is x.shape[1]


def test_with_values_may_change_the_regular_axes(device):
    x = ragged.array([[[1, 2]], []]).mT
    assert x.with_values([[[1.5], [2], [3]]]).shape == (2, 3, x.shape[2], 1)
    assert x.with_values(np.zeros((1, 2))).offsets.tolist() == [0, 1, 1]


def test_pickle_keeps_bfloat16_and_shared_dims(device):
    x = ragged.array([[1.5], []], BFLOAT16)
    a, b = pickle.loads(pickle.dumps((x, x.copy())))
    assert (a.tolist(), a.dtype) == ([[1.5], []], BFLOAT16)
    assert a.shape[1] is b.shape[1]


def test_conversions_say_what_to_use_instead(device):
    x = ragged.array([[1]])
    for error, message, convert in [
        (ValueError, r"x\.any\(\)", bool),
        (TypeError, r"x\.to_padded\(\)", np.asarray),
        (TypeError, r"x\.to_padded\(\)", lambda x: np.arange(3)[x]),
        (TypeError, "unhashable", hash),
    ]:
        with pytest.raises(error, match=message):
            convert(x)


def test_in_looks_at_elements(device):
    x = ragged.array([[1, 2], [], [3]])
    assert [value in x for value in (2, 3, 4, None)] == [True, True, False, False]


def test_only_the_public_names_are_exported():
    for module, private in [(ragged, {"kernels", "interop"}), (ragged.nn, set())]:
        found = {name for name in vars(module) if not name.startswith("_")} - private
        assert sorted(found) == sorted(module.__all__)


@pytest.mark.not_quick
def test_importing_loads_no_framework():
    heavy = "{'cupy', 'jax', 'numba', 'torch'}"
    script = f"import sys, ragged; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


@seeded(120)
def test_items_lists_and_copies(rng, device):
    s = sample(rng, device)
    assert s.x.tolist() == as_lists(s.tree)
    assert s.x.size == sum(leaf.size for leaf in leaves(s.tree))
    for item, node in zip(s.x, s.tree, strict=True):
        assert isinstance(item, ragged.RaggedArray) == isinstance(node, list)
        assert_tree(item, node)
    for other in (s.x.copy(), copy.deepcopy(s.x), pickle.loads(pickle.dumps(s.x, 5))):
        assert other.shape == s.x.shape
        assert_tree(other, s.tree)
    assert len(repr(s.x)) < 1000
    assert repr(s.x).startswith("RaggedArray([")
