"""An error under a compiler suggests only what the call has, and following it works."""

import numpy as np
import pytest

import ragged
from ragged import interop, linalg, nn
from ragged.interop._bridge.crossing import wrap_offsets
from tests.interop.support import assert_advice_exists

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)

UFUNCS = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
FORMS = [
    lambda f, x: f(x),
    lambda f, x: f(x, x),
    lambda f, x: f(x, 1, axis=1),
    lambda f, x: f(x.values, x.segment_ids().values),
    lambda f, x: f(x.values.reshape(2, -1), x.lengths),
]


def example(lengths=(3, 1)):
    return ragged.from_lengths(np.arange(sum(lengths), dtype="f4"), lengths)


def public_functions():
    found = [getattr(module, name) for module in (ragged, nn, linalg) for name in module.__all__]
    found += [a for name, a in vars(ragged.RaggedArray).items() if not name.startswith("_")]
    return [f for f in found if hasattr(f, "_number") and f.__name__ not in UFUNCS]


def test_every_function_names_only_its_own_keywords(framework):
    advised = {}

    def calls(x):
        for function in public_functions():
            for form in FORMS:
                try:
                    form(function, x)
                except Exception as error:  # Many of the calls make no sense.
                    if "only sizes are known" in str(error) and assert_advice_exists(error):
                        advised[function.__name__] = assert_advice_exists(error)
        return x

    x = framework.put(example())
    if framework.name == "jax":
        pytest.importorskip("jax").eval_shape(calls, x)
    else:  # Recording a graph of all these calls would take far longer.
        mode = pytest.importorskip("torch._subclasses").FakeTensorMode()
        values, offsets = map(mode.from_tensor, (x.values, x.offsets))
        with mode:
            calls(wrap_offsets(values, offsets, 1))
    assert advised == {
        "to_padded": {"shape"},
        "padding_mask": {"shape"},
        "from_padded": {"total"},
        "from_segment_ids": {"count"},
    }


def square(x):
    return x.to_padded(shape=(2, 3))


def grouped(x, **options):
    return ragged.from_segment_ids(x.values, x.positions().values, **options)


# The advice, the call that gets it, and a call that follows it to the same result.
ADVICE = {
    "give shape=, with a width for axis 1": (lambda x: x.to_padded(), square),
    "give shape=": (lambda x: x.padding_mask(), lambda x: x.padding_mask(shape=(None, 3))),
    "the sum of the lengths as total=": (
        lambda x: ragged.from_padded(square(x), x.lengths),
        lambda x: ragged.from_padded(square(x), x.lengths, total=x.values.shape[0]),
    ),
    "give lengths= in place of the mask, and their sum as total=": (
        lambda x: ragged.from_padded(square(x), mask=square(x + 1) > 0),
        lambda x: ragged.from_padded(square(x), lengths=x.lengths, total=x.values.shape[0]),
    ),
    "the number of items as count=": (grouped, lambda x: grouped(x, count=3)),
    "keep the lengths with ragged.shift": (
        lambda x: x[:, 1:].sum(1),
        lambda x: ragged.shift(x, -1).sum(1),
    ),
    "use ragged.where": (lambda x: x[x > 1].sum(1), lambda x: ragged.where(x > 1, x, 0).sum(1)),
    "use ragged.take_along_axis": (
        lambda x: x[x.positions() // 2],
        lambda x: ragged.take_along_axis(x, x.positions() // 2, 1),
    ),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_following_the_advice_works(framework, advice):
    (refused, followed), x = ADVICE[advice], framework.put(example())
    with pytest.raises(Exception, match=advice):
        framework.compile(refused)(x)
    assert interop.to_numpy(framework.compile(followed)(x)).tolist() == refused(example()).tolist()


def test_a_wrong_call_gets_its_own_error(framework):
    with pytest.raises(Exception, match="axis 5 is out of"):
        framework.compile(lambda x: x.sum(5))(framework.put(example()))


def test_detach_is_not_offered_where_it_cannot_help(with_jax):
    import jax

    def drop(rate):
        return nn.dropout(with_jax.put(example()), rate, 0).sum()

    with pytest.raises(TypeError, match="outside the compiled function"):
        jax.jit(drop)(0.5)
    with pytest.raises(TypeError, match=r"ragged\.detach"):
        jax.grad(drop)(0.5)


def test_constants_do_not_fix_the_row_total(with_torch):
    import torch

    def filled(x):
        counts = ragged.linear_scan(ragged.ones_like(x), 1) + ragged.full_like(x, x[:, 0, None])
        return counts.to_padded(shape=(3, 4)) + x.padding_mask(shape=(3, 4))

    compiled = with_torch.compile(filled)
    for stance, x in [("default", example([3, 1])), ("fail_on_recompile", example([2, 4]))]:
        with torch.compiler.set_stance(stance):
            assert compiled(with_torch.put(x)).tolist() == filled(x).tolist()
