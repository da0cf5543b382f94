import gc
import re
import sys

import numba
import numpy as np
import pytest
from numba.core import ir, ir_utils

import ragged
from ragged import interop
from tests.kernels.cpu import child
from tests.support import assert_same_items, random_lengths

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@numba.njit(nogil=True)
def item(x, i):
    return x[i]


@numba.njit
def items(x):
    return len(x), [each for each in x]  # noqa: C416


@numba.njit
def fill(x, y):
    for i, (a, b) in enumerate(zip(x, y)):  # noqa: B905
        for j in range(len(a)):
            a[j] = b[j] + i


LAYOUTS = {
    "packed": lambda x: x,
    "strided": lambda x: x.with_values(x.values[::-1, :, ::2]),
    "ragged last": lambda x: ragged.moveaxis(x, 1, 3),
    "flat": lambda x: x[..., 0, 0].copy(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_items_are_numpys_views(layout):
    rng = np.random.default_rng(0)
    for lengths in ([], [0], *(random_lengths(rng) for _ in range(5))):
        x = LAYOUTS[layout](ragged.from_lengths(rng.random((sum(lengths), 2, 3)), lengths))
        count, found = items(x)
        assert count == len(x)
        assert_same_items(x, found)
        for i in range(-len(x), len(x)):
            np.testing.assert_array_equal(view := item(x, i), x[i], strict=True)
            assert not view.size or view.ctypes.data == x[i].ctypes.data
        for i in (len(x), -len(x) - 1, -(2**63)):
            with pytest.raises(IndexError, match="out of range"):
                item(x, i)


def test_an_unsigned_index_never_counts_from_the_end():
    x = ragged.array([[1.0], [2.0]])
    assert item(x, np.uint8(1)).tolist() == [2]
    with pytest.raises(IndexError):
        item(x, np.uint64(2**64 - 1))


def test_views_are_writable_if_the_values_are():
    x = ragged.array([[1.0, 2.0], [], [3.0]])
    fill(x, x * 10)
    assert x.tolist() == [[10, 20], [], [32]]

    @numba.njit
    def assign(x):
        x[0] = 1
        x[-1] += 2

    assign(x)
    assert x.tolist() == [[1, 1], [], [34]]
    x.values.flags.writeable = False
    assert not item(x, 0).flags.writeable
    with pytest.raises(numba.TypingError, match="readonly"):
        fill(x, x)


def test_a_comprehension_does_not_make_a_write_dead_code():
    @numba.njit
    def write(x):
        for each in x:
            each[len(each) - 1] = 9
        return [len(each) for each in x]

    assert (write(x := ragged.array([[1, 2], [3]])), x.tolist()) == ([2, 1], [[1, 9], [9]])


def test_a_write_is_kept_however_its_item_was_reached():
    @numba.njit
    def write(pair):
        first = next(iter(pair[0]))
        first[pair[1]] = 9
        return [n for n in range(1)]  # noqa: C416

    write((x := ragged.array([[1, 2], [3]]), 1))
    assert x.tolist() == [[1, 9], [3]]


def test_other_functions_are_compiled_as_if_ragged_were_not_there(monkeypatch):
    def other(matrix):
        for row in matrix:
            row[len(row) - 1] = 9  # Numba 0.68 drops this.
        return [n for n in range(1)]  # noqa: C416

    callee, found, wanted = numba.njit(other), np.zeros((1, 1)), np.zeros((1, 1))
    numba.njit(lambda x, matrix: callee(matrix))(ragged.array([[1]]), found)
    monkeypatch.delitem(ir_utils.alias_analysis_extensions, ir.Assign)
    numba.njit(other)(wanted)
    assert found == wanted


def test_an_array_and_its_buffers_can_be_returned():
    x = ragged.array([[1.0, 2.0], [], [3.0]])
    same, values, offsets, last = numba.njit(lambda p: (p[0], p[0].values, p[0].offsets, p[0][-1]))(
        (x,)
    )
    assert same.tolist() == x.tolist() and same.values is values is x.values
    assert (offsets.tolist(), offsets.flags.writeable, last.tolist()) == ([0, 2, 2, 3], False, [3])


def test_a_view_keeps_the_values_alive_and_nothing_else_does():
    x = ragged.from_lengths(values := np.arange(3.0), [2, 1])
    fill(x, x), items(x), item(x, 0)
    before = sys.getrefcount(values), sys.getrefcount(x.offsets)
    fill(x, x), items(x)
    view = item(x, 1)
    gc.collect()
    assert sys.getrefcount(values) > before[0]
    del view
    assert (sys.getrefcount(values), sys.getrefcount(x.offsets)) == before


def test_loops_count_no_references():
    """An atomic increment for each item would take longer than a short item does."""

    def by_index(x):
        total = 0.0
        for i in range(len(x)):
            for a in x[i]:
                total += a
        return total

    def by_iteration(x):
        total = 0.0
        for each in x:
            for a in each:
                total += a
        return total

    for function in map(numba.njit, (by_index, by_iteration)):
        assert function(ragged.array([[1.0], [2.0]])) == 3
        (code,) = function.inspect_llvm().values()
        body = re.search(r"^define .*?^}", code, re.M | re.S)[0]
        loops = [b for b in body.split("\n\n") if " phi " in b or "getelementptr i64" in b]
        assert loops and not [b for b in loops if "@NRT_incref" in b]


def test_a_frameworks_values_are_taken_if_no_gradient_is_lost():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x = ragged.from_lengths(torch.ones(3, dtype=torch.float64), [2, 1])
    fill(x, x)
    assert x.tolist() == [[1, 1], [2]]
    with pytest.raises(TypeError, match=r"need a gradient.*custom_op"):
        item(x.with_values(x.values.requires_grad_()), 0)
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64():
        x = interop.to_jax(ragged.array([[1.0], [2.0]]))
        assert (item(x, 1).tolist(), item(x, 1).flags.writeable) == ([2], False)
        with pytest.raises(TypeError, match="traced"):
            jax.jit(lambda x: item(x, 0))(x)


def test_what_numba_cannot_take_says_why():
    x, nested = ragged.array([[1.0], [2.0]]), ragged.array([[[1], [2, 3]], []])
    for call, message in [
        (lambda: item(nested, 0), "one ragged axis"),
        (lambda: item(x.astype("float16"), 0), "no float16"),
        (lambda: ragged.grad(lambda x: item(x, 0))(x), "custom_op"),
        (numba.njit(lambda: len(x)), "as an argument"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    assert not hasattr(nested, "_numba_type_")


@pytest.mark.cuda
def test_gpu_values_are_refused():
    with pytest.raises(TypeError, match=r"not on cuda:0; pass x\.to_device"):
        item(ragged.array([[1.0]], device="cuda"), 0)


PROGRAM = """
import sys
exec(sys.argv[1])
@numba.njit(cache=True, parallel=True)
def write(x, y):
    for i in numba.prange(len(x)):
        item = x[i]
        item[:1] = 7
    for item, _ in zip(y, x):  # Numba would take this write for dead code.
        item[:] = 9
x, y = (ragged.array([[1, 2], [], [3]], device="cpu") for _ in range(2))
write(x, y)
print(x.tolist(), y.tolist(), len(write.stats.cache_hits))
"""


def test_prange_and_the_cache_work_whichever_is_imported_first(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    for hits, imports in enumerate(["import ragged, numba", "import numba, ragged"]):
        process = child.start(script, imports, NUMBA_CACHE_LOCATOR_CLASSES=None)
        assert child.finish(process) == f"[[7, 2], [], [7]] [[9, 9], [], [9]] {hits}"
