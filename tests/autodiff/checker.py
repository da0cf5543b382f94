"""The one check that every derivative rule must pass, in float64 and along random directions."""

import inspect

import numpy as np

import ragged
from ragged import backward
from tests.support import device_name, host, put

STEP = 1e-6


def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for node in tree for leaf in leaves(node)]
    return [tree]


def flat(a):
    """The elements of a ragged or dense array on the host, in float64."""
    return host(a.values if isinstance(a, ragged.RaggedArray) else a).astype(np.float64).ravel()


def like(a, elements):
    """An array of the shape, dtype and device of `a`."""
    values = a.values if isinstance(a, ragged.RaggedArray) else a
    values = put(np.reshape(elements, values.shape).astype(a.dtype), device_name(a))
    return a.with_values(values) if isinstance(a, ragged.RaggedArray) else values


def is_float(a):
    return hasattr(a, "dtype") and (a.dtype.kind == "f" or a.dtype.name == "bfloat16")


def random_like(rng, tree):
    if isinstance(tree, list | tuple):
        return type(tree)(random_like(rng, node) for node in tree)
    return like(tree, rng.standard_normal(tree.size)) if is_float(tree) else None


def joined(tree):
    return np.concatenate([np.empty(0), *(flat(a) for a in leaves(tree) if is_float(a))])


def assert_alike(derivative, a):
    assert isinstance(derivative, ragged.RaggedArray) == isinstance(a, ragged.RaggedArray)
    assert (derivative.shape, derivative.dtype) == (a.shape, a.dtype)
    assert device_name(derivative) == device_name(a)


def check_derivatives(rng, f, *args, step=STEP, tolerance=1e-7):
    """jvp against central differences, and vjp against jvp; for each argument, and for all."""
    expected = f(*args)
    for chosen in [range(len(args)), *([n] for n in range(len(args)) if len(args) > 1)]:

        def partial(*given, chosen=chosen):
            replaced = dict(zip(chosen, given, strict=True))
            return f(*(replaced.get(n, a) for n, a in enumerate(args)))

        _check(rng, partial, [args[n] for n in chosen], expected, step, tolerance)


def _check(rng, f, args, expected, step, tolerance):
    directions, weights = random_like(rng, args), random_like(rng, expected)
    (out, tangents), (same_out, pullback) = ragged.jvp(f, args, directions), ragged.vjp(f, *args)
    gradients = pullback(weights)
    for found in (out, same_out, tangents):
        for got, wanted in zip(leaves(found), leaves(expected), strict=True):
            if is_float(wanted):
                assert_alike(got, wanted)
    for got, wanted in zip(gradients, args, strict=True):
        assert_alike(got, wanted)
    for found in (out, same_out):
        np.testing.assert_allclose(joined(found), joined(expected), rtol=1e-12, atol=1e-12)

    def moved(distance):
        pairs = zip(args, directions, strict=True)
        return joined(f(*(like(a, flat(a) + distance * flat(d)) for a, d in pairs)))

    # A result that is not finite is a constant here, such as the mean of an empty item.
    finite = np.isfinite(joined(expected))
    differences = (moved(step)[finite] - moved(-step)[finite]) / (2 * step)
    slopes = np.where(finite, joined(tangents), 0)
    scale = max(1, abs(joined(expected)[finite]).max(initial=0))
    np.testing.assert_allclose(slopes[finite], differences, rtol=tolerance, atol=tolerance * scale)

    forward, reverse = joined(weights) * slopes, joined(gradients) * joined(directions)
    assert abs(forward.sum() - reverse.sum()) <= tolerance * 1e-4 * (1 + abs(forward).sum())


def assert_backward_matches(rng, rule, function, args, options):
    """A function of `ragged.backward` gives what the tape does, with `result=` and without."""
    out, pullback = ragged.vjp(lambda *given: function(*given, **options), *args)
    grad = random_like(rng, out)
    expected = [g for g, a in zip(pullback(grad), args, strict=True) if is_float(a)]
    takes_result = "result" in inspect.signature(rule).parameters
    for extra in [{}, *[{"result": out}] * takes_result]:
        found = [g for g in leaves(rule(grad, *args, **options, **extra)) if g is not None]
        for got, wanted in zip(found, expected, strict=True):
            assert_alike(got, wanted)
            np.testing.assert_allclose(flat(got), flat(wanted), rtol=1e-11, atol=1e-12)


def choose(rng, options):
    return options[rng.integers(len(options))]


def check_all(rng, name, *args, function=None, count=1, **options):
    """`count` arguments are differentiable."""
    function = function or getattr(ragged, name)
    check_derivatives(rng, lambda *given: function(*given, *args[count:], **options), *args[:count])
    assert_backward_matches(rng, getattr(backward, name), function, args, options)
