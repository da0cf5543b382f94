"""`attention_backward` and `attention_tangent` on both devices, against a float64 loop over items.

Every test runs once for each of the two kernels.
"""

import importlib
import itertools

import numpy as np
import pytest

from ragged.kernels.interface import AttentionParams
from tests.support import (
    BOTH_PATHS,
    FLOAT32,
    FLOAT64,
    FLOATS,
    assert_close,
    assert_same_bits,
    host,
    offsets_of,
    put,
    random_lengths,
    random_values,
    reference,
)
from tests.support.covering import covering, has_turn
from tests.support.reference_attention import Scored

EVERY_FLOAT = pytest.mark.parametrize("dtype", FLOATS, ids=str)
BOTH_KERNELS = pytest.mark.parametrize("kernel", ["backward", "tangent"])
MASKS = [
    {},
    {"causal": True},
    {"causal": "top_left"},
    {"window": (0, 0)},
    {"window": (5, 19)},
    {"window": (70, None), "causal": True},
    {"window": (None, 3)},
    {"window": (33, None)},
    {"window": (2**29, 2**29)},
]
HEAD_SIZES = [(1, 1), (7, 3), (16, 16), (8, 24), (64, 64), (100, 36), (128, 128), (255, 250)]
OF_KEYS = {"k", "v", "t_k", "t_v", "d_k", "d_v"}
STRIDED = ["q", "k", "v", "d_out", "t_q", "t_k", "t_v"]
# What each kernel reads beside q, k, v and the forward results, and what it writes.
READS = {"backward": ["d_out", "d_lse"], "tangent": ["t_q", "t_k", "t_v"]}
WRITES = {"backward": ["d_q", "d_k", "d_v"], "tangent": ["t_out", "t_lse"]}


class Problem:
    """Random operands on the host, which a test may change before it runs a kernel."""

    def __init__(
        self, rng, q_lengths, k_lengths, dtype, heads=(2, 1), sizes=(32, 32), scale=None, **mask
    ):
        self.q_offsets, self.k_offsets = offsets_of(q_lengths), offsets_of(k_lengths)
        self.scale, self.mask = sizes[0] ** -0.5 if scale is None else scale, mask
        queries, keys = (int(self.q_offsets[-1]), heads[0]), (int(self.k_offsets[-1]), heads[1])
        forms = {
            "q": ((*queries, sizes[0]), dtype),
            "k": ((*keys, sizes[0]), dtype),
            "v": ((*keys, sizes[1]), dtype),
            "out": ((*queries, sizes[1]), dtype),
            "lse": (queries, FLOAT64 if dtype == FLOAT64 else FLOAT32),
        }
        self.forms = {p + name: form for name, form in forms.items() for p in ("", "d_", "t_")}
        self.arrays = {name: random_values(rng, *self.forms[name]) for name in [*STRIDED, "d_lse"]}

    def items(self, name, array):
        offsets = self.k_offsets if name in OF_KEYS else self.q_offsets
        return [array[start:stop] for start, stop in itertools.pairwise(offsets)]

    def visible(self):
        lengths = zip(np.diff(self.q_offsets), np.diff(self.k_offsets), strict=True)
        return [reference.visible(*pair, **self.mask) for pair in lengths]

    def run(self, kernel, device, place=put, **given):
        """The kernel's results. `given` has operands that are on the device already."""
        kernels = importlib.import_module(f"ragged.kernels.{device.partition(':')[0]}.api")
        left, right = (-1 if side is None else side for side in self.mask.get("window", [None] * 2))
        causal = self.mask.get("causal", False)
        options = {"left": left, "right": 0 if causal else right, "top_left": causal == "top_left"}

        def operands(names):
            return [given[n] if n in given else place(self.arrays[n], device) for n in names]

        def poisoned(names):
            forms = (self.forms[name] for name in names)
            return [place(np.full(shape, np.nan, dtype), device) for shape, dtype in forms]

        qkv, forward, results = operands("qkv"), poisoned(["out", "lse"]), poisoned(WRITES[kernel])
        cuts = (place(a, device) for a in (self.q_offsets, self.k_offsets, np.diff(self.k_offsets)))
        params = AttentionParams(*qkv, *cuts, self.scale, **options)
        kernels.attention(params, *forward)
        derive = getattr(kernels, "attention_" + kernel)
        derive(params, *forward, *operands(READS[kernel]), *results)
        return dict(zip(WRITES[kernel], map(host, results), strict=True))

    def check(self, kernel, device, place=put, magnified=2, **given):
        """Each result is a sum that may cancel, so errors count against the item's largest. Twice
        the usual tolerance allows for `out`, and on a GPU the weights, being rounded to halves."""
        results = self.run(kernel, device, place, **given)
        derive = Scored.gradients if kernel == "backward" else Scored.tangents
        inputs = [self.items(name, self.arrays[name]) for name in [*"qkv", *READS[kernel]]]
        expected = [
            derive(Scored(q, k, v, self.scale, **self.mask), *given)
            for q, k, v, *given in zip(*inputs, strict=True)
        ]
        for index, (name, result) in enumerate(results.items()):
            for got, wanted in zip(self.items(name, result), expected, strict=True):
                assert_close(got, wanted[index], magnified * abs(wanted[index]).max(initial=1))
        return results


