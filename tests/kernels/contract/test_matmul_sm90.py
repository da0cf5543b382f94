"""The grouped products for sm_90a: a layer of a mixture of experts, and its two gradients."""

from unittest import mock

import cupy
import numpy as np
import pytest

import ragged
from ragged.kernels.cuda.common import hopper, launch
from ragged.kernels.cuda.matmul.sm90 import matmul as sm90
from ragged.kernels.interface import Matrices
from tests import gpusim
from tests.kernels.contract.test_matmul_kernels import Problem, counted, problem
from tests.kernels.cuda.test_graphs import Captured
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    assert_same_bits,
    host,
    lognormal_lengths,
)

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("on_hopper")]

# The gradient by the rows is `x @ w.mT`, and that by the weights is `x.mT @ y`.
EVERY_FORM = pytest.mark.parametrize("form", ["x @ w", "x @ w.mT", "x.mT @ y"])
BORDERS = [0, 1, 16, 17, 0, 63, 64, 65, 128, 129, 193, 0]


def experts(form, lengths, inputs, outputs, dtype=BFLOAT16, **options):
    lengths = np.asarray(lengths, np.int64)
    if form == "x.mT @ y":
        sizes, layouts = (inputs, lengths, outputs), ("columns", "rows", "rows")
    else:
        weights = "rows" if form == "x @ w" else "columns"
        sizes, layouts = (lengths, inputs, outputs), ("rows", weights, "rows")
    return Problem(*sizes, dtype, layouts, groups=len(lengths), **options)


def is_on_wgmma(work):
    """No kernel runs."""
    with mock.patch.object(launch.Kernel, "__call__", autospec=True) as launched:
        work()
    return any(call.args[0].hopper for call in launched.call_args_list)


def result_of(case):
    call, result = case.prepare("cuda")
    assert is_on_wgmma(call)
    call()
    return host(result)


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(sm90, "tiles_for", lambda *_: sm90.WIDE)


@EVERY_FORM
@pytest.mark.usefixtures("any_size")
def test_rows_and_widths_around_the_tile_borders(form):
    case = experts(form, BORDERS, 136, 264, shuffle=True)
    case.verify(result_of(case))


@EVERY_FORM
def test_narrow_tiles_in_float16_with_heads(form, monkeypatch):
    monkeypatch.setattr(sm90, "tiles_for", lambda *_: sm90.NARROW)
    case = experts(form, [130, 0, 7], 72, 136, FLOAT16, heads=2)
    case.verify(result_of(case))


@pytest.mark.usefixtures("any_size")
def test_a_result_that_lies_by_columns():
    case = problem("w @ x.mT", [70, 0, 131], (72, 40, 0), BFLOAT16)
    case.verify(result_of(case))


@pytest.mark.usefixtures("any_size")
def test_many_steps_through_the_ring_and_more_than_one_band():
    for inputs, outputs in [(712, 200), (8, 2568)]:
        case = experts("x @ w", [257, 3], inputs, outputs)
        case.verify(result_of(case))


@pytest.mark.parametrize("form", ["x @ w", "x.mT @ y"])
@pytest.mark.usefixtures("any_size")
def test_more_groups_than_a_warp_holds(form):
    for lengths in (np.arange(64) % 3, np.where(np.arange(101) % 96 == 3, 20, 0)):
        case = experts(form, lengths, 8, 16)
        case.verify(result_of(case))


@pytest.mark.usefixtures("any_size")
def test_a_long_expert_with_few_tiles_is_split():
    for heads, inputs in [(2, 72), (1, 136)]:
        case = experts("x.mT @ y", [512, 0, 513, 3, 1700], inputs, 24, heads=heads)
        case.verify(result_of(case))


@EVERY_FORM
@pytest.mark.usefixtures("any_size")
def test_nan_and_infinity_stay_in_their_expert_and_head(form):
    case = experts(form, [5, 70, 1, 130], 72, 40, heads=2)
    clean = result_of(case)
    for group in range(case.groups):
        case.a.group(group)[group % 2] = np.nan
        case.b.group(group)[group % 2] = np.inf
    spoiled = result_of(case)
    for group in range(case.groups):
        before, after = case.out.group(group, clean), case.out.group(group, spoiled)
        assert_same_bits(after[1 - group % 2], before[1 - group % 2])
        assert np.isnan(after[group % 2].astype(FLOAT32)).all()


@pytest.mark.usefixtures("any_size")
def test_what_a_map_cannot_describe_stays_on_the_general_kernels():
    for case in [
        problem("x @ w", [9, 70], (0, 64, 68), BFLOAT16),
        problem("x @ w", [9, 70], (0, 0, 64), BFLOAT16),
        problem("x @ w", [9, 70], 64, BFLOAT16, layout="misaligned"),
        problem("x @ w", [9, 70], 64, BFLOAT16, layout="strided"),
        problem("x @ w", [9, 70], 64, FLOAT32),
        problem("x.mT @ y", [0, 0], 64, BFLOAT16),
        problem("x.mT @ y", [9, 70], (1, 0, 64), BFLOAT16),
        problem("x @ y.mT", [8, 64], 64, BFLOAT16),
        problem("scores @ values", [8, 64], 64, BFLOAT16),
    ]:
        assert not is_on_wgmma(case.prepare("cuda")[0])

    call, _ = experts("x @ w", [9, 70], 64, 64, heads=2).prepare("cuda")
    a, (w, _), *rest = call.args
    repeated = [cupy.broadcast_to(part, w.shape) for part in (w[:1], w[:, :1])]
    for view in (*repeated, w[::-1], w[:, ::-1], w[:, :, ::-1]):
        b = Matrices(view, None)
        assert not is_on_wgmma(lambda b=b: call.func(a, b, *rest, **call.keywords))


