"""Derivatives of `matmul`."""

from ragged import Dim
from tests.autodiff.checker import check_all
from tests.support import FLOAT64, put
from tests.support.shapes import depth_of, operand, random_dim, sample, seeded, thinned


@seeded(120)
def test_matmul_with_any_sides_ragged_and_any_stack_broadcast(rng, device):
    stack = sample(rng, "cpu", free=1).x.shape[: rng.integers(1, 4)]
    if depth_of(stack) == len(stack) - 1 and len(stack) > 1:
        stack = stack[:1]
    m, k, n = (
        random_dim(rng, stack[0], 0) if rng.random() < 0.5 else int(rng.integers(1, 4))
        for _ in range(3)
    )
    a, b = (
        operand(rng, device, (*each, *sides), FLOAT64)[0]
        for each, sides in [(thinned(rng, stack), (m, k)), (thinned(rng, stack), (k, n))]
    )
    if not isinstance(k, Dim) and rng.random() < 0.2:
        a, b = a, put(rng.standard_normal((k, 2)[: rng.integers(1, 3)]), device)
    elif not isinstance(k, Dim) and rng.random() < 0.2:
        a, b = put(rng.standard_normal((2, k)[rng.integers(2) :]), device), b
    check_all(rng, "matmul", a, b, count=2)