def test_the_reference_agrees_with_finite_differences():
    options = {"scale": 0.4, "causal": True, "window": (2, None)}
    a = Problem(np.random.default_rng(0), [5], [6], FLOAT64, (4, 2), (3, 2), **options).arrays
    qkv, directions = [a[n] for n in "qkv"], [a[n] for n in READS["tangent"]]
    ahead, behind = (
        reference.attention(*(a[n] + step * a["t_" + n] for n in "qkv"), **options)
        for step in (1e-6, -1e-6)
    )
    exact = Scored(*qkv, **options)
    t_out, t_lse, _ = exact.tangents(*directions)
    np.testing.assert_allclose(t_out, (ahead[0] - behind[0]) / 2e-6, atol=1e-7)
    np.testing.assert_allclose(t_lse, (ahead[1] - behind[1]) / 2e-6, atol=1e-7)
    gradients = exact.gradients(a["d_out"], a["d_lse"])[:3]
    pulled_back = sum(map(np.vdot, gradients, directions))
    assert pulled_back == pytest.approx(np.vdot(a["d_out"], t_out) + np.vdot(a["d_lse"], t_lse))


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize("mask", MASKS, ids=str)
def test_every_mask(device, kernel, dtype, mask):
    rng = np.random.default_rng([MASKS.index(mask), dtype.num])
    q_lengths, k_lengths = [137, 0, 17, 70, 3, 5, 0, 1], [137, 0, 17, 21, 90, 0, 6, 1]
    Problem(rng, q_lengths, k_lengths, dtype, (1, 1), **mask).check(kernel, device)


def covers_head_sizes(dtype, sizes):
    """Every size meets both paths. Float64 is the path of float32 with rows twice as wide, so it
    gets odd, plain and unequal heads, and the widest, whose tiles no other dtype has."""
    if dtype == FLOAT64:
        return sizes in [(7, 3), (16, 16), (100, 36), (255, 250)]
    return has_turn(dtype, HEAD_SIZES.index(sizes))


@BOTH_KERNELS
@covering(covers_head_sizes, dtype=FLOATS, sizes=HEAD_SIZES)
def test_every_head_size(device, kernel, dtype, sizes):
    rng = np.random.default_rng([*sizes, dtype.num])
    lengths = [67, 0, 18] if max(sizes) <= 64 else [35, 2]
    problem = Problem(rng, lengths, lengths, dtype, (1, 1), sizes, causal=rng.random() < 0.5)
    problem.check(kernel, device)


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize("mask", [MASKS[0], MASKS[1], MASKS[5]], ids=str)
def test_long_items(device, kernel, dtype, mask):
    rng = np.random.default_rng(0)
    Problem(rng, [275], [300], dtype, (1, 1), (16, 16), **mask).check(kernel, device)


@BOTH_KERNELS
@pytest.mark.parametrize("seed", range(12))
def test_random_problems(device, kernel, seed):
    rng = np.random.default_rng(seed)
    q_lengths = random_lengths(rng, 6, rng.choice([20, 100]))
    k_lengths = rng.permutation(q_lengths) + rng.integers(0, 3, q_lengths.size)
    kv_heads = int(rng.integers(1, 3))
    Problem(
        rng, q_lengths, k_lengths, FLOATS[seed % 4], (kv_heads * (seed % 3 + 1), kv_heads),
        (16, 16), scale=float(rng.choice([0.25, 0.3, -0.2, 0])),
        causal=[False, True, "top_left"][rng.integers(3)],
        window=tuple(rng.choice([None, 0, 1, 15, 16, 40, 64]) for _ in range(2)),
    ).check(kernel, device)  # fmt: skip


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize(
    ("q_lengths", "k_lengths"),
    [([], []), ([0, 0], [0, 0]), ([3, 0], [0, 0]), ([0, 0], [2, 70]), ([4, 0], [0, 3])],
)
def test_nothing_to_attend_to(device, kernel, dtype, q_lengths, k_lengths):
    results = Problem(np.random.default_rng(0), q_lengths, k_lengths, dtype).run(kernel, device)
    assert all((result == 0).all() for result in results.values())


def test_keys_get_zeros_if_there_is_no_query_head(device):
    problem = Problem(np.random.default_rng(0), [3], [5], FLOAT32, heads=(0, 2))
    assert all((result == 0).all() for result in problem.run("backward", device).values())


