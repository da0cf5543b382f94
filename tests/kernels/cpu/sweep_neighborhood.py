"""The check of `sweep` for neighborhood attention, its gradients and its tangents."""

import itertools

import numpy as np

from ragged.kernels.cpu import api as cpu
from ragged.kernels.interface import NeighborhoodParams, Window
from tests.kernels.cpu.guarded import guarded, scratch_of_nan
from tests.support import FLOAT32, FLOAT64, assert_close, offsets_of, random_values
from tests.support import reference_attention as reference

INPUTS = ["q", "k", "v", "d_out", "t_q", "t_k", "t_v"]
RESULTS = ["out", "lse", "d_q", "d_k", "d_v", "t_out", "t_lse"]


class Grids:
    """Random operands of the three kernels. `place` gives each array its memory."""

    def __init__(self, rng, sizes, windows, dtype, heads=(2, 1), depths=(8, 8), place=np.copy):
        self.sizes, self.windows, self.place = np.array(sizes), windows, place
        self.offsets, self.scale = offsets_of(self.sizes.prod(axis=1)), -(depths[0] ** -0.5)
        rows = int(self.offsets[-1])
        forms = {
            "q": ((rows, heads[0], depths[0]), dtype),
            "k": ((rows, heads[1], depths[0]), dtype),
            "v": ((rows, heads[1], depths[1]), dtype),
            "out": ((rows, heads[0], depths[1]), dtype),
            "lse": ((rows, heads[0]), FLOAT64 if dtype == FLOAT64 else FLOAT32),
        }
        self.forms = {p + name: form for name, form in forms.items() for p in ("", "d_", "t_")}
        # Each input has strides of its own: its rows, its heads, both or neither run backwards.
        self.inputs = {
            name: place(random_values(rng, *self.forms[name]))[:: 1 - n % 2 * 2, :: 1 - (n & 2)]
            for n, name in enumerate(INPUTS)
        }

    def run(self):
        a = {n: self.place(np.full(self.forms[n][0], np.nan, self.forms[n][1])) for n in RESULTS}
        a |= self.inputs
        layout = self.place(self.offsets), [self.place(axis.copy()) for axis in self.sizes.T]
        params = NeighborhoodParams(a["q"], a["k"], a["v"], *layout, self.scale, self.windows)
        for kernel, names in (
            (cpu.neighborhood, []),
            (cpu.neighborhood_backward, ["d_out", "d_q", "d_k", "d_v"]),
            (cpu.neighborhood_tangent, ["t_q", "t_k", "t_v", "t_out", "t_lse"]),
        ):
            kernel(params, a["out"], a["lse"], *(a[n] for n in names))
        return {name: a[name] for name in RESULTS}

    def check(self):
        """Derivatives get the tolerance of attention's own. They are wrong if `lse` is."""
        results = self.run()
        for size, (start, stop) in zip(self.sizes, itertools.pairwise(self.offsets), strict=True):
            if start == stop:
                continue
            q, k, v, d_out, *moves = (self.inputs[name][start:stop] for name in INPUTS)
            mask = reference.neighbors(size, *zip(*self.windows, strict=True))
            exact = reference.Scored(q, k, v, self.scale, mask=mask)
            assert_close(results["out"][start:stop], exact.out)
            derivatives = [*exact.gradients(d_out, 0 * exact.lse)[:3], *exact.tangents(*moves)[:2]]
            for name, wanted in zip(RESULTS[2:], derivatives, strict=True):
                assert_close(results[name][start:stop], wanted, 2 * abs(wanted).max(initial=1))


def random_window(rng, widest):
    size = int(rng.integers(1, widest + 1))
    stride = 1 if rng.random() < 0.5 else int(rng.integers(1, size + 1))
    return Window(size, stride, int(rng.choice([1, 1, 2, 3])), rng.random() < 0.3)


def check_neighborhood(rng, dtype):
    def place(array):
        return guarded(rng, array, writable=True)

    with scratch_of_nan(rng):
        for trial in range(15):
            axes, longest, widest = [(1, 400, 200), (2, 22, 15), (3, 8, 6)][trial % 3]
            sizes = rng.integers(1, longest + 1, (3, axes))
            sizes[rng.integers(3)] = rng.integers(0, 3, axes)
            windows = [random_window(rng, widest) for _ in range(axes)]
            kv_heads, group = rng.integers(1, 3, 2)
            depths = rng.choice([1, 3, 8, 16, 24, 47, 64, 129, 256], 2)
            Grids(rng, sizes, windows, dtype, (kv_heads * group, kv_heads), depths, place).check()
        # Several strips lie end to end, and the longest axis is each of the three in turn.
        sizes = [[90, 2, 5], [5, 90, 2], [2, 5, 90]]
        Grids(rng, sizes, [Window(4, 1, 1, False)] * 3, dtype, place=place).check()