@pytest.mark.parametrize(
    ("lengths", "side", "expected"),
    [([900, 0, 124], 2048, True), ([9, 70], 256, False), ([50] * 700, 256, False)],
)
def test_only_large_products_are_taken(lengths, side, expected):
    x = ragged.from_lengths(cupy.empty((sum(lengths), side), BFLOAT16), lengths)
    w = cupy.empty((len(lengths), side, side), BFLOAT16)
    for work in (lambda: x @ w, lambda: x @ w.swapaxes(1, 2), lambda: x.mT @ x):
        assert is_on_wgmma(work) == expected
        with mock.patch.object(hopper, "is_switched_on", lambda: False):
            assert not is_on_wgmma(work)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "expected"),
    [
        (32_768, 256, 512, sm90.WIDE),
        (32_768, 256, 384, sm90.NARROW),
        (800, 2048, 2048, sm90.NARROW),
        (128, 65_536, 256, None),
    ],
)
def test_the_tiles_suit_the_width_and_fill_the_device(rows, inputs, outputs, expected, monkeypatch):
    monkeypatch.setattr(hopper, "multiprocessors", lambda _: 132)
    x = ragged.from_lengths(cupy.empty((rows, inputs), BFLOAT16), [rows])
    with mock.patch.object(sm90, "multiply") as multiply:
        is_on_wgmma(lambda: x @ cupy.empty((1, inputs, outputs), BFLOAT16))
    assert (multiply.call_args.args[-1] if multiply.called else None) == expected


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.usefixtures("any_size")
def test_a_layer_and_both_its_gradients(is_transposed):
    rng, lengths = np.random.default_rng(0), [70, 0, 3]
    # Small integers make every sum exact.
    shapes = (73, 24), (73, 40), (3, 40, 24) if is_transposed else (3, 24, 40)
    rows, grad_rows, weights = (rng.integers(-1, 2, s).astype(BFLOAT16) for s in shapes)
    x = ragged.from_lengths(cupy.asarray(rows), lengths)

    def layer(x, w):
        return x @ (w.swapaxes(1, 2) if is_transposed else w)

    with mock.patch.object(sm90, "multiply", wraps=sm90.multiply) as multiply:
        y, pull_back = ragged.vjp(layer, x, cupy.asarray(weights))
        d_x, d_w = pull_back(y.with_values(cupy.asarray(grad_rows)))
    assert multiply.call_count == 3

    for expert, own in enumerate([slice(0, 70), slice(70, 70), slice(70, 73)]):
        a, g, w = (v.astype(FLOAT64) for v in (rows[own], grad_rows[own], weights[expert]))
        w, by_weights = (w.T, g.T @ a) if is_transposed else (w, a.T @ g)
        for found, expected in [(y, a @ w), (d_x, g @ w.T), (d_w, by_weights)]:
            np.testing.assert_array_equal(host(found[expert]).astype(FLOAT64), expected)


@pytest.mark.parametrize("form", ["x @ w", "x.mT @ y"])
@pytest.mark.usefixtures("any_size")
def test_a_graph_gives_the_same_bits_at_each_replay(form):
    case = experts(form, [600, 0, 70, 5, 9], 24, 40)
    expected = result_of(case)
    call, result = case.prepare("cuda")
    graph = Captured(call)
    for _ in range(2):
        result.view(np.uint16).fill(1)
        graph.replay()
        assert_same_bits(result, expected)


@pytest.mark.simulator
@EVERY_FORM
@pytest.mark.usefixtures("any_size")
def test_the_costs_of_a_batch(form):
    counts = counted(experts(form, [130, 60], 384, 256))
    assert (counts.launches, counts.waits, counts.uploads) == (1, 0, 0)
    assert counts.shared_wavefronts <= 1.02 * counts.ideal_wavefronts
    # Both experts' rows are rounded up to 64, and not to a tile's 128.
    assert counts.mma == (192 + 64) * 384 * 256 // (16 * 8 * 16)


@pytest.mark.skipif(gpusim.installed(), reason="needs a real GPU")
@EVERY_FORM
@pytest.mark.parametrize(("inputs", "outputs"), [(2048, 2048), (520, 328)])
def test_large_experts_on_every_multiprocessor(form, inputs, outputs, monkeypatch):
    count = cupy.cuda.runtime.getDeviceProperties(0)["multiProcessorCount"]
    monkeypatch.setattr(hopper, "multiprocessors", lambda _: count)
    lengths = [*lognormal_lengths(np.random.default_rng(0), 4, 2**20 // inputs), 0, 3, 9_000]
    case = experts(form, lengths, inputs, outputs)
    first = result_of(case)
    case.verify(first)
    for _ in range(3):
        assert_same_bits(result_of(case), first)
