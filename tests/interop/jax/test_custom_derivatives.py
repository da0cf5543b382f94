"""`jax.custom_vjp` and `jax.custom_jvp` over ragged arrays, whose derivatives have no offsets."""

import numpy as np
import pytest

import ragged

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)

# Each is 2 * x * w * g, for the derivative g of x * x * w.
PRODUCTS = [
    lambda g, x, w: g.with_values(2 * x.values * w * g.values),
    lambda g, x, w: 2 * x * g * w,
    lambda g, x, w: (g + g) * x / (1 / w),
    lambda g, x, w: g.with_values((x.with_values(g.values) * x * w).values) * 2,
]


@pytest.fixture
def x(with_jax):
    return with_jax.put(ragged.from_lengths(np.arange(6, dtype="f4").reshape(3, 2), [2, 0, 1]))


def assert_right_gradient(square, x):
    def loss(values, x):
        return (square(x.with_values(values)).sum(axis=1) * np.float32([[1], [5], [2]])).sum()

    for gradient in (jax.grad(loss), jax.jit(jax.grad(loss)), jax.grad(jax.jit(loss))):
        assert gradient(x.values, x).tolist() == [[0, 8], [4, 24], [16, 80]]


W = np.float32([1, 4])


@pytest.mark.parametrize(
    "product", [*PRODUCTS, lambda g, x, w: x.with_values(g.values) * x * w * 2]
)
def test_custom_vjp(x, product):
    square = jax.custom_vjp(lambda x: x * x * W)
    square.defvjp(lambda x: (square(x), x), lambda x, g: (product(g, x, W),))
    assert_right_gradient(square, x)


@pytest.mark.parametrize("product", PRODUCTS)
def test_custom_jvp(x, product):
    square = jax.custom_jvp(lambda x: x * x * W)
    square.defjvp(lambda primals, tangents: (square(*primals), product(*tangents, *primals, W)))
    assert_right_gradient(square, x)
    _, tangent = jax.jvp(lambda v: square(x.with_values(v)).values, [x.values], [x.values])
    np.testing.assert_array_equal(tangent, 2 * x.values**2 * W)


@pytest.mark.parametrize(
    "use",
    [
        lambda g, x: g.sum(axis=1),
        lambda g, x: g * x.sum(axis=1, keepdims=True),
        lambda g, x: g * x.values,
        lambda g, x: g * x.mT,
    ],
)
def test_what_needs_the_lengths_says_where_to_get_them(x, use):
    g = jax.grad(lambda x: x.sum(), allow_int=True)(x)
    with pytest.raises(TypeError, match=r"x\.with_values\(g\.values\)"):
        use(g, x)