@BOTH_PATHS
def test_no_d_lse_stands_for_zeros(device, dtype):
    problem = Problem(np.random.default_rng(0), [19, 40], [19, 40], dtype, causal=True)
    problem.arrays["d_lse"][:] = 0
    problem.check("backward", device, d_lse=None)


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize("layout", ["fused", "reversed", "heads first", "misaligned"])
def test_strided_operands(device, kernel, dtype, layout):
    problem = Problem(np.random.default_rng(0), [19, 0, 40], [33, 2, 40], dtype, (4, 2))

    def view_of(a):
        if layout == "fused":
            return put(np.stack([a * np.nan, a, a * np.nan], axis=1).astype(dtype), device)[:, 1]
        if layout == "reversed":
            return put(a[::-1, ::-1].copy(), device)[::-1, ::-1]
        if layout == "heads first":
            return put(a.swapaxes(0, 1).copy(), device).swapaxes(0, 1)
        return put(np.concatenate([a[..., :1] * np.nan, a], axis=2).astype(dtype), device)[..., 1:]

    problem.check(kernel, device, **{name: view_of(problem.arrays[name]) for name in STRIDED})


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize(
    "kept", [np.s_[:1], np.s_[:, :1], np.s_[:1, :1]], ids=["row", "head", "one"]
)
def test_strides_of_zero(device, kernel, dtype, kept):
    problem = Problem(np.random.default_rng(0), [19, 0, 40], [33, 2, 40], dtype, (2, 2))
    views = {}
    for name in ["d_out", "t_q", "t_k", "t_v"]:
        shape, part = problem.arrays[name].shape, problem.arrays[name][kept].copy()
        problem.arrays[name] = np.broadcast_to(part, shape)
        views[name] = np.broadcast_to(put(part, device), shape)
    problem.check(kernel, device, **views)


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize(
    "mask", [{"causal": True, "window": (9, None)}, {"causal": "top_left", "window": (2, None)}],
    ids=str,
)  # fmt: skip
def test_queries_that_see_no_key_and_keys_that_no_query_sees(device, kernel, dtype, mask):
    problem = Problem(np.random.default_rng(0), [90, 5, 11, 0], [13, 0, 100, 4], dtype, **mask)
    blind = np.concatenate([~pairs.any(axis=1) for pairs in problem.visible()])
    unseen = np.concatenate([~pairs.any(axis=0) for pairs in problem.visible()])
    assert blind.sum() > 70 and unseen.sum() > 70
    for name in ["d_out", "d_lse", "t_q"]:
        problem.arrays[name][blind] = np.nan
    for name, result in problem.check(kernel, device).items():
        assert (result[unseen if name in OF_KEYS else blind] == 0).all()


@BOTH_KERNELS
@BOTH_PATHS
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_nan_stays_in_its_item(device, kernel, dtype, poison):
    lengths = [5, 7, 21, 70, 3]
    problem = Problem(np.random.default_rng(0), lengths, lengths, dtype, causal=True)
    clean = problem.run(kernel, device)
    spoiled = np.repeat([False, True, False, True, False], lengths)
    for array in problem.arrays.values():
        array[spoiled] = poison
    for name, result in problem.run(kernel, device).items():
        assert_same_bits(result[~spoiled], clean[name][~spoiled])
        assert not np.isfinite(result[spoiled]).any()


@BOTH_KERNELS
@EVERY_FLOAT
@pytest.mark.parametrize("offset", [-200, 200])
def test_scores_beyond_the_range_of_exp(device, kernel, dtype, offset):
    """A weight's relative error is the absolute error of `lse`, which grows with the scores."""
    rng = np.random.default_rng(0)
    problem = Problem(rng, [37], [45], dtype, (1, 1), (16, 16), scale=0.125, causal=True)
    problem.arrays["q"][..., 0], problem.arrays["k"][..., 0] = offset / 5, 40
    problem.check(kernel, device, magnified=abs(offset) / (4 if dtype.itemsize > 2 else 10))


@BOTH_KERNELS
@BOTH_PATHS
def test_a_hidden_score_may_exceed_all_that_are_seen(device, kernel, dtype):
    """Each key outscores the one before by 100, so a hidden weight would overflow."""
    problem = Problem(np.random.default_rng(0), [40], [40], dtype, (1, 1), scale=1, causal=True)
    problem.arrays["q"][..., 0], problem.arrays["k"][:, 0, 0] = 10, np.arange(40) * 10
    assert all(np.isfinite(result).all() for result in problem.run(kernel, device).values())


@BOTH_KERNELS
@BOTH_PATHS
def test_the_same_input_gives_the_same_bits(device, kernel, dtype):
    problem = Problem(np.random.default_rng(0), [140, 7], [140, 7], dtype, sizes=(16, 16))
    first, second = (problem.run(kernel, device) for _ in range(2))
    for name, result in first.items():
        assert_same_bits(result, second[name])
